"""The gate's answer, from made-up results."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from specparity.backends import UsageError
from specparity.gate.gate_file import load_gate
from specparity.gate.journal import Journal
from specparity.gate.records import gap_record, make_record
from specparity.gate.run import GateRun
from specparity.gate.scoping import make_scope
from specparity.gate.steps import StepEvent
from specparity.gate.terminal import render_gate
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.reporting.encoding import as_dict
from specparity.reporting.report import Finding
from support.bundles import bundle_of, report_of
from support.documents import typed, write
from support.gates import ENGINE, answer, report, statuses

WAIVER = ENGINE + "[[waive]]\nkind = 'overrun'\ncause = 'stop'\nreason = 'reported'\n"


def with_check(ran, name, outcome, case="a"):
    checks = (Check(name=name, outcome=outcome, cases=(case,)),)
    return replace(ran, specs=(replace(ran.specs[0], checks=checks),))


def test_drift_is_fixed_only_once_the_logprobs_agree(rule):
    old, now = report(a="logprob_drift").to_dict(), report(a="identical")
    assert "drift = true" in rule(now, baseline=old)["unchecked"][0]["why"]
    assert not rule(with_check(now, "logprob_drift", Outcome.PASS, "b"), baseline=old)["fixed"]
    compared = with_check(now, "logprob_drift", Outcome.PASS)
    assert len(rule(compared, baseline=old, text=ENGINE + "drift = true\n")["fixed"]) == 1


def test_what_showed_in_float32_is_fixed_by_a_rerun_there_or_by_equal_outputs(rule):
    old, tied = report(a="wrong_token").to_dict(), report(a="near_tie")
    old["findings"][0]["rerun_dtype"] = "float32"
    rerun = with_check(tied, "sensitivity", Outcome.SKIPPED)
    assert [len(rule(now, baseline=old)["fixed"]) for now in (tied, rerun, report(a="identical"))] == [
        0,
        1,
        1,
    ]


def test_small_regrets_are_fixed_by_their_check_or_by_equal_outputs(rule):
    tied = report(a="near_tie")
    pooled = Finding(
        kind="small_regrets", message="", symptoms=(), spec="ngram", results=(), case=None, command=None
    )
    old, checked = (
        replace(tied, findings=(pooled,)).to_dict(),
        with_check(tied, "small_regrets", Outcome.PASS),
    )
    assert [len(rule(now, baseline=old)["fixed"]) for now in (tied, checked, report(a="identical"))] == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("from_gate", [True, False])
def test_findings_are_new_known_or_fixed(rule, from_gate):
    old = report(a="overrun:budget", b="overrun:stop", c="identical")
    old = rule(old) if from_gate else old.to_dict()
    same = report(a="identical", b="overrun:stop", c="identical")
    assert answer(rule(same, baseline=old)) == ("pass", {"budget": "fixed", "stop": "known"})
    worse = report(a="overrun:budget", b="overrun:stop", c="crash")
    assert answer(rule(worse, baseline=old)) == ("fail", {"budget": "known", "stop": "known", "crash": "new"})


def test_an_identity_outlasts_a_release_a_name_and_a_prompt(rule):
    old = rule(report(a="crash", b="identical"))
    renamed = "[engines.next]\nbackend = 'transformers'\npython = 'other'\nmodels = 'm'"
    (finding,) = rule(report(b="crash", prompt="q", version="2"), text=renamed, baseline=old)["findings"]
    assert (finding["identity"], finding["status"]) == (old["findings"][0]["identity"], "known")


def test_a_finding_on_another_model_is_new(rule):
    other = ENGINE.replace("'m'", "'n'")
    assert answer(rule(report(a="crash"), text=other, baseline=rule(report(a="crash"))))[0] == "fail"


@pytest.mark.parametrize(
    "now",
    [
        report(b="identical"),
        report(a="refused", b="identical"),
        report(a="no_baseline"),
        report(a="hang"),
        report(a="identical", prompt="changed"),
        report(a="identical", accepted=0),
        "error",
        None,
    ],
)
def test_a_finding_is_fixed_only_if_its_case_ran_and_passed(rule, now):
    assert statuses(rule(now, baseline=rule(report(a="crash"))))["crash"] == "unchecked"


def test_an_unchecked_finding_stays_known(rule):
    between = rule(report(b="identical"), baseline=rule(report(a="crash")))
    assert answer(rule(report(a="crash", b="identical"), baseline=between)) == ("pass", {"crash": "known"})


def test_a_finding_stays_unchecked_until_its_max_tokens_is_back(rule):
    document, fine = rule(report(a="crash"), text=ENGINE + "max_tokens = 64"), report(a="identical")
    for limit, status in ((8, "unchecked"), (8, "unchecked"), (64, "fixed")):
        document = rule(fine, text=f"{ENGINE}max_tokens = {limit}", baseline=document)
        assert statuses(document) == {"crash": status}


def with_floor(outcome, cases="ab"):
    ran, message = report(**dict.fromkeys(cases, "identical")), "It is below the floor of 60.0%."
    check = Check(name="acceptance", outcome=outcome, message=message, lines=(), figures={})
    finding = Finding(
        kind="acceptance", message=message, symptoms=(), spec="ngram", results=(), case=None, command=None
    )
    finding = replace(finding, _reproduction=SimpleNamespace(min_acceptance=0.6))
    specs = (replace(ran.specs[0], checks=(check,)),)
    return replace(ran, specs=specs, findings=(finding,) * (outcome is Outcome.FAIL))


@pytest.mark.parametrize("from_gate", [True, False])
@pytest.mark.parametrize(("floor", "cases"), [(0.1, "ab"), (0.6, "a")])
def test_a_finding_stays_unchecked_until_its_floor_and_cases_are_back(rule, from_gate, floor, cases):
    low, text = with_floor(Outcome.FAIL), ENGINE + "min_acceptance = "
    document = rule(low, text=f"{text}0.6") if from_gate else low.to_dict()
    for rate, ids, status in (*[(floor, cases, "unchecked")] * 2, (0.6, "ab", "fixed")):
        document = rule(with_floor(Outcome.SKIPPED, ids), text=f"{text}{rate}", baseline=document)
        assert statuses(document) == {"acceptance": status}


@pytest.mark.parametrize(
    ("replay", "said"), [(Outcome.PASS, ("pass", "fixed")), (Outcome.INCONCLUSIVE, ("skipped", "unchecked"))]
)
def test_a_bundles_finding_is_fixed_only_if_its_replay_passes(rule, tmp_path, replay, said):
    bundle_of(report_of(), tmp_path / "kept")
    text, fine = f"allow = ['inconclusive']\nbundles = 'kept'\n{ENGINE}", report(a="identical")
    old = rule(fine, report(a="crash"), text=text)
    document = rule(fine, replace(fine, outcome=replay), text=text, baseline=old)
    assert (document["cells"][1]["outcome"], statuses(document)["crash"]) == said


@pytest.mark.parametrize("gap", ["skipped", "error", report(a="refused"), report(a="no_baseline")])
def test_a_waiver_is_not_unmatched_where_a_gap_could_hide_its_finding(rule, gap):
    def stale(more):
        document = rule(report(a="identical"), gap, text=WAIVER.replace("'m'", "['m', 'n']") + more)
        return [waiver["why"] for waiver in document["stale_waivers"]]

    assert (stale(""), stale("model = 'n'"), stale("model = 'm'")) == ([], [], ["unmatched"])
    assert stale("expires = 2001-01-01") == ["expired"]


def test_the_waiver_of_an_unchecked_finding_is_not_unmatched(rule):
    old = rule(report(a="overrun:stop"))
    assert rule(report(b="identical"), text=WAIVER, baseline=old)["stale_waivers"] == []


@pytest.mark.parametrize(
    ("from_gate", "path", "value", "said"),
    [
        (False, ("setup", "settings"), ..., "missing required field `settings` - at `$.setup`"),
        (False, ("setup", "model"), 3, "Expected `str | null`, got `int` - at `$.setup.model`"),
        (False, ("specs", 0, "spec"), "ngram:k=0", "ngram:k=0: k is the number"),
        (True, ("findings", 0, "cases"), None, "Expected `array`, got `null` - at `$.findings[0].cases`"),
        (
            True,
            ("results", 0, "speculative", "drafted"),
            "9",
            "got `str` - at `$.results[0].speculative.drafted`",
        ),
        (
            True,
            ("cells", 0, "specs", 0, "acceptance"),
            [1],
            "got `array` - at `$.cells[0].specs[0].acceptance`",
        ),
    ],
)
def test_a_damaged_baseline_is_named_with_its_cause(rule, from_gate, path, value, said):
    part = old = rule(report(a="crash")) if from_gate else report(a="crash").to_dict()
    for key in path[:-1]:
        part = part[key]
    if value is ...:
        del part[path[-1]]
    else:
        part[path[-1]] = value
    with pytest.raises(UsageError, match=rf"0\.json: .*{re.escape(said)}"):
        rule(report(a="identical"), baseline=old)


def test_a_known_finding_hides_no_doubt(rule):
    old = rule(report(a="crash"))
    assert answer(rule(report(a="crash", b="no_baseline"), baseline=old))[0] == "inconclusive"


def test_waivers_hold_expire_and_go_stale(rule):
    failing = report(a="overrun:stop", b="identical")
    waived = rule(failing, text=WAIVER + "expires = 2999-01-01")
    assert (*answer(waived), waived["stale_waivers"]) == ("pass", {"stop": "waived"}, [])
    expired = rule(failing, text=WAIVER + "expires = 2001-01-01", baseline=waived)
    assert (expired["outcome"], expired["stale_waivers"][0]["why"]) == ("fail", "expired")
    other = rule(report(a="overrun:budget"), text=WAIVER)
    assert (other["outcome"], other["stale_waivers"][0]["why"]) == ("fail", "unmatched")
    assert rule(None, text=WAIVER)["stale_waivers"] == []
    by_identity = f"{ENGINE}[[waive]]\nidentity = '{waived['findings'][0]['identity']}'\nreason = 'r'"
    assert rule(failing, text=by_identity)["outcome"] == "pass"


@pytest.mark.parametrize(
    ("gap", "word"),
    [
        (report(a="refused"), "refused"),
        ("skipped", "skipped"),
        (report(a="no_baseline"), "inconclusive"),
        (report(a="identical", accepted=0), "inconclusive"),
    ],
)
def test_a_gap_is_no_pass_unless_it_is_allowed(rule, gap, word):
    two, fine = ENGINE.replace("'m'", "['m', 'n']"), report(a="identical")
    assert rule(fine, gap, text=two)["outcome"] == "inconclusive"
    allowed = rule(fine, gap, text=f"allow = ['{word}']\n{two}")
    assert (allowed["outcome"], allowed["cells"][1]["outcome"]) == ("pass", "skipped")
    assert rule(fine, gap, text=f"{two}[[allow]]\nwhat = '{word}'\nmodel = 'm'")["outcome"] == "inconclusive"
    assert rule(gap, gap, text=f"allow = ['{word}']\n{two}")["outcome"] == "inconclusive"


def test_a_case_that_is_newly_refused_is_a_gap(rule):
    now = report(a="identical", b="refused")
    assert rule(now)["outcome"] == "pass"
    assert rule(now, baseline=rule(report(a="identical", b="identical")))["outcome"] == "inconclusive"


@pytest.mark.parametrize(
    ("cases", "accepted", "outcome"),
    [(20, 30, "fail"), (20, 49, "pass"), (20, 70, "pass"), (1, 50, "pass"), (1, 44, "inconclusive")],
)
def test_acceptance_is_compared(rule, cases, accepted, outcome):
    passing = {f"c{number}": "identical" for number in range(cases)}
    document = rule(report(accepted=accepted, **passing), baseline=rule(report(**passing)))
    assert answer(document) == (outcome, {"acceptance_drop": "new"} if outcome == "fail" else {})
    assert document["cells"][0]["specs"][0]["baseline"]["accepted"] == 50 * cases


def test_one_engine_can_be_the_baseline_of_another(rule):
    text = f"baseline_engine = 'old'\n{ENGINE}[engines.old]\nbackend = 'transformers'\nmodels = 'm'"
    old = report(a="crash", b="identical")
    better = rule(report(a="identical", b="identical", version="2"), old, text=text)
    assert (better["outcome"], [finding["cell"] for finding in better["fixed"]]) == (
        "pass",
        ["transformers / m"],
    )
    assert rule(report(a="crash", b="hang"), old, text=text)["outcome"] == "fail"
    assert rule(report(a="refused"), old, text=f"allow = ['refused']\n{text}")["outcome"] == "inconclusive"


def test_the_cases_and_the_search_share_a_finding(rule):
    document = rule(report(a="crash"), report(s="crash"), text=ENGINE + "fuzz_budget = 1")
    assert [(finding["source"], finding["cases"]) for finding in document["findings"]] == [("cases", ["a"])]


def test_a_search_is_a_baseline_for_its_method(rule):
    found = json.dumps(replace(report(s="crash"), search={"seed": 0}).to_dict())
    old = json.loads(found.replace('"ngram"', '"ngram:k=7"'))
    assert answer(rule(report(a="crash", b="identical"), baseline=old)) == ("pass", {"crash": "known"})


def test_a_search_in_the_baseline_does_not_hide_a_run(rule):
    cases = {f"c{number}": "identical" for number in range(20)} | {"a": "hang"}
    olds = [report(**cases).to_dict(), replace(report(s="crash"), search={"seed": 0}).to_dict()]
    document = rule(report(accepted=30, b="crash", **cases), baseline=olds)
    assert answer(document) == ("fail", {"hang": "known", "crash": "known", "acceptance_drop": "new"})


def test_a_spec_that_the_baseline_lacks_is_named(rule):
    fine = report(a="identical")
    (cell,) = rule(fine, text=ENGINE + "specs = 'ngram:k=7'", baseline=rule(fine))["cells"]
    assert cell["notes"] == ["The baseline has no such spec for this cell: ngram:k=7."]


def test_a_sweep_is_a_baseline_for_each_of_its_models(rule):
    old = report(a="overrun:stop").to_dict()
    old["findings"][0]["model"] = "m"
    for part in ("specs", "results"):
        old[part] = [old[part][0] | {"model": model} for model in "mn"]
    ran = report(a="overrun:stop")
    now = [replace(ran, setup={**ran.setup, "model": model}) for model in "mn"]
    document = rule(*now, text=ENGINE.replace("'m'", "['m', 'n']"), baseline=old)
    assert [finding["status"] for finding in document["findings"]] == ["known", "known"]


def test_an_engine_that_skips_everything_is_no_pass(rule):
    text = f"allow = ['skipped']\n{ENGINE}[engines.vllm]"
    assert rule(report(a="identical"), "skipped", text=text)["outcome"] == "inconclusive"


def test_a_bundle_does_not_stand_in_for_the_models(rule, tmp_path):
    bundle_of(report_of(), tmp_path / "kept")
    text = f"allow = ['skipped']\nbundles = 'kept'\n{ENGINE}"
    assert rule("skipped", report(a="identical"), text=text)["outcome"] == "inconclusive"


def test_machines_with_different_releases_are_no_pass(rule):
    reports = (report(a="identical", version=version) for version in "12")
    assert rule(*reports, text=ENGINE.replace("'m'", "['m', 'n']"))["outcome"] == "inconclusive"


def test_a_merge_keeps_the_result_with_a_new_finding(tmp_path):
    (tmp_path / "gate.toml").write_text("version = 1\n" + WAIVER)
    scope = make_scope(load_gate(str(tmp_path / "gate.toml")), tmp_path / "out")
    for name, verdict in (("1", "overrun:stop"), ("2", "crash")):
        Journal(tmp_path / name).write(make_record(scope.cells[0].steps[0], report(a=verdict)), {})
    (merged := GateRun(scope, tmp_path / "out")).merge([tmp_path / "1", tmp_path / "2"])
    assert answer(as_dict(merged.document())) == ("fail", {"crash": "new"})


@pytest.fixture
def merge(tmp_path):
    def merge(*shards):
        """For each folder its interpreter, its shard, and a report or a gap's name."""
        (tmp_path / "gate.toml").write_text("version = 1\n" + ENGINE.replace("'m'", "['m', 'n']"))
        gate = load_gate(str(tmp_path / "gate.toml"))
        for number, (python, shard, ran) in enumerate(shards):

            def run(job, ran=ran):
                (step,) = job.cell.steps
                record = gap_record(step, ran, "why") if isinstance(ran, str) else make_record(step, ran)
                yield StepEvent(step, record)

            out = tmp_path / "shards" / str(number)
            scope = make_scope(gate, out, shard=shard, pythons=[python])
            list(GateRun(scope, out).run(SimpleNamespace(width=1, run=run), fresh=True))
        (merged := GateRun(make_scope(gate, tmp_path / "out"), tmp_path / "out")).merge([tmp_path / "shards"])
        return as_dict(merged.document())

    return merge


