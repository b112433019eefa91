"""One request to a server, as a Generation or a Failure."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import EngineError, UsageError
from ..values import Failure, Generation, Request, Setup
from .standalone import both_ways, root_of

# Enough to fill a batch, and few enough that none waits out its time limit in the server's queue.
DEFAULT_CONCURRENCY = 16
#: What reading a reply of another shape raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
#: Its `retried` is set when a gateway fails a request of the thread.
THREAD = threading.local()


class AnsweredError(EngineError):
    """The server, or its gateway, has answered with an error."""

    def __init__(self, failure: Failure, status: int) -> None:
        super().__init__(failure)
        self.status = status


class RejectedError(AnsweredError):
    """The server has answered that the request is wrong."""


class UnavailableError(UsageError):
    """The server will not serve us, for want of a key or at this rate."""


def concurrency_of(options: Mapping[str, Any]) -> int:
    concurrency = options.get("concurrency", DEFAULT_CONCURRENCY)
    if type(concurrency) is not int or concurrency < 1:
        raise UsageError(f"--engine concurrency takes a whole number from 1, not {concurrency!r}.")
    return concurrency


def require_twins(
    plain: Callable[[str], Any], speculative: Callable[[str], Any], names: Iterable[str]
) -> None:
    """Each function gives one server's setting of a name."""
    for name in names:
        if plain(name) != speculative(name):
            raise UsageError(
                f"The servers differ in more than speculation: {name} is {plain(name)} on the plain one and "
                f"{speculative(name)} on the other. Start both alike."
            )


def script_urls(setup: Setup) -> dict[str, str]:
    """For a repro.py. With no plain server, the speculative one scores its own output."""
    urls = {"PLAIN_URL": setup.plain_url or setup.spec_url, "SPEC_URL": setup.spec_url}
    return {name: root_of(url or "") for name, url in urls.items()}


def answer(
    complete: Callable[[Request, bool], Generation], setup: Setup, request: Request
) -> Generation | Failure:
    """`complete` is told whether to stream. A greedy stream comes with the whole reply that it must equal."""
    THREAD.retried, streamed = False, None
    try:
        if request.stream and not (request.temperature or request.aborted_of):
            output, streamed = both_ways(partial(complete, request), lambda out: (out.token_ids, out.text))
        else:
            output = complete(request, request.stream)
    except UnavailableError as error:
        return Failure(kind="unavailable", message=str(error))
    except EngineError as error:
        alone = setup.spec_url is not None and setup.plain_url is None
        # With no plain server to answer it, the request itself may be what is wrong.
        in_doubt = alone and isinstance(error, RejectedError) and error.failure.kind == "crash"
        return replace(error.failure, kind="unavailable") if in_doubt else error.failure
    return replace(output, streamed=streamed, retried=THREAD.retried)
