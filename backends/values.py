"""The values that pass between the harness and an adapter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, TypeGuard

Message = Mapping[str, Any]
#: "unavailable" is for what is not the engine's doing, such as a rate limit.
FailureKind = Literal["crash", "hang", "refused", "unavailable"]
#: How many of its best choices an adapter lists in a TokenScore.
TOP_CHOICES = 5
#: How many a Distribution lists at most. The usual top_k settings, 20 to 50, then lie within the list.
LISTED_TOKENS = 64
#: An engine queues what it cannot batch, so a large wave needs several requests' time.
REQUESTS_PER_TIMEOUT = 16
#: How many a Generation lists at each token. Rounding moves the prefill's best down a few places at most.
OWN_CHOICES = 2 * TOP_CHOICES
#: Tokens in a draft, where a spec does not say.
DEFAULT_K = 4
#: The keys of a case that work only with an adapter that lists them in `ModelInfo.request_keys`.
OPTIONAL_KEYS = ("min_p", "n", "logprobs", "join_after", "abort_after", "preempt_after")
#: What an adapter has seen happen to a request.
Event = Literal["joined", "aborted", "preempted", "prefix hit", "streamed"]
#: What an engine does for a chat beyond its template: the two kinds of parser, grammars, and images or audio.
ChatFeature = Literal["tools", "reasoning", "structured", "media"]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the plain and the speculative launch of an engine have in common."""

    backend: str
    model: str
    dtype: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    #: Seconds for one request.
    timeout: float = 300.0
    #: Servers that already run. Without `plain_url` there is no plain side.
    plain_url: str | None = None
    spec_url: str | None = None
    #: For servers that we launch: what follows `vllm serve MODEL`, less speculation, and where it is run.
    serve_arguments: tuple[str, ...] | None = None
    serve_folder: str | None = None
    #: Variables of the shell that the engine must not inherit.
    unset_env: tuple[str, ...] = ()

    def environment(self, shell: Mapping[str, str]) -> dict[str, str]:
        """All the variables that the engine gets."""
        return {name: value for name, value in shell.items() if name not in self.unset_env} | dict(self.env)

    @property
    def start_timeout(self) -> float:
        """A start downloads, loads and compiles, so a limit that suits a request must not cut it short."""
        return max(10 * self.timeout, 120.0)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A speculation setting. `options` go to the engine as they are."""

    method: str | None = None
    model: str | None = None
    k: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """One case, tokenised and with every default filled in. Both sides get the same one."""

    #: Empty only for a server that cannot tokenise, which gets `prompt` instead.
    prompt_ids: tuple[int, ...]
    #: What the ids were made from, if they were not given.
    prompt: str | tuple[Message, ...] | None = None
    max_tokens: int
    min_tokens: int = 0
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    temperature: float = 0.0
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    n: int = 1
    #: How many of the best tokens to list at each position.
    logprobs: int | None = None
    stream: bool = False
    #: It is sent once another request of its wave has this many tokens, or none is running.
    join_after: int = 0
    #: If set, the engine is asked for this many tokens, and the request is aborted once it has `max_tokens`.
    aborted_of: int | None = None
    #: Once it has this many tokens, the engine is made to preempt all that is running.
    preempt_after: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, slots=True)
class Counters:
    """What the engine drafted and accepted."""

    drafted: int
    accepted: int
    #: Verification steps that had a draft.
    drafts: int | None = None
    #: Steps that rejected a token. A draft that a stop or a budget cut short is not among them.
    rejections: int | None = None
    accepted_per_position: tuple[int, ...] = ()

    @staticmethod
    def of_steps(steps: Iterable[tuple[int, int]]) -> "Counters":
        """From the drafted and accepted tokens of each step."""
        drafts = [(drafted, accepted) for drafted, accepted in steps if drafted]
        places = range(max((drafted for drafted, _ in drafts), default=0))
        return Counters(
            drafted=sum(drafted for drafted, _ in drafts),
            accepted=sum(accepted for _, accepted in drafts),
            drafts=len(drafts),
            rejections=sum(accepted < drafted for drafted, accepted in drafts),
            accepted_per_position=tuple(sum(place < accepted for _, accepted in drafts) for place in places),
        )

    @staticmethod
    def total(parts: Iterable["Counters | None"]) -> "Counters | None":
        known = [part for part in parts if part is not None]
        if not known:
            return None
        positions = zip_longest(*(part.accepted_per_position for part in known), fillvalue=0)
        return Counters(
            drafted=sum(part.drafted for part in known),
            accepted=sum(part.accepted for part in known),
            drafts=_sum_if_all_known([part.drafts for part in known]),
            rejections=_sum_if_all_known([part.rejections for part in known]),
            accepted_per_position=tuple(map(sum, positions)),
        )


def per_position(histogram: Sequence[int]) -> tuple[int, ...]:
    """From a list whose entry j counts the steps that accepted exactly j tokens."""
    return tuple(sum(histogram[place:]) for place in range(1, len(histogram)))


def _sum_if_all_known(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)


@dataclass(frozen=True, kw_only=True, slots=True)
class ParsedReply:
    """A reply as a server's parsers have split it."""

    reasoning: str = ""
    content: str = ""
    #: The name and the arguments of each.
    calls: tuple[tuple[str, str], ...] = ()
    reasoning_tokens: int | None = None
    #: For a stream, the most tokens that came in one chunk. A busy server joins plain steps too.
    longest_chunk: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Generation:
    """One output. What a source does not give is None."""

    #: The output alone, with the EOS or stop id that ended it.
    token_ids: tuple[int, ...] | None = None
    #: What the engine's user would read.
    text: str | None = None
    #: The text that each token adds, special tokens spelt out. One for each of `token_ids`.
    pieces: tuple[str, ...] | None = None
    #: "stop" or "length", or the engine's own word for another ending.
    finish_reason: str | None = None
    #: For a streamed request: its chunks, joined, where they must equal the whole reply.
    streamed: "Generation | None" = None
    #: The length that a server reports as usage.
    completion_tokens: int | None = None
    counters: Counters | None = None
    #: Drafted and accepted tokens of each step, from the first token on. A step emits one more than it keeps.
    steps: tuple[tuple[int, int], ...] | None = None
    #: Only if they were asked for: what each token was chosen from.
    logprobs: "tuple[Distribution, ...] | None" = None
    #: Whether a gateway failed the request at first, so that it was sent again.
    retried: bool = False
    #: With `n` above 1, the choices after this one.
    others: "tuple[Generation, ...]" = ()
    events: tuple[Event, ...] = ()
    #: Set if it has reasoning or tool calls, which `text` then spells out too.
    parsed: ParsedReply | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a request gave no output."""

    kind: FailureKind
    message: str
    #: A traceback, or the engine's last log lines.
    log: str = ""
    #: False for a refusal that is the adapter's own precaution, and so no fault that was seen.
    sent: bool = True


def is_crash_or_hang(output: object) -> TypeGuard[Failure]:
    return isinstance(output, Failure) and output.kind in ("crash", "hang")


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    token_id: int
    piece: str
    logprob: float


@dataclass(frozen=True, kw_only=True, slots=True)
class TokenScore:
    """The plain engine's view of one position."""

    #: Of the token that was asked about.
    logprob: float
    #: The best choices there, best first.
    top: tuple[Choice, ...]
    #: The gap between neighbouring values of the best logit in the engine's dtype, if known.
    resolution: float = 0.0
    #: False if the engine did not list the token, so that `logprob` is only the most that it can be.
    exact: bool = True

    @property
    def regret(self) -> float:
        return self.top[0].logprob - self.logprob


