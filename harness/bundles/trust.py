"""A bundle comes from a stranger. What in it could run code, or reach another machine?"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from specparity.backends import Setup, Spec, UsageError
from specparity.backends.redaction import leaves
from specparity.bundles.models import data_files, is_bundled, why_left_out
from specparity.cases.case import Case

# Engines gain options all the time, so a value is harmless only if it is a number, a switch or a bare word.
_WORD = re.compile(r"[\w-]*")
_POWERFUL = re.compile(
    r"trust|remote|unsafe|insecure|weights_only|safetensors|kernel|cls|class|plugin|processor|custom|module"
    r"|loader|connector|truth|dump|save|exec|command|program|binary|server|path|dir|folder|file|url|host|addr|endpoint"
    r"|(^|_)(ip|port)$",
    re.IGNORECASE,
)
_NAMES_CODE = re.compile(r"\w+([.:]\w+)+")
_SEPARATORS = re.compile(rf"""--|[\s=,"'{os.pathsep}]""")
_OWN_FILES = ("repro.py", "test_regression.py", "issue.md", "engine.log", "cases.jsonl")


def review(setup: Setup, spec: Spec, cases: Sequence[Case], folder: Path, source: Path) -> tuple[str, ...]:
    """The settings that need the user's consent. One that no consent would make safe is a UsageError.

    `folder` has the bundle's files, and `source` is that folder or the zip that they came from.
    """
    risks = [
        *((f"variable {name}", value) for name, value in setup.env.items() if os.environ.get(name) != value),
        *((f"variable {name}", None) for name in setup.unset_env if name in os.environ),
        *_risky("engine option", setup.options),
        *_risky("spec option", spec.options),
        *(risk for case in cases for risk in _risky_request(case)),
        *((f"your API key and requests go to the {side} server", url) for side, url in _urls(setup)),
    ]
    if setup.serve_arguments is not None:
        risks.append(("a server is launched, with the arguments", list(setup.serve_arguments)))
    if setup.serve_folder is not None:
        risks.append(("vllm serve folder", setup.serve_folder))
    if _POWERFUL.search(spec.method or "") or _NAMES_CODE.fullmatch(spec.model or ""):
        risks.append(("speculation by a class", spec.model or spec.method))
    named = [name for name in (setup.model, spec.model) if name]
    risks += [risk for name in named if is_bundled(name) for risk in _risky_model(folder / name, source)]
    outside = [("model", name.removeprefix("mtp:")) for name in named if not is_bundled(name)]
    for name, value in [*risks, *outside]:
        _refuse_if_inside(name, value, folder)
        _refuse_if_inside(name, value, source)
    _refuse_to_run_among_code(folder)
    return tuple(dict.fromkeys(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in risks))


def _urls(setup: Setup) -> list[tuple[str, str]]:
    return [(side, url) for side, url in (("plain", setup.plain_url), ("speculative", setup.spec_url)) if url]


def _risky(kind: str, options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for option, setting in options.items():
        for name, value in leaves(option, setting):
            powerful = _POWERFUL.search(f"{option} {name}") and value is not None
            if powerful or (isinstance(value, str) and not _WORD.fullmatch(value)):
                yield f"{kind} {option}", setting


def _risky_request(case: Case) -> Iterator[tuple[str, Any]]:
    """A request's strings are mostly text, such as a grammar, so here only the names count, and media."""
    for option, setting in case.options.items():
        if _POWERFUL.search(option) or option.endswith(("_implementation", "_config", "_params")):
            yield from _risky("request option", {option: setting})
    for name, value in leaves("", case.messages):
        if name.endswith(("url", "path")) and not str(value).startswith("data:"):
            yield "a message's attachment", value


def _refuse_if_inside(name: str, value: Any, bundle: Path) -> None:
    for _, leaf in leaves(name, value):
        parts = [str(leaf), *str(leaf).split(os.pathsep), *_SEPARATORS.split(str(leaf))]
        # In a search path, nothing and a bare word are both relative to where we run.
        searched = name.endswith("PATH")
        for part in parts:
            path = Path(os.path.realpath(os.path.expanduser(part.replace("\0", ""))))  # noqa: PTH111
            is_path = searched or Path(part).is_absolute() or (part and os.access(path, os.F_OK))
            if (is_path or bundle.is_file()) and path.is_relative_to(bundle.resolve()):
                raise UsageError(
                    f"The {name} points into the bundle ({leaf}), and a replay runs no code from one. "
                    "If you trust it, read its repro.py and run that."
                )


def _refuse_to_run_among_code(folder: Path) -> None:
    """Engines start helpers with `python -m`, which imports from the working folder."""
    if Path.cwd().resolve().is_relative_to(folder.resolve()):
        known = {*data_files(folder), *(folder / name for name in _OWN_FILES)}
        for path in folder.rglob("[!.]*"):
            if path not in known and (path.is_symlink() or path.is_file()):
                raise UsageError(
                    f"The bundle holds {path.relative_to(folder)}, which an engine could import or load "
                    "from here. Run the replay from outside the bundle's folder."
                )


def _risky_model(model: Path, source: Path) -> Iterator[tuple[str, Any]]:
    """Only a model's data files reach the engine, but its configs can name code, or a pickle."""
    reason = why_left_out(data_files(model)) if model.exists() else "is missing"
    if reason:
        raise UsageError(
            f"{source}: its {model.name} {reason}. A replay loads no pickles. Get the bundle again."
        )
    for path in data_files(model):
        if path.suffix == ".json" and re.search("config|index", path.name):
            for name, value in _read(path).items():
                if name in ("weight_map", "transformers_weights"):
                    _refuse_unless_safetensors(path, value)
                elif _names_code(name, value):
                    yield f"{model.name}/{path.name} {name}", value


def _names_code(name: str, value: Any) -> bool:
    """`auto_map` names classes, and an attention implementation can be a repository of kernels."""
    pointers = ("auto_map", "custom_pipelines", "base_model_name_or_path")
    nested = isinstance(value, Mapping) and any(_names_code(*item) for item in value.items())
    return nested or name in pointers or ("implementation" in name and "/" in str(value))


def _refuse_unless_safetensors(path: Path, files: Any) -> None:
    for _, file in leaves("", files):
        if not re.fullmatch(r"[\w.-]+\.safetensors(\.index\.json)?", str(file)):
            raise UsageError(f"{path.name} names the weights {file!r}, but a replay loads only safetensors.")


def _read(path: Path) -> Mapping[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"The bundle's {path.name} cannot be read ({error}). Get it again.") from error
