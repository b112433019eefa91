"""Tests an engine's parsers, one setup after another."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from specparity.backends.errors import EngineError
from specparity.backends.parsing.client import EngineParsers
from specparity.cases.transcripts.examples import DRAWN_MESSAGES, DrawnMessage
from specparity.cases.transcripts.transcript import ParserSetup, formats_of
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome, Verdict
from specparity.options import DEFAULT_PARSER_EXAMPLES
from specparity.parsing.setups import choose_setups
from specparity.parsing.streaming import examine
from specparity.reporting.parser_results import ParserReporter, result_of, without_fault
from specparity.reporting.report import Finding, Report, Result
from specparity.runner.progress import Progress
from specparity.runner.rerun import program, quote
from specparity.search.drawing import draw


@dataclass(frozen=True, kw_only=True)
class ParserChoice:
    """With no names, all that the engine has."""

    tool_parsers: Sequence[str] = ()
    reasoning_parsers: Sequence[str] = ()
    examples: int = DEFAULT_PARSER_EXAMPLES
    seed: int = 0


class ParsersTask:
    def __init__(self, config: RunConfig, choice: ParserChoice, progress: Progress) -> None:
        self._config, self._choice, self._progress = config, choice, progress
        self._reporter = ParserReporter(config.setup, "")
        self._results: list[Result] = []
        self._findings: dict[tuple[ParserSetup, str], Finding] = {}
        #: How many setups there are, and in how many of them cuts were tried.
        self._setups = self._tested = 0

    def finish(self) -> Report:
        setup, choice = self._config.setup, self._choice
        self._progress.doing(f"Importing the parsers of {setup.backend}")
        with closing(EngineParsers(setup)) as parsers:
            self._reporter = ParserReporter(setup, parsers.version, self._config.allow_known_bugs)
            setups = choose_setups(
                setup.backend, parsers.names, choice.tool_parsers, choice.reasoning_parsers
            )
            drawn = draw(DRAWN_MESSAGES, choice.examples, str(choice.seed))
            self._setups = len(setups)
            self._progress.expect(self._setups)
            for each in setups:
                self._progress.doing(str(each), brief=True)
                results = self._test(parsers, each, drawn)
                self._results += results
                self._progress.judged(results[0])
                if results[0].outcome is Outcome.FAIL:
                    self._progress.found()
        return self.report(cut_short="")

    def report(self, *, cut_short: str) -> Report:
        # A parser that the user has named must pass. Of all that an engine has, half must be tested.
        is_named = self._choice.tool_parsers or self._choice.reasoning_parsers
        too_few = not (is_named or cut_short) and 2 * self._tested < self._setups
        results = [
            replace(result, outcome=Outcome.INCONCLUSIVE)
            if (is_named or too_few) and result.verdict in (Verdict.REFUSED, Verdict.NO_BASELINE)
            else result
            for result in self._results
        ]
        few = f"Only {self._tested} of {self._setups} could be tested, and a pass needs half."
        return self._reporter.report(results, list(self._findings.values()), few if too_few else cut_short)

    def _test(
        self, parsers: EngineParsers, setup: ParserSetup, drawn: Sequence[DrawnMessage]
    ) -> list[Result]:
        """One result, or one for each fault."""
        if not (forms := formats_of(parsers.setup.backend, setup)):
            return [
                result_of(setup, Verdict.REFUSED, Outcome.SKIPPED, "specparity has no transcript for it.")
            ]
        try:
            evidence = examine(parsers, setup, forms, drawn)
        except EngineError as error:
            if (verdict := Verdict(error.failure.kind)) is Verdict.REFUSED:
                return [result_of(setup, verdict, Outcome.SKIPPED, f"It does not load: {error}")]
            return [result_of(setup, verdict, Outcome.INCONCLUSIVE, f"It gave no reply: {error}")]
        self._tested += bool(evidence.cuts)
        if not evidence.faults:
            return [without_fault(setup, evidence)]
        # Each of a pair was tested alone before, and has its own findings.
        alone = (
            ParserSetup(tool_parser=setup.tool_parser),
            ParserSetup(reasoning_parser=setup.reasoning_parser),
        )
        own = {
            wrong.part: replace(self._reporter.finding(wrong), command=self._command(setup))
            for wrong in evidence.faults
            if not any((each, wrong.part) in self._findings for each in alone)
        }
        self._findings |= {(setup, part): found for part, found in own.items()}
        return [found.results[0] for found in own.values()] or [
            result_of(setup, Verdict.BAD_RESPONSE, Outcome.SKIPPED, "the faults of its parsers alone")
        ]

    def _command(self, setup: ParserSetup) -> str:
        choice, engine = self._choice, self._config.setup
        values = {
            "--backend": engine.backend,
            "--python": engine.python,
            "--tool-call-parser": setup.tool_parser,
            "--reasoning-parser": setup.reasoning_parser,
            "--examples": choice.examples != DEFAULT_PARSER_EXAMPLES and choice.examples,
            "--seed": choice.seed,
        }
        words = [str(word) for flag, value in values.items() if value for word in (flag, value)]
        return " ".join(map(quote, [*program(), "parsers", *words]))
