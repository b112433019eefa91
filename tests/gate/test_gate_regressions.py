"""What a known finding, a waiver or a changed set of cases must not hide. The results are made up."""

import random
from collections import Counter
from dataclasses import replace
from string import ascii_lowercase

import pytest

from specparity.backends import Generation
from specparity.cases.case import Case
from specparity.gate.repeats import send_again
from specparity.gate.spread import Changes, weigh
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.reproduction import Recurrence
from support.gates import ENGINE, answer, changed, report

STEADY, SOMETIMES, NEVER = Recurrence(16, 16), Recurrence(4, 2), Recurrence(4, 0)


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

    @pytest.mark.parametrize("chance", [{"recurrence": SOMETIMES}, {"recurrence": STEADY, "_pooled": True}])
    @pytest.mark.parametrize(
        ("cases", "outcome"),
        [("ax", "pass"), ("uvwx", "pass"), ("abcx", "inconclusive"), ("abcdefghijkl", "fail")],
    )
    def test_what_comes_by_chance_takes_a_sign_test(self, rule, chance, cases, outcome):
        now = changed(failing(cases), set(cases) - set("abc"), **chance)
        assert rule(now, baseline=rule(failing("abc")))["outcome"] == outcome

    def test_the_repeats_count_though_they_do_not_all_fail(self, rule):
        now = changed(failing("abcdefg", "crash"), "bcdefg", recurrence=Recurrence(16, 12))
        document = rule(now, baseline=rule(failing("a", "crash")))
        assert (document["outcome"], "72 of 96" in document["findings"][0]["notes"][-1]) == ("fail", True)

    @pytest.mark.parametrize(("before", "outcome"), [("identical", "fail"), ("near_tie", "inconclusive")])
    def test_a_small_regret_is_borderline_only_after_a_near_tie(self, rule, before, outcome):
        now = changed(failing("ab"), "b", recurrence=STEADY, regret=0.15, tolerance=0.1)
        old = changed(failing("a"), "b", verdict=Verdict(before))
        assert rule(now, baseline=rule(old))["outcome"] == outcome

    @pytest.mark.parametrize("verdict", ["wrong_token", "crash", "overrun", "bad_response"])
    def test_only_a_sampled_cases_token_depends_on_the_draw(self, rule, verdict):
        old, now = (
            changed(failing(cases, verdict), "b", case=Case(id="b", prompt="p", temperature=1))
            for cases in ("a", "ab")
        )
        outcome = rule(changed(now, "b", recurrence=STEADY), baseline=rule(old))["outcome"]
        assert outcome == ("inconclusive" if verdict == "wrong_token" else "fail")

    @pytest.mark.parametrize(("others", "outcome"), [(Recurrence(16, 14), "pass"), (NEVER, "fail")])
    def test_one_of_many_unsteady_cases_can_look_steady(self, rule, others, outcome):
        now = changed(changed(failing("uvwx", "crash"), "uvw", recurrence=others), "x", recurrence=STEADY)
        assert rule(now, baseline=rule(failing("abcdefghijkl", "crash")))["outcome"] == outcome

    @pytest.mark.parametrize("cases", ["ab", "b"])
    def test_a_case_that_was_not_sent_again_is_a_gap(self, rule, cases):
        assert rule(failing(cases), baseline=rule(failing("a")))["outcome"] == "inconclusive"

    @pytest.mark.parametrize("cases", [8, 40])
    @pytest.mark.parametrize("rate", [0.15, 0.7, 0.9])
    def test_an_unchanged_intermittent_fault_nearly_always_passes(self, cases, rate):
        draw, outcomes = random.Random(1).random, Counter()

        def repeat(names):
            return {name: Recurrence(4, sum(draw() < rate for _ in range(4))) for name in names}

        for _ in range(300):
            before, now = ({case for case in range(cases) if draw() < rate} for _ in "ab")
            new, old = sorted(now - before), sorted(now & before)
            if before and new:
                seen = send_again(repeat, new, old)
                repeats = ([seen[case] for case in own if case in seen] for own in (new, old))
                outcomes[weigh(Changes(cases, len(new), len(before - now), len(old), *repeats))[0]] += 1
        assert outcomes[Outcome.FAIL] <= 5
        assert outcomes[Outcome.INCONCLUSIVE] <= 12 < outcomes[Outcome.PASS]

    @pytest.mark.parametrize(
        ("added", "fail", "outcome"),
        [
            ("0", "0", "pass"),
            ("0123456789", "01", "pass"),
            ("01", "01", "inconclusive"),
            ("012", "012", "fail"),
        ],
    )
    def test_added_cases_are_held_to_the_baselines_share(self, rule, added, fail, outcome):
        shared = "abcdefghijklmnopqrst"
        document = rule(failing("a" + fail, of=shared + added), baseline=rule(failing("a", of=shared)))
        (finding,) = document["findings"]
        assert (document["outcome"], finding["spread"]) == (outcome, list(fail))
        assert f"{len(fail)} of {len(added)} added or edited" in finding["notes"][-1]

    def test_so_are_edited_cases(self, rule):
        now = failing("abcdefghijklmnopqrstuvw", prompt="edited")
        assert rule(now, baseline=rule(failing("a")))["outcome"] == "fail"

    def test_a_longer_output_is_not_called_worse(self, rule):
        now = changed(failing("ab"), "b", plain=Generation(text="x and more"), recurrence=STEADY)
        assert answer(rule(now, baseline=rule(failing("a")))) == ("inconclusive", {"wrong_token": "known"})

    def test_a_waiver_outranks_it(self, rule):
        text = ENGINE + "[[waive]]\nkind = 'wrong_token'\nreason = 'r'"
        document = rule(failing("abcdefghij"), text=text, baseline=rule(failing("a")))
        assert answer(document) == ("pass", {"wrong_token": "waived"})


