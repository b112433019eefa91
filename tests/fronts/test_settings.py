import pytest

from specparity import UsageError
from specparity.backends import Spec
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
