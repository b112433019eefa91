"""All that a user sees besides the tokens: text, stream, finish reason and usage."""

from dataclasses import replace
from itertools import zip_longest

from specparity.backends import Generation
from specparity.judging.divergence import first_divergence
from specparity.judging.pairs import Judgement, no_baseline
from specparity.judging.replies import parts_of, wrong_parts
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Outcome, Symptom, Verdict

BROKEN_ENDINGS = ("abort", "error")
_CONTEXT = 20
# The other parts of a reply are its text.
_CAUSES = {"finish reason": "finish reason", "usage": "usage", "reasoning tokens": "usage"}


def judge_same_tokens(plain: Generation, speculative: Generation) -> Judgement:
    fault = _mismatch(plain, speculative, "", "the plain side") or response_fault(plain, speculative)
    return fault or Judgement(verdict=Verdict.IDENTICAL, outcome=Outcome.PASS)


def response_fault(plain: Generation | None, speculative: Generation) -> Judgement | None:
    """A response that contradicts itself, where the plain side's does not. This needs no equal tokens."""
    fault = _contradiction(speculative)
    if fault and not (plain and _contradiction(plain)):
        return fault
    return _stream_fault(plain, speculative)


def _contradiction(output: Generation) -> Judgement | None:
    if output.finish_reason in BROKEN_ENDINGS:
        return _bad("finish reason", f"The finish reason is {output.finish_reason!r}.")
    thinking, total = output.parsed and output.parsed.reasoning_tokens, output.completion_tokens
    if thinking and total is not None and thinking > total:
        return _bad("usage", f"The usage has {thinking} reasoning tokens among {total} completion tokens.")
    if output.token_ids is None or output.parsed:
        return None
    if output.completion_tokens not in (None, len(output.token_ids)):
        return _bad(
            "usage", f"The usage is {output.completion_tokens} for {len(output.token_ids)} token ids."
        )
    decoded = "".join(output.pieces or ())
    if output.pieces is not None and output.text is not None and output.text not in decoded:
        # Text may leave out special tokens and a stop string, and spell spaces and broken bytes in its
        # own way, but it cannot add anything.
        spelt = iter(decoded)
        if not all(character in spelt for character in output.text if "!" <= character <= "~"):
            return _bad_text("text", "a decoding of its token ids", decoded, output.text)
    return None


def _stream_fault(plain: Generation | None, speculative: Generation) -> Judgement | None:
    streamed, fault = speculative.streamed, _against_own_stream(speculative)
    if streamed is None or fault is None:
        return None
    twin = (
        plain
        if plain and (plain.token_ids, plain.text) == (speculative.token_ids, speculative.text)
        else None
    )
    if speculative.parsed or streamed.parsed:
        return _parsed_stream_fault(twin, speculative, streamed)
    if plain and plain.streamed and _against_own_stream(plain):
        # This engine's streams differ without speculation too, so only the plain stream is a measure.
        if twin is None:
            return None
        return _mismatch(_unspaced(plain.streamed), _unspaced(streamed), "streamed ", "the plain stream")
    return fault


def _parsed_stream_fault(
    twin: Generation | None, whole: Generation, streamed: Generation
) -> Judgement | None:
    """Each part counts by itself, and only if the plain stream has it right."""
    wrong = wrong_parts(whole, streamed)
    if twin is None or twin.streamed is None:
        if not wrong:
            return None
        return no_baseline(
            f"The stream and the whole reply differ in their {wrong[0]}. Parsers do that without speculation "
            "too, and there is no plain stream with the same tokens to compare."
        )
    shared = wrong_parts(twin, twin.streamed)
    if own := [part for part in wrong if part not in shared]:
        return _bad_part(own[0], "streamed ", "the whole reply and the plain stream have", whole, streamed)
    return None


def _against_own_stream(output: Generation) -> Judgement | None:
    return _mismatch(output, output.streamed, "streamed ", "the whole reply") if output.streamed else None


def _unspaced(output: Generation) -> Generation:
    return replace(output, text=output.text and "".join(output.text.split()))


def _mismatch(expected: Generation, actual: Generation, prefix: str, source: str) -> Judgement | None:
    if expected.parsed or actual.parsed:
        if wrong := wrong_parts(expected, actual):
            return _bad_part(wrong[0], prefix, f"{source} has", expected, actual)
    elif expected.text is not None and actual.text is not None and expected.text != actual.text:
        return _bad_text(f"{prefix}text", source, expected.text, actual.text)
    for name, wanted, found in (
        ("finish reason", expected.finish_reason, actual.finish_reason),
        ("usage", expected.completion_tokens, actual.completion_tokens),
    ):
        if None not in (wanted, found) and wanted != found:
            return _bad(prefix + name, f"The {prefix}{name} is {found!r} where {source} has {wanted!r}.")
    if expected.token_ids is not None and actual.token_ids not in (None, expected.token_ids):
        return _bad(f"{prefix}ids", f"The {prefix}token ids are not those of {source}, though the text is.")
    return None


def _bad_part(part: str, prefix: str, source: str, expected: Generation, actual: Generation) -> Judgement:
    wanted, found = (parts_of(output)[part] for output in (expected, actual))
    if isinstance(wanted, list) and isinstance(found, list) and part == "arguments":
        wanted, found = next(pair for pair in zip_longest(wanted, found, fillvalue="") if pair[0] != pair[1])
    if isinstance(wanted, str) and isinstance(found, str):
        wanted, found = _around_divergence(wanted, found)
    message = (
        f"The {prefix}{part} {'are' if part.endswith('s') else 'is'} {found!r} where {source} {wanted!r}."
    )
    return replace(_bad(prefix + _CAUSES.get(part, "text"), message), part=part)


def _around_divergence(expected: str, actual: str) -> tuple[str, str]:
    start = max((first_divergence(expected, actual) or 0) - 2 * _CONTEXT, 0)
    return expected[start : start + 4 * _CONTEXT], actual[start : start + 4 * _CONTEXT]


def _bad_text(name: str, source: str, expected: str, actual: str) -> Judgement:
    start = max((first_divergence(expected, actual) or 0) - _CONTEXT, 0)
    window = slice(start, start + 3 * _CONTEXT)
    message = f"The {name} is {actual[window]!r} where {source} has {expected[window]!r}."
    return _bad(name, message, find_symptoms(Generation(text=expected), Generation(text=actual)))


def _bad(cause: str, message: str, symptoms: tuple[Symptom, ...] = (Symptom.OTHER,)) -> Judgement:
    return Judgement(
        verdict=Verdict.BAD_RESPONSE, outcome=Outcome.FAIL, message=message, cause=cause, symptoms=symptoms
    )