class TestNearTies:
    def tied(self, cases, wrong="x"):
        return changed(failing(wrong), cases, verdict=Verdict.NEAR_TIE)

    @pytest.mark.parametrize("text", [ENGINE, ENGINE + "[[waive]]\nkind = 'wrong_token'\nreason = 'r'"])
    @pytest.mark.parametrize(("now", "outcome"), [("defghi", "pass"), ("abcdefghijkl", "inconclusive")])
    def test_a_rise_under_a_forgiven_wrong_token_is_a_gap(self, rule, text, now, outcome):
        assert rule(self.tied(now), text=text, baseline=rule(self.tied("abc")))["outcome"] == outcome

    @pytest.mark.parametrize(
        ("now", "outcome"), [("abcdefghi", "pass"), (ascii_lowercase[:23], "inconclusive")]
    )
    def test_with_no_baseline_a_waiver_does_not_cover_a_majority(self, rule, now, outcome):
        text = ENGINE + "[[waive]]\nkind = 'wrong_token'\nreason = 'r'"
        assert rule(self.tied(now), text=text)["outcome"] == outcome

    @pytest.mark.parametrize(("now", "status"), [("defghi", "known"), ("abcdefghijkl", "new")])
    def test_known_small_regrets_can_spread(self, rule, now, status):
        pooled = replace(failing("a").findings[0], kind="small_regrets", results=(), case=None)
        old, now = (replace(self.tied(cases, ""), findings=(pooled,)) for cases in ("abc", now))
        assert [finding["status"] for finding in rule(now, baseline=rule(old))["findings"]] == [status]


class TestAcceptance:
    @pytest.mark.parametrize(("accepted", "outcome"), [(399, "pass"), (360, "inconclusive"), (68, "fail")])
    def test_small_totals_pass_if_an_added_case_explains_their_change(self, rule, accepted, outcome):
        def totals(cases, **counts):
            ran = with_totals_only(failing((), of=ascii_lowercase[:cases]))
            return replace(ran, specs=(replace(ran.specs[0], **counts),))

        old = rule(totals(20, drafted=460, accepted=382))
        assert rule(totals(21, drafted=483, accepted=accepted), baseline=old)["outcome"] == outcome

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
