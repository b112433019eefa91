"""How a run says what it is doing."""

from specparity.reporting.report import Result


class Progress:
    """Says nothing. Fronts override what they show."""

    def expect(self, results: int) -> None:
        return

    def doing(self, activity: str, *, brief: bool = False) -> None:
        """A brief activity concerns one case, and is not worth a line in a log."""
        return

    def judged(self, result: Result) -> None:
        return
