"""Writes issue.md, a bug report that is ready to paste."""

import json
from dataclasses import asdict, replace
from importlib.resources import files
from typing import Any

import jinja2

from specparity.bundles.packing import READ_BEFORE_SHARING, Packer
from specparity.judging.verdicts import named
from specparity.reporting.checks import Check
from specparity.reporting.comparison import render_result
from specparity.reporting.escaping import code_block, code_span
from specparity.reporting.report import Finding

# GitHub takes 65,536 characters. The bundle's other files have the whole of each.
_LONGEST_PART = 3000
_LOG_LINES = 30


def make_issue(packer: Packer, finding: Finding, check: Check | None, log: str, *, decides: bool) -> str:
    """`decides` says whether repro.py can."""
    manifest, redactor = packer.manifest, packer.redactor
    cases = {sent.case.id: sent.case for wave in packer.waves for sent in wave}
    case = finding.case and cases.get(redactor.paths(finding.case.id))
    result = next(iter(finding.results), None)
    # The message, the prompt and the log have places of their own.
    shown = result and render_result(replace(result, case=None, message="", log="")).plain.strip("\n ")
    evidence = f"  {shown}" if shown else "\n".join(check.lines if check else ())
    found_with, setup = manifest.found_with, manifest.setup
    facts = {
        "Symptoms": named(finding.symptoms),
        "Likely cause": finding.family,
        "Commit": found_with.engine_commit or "",
        "Dtype and device": ", ".join(filter(None, (found_with.dtype, found_with.device))),
        "Settings": _json({**setup.options, **found_with.settings}),
        "Server arguments": _json(setup.serve_arguments),
        "Environment": _json(setup.env),
        "Machine": _json({name: value for name, value in (found_with.machine or {}).items() if value}),
        "Found by": f"specparity {found_with.specparity}",
    }
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"code": code_span, "block": code_block}
    template = files("specparity.bundles").joinpath("issue.md.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        manifest.to_dict(),
        notes=[note for note in manifest.notes if note != READ_BEFORE_SHARING],
        reminder=READ_BEFORE_SHARING if manifest.holds_user_prompts else "",
        speculation=_json({name: value for name, value in asdict(manifest.spec).items() if value}),
        facts=facts,
        decides=decides,
        case=case and _json(case.to_dict()),
        cases=len(cases),
        evidence=redactor.prose("\n".join([evidence, *(f"  {clue}" for clue in finding.clues)])),
        log="\n".join(log.splitlines()[-_LOG_LINES:])[-_LONGEST_PART:],
    )


def _json(value: Any) -> str:
    text, half = json.dumps(value, ensure_ascii=False, default=str) if value else "", _LONGEST_PART // 2
    return text if len(text) <= _LONGEST_PART else f"{text[:half]} ... {text[-half:]}"
