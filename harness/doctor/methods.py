"""Which method a spec means, and which one a drafter's files are for."""

import re

from specparity.backends import Spec
from specparity.backends.errors import reject_misspelt_method
from specparity.doctor.assistant import is_assistant
from specparity.doctor.model import ModelFiles

#: These draft from the text or from the target alone.
FILELESS = ("ngram", "ngram_gpu", "suffix", "early_exit")
HEADS = ("eagle", "eagle3", "medusa", "dflash", "dspark")
_HEAD_KEY = re.compile(r"(num_)?(target|backbone|verifier)_(hidden|layer|model)")
_ALIASES = {
    "draft_model": "draft",
    "standalone": "draft",
    "nextn": "mtp",
    "[ngram]": "ngram",
    "peagle": "eagle3",
}


def stated_method(spec: Spec) -> str | None:
    if spec.method is None:
        looks_up = spec.model in ("ngram", "[ngram]") or any("prompt_lookup" in key for key in spec.options)
        return "ngram" if looks_up else None
    method = spec.method.lower()
    if method.endswith("_mtp"):
        return "mtp"
    reject_misspelt_method(method, (*FILELESS, *HEADS, *_ALIASES, "draft", "mtp"))
    return _ALIASES.get(method, method)


def evident_method(drafter: ModelFiles) -> str | None:
    """None for what may be an ordinary language model."""
    if isinstance(kind := drafter.config.get("speculators_model_type"), str):
        return _ALIASES.get(kind, kind)
    if is_assistant(drafter):
        return "mtp"
    for method in ("medusa", "mlp_speculator", "dspark", "dflash", "eagle3"):
        if method in drafter.family:
            return method
    if "medusa_num_heads" in drafter.config:
        return "medusa"
    names = {name.removeprefix("model.") for name in drafter.tensors or ()}
    if (
        "dflash_config" in drafter.config
        or "museglimmerassistant" in drafter.family
        or {"fc.weight", "hidden_norm.weight"} <= names
    ):
        return "dflash"
    if any(name.startswith(("midlayer.", "layers.0.hidden_norm.", "d2t")) for name in names):
        return "eagle3"
    if drafter.number("draft_vocab_size") not in (None, drafter.vocab_size):
        return "eagle3"
    if "fc.weight" not in names:
        return None
    # Only EAGLE-3's layer takes two hidden states side by side.
    queries = (
        t.shape for name, t in (drafter.tensors or {}).items() if name.endswith("0.self_attn.q_proj.weight")
    )
    return "eagle3" if drafter.width and next(queries, ())[1:] == (2 * drafter.width,) else "eagle"


def method_by_name(drafter: ModelFiles) -> str:
    """vLLM's guess for a config with no method."""
    for word, method in (
        ("eagle-", "eagle"),
        ("eagle3", "eagle3"),
        ("dflash", "dflash"),
        ("dspark", "dspark"),
    ):
        if word in drafter.name.lower():
            return method
    for word, method in (("museglimmerassistant", "dflash"), ("dspark", "dspark")):
        if word in drafter.family:
            return method
    return "medusa" if drafter.config.get("model_type") == "medusa" else "draft"


def sign_of_a_head(drafter: ModelFiles) -> str | None:
    """Why a drafter of no known kind should not be taken for a small language model."""
    if keys := [key for key in drafter.config if _HEAD_KEY.match(key)]:
        return f"its config has {keys[0]}"
    if word := re.search("assistant|draft|speculator|eagle", drafter.family):
        return f"its architecture has {word[0]!r} in its name"
    if drafter.tensors and not any(re.search("emb|wte", name) for name in drafter.tensors):
        return "it has no token embedding"
    return None
