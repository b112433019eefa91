"""Writes and replays the bundle of a parser's fault. It holds nothing of the user's."""

import json
import re
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import msgspec

from specparity.backends import Setup, Spec, UsageError, fingerprint
from specparity.backends.errors import EngineError
from specparity.backends.parsing.client import PARSER_MODULES, EngineParsers
from specparity.backends.parsing.standalone import ESSENTIAL_PARTS, wrong_parts
from specparity.backends.repro import constants, source_of
from specparity.bundles import standalone_parser
from specparity.bundles.manifest import CASES, MANIFEST, Manifest, RecordedEngine, RecordedFinding
from specparity.bundles.script import assemble
from specparity.cases.transcripts.transcript import CutTranscript
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.escaping import code_block, code_span
from specparity.reporting.parser_evidence import PARSERS, ParserEvidence, ParserFault
from specparity.reporting.parser_results import ParserReporter, result_of, without_fault
from specparity.reporting.report import Finding, Report
from specparity.runner.parser_replies import stream_transcript

_DIGEST_LENGTH = 10
_ISSUE = """\
# Speculative decoding: {parsers} gives another reply on {release}

{message} The token ids are the same.

The model's tokens, with one step on each line:

{steps}

What a client gets with one token a step, and with those steps:

{replies}

## To reproduce

In the attached folder, run `python repro.py` with the Python that has the engine. It needs no model and no
GPU, and exits 1 while the fault is there, 0 once it is gone, and 2 when it cannot tell.
"""


def write_parser_bundle(folder: Path, report: Report, finding: Finding, fault: ParserFault) -> str:
    """Returns a name for the bundle, which only the same finding gets."""
    (transcript, plain, reply, part), backend = fault.wrong, fault.setup.backend
    case, release = finding.case, report.setup["engine_version"]
    assert case
    manifest = Manifest(
        finding=RecordedFinding(kind=finding.kind, message=finding.message, cases=[case.id]),
        notes=[],
        setup=Setup(backend=backend, model=""),
        spec=Spec(method=PARSERS, k=max(transcript.cut) - 1),
        strict=False,
        pinned=[],
        found_with=RecordedEngine(specparity=version("specparity"), engine_version=release),
        prompt_ids={},
        transcript=transcript,
        wrong_part=part,
    )
    data = constants(
        STEPS=transcript.steps(),
        RIGHT=msgspec.to_builtins(transcript.right),
        PART=part,
        REQUEST=msgspec.to_builtins(transcript.request),
    )
    files = {
        MANIFEST: json.dumps(manifest.to_dict(), indent=2) + "\n",
        CASES: json.dumps({"schema": 1, **case.to_dict()}) + "\n",
        "repro.py": assemble(
            standalone_parser, manifest, data + source_of(import_module(PARSER_MODULES[backend]))
        ),
        "issue.md": _ISSUE.format(
            parsers=code_span(transcript.setup),
            release=code_span(f"{backend} {release}"),
            message=finding.message,
            steps=code_block("\n".join(json.dumps(step, ensure_ascii=False) for step in transcript.steps())),
            replies=code_block(f"{plain}\n{reply}"),
        ),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    words = re.sub(r"[^a-z0-9_]+", "-", case.id.lower())
    return f"{words}-{fingerprint.digest(files[MANIFEST])[:_DIGEST_LENGTH]}"


def replay_parser_bundle(setup: Setup, transcript: CutTranscript, part: str, path: Path) -> Report:
    evidence = ParserEvidence()
    with closing(EngineParsers(setup)) as parsers:
        try:
            faults = stream_transcript(parsers, transcript, [transcript.cut], evidence)
        except EngineError as error:
            raise UsageError(f"{transcript.setup} gives no reply on this {setup.backend}: {error}") from error
    reporter = ParserReporter(setup, parsers.version)
    if faults:
        finding = replace(reporter.finding(faults[0]), bundle=path, _parser_fault=None)
        return reporter.report(finding.results, [finding])
    for wrong in evidence.wrong_anyway:
        if {part, *ESSENTIAL_PARTS}.intersection(
            wrong_parts(*msgspec.to_builtins([transcript.right, wrong.plain]))
        ):
            return reporter.report(
                [replace(without_fault(transcript.setup, evidence), outcome=Outcome.INCONCLUSIVE)], []
            )
    return reporter.report(
        [result_of(transcript.setup, Verdict.IDENTICAL, Outcome.PASS, "The fault is gone.")], []
    )
