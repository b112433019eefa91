"""Checked access to a TOML file, so that every mistake is named with its key."""

import json
import math
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from specparity.backends import UsageError
from specparity.backends.errors import did_you_mean
from specparity.backends.redaction import is_secret, shown_command
from specparity.cases.files.text import read_text, unfenced, unseen_character, with_unix_newlines
from specparity.cases.limits import DEEPEST_NESTING, GATE_FILE, TOO_DEEP, TOO_LARGE, beyond_limits

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# tomllib takes quadratic time over the parts of one key, so they are counted before it starts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){{{DEEPEST_NESTING}}}""")


@dataclass(frozen=True)
class Table:
    file: str
    #: Such as `engines.vllm` or `waive[2]`. Empty at the top.
    path: str
    values: Mapping[str, Any]

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def where(self, key: str) -> str:
        spelt = key if re.fullmatch(r"[\w\[\]-]*", key) else json.dumps(key, ensure_ascii=False)
        return ".".join(filter(None, (self.path, spelt)))

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.file}: {self.where(key)}: {problem}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """For checks that are shared with the command line, whose messages begin with a flag."""
        try:
            yield
        except UsageError as error:
            raise self.error(key, re.sub(r"^--[\w-]+ ", "", str(error))) from error

    def only(self, known: Collection[str], elsewhere: Mapping[str, str]) -> None:
        """`elsewhere` says where the keys of other tables belong."""
        for key in self.values:
            if key not in known:
                advice = did_you_mean(key.lower(), known)
                if key in elsewhere and f"{key}s" not in known:
                    advice = f" It belongs {elsewhere[key]}."
                raise self.error(key, f"There is no such key here.{advice} The keys are: {', '.join(known)}.")

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not _is_text(value):
            raise self.mistyped(key, "a string that is not empty")
        return value

    def texts(self, key: str) -> list[str]:
        """One string stands for a list of one."""
        values = self.items(key)
        if not all(map(_is_text, values)):
            raise self.mistyped(key, 'a list of strings, such as ["a", "b"]')
        return values

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key, [])
        return value if isinstance(value, list) else [value]

    def switch(self, key: str, default: bool = False) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.mistyped(key, "true or false")
        return value

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is not None and not (type(value) in (int, float) and 0 <= value < math.inf):
            raise self.mistyped(key, "a number from 0")
        return value

    def integer(self, key: str) -> int | None:
        value = self.values.get(key)
        if value is not None and not (type(value) is int and value >= 0):
            raise self.mistyped(key, "a whole number from 0")
        return value

    def table(self, key: str) -> "Table":
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            raise self.mistyped(key, f"a table, such as [{self.where(key)}]")
        return Table(self.file, self.where(key), value)

    def tables(self, key: str) -> list["Table"]:
        values = self.items(key)
        if not all(isinstance(value, dict) for value in values):
            raise self.mistyped(key, f"tables, each under [[{self.where(key)}]]")
        return [Table(self.file, f"{self.where(key)}[{n}]", value) for n, value in enumerate(values, start=1)]

    def mistyped(self, key: str, wanted: str) -> UsageError:
        value = self.values[key]
        # A table may hold secrets.
        holds_table = any(isinstance(item, dict) for item in self.items(key))
        shown = ("a table" if isinstance(value, dict) else "a list of tables") if holds_table else repr(value)
        shown = "what is given" if is_secret(key, value) else shown_command(shown)
        return self.error(key, f"It takes {wanted}, not {shown}.")


def read_table(file: str) -> Table:
    text = unfenced(with_unix_newlines(read_text(file, GATE_FILE)))
    if _DEEP_KEY.search(text):
        raise UsageError(f"{file}: {TOO_DEEP}")
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        advice = (line and unseen_character(text, int(line[1]))) or (
            "Strings go in straight quotes, and a Windows path in single ones."
        )
        raise UsageError(f"{file}: This is not valid TOML: {error}. {advice}") from None
    except RecursionError:
        raise UsageError(f"{file}: {TOO_DEEP}") from None
    except ValueError:
        raise UsageError(f"{file}: {TOO_LARGE}") from None
    if refusal := beyond_limits(values):
        raise UsageError(f"{file}: {refusal}")
    return Table(file, "", values)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value
