import click
import pytest
from click.testing import CliRunner

from specparity import UsageError
from specparity.backends import Spec
from specparity.cli import main
from specparity.config import make_config
from specparity.specs import parse_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ngram", Spec(method="ngram")),
        ("draft:model=org/name,k=4", Spec(method="draft", model="org/name", k=4)),
        ("draft:model=tiny:llama, k=2", Spec(method="draft", model="tiny:llama", k=2)),
        (r"draft:model=C:\a,b\7", Spec(method="draft", model=r"C:\a,b\7")),
        ("draft:model=7", Spec(method="draft", model="7")),
        ("x:layers=[1,2],on=True,s=a", Spec(method="x", options={"layers": [1, 2], "on": True, "s": "a"})),
        ('{"method": "eagle", "k": 2, "a": {"b": 1}}', Spec(method="eagle", k=2, options={"a": {"b": 1}})),
        ('{"method": "draft", "options": {"a": 1}}', Spec(method="draft", options={"a": 1})),
    ],
)
def test_specs(text, expected):
    assert parse_spec(text) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"specs": ["ngram:k=0"]}, "whole number from 1"),
        ({"specs": ["ngram:k=true"]}, "whole number from 1"),
        ({"specs": ["ngram:4"]}, "KEY=VALUE"),
        ({"specs": ["ngram,k=4"]}, "A spec looks like"),
        ({"specs": [""]}, "A spec looks like"),
        ({"specs": ["{method: ngram}"]}, "not valid JSON"),
        ({"backend": "transformer"}, "Did you mean 'transformers'"),
        ({"dtype": "bfloat"}, "Did you mean 'bfloat16'"),
        ({"timeout": "nan"}, "--timeout takes a number above 0"),
        ({"max_tokens": "1.5"}, "--max-tokens takes a whole number"),
        ({"model": " "}, "--model is empty"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UsageError, match=message):
        make_config(**arguments)


@pytest.mark.parametrize("command", main.list_commands(None))
def test_every_option_that_takes_one_value_refuses_two(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [param for param in main.get_command(None, command).params if isinstance(param, click.Option)]
    for flag in (option.opts[0] for option in options if not (option.multiple or option.is_flag)):
        done = CliRunner().invoke(main, [command, flag, "1", f"{flag}=2"])
        assert (done.exit_code, f"{flag} is given more than once" in done.output) == (2, True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--engine", "max-len=1", "--engine", "max_len=2"],
        ["run", "--engine", 'config={"a": 1, "a": 2}'],
        ["run", "--env", "KEY=hunter2", "--env", "KEY=hunter3"],
        ["run", "--spec", "ngram:k=1,k=2"],
        ["run", "--spec", "ngram:method=draft"],
        ["run", "--spec", '{"method": "ngram", "k": 1, "k": 2}'],
        ["run", "--spec", '{"method": "ngram", "a": 1, "options": {"a": 2}}'],
        ["compare", "--against", "dtype=bf16", "--against", "dtype=fp16"],
    ],
)
def test_a_key_with_two_values_is_refused(arguments):
    done = CliRunner().invoke(main, arguments)
    assert (done.exit_code, "more than once" in done.output, "hunter" in done.output) == (2, True, False)


def test_the_same_value_twice_is_no_conflict():
    assert parse_spec("ngram:k=2,k=2") == Spec(method="ngram", k=2)
    done = CliRunner().invoke(main, ["run", "--dtype=x", "--dtype", "x"])
    assert "no dtype 'x'" in done.output
