"""From what streaming gave to the results and findings of `specparity parsers`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from specparity.backends import Generation, Setup
from specparity.cases.case import Case
from specparity.cases.transcripts.transcript import ParserSetup
from specparity.judging.outcomes import combine
from specparity.judging.stages import Stage
from specparity.judging.verdicts import Outcome, Verdict
from specparity.known_bugs.matching import parser_bug
from specparity.reporting.parser_evidence import PARSERS, ParserEvidence, ParserFault, WrongReply
from specparity.reporting.report import Finding, Report, Result, SpecSummary
from specparity.reporting.wording import clipped, counted

_HARM = {
    "error": "the stream ends in an error",
    "calls": "a tool call is lost, added or misnamed",
    "arguments": "a tool call's arguments are wrong",
    "reasoning": "the reasoning is wrong",
    "content": "the content is wrong",
}
_QUOTED = 120


@dataclass(frozen=True)
class ParserReporter:
    setup: Setup
    version: str
    allow_known_bugs: bool = False

    def finding(self, wrong: WrongReply) -> Finding:
        parsers, longest = wrong.transcript.setup, max(wrong.transcript.cut)
        bug = parser_bug(self.setup.backend, self.version, str(parsers), wrong.part)
        plain, speculative = str(wrong.plain), str(wrong.reply)
        message = f"When {parsers} gets a step of {longest} tokens (k={longest - 1}), {_HARM[wrong.part]}."
        cause = f"{parsers}: {wrong.part}"
        result = replace(
            result_of(parsers, Verdict.BAD_RESPONSE, Outcome.FAIL, message),
            case=Case(id=cause, prompt=str(parsers)),
            _cause=wrong.part,
            plain=Generation(text=plain),
            speculative=Generation(text=speculative),
            first_divergence=len(commonprefix([plain, speculative])),  # noqa: RUF071
            known_bug=bug,
            allowed=bool(bug and self.allow_known_bugs),
        )
        steps = [json.dumps(step, ensure_ascii=False) for step in wrong.transcript.steps() if step[1:]]
        return Finding(
            kind=result.verdict.value,
            cause=cause,
            message=message,
            symptoms=(),
            spec=PARSERS,
            results=(result,),
            case=result.case,
            command=None,
            needs=tuple(f"{step} in one step" for step in steps),
            stage=Stage.OUTPUT.value,
            known_bug=bug,
            allowed=result.allowed,
            _parser_fault=ParserFault(self.setup, wrong),
        )

    def report(self, results: Sequence[Result], findings: Sequence[Finding], doubt: str = "") -> Report:
        outcomes = [Outcome.PASS if result.allowed else result.outcome for result in results]
        outcome = combine([*outcomes, Outcome.INCONCLUSIVE if doubt or not results else Outcome.PASS])
        return Report(
            outcome=outcome,
            results=tuple(results),
            findings=tuple(findings),
            specs=(SpecSummary(spec=PARSERS, outcome=outcome, drafted=None, accepted=None, notes=()),),
            setup={"backend": self.setup.backend, "engine_version": self.version, "settings": {}}
            | dict.fromkeys(("model", "dtype", "device")),
            notes=(doubt,) if doubt else (),
        )


def result_of(parsers: ParserSetup, verdict: Verdict, outcome: Outcome, message: str) -> Result:
    """Its case has no prompt to send, and holds the setup's name in that place."""
    return Result(
        case=Case(id=str(parsers), prompt=str(parsers)),
        spec=PARSERS,
        verdict=verdict,
        outcome=outcome,
        message=message,
        symptoms=(),
        first_divergence=None,
        first_wrong=None,
        regret=None,
        top_choices=(),
        plain=Generation(),
        speculative=Generation(),
    )


def without_fault(parsers: ParserSetup, evidence: ParserEvidence) -> Result:
    if evidence.wrong_anyway:
        shortest = min(evidence.wrong_anyway, key=lambda wrong: len(wrong.transcript.tokens))
        return result_of(
            parsers,
            Verdict.NO_BASELINE,
            Outcome.SKIPPED,
            f"{len(evidence.wrong_anyway)} of {counted(evidence.transcripts, 'transcript')} came out wrong: "
            f"{clipped(str(shortest.plain), _QUOTED)} for {clipped(str(shortest.transcript.right), _QUOTED)}",
        )
    note = "; some change the whitespace around a text" if evidence.whitespace_differs else ""
    message = f"{counted(evidence.transcripts, 'transcript')}, {counted(evidence.cuts, 'cut')}{note}"
    return result_of(parsers, Verdict.IDENTICAL, Outcome.PASS, message)
