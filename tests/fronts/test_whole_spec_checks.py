"""Under pytest, a check of a whole spec fails the session however the tests are selected, shared or rerun."""

import json

import pytest

from support.commands import CHECKOUT, write_cases

CONFTEST = """
import os, random

pytest_plugins = ["specparity.pytest_plugin", "support.scripted_cli"]

def pytest_collection_modifyitems(items):
    if "SHUFFLE" in os.environ:
        random.Random(1).shuffle(items)
"""
ENGINE = ["--backend=scripted", "--model=made-up", "--cases=c.jsonl", "--out", "out"]
# The scripted engine accepts half of its drafts.
TOO_LOW = "--min-acceptance=0.7"


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests"))
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile("def test_own(): pass")
    cases = ({"id": f"c{n:02}", "prompt": f"case {n}", "max_tokens": 16} for n in range(16))
    write_cases(pytester.path / "c.jsonl", *cases)

    def run(*arguments, dtype="float32"):
        result = pytester.runpytest_subprocess(*ENGINE, f"--dtype={dtype}", *arguments)
        reports = sorted(pytester.path.glob("out/gw*/report.json")) or pytester.path.glob("out/report.json")
        result.reports = [json.loads(path.read_text()) for path in reports]
        return result

    return run


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


@pytest.mark.parametrize(
    "how",
    [
        "--reruns=1",
        "-n2",
        "-n2 --dist=loadgroup --reruns=1",
        "-n2 --dist=each",
        *(pytest.param(f"-n2 --dist={mode}", marks=pytest.mark.long) for mode in ("worksteal", "loadscope")),
        "-k ngram --deselect=parity::test_parity[ngram-c15]",
    ],
)
def test_low_acceptance_fails(run, how):
    result = run(TOO_LOW, *how.split())
    copies = 2 if "each" in how else 1
    assert (result.ret, result.parseoutcomes()["failed"]) == (1, copies)
    assert [kinds(report) for report in result.reports] == [["acceptance"]] * copies
    result.stdout.fnmatch_lines(["acceptance of the whole spec, fail*", "*= specparity =*", "FAIL*"])


def test_in_any_order_and_again_with_last_failed(run, monkeypatch):
    monkeypatch.setenv("SHUFFLE", "1")
    run(TOO_LOW).assert_outcomes(passed=16, failed=1)
    again = run(TOO_LOW, "--lf")
    again.assert_outcomes(failed=1)
    assert len(again.reports[0]["results"]) == 16


def test_a_named_spec_that_is_refused_fails_beside_one_that_passes(run):
    result = run("--spec=ngram", "--spec=eagle", "-n2")
    result.assert_outcomes(passed=17, skipped=15, failed=1)
    assert result.reports[0]["outcome"] == "inconclusive"


@pytest.mark.parametrize(
    ("mistake", "status", "message"),
    [
        (["--model=other"], 2, "--model is given more than once"),
        (["--specparity-dtype", "bf16"], 2, "--dtype is given more than once"),
        (["--modle=other"], 4, "unrecognized arguments"),
        (['--engine=lacks=["float32"]', "--no-cache", "-n2"], 2, "no kernel"),
    ],
)
def test_bad_usage_is_said_and_leaves_no_earlier_pass(run, mistake, status, message):
    assert run().reports[0]["outcome"] == "pass"
    result = run(*mistake)
    assert (result.ret, message in str(result.stdout) + str(result.stderr)) == (status, True)
    assert message in result.reports[0]["notes"][0]


def test_what_is_typed_overrides_the_settings_and_junit_can_share_the_folder(run, pytester):
    pytester.makeini("[pytest]\naddopts = --model=other --engine=bad_row=0 --junitxml=out/junit.xml")
    for _ in range(2):
        result = run("--engine", "bad-row=99")
        assert (result.ret, result.reports[0]["setup"]["model"]) == (0, "made-up")


def test_without_a_parity_test_there_is_no_report(run):
    result = run("-k", "test_own")
    assert (result.ret, result.reports) == (0, [])


@pytest.mark.parametrize("how", ["--reruns=1", "-n2"])
def test_a_finding_of_the_float32_rerun_fails(run, how):
    result = run("--spec=ngram:lenient=0.05,shy=1", how, dtype="bfloat16")
    (report,) = result.reports
    assert (result.ret, report["findings"][0]["rerun_dtype"]) == (1, "float32")


def test_one_worker_makes_the_fitted_cases_for_all(run, pytester):
    """With no cache, as on a server, each would get outputs of its own to take stops from."""
    for name, more in (("alone", []), ("shared", ["-n", "2"])):
        result = run("--suite=long-output", "--no-cache", f"--engine=tally={pytester.path / name}", *more)
        assert (result.ret, result.reports[0]["results"][-1]["case"]) == (0, "long-output/output-2")
    assert (pytester.path / "shared").read_text() == (pytester.path / "alone").read_text()
