"""The stage and the layer of a finding, on the reference decoder and on real transformers."""

import pytest

import specparity
from specparity.backends import Request, Setup, Spec
from specparity.backends.engine import Engine
from specparity.judging.stages import Stage, locate_by_traceback

pytestmark = pytest.mark.engine

PROMPT = [*range(70, 82)]
CASE = {"id": "bare", "prompt_ids": PROMPT, "max_tokens": 40, "ignore_eos": True}
PENALISED = CASE | {"id": "penalised", "options": {"logit_bias": {"99": 4, "100": 4}, "frequency_penalty": 1}}
FAULTS = {
    "rollback-one-short": ("rollback", "after a rejection, the cache holds"),
    "position-after-rejection": ("rollback", "is fed at position"),
    "window-ignored": ("verification", "its cache is right"),
    "bias-on-first-only": ("logits_processing", "right without logit_bias, frequency_penalty"),
    "first-always-accepted": ("acceptance", "its own logprobs favour"),
    "bonus-dropped": ("output", "the model goes on from"),
}


@pytest.fixture(scope="module")
def findings(tiny_llama):
    report = specparity.run(
        backend="reference",
        model=tiny_llama,
        specs=[f"draft:error_rate=0.3,fault={name}" for name in FAULTS],
        engine={"sliding_window": 24},
        cases=[CASE, PENALISED],
    )
    return {finding.spec.partition("fault=")[2]: finding for finding in report.findings[::-1]}


@pytest.mark.xdist_group("locating")
class TestPlantedFaults:
    @pytest.mark.parametrize("fault", FAULTS)
    def test_the_stage_comes_with_its_evidence(self, findings, fault):
        stage, evidence = FAULTS[fault]
        assert findings[fault].to_dict()["stage"] == stage
        assert evidence in findings[fault].where

    def test_a_layer_is_named_only_where_states_differ(self, findings):
        layers = {fault: finding.to_dict()["layer"] for fault, finding in findings.items() if finding.layer}
        assert layers == {"window-ignored": {"index": 0, "module": "LlamaAttention"}}


@pytest.mark.long
def test_shrink_names_the_layer_whose_cache_is_stale(tiny_llama):
    spec = "draft:error_rate=0.3,fault=stale-last-layer"
    report = specparity.shrink(
        backend="reference", model=tiny_llama, specs=[spec], cases=[CASE | {"max_tokens": 200}]
    )
    assert {(finding.stage, finding.layer.index) for finding in report.findings} == {("rollback", 3)}


@pytest.mark.parametrize(
    ("model", "module"),
    [("tiny:mamba", "MambaMixer"), pytest.param("tiny:jamba", "JambaMambaMixer", marks=pytest.mark.long)],
)
def test_a_lost_recurrent_state_is_traced_to_a_recurrent_layer(model, module):
    (finding,) = specparity.run(model=model, specs=["draft"], cases=[CASE]).findings
    assert (finding.stage, finding.layer.module) == ("verification", module)


@pytest.mark.long
def test_a_healthy_run_has_no_difference(tiny_llama, python):
    # Early exit drafts with the target itself, whose passes must not count.
    spec = Spec(method="ngram" if python else "early_exit")
    request = Request(prompt_ids=(*PROMPT, *PROMPT), max_tokens=24, ignore_eos=True)
    with Engine(Setup(backend="transformers", model=tiny_llama, python=python and str(python))) as engine:
        engine.start(spec)
        (output,) = engine.generate([request])
        trace = engine.trace([request], 0, output.token_ids[:20])
    assert (trace.token_ids, trace.difference) == (output.token_ids, None)
    assert output.counters.drafted > output.counters.accepted


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "stage"), [("rollback-one-short", "rollback"), ("positions-clamped", "verification")]
)
def test_other_drafters_tell_the_stage_where_the_model_cannot_be_seen_into(monkeypatch, fault, stage):
    monkeypatch.setattr(Engine, "trace", lambda *_: None)
    case = CASE | {"prompt_ids": [*range(70, 190)], "max_tokens": 64}
    spec = f"draft:error_rate=0.3,fault={fault}"
    (finding,) = specparity.shrink(
        backend="reference", model="tiny:llama", specs=[spec], cases=[case]
    ).findings
    assert (finding.stage, finding.layer) == (stage, None)
    assert "always wrong" in finding.where


def traceback(*frames):
    lines = (f'  File "/env/engine/{file}", line 1, in {name}\n    {code}\n' for file, name, code in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}IndexError: out of range"


@pytest.mark.parametrize(
    ("frames", "stage"),
    [
        ([("core.py", "step", "f()"), ("cache.py", "crop", "x[n]")], Stage.ROLLBACK),
        ([("runner.py", "propose", "f()"), ("cache.py", "crop", "x[n]")], Stage.DRAFTING),
        ([("runner.py", "sample", "f()"), ("ops.py", "apply_penalties", "x[n]")], Stage.LOGITS_PROCESSING),
        ([("core.py", "step", "streamer.put(x)")], Stage.OUTPUT),
        ([("core.py", "step", "x[n]")], None),
        ([], None),
    ],
)
def test_a_crash_is_placed_by_its_frames(frames, stage):
    assert locate_by_traceback(traceback(*frames)).stage is stage


def test_tensors_that_do_not_fit_are_not_blamed_on_the_model_that_notices():
    log = traceback(("core.py", "step", "f()"), ("modeling_llama.py", "forward", "q * cos"))
    assert locate_by_traceback(log).stage is Stage.VERIFICATION
    assert locate_by_traceback(f"{log} at dimension 2").stage is None


@pytest.mark.long
def test_wrong_logprobs_of_right_states_are_the_output_s(tiny_llama):
    spec = "draft:error_rate=0.3,fault=logprobs-of-first-row"
    report = specparity.run(
        backend="reference", model=tiny_llama, specs=[spec], cases=[CASE | {"logprobs": 2}]
    )
    assert [(finding.kind, finding.stage) for finding in report.findings] == [("logprob_drift", "output")]
