"""Ends a run once it has found a fault, since a benchmark makes hundreds of them."""

from collections.abc import Callable

from specparity.judging.noise import is_precise
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Result
from specparity.runner.run import Run

# In low precision a lone wrong token is weighed against all the tokens of the run, so it needs the whole run.
_FAILURES_IN_LOW_PRECISION = 3


def until_failure(
    prepare: Callable[[], Run], counts: Callable[[Result], bool] = lambda _: True
) -> tuple[Run, Result | None]:
    """With its first final failure that `counts`.

    No more cases are sent once some seem to fail. If the further checks acquit them, it is all run again.
    """
    run, was_cut = prepare(), False

    def fails(result: Result) -> bool:
        return result.outcome is Outcome.FAIL and counts(result)

    def enough(_: int) -> bool:
        nonlocal was_cut
        info, (spec,) = run.context.engines.info, run.specs.values()
        needed = 1 if info and is_precise(info.dtype) else _FAILURES_IN_LOW_PRECISION
        was_cut = spec.fails() and sum(map(fails, spec.open_results(cached=False).values())) >= needed
        return was_cut

    failure = next(filter(fails, run.results(enough)), None)
    if was_cut and failure is None:
        run = prepare()
        failure = next(filter(fails, run.results()), None)
    return run, failure
