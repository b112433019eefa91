"""The adapter on `sglang.Engine`. SGLang's known bugs are tested with the others."""

import os
import subprocess
from dataclasses import replace

import pytest

import specparity
from specparity.backends import Request, Spec, UsageError
from specparity.backends.conformance import check_conformance
from specparity.backends.engine import Engine
from specparity.backends.errors import EngineError
from support.commands import CHECKOUT

pytestmark = pytest.mark.sglang

REQUEST = Request(prompt_ids=(10, 11, 12) * 3, max_tokens=12, ignore_eos=True)
NGRAM = Spec(method="ngram")


@pytest.fixture(scope="module")
def plain(setup):
    with Engine(replace(setup, dtype=None)) as engine:
        engine.start(None)
        yield engine


@pytest.fixture(scope="module")
def cramped(setup, tiny_llama):
    options = {"context_length": 64, "max_total_tokens": 40, "incremental_streaming_output": True}
    with Engine(replace(setup, options=options)) as engine:
        engine.start(Spec(method="draft", model=tiny_llama, k=3))
        yield engine


def test_our_tree_operators_agree_with_sglangs_triton_kernels(python):
    command = [python, "-P", CHECKOUT / "tests" / "support" / "sglang_trees.py"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_adapter_conforms(setup):
    assert check_conformance(setup, NGRAM) == []


@pytest.mark.parametrize("spec", ["ngram", "draft:error_rate=0.3", "eagle", "eagle3"])
def test_smoke_passes_with_drafts_accepted_and_rejected(python, spec):
    given = {"model": "tiny:llama", "dtype": "float32", "suites": ["smoke"], "drift": True}
    report = specparity.run(backend="sglang", python=python, specs=[spec], **given)
    (summary,) = report.specs
    assert report.exit_code == 0, str(report)
    # A head that is loaded wrongly is right by chance, in under 1% of its drafts.
    assert 0.03 < summary.accepted / summary.drafted < 0.8


def test_a_float32_checkpoint_is_reported_as_what_it_is_cast_to(plain):
    assert (plain.info.dtype, plain.info.device) == ("float16", "cpu")


def test_the_vocabularys_last_id_is_scored_as_itself(plain):
    last = plain.model.vocabulary.size - 1
    (own,), (zero,) = plain.score(REQUEST, [last]), plain.score(REQUEST, [0])
    assert (own.exact, own.top[0].token_id, own.logprob != zero.logprob) == (True, zero.top[0].token_id, True)


def test_following_applies_the_processors(plain):
    best, second, *_ = plain.score(REQUEST, [10])[0].top
    bias = {"logit_bias": {str(second.token_id): best.logprob - second.logprob + 0.5}}
    (score,) = plain.follow(replace(REQUEST, options=bias), [best.token_id, 10])
    assert score.regret == pytest.approx(0.5, abs=0.05)


def test_min_p_reaches_the_sampler(plain):
    hot = replace(REQUEST, temperature=3)
    outputs = plain.generate([replace(hot, min_p=1.0), hot])
    cut, free = (max(score.regret for score in plain.score(hot, out.token_ids)) for out in outputs)
    assert cut < 0.05 < free


def test_drafts_are_counted_without_the_bonus_token(cramped):
    counters = cramped.generate([REQUEST])[0].counters
    assert (counters.drafted, sum(counters.accepted_per_position)) == (3 * counters.drafts, counters.accepted)
    # The first token comes from the prefill, and the last step may pass the budget.
    assert 0 <= 1 + counters.drafts + counters.accepted - REQUEST.max_tokens <= 3


def test_an_incremental_stream_is_joined(cramped):
    (output,) = cramped.generate([replace(REQUEST, stream=True, logprobs=2)])
    assert (output.streamed.token_ids, output.streamed.text) == (output.token_ids, output.text)
    assert len(output.token_ids) == len(output.streamed.logprobs) == REQUEST.max_tokens


def test_a_request_that_does_not_fit_is_refused_alone(cramped):
    refused, served = cramped.generate([replace(REQUEST, max_tokens=34), REQUEST])
    assert (refused.kind, served.finish_reason) == ("refused", "length")
    assert "context length" in refused.message


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (Spec(method="telepathy"), {}, "declines the spec"),
        (Spec(method="eagle3"), {}, "LlamaForCausalLMEagle3"),
        (NGRAM, {"enable_mixed_chunk": True}, "--engine enable_mixed_chunk=False"),
        (Spec(method="ngram", options={"speculative_accept_threshold_single": 0.5}), {}, "by design"),
    ],
)
def test_what_cannot_be_compared_is_refused(setup, spec, options, message):
    with (
        Engine(replace(setup, options=options)) as engine,
        pytest.raises(EngineError, match=message) as raised,
    ):
        engine.start(replace(spec, model=setup.model) if spec.method == "eagle3" else spec)
    assert raised.value.failure.kind == "refused"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention_backend": "triton"}, "needs a GPU"),
        ({"page_sise": 2}, "Did you mean 'page_size'"),
        ({"speculative_algorithm": "NGRAM"}, "into --spec"),
    ],
)
def test_a_mistake_in_the_options_is_named(setup, options, message):
    with pytest.raises(UsageError, match=message):
        Engine(replace(setup, options=options))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (Spec(method="ngarm"), "Did you mean 'ngram'"),
        (Spec(method="draft"), "needs a drafter"),
        (Spec(method="ngram", options={"page_size": 2}), "not part of speculation"),
        (Spec(method="mtp", k=2, options={"speculative_num_steps": 2}), "Keep one"),
    ],
)
def test_a_mistake_in_the_spec_is_named(plain, spec, message):
    with pytest.raises(UsageError, match=message):
        plain.check_spec(spec)
