"""What may be expected of a spec's drafter on given prompts, and what to say when it falls short."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from specparity.backends import Counters, Spec
from specparity.cases.tiny.store import MTP_PREFIX, is_tiny
from specparity.config import RunConfig
from specparity.judging.acceptance import Ruling, is_poor, is_trained, judge_drafter, measure
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome
from specparity.runner.pool import EnginePool
from specparity.runner.scenario import Job

# Test suites' random models take a few megabytes, and SmolLM2-135M at 4 bits takes 100.
_TINY_BYTES = 30_000_000
_NEXT_STEP = (
    "`specparity doctor` finds nothing wrong in the files. To find the cause, compare with a setup that "
    "works: `specparity compare --against model=ORIGINAL`, or another dtype, release or variable."
)

#: What was counted on one request, or on a wave where the engine counts only totals.
Cluster = tuple[Sequence[Job], Counters]


class DrafterHealth:
    def __init__(self, config: RunConfig, engines: EnginePool, label: str, spec: Spec) -> None:
        self._model = config.setup.model
        self._engines = engines
        self._given = config.specs.get(label, spec)
        self._spec = spec
        #: A noisy copy of the target, or a crude head.
        self._built_here = self._given.model is None and spec.model is not None
        self._noisy_copy = self._built_here and spec.method == "draft"

    def judge(self, clusters: Sequence[Cluster], tail: float = TAIL) -> Ruling:
        """A pass can have a message too: a doubt, or what the doctor says of poor acceptance."""
        natural = measure([counted for jobs, counted in clusters if all(map(self._is_natural, jobs))])
        if not is_poor(natural):
            return Ruling(Outcome.PASS)
        trained = self._trained()
        outcome, message = judge_drafter(natural, trained=trained, tail=tail)
        if outcome is Outcome.INCONCLUSIVE and not trained:
            outcome = Outcome.PASS
        advice = self.advice
        if advice == [] and outcome is Outcome.FAIL:
            advice = [_NEXT_STEP]
        return Ruling(outcome, "\n".join([message, *(advice or ())]).strip())

    @cached_property
    def advice(self) -> list[str] | None:
        """The doctor's findings. None if it has no files to look at, or cannot."""
        setup = self._engines.setup
        if setup.spec_url or is_trained(self._spec.method) is False or self._noisy_copy:
            return None
        try:
            from specparity.doctor.diagnose import diagnose

            problems = diagnose(setup.model, self._spec, setup.options)
        except Exception:
            # It reads the hub and other people's files, and the run's own results stand without it.
            return None
        return [f"Doctor: {problem.message} {problem.advice}" for problem in problems]

    def _trained(self) -> bool | None:
        """Our own heads are crude, so like an unknown method they fail only when truly dead."""
        given, info = self._given, self._engines.info
        target = self._model or str(info.settings.get("served_model", "") if info else "")
        dummy = self._engines.setup.options.get("load_format") == "dummy"
        if dummy or _is_untrained(target) or is_tiny(given.model or "") or self._noisy_copy:
            return False
        trained = is_trained(given.method)
        if trained is None and given.model:
            return "ngram" not in given.model
        own_head = self._built_here or (given.method == "mtp" and target.startswith(MTP_PREFIX))
        return None if trained and own_head else trained

    def _is_natural(self, job: Job) -> bool:
        """Made-up tokens, noise and constrained outputs are like nothing that a drafter was trained on."""
        request = job.request
        return (
            not job.is_fitted
            and job.case.prompt_ids is None
            and request.temperature <= 1
            and request.options.keys() <= set(self._engines.model.neutral_options)
        )


def _is_untrained(model: str) -> bool:
    """Whether its weights are random, as far as a name or a size can tell."""
    if is_tiny(model) or "tiny-random" in model.lower():
        return True
    try:
        return bool(model) and sum(file.stat().st_size for file in Path(model).iterdir()) < _TINY_BYTES
    except OSError:
        return False
