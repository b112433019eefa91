"""The cache of plain results: one small file for each, named by all that could change it."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import platformdirs

from specparity.backends import ModelInfo, Request, Setup, fingerprint, wire
from specparity.backends.cache_bound import PLAIN, WRITING, bound_of, mark_used
from specparity.backends.engine import adapter_location
from specparity.backends.registry import find_backend
from specparity.backends.worker.client import find_python

# Numerical libraries and the import path, which every engine inherits.
_VARIABLE_PREFIXES = (
    *("PYTHONPATH", "PYTHONHOME", "LD_", "OMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "ATEN_"),
    *("TORCH", "PYTORCH", "CUDA", "CUBLAS", "CUDNN", "NVIDIA_", "NCCL_", "HIP_", "ROCR_", "TRITON_"),
    *("GOMP_", "KMP_", "DYLD_", "HSA_", "NVTE_", "BNB_", "FLASH_ATTENTION_"),
)


def cache_root() -> Path:
    chosen = os.environ.get("SPECPARITY_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("specparity")).expanduser().absolute()


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, even if we are killed or another run writes too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=WRITING) as folder:
        staged = Path(folder, path.name)
        staged.write_text(text, encoding="utf-8")
        staged.replace(path)


class PlainCache:
    """Never an obstacle: an entry that cannot be read is a miss, and one that cannot be written is lost."""

    def __init__(self, setup: Setup, model: ModelInfo, *, enabled: bool) -> None:
        self._folder = cache_root() / PLAIN
        self._bound = bound_of(cache_root())
        self._bound.trim()
        self._setup_key = _setup_key(setup, model) if enabled and model.fingerprint else None

    def get(self, *key: object) -> Any:
        if self._setup_key is None:
            return None
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            path = self._path(key)
            checksum, _, content = path.read_text(encoding="utf-8").partition("\n")
            if checksum == _sha256(content):
                mark_used(path)
                return wire.loads(content)
        return None

    def put(self, value: object, *key: object) -> None:
        if self._setup_key is not None:
            content = wire.dumps(value)
            text = f"{_sha256(content)}\n{content}"
            self._bound.count(len(text))
            with contextlib.suppress(OSError):
                write_atomically(self._path(key), text)
            self._bound.trim()

    def get_waves(self, name: str, waves: Sequence[Sequence[Request]]) -> list[Any] | None:
        """The outputs of all the waves, or none: what an engine gives may depend on what it ran before."""
        outputs: list[Any] = []
        for key in self._wave_keys(name, waves):
            if (kept := self.get(*key)) is None:
                return None
            outputs += kept
        return outputs or None

    def put_waves(self, outputs: Iterable[object], name: str, waves: Sequence[Sequence[Request]]) -> None:
        """A file for each wave, since a long run as one text would double its memory."""
        rest = iter(outputs)
        for key, wave in zip(self._wave_keys(name, waves), waves, strict=False):
            self.put(list(islice(rest, len(wave))), *key)

    def _wave_keys(self, name: str, waves: Sequence[Sequence[Request]]) -> list[tuple[object, ...]]:
        if self._setup_key is None:
            return []
        whole = _sha256("".join(_sha256(wire.dumps(wave)) for wave in waves))
        return [(name, whole, place) for place in range(len(waves))]

    def _path(self, key: tuple[object, ...]) -> Path:
        name = _sha256(wire.dumps([self._setup_key, key]))
        return self._folder / name[:2] / name[2:]


def _setup_key(setup: Setup, model: ModelInfo) -> str:
    backend = find_backend(setup.backend)
    prefixes = _VARIABLE_PREFIXES + backend.variable_prefixes
    # Our own code shapes the results too. A built-in adapter lies in the same folder as the rest.
    code = dict.fromkeys([adapter_location(backend), Path(wire.__file__).parent])
    return fingerprint.digest(
        replace(setup, python=find_python(setup.python), timeout=0),
        model.fingerprint,
        sorted((name, value) for name, value in os.environ.items() if name.startswith(prefixes)),
        fingerprint.of_named_files(setup.options),
        [fingerprint.of_files(place) for place in code],
    )


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
