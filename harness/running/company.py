"""Finds out whether a wrong token needs its batch or its history, on engines that have seen nothing."""

import math
from collections.abc import Callable

from specparity.backends import Generation
from specparity.backends.engine import Engine
from specparity.judging.causes import Company
from specparity.running.docket import MOST_LOOKED_AT, Entry
from specparity.running.engines import Engines
from specparity.running.scenario import Job
from specparity.running.waves import outputs_of


def find_company(entry: Entry, engines: Engines, speculative: Callable[[], Engine]) -> Company | None:
    """None if the output parts earlier, or is wrong in another way, and so tells nothing."""

    def fails_in(wave: tuple[Job, ...]) -> bool | None:
        engines.forget_speculative()
        return _fails_again(entry, outputs_of((wave,), speculative)[wave.index(entry.job)])

    wave = next(wave for wave in entry.scenario if entry.job in wave)
    if (alone := fails_in((entry.job,))) is not False:
        return Company.NONE if alone else None
    if len(wave) > MOST_LOOKED_AT:
        return None
    together = len(wave) > 1 and fails_in(wave)
    return None if together is None else Company.BATCH if together else Company.HISTORY


def _fails_again(entry: Entry, output: object) -> bool | None:
    judgement, before = entry.judgement, entry.output.token_ids or ()
    if not isinstance(output, Generation) or judgement is None or judgement.first_wrong is None:
        return None
    position = judgement.first_wrong
    now = (output.token_ids or ())[: position + 1]
    if now == before[: position + 1]:
        return True
    # A tie may fall the other way alone, whatever the fault needs.
    if judgement.regret is not None and judgement.regret <= (judgement.tolerance or math.inf):
        return None
    mended = any(now == (*before[:position], best.token_id) for best in judgement.top_choices[:1])
    return False if mended else None
