"""The suites `tools`, `reasoning` and `structured`: replies that pass through a parser or a grammar."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from specparity.backends.values import ChatFeature
from specparity.cases.case import Case
from specparity.cases.ground import Ground, Probe
from specparity.cases.samples import Sample
from specparity.cases.transcripts.messages import tools_for
from specparity.cases.transcripts.script import REPLIES, reply_cue, step_cues, thinking_switches

# Room for two calls in the wordiest format, and for a real model's thoughts on an easy question.
_TOKENS, _TOKENS_WITH_REASONING = 160, 512
_TOOLS = {"tools": tools_for(REPLIES["calls"].calls)}
_FORECAST = {
    "type": "object",
    "properties": {"city": {"enum": ["Lima", "Oslo"]}, "days": {"enum": [1, 5, 10]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
_SCHEMA = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "forecast", "schema": _FORECAST}}
}
# Every reply that its grammar allows is short.
_ONE_TOOL = {"tools": [{"type": "function", "function": {"name": "get_weather", "parameters": _FORECAST}}]}
_NAMED = _ONE_TOOL | {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
_ONE = "Get the weather in Lima for 5 days."
_TWO = "Get the weather in Lima for 5 days and the time in Oslo. Call both tools at once."
_AS_JSON = 'I want the weather in Lima for 5 days. Write that as JSON, like {"city": "Oslo", "days": 1}.'
_CALL = {"name": "get_weather", "arguments": '{"city": "Lima", "days": 5}'}
_EARLIER = (
    {"role": "user", "content": _ONE},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": "Warm and dry."},
)


class _Question(NamedTuple):
    name: str
    text: str
    #: What a `script:` model answers.
    reply: str
    options: Mapping[str, Any]
    #: Whether `standard` asks a real model too.
    always: bool = False
    earlier: Sequence[Mapping[str, Any]] = ()


_QUESTIONS: dict[ChatFeature, tuple[_Question, ...]] = {
    "tools": (
        _Question("call", _ONE, "call", _TOOLS, always=True),
        _Question("calls", _TWO, "calls", _TOOLS, always=True),
        _Question("text-call", f"Say what you will do, and then do it. {_ONE}", "text-call", _TOOLS),
        _Question("after-result", "Is it warm there?", "answer", _TOOLS, earlier=_EARLIER),
        _Question("named", _ONE, "json", _NAMED, always=True),
        _Question(
            "required", _ONE, "call", _ONE_TOOL | {"tool_choice": "required", "parallel_tool_calls": False}
        ),
    ),
    "reasoning": (
        _Question("answer", "Is Lima warm? Answer in one sentence.", "reasoning-answer", {}, always=True),
        _Question("call", _ONE, "reasoning-call", _TOOLS, always=True),
        _Question("calls", _TWO, "reasoning-calls", _TOOLS),
        _Question("schema", _AS_JSON, "reasoning-json", _SCHEMA, always=True),
    ),
    "structured": (
        _Question("schema", _AS_JSON, "json", _SCHEMA, always=True),
        _Question("object", _AS_JSON, "json", {"response_format": {"type": "json_object"}}),
    ),
}
_LACKING = {
    "tools": "no tool parser reads the replies, so only their tokens are compared",
    "reasoning": "no reasoning parser reads the replies, so only their tokens are compared",
    "structured": "the engine was not seen to take a grammar",
}


def build(feature: ChatFeature, ground: Ground, probe: Probe) -> Iterator[Case | str]:
    if feature not in ground.chat_features:
        if ground.brief:
            return
        yield _LACKING[feature]
    # Only a script: model's tokenizer holds a cue as one token. The other may be a BOS.
    recites = probe.length(Case(prompt=reply_cue("answer"))) <= 2
    questions = [
        question
        for question in _QUESTIONS[feature]
        if question.always or recites or not ground.brief
        if not (ground.brief and "tools" in question.options and "tools" not in ground.chat_features)
    ]
    cases = [_case(question, feature, reply_cue(question.reply) if recites else "") for question in questions]
    cases = [ground.budget(case, case.max_tokens or 0, probe) for case in cases]
    samples = probe.decode([replace(case, stream=False) for case in cases])
    if declined := [case.id for case, sample in zip(cases, samples, strict=True) if not sample]:
        yield f"the plain side does not take {', '.join(declined)}"
    answered = [(case, sample) for case, sample in zip(cases, samples, strict=True) if sample]
    for case, _ in answered:
        yield case
        # With a forced call the server chooses the format, so the model may not be reciting.
        if recites and "tool_choice" not in case.options:
            yield from (_with_cues(case, name, cues) for name, cues in step_cues(ground.k))
    for case, sample in answered[:1]:
        yield from _budgets(case, sample, ground.k + 1 if recites or not ground.brief else 1)
        if "logprobs" in ground.request_keys and (recites or not ground.brief):
            yield replace(case, id=f"{case.id}-logprobs", logprobs=2)


def _case(question: _Question, feature: ChatFeature, cue: str) -> Case:
    thinks = feature == "reasoning"
    switches = thinking_switches() if thinks else {"enable_thinking": False, "thinking": False}
    return Case(
        id=question.name,
        messages=(*question.earlier, {"role": "user", "content": question.text + cue}),
        max_tokens=_TOKENS_WITH_REASONING if thinks else _TOKENS,
        stream=True,
        options={**question.options, "chat_template_kwargs": switches},
    )


def _with_cues(case: Case, name: str, cues: str) -> Case:
    *earlier, last = case.messages or ()
    return replace(
        case, id=f"{case.id}-{name}", messages=(*earlier, {**last, "content": last["content"] + cues})
    )


def _budgets(case: Case, sample: Sample, count: int) -> Iterator[Case]:
    """They end just inside the reasoning, or else just inside the reply's end."""
    end = len(sample.pieces) - 1
    if thought := sample.reasoning.strip():
        lengths = accumulate(map(len, sample.pieces))
        written = "".join(sample.pieces).find(thought) + len(thought)
        end = next((tokens for tokens, length in enumerate(lengths, start=2) if length >= written), end)
    for tokens in range(max(end - count, 1), end):
        yield replace(case, id=f"{case.id}-budget-{tokens}", max_tokens=tokens)
