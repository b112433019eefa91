"""Through the real worker, as users reach it."""

import pytest

import specparity
from specparity.backends import Setup, Spec, UsageError
from specparity.backends.conformance import check_conformance
from specparity.backends.tensorrt_llm.search import SEARCH
from specparity.bundles.writing import write_bundles
from support.bundles import run_script
from support.trtllm import REPEATS, STAND_IN

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("_forked_workers")]

ENV = {"PYTHONPATH": STAND_IN}
PLANTED = ENV | {"STAND_IN_FAULT": "unk-replay"}
CASE = {"id": "it", "prompt": REPEATS, "max_tokens": 40, "ignore_eos": True}


def run(model, env, cases=(CASE,), **more):
    spec = {"method": "draft", "model": model, "k": 2}
    return specparity.run(backend="tensorrt-llm", model=model, specs=[spec], cases=cases, env=env, **more)


def test_the_unk_then_replay_bug_has_both_symptoms(tiny_llama):
    (finding,) = run(tiny_llama, PLANTED).findings
    assert finding.kind == "wrong_token"
    assert {"unk_token", "repetition"} <= set(finding.symptoms)


@pytest.mark.long
@pytest.mark.parametrize("name", ["1.0", "1.2", "dev"])
def test_the_adapter_conforms(tiny_llama, name):
    env = ENV | {"STAND_IN_RELEASE": name}
    setup = Setup(backend="tensorrt-llm", model=tiny_llama, env=env)
    problems = check_conformance(setup, Spec(method="draft", model=tiny_llama))
    # The first release itself does not sample as asked.
    assert [line.partition(":")[0] for line in problems] == ["samples_as_asked"] * (name == "1.0")


@pytest.mark.long
def test_a_moved_result_field_gives_no_verdict(tiny_llama):
    with pytest.raises(UsageError, match="token_ids_diff"):
        run(
            tiny_llama,
            ENV | {"STAND_IN_WITHOUT": "CompletionOutput.token_ids_diff"},
            [CASE | {"stream": True}],
        )


@pytest.mark.long
@pytest.mark.parametrize("switch", SEARCH.switches, ids=str)
def test_a_sound_engine_passes_under_each_switch(tiny_llama, switch):
    assert run(tiny_llama, ENV, engine=switch).outcome == "pass"


@pytest.mark.long
def test_the_bundles_script_shows_the_fault_until_it_is_gone(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "unk-replay")
    (finding,) = write_bundles(run(tiny_llama, ENV | {"STAND_IN_RELEASE": "1.2"}), tmp_path).findings
    there = run_script(finding.bundle, STAND_IN_RELEASE="1.2")
    assert (there.returncode, "nats below" in there.stdout) == (1, True), there.stdout
    monkeypatch.delenv("STAND_IN_FAULT")
    gone = run_script(finding.bundle, STAND_IN_RELEASE="1.2")
    assert gone.returncode == 0, gone.stdout
