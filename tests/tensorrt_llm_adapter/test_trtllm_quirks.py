"""Each way in which the engine could give a false result."""

from dataclasses import replace

import pytest

from specparity.backends import RefusedError, Request, Spec, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.tensorrt_llm import limits
from specparity.backends.tensorrt_llm.speculation import make_config, translate
from support.trtllm import RELEASES, REPEATS

pytestmark = pytest.mark.engine

NGRAM = Spec(method="ngram")
each_release = pytest.mark.parametrize("name", RELEASES)


def ask(backend, **fields):
    request = Request(prompt_ids=tuple(backend.encode(REPEATS, {})), max_tokens=12, ignore_eos=True)
    return replace(request, **fields)


def answer(backend, **fields):
    return backend.generate([ask(backend, **fields)])[0]


@each_release
@pytest.mark.parametrize("method", ["draft", "eagle3"])
def test_a_perfect_drafter_changes_nothing_and_is_counted(release, adapter, tiny_llama, name, method):
    release(name)
    output = answer(adapter(Spec(method=method, model=tiny_llama, k=2)), max_tokens=10)
    assert output.token_ids == answer(adapter(None), max_tokens=10).token_ids
    assert (output.counters.drafted, output.counters.accepted, output.counters.drafts) == (6, 6, 3)


@each_release
def test_specs_get_the_names_of_the_release(release, adapter, edited, name):
    release(name)
    eagle = make_config(translate(Spec(method="eagle3", model="head")))
    assert type(eagle).__name__ == ("Eagle3DecodingConfig" if name == "dev" else "EagleDecodingConfig")
    ngram = make_config(translate(NGRAM))
    assert (ngram.max_draft_len, ngram.max_matching_ngram_size, ngram.is_public_pool) == (4, 3, False)
    mtp = adapter(Spec(method="mtp", k=3), model=edited("config.json", num_nextn_predict_layers=1))
    assert mtp._llm.args.speculative_config.max_draft_len == 3


@each_release
@pytest.mark.parametrize("kind", ["DraftTarget", "Draft_Target"])
@pytest.mark.parametrize("key", ["speculative_model", "speculative_model_dir"])
def test_a_pasted_config_of_any_release_is_taken(release, name, kind, key):
    release(name)
    pasted = {"speculative_config": {"decoding_type": kind, "max_draft_len": 7, key: "drafter"}}
    config = make_config(translate(Spec(options=pasted)))
    assert (type(config).__name__, config.max_draft_len, config.drafter) == (
        "DraftTargetDecodingConfig", 7, "drafter",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (Spec(method="ngarm"), "Did you mean 'ngram'"),
        (Spec(method="draft"), "needs a drafter"),
        (Spec(method="ngram", options={"is_public_pol": True}), "Did you mean 'is_public_pool'"),
        (Spec(method="ngram", k=2, options={"max_draft_len": 3}), "Keep one"),
        (Spec(options={"max_draft_len": 3}), "decoding_type"),
        (Spec(options={"decoding_type": "NGram", "max_draft_len": 0}), "must be > 0"),
    ],
)
def test_a_mistake_in_a_spec_is_named(release, adapter, spec, words):
    release("dev")
    with pytest.raises(UsageError, match=words):
        adapter().check_spec(spec)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_batch_sise": 2}, "Did you mean 'max_batch_size'"),
        ({"speculative_config": {}}, "--spec"),
        ({"kv_cache_config": {"reuse": True}}, "kv_cache_config: .*reuse"),
        ({"max_seq_len": "long"}, "whole number"),
    ],
)
def test_a_mistake_in_the_engine_options_is_named(release, adapter, options, words):
    release("dev")
    with pytest.raises(UsageError, match=words):
        adapter(**options)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (Spec(method="sa"), "has no method 'sa'"),
        (Spec(method="medusa"), "does not support backend"),
        (Spec(method="eagle", model="head"), "EAGLE-3 heads only"),
        (Spec(method="mtp"), "no MTP layers"),
        (Spec(method="mtp", model="m", options={"use_relaxed_acceptance_for_thinking": True}), "by design"),
    ],
)
def test_what_cannot_run_is_refused_and_no_crash(release, adapter, spec, words):
    release("1.2")
    with pytest.raises(RefusedError, match=words):
        adapter(spec)


