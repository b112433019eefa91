"""Writes a bundle for each finding of a report."""

import json
import re
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from specparity.backends import fingerprint
from specparity.backends.errors import summarise
from specparity.bundles.issue import make_issue
from specparity.bundles.manifest import CASES, MANIFEST, SCHEMA, make_manifest
from specparity.bundles.packing import Packer
from specparity.bundles.privacy import BundleRedactor
from specparity.bundles.script import make_script
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Finding, Report, Result
from specparity.reporting.reproduction import Reproduction
from specparity.runner.rerun import program, quote

_NAME_LENGTH = 60


def write_bundles(report: Report, folder: Path) -> Report:
    """The report with each finding's `bundle`, and the `command` that replays it.

    A bundle replaces an earlier one of the same finding as a whole. One that cannot be written costs its
    finding nothing but a note.
    """
    return replace(report, findings=tuple(_bundled(report, finding, folder) for finding in report.findings))


def _bundled(report: Report, finding: Finding, folder: Path) -> Finding:
    if (source := finding._reproduction) is None:
        return finding
    try:
        folder = folder.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as staging:
            written, redactor = Path(staging, "bundle"), BundleRedactor(source.setup)
            written.mkdir()
            notes = _write(written, *_on_its_own_model(report, finding), source, redactor)
            bundle = folder / _name(finding, source, redactor)
            if bundle.exists():
                shutil.move(bundle, Path(staging, "earlier"))
            written.rename(bundle)
    except Exception as error:
        # Also an adapter's mistake: the finding matters more than its bundle.
        note = f"No bundle could be written in {folder}: {summarise(error)}"
        return replace(finding, notes=(*finding.notes, note))
    python = ["--python", source.setup.python] if source.setup.python else []
    command = " ".join(map(quote, [*program(), "replay", str(bundle), *python]))
    return replace(finding, bundle=bundle, command=command, notes=(*finding.notes, *notes))


def _on_its_own_model(report: Report, finding: Finding) -> tuple[Report, Finding]:
    """The models of a sweep share their specs and their cases' ids."""
    results = tuple(result for result in report.results if result.model == finding.model)
    specs = tuple(summary for summary in report.specs if summary.model == finding.model)
    failing = tuple(result for result in finding.results if result.model == finding.model)
    return replace(report, results=results, specs=specs), replace(finding, results=failing)


def _name(finding: Finding, source: Reproduction, redactor: BundleRedactor) -> str:
    """The digest tells apart the findings, specs and setups that share a folder."""
    case_id, setup = finding.case.id if finding.case else "", source.setup
    words = f"{finding.kind} {source.spec.method or ''} {redactor.paths(case_id)}"
    settings = (setup.dtype, sorted(setup.options.items()), sorted(redactor.settings(setup.env).items()))
    where = (setup.backend, source.model.engine_version, source.model_name, *settings)
    digest = fingerprint.digest(finding.kind, finding.cause, finding.spec, case_id, where)
    return f"{re.sub(r'[^a-z0-9_]+', '-', words.lower())[:_NAME_LENGTH].strip('-')}-{digest[:6]}"


def _write(
    folder: Path, report: Report, finding: Finding, source: Reproduction, redactor: BundleRedactor
) -> list[str]:
    packer = Packer(folder, redactor)
    packed = packer.pack(report, finding, source)
    manifest = make_manifest(finding, packed, packer.notes, redactor)
    checks = (check for summary in report.specs if summary.spec == finding.spec for check in summary.checks)
    check = next((check for check in checks if check.name == finding.kind), None)
    script, decides = make_script(finding, check, packed, redactor)
    results = finding.results[:1]
    outputs = {
        "schema": SCHEMA,
        "results": [_outputs(result, redactor) for result in results],
        "figures": check and redactor.paths(check.figures),
    }
    cases = (sent.case.to_dict() for wave in packed.waves for sent in wave)
    log = "".join(redactor.prose(result.log) for result in results) or redactor.prose(source.log)
    files = {
        MANIFEST: _json(manifest),
        CASES: "".join(json.dumps({"schema": 1, **case}) + "\n" for case in cases),
        "outputs.json": _json(outputs),
        "engine.log": many_lines(log) or "The engine printed nothing.\n",
        "issue.md": make_issue(finding, check, packed, manifest, redactor, decides=decides),
        "repro.py": script,
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return packer.notes


def _outputs(result: Result, redactor: BundleRedactor) -> Any:
    document: dict[str, Any] = result.to_dict() | {"message": redactor.prose(result.message)}
    for name, output in (("plain", result.plain), ("speculative", result.speculative)):
        # The pieces are left out: a secret that is spread over them would not be seen.
        del document[name]["pieces"]
        streamed = output.streamed and asdict(replace(output.streamed, pieces=None))
        document[name] |= {"completion_tokens": output.completion_tokens, "streamed": streamed}
    return redactor.paths({key: value for key, value in document.items() if key not in ("spec", "log")})


def _json(document: Any) -> str:
    """Indented, but with each list of ids on one line."""
    text = json.dumps(document, indent=2, default=str)
    return re.sub(r"\[\n[-\d,\s]+\]", lambda ids: json.dumps(json.loads(ids[0])), text) + "\n"
