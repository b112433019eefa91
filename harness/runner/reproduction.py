"""Gives a finding the way back to it: a command, and all that a bundle needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from specparity.backends import Spec
from specparity.config import RunConfig
from specparity.judging.causes import BatchContext, Cause, ObservedOutput, find_cause
from specparity.judging.stages import CUT_AT_A_STOP, Location, locate_by_symptom, locate_by_traceback
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Finding
from specparity.reporting.reproduction import Reproduction, Sent
from specparity.reporting.schema import LayerDoc
from specparity.runner.phases.isolate import Isolation
from specparity.runner.pool import EnginePool
from specparity.runner.rerun import rerun_command
from specparity.runner.scenario import Scenario, jobs_of


@dataclass(frozen=True)
class RunOrigin:
    """What was run, and on what."""

    config: RunConfig
    specs: Mapping[str, Spec]
    scenarios: Sequence[Scenario]
    engines: EnginePool
    #: By spec, if the engine that showed a fault has since been replaced.
    logs: dict[str, str] = field(default_factory=dict)
    _commands: dict[tuple[str, bool, Scenario], str] = field(default_factory=dict, init=False)

    def command(self, label: str, case_ids: Sequence[str], kind: str = "") -> str:
        """It may write a file of cases, which checkpoints and a spec's many failures can share."""
        drift = self.config.drift or kind == Verdict.LOGPROB_DRIFT
        key = (label, drift, self.waves(case_ids))
        if key not in self._commands:
            self._commands[key] = rerun_command(replace(self.config, drift=drift), label, jobs_of(key[-1]))
        return self._commands[key]

    def waves(self, case_ids: Sequence[str]) -> Scenario:
        """The cases with all that ran beside them and before them. Without ids, the whole run."""
        wanted = set(case_ids)
        return tuple(
            wave
            for scenario in self.scenarios
            if not wanted or any(job.case.id in wanted for job in jobs_of(scenario))
            for wave in scenario
        )


def build_reproduction(
    origin: RunOrigin,
    finding: Finding,
    case_ids: Sequence[str],
    passed: Sequence[ObservedOutput] = (),
    isolation: Isolation | None = None,
    location: Location | None = None,
) -> Finding:
    """`case_ids` show it. `passed` are the spec's good outputs, for contrast. `location` is by experiment."""
    location = location or _locate(finding)
    label, config, engines, isolation = (
        finding.spec or "",
        origin.config,
        origin.engines,
        isolation or Isolation(),
    )
    waves = isolation.scenario or origin.waves(case_ids)
    cause = _cause(origin, finding, passed, isolation.batch_context)
    reproduction = Reproduction(
        setup=engines.setup,
        spec=origin.specs[label],
        model_name=config.setup.model,
        model=engines.model,
        engine=engines.info,
        waves=tuple(tuple(Sent(job.case, job.request, job.from_user) for job in wave) for wave in waves),
        shown_by=tuple(case_ids),
        isolated=isolation.scenario is not None,
        recurrence=isolation.recurrence,
        min_acceptance=config.min_acceptance if finding.kind == "acceptance" else None,
        strict=config.strict,
        log=origin.logs.get(label) or engines.log_of(label),
    )
    return replace(
        finding,
        case=next((job.case for job in jobs_of(waves) if job.case.id in case_ids[:1]), None),
        command=origin.command(label, case_ids, finding.kind),
        clues=cause.clues,
        family=cause.family and cause.family.value,
        stage=location.stage and location.stage.value,
        layer=location.layer and LayerDoc(index=location.layer[0], module=location.layer[1]),
        where=location.sentence,
        _reproduction=reproduction,
    )


def _locate(finding: Finding) -> Location:
    if not finding.results:
        return locate_by_symptom(finding.kind, "")
    result = finding.results[0]
    if result.verdict is Verdict.CRASH:
        return locate_by_traceback(result.log)
    shorter, longer = sorted((result.plain.text or "", result.speculative.text or ""), key=len)
    if result._cause == "text" and result.case and result.case.stop and longer.startswith(shorter):
        return CUT_AT_A_STOP
    return locate_by_symptom(finding.kind, result._cause)


def _cause(
    origin: RunOrigin, finding: Finding, passed: Sequence[ObservedOutput], batch_context: BatchContext | None
) -> Cause:
    requests = {job.case.id: job.request for scenario in origin.scenarios for job in jobs_of(scenario)}
    failed = [
        ObservedOutput(requests[result.case.id], result.speculative, result.first_wrong)
        for result in finding.results
        if result.case and result.case.id in requests and result.first_wrong is not None
    ]
    model, engine = origin.engines.model, origin.engines.info
    context = {"context": model.context_length} if model.context_length else {}
    boundaries = {**context, **model.boundaries, **(engine.boundaries if engine else {})}
    return find_cause(finding.kind, [*failed, *passed], model, boundaries, batch_context)
