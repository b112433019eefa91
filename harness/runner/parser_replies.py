"""Streams one transcript through an engine's parsers, and says which replies are wrong."""

from collections.abc import Sequence

import msgspec

from specparity.backends.parsing.client import EngineParsers
from specparity.backends.parsing.standalone import ESSENTIAL_PARTS, wrong_parts
from specparity.cases.transcripts.cuts import one_at_a_time
from specparity.cases.transcripts.transcript import Cut, CutTranscript, ReceivedReply, Transcript
from specparity.reporting.parser_evidence import ParserEvidence, WrongReply


def stream_transcript(
    parsers: EngineParsers, transcript: Transcript, cuts: Sequence[Cut], evidence: ParserEvidence
) -> list[WrongReply]:
    """The replies to `cuts` that are wrong in a part which a token at a time gets right."""
    request, tokens = msgspec.to_builtins(transcript.request), transcript.tokens
    right, singly = msgspec.to_builtins(transcript.right), one_at_a_time(len(tokens))
    (plain,) = parsers.replies(request, tokens, [singly])

    def wrong(cut: Cut, reply: object, part: str) -> WrongReply:
        with_cut = CutTranscript(request=transcript.request, tokens=tokens, right=transcript.right, cut=cut)
        return WrongReply(
            with_cut, msgspec.convert(plain, ReceivedReply), msgspec.convert(reply, ReceivedReply), part
        )

    evidence.transcripts += 1
    if wrong_anyway := wrong_parts(right, plain):
        evidence.wrong_anyway.append(wrong(singly, plain, wrong_anyway[0]))
    if ESSENTIAL_PARTS.intersection(wrong_anyway):
        return []
    evidence.cuts += len(cuts)
    found = []
    for cut, reply in zip(cuts, parsers.replies(request, tokens, cuts), strict=True):
        if parts := wrong_parts(right, reply, but=wrong_anyway):
            found.append(wrong(cut, reply, parts[0]))
        elif (reply["reasoning"], reply["content"]) != (plain["reasoning"], plain["content"]):
            evidence.whitespace_differs = True
    return found
