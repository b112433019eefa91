import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

import specparity
from specparity.backends import Counters, Generation, Request
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.config import make_config
from specparity.judging.acceptance.speed import Timing, measure_speedup
from specparity.runner.acceptance_stats import AcceptanceStats
from specparity.runner.scenario import Job
from specparity.runner.waves import Played
from support.values import MODEL

DEAD = Counters(drafted=1348, accepted=0, drafts=674)
WEAK = Counters(drafted=4000, accepted=120, drafts=2000)


@pytest.fixture(autouse=True)
def doctor(monkeypatch):
    calls = []
    problem = SimpleNamespace(message="The head is missing.", advice="Put it back.")
    monkeypatch.setattr(
        "specparity.doctor.diagnose.diagnose", lambda *given: calls.append(given) or [problem]
    )
    return calls


def checker(counters, spec="mtp", model="org/model", built=None, suite="smoke", case=None, **options):
    """`built` is the folder of a drafter that specparity made for the spec."""
    config = make_config(backend="vllm", model=model, specs=[spec], **options)
    meter = AcceptanceStats(config, SimpleNamespace(setup=config.setup, model=MODEL, info=None))
    case = Case(id="a", **(case or {"prompt": "a"}))
    request = Request(prompt_ids=(4,), max_tokens=1, temperature=case.temperature, options=case.options)
    meter.record(spec, [Job(Selected(case, suite), case, request)], Played([Generation()], counters))
    resolved = replace(config.specs[spec], model=built or config.specs[spec].model)
    return lambda: meter.checks(spec, resolved)[0]


def test_a_dead_drafter_fails_with_the_doctors_advice_which_is_asked_for_once(doctor):
    check = checker(DEAD)
    assert (check().outcome, len(doctor)) == ("fail", 1)
    assert "0 of 1,348" in check().message
    assert check().message.count("Put it back.") == len(doctor) == 1


def test_a_doctor_that_cannot_run_leaves_the_verdict(monkeypatch):
    monkeypatch.setattr("specparity.doctor.diagnose.diagnose", lambda *_: 1 / 0)
    check = checker(DEAD)()
    assert (check.outcome, "doctor" in check.message.lower()) == ("fail", False)


def test_good_acceptance_neither_calls_the_doctor_nor_makes_a_spec_pass(doctor):
    check = checker(Counters(drafted=4000, accepted=2000, drafts=2000), min_acceptance=0.3)()
    assert (check.outcome, check.message, doctor) == ("skipped", "", [])


@pytest.mark.parametrize(
    "setup",
    [
        {"spec": "ngram"},
        {"spec": "early_exit"},
        {"spec": '{"model": "[ngram]", "num_speculative_tokens": 2}'},
        {"model": "mtp:tiny:llama"},
        {"engine": {"load_format": "dummy"}},
        {"spec": "draft:model=tiny:llama"},
        {"spec": "draft:error_rate=1", "built": "copy"},
        {"suite": "boundaries"},
        {"case": {"prompt_ids": [4]}},
        {"case": {"prompt": "a", "temperature": 5}},
        {"case": {"prompt": "a", "options": {"logit_bias": {"4": 100}}}},
    ],
)
def test_only_a_trained_drafter_on_natural_prompts_can_be_dead(setup):
    assert checker(DEAD, **setup)().outcome == "skipped"


def test_a_tiny_model_in_a_folder_is_not_taken_for_trained(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(bytes(1000))
    assert checker(DEAD, model=tmp_path)().outcome == "skipped"


@pytest.mark.parametrize("setup", [{"spec": "eagle3", "built": "head"}, {"model": "mtp:org/model"}])
def test_our_crude_heads_fail_only_when_truly_dead(setup):
    outcomes = [checker(WEAK)().outcome, checker(WEAK, **setup)().outcome, checker(DEAD, **setup)().outcome]
    assert outcomes == ["fail", "skipped", "fail"]


def test_a_floor_without_counters_is_not_a_pass():
    check = checker(None, min_acceptance=0.3)()
    assert (check.outcome, set(check.figures.values())) == ("inconclusive", {None})


def test_the_speed_up_is_per_token_and_leaves_out_the_warm_up():
    cold = (Timing(1, 10, cold=False), Timing(30, 10, cold=True))
    warm = [(Timing(seconds, 100, cold=False), Timing(1, 200, cold=False)) for seconds in (0.9, 1, 1.1)]
    speedup = measure_speedup([cold, *warm])
    assert 1.4 < speedup.interval[0] < speedup.factor == pytest.approx(2)
    assert measure_speedup([cold]) == (pytest.approx(1 / 30), None, True)


@pytest.mark.engine
def test_a_run_reports_acceptance_and_no_speed_up_once_the_plain_side_is_cached():
    cases = [{"prompt": f"{letter} meter " * 4, "max_tokens": 12} for letter in "abcde"]
    fresh, cached = (
        specparity.run(model="tiny:llama", specs=["draft"], cases=cases, min_acceptance=floor)
        for floor in (None, 0.99)
    )
    [summary] = json.loads(json.dumps(fresh.to_dict()))["specs"]
    figures = summary["acceptance"]
    assert figures["interval"][0] < summary["accepted"] / summary["drafted"] == figures["rate"]
    assert figures["mean_length"] == pytest.approx(1 + sum(figures["per_position"]))
    assert figures["speedup_interval"][0] < figures["speedup"] < figures["speedup_interval"][1]
    assert cached.to_dict()["specs"][0]["acceptance"]["speedup"] is None
    assert (fresh.outcome, [finding.kind for finding in cached.findings]) == ("pass", ["acceptance"])
