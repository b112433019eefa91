"""How a reply is told from whatever else reaches its pipe."""

from collections.abc import Callable, Iterator
from typing import IO

#: Far above the scores of the longest context, and far below what would exhaust our memory.
LARGEST_REPLY = 2**29
_CHUNK = 2**16


def frame(number: int, reply: str) -> bytes:
    # A wrapper script or a site hook may have left a line unfinished.
    return b"\n" + _mark(number) + reply.encode() + b"\n"


def read_replies(stream: IO[bytes], awaited: Callable[[], int]) -> Iterator[tuple[int, bytes]]:
    """At most one for each call, and only for the latest, whose number is `awaited`.

    All else is dropped as it comes. A reply that is too large is cut short.
    """
    answered = None
    while chunk := stream.readline(_CHUNK):
        number = awaited()
        if number == answered or not chunk.startswith(_mark(number)):
            continue
        reply = bytearray(chunk.removeprefix(_mark(number)))
        while not reply.endswith(b"\n") and len(reply) < LARGEST_REPLY:
            if not (chunk := stream.readline(_CHUNK)):
                return
            reply += chunk
        answered = number
        yield number, bytes(reply)


def _mark(number: int) -> bytes:
    return b"\x1especparity %d " % number
