"""Recognises a failure as a known bug. In doubt it is a new one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from specparity.backends import EngineInfo, Failure, Generation, ModelInfo, Spec
from specparity.cases.case import Case
from specparity.cases.transcripts.transcript import ParserSetup
from specparity.judging.pairs import Judgement, OutputPair
from specparity.judging.tracebacks import frames_of
from specparity.judging.triggers import settings_of
from specparity.judging.verdicts import Outcome, Verdict
from specparity.known_bugs.listing import KnownBug, ListedBug, Match, listed_bugs
from specparity.known_bugs.signs import SIGNS, FailedRequest
from specparity.specs import draft_length


def parser_bug(backend: str, version: str, parser: str, part: str) -> KnownBug | None:
    listed = _listed_for(backend, version, f"{Verdict.BAD_RESPONSE}/{part}")
    return next((bug.label() for bug in listed if parser in bug.match.parsers), None)


def _listed_for(backend: str, version: str, failure: str) -> Iterator[ListedBug]:
    release = version.partition("+")[0]
    for bug in listed_bugs():
        is_of_engine = bug.engine == backend and any(fnmatchcase(release, v) for v in bug.versions)
        if is_of_engine and failure in bug.match.failures:
            yield bug


@dataclass(frozen=True, kw_only=True)
class BugMatcher:
    """For one spec on one setup. The first entry that matches wins."""

    backend: str
    model: ModelInfo
    engine: EngineInfo | None
    spec: Spec
    #: Those of a server that we launch.
    parsers: ParserSetup = field(default_factory=ParserSetup)

    def of_case(self, case: Case, pair: OutputPair, judgement: Judgement) -> KnownBug | None:
        """Of a sample that has not failed by itself: the bug that can have skewed it."""
        if judgement.part and judgement.cause == "streamed text":
            return self._of_parsers(judgement.part)
        failure = judgement.verdict.value
        if judgement.outcome is not Outcome.FAIL:
            failure = "sampling"
        elif judgement.cause and judgement.verdict is not Verdict.CRASH:
            failure += f"/{judgement.cause}"
        reply = pair.speculative
        failed = FailedRequest(
            request=pair.request,
            model=self.model,
            output=reply if isinstance(reply, Generation) else Generation(),
            judgement=judgement,
            k=draft_length(self.spec),
        )
        for bug in self._candidates(failure):
            match = bug.match
            if (
                settings_of(case).issuperset(match.request_sets)
                and (not isinstance(reply, Failure) or _is_its_exception(match, reply))
                and (match.sign is None or SIGNS[match.sign].holds(failed))
            ):
                return bug.label()
        return None

    def _of_parsers(self, part: str) -> KnownBug | None:
        """The two together, or the one that writes that part."""
        tool, reasoning = self.parsers.tool_parser, self.parsers.reasoning_parser
        setups = [self.parsers]
        setups += [] if part == "reasoning" else [ParserSetup(tool, None)]
        setups += [ParserSetup(None, reasoning)] if part in ("reasoning", "content") else []
        found = (parser_bug(self.backend, self.model.engine_version, str(setup), part) for setup in setups)
        return next(filter(None, found), None)

    def _candidates(self, failure: str) -> Iterator[ListedBug]:
        listed = _listed_for(self.backend, self.model.engine_version, failure)
        return (bug for bug in listed if not bug.match.parsers and self._suits(bug.match))

    def _suits(self, match: Match) -> bool:
        engine = self.engine or EngineInfo(dtype="", device="")
        return (
            (not match.methods or self.spec.method in match.methods)
            and all(self.spec.options.get(key) in values for key, values in match.spec_options.items())
            and (not match.architectures or self.model.architecture in match.architectures)
            and match.rope_type in (None, self.model.rope_type)
            and match.device in (None, engine.device)
            and (match.engine_setting is None or engine.settings.get(match.engine_setting) is True)
        )


def _is_its_exception(match: Match, failure: Failure) -> bool:
    frames = [f"{frame.file}:{frame.function}" for frame in frames_of(failure.log)]
    return (
        match.error is not None
        and match.error in failure.message
        and any(last in match.raised_in for last in frames[-1:])
        and match.called_from in (None, *frames)
    )
