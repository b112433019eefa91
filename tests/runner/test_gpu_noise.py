"""A long run in low precision has outliers. They must not fail it, nor hide a fault."""

import random

import pytest

import specparity
from specparity.judging import chance
from specparity.judging.outliers import recurrence_p_value


def run(spec=None, engine=None, count=24, fields=None, **options):
    cases = [
        {"id": f"{n:02}", "prompt": f"case {n}", "max_tokens": 32, **(fields or {})} for n in range(count)
    ]
    specs, options = [{"method": "ngram", **(spec or {})}], {"float32": False, **options}
    return specparity.run(
        backend="scripted", model="made-up", specs=specs, engine=engine, cases=cases, **options
    )


def test_the_tests_share_one_rate():
    shares = sum(3 * chance.false_alarm_rate(test, specs=3) for test in chance._SHARES)
    assert shares == pytest.approx(chance.FALSE_ALARM_RATE)


@pytest.mark.parametrize("exposure", [1, 10])
def test_outliers_keep_their_rate_however_long_the_run(exposure):
    rng, alarms = random.Random(0), 0
    for _ in range(400):
        plain = max(rng.paretovariate(3) for _ in range(50))
        sizes = (rng.paretovariate(3) / plain for _ in range(50 * exposure))
        alarms += chance.outlier_p_value([size for size in sizes if size > 2], exposure) <= 0.05
    assert 0 < alarms <= 0.05 * 400


def test_the_stated_size_of_a_lone_outlier_is_the_one_that_fails():
    assert chance.outlier_p_value([chance.least_outlier(0.002, 3, 1)], 3, 1) == pytest.approx(0.002)


def test_a_token_must_come_again_with_drafts_and_never_without():
    assert recurrence_p_value([True] * 8, [False] * 8) == pytest.approx(1 / 12870)
    assert recurrence_p_value([True] * 8, []) == recurrence_p_value([True] * 8, [True, False]) == 1


ONCE = {"slips_by": 0.5, "only": "case 7"}


@pytest.mark.parametrize("one_engine", ["0", "1"])
@pytest.mark.parametrize("fields", [{}, {"options": {"penalty": 2}}])
def test_one_outlier_passes_unless_it_recurs_in_other_batches(one_engine, fields, monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)
    report = run(ONCE | {"in_batches_of": 24}, fields=fields)
    assert (report.outcome, report.results[7].verdict) == ("pass", "near_tie")
    assert report.results[7].regret > report.noise["tolerance"]
    (finding,) = run(ONCE, fields=fields).findings
    assert (finding.kind, finding.case.id) == ("wrong_token", "07")


def test_a_late_token_is_tried_again_without_all_that_came_before_it():
    options = {"count": 1, "fields": {"max_tokens": 500}, "engine": {"rounding": 0.02}}
    (finding,) = run({"slips_by": 0.35, "slips_from": 480}, **options).findings
    assert finding.results[0].first_divergence < 400 < finding.results[0].first_wrong


@pytest.mark.parametrize(
    ("fault", "dtype"),
    [(ONCE, "float32"), (ONCE | {"slips_by": 2.5}, "bfloat16"), ({"slips_by": 0.5}, "bfloat16")],
)
def test_in_float32_or_far_off_or_in_many_cases_it_need_not_recur(fault, dtype):
    assert [f.kind for f in run(fault | {"in_batches_of": 24}, dtype=dtype).findings] == ["wrong_token"]


@pytest.mark.parametrize("fields", [{}, {"min_tokens": 2}])
def test_an_outlier_on_the_plain_side_is_no_doubt(fields):
    engine = {"slips_by": 1.1, "only": "case 7", "in_batches_of": 24}
    assert run({"in_batches_of": 0}, engine, fields=fields).outcome == "pass"


def test_a_case_that_loses_its_scores_at_a_plain_tie_is_left_out():
    report = run(engine={"follows_to_a_tie": True}, fields={"options": {"penalty": 2}}, count=60)
    assert report.outcome == "pass"
    lost, *_ = (result for result in report.results if result.outcome == "skipped")
    assert (lost.verdict, "went another way at a tie" in lost.message) == ("differs", True)
    alone = run(engine={"follows_to_a_tie": True}, fields=lost.case.to_dict(), count=1)
    assert alone.results[0].outcome == "inconclusive"


@pytest.mark.engine
@pytest.mark.parametrize(("spec", "outcome"), [("", "pass"), (",fault=lenient-fast-path", "fail")])
def test_the_reference_decoder_under_a_gpus_noise(tiny_llama, spec, outcome):
    setup = {"backend": "reference", "model": tiny_llama, "dtype": "bfloat16", "engine": {"gpu_noise": 1}}
    report = specparity.run(**setup, specs=[f"draft:error_rate=0.3{spec}"], suites=["smoke"], float32=False)
    assert report.outcome == outcome
    assert sum(result.verdict != "identical" for result in report.results) >= 2
