"""What a run does about near-ties and wrong tokens, on an engine whose rounding and faults are chosen."""

from dataclasses import replace

import pytest

import specparity
from specparity.bundles.loading import load_bundle
from specparity.bundles.replaying import replay_bundle


def run(faults=None, count=24, waves=1, **options):
    cases = [
        {"id": f"{n:02}", "prompt": f"case {n}", "max_tokens": 32, "wave": n % waves} for n in range(count)
    ]
    spec = {"method": "ngram", **(faults or {})}
    return specparity.run(backend="scripted", model="made-up", specs=[spec], cases=cases, **options)


def kinds(report):
    return [finding.kind for finding in report.findings]


def figures(report, name):
    return report.to_dict()["specs"][0].get(name)


@pytest.mark.parametrize("one_engine", ["0", "1"])
def test_rounding_passes_every_look_and_the_report_says_what_it_could_have_seen(one_engine, monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)
    report = run()
    assert report.outcome == "pass"
    assert {result.verdict for result in report.results} == {"identical", "near_tie"}
    seen = figures(report, "sensitivity")
    assert (seen["tokens"], seen["rate"], seen["float32_cases"]) == (768, 3 / 768, 24)
    assert 0 < seen["blur"] < seen["regret"] == report.noise["tolerance"] < seen["drift"]
    assert "A fault could have been missed" in str(report)


def test_equal_outputs_cost_no_further_pass():
    report = run(dtype="float32")
    assert (report.setup["engine_starts"], report.noise, figures(report, "logprob_drift")) == (2, None, None)
    assert figures(report, "sensitivity")["regret"] == 0.001
    assert figures(run(dtype="float32", strict=True), "sensitivity")["regret"] == 0


def test_drift_in_equal_outputs_is_seen_on_request_and_replays(tmp_path):
    assert run({"skewed_at": 5}, dtype="float32").outcome == "pass"
    report = run({"skewed_at": 5}, dtype="float32", drift=True, out=tmp_path)
    assert {result.verdict for result in report.results} == {"logprob_drift"}
    assert "At token 5" in report.findings[0].message
    assert replay_bundle(load_bundle(report.findings[0].bundle)).outcome == "fail"


def test_drift_beside_wrong_tokens_is_the_same_finding():
    faults = {"skewed_at": 1, "lenient": 0.02}
    (finding,) = run(faults, dtype="float32", drift=True, waves=1).findings
    assert finding.kind == "wrong_token"


def test_drift_that_was_asked_for_and_cannot_be_had_is_not_a_pass():
    assert run({"mute": True}, drift=True).outcome == "inconclusive"
    assert run({"mute": True}).outcome == "pass"


def test_a_little_drift_in_every_case_is_pooled():
    report = run({"spread": 1e3}, dtype="float32", drift=True)
    assert kinds(report) == ["logprob_drift"]
    assert not report.findings[0].results
    assert "--drift" in report.findings[0].command


def test_a_token_that_is_not_the_sides_own_best_fails_however_close():
    report = run({"lenient": 0.05}, float32=False)
    assert [(found.kind, found.cause) for found in report.findings] == [("logprob_drift", "not its own best")]


def test_many_small_regrets_are_a_fault():
    report = run({"lenient": 0.16, "shy": True, "spread": 0.1}, count=64, float32=False)
    assert kinds(report) == ["small_regrets"]
    assert figures(report, "small_regrets")["seen"] > figures(report, "small_regrets")["expected"]


def test_float32_settles_what_low_precision_hides():
    faults = {"lenient": 0.03, "shy": True}
    assert run(faults, float32=False).outcome == "pass"
    report = run(faults)
    (finding,) = report.findings
    assert (finding.kind, report.setup["dtype"]) == ("wrong_token", "bfloat16")
    assert finding.message.startswith("In float32")
    assert "--dtype float32" in finding.command
    assert finding.to_dict()["rerun_dtype"] == "float32"


def test_an_engine_without_float32_keeps_its_verdicts():
    report = run(engine={"lacks": ["float32"]})
    assert report.outcome == "pass"
    assert "could not be run again in float32" in report.notes[0]


def test_what_the_plain_side_does_in_another_batch_is_not_held_against_speculation():
    report = run({"bad_row": 2}, dtype="float32", engine={"bad_row": 0})
    assert report.outcome == "inconclusive"
    assert "disagrees with itself" in report.results[2].message


@pytest.mark.parametrize(
    ("faults", "clue", "family"),
    [
        ({"bad_row": 2}, "needs the batch", "batch"),
        ({"second_time": True}, "needs earlier requests", "history"),
        ({"lenient": 1.0}, "also fails alone", None),
    ],
)
def test_a_finding_says_what_other_requests_it_needs(faults, clue, family):
    (finding,) = run(faults, count=8, waves=2, dtype="float32").findings
    assert any(clue in line for line in finding.clues)
    assert finding.family == family


