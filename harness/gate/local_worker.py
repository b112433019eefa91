"""The process in which this machine's cells run, one after another, so that they share their imports."""

import os
import pickle
import sys
from typing import IO

from specparity.backends.worker.forks import shared_imports
from specparity.gate.steps import run_steps
from specparity.runner.progress import Progress


class _Replies(Progress):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._activity = ""

    def send(self, message: object) -> None:
        self._stream.write(pickle.dumps(message))
        self._stream.flush()

    def doing(self, activity: str, *, brief: bool = False) -> None:
        if not brief and activity != self._activity:
            self._activity = activity
            self.send(activity)


def main() -> None:
    """Answers each job with activities and finished steps, and then None."""
    replies = _Replies(os.fdopen(os.dup(1), "wb"))
    # Whatever a library prints must not land among the replies.
    os.dup2(2, 1)
    with shared_imports():
        while True:
            try:
                job, variables = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            os.environ.update(variables)
            for done in run_steps(job, replies):
                replies.send(done)
            replies.send(None)


if __name__ == "__main__":
    main()
