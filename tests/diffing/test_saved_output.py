import json
from pathlib import Path
from typing import Any

import pytest

from specparity.backends import Counters, Generation, UsageError
from specparity.diffing.saved_output import read_saved

SAMPLES = Path(__file__).parents[1] / "data" / "saved_outputs"
COMPLETION = (SAMPLES / "vllm-completion.json").read_text(encoding="utf-8")
STREAM = (SAMPLES / "vllm-stream.sse").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def read(text: str, name: str = "out", bare_ids: bool = False) -> Generation:
    Path(name).write_bytes(text.encode())
    (output,) = read_saved(name, bare_ids=bare_ids).outputs
    return output


def chat(**choice: Any) -> str:
    return json.dumps({"id": "chatcmpl-1", "choices": [{"index": 0, **choice}]})


def events(*payloads: str) -> str:
    return "".join(f"data: {payload}\n\n" for payload in payloads)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " a\r\nb\n\n",
        "It\0\0\0\0\0\0",
        "1, 2, 3, 5",
        "(1)",
        "[1.5, 2]",
        "[1, 2, 3",
        "[[1, 2], [3, 4]]",
        "[" * 5000,
        "tensor([1, 2]) is a vector",
        "data: the plural of datum",
        "HTTP/1.1 200 OK\n\nHello",
        '{"text": "Hi"}',
        '{"name": "Bo", "age":',
        '{"error": null, "result": 4}',
        '{"id": 1, "question": "2+2?", "choices": [{"text": "4"}, {"text": "5"}]}',
        "{'a': 1}",
        "The primes are:\n[2, 3, 5, 7, 11, 13, 17, 19]",
        "import torch\nx = torch.tensor([[1, 2]])\nprint(x)",
        "name: Bo\nage: 4\n",
        "==========\nA title\n==========\n",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_models_own_words_stay_text(text: str) -> None:
    assert read(text) == read("\ufeff" + text) == Generation(text=text)


@pytest.mark.parametrize(
    "text",
    [
        "[5, 0, -1]\n",
        "[\n  5,\n  0,\n  -1\n]",
        "(5, 0, -1)",
        "[[5, 0, -1]]",
        "[ 5  0 -1]",
        "tensor([[ 5,  0,\n         -1]], device='cuda:0', dtype=torch.int32)",
        "array([5, 0, -1], dtype=int32)",
        "Setting `pad_token_id` to `eos_token_id`:2.\nwith assistant: tensor([[5, 0, -1]])\ntook 1.2 s\n",
        "GenerateDecoderOnlyOutput(sequences=tensor([[5, 0, -1]]), scores=None, logits=None)",
        "Output token ids: [5, 0, -1]\r\n",
        '{"token_ids": [5, 0, -1]}',
        '{"choices": [{"token_ids": [5, 0, -1]}]}',
    ],
)
def test_id_lists(text: str) -> None:
    assert read(text) == Generation(token_ids=(5, 0, -1))


def test_bare_numbers_are_ids_only_on_request() -> None:
    assert read("1, 2\n3\n", "out.ids") == read("1 2 3", bare_ids=True) == Generation(token_ids=(1, 2, 3))
    assert read("1, 2, go", bare_ids=True) == Generation(text="1, 2, go")
    assert read("", bare_ids=True) == Generation(text="")
    with pytest.raises(UsageError, match="must hold one list of token ids"):
        read("1, 2, go", "out.ids")


def test_an_output_from_a_report() -> None:
    assert read('{"token_ids": [4], "text": "a", "drafted": 3}') == Generation(token_ids=(4,), text="a")
    assert read('{"token_ids": null, "text": "[1]"}') == Generation(text="[1]")


@pytest.mark.parametrize(
    "text",
    [COMPLETION, f"HTTP/1.1 200 OK\r\nserver: uvicorn\r\n\r\n{COMPLETION}", repr(json.loads(COMPLETION))],
    ids=["json", "with headers", "printed by python"],
)
def test_a_vllm_completion(text: str) -> None:
    assert read(text) == Generation(
        token_ids=(260, 6289, 30, 378),
        text=" the floor. The",
        pieces=(" the", " floor", ".", " The"),
        finish_reason="length",
        completion_tokens=32,
        counters=Counters(drafted=30, accepted=20, drafts=10, rejections=5, accepted_per_position=(9, 6, 5)),
    )


