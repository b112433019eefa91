"""Tells what SGLang declines from what breaks it."""

import re
from dataclasses import replace

from ..values import Failure
from ..vllm import failures

_LIMIT = re.compile(r"context length|maximum allowed length|KV memory budget|must (be|has) |at most \d+ stop")
# A failed scheduler takes its parent with it, so only its traceback shows that it was still starting.
_STARTING = "scheduler = Scheduler("
IN_SCHEDULER = "in run_scheduler_process"
_OTHER_VOCABULARY = "requires the draft model to share"


def declines_request(message: str) -> bool:
    return bool(_LIMIT.search(message)) or failures.declines(message)


def explain(failure: Failure, log: str) -> Failure:
    explained = failures.explain(failure, log, at_start=_STARTING in log)
    return replace(explained, kind="refused") if _OTHER_VOCABULARY in explained.message else explained
