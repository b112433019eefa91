"""A crash costs few starts, and no other case its verdict."""

from collections import Counter

import pytest

import specparity
from specparity.backends.transformers.refusals import ruins_the_process
from support.commands import PLANTED


def cases(count, options=None, name="case", **more):
    """`options` are by a case's number."""
    return [
        {"id": f"{name}-{n}", "prompt": f"{name} {n}", "max_tokens": 8, "options": (options or {}).get(n, {})}
        | more
        for n in range(count)
    ]


def run(own_cases, faults=None, **options):
    spec = {"method": "ngram", **(faults or {})}
    return specparity.run(
        backend="crashing", model="made-up", specs=[spec], cases=own_cases, dtype="float32", **options
    )


def verdicts(report):
    return Counter(result.verdict.value for result in report.results)


def starts(report):
    return report.setup["engine_starts"]


def test_two_culprits_in_a_large_wave_are_two_findings_and_the_rest_are_judged():
    report = run(cases(70, {5: {"sampler": 1}, 40: {"cache": 1}, 66: {"garbled": 1}}))
    assert verdicts(report) == {"identical": 67, "crash": 2, "bad_response": 1}
    crashes = [finding for finding in report.findings if finding.kind == "crash"]
    assert [finding.case.id for finding in crashes] == ["case-5", "case-40"]
    assert crashes[0].cause == crashes[1].cause, "only their tracebacks differ"
    # Both sides, five deaths, and a new engine to try each finding alone.
    assert starts(report) <= 2 + 5 + 3


def test_requests_like_three_culprits_are_not_sent_and_have_not_passed():
    fatal = {n: {"sampler": 1} for n in range(0, 60, 2)}
    report = run(cases(60, fatal) + cases(20, {3: {"sampler": 1}, 9: {"cache": 1}}, "later", wave=1))
    assert verdicts(report) == {"identical": 48, "crash": 4, "no_baseline": 28}
    unsent = next(result for result in report.results if result.case.id == "later-3")
    assert (unsent.outcome, "options.sampler" in unsent.message) == ("inconclusive", True)
    assert len(report.findings) == 2
    assert starts(report) <= 2 + 8 + 2


@pytest.mark.parametrize(("faults", "sizes"), [({}, [4, 12]), ({"every_prompt": True}, [150])])
def test_wrong_tokens_are_one_finding_for_each_trigger_unless_they_need_none(faults, sizes):
    options = {n: {"harmless": 1} for n in range(100, 150)} | {n: {"penalty": 1} for n in range(12)}
    report = run(cases(150, options | {n: {"bias": 1} for n in range(20, 24)}), faults)
    assert sorted(len(finding.results) for finding in report.findings) == sizes
    assert {finding.key for finding in report.findings} == {("wrong_token", "")}


def test_a_fault_of_the_batch_still_shows_beside_a_culprit():
    report = run(cases(12, {0: {"sampler": 1}}), {"bad_row": 10})
    assert verdicts(report) == {"identical": 10, "crash": 1, "wrong_token": 1}


def test_an_engine_that_dies_of_everything_is_given_up():
    many = [case for wave in range(10) for case in cases(20, name=f"wave{wave}", wave=wave)]
    report = run(many, {"always": True})
    assert (report.outcome, len(report.findings), set(verdicts(report))) == (
        "fail",
        1,
        {"crash", "no_baseline"},
    )
    assert starts(report) <= 11


def test_a_crash_of_the_whole_batch_is_one_case():
    report = run(cases(40, {30: {"garbled": 1}}), {"largest_batch": 32})
    assert verdicts(report) == {"identical": 38, "crash": 1, "bad_response": 1}
    assert report.findings[0].cause.endswith("(only when the wave's requests run together)")


@pytest.mark.parametrize("one_engine", ["0", "1"])
@pytest.mark.parametrize(
    ("largest", "how", "restarts"), [(32, "in batches of up to 12", 1), (1, "one by one", 2)]
)
def test_a_wave_that_the_plain_side_cannot_run_is_split_on_both(
    largest, how, restarts, one_engine, monkeypatch
):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)
    for _ in ("cold", "with whatever was cached"):
        report = run(cases(96), engine={"largest_batch": largest, "fingerprint": "split"})
        assert (report.outcome, verdicts(report), starts(report)) == ("pass", {"identical": 96}, 2 + restarts)
        assert any("96 requests" in note and how in note for note in report.notes)


def test_screening_does_not_blame_speculation_for_a_batch_that_neither_side_can_run():
    report = run(cases(40), engine={"largest_batch": 32}, screen=True)
    assert (report.outcome, report.findings) == ("pass", ())


def test_what_ends_the_plain_engine_is_not_sent_to_the_other():
    report = run(cases(10, {4: {"ends_both": 1}}))
    assert (verdicts(report), starts(report)) == ({"identical": 9, "no_baseline": 1}, 2 + 2)


@pytest.mark.engine
class TestOnTransformers:
    RAISES, POISONS, HEALTHY = 1, 9, 20

    def run(self, model, *lengths):
        own = [
            {"id": str(n), "prompt_ids": [70 + n] * length, "max_tokens": 8, "ignore_eos": True}
            for n, length in enumerate(lengths)
        ]
        report = specparity.run(
            model=model, specs=["draft:error_rate=0.3"], cases=own, env=PLANTED, cache=False
        )
        return [result.verdict for result in report.results], starts(report)

    def test_exceptions_cost_no_restart(self, tiny_llama):
        found = self.run(tiny_llama, self.HEALTHY, *[self.RAISES] * 12, self.HEALTHY)
        assert found == (["identical", *["crash"] * 12, "identical"], 2)

    def test_one_that_leaves_damage_before_any_answer_is_not_blamed_on_the_next(self, tiny_llama):
        assert self.run(tiny_llama, self.POISONS, self.HEALTHY) == (["crash", "identical"], 3)

    @pytest.mark.parametrize(
        ("error", "ruins"),
        [
            (RuntimeError("CUDA error: device-side assert triggered"), True),
            (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), True),
            (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), True),
            (MemoryError(), True),
            (IndexError("index out of range in self"), False),
        ],
    )
    def test_a_devices_error_ends_the_process(self, error, ruins):
        assert ruins_the_process(error) is ruins
