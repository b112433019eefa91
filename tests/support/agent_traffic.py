"""A tokenizer with a template that shows tools, and a log with a request of each kind."""

import json

WEATHER = {
    "type": "object",
    "properties": {"city": {"enum": ["Rome", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
ASK = [{"role": "user", "content": "Rome or Oslo? Rome or Oslo? Rome or"}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
HISTORY = [
    *ASK,
    {"role": "assistant", "content": None, "refusal": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "Sunny"}]},
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
#: Any engine with a chat template can take these.
FOR_TEMPLATES = {
    "tools": {"messages": ASK, "tools": TOOLS, "tool_choice": "auto", "user": "u", "metadata": {"a": "b"}},
    "history": {
        "messages": HISTORY,
        "tools": TOOLS,
        "stream": True,
        "stream_options": {"include_usage": True},
    },
    "kwargs": {"messages": ASK, "chat_template_kwargs": {"enable_thinking": False}, "temperature": 0},
    "logprobs": {"messages": ASK, "logprobs": True, "top_logprobs": 2, "temperature": 0},
    "completion": {"prompt": ["1, 2, 3, 1, 2,", "a b a b a"], "temperature": 0},
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Rome?"}]},
            {"type": "function_call", "call_id": "call_1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"},
        ],
        "tools": [{"type": "function", "name": "weather", "parameters": WEATHER}],
        "store": False,
    },
}
FOR_VLLM = {
    "named": {
        "messages": ASK,
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
    },
    "required": {"messages": ASK, "tools": TOOLS, "tool_choice": "required", "temperature": 0},
    "schema": {
        "messages": ASK,
        "response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}},
    },
    "object": {"messages": ASK, "response_format": {"type": "json_object"}, "temperature": 0},
    "choices": {"messages": ASK, "n": 2, "temperature": 0.8, "seed": 1},
    "penalty": {"messages": ASK, "frequency_penalty": 0.5, "temperature": 0},
}
_TEMPLATE = (
    "{% if tools %}<s>system\n{{ tools | tojson }}</s>\n{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }} {{ c.function.arguments.city }}{% endfor %}</s>\n"
    "{% endfor %}<s>assistant\n{% if enable_thinking is false %}No thoughts.\n{% endif %}"
)


def write_log(path, bodies):
    lines = (
        {"custom_id": name, "method": "POST", "body": {"model": "m", **body}} for name, body in bodies.items()
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def write_agent_tokenizer(folder):
    from specparity.cases.tiny.tokenizer import write_tokenizer

    folder.mkdir(exist_ok=True)
    write_tokenizer(folder)
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"chat_template": _TEMPLATE}))
    return folder
