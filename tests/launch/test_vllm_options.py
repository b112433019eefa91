from pathlib import Path
from typing import Any

import pytest

from specparity.launch import read_launch

EAGLE = {"method": "eagle3", "model": "org/head", "num_speculative_tokens": 3}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", None),
        ("--spec-method eagle3 --spec_model=org/head --spec-tok 3", EAGLE),
        ("""--speculative-conf '{"method":"eagle3","model":"org/head"}' --spec-tokens 3""", EAGLE),
        ("-sc.method eagle3 -sc.model=org/head -sc.num-speculative-tokens 3", EAGLE),
        ("--speculative_config.max_model_len 2K", {"max_model_len": 2048}),
        ("-sc.a.b+ x,y -sc.a.b+ z", {"a": {"b": ["x", "y", "z"]}}),
        ("""-sc '{"method":"mtp"}' -sc.method ngram -sc '{"model":"x"}'""", {"method": "ngram"}),
        (
            "--speculative-model [ngram] --num_speculative_tokens 5 --ngram-prompt-lookup-max 4",
            {"method": "ngram", "num_speculative_tokens": 5, "prompt_lookup_max": 4},
        ),
    ],
)
def test_speculation(options: str, expected: dict[str, Any] | None) -> None:
    script = read_launch(f"vllm serve m -tp 2 {options} --specialize-active-lora", {})
    assert script.speculative_config == expected
    assert script.arguments == ("-tp", "2", "--specialize-active-lora")


def test_only_our_options_are_left_out() -> None:
    script = read_launch(
        "vllm serve m --host 127.0.0.1 --port=80 --seed -1 --uds /s --dtype half --ssl_keyfile k "
        "--disable-log-stats --served_model_name a b --per-request-spec-decode-metrics summary --nnodes 1 "
        "--root-path /v1 --dtype=bfloat16 -cc.mode 3 --chat-template '- a b'",
        {},
    )
    assert script.dtype == "bfloat16"
    assert "|".join(script.arguments) == (
        "--seed|-1|--served_model_name|a|b|--nnodes|1|-cc.mode|3|--chat-template|- a b"
    )


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve m --api-key hunter2 hunter2-old",
        "export KEY=hunter2; vllm serve m --api_key=$KEY",
        'VLLM_API_KEY=hunter2 HEADER="Bearer hunter2" vllm serve m',
        'vllm serve m --api-k "$(cat hunter2)"',
        "vllm serve m --api-key $KEY $OLD_KEY",
        "docker run -e VLLM_API_KEY=hunter2 vllm/vllm-openai m",
    ],
)
def test_the_api_key_appears_nowhere(line: str) -> None:
    script = read_launch(line, {})
    assert script.arguments == ()
    assert "hunter2" not in repr(script)


def test_the_command_line_wins_over_a_config_file() -> None:
    Path("c.yaml").write_text(
        "model: other\nport: 1\ndtype: half\nseed: 1\nenable-prefix-caching: false\nheadless: false\n"
        "served-model-name: [a, b]\nspeculative_config:\n  method: mtp\n"
    )
    script = read_launch("vllm serve m --seed 2 --config c.yaml --dtype float32", {})
    assert (script.model, script.dtype, script.speculative_config) == ("m", "float32", {"method": "mtp"})
    assert (
        " ".join(script.arguments) == "--seed 1 --no-enable-prefix-caching --served-model-name a b --seed 2"
    )
