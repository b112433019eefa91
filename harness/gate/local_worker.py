"""The process in which this machine's cells run, one after another, so that they share their imports."""

import os
import pickle
import sys

from specparity.backends.worker.forks import shared_imports
from specparity.gate.steps import run_steps


def main() -> None:
    """Answers each job with activities and steps, and then None."""
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever a library prints must not land among the replies.
    os.dup2(2, 1)

    def send(message: object) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    with shared_imports():
        while True:
            try:
                job, variables = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            os.environ.update(variables)
            for event in run_steps(job, send):
                send(event)
            send(None)


if __name__ == "__main__":
    main()
