"""Builds models in a worker, once, and keeps them as ordinary folders that any engine can load."""

import hashlib
import inspect
import json
import os
import shutil
from pathlib import Path

from specparity.backends import Setup, UsageError, cache_bound, fingerprint, holds, preloading
from specparity.backends.checkpoint import HUB_OPTIONS
from specparity.backends.errors import EngineError, last_lines
from specparity.backends.registry import adapter_location, find_backend
from specparity.backends.worker.client import MissingModulesError, Worker, missing_engine
from specparity.cases.tiny.names import SCRIPT_FILE
from specparity.cases.transcripts.script import script_for

PREFIX = "tiny:"
MTP_PREFIX = "mtp:"
SCRIPT_PREFIX = "script:"
HEAD_METHODS = ("eagle", "eagle3", "medusa")
# Copying and calibrating the largest model that we copy, on a slow CPU.
BUILD_SECONDS = 1800.0
_SOURCE = Path(__file__).parent
# What an adapter's `model_builder` builds in place of ours.
_OWN_METHODS = ("tiny_model", "noisy_copy")


class UnavailableModelError(UsageError):
    """The engine, or its release of transformers, lacks this architecture, or cannot build it."""


def is_tiny(model: str) -> bool:
    return model.removeprefix(MTP_PREFIX).startswith((PREFIX, SCRIPT_PREFIX))


def is_script(folder: str) -> bool:
    return Path(folder, SCRIPT_FILE).is_file()


def script_notes(folder: str) -> list[str]:
    if not is_script(folder):
        return []
    notes = ["A script: model tests the engine's front end. It says nothing of your model or its drafter."]
    if added := json.loads(Path(folder, SCRIPT_FILE).read_bytes())["added"]:
        notes.append(
            f"The tokenizer lacks the parser's markers, so these were added as tokens: {' '.join(added)}"
        )
    return notes


