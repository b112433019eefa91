"""Bundles of made-up findings, and their scripts."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from markdown_it import MarkdownIt

from specparity.backends import EngineInfo, Setup, Spec
from specparity.bundles.writing import write_bundles
from specparity.cases.case import Case
from specparity.judging.judge import judge
from specparity.judging.noise import measure_noise
from specparity.judging.pairs import Evidence
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import make_finding, make_result
from specparity.reporting.report import Report
from specparity.reporting.reproduction import Reproduction, Sent
from support.values import pair

# In every process, since the script starts its own.
_NO_SPECPARITY = "raise ImportError('repro.py must do without specparity')"


def report_of(failing=None, *, evidence=None, dtype="float32", spec=None, prompt=None, **setup):
    """A report with the real judge's finding on a pair."""
    failing = failing or pair([5, 6, 7, 8], [5, 6, 7, 8, 9])
    request = replace(failing.request, prompt=prompt)
    given = {"prompt": prompt} if prompt else {"prompt_ids": request.prompt_ids}
    case = Case(id="it", max_tokens=request.max_tokens, stop=request.stop, options=request.options, **given)
    judgement = judge(failing, evidence or Evidence(), measure_noise(dtype, []), strict=True)
    assert judgement.outcome is Outcome.FAIL
    result = make_result(case, "ngram", failing.plain, failing.speculative, judgement)
    reproduction = Reproduction(
        setup=Setup(**{"backend": "transformers", "model": "some/model"} | setup),
        spec=spec or Spec(method="ngram"),
        model_name="some/model",
        model=failing.model,
        engine=EngineInfo(dtype=dtype, device="cpu"),
        waves=((Sent(case, request, from_user=prompt is not None),),),
        strict=False,
    )
    finding = replace(make_finding([result], "specparity run"), _reproduction=reproduction)
    return Report(outcome=Outcome.FAIL, results=(result,), findings=(finding,))


def bundle_of(report, folder):
    (finding,) = write_bundles(report, folder).findings
    assert finding.bundle, finding.notes
    return finding.bundle


def everything_in(folder):
    return "\n".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def run_script(bundle, python=None, **env):
    """From another folder, and where specparity cannot be imported."""
    (bundle.parent / "specparity.py").write_text(_NO_SPECPARITY)
    return subprocess.run(
        [python or sys.executable, bundle / "repro.py"],
        cwd=bundle.parent,
        env=os.environ | {"PYTHONPATH": str(bundle.parent)} | env,
        capture_output=True,
        text=True,
    )


def snippet_of(bundle):
    """The first Python block of its issue.md, as Markdown reads it."""
    blocks = MarkdownIt().parse(Path(bundle, "issue.md").read_text(encoding="utf-8"))
    return next((block.content for block in blocks if block.info == "python"), None)


def run_alone(snippet, parent, python=None, **env):
    """In an empty folder, and where specparity cannot be imported."""
    (parent / "specparity.py").write_text(_NO_SPECPARITY)
    script = Path(tempfile.mkdtemp(dir=parent), "pasted.py")
    script.write_text(snippet, encoding="utf-8")
    return subprocess.run(
        [python or sys.executable, script.name],
        cwd=script.parent,
        env=os.environ | {"PYTHONPATH": str(parent)} | env,
        capture_output=True,
        text=True,
    )


def fails_its_assertion(done):
    """Once torch has a process group, it starts each line of a traceback with the rank."""
    return done.returncode == 1 and "\nAssertionError: \nplain: " in done.stderr.replace("[rank0]: ", "")


def edit_manifest(bundle, section, **values):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (manifest[section] if section else manifest).update(values)
    (bundle / "manifest.json").write_text(json.dumps(manifest))
