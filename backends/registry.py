"""Finds adapters by name, and imports one only when it is used."""

import importlib
import sys
from importlib.metadata import entry_points
from pathlib import Path

from .errors import UsageError, did_you_mean, summarise
from .protocol import Backend

ENTRY_POINT_GROUP = "specparity.backends"
BUILT_IN = {
    "transformers": f"{__package__}.transformers.adapter:TransformersBackend",
    "vllm": f"{__package__}.vllm.adapter:VllmBackend",
    "openai": f"{__package__}.openai.adapter:OpenAIBackend",
    "tensorrt-llm": f"{__package__}.tensorrt_llm.adapter:TensorRTLLMBackend",
    "sglang": f"{__package__}.sglang.adapter:SGLangBackend",
    "exllama": f"{__package__}.exllama.adapter:ExLlamaBackend",
    "llama-cpp": f"{__package__}.llama_cpp.adapter:LlamaCppBackend",
    "mlx": f"{__package__}.mlx.adapter:MlxBackend",
    "reference": f"{__package__}.reference.adapter:ReferenceBackend",
}


def find_backend(name: str) -> type[Backend]:
    known = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)} | BUILT_IN
    if name not in known:
        raise UsageError(
            f"There is no backend {name!r}.{did_you_mean(name, known)} "
            f"The backends are: {', '.join(sorted(known))}."
        )
    module, _, attribute = known[name].partition(":")
    try:
        backend = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(
            f"The backend {name!r} ({known[name]}) does not load: {summarise(error)}. "
            "Reinstall the package that provides it."
        ) from error
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise UsageError(f"The backend {name!r} ({known[name]}) must subclass specparity.backends.Backend.")
    return backend


def adapter_location(backend: type) -> Path:
    """The folder or file that holds an adapter's code."""
    built_in = backend.__module__.startswith(f"{__package__}.")
    top = sys.modules[str(__package__) if built_in else backend.__module__.partition(".")[0]]
    source = Path(top.__file__ or sys.modules[backend.__module__].__file__ or "")
    return source.parent if source.name == "__init__.py" else source
