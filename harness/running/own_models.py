"""Models that an adapter builds for itself."""

from specparity.backends import Setup, fingerprint
from specparity.backends.engine import adapter_location, missing_engine
from specparity.backends.registry import find_backend
from specparity.backends.worker.client import MissingModulesError, Worker
from specparity.cases.tiny.store import ModelStore
from specparity.running.cache import cache_root


def model_store(setup: Setup) -> ModelStore:
    own = getattr(find_backend(setup.backend), "model_builder", None)
    return (_OwnStore if own else ModelStore)(cache_root() / "models", setup)


class _OwnStore(ModelStore):
    def resolve(self, model: str) -> str:
        return self._own("tiny_model", model.removeprefix("tiny:")) if model.startswith("tiny:") else model

    def noisy_copy(self, model: str, identity: str, error_rate: float) -> str:
        return self._own("noisy_copy", model, error_rate, dict(self._setup.options), identity=identity)

    def _own(self, method: str, *arguments: object, identity: str = "") -> str:
        backend = find_backend(self._setup.backend)
        location = adapter_location(backend)
        key = fingerprint.digest(method, arguments, identity, fingerprint.of_files(location / "llama_cpp"))
        folder = self._root / f"{method}-{key[:16]}"
        if not folder.is_dir():
            worker = Worker(self._setup.python, self._setup.env)
            try:
                worker.create(getattr(backend, "model_builder"), location, ())  # noqa: B009
                self._build_into(folder, worker, method, arguments)
            except MissingModulesError as error:
                raise missing_engine(error, self._setup.backend) from error
            finally:
                worker.close()
        return str(folder)
