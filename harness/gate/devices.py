"""Lends this machine's GPUs to cells, so that no two use one."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence

from specparity.backends import UsageError
from specparity.gate.cells import Cell

DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_LISTING_SECONDS = 60


class Devices:
    def __init__(self, given: str | None, jobs: int) -> None:
        """One job at a time sees all devices, unless some are given."""
        self._all = _split(given) if given is not None else _visible() if jobs > 1 else []
        if given is not None and not self._all:
            raise UsageError("--devices is empty. Give the GPUs' numbers, such as 0,1,2,3.")
        self._free = list(self._all)
        self._changed = threading.Condition()

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells if self._all else ():
            if gpus_of(cell, available=True) > len(self._all):
                raise UsageError(
                    f"The cell {cell.id} takes {cell.keys.gpus} GPUs, and there are {len(self._all)}: "
                    f"{','.join(self._all)}. Give more with --devices, or leave it out with --cell."
                )
            if cell.config and (
                fixed := [name for name in DEVICE_VARIABLES if name in cell.config.setup.env]
            ):
                raise UsageError(
                    f"The cell {cell.id} sets {fixed[0]}, so it cannot be given GPUs of its own. "
                    "Say how many it takes with `gpus` instead, or leave out --jobs and --devices."
                )

    @contextlib.contextmanager
    def lend(self, cell: Cell) -> Iterator[dict[str, str]]:
        """The variables that confine an engine to its share. Waits until that is free."""
        if not self._all:
            yield {}
            return
        count = gpus_of(cell, available=True)
        with self._changed:
            self._changed.wait_for(lambda: len(self._free) >= count)
            lent, self._free = self._free[:count], self._free[count:]
        try:
            yield dict.fromkeys(DEVICE_VARIABLES, ",".join(lent))
        finally:
            with self._changed:
                self._free = sorted([*self._free, *lent], key=self._all.index)
                self._changed.notify_all()


def gpus_of(cell: Cell, *, available: bool) -> int:
    """A running server has its own."""
    if cell.keys.gpus is not None:
        return cell.keys.gpus
    return int(available and cell.config is not None and cell.config.setup.spec_url is None)


def _split(text: str) -> list[str]:
    return list(dict.fromkeys(name for name in text.replace(",", " ").split() if name != "-1"))


def _visible() -> list[str]:
    for name in DEVICE_VARIABLES:
        if name in os.environ:
            return _split(os.environ[name])
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return _split(subprocess.check_output(query, text=True, timeout=_LISTING_SECONDS))
    return []
