"""Runs that must not pass, and runs that must not fail, on an engine whose faults are chosen."""

import json

import pytest

import specparity
from specparity import Case, spool
from specparity.backends import Counters
from specparity.cases.selection import Selected
from specparity.config import make_config
from specparity.judging.outcomes import Volume, why_unproven
from specparity.runner.session import Session

CACHED = {"dtype": "float32", "engine": {"fingerprint": "same"}}


def prompts(count, word="case", **fields):
    return [{"id": f"{word}-{n}", "prompt": f"{word} {n}", "max_tokens": 16} | fields for n in range(count)]


def run(cases, *specs, **options):
    specs = [{"method": "ngram", **faults} for faults in specs or [{}]]
    options = {"dtype": "float32"} | options
    return specparity.run(backend="scripted", model="made-up", specs=specs, cases=cases, **options)


class TestEvidenceFloor:
    def test_one_accepted_token_in_many_cases(self):
        report = run(prompts(201), {"accepts_in": "case 0"})
        assert (report.outcome, "1, where a pass on these 201 cases needs 50" in str(report)) == (
            "inconclusive",
            True,
        )

    def test_empty_replies_on_both_sides(self):
        report = run(prompts(4), engine={"empty": True})
        assert (report.outcome, "Only 0 of 4 cases" in str(report)) == ("inconclusive", True)

    def test_a_suite_that_is_nearly_all_refused(self):
        report = specparity.run(
            backend="scripted",
            model="made-up",
            specs=["ngram:refuses=true,only=e"],
            dtype="float32",
            suites=["smoke"],
        )
        assert {result.outcome for result in report.results} == {"skipped", "pass"}
        assert (report.outcome, "A pass needs half" in str(report)) == ("inconclusive", True)

    def test_a_named_spec_that_is_wholly_refused_beside_one_that_ran(self):
        report = run(prompts(4), {}, {"refuses": True})
        assert ([spec.outcome for spec in report.specs], report.outcome) == (
            ["pass", "skipped"],
            "inconclusive",
        )

    def test_a_request_of_the_user_s_that_only_speculation_refuses_fails(self):
        for cases in (prompts(1, "odd"), prompts(8) + prompts(1, "odd")):
            (finding,) = run(cases, {"refuses": True, "only": "odd"}).findings
            assert (finding.kind, finding.case.id) == ("refused", "odd-0")

    def test_but_not_one_that_the_plain_side_refuses_too(self):
        report = run(prompts(8) + prompts(1, "odd"), engine={"refuses": True, "only": "odd"})
        assert (report.outcome, report.findings) == ("inconclusive", ())


@pytest.mark.parametrize("fault", [{"mute": True}, {}])
def test_lenient_acceptance_in_some_cases_fails_wherever_they_stand(fault):
    good, bad = prompts(140, max_tokens=24), prompts(60, "odd", max_tokens=24)
    spec = {"lenient": 0.2, "only": "odd"}
    reports = [
        run(cases, spec, engine=fault, dtype="bfloat16", float32=False) for cases in (good + bad, bad + good)
    ]
    assert [report.outcome for report in reports] == ["fail", "fail"]
    assert len({tuple(finding.kind for finding in report.findings) for report in reports}) == 1


@pytest.mark.parametrize(("where", "outcome"), [("engine", "inconclusive"), ("spec", "fail")])
def test_a_stop_rule_counts_only_if_the_plain_side_keeps_it(where, outcome):
    free = run(prompts(24, max_tokens=32), dtype="bfloat16", float32=False).results
    tied = next(r for r in free if set(r.speculative.token_ids[:-1]) - set(r.plain.token_ids))
    stop = min(set(tied.speculative.token_ids[:-1]) - set(tied.plain.token_ids))
    case = tied.case.to_dict() | {"stop_token_ids": [stop]}
    flaws = {"engine": {}, "spec": {}} | {where: {"never_stops": True}}
    report = run([case], flaws["spec"], engine=flaws["engine"], dtype="bfloat16", float32=False)
    assert (report.outcome, "runs past the stop id" in report.results[0].message) == (outcome, True)


