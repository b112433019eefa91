"""The worker's side."""

import importlib
import logging
from collections.abc import Sequence
from itertools import accumulate, pairwise

from ..errors import RefusedError
from ..preloading import importing
from ..standalone import Json
from .standalone import Stream, reply_of


class ParserHost:
    def __init__(self, backend: str, module: str) -> None:
        self._backend, self._module = backend, importlib.import_module(module)
        self._opened: tuple[object, Stream] | None = None

    def describe(self) -> Json:
        with importing():
            names = self._module.parser_names()
        # A parser that fails logs a traceback at every step, which takes longer than the parsing.
        logging.disable(logging.CRITICAL)
        return {"version": importlib.import_module(self._backend).__version__, "names": names}

    def replies(self, request: Json, tokens: Sequence[str], cuts: Sequence[Sequence[int]]) -> list[Json]:
        """One for each cut, which is the lengths of the steps."""
        if self._opened is None or self._opened[0] != (request, tokens):
            try:
                self._opened = (request, tokens), self._module.open_stream(request, tokens)
            except Exception as error:
                raise RefusedError(" ".join(f"{type(error).__name__}: {error}".split())) from error
        steps = ([tokens[start:end] for start, end in pairwise(accumulate(cut, initial=0))] for cut in cuts)
        return [reply_of(self._opened[1], each) for each in steps]
