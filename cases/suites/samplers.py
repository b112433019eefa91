"""Each sampling setting alone and all together, with and without a seed, and beside greedy requests."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle
from pathlib import Path
from typing import Any

from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.cases.ground import Ground, Probe

_TOKENS, _FEW_TOKENS = 48, 24
# The sampling check counts one sample of a seed, and each choice takes the next one.
_SEEDS = 1000, 10
# An engine chooses its kernels by what the whole batch asks for, so each setting has a wave of its own.
_SETTINGS: dict[str, dict[str, Any]] = {
    "temperature-1": {"temperature": 1.0},
    "temperature-0.6": {"temperature": 0.6},
    "top-p": {"temperature": 0.9, "top_p": 0.7},
    "min-p": {"temperature": 1.2, "min_p": 0.25},
    "top-k-and-p": {"temperature": 1.3, "top_k": 4, "top_p": 0.9},
    # It takes the sampler's path, yet any other token than the best is a fault.
    "top-1": {"temperature": 1.0, "top_k": 1, "top_p": 0.99},
    "top-k": {"temperature": 1.5, "top_k": 3},
}


def build(ground: Ground, probe: Probe) -> Iterator[Case | str]:
    windows = iter(ground.short_cases(len(_SETTINGS)))
    prompts, seeds = cycle(_prompts(ground, probe)), count(*_SEEDS)
    settings = {
        name: s for name, s in _SETTINGS.items() if "min_p" not in s or "min_p" in ground.request_keys
    }
    for wave, (name, setting) in enumerate(settings.items()):
        for variant, more in _variants(ground, wave, every=name == "top-1").items():
            seed = None if variant == "unseeded" else next(seeds)
            prompt = next(windows, None) if name == "top-1" else None
            case = replace(
                prompt or next(prompts), id=f"{name}-{variant}", seed=seed, wave=wave, **setting, **more
            )
            yield ground.budget(case, _TOKENS if ground.wide else _FEW_TOKENS, probe)
        # A top-k wave is left as it is, so that one batch has sampled requests alone.
        if ground.batches and name != "top-k":
            yield from (
                replace(case, id=f"greedy-beside-{name}", wave=wave) for case in ground.short_cases(1, wave)
            )


def _variants(ground: Ground, wave: int, *, every: bool) -> dict[str, dict[str, Any]]:
    """What is asked besides. Each setting meets some of it."""
    extras: dict[str, dict[str, Any]] = {"streamed": {"stream": True, "stop": [".\n", " then"]}}
    if "n" in ground.request_keys:
        extras["choices"] = {"n": 4}
    if "logprobs" in ground.request_keys:
        extras["logprobs"] = {"logprobs": 2}
    both: dict[str, dict[str, Any]] = {"seeded": {}, "unseeded": {}}
    name = list(extras)[wave % len(extras)]
    if ground.wide:
        return both | (extras if every else {name: extras[name]})
    if wave == 1:
        return {"unseeded": {}}
    # A setting's only case has no stop, since a bug of stop strings would leave the setting untested.
    alone = {name: {key: value for key, value in extras[name].items() if key != "stop"}}
    return alone if wave else {"stopped": extras["streamed"], **alone}


def _prompts(ground: Ground, probe: Probe) -> list[Case]:
    """Open ones, in which many tokens are a real choice, by turns with some in which drafts are accepted."""
    written = load_cases(Path(__file__).with_name("sampling.yaml"))
    texts = [Case(prompt=case.prompt) for case in written if case.prompt]
    fitting = [case for case in texts if 0 < probe.length(case) <= ground.longest // 2]
    drafted = [window.case for window in ground.windows[:1]]
    return [*fitting, *drafted] or [Case(prompt="The")]
