"""The samples of one spec, and which of them can be believed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from specparity.backends import Request
from specparity.judging.pairs import OutputPair
from specparity.judging.sampling.betting import find_skew
from specparity.judging.sampling.events import Observation


@dataclass(frozen=True, kw_only=True, eq=False)
class Draw:
    """One sampled request. A side that has not been asked, or could not be scored, has no observation."""

    case_id: str
    pair: OutputPair
    #: False for the case as it was given, True for the same with another seed.
    further: bool
    on_speculative: Observation | None = None
    on_plain: Observation | None = None

    @property
    def setting(self) -> str:
        request = self.pair.request
        parts = {name: getattr(request, name) for name in ("temperature", "top_k", "top_p", "min_p")}
        named = [f"{name} {value:g}" for name, value in parts.items() if value]
        return ", ".join([*named, *sorted(request.options)])


def independent(requests: Iterable[Request]) -> list[bool]:
    """Requests with one seed draw on the same random numbers, whatever their prompts, so the first counts."""
    seen: set[int] = set()
    flags = []
    for request in requests:
        flags.append(request.seed not in seen)
        seen |= set() if request.seed is None else {request.seed}
    return flags


def counted(draws: Sequence[Draw]) -> list[Draw]:
    flags = independent(draw.pair.request for draw in draws)
    return [draw for draw, flag in zip(draws, flags, strict=True) if flag]


def by_setting(draws: Iterable[Draw]) -> dict[str, list[Draw]]:
    groups = defaultdict(list)
    for draw in draws:
        groups[draw.setting].append(draw)
    return groups


def on_speculative(draws: Iterable[Draw]) -> list[Observation]:
    return [draw.on_speculative for draw in draws if draw.on_speculative]


def on_plain(draws: Iterable[Draw]) -> list[Observation]:
    return [draw.on_plain for draw in draws if draw.on_plain]


def undescribed_settings(draws: Sequence[Draw], rate: float) -> set[str]:
    """Those at which the plain side's own samples fail the test, so that prompt logprobs are not valid."""
    return {
        setting
        for setting, group in by_setting(draws).items()
        if any(observation.ruled_out for observation in on_plain(group))
        or ((control := on_plain(counted(group))) and find_skew([control]).p_value <= rate)
    }
