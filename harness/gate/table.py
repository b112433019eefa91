"""Reads the tables of a TOML file into types, so that every mistake is named with its key."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from specparity.backends import UsageError
from specparity.backends.errors import did_you_mean
from specparity.backends.redaction import is_secret, shown_command
from specparity.cases.files.text import read_text, unfenced, unseen_character, with_unix_newlines
from specparity.cases.limits import DEEPEST_NESTING, GATE_FILE, TOO_DEEP, TOO_LARGE, beyond_limits
from specparity.config import fraction

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# tomllib takes quadratic time over the parts of one key, so they are counted before it starts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){{{DEEPEST_NESTING}}}""")
_Shape = TypeVar("_Shape", bound=msgspec.Struct)

# A description completes "It takes ...".
Text = Annotated[str, Meta(pattern=r"\A(?=\s*\S)[^\0]*\Z", description="a string that is not empty")]
Texts = Annotated[tuple[Text, ...], Meta(description='a list of strings, such as ["a", "b"]')]
Switch = Annotated[bool, Meta(description="true or false")]
Whole = Annotated[int, Meta(ge=0, description="a whole number from 0")]
Number = Annotated[
    Whole | Annotated[float, Meta(ge=0, le=sys.float_info.max)], Meta(description="a number from 0")
]
Subtable = Annotated[Mapping[str, Any], Meta(description="a table, such as [{key}]")]
Subtables = Annotated[tuple[Mapping[str, Any], ...], Meta(description="tables, each under [[{key}]]")]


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

    def read(self, shape: type[_Shape], elsewhere: Mapping[str, str]) -> _Shape:
        """`elsewhere` says where the keys of other tables belong."""
        kinds = {field.name: field.type for field in msgspec.structs.fields(shape)}
        for key in self.values:
            if key not in kinds:
                advice = did_you_mean(key.lower(), kinds)
                if key in elsewhere and f"{key}s" not in kinds:
                    advice = f" It belongs {elsewhere[key]}."
                raise self.error(key, f"There is no such key here.{advice} The keys are: {', '.join(kinds)}.")
        return shape(**{key: self.get(key, kinds[key]) for key in self.values})

    def get(self, key: str, kind: Any) -> Any:
        """One value can stand for a list of one."""
        value = self.values[key]
        # TOML has no null, so an optional key is of its first type.
        kind = kind if get_origin(kind) in (Annotated, None) else get_args(kind)[0]
        is_list = kind is not Any and get_origin(get_args(kind)[0]) is tuple
        try:
            return msgspec.convert([value] if is_list and not isinstance(value, list) else value, kind)
        except msgspec.ValidationError:
            wanted = get_args(kind)[-1].description.replace("{key}", self.where(key))
            raise self.error(key, f"It takes {wanted}, not {_shown(key, value)}.") from None

    def each(self, kind: Any) -> dict[str, Any]:
        return {key: self.get(key, kind) for key in self.values}

    def table(self, key: str) -> "Table":
        return Table(self.file, self.where(key), self.get(key, Subtable) if key in self else {})

    def tables(self, key: str) -> list["Table"]:
        values = self.get(key, Subtables) if key in self else ()
        return [Table(self.file, f"{self.where(key)}[{n}]", value) for n, value in enumerate(values, start=1)]

    def fraction(self, key: str) -> float | None:
        with self.blaming(key):
            return fraction("It", self.values.get(key))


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


def _shown(key: str, value: object) -> str:
    """A table may hold secrets."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "a list of tables"
    return "what is given" if is_secret(key, value) else shown_command(repr(value))
