"""Writes issue.md, a bug report that is ready to paste."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from specparity.bundles.packing import READ_BEFORE_SHARING
from specparity.bundles.privacy import BundleRedactor
from specparity.bundles.rendering import render
from specparity.reporting.checks import Check
from specparity.reporting.comparison import render_result
from specparity.reporting.report import Finding
from specparity.reporting.reproduction import Reproduction

# GitHub takes 65,536 characters. The bundle's other files have the whole of each.
_LONGEST_PART = 3000
_LOG_LINES = 30


def make_issue(
    finding: Finding,
    check: Check | None,
    packed: Reproduction,
    manifest: Mapping[str, Any],
    redactor: BundleRedactor,
    *,
    decides: bool,
) -> str:
    """`decides` says whether repro.py can."""
    cases = {sent.case.id: sent.case for wave in packed.waves for sent in wave}
    case = finding.case and cases.get(redactor.paths(finding.case.id))
    result = next(iter(finding.results), None)
    # The message, the prompt and the log have places of their own.
    shown = result and render_result(replace(result, case=None, message="", log="")).plain.strip("\n ")
    evidence = f"  {shown}" if shown else "\n".join(check.lines if check else ())
    evidence = "\n".join([evidence, *(f"  {clue}" for clue in finding.clues)])
    found_with, setup = manifest["found_with"], packed.setup
    facts = {
        "Symptoms": ", ".join(finding.symptoms),
        "Likely cause": finding.family,
        "Dtype and device": ", ".join(filter(None, (found_with["dtype"], found_with["device"]))),
        "Settings": _json({**setup.options, **found_with["settings"]}),
        "Server arguments": _json(setup.serve_arguments),
        "Environment": _json(setup.env),
        "Machine": _json({name: value for name, value in (found_with["machine"] or {}).items() if value}),
        "Found by": f"specparity {found_with['specparity']}",
    }
    return render(
        "issue.md.jinja",
        **{**manifest, "notes": [note for note in manifest["notes"] if note != READ_BEFORE_SHARING]},
        reminder=READ_BEFORE_SHARING * (READ_BEFORE_SHARING in manifest["notes"]),
        speculation=_json({name: value for name, value in manifest["spec"].items() if value}),
        facts=facts,
        decides=decides,
        case=case and _json(case.to_dict()),
        cases=len(cases),
        evidence=redactor.prose(evidence),
        log=result and "\n".join(redactor.prose(result.log).splitlines()[-_LOG_LINES:])[-_LONGEST_PART:],
    )


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return (
        text
        if len(text) <= _LONGEST_PART
        else f"{text[: _LONGEST_PART // 2]} ... {text[-_LONGEST_PART // 2 :]}"
    )
