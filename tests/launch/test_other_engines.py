from pathlib import Path

import pytest

from specparity.backends import UsageError
from specparity.backends.llama_cpp.speculation import speculation_options
from specparity.backends.sglang.settings import speculation_arguments
from specparity.config import make_config


def launched(line):
    config = make_config(launch=line)
    (spec,) = config.specs.values()
    return config.setup, spec


@pytest.mark.parametrize(
    ("flags", "drafter", "expected"),
    [
        ("-md d --draft 6 --draft-min 1", "d", {"type": "draft-simple", "draft_n_max": 6, "draft_n_min": 1}),
        ("--model-draft d -ngld 99 -cd 512", "d", {"draft_ngl": 99}),
        ("--spec-type draft-mtp --spec-draft-n-max 2", None, {"type": "draft-mtp", "draft_n_max": 2}),
        ("--spec-type ngram-mod --draft-max 48", None, {"type": "ngram-mod", "ngram_mod_n_max": 48}),
        ("--spec-type ngram-mod --spec-type draft-mtp", None, {"type": "ngram-mod,draft-mtp"}),
        ("--spec-default", None, {"default": True}),
    ],
)
def test_llama_servers_speculation(flags, drafter, expected):
    setup, spec = launched(f"llama-server -m m.gguf {flags}")
    assert (setup.backend, setup.model, setup.options, spec.model) == ("llama-cpp", "m.gguf", {}, drafter)
    assert speculation_options(spec) == {f"spec_{key}": value for key, value in expected.items()}


def test_llama_servers_other_flags_go_to_both_sides():
    setup, _ = launched(
        "LLAMA_ARG_N_PARALLEL=2 LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_JINJA=0 llama-server -m m -md d -c 8192 -fa "
        "-ngl 99 --no-mmap -ot a=CPU -ot b=CPU --temp 0.7 -n -1 --port 80 -a name"
    )
    assert setup.env == {}
    assert setup.options == {
        "parallel": 2,
        "ctx_size": 8192,
        "jinja": False,
        "flash_attn": "on",
        "n_gpu_layers": 99,
        "mmap": False,
        "override_tensor": "a=CPU,b=CPU",
    }


def test_llama_servers_image_and_downloads(tmp_path):
    Path("cache").mkdir()
    for name in ("org_m-GGUF_m-Q8_0.gguf", "org_m-GGUF_m-Q4_K_M.gguf"):
        Path("cache", name).touch()
    setup, spec = launched(
        "docker run -v ./cache:/c -e LLAMA_CACHE=/c -e LLAMA_ARG_MODEL_DRAFT=/c/d.gguf "
        "ghcr.io/ggml-org/llama.cpp:server-cuda -hf org/m-GGUF:q8_0"
    )
    assert (setup.model, spec.model) == (
        f"{tmp_path}/cache/org_m-GGUF_m-Q8_0.gguf",
        f"{tmp_path}/cache/d.gguf",
    )


@pytest.mark.parametrize(
    "start",
    ["python -m sglang.launch_server --model m", "sglang serve m", "sglang serve --config c.yaml"],
)
def test_sglangs_flags_become_the_engines_arguments(start):
    Path("c.yaml").write_text("model-path: m\ntp-size: 8\n")
    setup, spec = launched(
        f"{start} --tensor-parallel-size 2 --mem-frac .8 --cuda-graph-bs 4 --trust-remote-code --dtype half "
        "--port 1 --revision 12 --speculative-algo EAGLE3 --speculative-draft-model h "
        "--speculative-num-steps 3 --no-some-feature"
    )
    assert (setup.backend, setup.model, setup.dtype) == ("sglang", "m", "half")
    assert setup.serve_arguments == ("--no-some-feature",)
    assert setup.options == {
        "tp_size": 2,
        "mem_fraction_static": 0.8,
        "cuda_graph_bs": [4],
        "trust_remote_code": True,
        "revision": "12",
    }
    assert speculation_arguments(spec) == {
        "speculative_algorithm": "EAGLE3",
        "speculative_draft_model_path": "h",
        "speculative_num_steps": 3,
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("llama-server -m m --spec-draft-n-max 3", "no speculation"),
        ("llama-server --models-dir d", "names no model"),
        ("sglang serve m --speculative-num-steps 3", "no speculation"),
        ("sglang serve m --nnodes 2", "multi-node"),
    ],
)
def test_mistakes(line, cause):
    with pytest.raises(UsageError, match=cause):
        launched(line)
