"""Each listed bug's issue.md has a short script that shows it alone, and passes where it is fixed."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from specparity.cli import main
from specparity.known_bugs.listing import listed_bugs
from support.bundles import fails_its_assertion, run_alone, snippet_of
from support.commands import CHECKOUT, write_cases
from support.known_bugs import FOLDER, MARKS, engine_options, interpreter

pytestmark = pytest.mark.long
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]


@pytest.fixture(autouse=True)
def _runs_snippets(monkeypatch):
    monkeypatch.delenv("SPECPARITY_NO_SNIPPET_RUNS")
    monkeypatch.chdir(CHECKOUT)


def bundles_of(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    assert done.exit_code == 1, done.output
    findings = json.loads(done.stdout)["findings"]
    return {f["known_bug"]["id"]: Path(f["bundle"]) for f in findings if f["known_bug"]}


def checked_snippet(bundle):
    issue, snippet = (bundle / "issue.md").read_text(encoding="utf-8"), snippet_of(bundle)
    assert "This script was run as it stands" in issue, issue
    assert len(snippet.splitlines()) <= 40
    assert snippet.splitlines()[-1].lstrip().startswith(("assert ", ")")), snippet
    return snippet


@pytest.mark.parametrize(
    "bug", [pytest.param(b, marks=MARKS[b.engine], id=b.id) for b in listed_bugs() if not b.match.parsers]
)
def test_a_bug_of_decoding(bug, tmp_path):
    options, version = shlex.split(bug.examples[0]), bug.versions[0]
    if "--cases" not in options:
        if "--suite" in options:
            del options[options.index("--suite") : options.index("--suite") + 2]
        own = [case for case in CASES if case["id"] == bug.id]
        assert own, "Add a case that shows it to cases.jsonl."
        options += ["--cases", write_cases(tmp_path / "cases.jsonl", *own)]
    bundle = bundles_of("run", *options, *engine_options(bug.engine, version), "--out", tmp_path / "out")[
        bug.id
    ]
    snippet = checked_snippet(bundle)
    if bug.engine == "llama-cpp":
        # No few lines write a GGUF file.
        assert "Run this in the attached folder" in (bundle / "issue.md").read_text()
        return

    shutil.rmtree(tmp_path / "out")
    done = run_alone(snippet, tmp_path, interpreter(version, bug.engine))
    assert fails_its_assertion(done), done.stderr
    for fixed in bug.passes_in:
        done = run_alone(snippet, tmp_path, interpreter(fixed, bug.engine))
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("engine", "version"),
    [pytest.param(*each, marks=MARKS[each[0]]) for each in (("vllm", "0.32.0"), ("sglang", "1.0.1"))],
)
def test_the_bugs_of_parsers(engine, version, tmp_path):
    python = interpreter(version, engine)
    listed = [b.id for b in listed_bugs() if b.match.parsers and b.engine == engine and version in b.versions]
    bundles = bundles_of("parsers", "--backend", engine, "--python", python, "--out", tmp_path / "out")
    snippets = [checked_snippet(bundles[name]) for name in listed if name in bundles]

    # The search is random, and a few bugs take more examples than the default.
    assert len(snippets) >= 0.8 * len(listed)
    # Each import of the engine takes seconds, and all have been run already.
    assert fails_its_assertion(run_alone(snippets[0], tmp_path, python))
