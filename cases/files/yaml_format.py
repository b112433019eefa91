"""Reads YAML. Only plain data is built from its nodes, so a file can run no code."""

import re
from typing import Any

import yaml

from specparity.cases.checks import shown
from specparity.cases.files.located import LineError, LocatedDict, LocatedList
from specparity.cases.files.text import unseen_character
from specparity.cases.limits import MOST_ALIASED_VALUES, TOO_DEEP, YAML_CASE_FILE

_TAG = "tag:yaml.org,2002:"
_CHARACTERS_PER_VALUE = 100
# YAML 1.1 breaks lines at these. Noncharacters stand in for them while it parses.
_BREAKS, _STAND_INS = "\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2"
# It also reads 010 as eight and 1e-3 as text, which nobody means.
_INTEGER = re.compile(r"[-+]?[0-9]+")
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")


def read_yaml(text: str) -> LocatedList:
    if len(text) > YAML_CASE_FILE.size:
        raise LineError(1, YAML_CASE_FILE.refusal)
    documents = LocatedList()
    try:
        # The C loader would overflow its stack on deep nesting.
        loader = yaml.SafeLoader(text.translate(str.maketrans(_BREAKS, _STAND_INS)))
    except yaml.reader.ReaderError as error:
        raise LineError(
            text.count("\n", 0, error.position) + 1,
            f"YAML does not allow the character {text[error.position]!r}. Escape it inside double quotes.",
        ) from None
    builder = _Builder(loader, most_values=MOST_ALIASED_VALUES + len(text))
    try:
        while loader.check_node():
            node = loader.get_node()
            if isinstance(node, yaml.ScalarNode) and node.style is None and node.tag == _TAG + "str":
                # YAML would fold a file of plain prompts into a single one.
                raise LineError(
                    _line(node), "This is bare text. Start each prompt with '- ', or name the file *.prompts."
                )
            if node is not None and (document := builder.build(node)) is not None:
                documents.add(document, _line(node))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except RecursionError:
        hint = " Aliases can make values contain themselves." if "*" in text else ""
        raise LineError(builder.line or loader.line + 1, TOO_DEEP + hint) from None
    except (ValueError, OverflowError):
        raise LineError(loader.line + 1, "An escape or a number here is out of range. Correct it.") from None
    return documents


class _Builder:
    def __init__(self, loader: yaml.SafeLoader, most_values: int) -> None:
        self.loader = loader
        self.room = most_values
        #: Of the node being built, or 0 between documents.
        self.line = 0
        self.built: dict[yaml.Node, tuple[Any, int]] = {}

    def build(self, node: yaml.Node) -> Any:
        outer_line, self.line = self.line, _line(node)
        if node in self.built:
            value, size = self.built[node]
            self.room -= size
        else:
            room_before = self.room
            value = self._value(node)
            self.room -= 1 + (len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 0)
            self.built[node] = value, room_before - self.room
        if self.room < 0:
            problem = f"Aliases expand beyond the limit of {MOST_ALIASED_VALUES:,} values. Use fewer."
            raise LineError(outer_line or self.line, problem)
        self.line = outer_line
        return value

    def _value(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if node.tag not in (_TAG + "seq", _TAG + "map"):
            raise _unknown_tag(node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        items = LocatedList()
        for item in node.value:
            items.add(self.build(item), _line(item))
        return items

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind not in ("null", "bool", "int", "float", "str", "timestamp", "value", "merge"):
            raise _unknown_tag(node)
        try:
            if node.style is None and _EXPONENT.fullmatch(node.value):
                return float(node.value)
            if kind == "int" and _INTEGER.fullmatch(node.value):
                return int(node.value)
            if kind in ("null", "bool", "int", "float") and ":" not in node.value:
                return self.loader.construct_object(node)
        except (ValueError, LookupError):
            raise LineError(
                _line(node), f"Cannot read {shown(node.value)} as {kind}. Correct it, or put it in quotes."
            ) from None
        return _as_written(node)

    def _mapping(self, node: yaml.MappingNode) -> LocatedDict:
        mapping = LocatedDict()
        merged = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise LineError(_line(key), "A key must be text. Put text that starts with { or [ in quotes.")
            built = self.build(value)
            if key.tag == _TAG + "merge":
                merged += built if isinstance(built, list) else [built]
                continue
            if key.value == "id" and isinstance(built, int | float):
                built = _as_written(value)  # so that 1.10 and 1.1 stay two ids
            mapping.add(_as_written(key), built, _line(key))
        for defaults in merged:
            if not isinstance(defaults, LocatedDict):
                raise LineError(_line(node), "'<<' merges only mappings. Point it at one.")
            for name, value in defaults.items():
                if name not in mapping:
                    mapping.add(name, value, defaults.lines[name])
        return mapping


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _as_written(node: yaml.ScalarNode) -> str:
    text: str = node.value.translate(str.maketrans(_STAND_INS, _BREAKS))
    # JSON pasted into YAML escapes an emoji as two surrogates.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _unknown_tag(node: yaml.Node) -> LineError:
    tag = node.tag.replace(_TAG, "!!")
    return LineError(_line(node), f"The tag {shown(tag)} is not plain data. Remove it, or put it in quotes.")


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> LineError:
    mark = error.problem_mark
    # An unclosed quote or a missing colon shows only later, so the place where it began says more.
    if mark is None or mark.index >= len(text) or "simple key" in (error.context or ""):
        mark = error.context_mark or mark
    line = min(mark.line, text.rstrip().count("\n")) + 1 if mark else 1
    advice = unseen_character(text, line) or (
        "Indent with spaces, close every quote and bracket, and quote text that holds ': ' or starts with "
        "punctuation."
    )
    return LineError(line, f"Not valid YAML ({error.problem}). {advice}")
