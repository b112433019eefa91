"""What differs between the releases of vLLM that can be installed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    version: str
    #: Raise this by hand when a change must reach existing environments: each is then built again.
    recipe: int
    pins: tuple[str, ...]
    #: The V2 model runner is written in Triton. The V1 runner has stand-ins for a CPU.
    has_v1_runner: bool
    #: Sources of the AVX2 build that not every release has.
    more_units: tuple[str, ...] = ()


DEFAULT = Release("0.32.0", recipe=1, pins=("transformers==5.19.0",), has_v1_runner=True)
CURRENT = Release(
    "0.36.0",
    recipe=1,
    pins=("transformers==5.27.1", "triton==3.8.0"),
    has_v1_runner=False,
    more_units=("fp8_quant", "topk_topp_exact"),
)
RELEASES = {release.version: release for release in (DEFAULT, CURRENT)}