@pytest.mark.parametrize("one_engine", ["0", "1"])
class TestStaleCache:
    @pytest.fixture(autouse=True)
    def _own_cache(self, tmp_path, monkeypatch, one_engine):
        monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)

    def cached_cases(self):
        report = run(prompts(4), **CACHED)
        assert report.outcome == "pass"
        return report.setup["cached_cases"]

    def test_an_edit_to_a_module_that_the_engine_imports_is_seen(self, tmp_path, monkeypatch):
        (module := tmp_path / "code" / "weights.py").parent.mkdir()
        module.write_text("WEIGHTS = 'old'")
        monkeypatch.setenv("PYTHONPATH", str(module.parent))
        monkeypatch.setenv("WEIGHTS_MODULE", "weights")
        assert [self.cached_cases(), self.cached_cases()] == [0, 4]
        module.write_text("WEIGHTS = 'newer'")
        assert self.cached_cases() == 0

    def test_a_change_that_no_key_sees_fails_no_case(self, tmp_path, monkeypatch):
        monkeypatch.setenv("WEIGHTS_FOLDER", str(tmp_path))
        (weights := tmp_path / "weights").write_text("old")
        assert [self.cached_cases(), self.cached_cases()] == [0, 4]
        weights.write_text("new")
        assert [self.cached_cases(), self.cached_cases()] == [0, 4]

    def test_a_true_failure_stands_after_the_plain_side_is_asked_again(self):
        self.cached_cases()
        report = run(prompts(4), {"bad_row": 1}, **CACHED)
        assert ([f.kind for f in report.findings], report.setup["cached_cases"]) == (["wrong_token"], 0)


@pytest.mark.parametrize(
    ("fault", "held"), [({"bad_row": 0}, 1), ({"bad_row": 2}, 3), ({"dies_of": "case 5"}, 1)]
)
def test_a_finding_keeps_only_the_requests_that_it_is_shown_to_need(fault, held):
    (finding,) = run(prompts(8), fault).findings
    (wave,) = finding._reproduction.waves
    assert (len(wave), finding._reproduction.isolated) == (held, True)
    assert finding.case in [sent.case for sent in wave]


def test_a_run_whose_outputs_are_kept_on_disk_gives_the_same_reports(monkeypatch, tmp_path):
    def reports(out):
        cases = prompts(40) + prompts(40, "later", wave=1)
        report = run(cases, {"bad_row": 3}, dtype="bfloat16", out=out)
        assert json.loads((out / "report.json").read_text())["results"] == report.to_dict()["results"]
        assert report.results[-1].speculative.text.strip()[:40] in (out / "report.html").read_text()
        return report.results, {type(result.plain) for result in report.results}

    in_memory, _ = reports(tmp_path / "first")
    monkeypatch.setattr(spool, "_TOKENS_IN_MEMORY", 50)
    on_disk, types = reports(tmp_path / "second")
    assert (on_disk, len(types)) == (in_memory, 2)


def test_a_failed_check_stands_although_a_later_spec_reads_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path))
    options = {"dtype": "bfloat16", "float32": False, "engine": {"fingerprint": "same", "mute": True}}
    run(prompts(1, "other"), **options)
    cases = prompts(40, max_tokens=24) + prompts(1, "sampled", temperature=1.0, seed=1, max_tokens=1)
    report = run(cases, {"lenient": 0.2}, {}, **options)
    assert "small_regrets" in [finding.kind for finding in report.findings]


def test_what_the_screen_doubts_is_not_pooled(monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", "1")
    report = run(prompts(150), engine={"rounding": 0.1}, dtype="bfloat16", float32=False, screen=True)
    assert "near_tie" in {result.verdict for result in report.results}
    assert "small_regrets" not in report.to_dict()["specs"][0]


def test_a_failure_is_repeated_in_its_whole_wave():
    config = make_config(backend="scripted", model="made-up", specs=["ngram:bad_row=3"], dtype="float32")
    with Session(config) as session:
        ran = session.prepare(
            {"ngram:bad_row=3": [Selected(Case(**case)) for case in prompts(140, max_tokens=4)]}
        )
        ran.finish()
        ran.repeat_failures("ngram:bad_row=3", ["case-3"])
    assert ran.report().results[3].recurrence == (4, 4)


def test_many_accepted_tokens_in_one_case_of_many_prove_little():
    counters = Counters(drafted=80, accepted=55)
    assert "in only 1 of 201 cases" in why_unproven(counters, Volume(201, 201, 4000, 201, 1))
    assert why_unproven(counters, Volume(201, 201, 4000, 201, 10)) is None
