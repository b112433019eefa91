"""Runs gates as a user does, and compares their reports."""

import json
import subprocess
import time

from support.commands import SPECPARITY, specparity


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
