import json
from pathlib import Path

import pytest
from hypothesis import strategies as st

import specparity
from specparity import Case
from specparity.cases.tiny import sweep
from specparity.search import fuzz_run
from support.commands import specparity as command

pytestmark = pytest.mark.engine
# A search stops early when its strategy has nothing new, so these tests do not depend on the clock.
AMPLE = 600


def among(*cases):
    return st.sampled_from([Case(**case) for case in cases])


def on_reference(model, fault, strategy, **options):
    spec = f"draft:k=2,error_rate=0.3,fault={fault}"
    return specparity.fuzz(
        backend="reference", model=model, specs=[spec], strategy=strategy, budget=AMPLE, seed=1, **options
    )


SHORT = [{"prompt_ids": [70 + n, 71, 72, 73], "max_tokens": 12} for n in range(6)]


def test_a_correct_engine_passes_and_says_what_was_covered(tiny_llama):
    report = on_reference(tiny_llama, "control-unbatched", among(*SHORT), cache=False)
    assert (report.exit_code, report.findings) == (0, ())
    assert report.search["verdicts"] == {"identical": 6}
    assert report.search["covered"]["short prompts, in tokens"] == ["4"]


def test_a_search_that_accepts_no_draft_is_no_pass(tiny_llama):
    strategy = among({"prompt_ids": [70, 71], "max_tokens": 1})
    assert on_reference(tiny_llama, "control-unbatched", strategy, cache=False).exit_code == 3


def test_one_bug_met_many_times_is_one_small_finding(tiny_llama):
    report = on_reference(tiny_llama, "no-rollback", among(*SHORT), cache=False)
    [finding] = report.findings
    assert (finding.kind, len(finding.results) > 3, len(finding.case.prompt_ids)) == ("wrong_token", True, 1)


@pytest.mark.long
def test_two_real_bugs_with_one_verdict_are_told_apart(store):
    guided = {"prompt_ids": [70, 71], "max_tokens": 6, "options": {"guidance_scale": 3.0}}
    long = [{"prompt_ids": list(range(40 + n, 70 + n)), "max_tokens": 12} for n in range(4)]
    report = specparity.fuzz(
        model=store.resolve("tiny:llama,rope=dynamic"),
        specs=["draft:error_rate=0.3"],
        strategy=among(guided, *long),
        budget=AMPLE,
        cache=False,
    )
    assert {finding.kind for finding in report.findings} == {"wrong_token"}
    assert {"options" in finding.cause for finding in report.findings} == {True, False}


def test_a_strategy_of_something_else_is_an_error(tiny_llama):
    with pytest.raises(specparity.UsageError, match="must give a Case"):
        on_reference(tiny_llama, "no-rollback", st.just("text"))


def test_an_error_in_a_later_spec_keeps_the_earlier_findings(tiny_llama, tmp_path):
    specs = ["draft:k=2,error_rate=0.3,fault=no-rollback", "draft:error_rate=7"]
    (tmp_path / "file").touch()
    report = specparity.fuzz(
        backend="reference",
        model=tiny_llama,
        specs=specs,
        strategy=among(SHORT[0]),
        budget=0.001,
        database=tmp_path / "file" / "examples",
    )
    assert (report.exit_code, [finding.kind for finding in report.findings]) == (1, ["wrong_token"])
    assert "error_rate is a fraction" in report.notes[-1]
    assert any(note.startswith("No example could be saved") for note in report.notes)


@pytest.mark.long
def test_a_hang_does_not_cost_the_whole_default_timeout(tiny_llama, monkeypatch):
    monkeypatch.setattr(fuzz_run, "_SHORTEST_HANG", 3)
    monkeypatch.setattr("specparity.backends.worker.patience._TIMES_THE_SLOWEST", 0)
    hangs = among({"prompt_ids": [70, 71, 72], "max_tokens": 12})
    env = {"PYTHONPATH": str(Path(__file__).parents[1] / "support" / "planted")}
    report = specparity.fuzz(
        model=tiny_llama, specs=["ngram"], strategy=hangs, budget=1, env=env, cache=False
    )
    [finding] = report.findings
    assert (finding.kind, "no answer in 3 s" in finding.message) == ("hang", True)


def test_the_database_brings_a_failure_back_within_the_shortest_budget(tiny_llama, tmp_path):
    spec = "draft:k=2,error_rate=0.3,fault=cache-wraps"
    options = {"backend": "reference", "model": tiny_llama, "specs": [spec], "database": tmp_path}
    far = among({"prompt_ids": [70, 71, 72, 73, 74] * 104, "max_tokens": 12})
    first = specparity.fuzz(**options, strategy=far, budget=0.001)
    again = specparity.fuzz(**options, budget=0.001, seed=1)
    assert again.findings[0].case.prompt_ids == first.findings[0].case.prompt_ids


@pytest.mark.parametrize("flags", [("--seed", "x"), ("--budget", "-1"), ("--database", __file__)])
def test_a_bad_option_is_named(flags):
    done = command("fuzz", *flags)
    assert (done.returncode, flags[0] in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_sweep_reports_a_shared_bug_once_and_skips_what_cannot_be_built(monkeypatch):
    monkeypatch.setattr(sweep, "SWEEP", ("tiny:llama", "tiny:nonesuch", "tiny:mistral"))
    report = specparity.run(model="tiny:all", specs=["draft"], cases=[{"prompt": "abc", "stop": ["zz"]}])
    [finding] = report.findings
    assert (finding.kind, finding.model, finding.notes) == ("crash", "tiny:llama", ("Also on tiny:mistral.",))
    assert [result.model for result in report.results] == ["tiny:llama", "tiny:mistral"]
    assert any(note.startswith("tiny:nonesuch was skipped") for note in report.notes)


@pytest.mark.long
def test_the_command_picks_specs_and_finds_real_bugs(tmp_path):
    done = command("fuzz", "--model", "tiny:jamba", "--budget", 60, "--seed", 1, "--json", "--out", tmp_path)
    report = json.loads(done.stdout)
    [finding, *_] = (finding for finding in report["findings"] if finding["kind"] == "wrong_token")
    assert (done.returncode, len(finding["case"]["prompt_ids"]) <= 16) == (1, True)
    assert command("replay", finding["bundle"]).returncode == 1
    assert json.loads((tmp_path / "report.json").read_text()) == report


def test_under_pytest_a_search_is_a_test_and_a_fixture(pytester, tiny_llama):
    pytester.makeconftest('pytest_plugins = ["specparity.pytest_plugin"]')
    pytester.makepyfile("""
        from dataclasses import replace
        from specparity.cases import strategies

        def test_streams(parity):
            parity.fuzz(lambda ground: strategies.prompts(ground).map(lambda c: replace(c, stream=True)))
    """)
    spec = "draft:error_rate=0.3,fault=no-rollback"
    flags = ("--backend", "reference", "--model", tiny_llama, "--spec", spec, "--out", "out")
    result = pytester.runpytest_subprocess(*flags, "--fuzz", "--budget", "0.001", "--seed", "1")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*wrong_token in fuzz/*", "*bundle*"])
    assert json.loads((pytester.path / "out/report.json").read_text())["search"]["seed"] == 1
