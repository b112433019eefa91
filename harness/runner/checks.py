"""Which checks a run makes, beyond judging each case by its own outputs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Checks:
    #: Before a case fails, the plain side is asked again, to see whether it has the same flaw.
    plain_control: bool = False
    #: Cases that diverged are decoded again with logprobs.
    logprobs: bool = False
    #: Near-ties are pooled, since too many of them are a fault.
    small_regrets: bool = False
    #: Near-ties are run again in float32.
    float32: bool = False
    #: Sampled cases are pooled, and more samples are drawn.
    sampling: bool = False
    #: Acceptance, speed and sensitivity.
    figures: bool = False
    #: Each finding's case is tried without the other requests, and traced to where it goes wrong.
    isolate: bool = False
    #: Of the false-alarm rate, where several runs share it.
    share: float = 1.0


NO_CHECKS = Checks()
ALL_CHECKS = Checks(**{name: value or True for name, value in vars(NO_CHECKS).items()})
