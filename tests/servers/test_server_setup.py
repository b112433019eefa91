import pytest

from specparity import UsageError
from specparity.backends import Failure, Spec
from specparity.backends.redaction import is_secret, shown_command
from specparity.backends.vllm import cpu
from specparity.backends.vllm.counters import total_counters
from specparity.backends.vllm.failures import explain
from specparity.backends.vllm.speculation import speculative_config
from specparity.config import make_config
from specparity.specs import parse_spec

LINE = """A=1 vllm serve M --dtype half -sc '{"method": "ngram", "num_speculative_tokens": 2}'"""


def test_a_launch_line_gives_the_setup_and_the_spec():
    config = make_config(backend="vllm", launch=LINE, env={"B": "2"})
    setup = config.setup
    assert (setup.backend, setup.model, setup.dtype, setup.env) == (
        "openai",
        "M",
        "half",
        {"A": "1", "B": "2"},
    )
    assert setup.options == {"async_scheduling": False}, "ngram turns it off, so the plain twin must too"
    assert list(config.specs.values()) == [Spec(method="ngram", options={"num_speculative_tokens": 2})]


def test_a_spec_replaces_the_scripts_own():
    config = make_config(launch=LINE, specs=["eagle:model=H"])
    assert (list(config.specs), config.setup.options) == (["eagle:model=H"], {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "openai"}, "--spec-url"),
        ({"plain_url": "http://127.0.0.1:1"}, "--spec-url"),
        ({"spec_url": "ftp://127.0.0.1"}, "not a server's address"),
        ({"spec_url": "http://127.0.0.1:port"}, "not a server's address"),
        ({"spec_url": "http://me:pw@127.0.0.1"}, "no password"),
        ({"spec_url": "http://127.0.0.1/sk-A0123456789abcdefgh/v1"}, "no password"),
        ({"spec_url": "127.0.0.1:1", "specs": ["ngram"]}, "is fixed"),
        ({"spec_url": "127.0.0.1:1", "backend": "transformers"}, "Leave out --backend"),
        ({"spec_url": "127.0.0.1:1", "launch": LINE}, "Leave out --plain-url"),
        ({"launch": "vllm serve M"}, "has no speculation"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UsageError, match=message):
        make_config(**arguments)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("PGPASSWORD", "x", True),
        ("HEADERS", "Authorization=Bearer x", True),
        ("HF_ENDPOINT", "https://x@host", True),
        ("extra", {"s3": {"secret_access_key": 1}}, True),
        ("max_num_batched_tokens", 8, False),
        ("tokenizer", "org/name", False),
    ],
)
def test_secrets_are_known_by_name_or_value(name, value, secret):
    assert is_secret(name, value) is secret


def test_secrets_leave_a_command_line():
    line = (
        "HF_TOKEN='a b' vllm serve M --enforce-eager --api-key c1 c2 --hf-token=d --max-num-batched-tokens 8"
    )
    expected = 'HF_TOKEN="$HF_TOKEN" vllm serve M --enforce-eager --api-key hidden --hf-token=hidden'
    assert shown_command(line) == f"{expected} --max-num-batched-tokens 8"
    assert shown_command("llama-server -hft e -c 8") == "llama-server --hf-token hidden -c 8"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ngram:k=2", {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 3}),
        ("ngram:k=2,prompt_lookup_max=6", {"method": "ngram", "prompt_lookup_max": 6}),
        ("draft:model=D,k=2", {"method": "draft_model", "model": "D"}),
        ("dflash:model=D,k=2,x=1", {"method": "dflash", "model": "D", "x": 1}),
        ('{"method": "ngram", "num_speculative_tokens": 2}', {"method": "ngram"}),
        ('{"model": "D", "num_speculative_tokens": 2}', {"model": "D"}),
    ],
)
def test_specs_become_vllms_config(spec, expected):
    assert speculative_config(parse_spec(spec)) == expected | {"num_speculative_tokens": 2}


def test_counters_add_up_over_a_servers_engines():
    one_engine = [
        ("vllm:spec_decode_num_drafts_total", 0, 4),
        ("vllm:spec_decode_num_drafts_created", 0, 1.7e9),
        ("vllm:spec_decode_num_draft_tokens_total", 0, 8),
        ("vllm:spec_decode_num_accepted_tokens_total", 0, 5),
        ("vllm:spec_decode_num_accepted_tokens_per_pos_total", 1, 2),
        ("vllm:spec_decode_num_accepted_tokens_per_pos_total", 0, 3),
    ]
    counters = total_counters(one_engine * 2)
    assert (counters.drafts, counters.drafted, counters.accepted) == (8, 16, 10)
    assert counters.accepted_per_position == (6, 4)
    assert total_counters([("vllm:num_requests_running", 0, 1)]) is None


@pytest.mark.parametrize(
    ("files", "environ", "is_cpu"),
    [
        (["vllm/_C.abi3.so"], {}, False),
        (["vllm/_C.abi3.so", "vllm_ascend-0.25.dist-info"], {}, False),
        (["vllm/_C_AVX2.abi3.so"], {}, True),
        (["vllm-0.32.0+cpu.dist-info"], {}, True),
        ([], {"VLLM_TARGET_DEVICE": "cpu"}, True),
    ],
)
def test_only_a_cpu_build_gets_cpu_settings(tmp_path, files, environ, is_cpu):
    (tmp_path / "vllm").mkdir()
    for name in files:
        (tmp_path / name).touch()
    added = cpu.default_variables(tmp_path / "vllm", environ | {"VLLM_CPU_KVCACHE_SPACE": "9"})
    assert ("TORCHDYNAMO_DISABLE" in added, "VLLM_CPU_KVCACHE_SPACE" in added) == (is_cpu, False)


@pytest.mark.parametrize(
    ("cause", "kind", "message"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "crash", "out of memory (torch.OutOfMemoryError"),
        ("NotImplementedError: no MTP here", "refused", "NotImplementedError: no MTP here"),
        ("KeyError: 'fc.weight'", "crash", "KeyError: 'fc.weight'"),
    ],
)
def test_the_cause_is_found_in_another_processs_log(cause, kind, message):
    pointer = "RuntimeError: Engine core initialization failed. See root cause above."
    log = f"\x1b[0;36m(EngineCore pid=7)\x1b[0;0m ERROR 01-02 03:04:05 [core.py:9] {cause}\n{pointer}\n"
    failure = explain(Failure(kind="crash", message=pointer, log="Traceback (most recent call last):"), log)
    assert (failure.kind, failure.message[: len(message)], failure.log) == (kind, message, cause)
