"""Gets a streamed answer along with the whole one, which takes a request for each."""

from dataclasses import replace

from ..values import Generation, Request
from .server import Server


def complete_both_ways(server: Server, request: Request) -> Generation:
    """The two are given as a pair only if they cannot have parted by chance."""
    streamed = server.complete(request, stream=True)
    if request.temperature > 0:
        return streamed
    whole = server.complete(request, stream=False)
    same_tokens = whole.token_ids is not None and whole.token_ids == streamed.token_ids
    if not same_tokens and whole.text != streamed.text:
        # Another batch or a warm cache can flip a near-tie, but not in step with the `stream` flag.
        # A reply that does not come again may be a rare fault, so that is the one to be judged.
        for first in (whole, streamed, streamed, whole):
            if server.complete(request, stream=first is streamed).text != first.text:
                return first
    return replace(whole, streamed=streamed)
