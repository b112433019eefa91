"""What a known finding, a waiver or a changed set of cases must not hide. The results are made up."""

from dataclasses import replace

import pytest

from specparity.backends import Generation
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome
from specparity.reporting.reproduction import Recurrence
from support.gates import ENGINE, answer, changed, report

STEADY, SOMETIMES, NEVER = Recurrence(4, 4), Recurrence(4, 2), Recurrence(4, 0)


def failing(cases, verdict="wrong_token", of="abcdefghijklmnopqrstuvwx", **keywords):
    return report(**{case: verdict if case in cases else "identical" for case in of}, **keywords)


def renamed(ran):
    results = [replace(r, case=replace(r.case, id=f"new/{r.case.id}")) for r in ran.results]
    failed = tuple(result for result in results if result.outcome is Outcome.FAIL)
    return replace(
        ran, results=tuple(results), findings=tuple(replace(f, results=failed) for f in ran.findings)
    )


def with_totals_only(ran):
    return changed(ran, speculative=Generation(text="x"))


class TestSpread:
    @pytest.mark.parametrize("verdict", ["wrong_token", "crash"])
    @pytest.mark.parametrize("rename", [renamed, lambda ran: ran])
    def test_one_steady_case_makes_a_known_finding_new(self, rule, verdict, rename):
        now = rename(changed(failing("ab", verdict), "b", recurrence=STEADY))
        document = rule(now, baseline=rule(failing("a", verdict)))
        assert answer(document) == ("fail", {verdict: "new"})
        assert document["findings"][0]["spread"] == [now.results[1].case.id]

    def test_it_is_new_however_many_others_are_fixed(self, rule):
        now = changed(failing("x"), "x", recurrence=STEADY)
        assert rule(now, baseline=rule(failing("abcdefghij")))["outcome"] == "fail"

    @pytest.mark.parametrize(
        "chance",
        [
            {"recurrence": SOMETIMES},
            {"recurrence": STEADY, "regret": 0.15, "tolerance": 0.1},
            {"recurrence": STEADY, "_pooled": True},
        ],
    )
    @pytest.mark.parametrize(
        ("cases", "outcome"), [("ax", "pass"), ("uvwx", "pass"), ("abcdefghijkl", "fail")]
    )
    def test_what_comes_by_chance_takes_a_sign_test(self, rule, chance, cases, outcome):
        now = changed(failing(cases), cases, **chance)
        assert rule(now, baseline=rule(failing("abc")))["outcome"] == outcome

    def test_a_sampled_case_comes_by_chance_unless_it_crashes(self, rule):
        def outcome(verdict):
            old, now = (
                changed(failing(cases, verdict), "b", case=Case(id="b", prompt="p", temperature=1))
                for cases in ("a", "ab")
            )
            return rule(changed(now, "b", recurrence=STEADY), baseline=rule(old))["outcome"]

        assert (outcome("wrong_token"), outcome("crash")) == ("pass", "fail")

    @pytest.mark.parametrize(("others", "outcome"), [(SOMETIMES, "pass"), (NEVER, "fail")])
    def test_one_of_many_unsteady_cases_can_look_steady(self, rule, others, outcome):
        now = changed(changed(failing("uvwx", "crash"), "uvw", recurrence=others), "x", recurrence=STEADY)
        assert rule(now, baseline=rule(failing("abcd", "crash")))["outcome"] == outcome

    @pytest.mark.parametrize(("cases", "outcome"), [("ab", "fail"), ("b", "inconclusive")])
    def test_a_case_that_was_not_sent_again_is_no_pass(self, rule, cases, outcome):
        assert rule(failing(cases), baseline=rule(failing("a")))["outcome"] == outcome

    def test_an_added_or_changed_case_has_not_passed_before(self, rule):
        now = changed(failing("abz", of="abcdefz"), "b", case=Case(id="b", prompt="other"))
        assert answer(rule(now, baseline=rule(failing("a", of="abcdef")))) == (
            "pass",
            {"wrong_token": "known"},
        )

    def test_a_longer_output_is_not_called_worse(self, rule):
        now = changed(failing("ab"), "b", plain=Generation(text="x and more"), recurrence=STEADY)
        assert answer(rule(now, baseline=rule(failing("a")))) == ("inconclusive", {"wrong_token": "known"})

    def test_a_waiver_outranks_it(self, rule):
        text = ENGINE + "[[waive]]\nkind = 'wrong_token'\nreason = 'r'"
        document = rule(failing("abcdefghij"), text=text, baseline=rule(failing("a")))
        assert answer(document) == ("pass", {"wrong_token": "waived"})


