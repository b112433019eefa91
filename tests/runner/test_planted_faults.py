"""One run on real transformers with faults planted in it. A prompt's length chooses its fault."""

import pytest

import specparity
from support.commands import PLANTED

pytestmark = [pytest.mark.engine, pytest.mark.xdist_group("planted")]

HEALTHY = 20
CASES = {
    "raises": (1, {}),
    "dies": (2, {}),
    "hangs": (3, {}),
    "wrong token": (4, {}),
    "zero token": (5, {}),
    "dropped token": (6, {}),
    "cut short": (7, {}),
    "damages the model": (8, {}),
    "after the damage": (HEALTHY, {}),
    "poisons the process": (9, {}),
    "after the poison": (HEALTHY + 1, {}),
    "ignores a penalty": (10, {"options": {"repetition_penalty": 5.0}}),
    "keeps a penalty": (HEALTHY, {"options": {"repetition_penalty": 5.0}}),
    "mute stream": (11, {"stream": True}),
    "healthy stream": (HEALTHY, {"stream": True}),
    "sampled": (HEALTHY, {"temperature": 1.5, "seed": 1}),
}


@pytest.fixture(scope="module")
def report(tiny_llama):
    cases = [
        {
            "id": name,
            "prompt_ids": list(range(70, 70 + length)),
            "max_tokens": 40,
            "ignore_eos": True,
            **extra,
        }
        for name, (length, extra) in CASES.items()
    ]
    return specparity.run(
        model=tiny_llama, specs=["draft:error_rate=0.3"], cases=cases, env=PLANTED, timeout=10
    )


@pytest.mark.parametrize(
    ("case", "verdict", "divergence", "symptom"),
    [
        ("raises", "crash", None, None),
        ("dies", "crash", None, None),
        ("hangs", "hang", None, None),
        ("wrong token", "wrong_token", 5, "other"),
        ("zero token", "wrong_token", 5, "zero_token"),
        ("dropped token", "wrong_token", 5, "dropped_tokens"),
        ("cut short", "truncated", 5, "truncation"),
        ("damages the model", "identical", None, None),
        ("after the damage", "identical", None, None),
        ("poisons the process", "crash", None, None),
        ("after the poison", "identical", None, None),
        ("keeps a penalty", "identical", None, None),
        ("healthy stream", "identical", None, None),
        ("mute stream", "bad_response", None, "truncation"),
    ],
)
def test_each_fault_is_blamed_on_its_own_case(report, case, verdict, divergence, symptom):
    result = by_id(report, case)
    assert (result.verdict, result.first_divergence) == (verdict, divergence)
    assert symptom in result.symptoms if symptom else not result.symptoms


def test_a_side_that_ignores_a_penalty_is_not_excused_by_raw_scores(report):
    result = by_id(report, "ignores a penalty")
    assert result.verdict == "wrong_token"
    assert result.top_choices[0].token_id == result.plain.token_ids[result.first_divergence]


def test_samples_are_not_judged_by_equal_tokens(report):
    result = by_id(report, "sampled")
    assert (result.verdict, result.outcome) == ("consistent", "pass")
    assert result.plain.token_ids != result.speculative.token_ids


def test_one_cause_is_one_finding_with_its_smallest_case(report):
    found = {(finding.kind, finding.case.id): len(finding.results) for finding in report.findings}
    assert found[("crash", "raises")] == 2
    assert found[("crash", "dies")] == 1
    assert found[("wrong_token", "wrong token")] == 4
    assert report.exit_code == 1


def test_a_crash_says_how_the_engine_ended(report):
    assert "SIGABRT" in by_id(report, "dies").message
    assert "sitecustomize.py" in by_id(report, "raises").log


def by_id(report, case_id):
    return next(result for result in report.results if result.case.id == case_id)
