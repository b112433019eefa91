"""Standard output and error that cannot fail, so that a closed pipe or a full disk changes no exit status."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO


class _Stream:
    def __init__(self, stream: TextIO | None) -> None:
        # It is None if the shell has closed it.
        self._stream = stream or io.StringIO()
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.error = error
            # Python flushes the stream once more as it exits, and exits 120 if that fails.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def tolerant_streams() -> Iterator[None]:
    stdout: Any = _Stream(sys.stdout)
    stderr: Any = _Stream(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            if stdout.error and not isinstance(stdout.error, BrokenPipeError):
                stderr.write(f"Warning: Cannot write to standard output: {stdout.error.strerror}.\n")
            stderr.flush()