class ModelStore:
    """Builds under the engine's interpreter, since that release must be able to read the result."""

    def __init__(self, root: Path, setup: Setup) -> None:
        """`root` is the cache's folder of models. Each that is given out is safe until this process exits."""
        self._root = root
        self._bound = cache_bound.bound_of(root.parent)
        self._setup = setup
        self._backend = find_backend(setup.backend)
        self._own_builder = self._backend.model_builder

    def resolve(self, model: str) -> str:
        """The folder of `tiny:NAME`, `script:NAME` or `mtp:MODEL`. Any other name stands for itself."""
        if model.startswith(MTP_PREFIX):
            return self._mtp_copy(model.removeprefix(MTP_PREFIX))
        if model.startswith(SCRIPT_PREFIX):
            return self._script_model(model.removeprefix(SCRIPT_PREFIX))
        if not is_tiny(model):
            if Path(model).absolute().parent == self._root:
                holds.hold(Path(model).absolute())
                cache_bound.mark_used(Path(model))
            return model
        name = model.removeprefix(PREFIX)
        if self._own_builder:
            return self._build("tiny_model", name)
        return self._build("tiny_model", name, self._loading_options(), identify="config_identity")

    def noisy_copy(self, model: str, identity: str, error_rate: float) -> str:
        """A drafter that picks another token than `model` at about `error_rate` of the positions.

        `identity` changes whenever the model's weights do, or is empty if the engine cannot tell.
        """
        return self._build("noisy_copy", model, error_rate, dict(self._setup.options), identity=identity)

    def head(self, model: str, identity: str, method: str, k: int) -> str:
        """A crude head for `model`, which is right some of the time. `identity` is as for a noisy copy."""
        if method not in HEAD_METHODS:
            raise UsageError(
                f"No {method} head can be built, only {', '.join(HEAD_METHODS)}. Give model=DIR."
            )
        # Medusa has a head for each draft position. The others apply one layer again and again.
        variant = k if method == "medusa" else self._backend.head_layout
        return self._build(f"{method}_head", model, self._loading_options(), variant, identity=identity)

    def script_drafter(self, model: str, k: int) -> str:
        """It is wrong where a case's cues tell it to be."""
        return self._build("script_drafter", model, k, identity=model)

    def _script_model(self, name: str) -> str:
        if not name:
            raise UsageError(f"{SCRIPT_PREFIX} needs a name on the hub or a tokenizer's folder after it.")
        if self._own_builder:
            raise UsageError(
                f"The {self._setup.backend} backend cannot load a {SCRIPT_PREFIX} model. Use tiny:llama."
            )
        folder = Path(name).expanduser()
        identity = fingerprint.of_files(folder.resolve()) if folder.is_dir() else name
        options = self._loading_options()
        if "--trust-remote-code" in (self._setup.serve_arguments or ()):
            options["trust_remote_code"] = True
        return self._build("script_model", name, options, script_for(self._setup), identity=identity)

    def _mtp_copy(self, model: str) -> str:
        if not model:
            raise UsageError(f"{MTP_PREFIX} needs a model after it, as in {MTP_PREFIX}{PREFIX}llama.")
        # A shell expands no ~ after a prefix, and Path would drop a leading ./ that marks a folder.
        target = self.resolve(os.path.expanduser(model))  # noqa: PTH111
        return self._build("mtp_copy", target, self._loading_options(), identify="identity")

    def _loading_options(self) -> dict[str, object]:
        """Only those that choose the weights, so that the engine's other options share one build."""
        options = self._setup.options
        return {
            name: options[name] for name in (*HUB_OPTIONS, "hf_token", "trust_remote_code") if name in options
        }

    def _build(self, method: str, *arguments: object, identity: str = "", identify: str = "") -> str:
        """`identify` is the builder's method that finds `identity` from a model and options."""
        own = self._own_builder if method in _OWN_METHODS else None
        python = self._setup.python if own or self._backend.has_torch else None
        worker = Worker(python, self._setup.env, None if own else preloading.TRANSFORMERS)
        try:
            builder = self._start_own(worker, own) if own else self._start(worker)
            if identify:
                identity = worker.call(identify, *arguments[:2], timeout=BUILD_SECONDS)
            elif not identity and method != "tiny_model":
                identity = fingerprint.of_files(Path(str(arguments[0])).resolve())
            key = fingerprint.digest(method, arguments, identity, builder)
            folder = self._root / f"{method}-{key[:16]}"
            holds.hold(folder)
            if not folder.is_dir():
                self._build_into(folder, worker, method, arguments)
            cache_bound.mark_used(folder)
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

    def _start(self, worker: Worker) -> str:
        """Returns what tells this builder's work from another's."""
        worker.create("specparity_tiny.builder:TinyModelBuilder", _SOURCE, ("transformers", "torch"))
        return fingerprint.digest(worker.call("release", timeout=BUILD_SECONDS), _source_digest(_SOURCE))

    def _start_own(self, worker: Worker, builder: str) -> str:
        worker.create(builder, adapter_location(self._backend), ())
        return fingerprint.digest(builder, _source_digest(Path(inspect.getfile(self._backend)).parent))

    def _build_into(self, folder: Path, worker: Worker, method: str, arguments: tuple[object, ...]) -> None:
        """By way of a rename, so that another run never sees half a model."""
        cache_bound.remove_leftovers(self._root)
        staging = cache_bound.building_folder(self._root)
        with holds.holding(staging):
            try:
                staging.mkdir()
                worker.call(method, str(staging), *arguments, timeout=BUILD_SECONDS)
                self._bound.count(cache_bound.size_on_disk(staging))
                staging.rename(folder)
            except UsageError as error:
                if method == "tiny_model":
                    raise UnavailableModelError(str(error)) from error
                raise
            except OSError:
                if not folder.is_dir():
                    raise
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        self._bound.trim()


def _source_digest(folder: Path) -> str:
    """Without this file, which shapes no model."""
    sources = (path for path in sorted(folder.glob("*.py")) if path != Path(__file__))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