class TestAcceptance:
    @pytest.mark.parametrize("counts", [with_totals_only, lambda ran: ran])
    @pytest.mark.parametrize(("accepted", "outcome"), [(14, "fail"), (80, "pass")])
    @pytest.mark.parametrize("rename", [renamed, lambda ran: ran])
    def test_it_is_compared_with_a_case_added_or_a_file_renamed(
        self, rule, counts, accepted, outcome, rename
    ):
        cases = [f"c{number}" for number in range(200)]
        old = rule(counts(failing((), of=cases, accepted=80)))
        now = rename(counts(failing((), of=[*cases, "added"], accepted=accepted)))
        document = rule(now, baseline=old)
        assert (document["outcome"], document["cells"][0]["specs"][0]["comparison"]["outcome"]) == (
            outcome,
        ) * 2

    @pytest.mark.parametrize("now", [with_totals_only(failing((), of="abcdwxyz")), failing((), of="wxyz")])
    def test_what_cannot_be_compared_is_a_gap(self, rule, now):
        old = rule(with_totals_only(failing((), of="abcd")))
        document = rule(now, baseline=old)
        (gap,) = document["cells"][0]["specs"][0]["gaps"]
        assert (document["outcome"], gap["what"], "not compared" in gap["message"]) == (
            "inconclusive",
            "acceptance",
            True,
        )
        assert rule(now, baseline=old, text=f"allow = ['acceptance']\n{ENGINE}")["outcome"] == "pass"

    @pytest.mark.parametrize("text", [ENGINE.replace("'m'", "'n'"), ENGINE + "specs = 'ngram:k=7'"])
    def test_a_renamed_cell_or_spec_is_a_gap(self, rule, text):
        assert (
            rule(failing((), accepted=14), text=text, baseline=rule(failing(())))["outcome"] == "inconclusive"
        )

    def test_a_baseline_that_did_not_end_is_a_gap(self, rule):
        fine, two = failing(()), ENGINE.replace("'m'", "['m', 'n']")
        document = rule(fine, fine, text=two, baseline=rule(fine, None, text=two))
        assert [cell["outcome"] for cell in document["cells"]] == ["pass", "inconclusive"]

    def test_an_added_cell_is_none(self, rule):
        fine = failing(())
        assert (
            rule(fine, fine, text=ENGINE.replace("'m'", "['m', 'n']"), baseline=rule(fine))["outcome"]
            == "pass"
        )


class TestEvidence:
    @pytest.mark.parametrize(
        ("cases", "verdict", "outcome"),
        [
            ("abcd", "crash", "inconclusive"),
            ("abc", "hang", "inconclusive"),
            ("abcd", "overrun", "inconclusive"),
            ("a", "crash", "pass"),
            ("abc", "overrun", "pass"),
        ],
    )
    def test_what_is_forgiven_is_not_tested(self, rule, cases, verdict, outcome):
        ran = failing(cases, verdict, of="abcd")
        waived = rule(ran, text=f"{ENGINE}[[waive]]\nkind = '{verdict}'\nreason = 'r'")
        assert (waived["outcome"], rule(ran, baseline=rule(ran))["outcome"]) == (outcome, outcome)

    def test_a_known_finding_does_not_lower_the_floor(self, rule):
        ran = failing("a", "overrun")
        ran = replace(ran, specs=(replace(ran.specs[0], accepted=1),))
        assert answer(rule(ran, baseline=rule(ran))) == ("inconclusive", {"overrun": "known"})

    def test_allowing_refusals_covers_those_that_fail(self, rule):
        ran = changed(failing("a", "refused"), "a", outcome=Outcome.FAIL)
        finding = replace(failing("a").findings[0], kind="refused")
        ran = replace(ran, outcome=Outcome.FAIL, findings=(finding,))
        assert answer(rule(ran)) == ("fail", {"refused": "new"})
        assert answer(rule(ran, text=f"allow = ['refused']\n{ENGINE}")) == ("pass", {"refused": "waived"})


def test_an_earlier_reports_secret_is_not_handed_on(rule):
    old = failing("a", "crash").to_dict()
    old["findings"][0]["case"]["options"] = {"api_key": "swordfish"}
    old["findings"][0]["message"] = "swordfish was refused"
    document = rule(failing(()), baseline=old)
    assert (len(document["fixed"]), "swordfish" in str(document)) == (1, False)
