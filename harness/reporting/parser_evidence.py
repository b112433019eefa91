"""What streaming transcripts through a parser gave."""

from dataclasses import dataclass, field
from typing import NamedTuple

from specparity.backends import Setup
from specparity.cases.transcripts.transcript import CutTranscript, ReceivedReply

#: What a report of parsers has in place of a spec's label.
PARSERS = "parsers"


class WrongReply(NamedTuple):
    transcript: CutTranscript
    #: The replies to a token at a time, and to the transcript's cut.
    plain: ReceivedReply
    reply: ReceivedReply
    #: The gravest part that is wrong: error, calls, arguments, reasoning or content.
    part: str


class ParserFault(NamedTuple):
    """What a bundle is made from."""

    setup: Setup
    wrong: WrongReply


@dataclass
class ParserEvidence:
    transcripts: int = 0
    cuts: int = 0
    #: The replies that are wrong a token at a time.
    wrong_anyway: list[WrongReply] = field(default_factory=list)
    #: One for each part that some cut makes wrong.
    faults: list[WrongReply] = field(default_factory=list)
    #: Whether a cut changes the whitespace around the content or the reasoning.
    whitespace_differs: bool = False
