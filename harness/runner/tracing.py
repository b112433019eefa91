"""Gives a finding the way back to it: a command, and all that a bundle needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from specparity.backends import Spec
from specparity.config import RunConfig
from specparity.judging.causes import Cause, Company, Witness, find_cause
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Finding
from specparity.reporting.reproduction import Reproduction, Sent
from specparity.runner.engines import Engines
from specparity.runner.isolate import Isolation
from specparity.runner.rerun import rerun_command
from specparity.runner.scenario import Scenario, jobs_of


@dataclass(frozen=True)
class Tracing:
    config: RunConfig
    specs: Mapping[str, Spec]
    scenarios: Sequence[Scenario]
    engines: Engines
    #: By spec, if the engine that showed a fault has since been replaced.
    logs: dict[str, str] = field(default_factory=dict)

    def command(self, label: str, case_ids: Sequence[str], kind: str = "") -> str:
        jobs = [job for wave in self._waves(case_ids) for job in wave]
        drift = self.config.drift or kind == Verdict.LOGPROB_DRIFT
        return rerun_command(replace(self.config, drift=drift), label, jobs)

    def trace(
        self,
        finding: Finding,
        label: str,
        case_ids: Sequence[str],
        passed: Sequence[Witness] = (),
        isolation: Isolation | None = None,
    ) -> Finding:
        """`passed` are outputs of the same spec, which show what is usual."""
        isolation = isolation or Isolation()
        waves = isolation.scenario or self._waves(case_ids)
        cases = {job.case.id: job.case for job in jobs_of(waves)}
        cause = self._cause(finding, passed, isolation.company)
        reproduction = Reproduction(
            setup=self.engines.setup,
            spec=self.specs[label],
            model_name=self.config.setup.model,
            model=self.engines.model,
            engine=self.engines.info,
            waves=tuple(tuple(Sent(job.case, job.request, job.from_user) for job in wave) for wave in waves),
            shown_by=tuple(case_ids),
            isolated=isolation.scenario is not None,
            recurrence=isolation.recurrence,
            min_acceptance=self.config.min_acceptance if finding.kind == "acceptance" else None,
            strict=self.config.strict,
            log=self.logs.get(label) or self.engines.log_of(label),
        )
        return replace(
            finding,
            case=cases[case_ids[0]] if case_ids else None,
            command=self.command(label, case_ids, finding.kind),
            clues=cause.clues,
            family=cause.family and cause.family.value,
            _reproduction=reproduction,
        )

    def _cause(self, finding: Finding, passed: Sequence[Witness], company: Company | None) -> Cause:
        requests = {job.case.id: job.request for scenario in self.scenarios for job in jobs_of(scenario)}
        failed = [
            Witness(requests[result.case.id], result.speculative, result.first_wrong)
            for result in finding.results
            if result.case and result.case.id in requests and result.first_wrong is not None
        ]
        model, engine = self.engines.model, self.engines.info
        context = {"context": model.context_length} if model.context_length else {}
        boundaries = {**context, **model.boundaries, **(engine.boundaries if engine else {})}
        return find_cause(finding.kind, [*failed, *passed], model, boundaries, company)

    def _waves(self, case_ids: Sequence[str]) -> Scenario:
        """The cases with all that ran beside them and before them. Without ids, the whole run."""
        wanted = set(case_ids)
        return tuple(
            wave
            for scenario in self.scenarios
            if not wanted or any(job.case.id in wanted for job in jobs_of(scenario))
            for wave in scenario
        )
