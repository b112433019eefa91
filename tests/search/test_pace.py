"""What a search tries first, and how it keeps its budget. The clock here is a made-up engine's."""

import pytest

import specparity
from specparity import Case
from specparity.backends.engine import Engine
from specparity.backends.registry import BUILT_IN
from specparity.cases.selection import Selected, select
from specparity.config import make_config
from specparity.runner.progress import Progress
from specparity.search.fuzzing import fuzzing
from specparity.search.pace import Pace
from specparity.search.suite_queue import SHORT, SuiteQueue


def case(prompt, output, name=""):
    return Case(id=name, prompt_ids=[5] * prompt, max_tokens=output)


def test_the_pace_learns_what_prompts_and_outputs_each_cost():
    def seconds(cases):
        return sum(0.02 * len(c.prompt_ids) + 0.01 * c.max_tokens for c in cases) + 0.05 * cases[0].max_tokens

    pace = Pace()
    for cases in ([case(20, 64)] * 8, [case(60, 12)] * 70, [case(5, 100)], [case(400, 8)] * 2):
        pace.learn([cases], seconds(cases))
    for cases in ([case(900, 12)], [case(30, 20)] * 40, [case(10, 300)]):
        assert pace.seconds(cases) == pytest.approx(seconds(cases), rel=0.3)


def test_long_cases_wait_for_all_short_ones_and_a_wave_is_cut_to_the_time_left():
    cases = [
        ("a", case(4000, 8, "long")),
        *(("a", case(10, 8, f"a{n}")) for n in range(4)),
        ("b", case(9, 30, "b")),
    ]
    selected, pace = [Selected(one, suite=suite) for suite, one in cases], Pace()
    queue = SuiteQueue(selected, batches=False)
    assert [one.id for (one,) in queue.take(99, SHORT, pace, 1)] == ["a0", "b", "a1", "a2", "a3"]
    assert [one.id for (one,) in queue.take(99, 4096, pace, 1)] == ["long"]
    pace.learn([[case(10, 8)] * 2], 1.0)
    (wave,) = SuiteQueue(selected, batches=True).take(99, 4096, pace, 1.01)
    assert [one.id for one in wave] == ["a0", "a1"]


@pytest.fixture
def sent(monkeypatch):
    """The requests that were decoded with drafts. Only tokens move the search's clock."""
    requests, now, generate = [], [0.0], Engine.generate

    def slow(engine, wave, **options):
        outputs = generate(engine, wave, **options)
        requests.extend(request for request, output in zip(wave, outputs, strict=True) if output.counters)
        now[0] += sum(0.002 * len(request.prompt_ids) + 0.01 * request.max_tokens for request in wave)
        return outputs

    class Clock:
        monotonic = staticmethod(lambda: now[0])

    monkeypatch.setitem(BUILT_IN, "scripted", "support.scripted_engine:ScriptedBackend")
    monkeypatch.setattr(Engine, "generate", slow)
    for module in ("search.search", "search.fuzz_run", "search.fuzzing", "search.candidates", "runner.pool"):
        monkeypatch.setattr(f"specparity.{module}.time", Clock)
    return requests


def fuzz(budget, spec="ngram"):
    return specparity.fuzz(
        backend="scripted", model="made-up", dtype="float32", specs=[spec], budget=budget, seed=1, cache=False
    )


@pytest.mark.parametrize("one_engine", ["0", "1"])
def test_a_search_starts_from_the_standard_suite_and_keeps_its_budget(sent, one_engine, monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", one_engine)
    report = fuzz(60)
    assert 40 < report.search["seconds"] <= 60
    assert {result.case.id.partition("/")[0] for result in report.results} > {"smoke"}
    assert max(len(request.prompt_ids) for request in sent) <= SHORT
    assert "The budget did not reach" in str(report)


def test_with_room_for_one_engine_a_find_takes_few_starts(sent, monkeypatch):
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", "1")
    report = fuzz(100, "ngram:never_stops=true")
    assert (report.findings[0].kind, report.search["engine_starts"] <= 8) == ("overrun", True)


def test_only_that_case_runs_and_then_cases_made_from_it(sent):
    config = make_config(backend="scripted", model="made-up", dtype="float32", cache=False)
    selection = select((), (), ["smoke/list"])
    report = fuzzing(config, budget=8, seed=1, progress=Progress(), selection=selection).finish()
    first, *others = (result.case.id for result in report.results)
    assert (first, {case_id.partition("/")[0] for case_id in others}) == ("smoke/list", {"fuzz"})
    (output,) = (result.plain for result in report.results[:1])
    known = {*sent[0].prompt_ids, *output.token_ids}
    assert all(known.issuperset(request.prompt_ids) for request in sent)