@pytest.mark.parametrize("one_engine", ["0", "1"])
def test_screening_decodes_plainly_only_what_it_doubts(one_engine, monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)
    report = run({"bad_row": 2}, count=4, dtype="float32", screen=True)
    assert [result.verdict for result in report.results] == ["consistent"] * 2 + ["wrong_token", "consistent"]
    assert [result.plain.token_ids is not None for result in report.results] == [False, False, True, False]


@pytest.mark.parametrize("setting", [{"options": {"penalty": 2}}, {"min_tokens": 2}, {"stop": ["x"]}])
def test_a_case_that_a_prefill_cannot_judge_is_never_screened(setting):
    cases = [{"prompt": "one", "max_tokens": 8, **setting}]
    report = specparity.run(backend="scripted", model="made-up", dtype="float32", cases=cases, screen=True)
    assert report.results[0].verdict == "identical"


def test_a_likely_family_is_shown_in_words_unless_the_stage_is_known():
    report = run({"bad_row": 2}, count=8, dtype="float32")
    unplaced = replace(report, findings=(replace(report.findings[0], stage=None),))
    assert ["rows of a batch are mixed up" in str(each) for each in (report, unplaced)] == [False, True]


def test_a_fault_of_another_kind_does_not_hide_drift():
    report = run({"garbled_row": 0, "skewed_at": 5}, dtype="float32", drift=True)
    assert sorted(kinds(report)) == ["bad_response", "logprob_drift"]


def test_an_engine_that_dies_of_logprobs_is_started_no_further_and_the_report_says_so():
    report = run({"dies_of_logprobs": True}, waves=4, float32=False)
    assert (report.outcome, report.setup["engine_starts"]) == ("pass", 2)
    assert "Asked for logprobs, the speculative side had a crash" in str(report)
    assert run({"dies_of_logprobs": True}, drift=True).outcome == "inconclusive"


def test_a_case_that_ended_the_engine_is_left_out_of_the_further_looks():
    report = run({"dies_of": "case 3"})
    assert kinds(report) == ["crash"]
    assert "Asked for logprobs" not in str(report)
    assert figures(report, "logprob_drift")["tokens"] == 23 * 32
    # Plain and speculative, in two dtypes; and a restart after the wave, and after the case alone.
    # One more shows that the case needs none of the user's others.
    assert report.setup["engine_starts"] == 7


@pytest.mark.parametrize(
    ("dtype", "experts", "cases", "outcome"),
    [
        ("float32", True, 1, "fail"),
        ("bfloat16", False, 2, "pass"),
        ("bfloat16", False, 3, "fail"),
        ("bfloat16", True, 9, "pass"),
        ("bfloat16", True, 10, "fail"),
    ],
)
def test_rare_leaps_are_rounding_in_low_precision(dtype, experts, cases, outcome):
    faults = {"skewed_at": 5, "skewed_rows": cases}
    assert run(faults, dtype=dtype, drift=True, float32=False, engine={"experts": experts}).outcome == outcome


def test_a_float32_rerun_that_is_not_exact_settles_nothing():
    report = run({"lenient": 0.03, "shy": True}, engine={"rounding": 0.04})
    assert report.outcome == "pass"
    assert figures(report, "sensitivity")["float32_cases"] == 0


def test_a_float32_finding_takes_in_drift_of_cases_that_were_not_run_again():
    (finding,) = run({"lenient": 0.06}, count=200, drift=True).findings
    assert (finding.kind, finding.message[:10]) == ("wrong_token", "In float32")


def test_wrong_tokens_in_many_waves_repeat_the_plain_side_once(tmp_path):
    run({"bad_row": 0}, count=20, waves=20, dtype="float32", engine={"tally": str(tmp_path / "tally")})
    assert len((tmp_path / "tally").read_text()) <= 3 * 20


def test_a_doubt_in_a_screened_batch_does_not_decode_it_all(tmp_path):
    options = {"dtype": "float32", "screen": True, "engine": {"tally": str(tmp_path / "tally")}}
    assert kinds(run({"bad_row": 2}, count=300, **options)) == ["wrong_token"]
    assert len((tmp_path / "tally").read_text()) < 100


def test_leaps_in_too_few_cases_of_a_routed_model_are_no_pass():
    report = run({"skewed_at": 5}, count=6, drift=True, float32=False, engine={"experts": True})
    assert report.outcome == "inconclusive"
    assert "In 6 of 6 cases a token" in str(report)


def test_drift_that_rests_on_a_count_of_cases_replays(tmp_path):
    options = {"drift": True, "float32": False, "engine": {"experts": True}, "out": tmp_path}
    (finding,) = run({"skewed_at": 5}, waves=12, **options).findings
    assert replay_bundle(load_bundle(finding.bundle)).outcome == "fail"
