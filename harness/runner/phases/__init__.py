"""The phases of a run. Each gathers evidence on cases, and none gives a verdict."""
