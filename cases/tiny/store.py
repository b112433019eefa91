"""Builds models in a worker, once, and keeps them as ordinary folders that any engine can load."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from specparity.backends import Setup, UsageError, fingerprint, preloading
from specparity.backends.checkpoint import HUB_OPTIONS
from specparity.backends.engine import last_lines, missing_engine
from specparity.backends.errors import EngineError
from specparity.backends.worker.client import MissingModulesError, Worker

PREFIX = "tiny:"
MTP_PREFIX = "mtp:"
HEAD_METHODS = ("eagle", "eagle3", "medusa")
# Copying and calibrating the largest model that we copy, on a slow CPU.
BUILD_SECONDS = 1800.0
_SOURCE = Path(__file__).parent


class UnavailableModelError(UsageError):
    """The engine's release of transformers lacks this toy's architecture, or cannot build it."""


def is_tiny(model: str) -> bool:
    return model.removeprefix(MTP_PREFIX).startswith(PREFIX)


class ModelStore:
    """Builds under the engine's interpreter, since that release must be able to read the result."""

    def __init__(self, root: Path, setup: Setup) -> None:
        self._root = root
        self._setup = setup

    def resolve(self, model: str) -> str:
        """The folder of `tiny:ARCH` or `mtp:MODEL`. Any other name stands for itself."""
        if model.startswith(MTP_PREFIX):
            return self._mtp_copy(model.removeprefix(MTP_PREFIX))
        return self._build("tiny_model", model.removeprefix(PREFIX)) if is_tiny(model) else model

    def noisy_copy(self, model: str, identity: str, error_rate: float) -> str:
        """A drafter that picks another token than `model` at about `error_rate` of the positions.

        `identity` must change whenever the model's weights do.
        """
        return self._build("noisy_copy", model, error_rate, dict(self._setup.options), identity=identity)

    def head(self, model: str, identity: str, method: str, k: int) -> str:
        """A crude head for `model`, which is right some of the time. `identity` is as for a noisy copy."""
        if method not in HEAD_METHODS:
            raise UsageError(
                f"No {method} head can be built, only {', '.join(HEAD_METHODS)}. Give model=DIR."
            )
        # Medusa has a head for each draft position. The others apply one layer again and again.
        sizes = (k,) if method == "medusa" else ()
        return self._build(f"{method}_head", model, self._loading_options(), *sizes, identity=identity)

    def _mtp_copy(self, model: str) -> str:
        if not model:
            raise UsageError(f"{MTP_PREFIX} needs a model after it, as in {MTP_PREFIX}{PREFIX}llama.")
        # A shell expands no ~ after a prefix, and Path would drop a leading ./ that marks a folder.
        target = self.resolve(os.path.expanduser(model))  # noqa: PTH111
        return self._build("mtp_copy", target, self._loading_options(), identity=None)

    def _loading_options(self) -> dict[str, object]:
        """Only those that choose the weights, so that the engine's other options share one build."""
        options = self._setup.options
        return {name: options[name] for name in (*HUB_OPTIONS, "trust_remote_code") if name in options}

    def _build(self, method: str, *arguments: object, identity: str | None = "") -> str:
        """With None for `identity`, the worker finds it from the first two arguments: a model and options."""
        worker = Worker(self._setup.python, self._setup.env, preloading.TRANSFORMERS)
        try:
            worker.create("specparity_tiny.builder:Builder", _SOURCE, ("transformers", "torch"))
            release = worker.call("release", timeout=BUILD_SECONDS)
            if identity is None:
                identity = worker.call("identity", *arguments[:2], timeout=BUILD_SECONDS)
            key = fingerprint.digest(method, arguments, identity, release, _source_digest())
            folder = self._root / f"{method}-{key[:16]}"
            if not folder.is_dir():
                self._build_into(folder, worker, method, arguments)
            return str(folder)
        except MissingModulesError as error:
            raise missing_engine(error, "transformers") from error
        except EngineError as error:
            raise UsageError(
                f"Building a model from {arguments[0]} failed: {error}. Try tiny:llama, or give a model's "
                f"folder.{last_lines(error.failure, 4)}"
            ) from error
        except OSError as error:
            raise UsageError(
                f"Cannot write a model to {self._root}: {error}. Set SPECPARITY_CACHE_DIR to another folder."
            ) from error
        finally:
            worker.close()

    def _build_into(self, folder: Path, worker: Worker, method: str, arguments: tuple[object, ...]) -> None:
        """By way of a rename, so that another run never sees half a model."""
        self._root.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".building-", dir=self._root))
        try:
            worker.call(method, str(staging), *arguments, timeout=BUILD_SECONDS)
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _source_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCE.glob("*.py")))).hexdigest()