@dataclass(frozen=True, kw_only=True, slots=True)
class Distribution:
    """The model's own logprobs at one position: before temperature, top-k and top-p, over all tokens."""

    #: Of the token that was asked about, or the most that it can be.
    logprob: float
    #: The best tokens there, best first. Which they are must not depend on the token asked about.
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    #: As in a TokenScore.
    resolution: float = 0.0

    @staticmethod
    def of_row(row: Mapping[int, float], token_id: int, count: int) -> "Distribution":
        """From logprobs by id: the `count` best, to which an engine may have added `token_id`."""
        best = sorted(row, key=row.__getitem__, reverse=True)[:count]
        logprobs = tuple(row[id_] for id_ in best)
        return Distribution(logprob=row.get(token_id, logprobs[-1]), token_ids=tuple(best), logprobs=logprobs)

    @staticmethod
    def of_score(score: TokenScore) -> "Distribution":
        return Distribution(
            logprob=score.logprob,
            token_ids=tuple(choice.token_id for choice in score.top),
            logprobs=tuple(choice.logprob for choice in score.top),
            resolution=score.resolution,
        )


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The first thing inside the target model that is not as in plain decoding."""

    #: The pass begins at another place, is fed another token or position, or computes other states. Or the
    #: output goes on past a drafted token that it does not have, which is a "mismatch".
    what: Literal["start", "token", "position", "states", "mismatch"]
    #: Of the token, counted from the start of the prompt, and from the start of its forward pass.
    index: int
    offset: int
    #: The token id or the position that was fed. For "start", the index that was due.
    found: int = 0
    #: Whether that token had been drafted there, and rejected.
    was_rejected: bool = False
    #: Of the request's pass before this one: its drafted tokens, and those of them that were wrong.
    #: None if there was no such pass.
    before: tuple[int, int] | None = None
    #: For "states": where they first differ, if that stands out from the rounding, and by what share.
    layer: int | None = None
    module: str = ""
    distance: float = 0.0
    #: Whether the cache that the pass was given is plain decoding's, and how many tokens it holds, if known.
    cache_is_right: bool | None = None
    cache_length: int | None = None


@dataclass(frozen=True, kw_only=True)
class Trace:
    """A speculative run, held against plain decoding inside the model, up to one token of its output."""

    token_ids: tuple[int, ...]
    #: None if all that the token was computed from is right.
    difference: Difference | None
    #: What the model went on from in that token's place, if it went on.
    next_input: int | None = None


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    size: int | None = None
    unk_id: int | None = None
    eos_ids: tuple[int, ...] = ()
    special_ids: tuple[int, ...] = ()


def stop_ids(request: Request, vocabulary: Vocabulary) -> tuple[int, ...]:
    """The ids that end this request."""
    return (*(() if request.ignore_eos else vocabulary.eos_ids), *request.stop_token_ids)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What is known of a setup before any weights are loaded."""

    engine_version: str
    vocabulary: Vocabulary
    #: The longest prompt that the model takes, or None if it has no limit.
    context_length: int | None
    has_chat_template: bool
    #: Changes whenever the engine's build, the weights or the hardware do. None turns the cache off.
    fingerprint: str | None
    #: Request options that leave the logits alone, so that prompt logprobs are valid with them.
    neutral_options: tuple[str, ...] = ()
    #: Which of "temperature" and "top_k" the sampler applies, and renormalises after, before it measures
    #: top-p. If None, every order is allowed for, and the sampling check sees a little less.
    before_top_p: tuple[str, ...] | None = None
    #: The model's lengths at which behaviour changes, by name: a window, the original RoPE length.
    boundaries: Mapping[str, int] = field(default_factory=dict)
    #: Whether tokens are routed, so that rounding may now and then send one to another expert.
    has_experts: bool = False
    #: The text model's `model_type`, and how it stretches RoPE. Empty if unknown.
    architecture: str = ""
    rope_type: str = ""
    #: Those of OPTIONAL_KEYS that the adapter passes on.
    request_keys: tuple[str, ...] = ()
    chat_features: tuple[ChatFeature, ...] = ()
    #: Set if the engine is imported from a git checkout.
    engine_commit: str | None = None
    #: What the adapter sets in place of the engine's defaults, by option or variable. The report names them.
    changed_defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    """What a started engine really uses. A word that it does not tell is empty."""

    dtype: str
    device: str
    #: Whether a second engine of this size can start while this one stays loaded.
    room_for_another: bool = False
    #: Whether, once this one is closed, the same setup should start in float32.
    fits_in_float32: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The engine's lengths at which behaviour changes, by name: a block, a prefill chunk.
    boundaries: Mapping[str, int] = field(default_factory=dict)
    #: How many tokens its cache holds for all requests together, if that is limited.
    cache_tokens: int | None = None
    #: The most requests that run together, if that is known.
    batch_size: int | None = None
