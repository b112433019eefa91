"""Runs gates as a user does, and compares their reports."""

import json
import subprocess
import time
from dataclasses import replace

from specparity.backends import Counters, Generation
from specparity.cases.case import Case
from specparity.judging.outcomes import combine
from specparity.judging.pairs import Judgement
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import make_finding, make_result
from specparity.reporting.report import Report, SpecSummary
from support.commands import SPECPARITY, specparity

ENGINE = "[engines.transformers]\nmodels = 'm'\n"
_OUTCOMES = {
    "near_tie": Outcome.PASS,
    "identical": Outcome.PASS,
    "refused": Outcome.SKIPPED,
    "no_baseline": Outcome.INCONCLUSIVE,
}


def report(*, accepted=50, prompt="p", version="1", **verdicts):
    """By case: a verdict, with its cause after a colon. A case's prompt is made from its id."""
    results = []
    for name, given in verdicts.items():
        verdict, _, cause = given.partition(":")
        outcome = _OUTCOMES.get(verdict, Outcome.FAIL)
        judgement = Judgement(verdict=Verdict(verdict), outcome=outcome, message=given, cause=cause)
        output = Generation(text="x", counters=Counters(drafted=100, accepted=accepted))
        results.append(
            make_result(Case(id=name, prompt=f"{prompt} {name}"), "ngram", output, output, judgement)
        )
    causes = dict.fromkeys(result.message for result in results if result.outcome is Outcome.FAIL)
    outcome = combine([result.outcome for result in results])
    counts = {"drafted": 100 * len(results), "accepted": accepted * len(results)}
    setup = {
        "backend": "transformers",
        "engine_version": version,
        "model": "m",
        "dtype": "float32",
        "settings": {},
    }
    return Report(
        outcome=Outcome.INCONCLUSIVE if outcome is Outcome.SKIPPED else outcome,
        results=tuple(results),
        findings=tuple(make_finding([r for r in results if r.message == cause], None) for cause in causes),
        specs=(SpecSummary(spec="ngram", outcome=outcome, notes=(), **counts),),
        setup=setup,
    )


def changed(ran, cases=None, **fields):
    """With these fields in the results of those cases, or of all."""
    results = (replace(r, **fields) if cases is None or r.case.id in cases else r for r in ran.results)
    return replace(ran, results=tuple(results))


def answer(document):
    return document["outcome"], statuses(document)


def gate(file, out, *options, command="gate"):
    """The exit status, the document, and what people read."""
    done = specparity(command, file, *options, "--out", out, "--json")
    return done.returncode, json.loads(done.stdout), done.stderr


def start_gate(file, out, *options, **popen):
    command = [*SPECPARITY, "gate", *map(str, (file, *options, "--out", out, "--json"))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


def wait_until(condition, process=None):
    """The test's own timeout ends a wait that is in vain."""
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.1)


def essence(document):
    """All that must not depend on where or how a gate ran."""
    return {
        "outcome": document["outcome"],
        "cells": [
            (
                cell["id"],
                [
                    (spec["spec"], spec["outcome"], spec["drafted"], spec["accepted"])
                    for spec in cell["specs"]
                ],
            )
            for cell in document["cells"]
        ],
        "results": document["results"],
        "findings": [(f["cell"], f["identity"], f["status"], f["message"]) for f in document["findings"]],
    }


def statuses(document):
    """By cause, or by kind where a finding has none."""
    found = [(finding, finding["status"]) for finding in document["findings"]]
    found += [(finding, part) for part in ("fixed", "unchecked") for finding in document[part]]
    return {finding["cause"] or finding["kind"]: status for finding, status in found}
