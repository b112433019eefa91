import json
import random
import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from specparity.backends import Failure, Generation, Request, Spec
from specparity.cases.selection import select_cases
from specparity.cli import main
from specparity.comparing import rounds
from specparity.comparing.arm import Arm
from specparity.comparing.findings import failure_notes, find
from specparity.comparing.plan import Plan
from specparity.config import make_config
from specparity.judging.acceptance.intervals import TAIL
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job
from support.drafting_server import DraftingServer, draft
from support.values import MODEL

CASES = select_cases([], [{"prompt": "a" * length, "max_tokens": 64} for length in range(1, 25)])


def compare(*arguments):
    result = CliRunner().invoke(main, ["compare", *map(str, arguments), "--json"])
    return result.exit_code, json.loads(result.stdout), result.stderr


class Scripted:
    """Stands in for a setup's engines where a test needs hundreds of comparisons, or a failure on cue."""

    closed, info, model, setup = False, None, MODEL, make_config().setup
    independent_requests = False

    def __init__(self, seed=0, factor=1.0, failures=None, neighbours=None):
        self.chance, self.factor, self.failures = random.Random(seed), factor, failures or {}
        self.loaded = set() if neighbours is None else neighbours.loaded
        self.starts = 0

    def speculative(self, spec, label):
        self.starts += self not in self.loaded
        self.loaded.add(self)
        assert len(self.loaded) == 1
        return self

    def close(self):
        self.loaded.discard(self)

    def counters(self):
        return None

    def generate(self, requests, logprobs):
        return [self.failures.get(len(request.prompt_ids)) or self._answer(request) for request in requests]

    def _answer(self, request):
        keep = self.factor * (0.3 + len(request.prompt_ids) / 50)
        return Generation(counters=draft(self.chance, keep, drafts=8))


def play(baseline, candidate, temperatures=(0.0, 1.0), repeats=None):
    config = make_config(model="tiny:llama")
    jobs = {
        item.case.id: Job(item, item.case, Request(prompt_ids=(4,) * len(item.case.prompt), max_tokens=64))
        for item in CASES
    }
    sides = [
        Arm(
            name,
            SimpleNamespace(
                config=config, engines=engines, specs={"s": Spec(method="ngram")}, independent=False
            ),
            "s",
            jobs,
            Progress(),
        )
        for name, engines in (("baseline", baseline), ("candidate", candidate))
    ]
    plan = Plan(first=CASES[::3], all=CASES, temperatures=temperatures, repeats=repeats, may_lengthen=False)
    rows = rounds.AcceptanceTest(*sides, plan).play(0.1, TAIL / len(temperatures))
    return rows, list(find(rows, *sides)), list(failure_notes(*sides))


@pytest.mark.long
def test_rounds_and_temperatures_together_alarm_no_more_often_than_stated():
    alarms = sum(bool(play(Scripted(2 * trial), Scripted(2 * trial + 1))[1]) for trial in range(200))
    print(f"{alarms} alarms in 200")
    assert alarms <= TAIL * 200


def test_data_grows_until_it_is_settled_with_one_engine_loaded_at_a_time():
    baseline = Scripted(0)
    candidate = Scripted(1, factor=0.9, neighbours=baseline)
    [row], [finding], _ = play(baseline, candidate, [1.0])
    assert (row.comparison.outcome, finding.kind) == ("fail", "acceptance_regression")
    rounds = [8, 48, 192, 768].index(row.requests) + 1
    assert baseline.starts + candidate.starts == rounds + 1 > 2


def test_a_round_that_would_take_too_long_is_left_to_a_flag_that_settles_it(monkeypatch):
    monkeypatch.setattr(rounds, "AFFORDABLE_SECONDS", -1)
    (greedy, sampled), _, _ = play(Scripted(0), Scripted(1, factor=0.9))
    assert (greedy.comparison.outcome, sampled.comparison.outcome) == ("inconclusive", "inconclusive")
    assert "--cases" in greedy.comparison.message
    repeats = int(re.search(r"--repeats (\d+)", sampled.comparison.message)[1])
    [row], _, _ = play(Scripted(0), Scripted(1, factor=0.9), [1.0], repeats)
    assert (row.requests, row.comparison.outcome) == (repeats * len(CASES), "fail")


def test_a_crash_is_a_finding_only_on_the_candidate_alone():
    crash = {4: Failure(kind="crash", message="IndexError")}
    _, [finding], notes = play(Scripted(), Scripted(failures=crash))
    assert (finding.kind, finding.case.prompt, notes) == ("crash", "aaaa", [])
    for candidate in (Scripted(), Scripted(failures=crash)):
        _, findings, notes = play(Scripted(failures=crash), candidate)
        assert (findings, notes[0][0]) == ([], "inconclusive")


def test_a_refused_request_is_left_out_of_both_sides():
    refusing = Scripted(failures={22: Failure(kind="refused", message="No.")})
    [row], findings, [(outcome, note)] = play(Scripted(), refusing, [0.0])
    assert (row.requests, row.comparison.outcome, findings, outcome) == (7, "pass", [], "skipped")
    assert row.comparison.baseline.drafted == row.comparison.candidate.drafted
    assert "refused on the candidate" in note


@pytest.fixture
def serve():
    servers = []
    yield lambda keep: servers.append(DraftingServer(keep)) or servers[-1].url
    for server in servers:
        server.close()


def test_servers_that_count_only_totals_and_differ_only_when_sampling(serve):
    urls = serve({0: 0.6, 1: 0.6}), serve({0: 0.6, 1: 0.4})
    status, report, shown = compare("--spec-url", urls[0], "--against", f"spec-url={urls[1]}")
    assert [(row["temperature"], row["outcome"]) for row in report["comparisons"]] == [
        (0, "pass"),
        (1, "fail"),
    ]
    assert (status, report["differences"]) == (1, {"spec-url": {"baseline": urls[0], "candidate": urls[1]}})
    assert "At temperature 0 the setups agree" in shown


def test_drafters_that_are_equally_dead_do_not_pass(serve):
    arguments = "--spec-url", serve({0: 0.002}), "--against", "env.API_KEY=hunter2", "--temperature", 0
    status, report, shown = compare(*arguments)
    assert (status, [finding["kind"] for finding in report["findings"]]) == (1, ["dead_drafter"])
    assert "env.API_KEY: (not set) -> <hidden>" in shown


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize(("change", "status"), [("spec=draft:error_rate=0.8", 1), ("env.UNUSED=1", 0)])
def test_a_worse_drafter_fails_on_a_real_engine_and_the_same_one_passes(change, status):
    setup = "--model", "tiny:llama", "--spec", "draft:error_rate=0.2", "--max-tokens", 12
    found, report, _ = compare(*setup, "--temperature", 0, "--against", change)
    assert (found, list(report["differences"])) == (status, [change.partition("=")[0]])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Say what to change"),
        ("--against modle=x", "Did you mean 'model'"),
        ("--against evn.A=1", "Did you mean 'env.A'"),
        ("--against env=A=1", "env.NAME"),
        ("--against model", "KEY=VALUE"),
        ("--against dtype=int3", "With --against: There is no dtype"),
        ("--against env.A=1 --margin 5", "--margin takes a fraction"),
        ("--against env.A=1 --repeats 0", "--repeats"),
        ("--against env.A=1 --temperature nan", "--temperature"),
        ("--against env.A=1 --suite stops", "natural text"),
    ],
)
def test_mistakes_are_named_before_anything_starts(arguments, words):
    status, report, _ = compare(*arguments.split())
    assert status == 2
    assert words in report["error"]
