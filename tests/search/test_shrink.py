import json
import random

import pytest

import specparity
from support.commands import PLANTED, write_cases
from support.commands import specparity as command

pytestmark = pytest.mark.engine
NEEDLES = {**PLANTED, "PLANTED_NEEDLES": "200 201"}


def haystack(length, seed=0):
    chance = random.Random(seed)
    ids = [chance.randrange(10, 99) for _ in range(length)]
    ids[length // 5], ids[-length // 3] = 200, 201
    return ids


def on_reference(model, fault, *cases, **options):
    spec = f"draft:error_rate=0.3,fault={fault}"
    return specparity.shrink(backend="reference", model=model, specs=[spec], cases=cases, **options)


def test_a_thousand_tokens_shrink_to_the_two_that_matter_in_under_300_requests(tiny_llama):
    case = {
        "id": "mine",
        "prompt_ids": haystack(1000),
        "max_tokens": 12,
        "stop": ["never"],
        "ignore_eos": True,
    }
    report = specparity.shrink(model=tiny_llama, cases=[case], env=NEEDLES, specs=["ngram:k=1"])
    [finding] = report.findings
    print(report)
    assert (finding.case.id, finding.case.prompt_ids, finding.case.max_tokens) == ("mine", (200, 201), 6)
    assert (finding.case.stop, report.exit_code) == ((), 1)
    assert report.search["requests"] < 300


@pytest.mark.long
def test_a_flaky_failure_is_shrunk_and_called_flaky(tiny_llama):
    case = {"prompt_ids": haystack(12), "max_tokens": 6, "ignore_eos": True}
    report = specparity.shrink(model=tiny_llama, cases=[case], env=NEEDLES | {"PLANTED_ONE_IN": "3"})
    [finding] = report.findings
    assert finding.case.prompt_ids == (200, 201)
    assert any("flaky" in note for note in finding.notes)


def test_it_keeps_the_failure_although_smaller_cases_fail_in_other_ways(tiny_llama):
    # The planted fault goes by the prompt's length: 1 raises, 4 changes a token, and 11 mutes the stream.
    case = {"prompt_ids": list(range(70, 81)), "max_tokens": 8, "stream": True}
    report = specparity.shrink(model=tiny_llama, cases=[case], env=PLANTED, timeout=2, specs=["ngram:k=1"])
    [finding] = report.findings
    assert (finding.kind, len(finding.case.prompt_ids), finding.needs) == ("bad_response", 11, ("stream",))


def test_a_failure_that_needs_a_neighbour_keeps_one(tiny_llama):
    cases = [{"prompt_ids": haystack(n, seed=n), "max_tokens": 12} for n in (6, 9, 14, 20, 30)]
    [finding] = on_reference(tiny_llama, "padding-attended", *cases).findings
    assert {"other requests beside it", "fault=padding-attended in the spec"} <= set(finding.needs)
    assert sum(map(len, finding._reproduction.waves)) == 2


def test_the_end_of_the_budget_gives_the_best_so_far(tiny_llama):
    case = {"prompt_ids": haystack(40), "max_tokens": 16}
    report = on_reference(tiny_llama, "no-rollback", case, budget=0.001)
    [finding] = report.findings
    assert (report.exit_code, len(finding.case.prompt_ids), finding.notes) == (1, 40, ("It was not shrunk.",))


def test_passing_cases_leave_nothing_to_shrink(tiny_llama):
    report = on_reference(tiny_llama, "control-unbatched", {"prompt_ids": haystack(8), "max_tokens": 12})
    assert (report.exit_code, report.findings) == (0, ())
    assert "nothing to shrink" in str(report)


@pytest.mark.long
def test_the_command_aims_a_stop_anew_and_writes_a_bundle(tiny_llama, tmp_path):
    engine = {"backend": "reference", "model": tiny_llama}
    spec, prompt = "draft:error_rate=0.05,fault=stop-string-at-block-end", haystack(300)
    probe = specparity.run(**engine, specs=[spec], cases=[{"prompt_ids": prompt, "max_tokens": 8}])
    stops = probe.results[0].plain.pieces[1:4]
    cases = write_cases(tmp_path / "c.jsonl", *({"prompt_ids": prompt, "stop": [stop]} for stop in stops))
    flags = ("--backend", "reference", "--model", tiny_llama, "--spec", spec, "--out", tmp_path / "out")
    done = command("shrink", *flags, "--cases", cases, "--json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["kind"], "stop" in finding["needs"]) == (1, "overrun", True)
    assert len(finding["case"]["prompt_ids"]) <= 16
    assert command("replay", finding["bundle"]).returncode == 1


def test_the_command_asks_for_cases():
    done = command("shrink")
    assert (done.returncode, "--cases FILE" in done.stderr) == (2, True)


@pytest.mark.long
def test_the_command_takes_a_bundle_and_says_how_much_smaller_it_got(tiny_llama, tmp_path):
    spec, case = "draft:k=1,error_rate=0.3,fault=no-rollback", {"prompt_ids": haystack(9), "max_tokens": 12}
    ran = specparity.run(
        backend="reference", model=tiny_llama, specs=[spec], cases=[case], out=tmp_path / "a"
    )
    done = command("shrink", ran.findings[0].bundle, "--out", tmp_path / "b")
    assert (done.returncode, "Shrunk: prompt tokens from 9 to 1, max_tokens from 12" in done.stdout) == (
        1,
        True,
    )
    assert "drafted tokens accepted" not in done.stdout
    (smaller,) = (tmp_path / "b" / "bundles").glob("*/manifest.json")
    assert command("replay", smaller.parent).returncode == 1
    done = command("shrink", smaller.parent, "--spec", "ngram")
    assert (done.returncode, "Leave out --spec" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["run", "fuzz", "shrink", "compare"])
def test_only_takes_the_default_suites_ids_in_every_command(name):
    against = ("--against", "spec=ngram:k=2") if name == "compare" else ()
    done = command(name, "--model", "tiny:llama", "--only", "smoke/lst", *against)
    assert (done.returncode, "Did you mean 'smoke/list'" in done.stderr) == (2, True)
