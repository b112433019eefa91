"""A match is narrow: with any one thing changed, a failure is a new bug."""

from dataclasses import replace

import pytest

from specparity.backends import Choice, EngineInfo, Failure, Generation, ModelInfo, Request, Spec, Vocabulary
from specparity.cases.case import Case
from specparity.judging.judge import judge_by_rules
from specparity.judging.pairs import Judgement, OutputPair
from specparity.judging.verdicts import Outcome, Verdict
from specparity.known_bugs.listing import listed_bugs
from specparity.known_bugs.matching import BugMatcher
from specparity.known_bugs.page import page
from specparity.known_bugs.signs import SIGNS
from support.commands import CHECKOUT

MODEL = ModelInfo(
    engine_version="5.27.1",
    vocabulary=Vocabulary(size=99, eos_ids=(2,)),
    context_length=64,
    has_chat_template=False,
    fingerprint=None,
    architecture="llama",
)


def output(text, steps=None):
    return Generation(token_ids=tuple(ord(c) - 50 for c in text), text=text, pieces=tuple(text), steps=steps)


def wrong_token(position, due=7):
    top = (Choice(token_id=due, piece="", logprob=0),)
    return Judgement(
        verdict=Verdict.WRONG_TOKEN, outcome=Outcome.FAIL, message="", first_wrong=position, top_choices=top
    )


def crash(message, *frames):
    lines = (f'  File "/env/{path}", line 1, in {name}' for path, name in (f.split(":") for f in frames))
    return Failure(
        kind="crash", message=message, log="\n".join(["Traceback (most recent call last):", *lines])
    )


def matcher(backend="transformers", method="ngram", device="cpu", settings=None, **model):
    engine = EngineInfo(dtype="float32", device=device, settings=settings or {})
    return BugMatcher(backend=backend, model=replace(MODEL, **model), engine=engine, spec=Spec(method=method))


def label(speculative, judgement=None, plain="abc", case=None, **setup):
    case, own = {"prompt_ids": (5,) * 10, "max_tokens": 8} | (case or {}), matcher(**setup)
    pair = OutputPair(request=Request(**case), model=own.model, plain=output(plain), speculative=speculative)
    judgement = judgement or judge_by_rules(pair)
    assert judgement.outcome is Outcome.FAIL
    bug = own.of_case(Case(**case), pair, judgement)
    return bug and bug.id


EMBEDDING = "IndexError: index out of range in self"
BUGS = {
    "transformers-stop-string-overrun": (
        {"speculative": output("abcdefgh", ((4, 4), (2, 2))), "case": {"stop": ("c",)}},
        {"speculative": output("abcdefgh", ((4, 2), (4, 4)))},
        {"speculative": output("abcdefgh")},
        {"case": {"stop_token_ids": (ord("c") - 50,)}},
        {"engine_version": "5.27.2"},
        {"engine_version": "5.27.1.dev0"},
        {"backend": "vllm"},
        {"method": "mtp"},
    ),
    "transformers-position-limit": (
        {
            "speculative": crash(EMBEDDING, "modeling_gpt2.py:forward", "torch/nn/functional.py:embedding"),
            "architecture": "gpt2",
            "context_length": 20,
        },
        {"context_length": 64},
        {"architecture": "llama"},
        {"speculative": crash(EMBEDDING, "modeling_gpt2.py:forward", "cache_utils.py:crop")},
        {"speculative": crash("KeyError: 3", "modeling_gpt2.py:forward")},
        {"speculative": crash(EMBEDDING)},
    ),
    "transformers-dynamic-rope": (
        {
            "speculative": output("abcdefgh", ((4, 4), (2, 2))),
            "judgement": wrong_token(6),
            "rope_type": "dynamic",
            "boundaries": {"trained length": 18},
        },
        {"judgement": wrong_token(1)},
        {"rope_type": "yarn"},
        {"judgement": replace(wrong_token(6), cause="vocabulary")},
    ),
    "mlx-sliding-window": (
        {
            "speculative": output("abcdefgh", ((4, 4), (2, 2))),
            "judgement": wrong_token(6),
            "backend": "mlx",
            "engine_version": "0.32.2",
            "boundaries": {"window": 18},
        },
        {"judgement": wrong_token(1)},
        {"boundaries": {}},
    ),
    "vllm-min-tokens-bonus": (
        {
            "speculative": output("abcdefgh", ((0, 0), (4, 4), (1, 1))),
            "judgement": wrong_token(5, due=2),
            "case": {"min_tokens": 5},
            "backend": "vllm",
            "engine_version": "0.32.0+cpu",
        },
        {"judgement": wrong_token(5, due=9)},
        {"judgement": wrong_token(4, due=2), "case": {"min_tokens": 4}},
        {"case": {"min_tokens": 1}},
        {"case": {}},
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_matches_and_nothing_near_it_does(name):
    bug, *changes = BUGS[name]
    assert label(**bug) == name
    assert [label(**bug | change) for change in changes] == [None] * len(changes)


def test_skewed_samples_are_vllms_cpu_bug_only_on_a_build_that_is_seen_to_have_it():
    vllm, flaw = {"backend": "vllm", "engine_version": "0.32.0"}, {"loses_draft_sampling_settings": True}
    case = {"prompt_ids": (5,), "max_tokens": 3, "temperature": 1.0}
    pair = OutputPair(request=Request(**case), model=MODEL, plain=output("abc"), speculative=output("abd"))
    sample = Case(**case), pair, judge_by_rules(pair)
    assert matcher(**vllm, settings=flaw).of_case(*sample).id == "vllm-cpu-draft-sampling-settings"
    assert matcher(**vllm).of_case(*sample) is None


def test_every_entry_is_narrower_than_a_kind_of_failure():
    assert len({bug.id for bug in listed_bugs()}) == len(listed_bugs())
    assert {bug.match.sign for bug in listed_bugs()} == {None, *SIGNS}
    for match in (bug.match for bug in listed_bugs()):
        if "crash" in match.failures:
            assert match.error
            assert match.raised_in
        else:
            assert match.sign or match.request_sets or match.engine_setting or match.parsers


def test_the_page_is_current():
    written = (CHECKOUT / "docs/bugs.md").read_text(encoding="utf-8")
    assert written == page() + "\n", "python -m specparity.known_bugs.page > docs/bugs.md"


@pytest.mark.parametrize(
    ("said", "stops", "expected"),
    [
        ("abcd", {"stop": ("d", "c")}, "sglang-stop-string-order"),
        ("abcd", {"stop": ("d",), "stop_token_ids": (ord("c") - 50,)}, "sglang-stop-string-after-stop-id"),
        ("abcd", {"stop": ("c", "d")}, None),
        ("abcd", {"stop_token_ids": (ord("c") - 50,)}, None),
        ("abcde", {"stop": ("d", "c")}, None),
        ("abcdefgh", {"stop": ("h", "c")}, None),
    ],
)
def test_sglang_runs_on_only_to_its_first_listed_string_in_the_same_step(said, stops, expected):
    assert label(output(said), case=stops, backend="sglang", engine_version="1.0.1") == expected
