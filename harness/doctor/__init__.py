"""Static checks of a target and its drafter."""
