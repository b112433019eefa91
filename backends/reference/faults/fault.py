"""What a fault is, and how it gets into a decoder: by wrapping parts, so that the loop knows of none."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ...errors import UsageError
from ..row import Row

if TYPE_CHECKING:
    from ..decoder import Decoder

#: A decoder's method as it was. A wrapper gets the site, this, and then the method's own arguments.
Original = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Fault:
    name: str
    #: 1 to 14, or None for a harmless control.
    family: int | None
    description: str
    #: What it needs in order to fire. None if any request will do in which drafts are accepted and rejected.
    trigger: str | None
    #: The method that it needs, if any.
    method: str | None
    #: Whether it can only be in a model with a sliding window.
    needs_window: bool = False
    #: Kept out of all tuning of the oracle.
    held_out: bool
    #: By the method's path from the decoder, such as "sampler.verify".
    wrappers: dict[str, Original] = field(repr=False, compare=False)

    def also(self, path: str) -> Callable[[Original], Original]:
        """Decorates a further wrapper of this fault."""
        return lambda wrapper: self.wrappers.setdefault(path, wrapper)

    def check_method(self, method: str | None) -> None:
        if method is None or self.method not in (None, method):
            raise UsageError(f"The fault {self.name} needs the method {self.method or 'ngram or draft'}.")


def fault(
    family: int | None,
    path: str,
    trigger: str | None = None,
    method: str | None = None,
    held_out: bool = False,
    needs_window: bool = False,
) -> Callable[[Original], Fault]:
    """Decorates a wrapper, whose name and docstring become the fault's name and description."""
    return lambda wrapper: Fault(
        name=wrapper.__name__.replace("_", "-"),
        family=family,
        description=wrapper.__doc__ or "",
        trigger=trigger,
        method=method,
        held_out=held_out,
        needs_window=needs_window,
        wrappers={path: wrapper},
    )


class Site(ExitStack):
    """A fault in a decoder, and the record of where it fired. Closing it takes the fault out again."""

    def __init__(self, fault: Fault, decoder: "Decoder") -> None:
        super().__init__()
        fault.check_method(decoder.drafter.method if decoder.drafter else None)
        self.fault, self.decoder = fault, decoder
        #: For what a fault carries from one call to another.
        self.memory: dict[Any, Any] = {}
        self._in_steps: WeakKeyDictionary[Row, list[tuple[int, int]]] = WeakKeyDictionary()
        self._in_output: WeakKeyDictionary[Row, list[int]] = WeakKeyDictionary()
        for path, wrapper in [("remember", _keep_the_prefix_cache_sound), *fault.wrappers.items()]:
            *parts, name = path.split(".")
            part = reduce(getattr, parts, decoder)
            self.callback(setattr, part, name, getattr(part, name))
            setattr(part, name, partial(wrapper, self, getattr(part, name)))

    def fire(self, row: Row, offset: int = 0, steps_later: int = 0) -> None:
        """Note harm to a token of the next block to be verified. It counts if that token is emitted."""
        self._in_steps.setdefault(row, []).append((len(row.steps) + steps_later, offset))

    def fire_at(self, row: Row, position: int) -> None:
        """Note harm to the output itself."""
        self._in_output.setdefault(row, []).append(position)

    def fired_at(self, row: Row) -> int | None:
        """The first output position that the fault touched. All before it is right; it may be, by luck."""
        emitted = [
            row.steps[index].start + offset
            for index, offset in self._in_steps.get(row, ())
            if index < len(row.steps) and offset < len(row.steps[index].tokens)
        ]
        return min([*emitted, *self._in_output.get(row, ())], default=None)


def _keep_the_prefix_cache_sound(site: Site, remember: Original, row: Row) -> None:
    """A spoilt prompt would harm later requests, in which the fault would not be seen to fire."""
    if row not in site._in_steps:
        remember(row)


def rarely(row: Row, one_in: int) -> bool:
    """Decided by the row's tokens, so that a replay meets the fault again."""
    return zlib.crc32(repr((*row.request.prompt_ids, *row.output)).encode()) % one_in == 0


def after_rejection(row: Row) -> bool:
    return bool(row.steps) and row.steps[-1].accepted < len(row.steps[-1].draft)


def after_whole_draft(row: Row) -> bool:
    return bool(row.steps) and 0 < row.steps[-1].accepted == len(row.steps[-1].draft)
