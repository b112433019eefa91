"""Groups tensors into modules, and checks their shapes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from specparity.doctor.headers import Tensor
from specparity.doctor.remarks import Problem, Remarks
from specparity.doctor.weights import Tensors
from specparity.reporting.wording import listed

FULL_PRECISION = ("BF16", "F16", "F32", "F64")
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# Stacked experts have no `.weight`: they are `experts.down_proj` and `experts.down_proj_scale`.
_STACKED = re.compile(r"(.*experts\.\w+?_proj)(?:_(\w+))?")
_WEIGHTS = ("weight", "qweight", "weight_packed", "blocks")


@dataclass(frozen=True)
class Module:
    name: str
    weight: Tensor
    has_scale: bool

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def quantised(self) -> bool:
        return self.weight.dtype not in FULL_PRECISION

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None where several numbers are packed into one."""
        return None if self.weight.dtype.startswith(("I", "U")) else self.weight.shape


Modules = Mapping[str, Module]


def modules_of(tensors: Tensors) -> dict[str, Module]:
    """Those that have a weight."""
    parts: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        stacked = _STACKED.fullmatch(name)
        module, part = (stacked[1], stacked[2] or "weight") if stacked else name.rpartition(".")[::2]
        parts.setdefault(module, {})[part] = tensor
    return {
        name: Module(name, weight, any("scale" in part and "input" not in part for part in own))
        for name, own in parts.items()
        if (weight := next((own[part] for part in _WEIGHTS if part in own), None))
    }


def leaves(modules: Iterable[Module]) -> set[str]:
    """The last words of their names, with fused projections taken apart."""
    return {leaf for module in modules for leaf in FUSED.get(module.leaf, (module.leaf,))}


def check_shapes(kind: str, wanted: Iterable[tuple[Module, tuple[int | None, ...]]], basis: str) -> Remarks:
    """Yields nothing if all is well. None stands for any size."""
    wrong = [
        f"{module.name} is {list(module.shape)}, not [{', '.join(str(size or 'any') for size in shape)}]"
        for module, shape in wanted
        if module.shape is not None and not _fits(module.shape, shape)
    ]
    if wrong:
        advice = (
            "Use a drafter that was trained for this target, with the config.json that it was saved with."
        )
        yield Problem(kind, "error", f"{listed(wrong)} ({basis}).", advice)


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(
        size in (None, own) for own, size in zip(shape, wanted, strict=True)
    )
