"""Hypothesis strategies for prompts, requests, scenarios and configs. These names are public.

Each takes a Ground, which tells it the model's lengths and what it has said. `fuzz` passes one to the
function that it is given as its strategy. Without one they make short text prompts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from hypothesis import strategies as st

from specparity.backends.registry import find_backend
from specparity.cases import suites
from specparity.cases.case import Case
from specparity.cases.ground import CONTEXT, Ground
from specparity.cases.samples import ENDINGS, Sample
from specparity.cases.suites.batch import filling_the_cache

__all__ = ["Config", "Ground", "configs", "prompts", "requests", "scenarios"]

# Three drafts of the default length, and room for a stop. Most faults show within one.
_OUTPUT = 32
_SHORT_PROMPT = 16
# One token, the usual lengths, and more than most budgets have left.
_KS = (4, 1, 2, 3, 7, 12)
_UNKNOWN = Ground()


class Config(NamedTuple):
    #: For `specs` and `engine` of `specparity.run`.
    spec: Mapping[str, Any]
    engine: Mapping[str, Any]


@st.composite
def configs(draw: st.DrawFn, backend: str = "transformers") -> Config:
    """A method with its k and draft schedule, and up to two of the switches that the backend declares."""
    search = find_backend(backend).search
    method = draw(st.sampled_from(list(search.methods)))
    spec = {"method": method, "k": draw(st.sampled_from(_KS))}
    spec |= draw(st.sampled_from([{}, *search.methods[method]]))
    if method == "draft":
        spec["error_rate"] = draw(st.sampled_from([0.3, 0.05]))
    switches = draw(st.lists(st.sampled_from([{}, *search.switches]), max_size=2))
    return Config(spec, {name: value for switch in switches for name, value in switch.items()})


def prompts(ground: Ground = _UNKNOWN) -> st.SearchStrategy[Case]:
    """Greedy cases with a prompt and a budget, and nothing else. Most invite copying."""
    if not ground.material:
        return _texts()
    kinds = [_short(ground), _at_a_boundary(ground), _at_a_boundary(ground), _natural(ground)]
    return st.one_of(*kinds, *([_echoes(ground)] if ground.samples else []))


@st.composite
def requests(draw: st.DrawFn, ground: Ground = _UNKNOWN) -> Case:
    """Prompts, and prompts with stops, options and sampling that are aimed at their plain outputs."""
    kind = draw(st.sampled_from(["prompt", "ending", "ending", "options"])) if ground.samples else "prompt"
    if kind == "prompt":
        case = draw(prompts(ground))
    else:
        sample, position = draw(_places(ground))
        case = sample.case
        options = ground.request_options(sample, position) if kind == "options" else {}
        if kind == "ending" or not options or _rarely(draw):
            case = ENDINGS[draw(st.sampled_from(list(ENDINGS)))](sample, position) or case
        if options:
            case = replace(case, options=options[draw(st.sampled_from(list(options)))])
    if _rarely(draw):
        case = replace(case, **draw(_sampling()))
    return replace(case, stream=_rarely(draw))


@st.composite
def scenarios(draw: st.DrawFn, ground: Ground = _UNKNOWN) -> list[Case]:
    """Requests in up to three waves. Later ones may repeat an earlier one or share its prefix."""
    cases = draw(st.lists(requests(ground), min_size=1, max_size=8))
    for wave in range(1, draw(st.integers(1, 3))):
        for earlier in draw(st.lists(st.sampled_from(cases), min_size=1, max_size=3)):
            case = earlier
            if earlier.prompt_ids and draw(st.booleans()):
                kept = draw(st.integers(1, len(earlier.prompt_ids)))
                case = _fitted(ground, (*earlier.prompt_ids[:kept], *draw(_tokens(ground))), _OUTPUT)
            cases.append(replace(case, wave=wave))
    if _rarely(draw):
        cases += filling_the_cache(ground, draw(st.integers(0, 99)))
    return cases


def _rarely(draw: st.DrawFn) -> bool:
    return draw(st.sampled_from([False] * 7 + [True]))


def _sampling() -> st.SearchStrategy[dict[str, Any]]:
    always = st.fixed_dictionaries({"temperature": st.sampled_from([1.0, 0.3]), "seed": st.integers(0, 9)})
    limits = st.sampled_from([{}, {"top_p": 0.9}, {"top_p": 0.3}, {"top_k": 5, "top_p": 0.9}])
    return st.builds(dict.__or__, always, limits)


@cache
def _built_in_texts() -> list[str]:
    return [suites.without_chat(case).prompt or "" for case in suites.copy_heavy_cases()]


@st.composite
def _texts(draw: st.DrawFn) -> Case:
    words = st.sampled_from(["one", "two", "1.", "2.", "the", "cat", "x = 1", "é", "数", "\n"])
    repeated = st.builds(
        lambda unit, times: " ".join(unit * times), st.lists(words, min_size=1, max_size=5), st.integers(2, 6)
    )
    prompt = draw(st.sampled_from(_built_in_texts()) | repeated)
    return Case(prompt=prompt, max_tokens=draw(st.integers(1, _OUTPUT)))


def _fitted(ground: Ground, prompt_ids: Sequence[int], max_tokens: int, *, ignore_eos: bool = False) -> Case:
    prompt_ids = prompt_ids[-max(ground.longest - 1, 1) :]
    room = max(min(max_tokens, ground.longest - len(prompt_ids)), 1)
    return Case(prompt_ids=prompt_ids, max_tokens=room, ignore_eos=ignore_eos)


@st.composite
def _tokens(draw: st.DrawFn, ground: Ground) -> tuple[int, ...]:
    text = draw(st.sampled_from(ground.material))
    start = draw(st.integers(0, len(text) - 1))
    return text[start : start + draw(st.integers(1, 6))]


@st.composite
def _short(draw: st.DrawFn, ground: Ground) -> Case:
    unit = draw(_tokens(ground)) + (ground.eos_ids[:1] if _rarely(draw) else ())
    length = draw(st.integers(1, max(min(_SHORT_PROMPT, ground.longest // 2), 1)))
    return _fitted(ground, (unit * length)[:length], _OUTPUT)


@st.composite
def _natural(draw: st.DrawFn, ground: Ground) -> Case:
    text = draw(st.sampled_from(ground.material))
    return _fitted(ground, text[: max(len(text) - draw(st.integers(0, 24)), 1)], _OUTPUT)


@st.composite
def _echoes(draw: st.DrawFn, ground: Ground) -> Case:
    """The prompt holds what the model said after the same tokens, so even a random one copies."""
    sample = draw(st.sampled_from(ground.samples))
    cue = sample.prompt_ids[-draw(st.integers(1, 3)) :] or draw(_tokens(ground))
    return _fitted(ground, (*cue, *sample.token_ids[: draw(st.integers(1, ground.k + 2))], *cue), _OUTPUT)


@st.composite
def _at_a_boundary(draw: st.DrawFn, ground: Ground) -> Case:
    reachable = {name: length for name, length in ground.boundaries.items() if length <= ground.longest}
    name = draw(st.sampled_from([*reachable, ""]))
    boundary = reachable.get(name, ground.k + 1) * (2 if name != CONTEXT and _rarely(draw) else 1)
    length = boundary + draw(st.integers(-2 * ground.k - 2, ground.k + 1))
    length = max(min(length, ground.longest - 1), 1)
    prompt_ids = ground.filler(length, draw(st.integers(0, 99)), draw(st.integers(1, 12)))
    max_tokens = max(boundary - length, 0) + draw(st.integers(1, 2 * ground.k + 4))
    case = _fitted(ground, prompt_ids, max_tokens, ignore_eos=True)
    # Running into the end of the context is a test too.
    return replace(case, max_tokens=max_tokens) if name == CONTEXT and _rarely(draw) else case


@st.composite
def _places(draw: st.DrawFn, ground: Ground) -> tuple[Sample, int]:
    """A position in a plain output, often one that a draft gets right, and often near its start."""
    sample = draw(st.sampled_from(ground.samples))
    anywhere = range(len(sample.pieces))
    position = draw(st.sampled_from(sample.copied or anywhere) | st.sampled_from(anywhere))
    near_the_start = draw(st.booleans())
    if near_the_start and sample.prompt_ids and sample.token_ids:
        lead = draw(st.integers(0, min(position, ground.k + 1)))
        sample, position = sample.advanced(position - lead), lead
    budget = min(len(sample.pieces), position + 2 * ground.k + 3)
    return replace(sample, case=replace(sample.case, max_tokens=budget)), position
