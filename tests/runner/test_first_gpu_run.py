"""What only an accelerator would show, from the engines' own errors and the sizes of real cards."""

from types import SimpleNamespace

import pytest

import specparity
from specparity.backends import Failure, UsageError
from specparity.backends.checkpoint import dtype_for_noise, load_options
from specparity.backends.shortages import shortage_at_start
from specparity.backends.vllm import failures
from specparity.backends.vllm.sizing import GIB, Needs
from specparity.backends.vllm.standalone import short_steps


def failure(error, path="engine/model.py", function="load", kind="crash"):
    log = f'Traceback (most recent call last):\n  File "/site/{path}", line 7, in {function}\n{error}\n'
    return Failure(kind=kind, message=error, log=log)


@pytest.mark.parametrize(
    ("failed", "shortage"),
    [
        (failure("RuntimeError: Executor creation failed due to insufficient GPU memory."), "memory"),
        (failure("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."), "memory"),
        (failure("ValueError: Loaded weights leave no GPU memory for the KV cache under 0.8"), "memory"),
        (failure("RuntimeError: Not enough GPU memory for hybrid state cache."), "memory"),
        (failure("ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (345)."), "memory"),
        (failure("RuntimeError: Insufficient VRAM for model and cache"), "memory"),
        (failure("AssertionError: Error in memory profiling."), "memory"),
        (failure("ValueError: reworded", function="_auto_fit_max_model_len"), "memory"),
        (failure("torch.OutOfMemoryError: reworded"), "memory"),
        (failure("TypeError: a bug there", function="determine_available_memory"), None),
        (failure("RuntimeError: CUDA error: an illegal memory access was encountered"), None),
        (failure("KeyError: 'fc.weight'"), None),
        (failure("RuntimeError: reworded", path="huggingface_hub/file_download.py"), "download"),
        (failure("httpx.ReadTimeout: timed out"), "download"),
        (failure("huggingface_hub.errors.GatedRepoError: 403"), "download"),
        (failure("OSError: [Errno 98] Address already in use"), "machine"),
        (failure("ModuleNotFoundError: No module named 'flashinfer'"), "machine"),
        (failure("ModuleNotFoundError: No module named 'vllm.v1.moved'"), None),
        (failure("No module named 'arctic_inference'", kind="refused"), None),
    ],
    ids=lambda value: getattr(value, "message", value),
)
def test_a_failed_start_is_the_machines_or_the_engines(failed, shortage):
    assert shortage_at_start(failed) == shortage


def test_a_cache_that_is_too_small_is_no_refusal_though_it_names_the_model_length():
    error = "ValueError: the estimated maximum model length is 900"
    log = failure(error, function="_check_enough_kv_cache_memory").log
    pointer = Failure(kind="crash", message="Engine core initialization failed. See root cause above.")
    explained = failures.explain(pointer, "".join(f"(EngineCore pid=7) {x}\n" for x in log.splitlines()))
    assert (explained.kind, shortage_at_start(explained)) == ("crash", "memory")


def run(error):
    spec = {"method": "ngram", "start_error": error}
    return specparity.run(
        backend="scripted", model="m", specs=[spec], cases=[{"prompt": "a", "max_tokens": 4}]
    )


def test_a_start_without_memory_gets_no_verdict_and_another_is_a_crash():
    with pytest.raises(UsageError, match="does not fit in memory"):
        run("Not enough memory.")
    assert [finding.kind for finding in run("shape mismatch").findings] == ["crash"]


def llama_8b(memory):
    return Needs(memory=memory * GIB, devices=1, weights=15 * GIB, cache_per_token=2**17, context=2**17)


def test_sizes_change_only_as_far_as_the_card_demands():
    assert llama_8b(22).arguments(256) == {"max_model_len": 9216, "max_num_seqs": 64}
    assert llama_8b(79).arguments(1024) == {"max_num_seqs": 288}
    assert (llama_8b(22).fits_in_float32, llama_8b(79).fits_in_float32) == (False, True)
    small = Needs(memory=22 * GIB, devices=1, weights=GIB // 4, cache_per_token=23040, context=8192)
    assert small.arguments(256) == {"gpu_memory_utilization": 0.4}


def llm(scheduler, chunked=True):
    config = SimpleNamespace(
        model_config=SimpleNamespace(get_vocab_size=lambda: 2**17),
        cache_config=SimpleNamespace(block_size=16),
        scheduler_config=SimpleNamespace(enable_chunked_prefill=chunked, max_num_batched_tokens=8192),
        use_v2_model_runner=False,
    )
    client = SimpleNamespace(engine_core=SimpleNamespace(scheduler=scheduler))
    return SimpleNamespace(llm_engine=SimpleNamespace(vllm_config=config, engine_core=client))


def test_a_long_prompt_is_scored_in_short_steps_or_not_at_all():
    scheduler = SimpleNamespace(max_num_scheduled_tokens=8192)
    with short_steps(llm(scheduler), 8448) as fits:
        assert (fits, scheduler.max_num_scheduled_tokens) == (True, 512)
    assert scheduler.max_num_scheduled_tokens == 8192
    for engine in (llm(None), llm(scheduler, chunked=False)):
        with short_steps(engine, 8448) as long_fits, short_steps(engine, 300) as short_fits:
            assert (long_fits, short_fits) == (False, True)


def test_a_quantised_model_never_gets_the_tighter_limits():
    dtypes = [dtype_for_noise(dtype, quantised=True) for dtype in ("float16", "float32", "bfloat16")]
    assert dtypes == ["quantised", "quantised", "bfloat16"]


def test_vllms_name_for_the_token_reaches_our_own_reading():
    assert load_options({"hf_token": "key"})["token"] == "key"