@pytest.mark.parametrize(
    "text",
    [STREAM, ": ping\r\n" + STREAM.replace("\n", "\r\n"), STREAM.replace("data: ", "").replace("[DONE]", "")],
    ids=["events", "crlf", "json lines"],
)
def test_a_vllm_stream(text: str) -> None:
    assert read(text) == Generation(
        token_ids=(3725, 198, 198, 1348, 82, 80),
        text="```\n\nThisb`",
        finish_reason="length",
        completion_tokens=40,
        counters=Counters(drafted=30, accepted=5, drafts=10, rejections=9, accepted_per_position=(3, 1, 1)),
    )


def test_ids_spelt_in_logprobs() -> None:
    tokens = ["token_id:7", "token_id:9"]
    as_chat = chat(message={"content": "ab"}, logprobs={"content": [{"token": token} for token in tokens]})
    as_completion = chat(text="ab", logprobs={"tokens": tokens})
    assert read(as_chat) == read(as_completion) == Generation(token_ids=(7, 9), text="ab")


def test_reasoning_and_tool_calls_read_alike_in_every_api() -> None:
    function = {"name": "add", "arguments": '{"a": 1}'}
    expected = Generation(
        text='<reasoning>Hm</reasoning>Ok<tool_call>add({"a": 1})</tool_call>', finish_reason="stop"
    )

    message = {"reasoning": "Hm", "content": "Ok", "tool_calls": [{"id": "call_1", "function": function}]}
    assert read(chat(message=message, finish_reason="stop")) == expected

    stream = events(
        chat(delta={"reasoning_content": "Hm"}),
        chat(delta={"content": "Ok"}),
        chat(delta={"tool_calls": [{"index": 0, "id": "call_2", "function": {"name": "add"}}]}),
        chat(delta={"tool_calls": [{"index": 0, "function": {"arguments": '{"a"'}}]}),
        chat(delta={"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]}, finish_reason="stop"),
    )
    assert read(stream) == expected

    output = [
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "Ok"}]},
        {"type": "function_call", "call_id": "call_3", **function},
    ]
    response = {"object": "response", "status": "completed", "error": None, "output": output}
    assert read(json.dumps(response)) == expected
    created = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    completed = {"type": "response.completed", "response": response}
    assert read("event: response.created\n" + events(json.dumps(created), json.dumps(completed))) == expected


def test_a_character_split_over_chunks_is_joined() -> None:
    stream = events(chat(delta={"content": "\ud83d"}), chat(delta={"content": "\ude00\ud83d"}), "[DONE]")
    assert read(stream).text == "😀\ufffd"


def lines(*documents: Any) -> list[str]:
    return [json.dumps(document) for document in documents]


def sglang(text: str, ids: list[int], ended: bool = True) -> dict[str, Any]:
    meta = {"id": text, "finish_reason": {"type": "length"} if ended else None, "completion_tokens": 2}
    return {"text": text, "output_ids": ids, "meta_info": meta}


def vllm(ids: str, text: str = "'a b'") -> str:
    return (
        f"RequestOutput(request_id=7, prompt_token_ids=[1], outputs=[CompletionOutput(index=0, text={text}, "
        f"token_ids={ids}, logprobs=[{{5: Logprob(rank=1)}}], finish_reason=length, stop_reason=None)])"
    )


LLAMA_END = {"stop": True, "tokens_predicted": 2}
WITH_IDS = {
    "sglang": json.dumps(sglang("a b", [5, 6])),
    "sglang with the prompt's end": repr([sglang("a b", [1, 2, 5, 6])]),
    "sglang stream": events(*lines(sglang("a", [5], False), sglang("a b", [5, 6])), "[DONE]"),
    "sglang increments": events(*lines(sglang("a", [5], False), sglang(" b", [6])), "[DONE]"),
    "below curl": f"$ curl localhost/generate \\\n -d '{{\n}}'\n{json.dumps(sglang('a b', [5, 6]))}",
    "llama.cpp stream": events(
        *lines(
            {"content": "a", "tokens": [5], "stop": False},
            {"content": " b", "tokens": [6], "stop": False},
            {"content": "", "tokens": [], "stop_type": "limit"} | LLAMA_END,
        )
    ),
    "vllm tuple": f"Output: {vllm('(5, 6)')}",
    "vllm array": vllm("array('l', [5, 6])", '"a b"'),
    "vllm wrapped": vllm("[5,\n6]").replace("finish_r", "fini\nsh_r"),
}
WITH_TEXT = {
    "older llama.cpp": json.dumps({"content": "a b", "tokens": [], "stopped_limit": True} | LLAMA_END),
    "ollama": "\n".join(
        lines(
            {"model": "m", "message": {"content": "a"}, "done": False},
            {"model": "m", "message": {"content": " b"}, "done": True, "done_reason": "length"},
        )
    ),
    "anthropic sdk": "Message(id='msg_1', content=[TextBlock(text='a b', type='text')], role='assistant', "
    "stop_reason='max_tokens', type='message')",
    "openai sdk": "ChatCompletion(id='c', choices=[Choice(finish_reason='length', index=0, logprobs=None, "
    "message=ChatCompletionMessage(content='a b', tool_calls=None))], object='chat.completion')",
}


