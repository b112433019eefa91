import csv
import gzip
import json
import os
import warnings
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specparity.backends import UsageError
from specparity.cases.files import load_cases
from specparity.cases.files.text import read_text
from specparity.cases.limits import CASE_FILE

# A file that loads must do so quietly, unless its test expects the warning.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TWO_CASES = [{"id": "7", "prompt": "Café, ok", "max_tokens": 8}, {"id": "c-2", "prompt": "Two"}]
FIRST = '{"id": 7, "prompt": "Café, ok", "max_tokens": 8}'
JSON_LINES = f'{FIRST}\n\n"Two"\n'
JSON_ARRAY = f'[\n{FIRST},\n{{"prompt": "Two"}}\n]'
YAML = "# prompts\n- id: 7\n  prompt: Café, ok\n  max_tokens: 8\n- Two\n"
CSV = 'id,prompt,max_tokens\n7,"Café, ok",8\n,Two,\n'
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def write(name: str, content: str | bytes) -> str:
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def load(name: str, content: str | bytes) -> list[dict[str, Any]]:
    return [case.to_dict() for case in load_cases(write(name, content))]


def load_items(*items: object) -> list[dict[str, Any]]:
    return load("c.jsonl", "\n".join(map(json.dumps, items)))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[(name, JSON_LINES) for name in ("c.jsonl", "c.json", "c.txt", "c")],
        *[(name, JSON_ARRAY) for name in ("c.JSON", "c.jsonl", "c.yaml", "c.data")],
        ("c.json", f'{{"schema": 1, "cases": {JSON_ARRAY}}}'),
        ("c.jsonl", f'{{"schema": 1}}\n{JSON_LINES}'),
        ("c.jsonl", f"```json\n{JSON_LINES}```\n"),
        ("c.yml", YAML),
        ("c", YAML),
        ("c.yaml", f"schema: 1\ncases:\n{YAML}"),
        ("c.yaml", f"{FIRST}\n---\n---\nprompt: Two\n"),
        ("c.csv", CSV),
        ("c", CSV),
        ("c.csv", 'ID, Prompt, Max Tokens\n7, "Café, ok", 8.0\n,,\n, Two\n'),
        ("c.csv", "sep=;\nid;prompt;max_tokens\n7;Café, ok;8\n;Two;\n"),
        *[(name, "id\tprompt\tmax_tokens\n7\tCafé, ok\t8\n\tTwo\t\n") for name in ("c.tsv", "c.txt")],
    ],
)
def test_every_format_gives_the_same_cases(name: str, text: str, newline: str) -> None:
    assert load(name, text.replace("\n", newline)) == TWO_CASES


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_and_gzip(encoding: str, mark: str) -> None:
    data = (mark + CSV).encode(encoding)
    assert read_text(write("c.csv", data), CASE_FILE) == CSV
    assert load("c.csv.gz", gzip.compress(data)) == TWO_CASES


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs a path for a pipe")
def test_a_pipe_is_sniffed() -> None:
    reader, writer = os.pipe()
    os.write(writer, JSON_LINES.encode())
    os.close(writer)
    try:
        assert [case.prompt for case in load_cases(f"/dev/fd/{reader}")] == ["Café, ok", "Two"]
    finally:
        os.close(reader)


@pytest.mark.parametrize(
    "first",
    ["  spaced \t", "a\u2028b\x0cc", "[INST] Hi", '{"name": "Bo", "age":', "prompt: a cat", "prompt", '"Hi"'],
)
def test_text_prompts_are_untouched(first: str) -> None:
    cases = load_cases(write("c.txt", f"{first}\n \n# last"))
    assert [(case.id, case.prompt, case.origin) for case in cases] == [
        ("c-1", first, "c.txt:1"),
        ("c-2", "# last", "c.txt:3"),
    ]


def test_table_cells_are_typed_by_their_column() -> None:
    usual_limit = csv.field_size_limit()
    long_prompt = "x" * (usual_limit + 1)
    table = (
        "prompt;prompt_ids;stop;temperature;stream;options\n"
        '42;;[END];0,5;TRUE;"{""min_p"": 0.1}"\n'
        ';[1, 2];"[""a"", ""b""]";;no;\n'
        f"{long_prompt}\n"
    )
    assert load("c.csv", table) == [
        {
            "id": "c-1",
            "prompt": "42",
            "stop": ["[END]"],
            "temperature": 0.5,
            "stream": True,
            "options": {"min_p": 0.1},
        },
        {"id": "c-2", "prompt_ids": [1, 2], "stop": ["a", "b"]},
        {"id": "c-3", "prompt": long_prompt},
    ]
    assert csv.field_size_limit() == usual_limit


def test_a_title_above_the_header_gets_a_warning() -> None:
    with pytest.warns(UserWarning, match="above the header on line 3"):
        assert load("c.csv", f"My prompts\n\n{CSV}") == TWO_CASES


