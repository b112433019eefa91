"""How a run says what it is doing."""

from specparity.reporting.report import Result


class Progress:
    """Says nothing. Fronts override what they show."""

    def read(self, sentence: str) -> None:
        """What an input was taken for."""
        return

    def expect(self, results: int) -> None:
        return

    def doing(self, activity: str, *, brief: bool = False) -> None:
        """A brief activity concerns one case, and is not worth a line in a log."""
        return

    def judged(self, result: Result) -> None:
        return

    def found(self) -> None:
        """There is a further failure, final or not, that a report made now would show."""
        return


class Uncounted(Progress):
    """For a run within another, whose results are not the user's."""

    def __init__(self, outer: Progress, *, brief: bool = False) -> None:
        self._outer, self._brief = outer, brief

    def doing(self, activity: str, *, brief: bool = False) -> None:
        self._outer.doing(activity, brief=brief or self._brief)
