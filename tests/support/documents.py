"""Report documents, from the real judge's verdicts on made-up outputs, and readers of their files."""

import json
from dataclasses import replace
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import msgspec

from specparity.backends import Counters, EngineInfo, Failure, Generation, Setup
from specparity.cases.case import Case
from specparity.judging.acceptance import measure
from specparity.judging.judge import judge
from specparity.judging.noise import measure_noise
from specparity.judging.pairs import Evidence
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import RunFacts, assemble_report, make_result
from specparity.reporting.checks import Check
from specparity.reporting.documents import write_documents
from specparity.reporting.gate_schema import report_type
from support.values import MODEL, output, pair, scores

SCHEMA = json.loads(files("specparity.reporting.documents").joinpath("report.schema.json").read_text())
COUNTERS = Counters(drafted=300, accepted=150, drafts=100, accepted_per_position=(70, 50, 30))
#: Each would act on some reader, or break it.
HOSTILE = (
    "</script><script>window.hit=1</script><img src=x onerror=window.hit=1><!-- ]]> &amp; \" ' {{ 7*7 }}"
    "\x00\x08\x1b[31m\x1b]0;title\x07\r\x85\u2028\u202e\ufffe ``` ` | \\| **bold** [a](b) @name #12 "
    "\n# heading\n```\n\ufffd\udce4\ud83d end"
)
PLAIN = [5, 6, 7, 8]


def scored(plain, speculative, regrets):
    """The plain engine would have chosen its own token wherever there is regret."""
    best = [own if regret else token for own, token, regret in zip(plain, speculative, regrets, strict=False)]
    on_speculative = scores(best, regrets[: len(best)])
    evidence = Evidence(
        prefill_on_plain=scores(plain, [0] * len(plain)), prefill_on_speculative=on_speculative
    )
    return pair(plain, speculative, max_tokens=max(len(plain), len(speculative))), evidence


TRIALS = {
    "same": (pair(PLAIN, PLAIN), Evidence()),
    "tie": scored(PLAIN, [5, 9, 10, 11], [0, 0.0005, 0, 0]),
    "wrong": scored(PLAIN, [5, 9, 10, 11], [0, 0.0005, 2.5, 0.5]),
    "overrun": (pair(PLAIN, [*PLAIN, 9]), Evidence()),
    "unscored": (pair(PLAIN, [5, 9, 10, 11]), Evidence()),
    "refused": (pair(PLAIN, Failure(kind="refused", message="Not with this model.")), Evidence()),
    "crash": (pair(PLAIN, Failure(kind="crash", message="IndexError", log="Traceback")), Evidence()),
}


def run_document(*names, trials=None, counters=COUNTERS, checks=(), word="ngram", cut_short=None):
    """`names` are those of TRIALS. `word` is the spec, and goes into all else that a user names."""
    noise = measure_noise("float32", [])
    judged = []
    for name, (tried, evidence) in {**{name: TRIALS[name] for name in names}, **(trials or {})}.items():
        case = Case(id=name, prompt=f"prompt {word}".encode(errors="replace").decode(), max_tokens=4)
        result = make_result(case, word, tried.plain, tried.speculative, judge(tried, evidence, noise))
        judged.append(result)
    figures = measure([counters] if counters else []).to_dict()
    facts = RunFacts(
        setup=Setup(backend="transformers", model=f"model {word}", options={word: word}),
        model=MODEL,
        engine=EngineInfo(dtype="float32", device="cpu"),
        starts=2,
        cached_cases=0,
        noise=noise,
        counters={word: counters},
        checks={word: checks or [Check(name="acceptance", outcome=Outcome.SKIPPED, figures=figures)]},
        cut_short=cut_short,
        notes=(),
    )
    report = assemble_report(
        tuple(judged), facts, lambda _: (1, 4), lambda finding, *_: replace(finding, command=f"rerun {word}")
    )
    return report.to_dict()