def test_yaml_is_read_as_people_mean_it() -> None:
    text = (
        "- &base {id: 1.10, prompt: a\u2028b, max_tokens: 010, temperature: 1e-3}\n"
        '- {<<: *base, id: 2024-01-02, prompt: "\\ud83d\\ude00"}\n'
    )
    assert load("c.yaml", text) == [
        {"id": "1.10", "prompt": "a\u2028b", "max_tokens": 10, "temperature": 0.001},
        {"id": "2024-01-02", "prompt": "😀", "max_tokens": 10, "temperature": 0.001},
    ]


def test_openai_requests() -> None:
    body = {"model": "m", "messages": HI, "max_completion_tokens": 5, "n": 1, "stop": None}
    batch_line = {"custom_id": "job", "method": "POST", "url": "/v1/chat/completions", "body": body}
    assert load_items(body, batch_line, {"model": "m", "prompt": [1, 2]}) == [
        {"id": "c-1", "messages": HI, "max_tokens": 5, "temperature": 1},
        {"id": "job", "messages": HI, "max_tokens": 5, "temperature": 1},
        {"id": "c-3", "prompt_ids": [1, 2], "temperature": 1},
    ]


def test_text_parts_are_joined_and_tool_messages_kept() -> None:
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    rest = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
    ]
    [case] = load_items({"messages": [{"role": "user", "content": parts}, *rest]})
    assert case["messages"] == [{"role": "user", "content": "a\nb"}, *rest]


def test_sharegpt_drops_the_answer_and_reports_what_it_skips() -> None:
    def conversation(*speakers: str) -> dict[str, Any]:
        return {"conversations": [{"from": speaker, "value": "Hi"} for speaker in speakers]}

    with pytest.warns(UserWarning, match=r"Skipped 2 of 3 conversations.*line 1, 3") as caught:
        [case] = load_items(
            conversation(), conversation("system", "human", "bing", "user", "gpt", "gpt"), conversation("gpt")
        )
    assert [message["role"] for message in case["messages"]] == ["system", "user", "assistant", "user"]
    assert len(caught) == 1


def test_metadata_gets_one_warning() -> None:
    row = {"prompt": "a", "topic": "t", "idx": 1, "prompt_id": "p"}
    with pytest.warns(UserWarning, match="'topic', 'idx', 'prompt_id', 'source'") as caught:
        cases = load_items(row, {**row, "source": "s"})
    assert cases == [{"id": "c-1", "prompt": "a"}, {"id": "c-2", "prompt": "a"}]
    assert len(caught) == 1


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
FAULTS = [
    ("c.jsonl", '"a"\n{"promt": "b"}', 2, "Did you mean 'prompt'"),
    ("c.jsonl", '{"prompt": "b", "maxTokens": 1}', 1, "Did you mean 'max_tokens'"),
    ("c.jsonl", '{"prompt": "b", "max_new_tokens": 1}', 1, "Did you mean 'max_tokens'"),
    ("c.jsonl", '{"prompt": "b", "best_of": 2, "options": {"best_of": 3}}', 1, "only under 'options'"),
    ("c.jsonl", '{"promt": "b", "text": "c"}', 1, "Did you mean 'prompt'"),
    ("c.jsonl", '{"prompt": "b", "frequency_penalti": 1}', 1, "Did you mean 'frequency_penalty'"),
    ("c.jsonl", '{"body": {"prompt": "b", "temprature": 1}}', 1, "Did you mean 'temperature'"),
    ("c.jsonl", '{"prompt": "b", "max_tokens": 1, "max_completion_tokens": 2}', 1, "Keep only one"),
    ("c.jsonl", '{"riddle": "b"}', 1, "other keys are 'riddle'"),
    ("c.jsonl", '{"prompt": "a"\n{"prompt": "b"}', 1, "before its brackets close"),
    ("c.jsonl", '"a"\n{"prompt": "b}\n"c"', 2, "Close the string"),
    ("c.jsonl", '{"id": 1, "prompt": "a"}\n\n{"id": "1", "prompt": "b"}', 3, "taken by the case on line 1"),
    ("c.jsonl", '"a"\n{"prompt": "\\ud800"}', 2, "surrogate"),
    ("c.jsonl", '"a"\n{"schema": 2, "text": "b"}', 2, "Upgrade"),
    ("c.jsonl", '"a"\n{"prompt": "a", "seed": ' + "9" * 5000 + "}", 2, "number"),
    ("c.jsonl", '"a"\n' + "[" * 100_000, 2, "nested too deeply"),
    ("c.jsonl", '{"conversations": []}', 1, "No conversation has a human turn"),
    ("c.jsonl", '{"conversations": [{"from": "humen", "value": "a"}]}', 1, "Did you mean 'human'"),
    ("c.json", '[\n"a",\n{"prompt": "b",\n "top_p": NaN}]', 4, "not NaN"),
    ("c.json", '[{"prompt": "a",\n"options": {"a": 1,\n"a": 2}}]', 3, "'a' appears twice"),
    ("c.json", '[\n"a",\n5]', 3, "not 5"),
    ("c.json", '[\n"a",\n]', 2, "comma"),
    ("c.json", '{"cases": ["a"],\n"max_tokens": 4}', 2, "Move it into each case"),
    ("c.json", '{"cases": 1,\n"schema": 2}', 2, "Upgrade"),
    ("c.json", '{"case": ["a"]}', 1, "Did you mean 'cases'"),
    ("c.json", "[]", 1, "no cases"),
    ("c.yaml", "- a\n- prompt: b\n  seed: -1\n", 3, "0 or more"),
    ("c.yaml", "- prompt: a\n  prompt: b\n", 2, "appears twice"),
    ("c.yaml", "- a\n- prompt: yes\n", 2, "Put it in quotes"),
    ("c.yaml", '- a\n- "b\n- c\n', 2, "Not valid YAML"),
    ("c.yaml", "- a\n- !!python/name:os.getcwd\n", 2, "not plain data"),
    ("c.yaml", "- a\n- !!int b\n", 2, "Cannot read 'b'"),
    ("c.yaml", '- a\n- "\\UFFFFFFFF"\n', 2, "out of range"),
    ("c.yaml", "- a\n- \x07\n", 2, "does not allow the character"),
    ("c.yaml", "- a\n- &me [*me]\n", 2, "contain themselves"),
    ("c.yaml", "one prompt\nand another\n", 1, "bare text"),
    ("c.yaml", ALIAS_BOMB, 18, "Aliases expand"),
    ("c.csv", 'prompt,seed\n"a\nb",1\nc,x\n', 4, "'seed' must be a whole number"),
    ("c.csv", "prompt,max_tokens\na,1.200\n", 2, "thousands separator"),
    ("c.csv", "prompt\nHello, world\n", 2, "Put double quotes around"),
    ("c.csv", 'prompt\na\n"b\nc\n', 3, "do not pair up"),
    ("c.csv", "prompt,temprature\na,\n", 1, "Did you mean 'temperature'"),
    ("c.csv", "promt,id\na,1\n", 1, "Did you mean 'prompt'"),
    ("c.csv", "prompt,Prompt\na,b\n", 1, "appears twice"),
    ("c.csv", "prompt,options\na,{b}\n", 2, "'options' cell must be JSON"),
    ("c.csv", "Hello\nWorld\n", 1, "No header row"),
    ("c.txt", 'a\n{"prompt": "b"}\n', 2, "is a JSON case"),
    ("c.txt", '{"prompt": "a"}\n{"prompt": b}\n', 2, "Not valid JSON"),
    ("c.txt", "a\r\ncafé".encode("latin-1"), 2, "0xe9 is not valid UTF-8"),
    ("c.txt", b"PK\x03\x04\0\0\0\0", 1, "binary file"),
    ("c.txt", gzip.compress(b"a")[:-4], 1, "damaged or cut off"),
    ("c.txt", " \n", 1, "no cases"),
]


