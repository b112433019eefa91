"""Turns a spec into one of TensorRT-LLM's decoding configs."""

from typing import Any, NamedTuple

from ..errors import RefusedError, UsageError, did_you_mean, reject_misspelt_method
from ..surface import argument_names
from ..values import DEFAULT_K, Spec
from ..vllm.settings import reason
from .api import SURFACE
from .standalone import DRAFTER_KEYS, K_KEYS, SUFFIX, decoding_classes, folder_of, named_for_release

METHODS = ("ngram", "draft", "eagle3", "mtp")
# The classes that may serve, best first. Before there was an Eagle3, Eagle meant the same.
_KINDS = {"draft": ("drafttarget",), "eagle3": ("eagle3", "eagle")}
_CLASS_NAMES = {"ngram": "NGram", "drafttarget": "DraftTarget", "eagle3": "Eagle3", "mtp": "MTP"}
_NEED_A_DRAFTER = ("drafttarget", "eagle3", "eagle")
# By default requests draft from each other's text, and the first releases match on no tokens at all.
_NGRAM_DEFAULTS = {"max_matching_ngram_size": 3, "is_public_pool": False}


class DecodingPlan(NamedTuple):
    """A spec in the engine's words, whichever the release."""

    #: Class names without SUFFIX, in lower case.
    kinds: tuple[str, ...]
    fields: dict[str, Any]
    drafter: str | None
    #: None leaves it to `fields` or to the engine.
    k: int | None


def translate(spec: Spec) -> DecodingPlan:
    """A config that has `decoding_type` is the user's own, and gets no defaults of ours."""
    pasted = spec.options.get("speculative_config")
    fields = dict(pasted if isinstance(pasted, dict) and len(spec.options) == 1 else spec.options)
    native = fields.pop("decoding_type", None)
    if (native is None) == (spec.method is None):
        raise UsageError(f"Give either a method ({', '.join(METHODS)}) or TensorRT-LLM's decoding_type.")
    word = str(native or spec.method).lower().replace("_", "")
    kinds = _KINDS.get(word, (word,))
    drafters = [name for name in (spec.model, *(fields.pop(key, None) for key in DRAFTER_KEYS)) if name]
    if len(drafters) > 1:
        raise UsageError("model and speculative_model are the same setting. Keep one.")
    if not drafters and kinds[0] in _NEED_A_DRAFTER:
        raise UsageError(
            f"{native or spec.method} needs a drafter: add model=NAME_OR_DIR, "
            "or use draft:error_rate=0.3 for a noisy copy of the target."
        )
    own_k = [fields.pop(key) for key in K_KEYS[:: -1 if word == "mtp" else 1] if key in fields]
    if own_k and spec.k is not None:
        raise UsageError("k and max_draft_len are the same setting. Keep one.")
    if native is None and word == "ngram":
        fields = _NGRAM_DEFAULTS | fields
    k = own_k[0] if own_k else spec.k or (None if native else DEFAULT_K)
    return DecodingPlan(kinds, fields, str(drafters[0]) if drafters else None, k)


def check(spec: Spec) -> None:
    if spec.method is not None:
        reject_misspelt_method(spec.method.lower(), (*METHODS, "eagle", "draft_target", *decoding_classes()))
    speculation = translate(spec)
    if speculation.kinds[0] in _CLASS_NAMES or decoding_classes().keys() & speculation.kinds:
        make_config(speculation)


def make_config(speculation: DecodingPlan) -> Any:
    """A new one each time: the engine changes it, and it caches what is read from it."""
    kind = _find_class(speculation.kinds)
    known = argument_names(kind)
    for key in speculation.fields.keys() - known:
        raise UsageError(f"{kind.__name__} has no setting {key!r} in this release.{did_you_mean(key, known)}")
    for keys, value in ((DRAFTER_KEYS, speculation.drafter), (K_KEYS, speculation.k)):
        if value is not None and not known.intersection(keys):
            raise SURFACE.moved(f"its {kind.__name__} has no {keys[0]}")
    try:
        return kind(**speculation.fields | named_for_release(known, speculation.drafter, speculation.k))
    except ValueError as error:
        raise UsageError(f"{kind.__name__} rejects the spec: {reason(error)}.") from error


def downloaded(speculation: DecodingPlan) -> DecodingPlan:
    try:
        return speculation._replace(drafter=folder_of(speculation.drafter))
    except Exception as error:
        raise UsageError(f"The drafter {speculation.drafter} cannot be downloaded: {error}") from error


def _find_class(kinds: tuple[str, ...]) -> Any:
    classes = decoding_classes()
    for kind in kinds:
        if kind in classes:
            return classes[kind]
    if kinds[0] in _CLASS_NAMES:
        raise SURFACE.moved(f"it has no tensorrt_llm.llmapi.{_CLASS_NAMES[kinds[0]]}{SUFFIX}")
    raise RefusedError(f"This TensorRT-LLM has no method {kinds[0]!r}; it has {', '.join(classes)}.")