@pytest.mark.parametrize("name", WITH_IDS | WITH_TEXT)
def test_each_engines_own_form(name: str) -> None:
    output = read((WITH_IDS | WITH_TEXT)[name])
    ids = (5, 6) if name in WITH_IDS else None
    assert (output.text, output.token_ids, output.finish_reason) == ("a b", ids, "length")


MLX = "==========\n{}\n==========\nPrompt: 3 tokens, 9.1 tokens-per-sec\n"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (json.dumps([sglang("a", [5, 6]), sglang("b", [7, 8])]), ["a", "b"]),
        (events(chat(text="b", index=1), chat(text="a"), chat(text="c", index=1), "[DONE]"), ["a", "bc"]),
        (f"[{vllm('[5]', repr('a'))}, {vllm('[7]', repr('b'))}]", ["a", "b"]),
        ("tensor([[5, 6],\n        [7, 8]])", [(5, 6), (7, 8)]),
        (
            "Fetching 6 files\n" + MLX.format("a\n==========\nb\n") + MLX.format("c"),
            ["a\n==========\nb\n", "c"],
        ),
    ],
)
def test_several_outputs_in_a_file(text: str, outputs: list[Any]) -> None:
    Path("out").write_bytes(text.encode())
    assert [output.text or output.token_ids for output in read_saved("out").outputs] == outputs


FAULTS = [
    ((SAMPLES / "vllm-error.json").read_text(encoding="utf-8"), "error from the server.*maximum context"),
    ('{"object": "error", "message": "Busy"}', "error from the server.*Busy"),
    ('{"detail": "Not Found"}', "error from the server.*Not Found"),
    (events(chat(text="a"), '{"error": {"message": "Died"}}', "[DONE]"), "error from the server.*Died"),
    (COMPLETION[:200], "cut off"),
    (STREAM[:60], "cut off"),
    (STREAM[:500], "cut off"),
    (STREAM.split("\n\n")[0], "stream ends before"),
    ('{"object": "response", "status": "in_progress", "output": []}', "ends before"),
    ('{"token_ids": [1, 2', "cut off"),
    ('{"token_ids": [1.0, 2.0]}', "holds 1.0"),
    ('{"token_ids": ["1", "2"], "text": "ab"}', "holds '1'"),
    (COMPLETION * 2, "several responses"),
    (STREAM * 2, "several responses"),
    ('{"object": "text_completion", "choices": []}', "no choices"),
    (chat(finish_reason="stop"), "neither text nor token ids"),
    (chat(message={"content": 5}), "wrong type"),
    ("tensor([1, 2, ..., 9])", "tolist"),
    ("tensor([[[1], [2]]])", "not rows of"),
    ("tensor([[1, 2", "cut off"),
    ("[RequestOutput(request_id=0, outputs=[CompletionOutput(index=0, text='a', token_ids=[1", "cut off"),
    ('{"text": "a", "meta_info": {"id": "1', "cut off"),
    (events('{"content": "a", "stop": false, "id_slot": 0}'), "stream ends before"),
    ('{"model": "m", "response": "a", "done": false}', "stream ends before"),
    (events('{"type": "message_start", "message": {"content": []}}'), "stream ends before"),
    (events('{"type": "content_block_stop", "index": 0}'), "first event is missing"),
    (events('{"type": "ping"}', '{"type": "error", "error": {"message": "Busy"}}'), "server.*Busy"),
    ('{"model": "m", "response": "a", "done": true}\n' * 2, "several responses"),
    (f"The reply:\n{COMPLETION}", "Line 2 looks like a server's reply.*--as-text"),
    ('{"result": {"answer": "a", "request_id": "7"}}', "looks like JSON.*--field.*--as-text"),
    (events('{"delta": "a"}'), "looks like an event stream.*--field.*--as-text"),
    ("curl http://localhost:8000/v1/completions -d '{}'", "looks like a shell command.*--as-text"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_what_is_not_one_whole_output_is_refused(text: str, message: str) -> None:
    with pytest.raises(UsageError, match=f"^out: .*{message}"):
        read(text)
