"""Picks the specs and switches to try when the user names none."""

from collections.abc import Sequence

from specparity.backends import Spec
from specparity.backends.registry import find_backend
from specparity.backends.values import DEFAULT_K
from specparity.cases.strategies import configs
from specparity.config import RunConfig
from specparity.runner.drafters import DEFAULT_ERROR_RATE
from specparity.search.drawing import draw
from specparity.search.examples import StoredExample
from specparity.search.traits import of_variant
from specparity.search.variant_runner import Variant
from specparity.specs import format_spec, parse_spec, spec_label

_DRAWN = 120


def basic_variants(config: RunConfig) -> list[Variant]:
    """The user's specs, or else each method that the backend can try on any model."""
    if config.specs_chosen:
        return [Variant.of(config, label) for label in config.specs]
    specs = [
        Spec(
            method=method,
            k=DEFAULT_K,
            options={"error_rate": DEFAULT_ERROR_RATE} if method == "draft" else {},
        )
        for method in find_backend(config.setup.backend).search.methods
    ]
    return [Variant.of(config, format_spec(spec)) for spec in specs]


def further_variants(config: RunConfig, examples: Sequence[StoredExample], seed: int) -> list[Variant]:
    """Those that have failed before, then drawn ones, each as unlike the earlier ones as can be."""
    if config.specs_chosen:
        return []
    base, basic = Variant.of(config, ""), basic_variants(config)
    chosen: list[Variant] = []
    for variant in (Variant.of(config, example.spec, example.switches) for example in examples):
        if variant not in (*basic, *chosen):
            chosen.append(variant)
    drawn = [
        Variant.of(config, format_spec(parse_spec(spec_label(spec))), switches)
        for spec, switches in draw(configs(config.setup.backend), _DRAWN, str(seed))
    ]

    def features(variant: Variant) -> set[object]:
        spec, settings = parse_spec(variant.label), of_variant(variant, base)
        return {spec.k, (spec.method, spec.k), *settings, *((spec.method, name) for name in settings)}

    covered = {feature for variant in (*basic, *chosen) for feature in features(variant)}
    candidates = [(variant, features(variant)) for variant in drawn]
    while candidates := [(v, own) for v, own in candidates if v not in chosen and v not in basic]:
        variant, own = max(candidates, key=lambda candidate: len(candidate[1] - covered))
        chosen.append(variant)
        covered |= own
    return chosen
