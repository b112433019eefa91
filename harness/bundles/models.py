"""Which files of a model travel in a bundle: those that load it, and none that a loader runs."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

#: Small enough to attach to an issue, where GitHub allows 25 MB.
LARGEST_MODEL = 20_000_000
_WEIGHTS = (".safetensors", ".gguf")
_DATA = (*_WEIGHTS, ".json", ".txt", ".model", ".tiktoken", ".jinja")
_CONFIG = re.compile(
    r"((generation|tokenizer|adapter|(video_)?(pre)?processor|(hf_)?quant(ize|ization)?)_)?config\.json"
    r"|(params|quant_model_description)\.json"
)
_LOADED = re.compile(
    rf"{_CONFIG.pattern}|(tokenizer|special_tokens_map|added_tokens|vocab|tekken|chat_template)\.json"
    r"|(vocab|merges)\.txt|(tokenizer|tiktoken|spiece|sentencepiece\.bpe)\.model|.+\.tiktoken"
    r"|(chat_template|additional_chat_templates/.+)\.jinja"
    r"|(?!optimizer|scheduler|rng|train|data).+\.(safetensors(\.index\.json)?|gguf)"
)


def is_bundled(name: str) -> bool:
    """Whether a manifest's name for a model is one of the bundle's own two."""
    return bool(re.fullmatch(r"\./(model|drafter)(\.\w+)?", name))


def files_to_pack(model: Path, subfolder: str = "") -> list[Path]:
    """By name, since a model's folder often holds training data, logs and keys too."""
    if not model.is_dir():
        return data_files(model)
    found = {
        path
        for root in (model, model / subfolder)
        for path in (*root.glob("[!.]*"), *root.glob("additional_chat_templates/[!.]*"))
        if _LOADED.fullmatch(path.relative_to(root).as_posix()) and path.is_file()
    }
    return sorted(
        path for path in found if path.is_relative_to(model) and ".." not in path.parts[len(model.parts) :]
    )


def data_files(model: Path) -> list[Path]:
    """Those of a bundled model that an engine may see: no Python files, and no pickles."""
    files = sorted(model.rglob("*")) if model.is_dir() else [model]
    return [
        path
        for path in files
        if path.suffix in _DATA
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(model).parts)
    ]


def why_left_out(files: Sequence[Path]) -> str | None:
    if not any(path.suffix in _WEIGHTS for path in files):
        return "has no safetensors or GGUF weights"
    if sum(path.stat().st_size for path in files) >= LARGEST_MODEL:
        return f"is not under {LARGEST_MODEL // 10**6} MB"
    return None


def copy_model(
    model: Path, files: Sequence[Path], target: Path, redact: Callable[[Any], Any] | None = None
) -> None:
    """`model` is a folder or a single file. `redact` is for configs, which record where they were made."""
    for source in files:
        copy = target / source.relative_to(model)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if redact and _CONFIG.fullmatch(source.name):
            try:
                config = json.loads(source.read_bytes())
            except ValueError:
                # No engine can have read it either.
                continue
            copy.write_text(json.dumps(redact(config), indent=2) + "\n", encoding="utf-8")
        else:
            shutil.copyfile(source, copy)
