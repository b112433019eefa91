import pytest

from specparity.cases.transcripts.formats import formats_for, load_formats
from specparity.cases.transcripts.messages import AssistantMessage, ToolCall, tools_for

CALL = ToolCall("plan", {"city": "Zürich $x", "days": [1, 2], "by": {"rail": True}})
MESSAGES = [
    AssistantMessage(content="Hello."),
    AssistantMessage(calls=(CALL,)),
    AssistantMessage(reasoning="Let me see.", content="Hello."),
    AssistantMessage(reasoning="Let me see.", content="Hello.", calls=(CALL, CALL)),
]


@pytest.mark.parametrize("name", load_formats())
def test_a_format_writes_what_its_parsers_read_and_its_tokens_lose_nothing(name):
    form = load_formats()[name]
    kinds = {kind for parsers in form.parsers.values() for kind in parsers}

    assert "tool" not in kinds or form.can_write(MESSAGES[1])
    assert "reasoning" not in kinds or form.can_write(MESSAGES[2])
    for message in filter(form.can_write, MESSAGES):
        text = form.write(message)
        assert "".join(form.tokens(text)) == text
        assert message.reasoning in text
        assert message.content in text
        assert text.count("Zürich $x") == len(message.calls)


def test_a_marker_is_one_token():
    form = formats_for("vllm", "tool", "deepseek_v31")["deepseek_v31"]

    tokens = form.tokens(form.write(AssistantMessage(calls=(ToolCall("plan", {"days": 5}),))))

    assert tokens[1:-1] == [
        *["<｜tool▁call▁begin｜>", "plan", "<｜tool▁sep｜>"],
        *['{"', "days", '":', " ", "5", "}", "<｜tool▁call▁end｜>"],
    ]


def test_values_nest_in_the_formats_own_way():
    assert load_formats()["gemma4"].write(MESSAGES[1]) == (
        '<|tool_call>call:plan{city:<|"|>Zürich $x<|"|>,days:[1,2],by:{rail:true}}<tool_call|>'
    )


def test_the_tools_have_the_arguments_types():
    (tool,) = tools_for([CALL, CALL])

    assert tool["function"]["parameters"]["properties"] == {
        "city": {"type": "string"},
        "days": {"type": "array", "items": {"type": "integer"}},
        "by": {"type": "object", "properties": {"rail": {"type": "boolean"}}},
    }
