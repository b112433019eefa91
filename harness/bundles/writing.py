"""Writes a bundle for each finding of a report."""

import json
import platform
import re
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from specparity.backends import fingerprint
from specparity.backends.errors import summarise
from specparity.bundles.issue import make_issue
from specparity.bundles.manifest import CASES, MANIFEST, SCHEMA
from specparity.bundles.packing import Packer
from specparity.bundles.parser_bundle import write_parser_bundle
from specparity.bundles.script import make_script
from specparity.bundles.snippet import Examples, SnippetSearch
from specparity.bundles.snippet_runner import SnippetRunner
from specparity.reporting.escaping import many_lines
from specparity.reporting.parser_evidence import ParserFault
from specparity.reporting.report import Finding, Report, Result
from specparity.reporting.reproduction import Reproduction
from specparity.runner.rerun import program, quote

_NAME_LENGTH, _DIGEST_LENGTH = 60, 10
# An adapter's frames say nothing to the engine's maintainers.
_OWN_FRAMES = re.compile(rf'  File "{re.escape(str(Path(fingerprint.__file__).parent))}.*\n(?:    .*\n)*')


def write_bundles(report: Report, folder: Path, runner: SnippetRunner | None = None) -> Report:
    """The report with each finding's `bundle`, and the `command` that replays it.

    A bundle replaces an earlier one of the same finding as a whole. One that cannot be written costs its
    finding nothing but a note. With a `runner`, each issue.md gets a snippet that has been run.
    """
    findings = tuple(_bundled(report, finding, folder, runner) for finding in report.findings)
    return replace(report, findings=findings)


def _bundled(report: Report, finding: Finding, folder: Path, runner: SnippetRunner | None) -> Finding:
    if (source := finding._reproduction or finding._parser_fault) is None:
        return finding
    try:
        folder = folder.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as staging:
            written = Path(staging, "bundle")
            written.mkdir()
            if isinstance(source, ParserFault):
                name = write_parser_bundle(written, report, finding, source, runner)
                bundle, notes = folder / name, list[str]()
            else:
                packer = _write(written, *_on_its_own_model(report, finding), source, runner)
                bundle, notes = folder / _name(finding, source, packer), packer.manifest.notes
            try:
                if bundle.exists():
                    shutil.move(bundle, Path(staging, "earlier"))
            finally:
                # Ctrl-C must not leave the finding without either.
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


def _name(finding: Finding, source: Reproduction, packer: Packer) -> str:
    """Its digest covers all that was asked and of whom, so that only the same finding gets the same name."""
    manifest, setup = packer.manifest, source.setup
    case_id = packer.redactor.paths(finding.case.id) if finding.case else ""
    # With words that the bundle lacks, so that the name cannot be used to try guesses at a private value.
    private = [(setup.env.get(name), platform.node(), Path.home()) for name in manifest.withheld_variables]
    identity = [
        (finding.kind, finding.cause, finding.spec, case_id, manifest.strict, manifest.min_acceptance),
        (source.model.engine_version, source.model_name, setup.model, source.spec.model, setup.python),
        (asdict(manifest.setup), asdict(manifest.spec), private),
        [[sent.case.to_dict() for sent in wave] for wave in packer.waves],
    ]
    words = re.sub(r"[^a-z0-9_]+", "-", f"{finding.kind} {source.spec.method or ''} {case_id}".lower())
    digest = fingerprint.digest(json.dumps(identity, default=str))
    return f"{words[:_NAME_LENGTH].strip('-')}-{digest[:_DIGEST_LENGTH]}"


def _write(
    folder: Path, report: Report, finding: Finding, source: Reproduction, runner: SnippetRunner | None
) -> Packer:
    packer = Packer(folder, report, finding, source)
    checks = (check for summary in report.specs if summary.spec == finding.spec for check in summary.checks)
    check = next((check for check in checks if check.name == finding.kind), None)
    result = next(iter(finding.results), None)
    try:
        examples = SnippetSearch(packer, finding, source, folder).find(runner)
    except Exception:
        # Such as an option that is no literal. The rest of the bundle matters more.
        examples = Examples(lack="No short script could be written to show it")
    script, decides = make_script(packer, source.model, result, check, examples.shown)
    outputs = {
        "schema": SCHEMA,
        "results": [_outputs(result, packer)] if result else [],
        "figures": check and packer.redactor.output(check.figures),
    }
    cases = (sent.case.to_dict() for wave in packer.waves for sent in wave)
    log = packer.redactor.log((result and result.log) or source.log)
    traceback = packer.redactor.log(_OWN_FRAMES.sub("", result.log)) if result and result.log else ""
    issue = make_issue(packer, finding, source, examples, traceback, decides=decides)
    files = {
        MANIFEST: _json(packer.manifest.to_dict()),
        CASES: "".join(json.dumps({"schema": 1, **case}) + "\n" for case in cases),
        "outputs.json": _json(outputs),
        "engine.log": many_lines(log) or "The engine printed nothing.\n",
        **issue.files(),
        "repro.py": script,
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return packer


def _outputs(result: Result, packer: Packer) -> Any:
    document: dict[str, Any] = result.to_dict() | {"message": packer.manifest.finding.message}
    for name, output in (("plain", result.plain), ("speculative", result.speculative)):
        # The pieces are left out: a secret that is spread over them would not be seen.
        del document[name]["pieces"]
        streamed = output.streamed and asdict(replace(output.streamed, pieces=None))
        document[name] |= {"completion_tokens": output.completion_tokens, "streamed": streamed}
    return packer.redactor.output(
        {key: value for key, value in document.items() if key not in ("spec", "log")}
    )


def _json(document: Any) -> str:
    """Indented, but with each list of ids on one line."""
    text = json.dumps(document, indent=2, default=str)
    return re.sub(r"\[\n[-\d,\s]+\]", lambda ids: json.dumps(json.loads(ids[0])), text) + "\n"
