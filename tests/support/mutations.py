"""Hypothesis strategies that damage a sound file, which reaches deeper into a reader than noise does."""

import json
import os
import re
from copy import deepcopy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# Python's own writers refuse these, so they go into the text afterwards.
_SPELT = {'"<deep>"': "[" * 600 + "]" * 600, '"<deeper>"': "[" * 5000 + "]" * 5000, '"<digits>"': "9" * 5000}
_VALUES = [
    *(None, True, False, 0, 1, -1, 3, 0.5, 1e-320, 1e308, float("inf"), float("nan"), 2**63, 10**400),
    *("", " ", "x", "1", "é", "*", "[", "{", "a\0b", "\ud800", "~nobody-at-all/x", "x" * 5000, "²"),
    *([], [[]], [None], [0], [-1, 2**40], ["x"], [{}], {}, {"x": None}, {"": {}}),
    *(name.strip('"') for name in _SPELT),
]
_NUMBERS = [
    "",
    "0",
    "0.00",
    "1.00",
    "1",
    "-1",
    "9999",
    "9" * 15,
    "9" * 400,
    "9" * 5000,
    "1e99",
    "NaN",
    "²",
    "٣",
]
_SCRAPS = [*"\n\r\t \0\"'\\`[]{}(),;:=#$&*|<>.-é\xa0\ufeff", "[" * 2000, "$(" * 2000, "\\ud800", "```\n"]


def seeded(examples):
    """SPECPARITY_TEST_EFFORT=50 tries fifty times as many."""
    return settings(
        max_examples=examples * int(os.environ.get("SPECPARITY_TEST_EFFORT", 1)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def places(document):
    """Each container, with each of its keys or indexes."""
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


@st.composite
def mutated_data(draw, document):
    """With a few values replaced or dropped."""
    document, random = deepcopy(document), draw(st.randoms(use_true_random=True))
    for _ in range(random.choice([1, 1, 2, 3])):
        if not (found := list(places(document))):
            break
        container, key = random.choice(found)
        if (roll := random.random()) < 0.15:
            del container[key]
        elif roll < 0.25:
            other, other_key = random.choice(found)
            container[key] = deepcopy(other[other_key])
        else:
            container[key] = deepcopy(random.choice(_VALUES))
    return document


@st.composite
def mutated_text(draw, text, scraps=()):
    """With a few numbers changed, and a few stretches cut, repeated or put in."""
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 4)):
        start, end = sorted(random.randint(0, len(text)) for _ in range(2))
        numbers = list(re.finditer(r"\d+(\.\d+)?", text))
        if (roll := random.random()) < 0.4 and numbers:
            number = random.choice(numbers)
            text = text[: number.start()] + random.choice(_NUMBERS) + text[number.end() :]
        elif roll < 0.55:
            text = text[:start] + text[random.choice([end, start + 1]) :]
        elif roll < 0.65:
            text = text[:end] + text[start:]
        else:
            text = text[:start] + random.choice([*_SCRAPS, *scraps]) + text[start:]
    return text


@st.composite
def mutated_bytes(draw, data):
    data, random = bytearray(data), draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 4)):
        data[random.randrange(len(data))] = random.choice([0, 1, 255, random.randrange(256)])
    return bytes(data)


def as_json(document):
    return _spelt(json.dumps(document))


def as_toml(document):
    return _spelt("".join(f"{json.dumps(key)} = {_inline(value)}\n" for key, value in document.items()))


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if value is None:
        return "2030-01-31"  # TOML has no null, and JSON has no date
    return repr(value) if isinstance(value, float) else json.dumps(value)


def _spelt(text):
    for name, spelling in _SPELT.items():
        text = text.replace(name, spelling)
    return text


def mutated_json(document):
    return mutated_data(document).map(as_json) | mutated_text(json.dumps(document))
