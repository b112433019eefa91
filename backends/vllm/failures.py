"""Finds the cause of a vLLM failure, which is often in another process's log."""

import re
from dataclasses import replace

from ..shortages import is_out_of_memory
from ..values import Failure

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(
    r"^(\(\w+( pid=\d+)?\) )*(\[rank\d+\]: )?((ERROR|INFO|WARNING) [\d-]+ [\d:.]+ \[\S+\] )?"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(: |$)|vllm( serve)?: error: ")
_POINTS_ELSEWHERE = re.compile(r"EngineDeadError|see (root cause|stack trace)|check the stack trace", re.I)
_DECLINES = re.compile(
    r"NotImplementedError|not (yet |currently )?(supported|compatible)|(does not|only) (yet )?support"
    r"|unsupported|is required for|validation errors? for SpeculativeConfig"
    r"|maximum (context|model) length|Unknown speculative decoding method|decode_threshold exceeded"
    r"|or disable speculative decoding",
    re.IGNORECASE,
)
_LOG_LINES = 30


def explain(failure: Failure, log: str, *, at_start: bool = False) -> Failure:
    """Only a start can be refused: an engine that declines in mid-request has crashed."""
    lines = [_PREFIX.sub("", _COLOUR.sub("", line)) for line in log.splitlines()]
    lines = [line for line in lines if line.strip() and not line.startswith("nanobind:")]
    message, shown = failure.message, failure.log.splitlines()
    # A failure with a traceback of its own is exact, unless it only points at the log.
    if _POINTS_ELSEWHERE.search(message) or "Traceback" not in failure.log.partition("\n")[0]:
        at_start = at_start or "initialization failed" in message
        cause = _last_cause(lines) if failure.kind == "crash" else None
        shown = lines
        if cause is not None:
            # pydantic gives its reason on the next two lines.
            shown = lines[: cause + (3 if "validation error" in lines[cause] else 1)]
            message = " ".join(line.strip() for line in shown[cause:]).partition(" [type=")[0]
    failure = replace(failure, message=message, log="\n".join(shown[-_LOG_LINES:]))
    if is_out_of_memory(failure):
        return replace(failure, message=f"out of memory ({message})")
    return replace(failure, kind="refused") if at_start and declines(message) else failure


def declines(message: str) -> bool:
    return bool(_DECLINES.search(message))


def _last_cause(lines: list[str]) -> int | None:
    causes = [
        n for n, line in enumerate(lines) if _EXCEPTION.match(line) and not _POINTS_ELSEWHERE.search(line)
    ]
    return causes[-1] if causes else None
