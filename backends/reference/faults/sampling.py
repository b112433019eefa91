"""Family 11: greedy requests are fine, and samples are skewed."""

from dataclasses import replace
from typing import Any

from ..row import Draft, Row
from .fault import Original, Site, fault

_SAMPLED = "a temperature above 0"


def _sampled_with(site: Site, row: Row, **settings: Any) -> Row:
    """The row with other settings, if it is sampled."""
    request = replace(row.request, **settings)
    if not row.sampled or request == row.request:
        return row
    site.fire(row)
    return replace(row, request=request)


@fault(11, "sampler.verify", _SAMPLED)
def silently_greedy(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """Drafts are verified greedily, whatever the temperature."""
    return verify(_sampled_with(site, row, temperature=0.0) if draft.tokens else row, draft, logits)


@fault(11, "sampler.verify", f"{_SAMPLED}, with top_k or top_p")
def filters_skipped(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """Verification applies neither top-k nor top-p."""
    return verify(
        _sampled_with(site, row, top_k=None, top_p=None, min_p=None) if draft.tokens else row, draft, logits
    )


@fault(11, "sampler.correct", f"{_SAMPLED}, other than 1", held_out=True)
def correction_unscaled(site: Site, correct: Original, row: Row, *arguments: Any) -> Any:
    """The token after a rejection is drawn at temperature 1."""
    return correct(_sampled_with(site, row, temperature=1.0), *arguments)


@fault(11, "sampler.correct", _SAMPLED)
def no_residual(site: Site, correct: Original, row: Row, logits: Any, token: int, proposal: Any) -> int:
    """The token after a rejection is drawn from the target's distribution, not from the residual."""
    if row.sampled:
        site.fire(row)
    return site.decoder.sampler.choose(row, logits)


@fault(11, "sampler.accepts", _SAMPLED, held_out=True)
def acceptance_inflated(
    site: Site, accepts: Original, row: Row, logits: Any, token: int, proposal: Any
) -> Any:
    """The chance of accepting a drafted token is a quarter too high."""
    if row.sampled:
        site.fire(row)
    return accepts(row, logits, token, {token: (1 if proposal is None else proposal[token]) / 1.25})


@fault(11, "drafter.choose", _SAMPLED, method="draft")
def proposal_mismatch(site: Site, choose: Original, row: Row, logits: Any) -> tuple[int, Any]:
    """The drafter takes its best token, but reports the distribution that it should have drawn from."""
    if row.sampled:
        site.fire(row)
    return int(logits.argmax()), choose(row, logits)[1]
