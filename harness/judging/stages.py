"""The stage of a speculative step at which a fault arises, as far as its symptom or traceback tells."""

import re
from dataclasses import dataclass
from enum import Enum

from specparity.judging.tracebacks import frames_of, raising_line


class Stage(Enum):
    DRAFTING = "drafting"
    VERIFICATION = "verification"
    ROLLBACK = "rollback"
    LOGITS_PROCESSING = "logits_processing"
    ACCEPTANCE = "acceptance"
    STOPPING = "stopping"
    OUTPUT = "output"


_WORDS = {
    Stage.DRAFTING: "Drafting",
    Stage.VERIFICATION: "The verifying forward pass",
    Stage.ROLLBACK: "The cache between steps",
    Stage.LOGITS_PROCESSING: "Logits processing",
    Stage.ACCEPTANCE: "Acceptance",
    Stage.STOPPING: "Stopping",
    Stage.OUTPUT: "Output, detokenising or parsing",
}


@dataclass(frozen=True)
class Location:
    stage: Stage | None = None
    #: A clause, without its full stop.
    evidence: str = ""
    #: The index of the first layer that differs, and the class of the module in it.
    layer: tuple[int, str] | None = None

    @property
    def sentence(self) -> str | None:
        if self.stage:
            return f"{_WORDS[self.stage]}: {self.evidence}."
        return f"{self.evidence[:1].upper()}{self.evidence[1:]}." if self.evidence else None


_ENDS_ELSEWHERE = Location(Stage.STOPPING, "the tokens are right up to where one side ends")
# By a finding's kind and cause. None stands for any other cause.
_BY_SYMPTOM = {
    ("overrun", None): _ENDS_ELSEWHERE,
    ("truncated", None): _ENDS_ELSEWHERE,
    ("truncated", "min_tokens"): Location(Stage.LOGITS_PROCESSING, "min_tokens did not mask a stop token"),
    ("bad_response", None): Location(Stage.OUTPUT, "the reply does not match the tokens that were chosen"),
    ("bad_response", "finish reason"): Location(Stage.STOPPING, "only the reason for the end is wrong"),
    ("bad_response", "schema"): Location(Stage.LOGITS_PROCESSING, "the grammar let a wrong token through"),
    ("bad_response", "choices"): Location(),
    ("logprob_drift", "not its own best"): Location(
        Stage.ACCEPTANCE, "the token is not the best by the speculative side's own logprobs"
    ),
    ("acceptance", None): Location(Stage.DRAFTING, "too few drafted tokens are accepted"),
}
CUT_AT_A_STOP = Location(Stage.STOPPING, "the tokens are right, and the text is cut at another place")
ONLY_SAMPLES = Location(Stage.ACCEPTANCE, "greedy requests are right, and only sampled tokens are not")

# What engines call the code of each stage. The first that fits a name counts.
_NAMES = {
    Stage.DRAFTING: r"propos|drafter|draft_token_ids|get_candidates|candidate_generator",
    Stage.ROLLBACK: r"crop|roll_?back|trim_|rewind",
    Stage.LOGITS_PROCESSING: r"logits?_?process|penalt|bad_words|grammar|bitmask",
    Stage.STOPPING: r"stop|eos",
    Stage.OUTPUT: r"detokeni|logprobs|parser|parse_output|streamer",
    Stage.ACCEPTANCE: r"sampl|reject|accept|n_matches",
    Stage.VERIFICATION: r"prepare_|execute_model|model_forward|modeling_|attention",
}
_OF_SHAPES = re.compile(r"size of (the )?tensor|shape|dimension", re.IGNORECASE)


def locate_by_symptom(kind: str, cause: str) -> Location:
    return _BY_SYMPTOM.get((kind, cause)) or _BY_SYMPTOM.get((kind, None), Location())


def locate_by_traceback(log: str) -> Location:
    """It is where the error was raised, which may be later than where things went wrong."""
    frames = frames_of(log)
    if not frames:
        return Location()
    named = [(stage, frame) for frame in frames if (stage := _stage_named(frame.function))]
    # A model or a main loop only notices that tensors do not fit. Any stage may have made them so.
    only_notices = not named or "forward" in frames[-1].function
    if only_notices and _OF_SHAPES.search(log.strip().splitlines()[-1]):
        return Location()
    if not named and (stage := _stage_named(raising_line(log)) or _stage_named(frames[-1].file)):
        named = [(stage, frames[-1])]
    if not named:
        return Location()
    # A drafter runs a model, a sampler and a cache of its own.
    stage, frame = next((pair for pair in named if pair[0] is Stage.DRAFTING), named[-1])
    return Location(stage, f"the error is raised under {frame.function} in {frame.file}")


def _stage_named(name: str) -> Stage | None:
    return next((stage for stage, words in _NAMES.items() if re.search(words, name, re.IGNORECASE)), None)