def test_a_crash_at_the_start_is_told_by_its_cause(release, adapter, edited):
    release("dev")
    with pytest.raises(EngineError, match="AttributeError: num_nextn_predict_layers"):
        adapter(Spec(method="mtp"), model=edited("config.json", mtp_layers=1))


@each_release
@pytest.mark.parametrize(
    "fields",
    [{"min_tokens": 4}, {"options": {"logprobs": 1}}, {"options": {"repetition_penalty": 1.5}}],
    ids=str,
)
def test_a_one_model_engine_refuses_alone_what_it_would_ignore(release, adapter, tiny_llama, name, fields):
    release(name)
    backend = adapter(Spec(method="eagle3", model=tiny_llama))
    refused, neighbour = backend.generate([ask(backend, **fields), ask(backend, max_tokens=2)])
    assert (refused.kind, len(neighbour.token_ids)) == ("refused", 2)


@pytest.mark.parametrize(
    ("name", "method", "options", "advice"),
    [
        ("1.0", "draft", {}, "ignore the temperature"),
        ("1.2", "eagle3", {}, "allow_advanced_sampling"),
        ("1.2", "eagle3", {"allow_advanced_sampling": True}, None),
        ("1.2", "draft", {}, None),
        ("dev", "eagle3", {}, None),
    ],
)
def test_a_temperature_is_heeded_or_refused(release, adapter, tiny_llama, name, method, options, advice):
    release(name)
    backend = adapter(Spec(method=method, model=tiny_llama, k=1, options=options))
    first, second = backend.generate([ask(backend, temperature=2.0, max_tokens=6)] * 2)
    assert advice in first.message if advice else first.token_ids != second.token_ids


@each_release
def test_a_penalty_is_heeded_or_refused(release, adapter, name):
    release(name)
    backend = adapter(NGRAM)
    output = answer(backend, options={"repetition_penalty": 0.01})
    assert output.token_ids != answer(backend).token_ids if name == "dev" else output.kind == "refused"


@each_release
def test_stops_hold_while_the_eos_is_ignored(release, adapter, name):
    release(name)
    backend = adapter(None)
    said = answer(backend).token_ids
    assert answer(backend, stop_token_ids=said[2:3]).token_ids == said[: said.index(said[2]) + 1]
    assert answer(backend, stop=(backend._checkpoint.decode(said[1:3]),)).token_ids == said[:3]


@each_release
def test_every_eos_stops_it_unless_ignored(release, adapter, edited, name):
    release(name)
    said = answer(adapter(None)).token_ids
    backend = adapter(None, model=edited("generation_config.json", eos_token_id=[2, said[3]]))
    assert answer(backend, ignore_eos=False).token_ids == said[: said.index(said[3]) + 1]
    assert answer(backend).token_ids == said


@each_release
@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_that_is_spelt_otherwise_ends_both_sides_alike(release, adapter, tiny_llama, name, stream):
    release(name)
    plain = adapter(None)
    pieces = answer(plain, max_tokens=32).pieces
    # Half of a token's text, first met in that token.
    at = next(n for n, piece in enumerate(pieces) if len(piece) == 2 and piece[1] not in "".join(pieces[:n]))
    for backend in (plain, adapter(Spec(method="draft", model=tiny_llama))):
        output = answer(backend, max_tokens=32, stop=(pieces[at][1],), stream=stream)
        assert (output.pieces, output.finish_reason) == (pieces[: at + 1], "stop")


def test_a_real_overrun_is_not_trimmed_away(release, adapter, tiny_llama):
    release("dev", fault="stop-string-at-block-end")
    said = answer(adapter(None)).token_ids
    backend = adapter(Spec(method="draft", model=tiny_llama))
    stop = backend._checkpoint.decode(said[1:3])
    assert answer(backend, stop=(stop,)).token_ids[:4] == said[:4]


