import sys
import types

import pytest

from specparity.backends import RefusedError, UsageError
from specparity.backends.surface import Surface
from specparity.backends.vllm import cpu
from specparity.backends.vllm.failures import declines
from specparity.backends.vllm.settings import refuse_if_invalid

SURFACE = Surface("Acme", "acme", checked="2.0")
ENGINE = """
__version__ = "3.0"

class Engine:
    def generate(self, prompt):
        return prompt.tokens
"""


@pytest.fixture
def acme(monkeypatch):
    module = types.ModuleType("acme")
    exec(ENGINE, vars(module))
    monkeypatch.setitem(sys.modules, "acme", module)
    return module


@SURFACE.guard
class Adapter:
    def call(self, function):
        return function()


def test_all_that_is_missing_is_listed(acme):
    SURFACE.require("acme:Engine.generate(prompt)")
    with pytest.raises(UsageError) as raised:
        SURFACE.require("acme:Engine.generate(prompt, seed)", "acme:Engine.stop", "acme.types:Params")
    for words in (
        "Acme 3.0",
        "argument 'seed' of acme.Engine.generate",
        "acme.Engine.stop",
        "module acme.types",
    ):
        assert words in str(raised.value)


def test_a_misfit_in_the_adapter_is_no_crash(acme):
    calls = {
        "outputs": lambda: acme.Engine().outputs,
        "seed": lambda: acme.Engine().generate("a", seed=1),
        "drafted": lambda: {}["drafted"],
    }
    for name, call in calls.items():
        with pytest.raises(UsageError, match=name):
            Adapter().call(call)


def test_the_same_error_inside_the_engine_is_a_crash(acme):
    with pytest.raises(AttributeError):
        Adapter().call(lambda: acme.Engine().generate(None))


def test_a_vllm_without_the_adapters_names_is_not_judged(tmp_path, monkeypatch):
    from specparity.backends import Setup
    from specparity.backends.vllm import adapter

    (tmp_path / "vllm.py").write_text("__version__ = '9.0'\nclass LLM: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "vllm", raising=False)
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    monkeypatch.setattr(adapter, "Checkpoint", lambda *_: types.SimpleNamespace(read_json=lambda _: {}))
    try:
        with pytest.raises(UsageError, match=r"vLLM 9\.0: it has no vllm\.LLM\.reset_prefix_cache"):
            adapter.VllmBackend(Setup(backend="vllm", model="m")).describe()
    finally:
        sys.modules.pop("vllm", None)


def test_ascend_is_no_cpu_and_spawns_its_engine(tmp_path):
    for name in ("vllm", "vllm-0.23.0+cpu.dist-info", "vllm_ascend"):
        (tmp_path / name).mkdir()
    variables = cpu.default_variables(tmp_path / "vllm", {})
    assert (variables["VLLM_WORKER_MULTIPROC_METHOD"], "VLLM_TARGET_DEVICE" in variables) == ("spawn", False)
    assert declines("ValueError: Unknown speculative decoding method: mlp_speculator")


def test_ascend_s_lossy_verification_is_refused_and_not_failed():
    config = {"additional_config": {"rejection_sampler_config": {"enable_block_verify": True}}}
    with pytest.raises(RefusedError, match="enable_block_verify changes the output by design"):
        refuse_if_invalid(config, {"method": "mtp"})
