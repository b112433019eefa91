"""Each listed bug is found, labelled and one finding, from the options that the list gives for it."""

import json
import shlex
from collections import Counter
from functools import cache

import pytest
from click.testing import CliRunner

import specparity
from specparity.cli import main
from specparity.known_bugs.listing import listed_bugs
from support.commands import CHECKOUT
from support.known_bugs import CURRENT, MARKS, RECORDS, engine_options, interpreter, run_arguments

pytestmark = pytest.mark.long

LISTED_AS = {
    "dynamic-rope-boundary": "transformers-dynamic-rope",
    "jamba-draft": "transformers-jamba-state",
    "jamba-prompt-lookup": "transformers-jamba-state",
    "max-tokens-overrun": "transformers-max-tokens-overrun",
    "position-limit-crash": "transformers-position-limit",
    "stop-string-overrun": "transformers-stop-string-overrun",
}


def labels(report):
    found = [finding["known_bug"] for finding in report["findings"]]
    assert None not in found, [(f["kind"], f["cases"][:3], f["message"]) for f in report["findings"]]
    return Counter(bug["id"] for bug in found)


@cache
def found_by(options, more):
    done = CliRunner().invoke(main, ["run", "--json", *shlex.split(options), *more])
    assert done.exit_code == 1, done.output
    return labels(json.loads(done.stdout))


def examples():
    for bug in (bug for bug in listed_bugs() if not bug.match.parsers):
        for version in bug.versions:
            # The older releases take the first example, which any of them can load.
            for options in bug.examples if version == CURRENT else bug.examples[:1]:
                group = pytest.mark.xdist_group(f"{options} {version}".replace(" ", "_"))
                name = f"{bug.id} {version} {options}"
                yield pytest.param(bug, version, options, marks=[MARKS[bug.engine], group], id=name)


@pytest.mark.parametrize(("bug", "version", "options"), list(examples()))
def test_an_example(bug, version, options, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    found = found_by(options, engine_options(bug.engine, version))
    assert (found[bug.id], max(found.values())) == (1, 1)


@pytest.mark.engine
@pytest.mark.parametrize("name", RECORDS)
def test_a_recorded_model_and_spec(name, tmp_path):
    """A control has no finding but known ones."""
    record = RECORDS[name]
    arguments = run_arguments(record, tmp_path) | {"cases": None}
    version = record["transformers"][0] if name in LISTED_AS else CURRENT
    found = labels(specparity.run(**arguments, python=interpreter(version)).to_dict())
    assert max(found.values(), default=1) == 1
    assert name.startswith("control") or found[LISTED_AS[name]]
