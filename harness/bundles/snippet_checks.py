"""How a snippet ends: it runs both sides, and asserts what the finding says is not so."""

import builtins
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from specparity.backends.snippets import Reading, Snippet
from specparity.backends.snippets.filling import Code, fill
from specparity.backends.standalone import FILLED_IN
from specparity.reporting.report import Finding, Result

PLAIN = SPECULATIVE = COUNT = ERROR = IN_TEST = LIMIT = SCHEMA = FILLED_IN
# An error's type and first words: its numbers, names and paths vary.
ERROR_WORDS = re.compile(r"\b(\w*(?:Error|Exception))\b(?:: [A-Za-z ]{0,40}[A-Za-z])?")
# Enough for a sampler that ignores the temperature or top-k to stand six standard errors out.
_SAMPLES = {"logprobs": 100, "ids": 1000}
_FEWEST_NATS = {"float32": 0.05}


def _same() -> None:
    plain = PLAIN
    speculative = SPECULATIVE
    if COUNT:
        plain, speculative = plain[:COUNT], speculative[:COUNT]
    assert speculative == plain, f"\nplain:       {plain!r}\nspeculative: {speculative!r}"


def _returns() -> None:
    import traceback

    plain = PLAIN
    if IN_TEST:
        speculative = SPECULATIVE
    else:
        try:
            speculative = SPECULATIVE
        except ERROR:
            speculative = traceback.format_exc()
    assert isinstance(speculative, list), f"\nplain:       {plain}\nspeculative: {speculative}"


def _within_budget() -> None:
    plain = PLAIN
    speculative = SPECULATIVE
    assert len(speculative) <= LIMIT, f"\nplain:       {plain}\nspeculative: {speculative}"


def _same_logprobs() -> None:
    plain = PLAIN
    speculative = SPECULATIVE
    close = len(plain) == len(speculative) and all(abs(a - b) < LIMIT for a, b in zip(plain, speculative))
    assert close, f"\nplain:       {plain}\nspeculative: {speculative}"


def _same_count_of_logprobs() -> None:
    plain = PLAIN
    speculative = SPECULATIVE
    assert len(speculative) == len(plain), f"\nplain:       {plain}\nspeculative: {speculative}"


def _follows_schema() -> None:
    import json

    import jsonschema

    plain = PLAIN
    speculative = SPECULATIVE
    try:
        valid = jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(speculative[0]))
    except json.JSONDecodeError:
        valid = "length" in speculative
    assert valid, f"\nplain:       {plain}\nspeculative: {speculative}"


def _as_likely() -> None:
    from statistics import fmean, variance

    # Each sample's mean logprob. The two sides' averages must be within six standard errors.
    a = [fmean(sample) for sample in PLAIN]
    b = [fmean(sample) for sample in SPECULATIVE]
    plain, speculative, limit = fmean(a), fmean(b), 6 * ((variance(a) + variance(b)) / len(a)) ** 0.5
    assert abs(speculative - plain) <= limit, f"\nplain:       {plain}\nspeculative: {speculative}"


def _as_frequent() -> None:
    from collections import Counter

    a = Counter(pair for ids in PLAIN for pair in enumerate(ids))
    b = Counter(pair for ids in SPECULATIVE for pair in enumerate(ids))
    # Each (position, token) whose two counts are more than six standard errors apart.
    skewed = [pair for pair in a | b if abs(a[pair] - b[pair]) > 6 * (a[pair] + b[pair]) ** 0.5]
    plain, speculative = ({str(pair): counts[pair] for pair in skewed} for counts in (a, b))
    assert not skewed, f"\nplain:       {plain}\nspeculative: {speculative}"


@dataclass(frozen=True)
class Assertion:
    template: Callable[[], None]
    reading: Reading = "ids"
    values: Mapping[str, Any] = field(default_factory=dict)
    #: Whether two sides that fail it show the finding's own fault.
    is_the_fault: Callable[[Any, Any], bool] = lambda plain, speculative: True
    samples: int = 0
    #: Whether rounding alone could fail it.
    is_exact: bool = False

    def code(self, snippet: Snippet, *, in_test: bool = False) -> Code:
        sides = {"PLAIN": Code(snippet.plain), "SPECULATIVE": Code(snippet.speculative)}
        return fill(self.template, **sides, IN_TEST=in_test, **self.values)


def same(is_the_fault: Callable[[Any, Any], bool], reading: Reading = "ids", count: int = 0) -> Assertion:
    return Assertion(_same, reading, {"COUNT": count}, is_the_fault, is_exact=True)


def returns(message: str, *, own_errors: bool) -> Assertion:
    """Without `own_errors`, the engine's error may reach the caller inside another."""
    words = ERROR_WORDS.search(message) if own_errors else None
    caught = words[1] if words and hasattr(builtins, words[1]) else "Exception"
    said = words[0].partition(": ")[2] if words else ""
    return Assertion(_returns, values={"ERROR": Code(caught)}, is_the_fault=lambda _, error: said in error)


def assertions(finding: Finding, dtype: str | None, *, own_errors: bool) -> Iterator[Assertion]:
    """Those that may show the finding, the best first."""
    result = next(iter(finding.results), None)
    is_sampled = bool(finding.case and finding.case.temperature)
    if finding.kind in ("crash", "refused"):
        yield returns(finding.message, own_errors=own_errors)
    elif finding.kind == "logprob_drift":
        yield Assertion(_same_logprobs, "logprobs", {"LIMIT": _FEWEST_NATS.get(dtype or "", 1.0)})
    elif finding.kind == "sampling" or (is_sampled and finding.kind == "wrong_token"):
        yield Assertion(_as_likely, "logprobs", samples=_SAMPLES["logprobs"])
        yield Assertion(_as_frequent, "ids", samples=_SAMPLES["ids"])
    elif result and result.case:
        yield from _of_a_reply(result) if finding.kind == "bad_response" else _of_tokens(result, dtype)


def _of_a_reply(result: Result) -> Iterator[Assertion]:
    assert result.case
    options = result.case.options
    if result._cause == "choices":
        yield Assertion(_same, "choices", {"COUNT": 0})
    elif result._cause == "logprobs":
        yield Assertion(_same_count_of_logprobs, "logprobs", is_exact=True)
    elif not result.case.temperature:
        yield same(lambda *_: True, "reply")
    elif result._cause == "schema":
        wanted, given = options.get("response_format") or {}, options.get("structured_outputs") or {}
        schema = wanted.get("json_schema", {}).get("schema") or given.get("json")
        yield Assertion(_follows_schema, "reply", {"SCHEMA": schema if isinstance(schema, dict) else {}})


def _of_tokens(result: Result, dtype: str | None) -> Iterator[Assertion]:
    assert result.case
    if result.case.temperature:
        if result._cause == "max_tokens":
            yield Assertion(_within_budget, values={"LIMIT": result.case.max_tokens})
    elif result.speculative.token_ids is None:
        yield same(lambda *_: True, "reply")
    elif result.verdict == "overrun":
        yield same(lambda plain, speculative: plain == speculative[: len(plain)])
    elif result.verdict == "truncated":
        yield same(lambda plain, speculative: speculative == plain[: len(speculative)])
    # After a harmless tie, the two sides would still differ once the fault is gone.
    elif result.verdict in ("wrong_token", "near_tie") and result.first_wrong in (
        None,
        result.first_divergence,
    ):
        # A later tie in half precision must not keep it failing either.
        count = 0 if dtype == "float32" else (result.first_divergence or 0) + 1
        yield same(lambda plain, other: any(a != b for a, b in zip(plain, other, strict=False)), count=count)
