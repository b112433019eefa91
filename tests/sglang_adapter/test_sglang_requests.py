"""The adapter on the stand-in, in this process."""

from dataclasses import replace

import pytest

from specparity.backends import Failure, RefusedError, Request, Setup, Spec, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.sglang import failures
from specparity.backends.sglang.results import read_output
from specparity.backends.sglang.settings import cast_dtype, engine_arguments, speculation_arguments

pytestmark = pytest.mark.engine

REQUEST = Request(prompt_ids=(10, 11, 12) * 3, max_tokens=12, ignore_eos=True)
NGRAM = Spec(method="ngram")
CHAIN = {"num_steps": 2, "eagle_topk": 1, "num_draft_tokens": 3}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (Spec(method="mtp", k=2), {"algorithm": "NEXTN", **CHAIN}),
        (Spec(method="eagle3", model="h", k=2), {"algorithm": "EAGLE3", "draft_model_path": "h", **CHAIN}),
        (
            Spec(method="ngram", k=2),
            {"algorithm": "NGRAM", "num_draft_tokens": 3, "ngram_max_bfs_breadth": 1},
        ),
        (Spec(method="dflash", model="h"), {"algorithm": "DFLASH", "draft_model_path": "h"}),
        (Spec(options={"--speculative-algorithm": "NGRAM"}), {"algorithm": "NGRAM"}),
    ],
)
def test_k_counts_no_bonus_slot_and_native_specs_get_no_defaults(spec, expected):
    assert speculation_arguments(spec) == {f"speculative_{key}": value for key, value in expected.items()}


@pytest.mark.parametrize("release", ["0.5.9", "0.5.23", "1.0.1"])
def test_the_sides_differ_in_speculation_alone_and_drafts_are_counted(started, monkeypatch, release):
    monkeypatch.setenv("STAND_IN_RELEASE", release)
    plain, speculative = started(None), started(Spec(method="mtp", k=3))
    differing = {key for key, value in plain._resolved.items() if speculative._resolved[key] != value}
    assert all(key.startswith("speculative_") for key in differing)
    counters = speculative.generate([REQUEST])[0].counters
    assert (counters.drafted, counters.accepted, counters.accepted_per_position) == (9, 9, (3, 3, 3))


@pytest.mark.parametrize("incremental", [False, True])
def test_a_stream_is_joined_in_either_form(started, incremental):
    backend = started(NGRAM, incremental_streaming_output=incremental)
    (output,) = backend.generate([replace(REQUEST, stream=True)])
    assert (output.streamed.token_ids, output.streamed.text) == (output.token_ids, output.text)
    assert len(output.token_ids) == REQUEST.max_tokens


def test_a_request_that_does_not_fit_is_refused_alone(started):
    backend = started(Spec(method="mtp"), context_length=64)
    # It fits without the slots that this method reserves.
    refused, served = backend.generate([replace(REQUEST, max_tokens=54), REQUEST])
    assert (refused.kind, served.finish_reason) == ("refused", "length")


def test_a_budget_that_the_engine_lowers_is_no_truncation(started, tiny_llama):
    (output,) = started(Spec(method="draft", model=tiny_llama), max_total_tokens=32).generate([REQUEST])
    assert (output.kind, "lowers max_new_tokens to 7" in output.message) == ("refused", True)


def test_an_abort_is_not_an_output():
    ending = {"type": "abort", "message": "retracted", "status_code": None}
    with pytest.raises(EngineError, match="aborts the request: retracted"):
        read_output(REQUEST, [{"text": "a", "output_ids": [5], "meta_info": {"finish_reason": ending}}], {})


def test_samples_without_a_seed_differ_in_deterministic_mode(started):
    outputs = started(NGRAM, enable_deterministic_inference=True).generate(
        [replace(REQUEST, temperature=9)] * 2
    )
    assert outputs[0].token_ids != outputs[1].token_ids


