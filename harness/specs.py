"""Reads a spec, and KEY=VALUE settings, as users type them."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from specparity.backends import Spec, UsageError
from specparity.backends.redaction import Redactor, holds_credential
from specparity.backends.values import DEFAULT_K
from specparity.cases.limits import TOO_DEEP, beyond_limits
from specparity.options import repeat_error, setting_key

#: What engines call k.
NATIVE_K = ("num_speculative_tokens", "max_draft_len", "num_assistant_tokens", "prompt_lookup_num_tokens")
_FORMS = """A spec looks like ngram, draft:model=DIR,k=4 or {"method": "ngram", "k": 4}."""
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_SWEEP = re.compile(
    rf"""(?P<key>(?<![\w/.-])(?:k|{"|".join(NATIVE_K)})(?: *= *|": *))"""
    r'"?(?P<first>\d{1,6})\.\.(?P<last>\d{1,6})"?(?= *(?:[,}]|$))'
)
# Each value starts an engine.
_LONGEST_SWEEP = 32
_NEXT_KEY = re.compile(r",\s*(?=[\w.-]+\s*=)")


def spec_label(spec: str | Mapping[str, Any]) -> str:
    """The spec's name in reports, which `--spec` takes as it is."""
    if isinstance(spec, str):
        return spec.strip()
    try:
        return json.dumps(dict(spec), default=str)
    except RecursionError:
        raise UsageError(f"Cannot read the spec. {TOO_DEEP}") from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot read the spec {spec!r}. {_FORMS}") from error


def swept_labels(label: str) -> dict[str, int | None]:
    """`ngram:k=2..4` stands for three specs. Each comes with its k, and any other label with None."""
    if not (sweep := _SWEEP.search(label)):
        return {label: None}
    first, last = int(sweep["first"]), int(sweep["last"])
    if not 1 <= first <= last < first + _LONGEST_SWEEP:
        raise UsageError(
            f"--spec with k={first}..{last}: a sweep goes upward from 1 or more, as in k=2..8, and has at "
            f"most {_LONGEST_SWEEP} values."
        )
    return {f"{label[: sweep.end('key')]}{k}{label[sweep.end() :]}": k for k in range(first, last + 1)}


def bare_k(label: str) -> int | None:
    """`k=4` with no method is the launch command's own spec, or the default one, at that length."""
    return int(found[1]) if (found := re.fullmatch(r"k *= *(\d{1,6})", label)) else None


def parse_spec(label: str) -> Spec:
    try:
        fields = parse_value(label) if label.startswith("{") else _short_fields(label)
        return _spec(fields)
    except UsageError as error:
        hide = Redactor().prose
        raise UsageError(f"--spec {hide(label)}: {hide(str(error))}") from None


def format_spec(spec: Spec) -> str:
    """A label that `parse_spec` reads back, in the short form where that can hold it."""
    fields = {key: value for key, value in (("model", spec.model), ("k", spec.k)) if value is not None}
    fields |= spec.options
    words = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in fields.items()
    ]
    short = f"{spec.method}:{','.join(words)}".removesuffix(":")
    with contextlib.suppress(UsageError):
        if parse_spec(short) == spec:
            return short
    return spec_label({"method": spec.method, **fields} if spec.method else fields)


def draft_length(spec: Spec) -> int:
    """k, under our name or an engine's."""
    native = [spec.options.get(key) for key in (*NATIVE_K, "speculative_num_steps")]
    # SGLang counts the slot of the bonus token.
    if type(slots := spec.options.get("speculative_num_draft_tokens")) is int:
        native.append(slots - 1)
    return spec.k or next((k for k in native if type(k) is int and k > 0), DEFAULT_K)


def parse_value(text: str) -> Any:
    """JSON if it is JSON, else the text itself."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise UsageError(TOO_DEEP) from None
    except ValueError as error:
        if text.lstrip().startswith(("{", "[")):
            raise UsageError(f"{text} is not valid JSON ({error}). Check its quoting.") from None
        return _PYTHON_WORDS.get(text, text)
    if refusal := beyond_limits(value):
        raise UsageError(refusal)
    return value


def split_settings(flag: str, settings: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    by_key: dict[str, str] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not key.strip() or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, not {setting!r}.")
        if by_key.setdefault(setting_key(setting), value) != value:
            raise UsageError(repeat_error(f"In {flag}, {key.strip()}"))
        found[key.strip()] = value
    return found


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) is not value and fields[key] != value:
            raise UsageError(repeat_error(f"The key {key}"))
    return fields


def _short_fields(label: str) -> dict[str, Any]:
    method, _, rest = label.partition(":")
    if not re.fullmatch(r"[\w.-]+", method):
        raise UsageError(_FORMS)
    # A comma separates settings only before a key, so that lists and paths can hold commas.
    texts = split_settings("a spec", _NEXT_KEY.split(rest.strip().rstrip(",")) if rest.strip() else ())
    values = {key: text if key == "model" else parse_value(text) for key, text in texts.items()}
    return _without_repeats([("method", method), *values.items()])


def _spec(fields: dict[str, Any]) -> Spec:
    for key in (key for key, value in fields.items() if holds_credential(key, value)):
        raise UsageError(
            f"{key} holds a credential, and reports show the spec. Give it as a variable, like HF_TOKEN."
        )
    method, model, k = (fields.pop(key, None) for key in ("method", "model", "k"))
    for key, value in (("method", method), ("model", model)):
        if value is not None and not (isinstance(value, str) and value):
            raise UsageError(f"{key} must be a name, not {value!r}. {_FORMS}")
    if k is not None and (type(k) is not int or k < 1):
        raise UsageError(f"k is the number of tokens in a draft: a whole number from 1, not {k!r}.")
    nested = fields.pop("options") if isinstance(fields.get("options"), dict) else {}
    return Spec(method=method, model=model, k=k, options=_without_repeats([*fields.items(), *nested.items()]))
