"""What one side's crashes and hangs have shown, so that the next ones cost fewer starts."""

from collections import defaultdict

from specparity.backends import Failure
from specparity.judging.judge import cause_of
from specparity.judging.triggers import Triggers, settings_of
from specparity.runner.scenario import Job

# After this many have ended the engine in one way, others with all that they have in common are not sent.
_ENOUGH_CULPRITS = 3
# A side may be restarted this often for each of a few kinds of crash, and again for so many answers.
_RESTARTS_PER_KIND, _MOST_KINDS, _ANSWERS_PER_RESTART = 4, 4, 8
# From here on, the order of a request's length counts among the things that it may share with a culprit.
_LONG = 256


class CrashHistory:
    def __init__(self) -> None:
        self._culprits: dict[str, list[Triggers]] = defaultdict(list)
        self._answered: set[Triggers] = set()
        self._answers = self._restarts = 0

    def note_answer(self, job: Job) -> None:
        self._answered.add(_triggers(job))
        self._answers += 1

    def note_death(self, jobs: list[Job], failure: Failure) -> None:
        self._restarts += 1
        if len(jobs) == 1:
            self._culprits[cause_of(failure)].append(_triggers(jobs[0]))

    @property
    def is_spent(self) -> bool:
        kinds = 1 + min(len(self._culprits), _MOST_KINDS)
        return self._restarts >= kinds * _RESTARTS_PER_KIND + self._answers // _ANSWERS_PER_RESTART

    @property
    def is_hopeless(self) -> bool:
        return self.is_spent and not self._answers

    def suspects(self, job: Job) -> bool:
        """Whether it is like some culprits in a way in which no answered request is."""
        return any(
            self._is_unanswered(_triggers(job).intersection(*culprits))
            for culprits in self._culprits.values()
        )

    def why_not_send(self, job: Job) -> str | None:
        """By itself."""
        for culprits in self._culprits.values():
            common = frozenset.intersection(*culprits)
            if len(culprits) >= _ENOUGH_CULPRITS and common <= _triggers(job) and self._is_unanswered(common):
                return (
                    f"every request with {' and '.join(sorted(common))} has ended the engine so far, and "
                    "each costs a restart. Run this one with --only to try it."
                )
        if self.is_spent:
            return "the engine has been restarted too often. Leave out the cases that end it, and run again."
        return None

    def _is_unanswered(self, triggers: Triggers) -> bool:
        return bool(triggers) and not any(triggers <= answered for answered in self._answered)


def _triggers(job: Job) -> Triggers:
    length = len(job.request.prompt_ids) + job.request.max_tokens
    if length < _LONG:
        return settings_of(job.case)
    least = 1 << (length.bit_length() - 1)
    return settings_of(job.case) | {f"{least:,} to {2 * least - 1:,} tokens"}
