import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from specparity.backends import UsageError
from specparity.backends.checkout import commit_of
from specparity.cli import main
from specparity.config import make_config
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.reporting.documents.writing import write_documents
from specparity.reporting.report import Finding, Report, SpecSummary

SETUP = {
    "backend": "vllm",
    "engine_version": "0.32.0",
    "model": "m",
    "dtype": None,
    "device": None,
    "settings": {},
}


def summary(name, speedup, spread=1.05, outcome=Outcome.PASS, model=None):
    interval = spread and [speedup / spread, speedup * spread]
    figures = {"mean_length": 2.5, "speedup": speedup, "speedup_interval": interval}
    check = Check(name="acceptance", outcome=Outcome.SKIPPED, message="", lines=(), figures=figures)
    return SpecSummary(
        spec=name, outcome=outcome, drafted=100, accepted=40, notes=(), checks=(check,), model=model
    )


def report_of(*specs, findings=(), **setup):
    return Report(outcome=Outcome.PASS, results=(), findings=findings, specs=specs, setup=SETUP | setup)


@pytest.mark.parametrize(
    ("specs", "best", "factor", "said"),
    [
        ([summary("a", 1.2), summary("b", 1.6)], "b", None, "b, at 1.60x"),
        # The intervals reach 2 x ln 1.1 across a gap of ln 1.05, and (0.191 / 0.0488)^2 is 15.3.
        ([summary("a", 1.6, 1.1), summary("b", 1.68, 1.1)], None, 16, "whether b is faster than a"),
        ([summary("a", 1.6), summary("b", 1.6)], None, None, "Even 100 times"),
        ([summary("a", 0.5), summary("b", 0.8)], None, None, "slower than plain"),
        ([summary("a", 0.5), summary("b", 1.03)], None, 3, "faster than plain decoding"),
        ([summary("a", 1.2), summary("b", 3, outcome=Outcome.FAIL)], "a", None, "a, at 1.20x"),
        ([summary("a", 1.2), summary("b", 3, spread=None)], None, None, "too few timings"),
        ([summary("a", 1.2), summary("b", None, spread=None)], None, None, "--no-cache"),
        ([summary("a", 2, outcome=Outcome.INCONCLUSIVE)], None, None, "none is recommended"),
    ],
)
def test_the_best_is_named_only_where_the_intervals_separate(specs, best, factor, said):
    (decision,) = report_of(*specs).to_dict()["decisions"]
    assert (decision["best"], decision["data_factor"]) == (best, factor)
    assert said in decision["message"]


def test_a_spec_whose_finding_is_excused_is_not_the_best():
    finding = Finding(kind="crash", message="", symptoms=(), spec="b", results=(), case=None, command=None)
    assert report_of(summary("a", 1.2), summary("b", 2), findings=(finding,)).decisions[0].best == "a"


def documents(report, folder):
    write_documents(report.document(), folder)
    return [
        str(report),
        *((folder / name).read_text(encoding="utf-8") for name in ("report.md", "report.html")),
    ]


def test_every_document_has_the_table_and_the_commit(tmp_path):
    report = report_of(summary("a", 0.5), summary("b", 1.6), engine_commit="1a2b-dirty-3c")
    for text in documents(report, tmp_path):
        for part in (
            "40.0%",
            "2.50",
            "0.50x (0.48 to 0.53)",
            "passed: b",
            "vllm bench serve",
            "1a2b-dirty-3c",
        ):
            assert part in text.replace("`", "")


def test_several_models_give_a_grid(tmp_path):
    speeds = {"m1": (2, 1.2), "m2": (1.2, 2)}
    specs = [summary(name, x, model=m) for m, xs in speeds.items() for name, x in zip("ab", xs, strict=True)]
    terminal, markdown, _ = documents(report_of(*specs), tmp_path)
    assert "m2     pass 40% 1.20x  pass 40% 2.00x  b" in terminal
    assert "| `m1` | pass 40% 2.00x | pass 40% 1.20x | `a` |" in markdown


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        (
            {"specs": ["draft:k=2..3,model=../k=1..2"]},
            ["draft:k=2,model=../k=1..2", "draft:k=3,model=../k=1..2"],
        ),
        (
            {"specs": [{"method": "mtp", "k": "1..2"}]},
            ['{"method": "mtp", "k": 1}', '{"method": "mtp", "k": 2}'],
        ),
        ({"specs": ["k=2..3"]}, ["ngram:k=2", "ngram:k=3"]),
        (
            {"specs": ["k=1..2"], "launch": "vllm serve m --spec-method mtp --spec-tokens 5"},
            ["mtp:num_speculative_tokens=1", "mtp:num_speculative_tokens=2"],
        ),
        ({"specs": ["k=2"], "launch": "llama-server -m m --spec-type draft-mtp"}, ["draft-mtp:k=2"]),
    ],
)
def test_a_sweep_of_k(given, labels):
    assert list(make_config(**given).specs) == labels


@pytest.mark.parametrize("values", ["0..2", "4..2", "1..999"])
def test_a_sweep_that_makes_no_sense(values):
    with pytest.raises(UsageError, match="goes upward"):
        make_config(specs=[f"ngram:k={values}"])


def test_a_gate_sweeps_k(tmp_path):
    (tmp_path / "g.toml").write_text(
        'version = 1\n[matrix.specs]\nlookup = "ngram:k=2..3"\n[engines.reference]\n'
    )
    done = CliRunner().invoke(main, ["gate", str(tmp_path / "g.toml"), "--dry-run", "--json"])
    (cell,) = json.loads(done.stdout)["cells"]
    assert {step["name"]: step["spec"] for step in cell["steps"]} == {
        "lookup, k=2": "ngram:k=2",
        "lookup, k=3": "ngram:k=3",
    }


@pytest.mark.engine
@pytest.mark.long
def test_a_sweep_on_two_models_times_every_cell(tmp_path):
    (tmp_path / "c.txt").write_text("".join(f"{n} {n} {n}\n" for n in range(8)))
    models = ["--model", "tiny:llama", "--model", "tiny:qwen2"]
    command = ["run", "--backend", "reference", *models, "--spec", "draft:k=1..2", "--max-tokens", "24"]
    done = CliRunner().invoke(main, [*command, "--cases", str(tmp_path / "c.txt"), "--json"])
    decisions = json.loads(done.stdout)["decisions"]
    assert [decision["model"] for decision in decisions] == models[1::2]
    assert [bool(row["speedup_interval"]) for own in decisions for row in own["rows"]] == [True] * 4


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_checkouts_are_told_apart(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    engine, installed = tmp_path / "engine", tmp_path / "venv" / "engine"
    for package in (engine, installed):
        package.mkdir(parents=True)
        (package / "__init__.py").write_text("")
    git("init", "-q")
    git("add", "engine")
    git("commit", "-qm", "first")
    seen = [commit_of(engine)]
    assert (seen, commit_of(installed)) == ([git("rev-parse", "HEAD")[:12]], None)
    for name, text in (("__init__.py", "a"), ("__init__.py", "b"), ("new.py", "")):
        (engine / name).write_text(text)
        seen.append(commit_of(engine))
    assert len(set(seen)) == 4
    assert all(name.startswith(f"{seen[0]}-dirty-") for name in seen[1:])