@pytest.mark.parametrize(("release", "overlaps"), [("0.5.9", False), ("0.5.23", True), ("1.0.1.post1", True)])
def test_scheduling_overlaps_where_speculation_does(release, overlaps):
    assert (
        engine_arguments(Setup(backend="sglang", model="m"), release, {})["disable_overlap_schedule"]
        != overlaps
    )


def test_the_vocabularys_last_id_is_scored_as_itself(started):
    plain = started(None)
    last = plain.describe().vocabulary.size - 1
    (own,), (zero,) = plain.score(REQUEST, [last]), plain.score(REQUEST, [0])
    assert (own.exact, own.top, own.logprob != zero.logprob) == (True, zero.top, True)


def test_a_float32_checkpoint_is_reported_as_what_it_is_cast_to():
    configs = [{"dtype": "float32"}, {"model_type": "gemma2"}, {"torch_dtype": "bfloat16"}]
    assert list(map(cast_dtype, configs)) == ["float16", "bfloat16", "bfloat16"]


def test_a_head_that_would_load_as_a_whole_model_is_refused(started, tiny_llama):
    with pytest.raises(RefusedError, match="LlamaForCausalLMEagle3"):
        started(Spec(method="eagle3", model=tiny_llama))


def test_following_applies_the_processors(started):
    plain = started(None)
    best, second, *_ = plain.score(REQUEST, [10])[0].top
    bias = {"logit_bias": {str(second.token_id): best.logprob - second.logprob + 0.5}}
    (score,) = plain.follow(replace(REQUEST, options=bias), [best.token_id, 10])
    assert score.regret == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (Spec(method="telepathy"), {}, "declines the spec"),
        (NGRAM, {"enable_mixed_chunk": True}, "--engine enable_mixed_chunk=False"),
        (Spec(method="mtp", options={"speculative_accept_threshold_single": 0.5}), {}, "by design"),
    ],
)
def test_what_cannot_be_compared_is_refused(started, spec, options, message):
    with pytest.raises(RefusedError, match=message):
        started(spec, **options)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (None, {"page_sise": 2}, "Did you mean 'page_size'"),
        (None, {"speculative_algorithm": "NGRAM"}, "Move it into --spec"),
        (Spec(method="ngarm"), {}, "Did you mean 'ngram'"),
        (Spec(method="draft"), {}, "needs a drafter"),
        (Spec(method="ngram", options={"page_size": 2}), {}, "not part of speculation"),
        (Spec(method="mtp", k=2, options={"speculative_num_steps": 2}), {}, "Keep one"),
    ],
)
def test_a_mistake_is_named(started, spec, options, message):
    with pytest.raises(UsageError, match=message):
        started(spec, **options)


def test_a_missing_method_is_named(started, sglang, monkeypatch):
    monkeypatch.delattr(sglang.Engine, "get_server_info")
    with pytest.raises(UsageError, match=r"does not fit SGLang 1.0.1: .*Engine.get_server_info"):
        started(None)


def test_a_renamed_counter_is_named(started, monkeypatch):
    monkeypatch.setattr("sglang.srt.entrypoints.engine._COUNTERS", ("a", "b", "c"))
    with pytest.raises(UsageError, match="no field 'spec_num_correct_drafts'"):
        started(NGRAM).generate([REQUEST])


@pytest.mark.parametrize(
    ("frame", "cause", "kind"),
    [
        ("scheduler = Scheduler(args)", "NotImplementedError: no trees here", "refused"),
        ("scheduler = Scheduler(args)", "RuntimeError: illegal memory access", "crash"),
        ("scheduler.run_event_loop()", "NotImplementedError: no trees here", "crash"),
    ],
)
def test_the_log_says_why_a_scheduler_killed_its_parent(frame, cause, kind):
    killed = Failure(
        kind="crash", message="the engine's process was killed by SIGKILL (often: out of memory)"
    )
    explained = failures.explain(killed, f"Traceback (most recent call last):\n    {frame}\n{cause}\n")
    assert (explained.kind, explained.message) == (kind, cause)
