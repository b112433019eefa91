import json
import pickle
import subprocess
import sys
from dataclasses import fields, replace
from typing import Any

import pytest

from specparity.backends import UsageError
from specparity.cases.case import Case
from specparity.cases.keys import CASE_KEYS

EVERY_SETTING = {
    "id": "all",
    "messages": [{"role": "user", "content": "Hi"}],
    "max_tokens": 9,
    "min_tokens": 2,
    "stop": ["\n"],
    "stop_token_ids": [0],
    "ignore_eos": True,
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 0,
    "seed": 0,
    "stream": True,
    "wave": 1,
    "options": {"logit_bias": {"7": -1.5}},
}


def test_the_file_keys_are_the_fields() -> None:
    assert {field.name for field in fields(Case)} - {"origin"} == set(CASE_KEYS) - {"schema"}


def test_values_are_normalised() -> None:
    case = Case(prompt_ids=[1, 2], stop="END", stop_token_ids=[3], options={"bias": {7: (1, 2)}})
    assert (case.prompt_ids, case.stop, case.stop_token_ids) == ((1, 2), ("END",), (3,))
    assert case.options == {"bias": {"7": [1, 2]}}


def test_a_line_round_trips() -> None:
    case = Case.from_dict(EVERY_SETTING)
    assert case.to_dict() == EVERY_SETTING
    assert Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case
    assert pickle.loads(pickle.dumps(case)) == case


def test_defaults_nulls_and_the_origin_are_left_out() -> None:
    case = replace(Case.from_dict({"schema": 1, "prompt": "", "stop": None, "wave": 0}), origin="a.txt:1")
    assert case.to_dict() == {"prompt": ""}
    assert {case} == {Case(prompt="")}


def test_a_case_shares_nothing_with_its_caller() -> None:
    options = {"words": ["a"]}
    case = Case(prompt="x", options=options)
    options["words"].append("b")
    case.to_dict()["options"]["words"].append("c")
    assert case.options == {"words": ["a"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": None}, "has no prompt"),
        ({"prompt_ids": [1]}, "'prompt' and 'prompt_ids'. Keep only one"),
        ({"prompt": None, "prompt_ids": []}, "'prompt_ids' is empty"),
        ({"prompt": 5}, "'prompt' must be text"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"id": True}, "'id' must be text"),
        ({"max_tokens": True}, "whole number of 1 or more, not true"),
        ({"max_tokens": 0}, "1 or more"),
        ({"max_tokens": 1.5}, "whole number"),
        ({"max_tokens": "8"}, "no quotes"),
        ({"max_tokens": 2, "min_tokens": 3}, "is above 'max_tokens'"),
        ({"top_k": -1}, "leave it out"),
        ({"seed": 10**5000}, "a huge number"),
        ({"temperature": float("nan")}, "not NaN"),
        ({"temperature": -0.1}, "0 or more"),
        ({"top_p": 1.5}, "at most 1"),
        ({"top_p": float("nan")}, "at most 1"),
        ({"stream": 1}, "true or false"),
        ({"stop": [""]}, "empty string"),
        ({"stop": [2]}, "go under 'stop_token_ids'"),
        ({"stop_token_ids": [1, False]}, "holds false"),
        ({"stop_token_ids": {1}}, "a list of token ids"),
        ({"seed": "\ud800"}, "whole number"),
        ({"options": []}, "must be an object"),
        ({"options": {"a": {1}}}, "cannot be sent as JSON"),
        ({"options": {"a": float("inf")}}, "cannot be sent as JSON"),
        ({"max_token": 1}, "Did you mean 'max_tokens'"),
        ({"typical_p": 0.1}, "under 'options'"),
        ({"origin": "a:1"}, "Unknown key 'origin'"),
        ({"schema": 2, "new_key": 1}, "Upgrade"),
    ],
)
def test_bad_values_are_named(change: dict[str, Any], message: str) -> None:
    with pytest.raises(UsageError, match=message):
        Case.from_dict({"prompt": "x", **change})


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "one or more messages"),
        (["Hi"], "Message 1 is 'Hi'"),
        ([{"content": "Hi"}], "has no 'role'"),
        ([{"role": "usr", "content": "Hi"}], "Did you mean 'user'"),
        ([{"role": "user", "contnet": "Hi"}], "Did you mean 'content'"),
        ([{"role": "user"}], "has no 'content'"),
        ([{"role": "user", "content": 7}], "has 7 as its 'content'"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "not text"),
    ],
)
def test_bad_messages_are_named(messages: list[Any], message: str) -> None:
    with pytest.raises(UsageError, match=message):
        Case(messages=messages)


def test_options_that_contain_themselves_are_refused() -> None:
    options: dict[str, Any] = {}
    options["self"] = options
    with pytest.raises(UsageError, match="nested"):
        Case(prompt="x", options=options)


def test_yaml_is_imported_only_to_read_yaml() -> None:
    code = (
        "import sys, specparity.cases.files, specparity.diffing.saved_output; sys.exit('yaml' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