def test_a_merge_does_not_forget_the_baseline_of_its_shards(merge, tmp_path):
    write(merge(("here", None, report(a="identical"))), tmp_path / "out")
    gate, baselines = load_gate(str(tmp_path / "gate.toml")), [str(tmp_path / "out")]

    def again(source, out, baselines=()):
        merged = GateRun(make_scope(gate, tmp_path / out, baselines=baselines), tmp_path / out)
        merged.merge([tmp_path / source])
        merged.end()
        return merged.document().gate.baseline

    assert again("shards", "candidate", baselines) == baselines[0]
    with pytest.raises(UsageError, match=r"judged against .*out\. Give --baseline"):
        again("candidate", "candidate")
    assert again("candidate", "candidate", baselines) == baselines[0]


def test_shards_with_different_interpreter_paths_merge(merge):
    fine = report(a="identical")
    shards = [("here", "1/2", "error"), ("here", "1/2", fine), ("there", "2/2", fine), ("third", "2/2", fine)]
    assert merge(*shards)["outcome"] == "pass"


@pytest.mark.parametrize(
    ("python", "now", "said"),
    [
        ("old", report(a="identical", version="2"), "two releases, 1 and 2"),
        ("new", report(a="crash"), "two interpreters, old and new"),
        ("new", "error", "two interpreters, old and new"),
    ],
)
def test_a_merge_refuses_another_releases_journal(merge, python, now, said):
    with pytest.raises(UsageError, match=said):
        merge(("old", None, report(a="identical")), (python, "1/2", now))


def test_a_bundle_that_a_full_disk_has_no_room_for_costs_no_finding(rule):
    crashed = report(a="crash")
    finding = replace(crashed.findings[0], notes=("No bundle could be written: No space left on device",))
    assert answer(rule(replace(crashed, findings=(finding,)))) == ("fail", {"crash": "new"})


def test_text_stays_text_in_every_report(rule, tmp_path):
    nasty = "<script>alert(1)</script>\x1b[2J\x00```[red]\ud83d"
    waiver = '[[waive]]\nkind = "hang"\nreason = "<script>alert(1)</script>\\u001b"\n'
    old = rule(report(a=f"overrun:{nasty}"))
    document = rule(report(a="identical", b=f"crash:{nasty}", c="hang"), text=ENGINE + waiver, baseline=old)
    write(document, tmp_path)
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None
    page, summary = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "report.md"))
    shown = render_gate(typed(document)).plain
    assert ("<script>alert" in page, "[red]" in shown) == (False, True)
    assert not re.search("[\x00\x1b\ud83d]", page + summary + shown)
