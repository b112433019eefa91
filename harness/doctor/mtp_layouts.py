"""Where each family keeps its multi-token prediction head."""

import re
from dataclasses import dataclass

from specparity.doctor.model import ModelFiles

_DECLARATIONS = ("mtp_num_hidden_layers", "num_nextn_predict_layers")
_LAYER = re.compile(r"^(?:model\.)?(?:language_model\.)?(?:model\.)?layers\.(\d{1,9})\.")
_HEAD_WORD = re.compile(r"(^|\.)(mtp|nextn)[._]")
#: The matrices that join a token's embedding to the hidden state, in any family.
JOINERS = ("fc", "eh_proj", "input_proj")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """In names, {i} counts the head's layers from 0, and {n} from the end of the model's own."""

    #: A pattern for its architectures and model types.
    family: str
    layer: str
    #: What the joiner's and the norms' names start with, if they are outside the layer.
    prefix: str | None = None
    joiner: str
    norms: tuple[str, ...]
    #: Whether engines take one layer for granted when the config does not say.
    implied: bool = False
    #: Whether vLLM builds the joiner in full precision, whatever the config says.
    plain_joiner: bool = True
    #: Whether the head has experts if the model has.
    has_experts: bool = True

    def name(self, part: str) -> str:
        return (self.prefix or self.layer) + part


_LAYOUTS = (
    Layout(
        family="qwen3_5|qwen3_?next",
        layer="mtp.layers.{i}.",
        prefix="mtp.",
        joiner="fc",
        norms=("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"),
        implied=True,
        plain_joiner=False,
    ),
    Layout(
        family="deepseek_?v3|glm4_?moe|glm_moe_dsa",
        layer="model.layers.{n}.",
        joiner="eh_proj",
        norms=("enorm", "hnorm", "shared_head.norm"),
    ),
    Layout(
        family="mimo_?v2",
        layer="model.mtp.layers.{i}.",
        joiner="eh_proj",
        norms=("enorm", "hnorm", "pre_mlp_layernorm", "final_layernorm"),
        implied=True,
        has_experts=False,
    ),
    Layout(
        family=r"mimo(forcausallm)?\b",
        layer="model.mtp_layers.{i}.",
        joiner="input_proj",
        norms=("token_layernorm", "hidden_layernorm", "final_layernorm"),
    ),
    Layout(
        family=r"ernie4_5_moe\b",
        layer="model.mtp_block.{i}.",
        prefix="model.mtp_",
        joiner="linear_proj.{i}",
        norms=("emb_norm.{i}", "hidden_norm.{i}"),
        has_experts=False,
    ),
)


def layout_of(model: ModelFiles) -> Layout | None:
    # That format renames a head's tensors, and keeps its target's model type.
    if "speculators_config" in model.config:
        return None
    return next((layout for layout in _LAYOUTS if re.search(layout.family, model.family)), None)


def declared_layers(model: ModelFiles) -> int | None:
    return model.number(*_DECLARATIONS)


def trunk_depth(model: ModelFiles) -> int | None:
    """A head that was exported for SGLang is a model of one layer, with no trunk before it."""
    return 0 if "nextn" in model.family else model.depth


def layer_index(name: str) -> int | None:
    found = _LAYER.match(name)
    return int(found[1]) if found else None


def usual_name(name: str) -> str:
    """Multimodal checkpoints keep the same layers under a longer prefix."""
    return _LAYER.sub(r"model.layers.\1.", name)


def is_in_head(name: str, depth: int | None) -> bool:
    index = layer_index(name)
    return bool(_HEAD_WORD.search(name)) or (index is not None and depth is not None and index >= depth)