def gate_document(outcome="fail", status="new", gaps=(), run=None, word="nightly"):
    """One cell, in the shape that docs/gate.md gives. The baseline accepted more."""
    run = run or run_document("same", "wrong")
    before = replace(COUNTERS, accepted=210, accepted_per_position=(90, 70, 50))
    baseline = {
        "drafted": 300,
        "accepted": 210,
        "acceptance": measure([before]).to_dict(),
        "engine_version": word,
    }
    spec = dict.fromkeys(["acceptance", "max_tokens", "min_acceptance", "noise", "search", "comparison"])
    spec |= run["specs"][0] | {
        "name": word,
        "outcome": outcome,
        "gaps": list(gaps),
        "baseline": baseline,
        "suites": [],
    }
    cell = {"id": f"cell {word}", "coordinates": {"engine": word, "backend": "transformers"}, "specs": [spec]}
    place = {"cell": cell["id"], "source": "cases"}
    standing = {"identity": "1f2e", "status": status, "waiver": {"reason": word, "expires": "2030-01-01"}}
    earlier = {"identity": "3d4c", "kind": "overrun", "message": f"earlier {word}", "spec": word, **place}
    return run | {
        "outcome": outcome,
        "setup": None,
        "specs": [],
        "gate": {"file": word, "baseline": word, "part": None, "summary": f"Summary {word}."},
        "cells": [cell | {"outcome": outcome, "setup": run["setup"]}],
        "results": [result | place for result in run["results"]],
        "findings": [finding | place | standing for finding in run["findings"]],
        "fixed": [earlier],
        "unchecked": [earlier | {"why": f"why {word}"}],
        "stale_waivers": [{"key": "waive[1]", "reason": f"reason {word}", "why": "expired"}],
    }


def hostile_document():
    spelt = output([5, 9, 10, 11], pieces=("b", HOSTILE, "g", "h"), text=f"b{HOSTILE}gh")
    tried, evidence = scored(PLAIN, [5, 9, 10, 11], [0, 2.5, 0, 0])
    trials = {
        "tokens": (replace(tried, speculative=spelt), evidence),
        "text": (pair(Generation(text="b"), Generation(text=HOSTILE)), Evidence()),
        "log": (pair(PLAIN, Failure(kind="crash", message=HOSTILE, log=HOSTILE)), Evidence()),
        "refusal": (pair(PLAIN, Failure(kind="refused", message=HOSTILE)), Evidence()),
    }
    run = run_document(trials=trials, word=HOSTILE, cut_short=HOSTILE)
    run["results"][1]["case"] = HOSTILE
    for finding in run["findings"]:
        finding |= {"bundle": HOSTILE, "needs": [HOSTILE], "notes": [HOSTILE]}
    return gate_document(
        run=run, word=HOSTILE, gaps=[{"what": "error", "message": HOSTILE, "allowed": False}]
    )


def large_document(cells, results_each, findings_each=1, word="nightly"):
    """Every result diverges from the plain output, which is the most that a page can be asked to hold."""
    plain = [4 + position % 23 for position in range(64)]
    wrong = scored(plain, [*plain[:30], *plain[31:], 5], [0] * 30 + [3.0] + [0] * 33)
    one = gate_document(run=run_document(trials={"wrong": wrong}, word=word), word=word)
    names = [f"{word} {number}" for number in range(cells)]
    ids = [f"case-{number}" for number in range(results_each)]
    return one | {
        "cells": [one["cells"][0] | {"id": name} for name in names],
        "results": [one["results"][0] | {"cell": name, "case": id_} for name in names for id_ in ids],
        "findings": [
            one["findings"][0] | {"cell": name, "cases": ids[start::findings_each]}
            for name in names
            for start in range(findings_each)
        ],
    }


def typed(document):
    return msgspec.convert(document, report_type(document))


def write(document, folder):
    write_documents(typed(document), folder)


def validate(document):
    jsonschema.Draft202012Validator(SCHEMA).validate(document)


def junit_outcomes(folder):
    """Each test's name, with the tag of what it holds."""
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "pass" for case in cases}