@pytest.mark.parametrize(
    ("name", "content", "line", "message"), FAULTS, ids=[f"{fault[0]}-{fault[3]}" for fault in FAULTS]
)
def test_faults_name_their_line_and_cause(name: str, content: str | bytes, line: int, message: str) -> None:
    with pytest.raises(UsageError, match=rf"^{name}:{line}: .*{message}"):
        load(name, content)


@pytest.mark.parametrize(
    ("path", "message"), [("gone", "No such file"), (".", "folder"), ("a\0b", "Cannot read")]
)
def test_a_path_that_cannot_be_read(path: str, message: str) -> None:
    with pytest.raises(UsageError, match=message):
        load_cases(path)


FRAGMENTS = [
    *(character.encode() for character in "{}[]\"',;:-\n\t\\#&*!|> 1.é"),
    *(b'"prompt": ', b"prompt: ", b"messages", b"conversations", b"cases", b"options", b"body", b"id"),
    *(b"null", b"<<: ", b"!!float ", b"---\n", b"\\ud800", b"\xff\xfe", b"\x1f\x8b", b"\0"),
]


@st.composite
def damaged_files(draw: st.DrawFn) -> bytes:
    whole = draw(st.sampled_from(["", JSON_LINES, JSON_ARRAY, YAML, CSV])).encode()
    cut = draw(st.integers(0, len(whole)))
    return whole[:cut] + b"".join(draw(st.lists(st.sampled_from(FRAGMENTS), max_size=12))) + whole[cut:]


def test_any_bytes_give_cases_or_a_usage_error() -> None:
    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.binary() | damaged_files())
    def check(data: bytes) -> None:
        for name in ("c", "c.txt", "c.json", "c.yaml", "c.csv"):
            try:
                cases, message = load(name, data), ""
            except UsageError as error:
                cases, message = [], str(error)
            assert cases or (message.startswith(f"{name}:") and message.split(":")[1].isdigit())
            json.dumps([cases, message], allow_nan=False, ensure_ascii=False).encode()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        check()
