"""Where a shrunk failure arises: by a run's experiments and, if those leave it open, by other drafters."""

from contextlib import suppress
from dataclasses import replace

from specparity.backends import Spec, UsageError
from specparity.backends.registry import find_backend
from specparity.cases.tiny.store import is_tiny
from specparity.judging.experiments import locate_by_drafters
from specparity.judging.stages import Location
from specparity.judging.verdicts import Outcome, Verdict
from specparity.search.candidates import Candidate, CandidateTester, OutOfTimeError
from specparity.search.variant_runner import CaseOutcome, VariantRunner
from specparity.specs import draft_length, format_spec, parse_spec


def locate(runner: VariantRunner, tester: CandidateTester, seen: CaseOutcome) -> Location:
    location, setup, spec = runner.locate(seen), runner.config.setup, parse_spec(seen.variant.label)
    # Each drafter is a copy of the target on disk, which a large model should not get unasked.
    may_copy = is_tiny(setup.model) or "error_rate" in spec.options
    has_drafters = "draft" in find_backend(setup.backend).methods and not setup.spec_url
    if location.stage or not (may_copy and has_drafters and seen.result.verdict is Verdict.WRONG_TOKEN):
        return location
    with suppress(OutOfTimeError, UsageError):
        perfect, always_wrong = (_fails_with(tester, seen, spec, error_rate) for error_rate in (0, 1))
        if perfect is not None and always_wrong is not None:
            found = locate_by_drafters(perfect_fails=perfect, always_wrong_fails=always_wrong)
            evidence = "; ".join(filter(None, (found.evidence, location.evidence)))
            return replace(location, stage=found.stage, evidence=evidence)
    return location


def _fails_with(tester: CandidateTester, seen: CaseOutcome, spec: Spec, error_rate: int) -> bool | None:
    """None if the drafter drafts nothing, or the case ends in another way."""
    options = {**(spec.options if spec.method == "draft" else {}), "error_rate": error_rate}
    label = format_spec(Spec(method="draft", k=draft_length(spec), options=options))
    tester.check_time(starts=2)
    again = tester.outcome_of(replace(Candidate.of(seen), variant=replace(seen.variant, label=label)))
    if again and again.result.verdict is Verdict.WRONG_TOKEN:
        return True
    counters = again and again.result.speculative.counters
    return False if again and again.result.outcome is Outcome.PASS and counters and counters.drafted else None
