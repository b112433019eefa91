"""Which files of a model travel in a bundle: data that no loader runs."""

import re
import shutil
from pathlib import Path

from specparity.backends.redaction import is_secret
from specparity.bundles.privacy import BundleRedactor

#: Small enough to attach to an issue, where GitHub allows 25 MB.
LARGEST_MODEL = 20_000_000
_WEIGHTS = (".safetensors", ".gguf")
_DATA = (*_WEIGHTS, ".json", ".txt", ".model", ".tiktoken", ".jinja")
# Their strings are tokens, which only look like paths.
_VOCABULARIES = ("tokenizer.json", "vocab.json")


def is_bundled(name: str) -> bool:
    """Whether a manifest's name for a model is one of the bundle's own two."""
    return bool(re.fullmatch(r"\./(model|drafter)(\.\w+)?", name))


def data_files(model: Path) -> list[Path]:
    """Never Python files, and never pickles, which run code as they load."""
    files = sorted(model.rglob("*")) if model.is_dir() else [model]
    return [
        path
        for path in files
        if path.suffix in _DATA
        and path.is_file()
        and not is_secret(path.stem, path.name)
        and not any(part.startswith(".") for part in path.relative_to(model).parts)
    ]


def why_left_out(model: Path) -> str | None:
    files = data_files(model)
    if not any(path.suffix in _WEIGHTS for path in files):
        return "has no safetensors or GGUF weights"
    if sum(path.stat().st_size for path in files) >= LARGEST_MODEL:
        return f"is not under {LARGEST_MODEL // 10**6} MB"
    return None


def copy_model(model: Path, target: Path, redactor: BundleRedactor | None = None) -> None:
    """`model` is a folder or a single file. Configs record where they were made, so they are redacted."""
    for source in data_files(model):
        copy = target / source.relative_to(model)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if redactor and source.suffix == ".json" and source.name not in _VOCABULARIES:
            text = redactor.prose(source.read_bytes().decode(errors="surrogateescape"))
            copy.write_bytes(text.encode(errors="surrogateescape"))
        else:
            shutil.copyfile(source, copy)
