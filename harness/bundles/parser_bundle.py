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
from specparity.bundles.issue import Issue, project_of
from specparity.bundles.manifest import CASES, MANIFEST, Manifest, RecordedEngine, RecordedFinding
from specparity.bundles.privacy import BundleRedactor
from specparity.bundles.script import assemble
from specparity.bundles.snippet import NOT_ASKED, NOT_SHOWN, Example, Examples
from specparity.bundles.snippet_checks import returns, same
from specparity.bundles.snippet_runner import SnippetRunner
from specparity.cases.transcripts.transcript import CutTranscript, ReceivedReply
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.escaping import code_span, markdown_prose
from specparity.reporting.parser_evidence import PARSERS, ParserEvidence, ParserFault
from specparity.reporting.parser_results import ParserReporter, result_of, without_fault
from specparity.reporting.report import Finding, Report
from specparity.runner.parser_replies import stream_transcript

_DIGEST_LENGTH = 10
_HARM = {
    "error": "raises an error",
    "calls": "loses or misnames a tool call",
    "arguments": "garbles a tool call's arguments",
    "reasoning": "garbles the reasoning",
    "content": "garbles the content",
}
_HOW = (
    "With speculative decoding, one engine step can give a parser several tokens. "
    "The same tokens are parsed correctly when they come one at a time."
)


def write_parser_bundle(
    folder: Path, report: Report, finding: Finding, fault: ParserFault, runner: SnippetRunner | None
) -> str:
    """Returns a name for the bundle, which only the same finding gets."""
    transcript, part, backend = fault.wrong.transcript, fault.wrong.part, fault.setup.backend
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
        **_issue(manifest, finding, fault, runner).files(),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    words = re.sub(r"[^a-z0-9_]+", "-", case.id.lower())
    return f"{words}-{fingerprint.digest(files[MANIFEST])[:_DIGEST_LENGTH]}"


def _issue(manifest: Manifest, finding: Finding, fault: ParserFault, runner: SnippetRunner | None) -> Issue:
    transcript, plain, reply, part = fault.wrong
    named = {"tool": transcript.setup.tool_parser, "reasoning": transcript.setup.reasoning_parser}
    parsers = " with the ".join(f"{code_span(name)} {kind} parser" for kind, name in named.items() if name)
    title = f"The {parsers} {_HARM[part]} when several tokens are streamed at once"
    steps = "\n".join(json.dumps(step, ensure_ascii=False) for step in transcript.steps())
    return Issue(
        manifest=manifest,
        project=replace(project_of(manifest), tests=""),
        title=title,
        summary=markdown_prose(finding.known_bug.summary) if finding.known_bug else f"{title}.",
        expectation="The streamed reply does not depend on how many tokens each step has.",
        examples=_examples(fault, runner),
        known_bug=finding.known_bug,
        details=[_HOW],
        observed=f"The steps:\n{steps}\none token at a time: {plain}\nin those steps:      {reply}",
    )


def _examples(fault: ParserFault, runner: SnippetRunner | None) -> Examples:
    transcript, plain, reply, part = fault.wrong
    module = import_module(f"specparity.backends.{fault.setup.backend}.parser_snippet")
    snippet = module.snippet(msgspec.to_builtins(transcript.request), transcript.steps(), part)

    def is_the_fault(*sides: str | list[str]) -> bool:
        return [_bare(side) for side in sides] == [_bare(_part_of(each, part)) for each in (plain, reply)]

    assertion = returns(reply.error, own_errors=True) if part == "error" else same(is_the_fault)
    example = Example(snippet=snippet, assertion=assertion)
    if not example.fits:
        return Examples(lack="A few lines cannot show this")
    if not runner or (why := runner.why_not(None)):
        return Examples(replace(example, why_not_run=why if runner else NOT_ASKED))
    ended = runner.run(fault.setup, example.script, starts_engine=False)
    if "plain" in ended and assertion.is_the_fault(ended["plain"], ended["speculative"]):
        return Examples(replace(example, message=BundleRedactor(fault.setup).prose(ended["message"])))
    return Examples(lack=NOT_SHOWN)


def _part_of(reply: ReceivedReply, part: str) -> str | list[str]:
    if part in ("calls", "arguments"):
        return [call.name if part == "calls" else call.arguments for call in reply.calls]
    return reply.content if part == "content" else reply.reasoning


def _bare(text: str | list[str]) -> str:
    return "".join("".join(text).split())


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
