"""The fork server's side: imports an engine once, then forks a worker for each request."""

import contextlib
import importlib
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from .. import fingerprint, watchdog

#: A worker's stdin, stdout and stderr, and a pipe for its process id and then its exit status.
DESCRIPTORS = 4


def serve_forks(requests: socket.socket, preload: str, work: Callable[[], object]) -> NoReturn:
    fingerprint.note_imports_begin()
    module, _, name = preload.partition(":")
    # A worker will meet the same error, and has a way to report it.
    with contextlib.suppress(Exception):
        getattr(importlib.import_module(module), name)()
    sys.stdout.flush()
    sys.stderr.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, DESCRIPTORS)[1]:
        if os.fork() == 0:
            requests.close()
            _supervise(descriptors, work)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _supervise(descriptors: Sequence[int], work: Callable[[], object]) -> NoReturn:
    """Only a parent can learn how a process ended, so each worker gets one that tells the harness."""
    *streams, status = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A worker may outlive the server that forked it.
    os.setsid()
    watchdog.set_mark(0, None)
    if (worker := os.fork()) == 0:
        _become_worker(streams, status, work)
    for stream in streams:
        os.close(stream)
    with contextlib.suppress(OSError):
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os._exit(0)


def _become_worker(streams: Sequence[int], status: int, work: Callable[[], object]) -> NoReturn:
    code = 1
    try:
        os.setsid()
        os.write(status, b"%d\n" % os.getpid())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in (*streams, status):
            os.close(descriptor)
        work()
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
