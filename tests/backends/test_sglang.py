"""What the sglang adapter does without its engine. The rest is in tests/on_sglang."""

import pytest

from specparity.backends import Failure, Request, Setup, Spec, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.sglang import failures
from specparity.backends.sglang.bodies import generate_body
from specparity.backends.sglang.results import read_output
from specparity.backends.sglang.settings import cast_dtype, engine_arguments, speculation_arguments
from specparity.specs import draft_length

REQUEST = Request(prompt_ids=(10, 11, 12), max_tokens=12)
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


@pytest.mark.parametrize("options", [{"speculative_num_steps": 2}, {"speculative_num_draft_tokens": 3}])
def test_sglangs_own_sizes_give_k(options):
    assert draft_length(Spec(options=options)) == 2


@pytest.mark.parametrize(
    ("options", "variables", "tokens"),
    [
        ({}, {}, None),
        ({}, {"SGLANG_USE_CPU_ENGINE": "1"}, 8192),
        ({"device": "cpu", "max_total_tokens": 64}, {}, 64),
        ({"device": "cpu", "mem_fraction_static": 0.5}, {}, None),
    ],
)
def test_the_cache_is_bounded_on_a_cpu_unless_the_user_has_sized_it(options, variables, tokens):
    arguments = engine_arguments(Setup(backend="sglang", model="m", options=options), "1.0.1", variables)
    assert arguments.get("max_total_tokens") == tokens


def test_samples_without_a_seed_get_different_ones():
    hot = Request(prompt_ids=(1,), max_tokens=1, temperature=1)
    assert len({generate_body(hot)["sampling_params"]["sampling_seed"] for _ in range(3)}) == 3


def reply(**meta):
    meta |= {"finish_reason": {"type": "stop"}, "completion_tokens": 1, "spec_verify_ct": 3}
    return [{"text": "a", "output_ids": [5], "meta_info": meta}]


def test_the_counters_of_release_0_5_are_read():
    old = reply(spec_draft_token_num=9, spec_accept_token_num=4, spec_accept_histogram=[1, 0, 2])
    counters = read_output(REQUEST, old, {}).counters
    assert (counters.drafted, counters.accepted, counters.accepted_per_position) == (9, 4, (2, 2))


def test_a_renamed_counter_is_named():
    with pytest.raises(UsageError, match="no field 'spec_num_correct_drafts'"):
        read_output(REQUEST, reply(), {})


def test_a_budget_that_the_engine_lowers_is_no_truncation():
    lowered = [{"meta_info": {"finish_reason": {"type": "length", "length": 7}}}]
    with pytest.raises(EngineError, match="lowers max_new_tokens to 7") as raised:
        read_output(REQUEST, lowered, {})
    assert raised.value.failure.kind == "refused"


def test_an_abort_is_not_an_output():
    ending = {"type": "abort", "message": "retracted", "status_code": None}
    with pytest.raises(EngineError, match="aborts the request: retracted"):
        read_output(REQUEST, [{"text": "a", "output_ids": [5], "meta_info": {"finish_reason": ending}}], {})


@pytest.mark.parametrize(("release", "overlaps"), [("0.5.9", False), ("0.5.23", True), ("1.0.1.post1", True)])
def test_scheduling_overlaps_where_speculation_does(release, overlaps):
    assert (
        engine_arguments(Setup(backend="sglang", model="m"), release, {})["disable_overlap_schedule"]
        != overlaps
    )


def test_a_float32_checkpoint_is_reported_as_what_it_is_cast_to():
    configs = [{"dtype": "float32"}, {"model_type": "gemma2"}, {"torch_dtype": "bfloat16"}]
    assert list(map(cast_dtype, configs)) == ["float16", "bfloat16", "bfloat16"]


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
