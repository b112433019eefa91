"""What sets a case apart from a bare request. Once a case is shrunk, what is left names its cause."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from specparity.cases.case import Case
from specparity.search.variant_runner import CaseOutcome, Variant
from specparity.specs import NATIVE_K, draft_length, parse_spec

NEIGHBOURS = "other requests beside it"
HISTORY = "earlier requests"
# These let a request run on, or choose its sample. They are seldom the trigger.
_INCIDENTAL = ("ignore_eos", "top_k", "top_p", "seed")
_SETTINGS = ("temperature", "stream", "stop", "stop_token_ids", "min_tokens", *_INCIDENTAL)


def removals(case: Case) -> Iterator[tuple[str, Case]]:
    """Each setting of the case, and the case without it."""
    for name in _SETTINGS:
        if getattr(case, name) != getattr(Case, name):
            yield name, replace(case, **{name: getattr(Case, name)})
    for key in case.options:
        yield f"options.{key}", replace(case, options={k: v for k, v in case.options.items() if k != key})


def spec_settings(label: str) -> list[str]:
    """Those that a spec can do without."""
    return [key for key in parse_spec(label).options if key not in (*NATIVE_K, "error_rate")]


def telling(needs: Iterable[str]) -> frozenset[str]:
    """Those that set a cause apart."""
    return frozenset(needs) - {"k", *_INCIDENTAL}


def of_settings(case: Case) -> frozenset[str]:
    """Those that hold whatever the prompt."""
    named = {name for name in _SETTINGS if name not in _INCIDENTAL and getattr(case, name)}
    return frozenset(named | {f"options.{key}" for key in case.options})


def of_request(case: Case, prompt_length: int, k: int, boundaries: Mapping[str, int]) -> frozenset[str]:
    reach = prompt_length + (case.max_tokens or 0) + k
    return of_settings(case) | {name for name, length in boundaries.items() if reach >= length}


def of_variant(variant: Variant, base: Variant) -> frozenset[str]:
    """`base` has what the user asked for, which every case shares."""
    switches = {f"--engine {key}" for key in variant.options if key not in base.options}
    switches |= {f"--env {key}" for key in variant.env if key not in base.env}
    return frozenset(switches | {f"spec.{key}" for key in spec_settings(variant.label)})


def of_batch(seen: CaseOutcome) -> frozenset[str]:
    return frozenset(NEIGHBOURS if other.wave == seen.case.wave else HISTORY for other in seen.others)


def of_failure(seen: CaseOutcome, base: Variant, boundaries: Mapping[str, int]) -> frozenset[str]:
    k = draft_length(parse_spec(seen.variant.label))
    request = of_request(seen.case, len(seen.job.request.prompt_ids), k, boundaries)
    return request | of_variant(seen.variant, base) | of_batch(seen)
