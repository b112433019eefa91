"""Logged requests as cases."""

import json

import pytest

from specparity.backends import Request, UsageError
from specparity.backends.chat import decoding_options
from specparity.backends.logprobs import has_raw_logits
from specparity.cases.files import load_cases
from specparity.cases.selection import select
from support.agent_traffic import ASK, CALL, FOR_TEMPLATES, FOR_VLLM, IMAGE, TOOLS, WEATHER, write_log


@pytest.fixture
def log(tmp_path):
    def write(*lines):
        path = tmp_path / "log.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    return write


@pytest.mark.parametrize(
    ("line", "temperature"),
    [
        ({"messages": ASK}, 0),
        ({"messages": ASK, "tools": TOOLS}, 0),
        ({"model": "m", "messages": ASK, "wave": 1}, 0),
        ({"model": "m", "conversation": ASK}, 0),
        ({"model": "m", "instruction": "Add.", "input": "1, 2"}, 0),
        ({"model": "m", "messages": ASK}, 1),
        ({"model": "m", "prompt": "a", "temperature": None}, 1),
        ({"model": "m", "prompt": "a", "temperature": 0}, 0),
        ({"model": "m", "prompt": "a", "extra_body": {"temperature": 0.5}}, 0.5),
        ({"model": "m", "input": "a"}, 1),
        ({"custom_id": "a", "body": {"messages": ASK}}, 1),
    ],
)
def test_only_a_logged_request_samples_unasked(log, line, temperature):
    assert [case.temperature for case in load_cases(log(line))] == [temperature]


def test_a_responses_request_is_the_chat_that_asks_the_same(log):
    body = FOR_TEMPLATES["responses"] | {
        "model": "m",
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "w", "schema": WEATHER}},
        "include": ["reasoning.encrypted_content"],
    }
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    body["input"] = [body["input"][0], thought, *body["input"][1:]]
    for line in (body, {"url": "/v1/responses", "body": body}):
        (case,) = load_cases(log(line))
        assert case.messages == (
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Rome?"},
            {"role": "assistant", "content": "", "reasoning": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
        )
        assert case.max_tokens == 9
        assert case.options == {
            "tools": TOOLS,
            "reasoning_effort": "low",
            "tool_choice": FOR_VLLM["named"]["tool_choice"],
            "response_format": FOR_VLLM["schema"]["response_format"],
        }


def test_an_image_is_kept_and_rules_out_prompt_logprobs(log):
    parts = [{"type": "input_text", "text": "What?"}, {"type": "input_image", "image_url": "data:,"}]
    chat = {"model": "m", "messages": [{"role": "user", "content": [IMAGE]}]}
    first, second = load_cases(log(chat, {"model": "m", "input": [{"role": "user", "content": parts}]}))
    assert first.messages[0]["content"] == [IMAGE]
    assert [part["type"] for part in second.messages[0]["content"]] == ["text", "image_url"]
    assert not has_raw_logits(Request(prompt_ids=(1,), prompt=first.messages, max_tokens=1))


def test_a_misspelt_key_is_still_an_error(log):
    with pytest.raises(UsageError, match=r"log.jsonl:1: .*Did you mean 'response_format'"):
        load_cases(log({"model": "m", "messages": ASK, "response_fromat": {"type": "json_object"}}))


def test_requests_that_cannot_be_sent_again_are_named(log):
    stored = {"model": "m", "input": "And then?", "previous_response_id": "resp_1"}
    embedding = {"url": "/v1/embeddings", "body": {"model": "m", "input": "a"}}
    selection = select((), [log({"prompt": "a"}, stored, embedding)])
    assert len(selection.cases) == 1
    assert [
        "have not passed" in note and f"(line {n})" in note for n, note in enumerate(selection.notes, 2)
    ] == [True] * 2
    with pytest.raises(UsageError, match=r"log.jsonl:1: .*previous_response_id"):
        load_cases(log(stored))


def test_each_sampled_request_gets_a_greedy_copy(tmp_path):
    path = write_log(tmp_path / "log.jsonl", {name: FOR_VLLM[name] for name in ("choices", "object")})
    selection = select((), [path])
    cases = {item.case.id: item.case for item in selection.cases}
    assert list(cases) == ["choices", "object", "choices:greedy"]
    assert cases["choices:greedy"].to_dict() == {"id": "choices:greedy", "messages": ASK}
    assert "also checked greedily" in selection.notes[0]
    assert len(select((), [path], ["choices:greedy"], 1).complete([])) == 1


def test_a_long_log_is_sampled_with_its_rare_requests_and_a_case_file_is_not(log):
    common = [{"model": "m", "prompt": f"Hello {n}", "temperature": 0} for n in range(100, 400)]
    rare = [
        {"id": name, "model": "m", **body, "temperature": 0}
        for name, body in FOR_VLLM.items()
        if name != "choices"
    ]
    selection = select((), [log(*common, *rare)], (), 10)
    assert len(selection.cases) == 10
    assert {item.case.id for item in selection.cases} >= {line["id"] for line in rare}
    assert "295 of its 305 requests were left out, and have not passed" in selection.notes[0]
    own = select((), [log(*({"prompt": line["prompt"]} for line in common))], (), 10)
    assert (len(own.cases), own.notes) == (300, [])


@pytest.mark.parametrize("name", ["named", "required", "schema", "object"])
def test_a_grammar_is_passed_on_or_refused(name):
    options = {key: value for key, value in FOR_VLLM[name].items() if key not in ("messages", "temperature")}
    request = Request(prompt_ids=(1,), prompt=tuple(ASK), max_tokens=1, options=options)
    (grammar,) = decoding_options(request, has_grammars=True).values()
    assert (
        grammar == {"json_object": True} if name == "object" else json.dumps(WEATHER) in json.dumps(grammar)
    )
    with pytest.raises(UsageError, match="needs a grammar, and this engine has none"):
        decoding_options(request)


def test_tools_go_with_a_chat_or_its_ids_but_not_with_a_text():
    assert decoding_options(Request(prompt_ids=(1,), max_tokens=1, options={"tools": TOOLS})) == {}
    with pytest.raises(UsageError, match="has no 'messages'"):
        decoding_options(Request(prompt_ids=(1,), prompt="a", max_tokens=1, options={"tools": TOOLS}))