def test_a_fault_in_a_forward_pass_is_no_refusal(release, adapter, tiny_llama):
    engine = release("dev", fault="dies")
    with pytest.raises(engine.llmapi.RequestError, match="illegal memory access"):
        answer(adapter(Spec(method="draft", model=tiny_llama)))


@pytest.mark.parametrize("name", ["1.0", "1.2"])
def test_reused_blocks_never_shift_the_scores(release, adapter, name):
    release(name)
    backend = adapter(None, kv_cache_config={"enable_block_reuse": True})
    said = answer(backend).token_ids
    if name == "1.0":
        with pytest.raises(RefusedError, match="reuses cache blocks"):
            backend.score(ask(backend), said)
    else:
        assert [score.top[0].token_id for score in backend.score(ask(backend), said)] == list(said)


def test_raw_logits_do_not_judge_a_penalty(release, adapter):
    release("dev")
    backend = adapter(None)
    assert backend.follow(ask(backend, options={"repetition_penalty": 2}), [5, 6]) is None


def test_the_overlap_scheduler_is_off_on_both_sides_or_on_neither(release, adapter, tiny_llama):
    release("1.2")
    assert not adapter(None)._llm.args.disable_overlap_scheduler
    backend, eagle = adapter(), Spec(method="eagle3", model=tiny_llama)
    assert backend.pins([eagle]) == {}
    assert backend.pins([eagle, NGRAM]) == {"disable_overlap_scheduler": True}


@each_release
def test_blocks_are_reused_wherever_scoring_allows(release, adapter, name):
    release(name)
    off = {"kv_cache_config": {"enable_block_reuse": False}}
    assert adapter().pins([]) == (off if name == "1.0" else {})
    assert adapter(None)._llm.args.kv_cache_config.enable_block_reuse


def test_mtp_layers_that_only_the_weights_show(release, adapter, edited):
    release("dev")
    model = edited("model.safetensors.index.json", weight_map={"mtp.fc.weight": "model.safetensors"})
    limits.refuse_spec(spec := Spec(method="mtp"), translate(spec), adapter(model=model)._checkpoint)
    with pytest.raises(RefusedError, match="no MTP layers"):
        limits.refuse_spec(spec, translate(spec), adapter()._checkpoint)


def test_a_prompt_whose_logits_might_not_fit_is_scored_by_decoding(release, adapter, monkeypatch):
    release("dev")
    backend = adapter(None)
    said = answer(backend).token_ids
    monkeypatch.setattr("specparity.backends.tensorrt_llm.settings.MOST_LOGITS", 100)
    with pytest.raises(RefusedError, match="might not fit"):
        backend.score(ask(backend), said)
    assert [score.regret for score in backend.follow(ask(backend), said)] == [0] * len(said)


def test_a_quantised_checkpoint_gets_the_wider_limits(release, adapter, edited):
    release("dev")
    model = edited("hf_quant_config.json", quantization={"quant_algo": "FP8"})
    assert adapter(model=model).start(None).dtype == "quantised"


def test_a_finer_dtype_than_the_checkpoints_is_not_believed(release, adapter, edited):
    release("dev")
    assert (
        adapter(model=edited("config.json", dtype="bfloat16"), dtype="float32").start(None).dtype
        == "bfloat16"
    )


@pytest.mark.parametrize(
    "missing", ["LLM.generate_async", "KvCacheConfig", "NGramDecodingConfig", "CompletionOutput.text_diff"]
)
def test_a_moved_api_is_named(release, adapter, missing):
    release("dev", without=missing)
    with pytest.raises(UsageError, match=rf"TensorRT-LLM 1\.4\.0rc4: .*{missing.rpartition('.')[2]}"):
        answer(adapter(NGRAM), stream=True)


def test_the_script_keeps_the_stops_while_the_eos_is_ignored(release, adapter):
    release("dev")
    backend = adapter(None)
    said = answer(backend).token_ids
    request = ask(backend, stop=(backend._checkpoint.decode(said[1:3]),))
    script = {"__name__": __name__}
    exec(backend.reproducer(backend.setup, backend.describe(), NGRAM, [[request]]), script)
    (output,) = script["generate"](script["start"](True), script["WAVES"][0])
    assert output["ids"] == list(said[:3])
