"""Tests one setup on all its transcripts, and shrinks what fails."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specparity.backends.parsing.client import EngineParsers
from specparity.cases.transcripts.cuts import cut_into, even_cuts, finer_cuts
from specparity.cases.transcripts.examples import (
    FIXED_MESSAGES,
    SEVERAL_CALLS,
    DrawnMessage,
    simpler_messages,
)
from specparity.cases.transcripts.formats import TranscriptFormat
from specparity.cases.transcripts.messages import AssistantMessage
from specparity.cases.transcripts.transcript import Cut, ParserSetup, Transcript, make_transcript
from specparity.parsing.setups import fitted
from specparity.reporting.parser_evidence import ParserEvidence, WrongReply
from specparity.runner.parser_replies import stream_transcript


class _Found(NamedTuple):
    wrong: WrongReply
    form: TranscriptFormat
    message: AssistantMessage


def examine(
    parsers: EngineParsers,
    setup: ParserSetup,
    forms: Sequence[TranscriptFormat],
    drawn: Sequence[DrawnMessage],
) -> ParserEvidence:
    evidence = ParserEvidence()
    found: list[_Found] = []
    for form in forms:
        for message, transcript, cuts in _transcripts(setup, form, drawn):
            wrong = stream_transcript(parsers, transcript, cuts, evidence)
            found += [_Found(each, form, message) for each in wrong]
    # The shortest steps first, since they need the smallest k.
    found.sort(key=lambda each: (max(each.wrong.transcript.cut), len(each.wrong.transcript.tokens)))
    simplest = {each.wrong.part: each for each in reversed(found)}
    evidence.faults = [_shrink(parsers, simplest[part]) for part in sorted(simplest)]
    return evidence


def _transcripts(
    setup: ParserSetup, form: TranscriptFormat, drawn: Sequence[DrawnMessage]
) -> Iterator[tuple[AssistantMessage, Transcript, list[Cut]]]:
    fixed = FIXED_MESSAGES if setup.reasoning_parser else (*FIXED_MESSAGES, *SEVERAL_CALLS)
    for message, lengths in [*((message, None) for message in fixed), *drawn]:
        transcript = make_transcript(setup, form, own := fitted(message, setup, form))
        count = len(transcript.tokens)
        yield own, transcript, [cut_into(count, each) for each in lengths] if lengths else even_cuts(count)


def _shrink(parsers: EngineParsers, found: _Found) -> WrongReply:
    """First the message and then the cut, for as long as the same part is wrong and no step grows."""
    best, form, message = found

    def retry(transcript: Transcript, cuts: Sequence[Cut]) -> WrongReply | None:
        wrong = stream_transcript(parsers, transcript, cuts, ParserEvidence())
        return next((each for each in wrong if each.part == found.wrong.part), None)

    untried = list(simpler_messages(message))
    while untried:
        transcript = make_transcript(best.transcript.setup, form, message := untried.pop(0))
        if simpler := retry(transcript, even_cuts(len(transcript.tokens), max(best.transcript.cut))):
            best, untried = simpler, list(simpler_messages(message))
    while simpler := retry(best.transcript, list(finer_cuts(best.transcript.cut))):
        best = simpler
    return best
