"""What a client gets from a server's parsers, whole and streamed."""

from dataclasses import replace

import pytest

from specparity.backends import Generation, ModelInfo, Request, Spec, Vocabulary
from specparity.backends.completions import read_completion
from specparity.cases.case import Case
from specparity.cases.transcripts.transcript import ParserSetup
from specparity.judging.judge import judge_by_rules
from specparity.judging.pairs import OutputPair
from specparity.known_bugs.matching import BugMatcher
from support.agent_traffic import ASK, FOR_VLLM, TOOLS

MODEL = ModelInfo(
    engine_version="1", vocabulary=Vocabulary(), context_length=None, has_chat_template=True, fingerprint=None
)
ROME = '{"city": "Rome"}'


def reply(
    reasoning="Hm.",
    content="Look.",
    calls=(("weather", ROME),),
    finish="tool_calls",
    thinking=1,
    ids=(5, 6, 7),
):
    functions = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    message = {"reasoning": reasoning, "content": content, "tool_calls": functions}
    usage = {"completion_tokens": len(ids), "completion_tokens_details": {"reasoning_tokens": thinking}}
    choice = {"message": message, "finish_reason": finish, "token_ids": list(ids)}
    return read_completion([{"choices": [choice], "usage": usage}])


def judged(plain, speculative, temperature=0.0, **options):
    request = Request(
        prompt_ids=(1,), prompt=tuple(ASK), max_tokens=9, temperature=temperature, options=options
    )
    return judge_by_rules(OutputPair(request=request, model=MODEL, plain=plain, speculative=speculative))


def streaming(**parts):
    return replace(reply(), streamed=reply(**parts))


@pytest.mark.parametrize(
    ("part", "wrong", "cause"),
    [
        ("reasoning", {"reasoning": "H"}, "streamed text"),
        ("content", {"content": ""}, "streamed text"),
        ("calls", {"calls": ()}, "streamed text"),
        ("arguments", {"calls": [("weather", ROME[:-1])]}, "streamed text"),
        ("finish reason", {"finish": "stop"}, "streamed finish reason"),
        ("reasoning tokens", {"thinking": 2}, "streamed usage"),
    ],
)
def test_a_part_counts_only_if_the_plain_stream_has_it_right(part, wrong, cause):
    found = judged(streaming(), streaming(**wrong))
    assert (found.verdict, found.cause, found.part) == ("bad_response", cause, part)
    assert judged(streaming(**wrong), streaming(**wrong)).outcome == "pass"
    assert judged(reply(), reply(**wrong)).part == part


def test_a_flaw_of_the_plain_stream_excuses_no_other_part():
    found = judged(streaming(content=""), streaming(content="L", calls=[("weather", ROME[:-1])]))
    assert found.message == (
        f"The streamed arguments are '{ROME[:-1]}' where the whole reply and the plain stream have '{ROME}'."
    )


def test_whitespace_at_a_marker_or_between_json_tokens_is_no_fault():
    assert (
        judged(streaming(), streaming(content="Look.\n", calls=[("weather", '{"city":"Rome"}')])).outcome
        == "pass"
    )
    assert judged(streaming(), streaming(calls=[("weather", '{"city": "Ro me"}')])).outcome == "fail"


def test_more_reasoning_tokens_than_tokens():
    assert judged(reply(), reply(thinking=4, ids=(5, 8, 7)), 1.0).cause == "usage"


@pytest.mark.parametrize("text", ['{{"city": "Rome"}', '{"city": "Lima"}', "{}", "Rome"])
def test_a_sample_must_follow_its_grammar(text):
    def content(text, ids, finish="stop"):
        return Generation(text=text, token_ids=ids, finish_reason=finish)

    wanted = {"response_format": FOR_VLLM["schema"]["response_format"]}
    assert judged(content(ROME, (5,)), content(text, (6,)), 1.0, **wanted).cause == "schema"
    assert judged(content(text, (5,)), content(text, (6,)), 1.0, **wanted).outcome != "fail"
    assert judged(content(ROME, (5,)), content(text, (6,) * 9, "length"), 1.0, **wanted).outcome != "fail"
    wrong = reply(calls=[("weather", text)], ids=(5, 8, 7))
    assert judged(reply(), wrong, 1.0, tools=TOOLS, tool_choice="required").cause == "schema"
    # With no grammar, the model itself may err.
    assert judged(reply(), wrong, 1.0, tools=TOOLS).outcome != "fail"


def test_a_schema_that_cannot_be_used_is_no_fault():
    wanted = {"type": "json_schema", "json_schema": {"schema": {"$ref": "other.json"}}}
    sides = (Generation(text=f"[{n}]", token_ids=(n,), finish_reason="stop") for n in (5, 6))
    assert judged(*sides, 1.0, response_format=wanted).outcome != "fail"


@pytest.mark.parametrize(
    ("parser", "wrong", "name"),
    [
        ("deepseek_v31", {"calls": [("weather", ROME[:-1])]}, "vllm-parser-deepseek-arguments"),
        ("deepseek_v31", {"calls": (), "finish": "stop"}, "vllm-parser-deepseek-lost-call"),
        ("deepseek_v31", {"reasoning": "H"}, None),
        ("hermes", {"calls": ()}, None),
    ],
)
def test_a_known_bug_is_told_by_its_parser_and_part(parser, wrong, name):
    model, parsers = replace(MODEL, engine_version="0.32.0"), ParserSetup(parser, "qwen3")
    matcher = BugMatcher(backend="vllm", model=model, engine=None, spec=Spec(), parsers=parsers)
    pair = OutputPair(
        request=Request(prompt_ids=(1,), max_tokens=9),
        model=model,
        plain=streaming(),
        speculative=streaming(**wrong),
    )
    bug = matcher.of_case(Case(prompt="a"), pair, judge_by_rules(pair))
    assert (bug and bug.id) == name
