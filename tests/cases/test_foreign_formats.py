import json
import sys
from pathlib import Path

import pytest

from specparity.backends import UsageError
from specparity.cases.files import load_cases, read_case_file

pytestmark = pytest.mark.filterwarnings("ignore:.*were not used")

SAMPLES = Path(__file__).parents[1] / "data" / "case_files"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
HI = [{"role": "user", "content": "Hi"}]
FUNCTION = {"name": "f", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return [{k: v for k, v in case.to_dict().items() if k != "id"} for case in load_cases(name)]


@pytest.mark.parametrize("name", EXPECTED)
def test_files_from_bug_reports(name):
    cases = load_cases(SAMPLES / name)
    first = cases[0]
    found = {
        "cases": len(cases),
        "first_messages": list(first.messages or ()),
        "first_text": first.prompt,
        "max_tokens": first.max_tokens,
        "options": first.options,
    }
    assert {key: found[key] for key in EXPECTED[name]} == EXPECTED[name]


def test_the_file_says_what_it_was_taken_for():
    read_as = read_case_file(str(SAMPLES / "cases-turns" / "A.jsonl")).read_as
    assert read_as.endswith("A.jsonl as JSON: 2 cases, with the first of 'turns' as the prompt.")


@pytest.mark.parametrize(
    ("row", "case"),
    [
        ({"turns": [{"content": "Hi"}]}, {"messages": HI}),
        ({"instruction": "Sum.", "input": "1 2", "output": "3"}, {"prompt": "Sum.\n\n1 2"}),
        ({"context": "A tale.", "question": "Who?"}, {"prompt": "A tale.\n\nWho?"}),
        ({"prompt": "a", "question": "b"}, {"prompt": "a"}),
        ({"prompt": HI, "reward": 1}, {"messages": HI}),
        (
            {"conversations": [{"from": "human", "value": "Hi"}], "tools": json.dumps([FUNCTION])},
            {"messages": HI, "options": {"tools": TOOLS}},
        ),
        ({"conversations": HI, "tools": "[]"}, {"messages": HI}),
        (
            {"messages": HI, "functions": [FUNCTION], "function_call": "none"},
            {"messages": HI, "options": {"tools": TOOLS, "tool_choice": "none"}},
        ),
        (
            {"model": "m", "messages": HI, "logprobs": True, "top_logprobs": 3, "top_k": -1, "tools": None},
            {"messages": HI, "logprobs": 3, "temperature": 1},
        ),
        (
            {"messages": HI, "frequency_penalty": 0, "extra_body": {"top_k": 2, "repetition_penalty": 1.1}},
            {"messages": HI, "top_k": 2, "options": {"repetition_penalty": 1.1}},
        ),
        (
            {"time": 1, "request": {"messages": HI, "new_switch": 0, "presence_penalty": 1}},
            {"messages": HI, "temperature": 1, "options": {"new_switch": 0, "presence_penalty": 1}},
        ),
        (
            {"body": {"text": "a", "sampling_params": {"max_new_tokens": 3}}},
            {"prompt": "a", "max_tokens": 3, "temperature": 1},
        ),
        (
            {"body": {"input": "Hi", "max_output_tokens": 3}},
            {"messages": HI, "max_tokens": 3, "temperature": 1},
        ),
    ],
)
def test_rows_and_requests(row, case):
    assert load("c.jsonl", json.dumps(row)) == [case]


def test_a_tables_options_are_typed():
    table = "Question;repetition_penalty;echo\nHi;1,1;FALSE\n"
    assert load("c.csv", table) == [{"prompt": "Hi", "options": {"repetition_penalty": 1.1}}]


URL = "http://127.0.0.1:8000/v1/completions"
BODY = '{"prompt": "It\'s é\\n$5"}'


@pytest.mark.parametrize("name", ["c.txt", "c.sh", "c.json"])
@pytest.mark.parametrize(
    "text",
    [
        f"""$ curl -s {URL} -d '{{"prompt": "It'\\''s é\\n$5"}}' | jq .\n{{"choices": []}}""",
        f"""#!/bin/sh\nM=m\ncurl {URL} \\\n -H "Authorization: Bearer $KEY" \\\n"""
        """ --json '{"model": "'"$M"'", "prompt": "It'"'"'s é\\n$5"}'""",
        f"""curl '{URL}' --data-raw $'{{"prompt": "It\\'s \\u00e9\\\\n$5"}}'""",
        f"""curl.exe {URL} ^\n -d "{{\\"prompt\\": \\"It's é\\n\\$5\\"}}" """,
        f"```bash\ncurl -X POST {URL} --data-binary @- <<'EOF'\n{BODY}\nEOF\n```",
        f"curl {URL}\n  --data=@body.json",
    ],
)
def test_every_curl_command_gives_the_same_case(name, text):
    Path("body.json").write_text(BODY, encoding="utf-8")
    assert load(name, text) == [{"prompt": "It's é\n$5", "temperature": 1}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'curl {URL} -d "{{\\"prompt\\": \\"$P\\"}}"', "shell variable"),
        (f"curl {URL} -d @/etc/x.json", "outside this folder"),
        (f"curl {URL}", "sends no body"),
        (f"curl {URL} -d '{{", "never closed"),
        (f"I ran:\ncurl {URL} -d '{{}}'", "is a curl command"),
        ('data: {"choices": []}\n\ndata: [DONE]', "streamed reply"),
        ('r = client.chat.completions.create(\n  model="m")', "Python code"),
        ("vllm serve m --seed 1", "--launch"),
        ("prompts:\n  - a\n  - b", "is YAML"),
        ("- prompt: a\n- prompt: b", "is YAML"),
        ('{\n  "name": "a",\n  "items": [', "JSON document"),
    ],
)
def test_other_text_is_not_taken_for_prompts_unless_its_name_says_so(text, message):
    with pytest.raises(UsageError, match=message):
        load("c.txt", text)
    assert load("c.prompts", text) == [{"prompt": line} for line in text.split("\n") if line]


def test_parquet_rows_lose_the_nulls_of_their_neighbours():
    import pyarrow
    import pyarrow.parquet

    other = [{"role": "user", "content": "Yo", "name": "n"}]
    pyarrow.parquet.write_table(pyarrow.table({"messages": [HI, other], "seed": [None, 2]}), "rows")
    assert [(list(case.messages), case.seed) for case in load_cases("rows")] == [(HI, None), (other, 2)]
    with pytest.raises(UsageError, match="not a whole Parquet file"):
        load("c.parquet", "version https://git-lfs")


def test_parquet_without_pyarrow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match=r"specparity\[parquet\]"):
        load_cases(SAMPLES / "cases-parquet" / "A.parquet")
