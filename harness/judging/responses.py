"""All that a user sees besides the tokens: text, stream, finish reason and usage."""

from dataclasses import replace

from specparity.backends import Generation
from specparity.backends.completions import has_parsed_parts
from specparity.judging.divergence import first_divergence
from specparity.judging.pairs import Judgement, no_baseline
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Outcome, Symptom, Verdict

BROKEN_ENDINGS = ("abort", "error")
_CONTEXT = 20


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
    if output.token_ids is None or has_parsed_parts(output.text):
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
    if plain and plain.streamed and _against_own_stream(plain):
        # This engine's streams differ without speculation too, so only the plain stream is a measure.
        if twin is None:
            return None
        return _mismatch(_unspaced(plain.streamed), _unspaced(streamed), "streamed ", "the plain stream")
    if twin is None and (has_parsed_parts(speculative.text) or has_parsed_parts(streamed.text)):
        if _unspaced(speculative).text == _unspaced(streamed).text:
            return None
        return no_baseline(
            "The stream's tool calls or reasoning are not the whole reply's. Parsers do that without "
            "speculation too, and there is no plain reply with the same tokens to compare."
        )
    return fault


def _against_own_stream(output: Generation) -> Judgement | None:
    return _mismatch(output, output.streamed, "streamed ", "the whole reply") if output.streamed else None


def _unspaced(output: Generation) -> Generation:
    return replace(output, text=output.text and "".join(output.text.split()))


def _mismatch(expected: Generation, actual: Generation, prefix: str, source: str) -> Judgement | None:
    if expected.text is not None and actual.text is not None and expected.text != actual.text:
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


def _bad_text(name: str, source: str, expected: str, actual: str) -> Judgement:
    start = max((first_divergence(expected, actual) or 0) - _CONTEXT, 0)
    window = slice(start, start + 3 * _CONTEXT)
    message = f"The {name} is {actual[window]!r} where {source} has {expected[window]!r}."
    return _bad(name, message, find_symptoms(Generation(text=expected), Generation(text=actual)))


def _bad(cause: str, message: str, symptoms: tuple[Symptom, ...] = (Symptom.OTHER,)) -> Judgement:
    return Judgement(
        verdict=Verdict.BAD_RESPONSE, outcome=Outcome.FAIL, message=message, cause=cause, symptoms=symptoms
    )
