"""Picks the lines that matter out of a stream, and takes off what a paste has put around them."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from specparity.cases.limits import LONGEST_LOG_LINE

#: A whole number, perhaps retyped with commas.
COUNT = r"\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15}(?!\d)"

# Also as syslog, `cat -v`, a browser and repr() spell the escape character, or with it lost.
_COLOURS = re.compile(r"(?:\x1b|\^\[|#033|\\x1b|\\033|\u241b|\ufffd)\[[\d;?]*[A-Za-z]|\[[\d;]+m|\ufeff")
_QUOTE = r"(?:[ \t]*>)*[ \t]*"
_INDENTED_JSON = re.compile(rf"(?m)^{_QUOTE}" r'[{\[][ \t]*\n(?:(?:> ?)*[ \t]+["{}\[\]\d.tfn-].*\n)+')
# Docker, journald, Cloud Logging, Loki, and the engines' own JSON loggers.
_WRAPPED = re.compile(r'"(log|MESSAGE|textPayload|line|message|msg)"\s*:\s*(?=")')
_OUR_REPORT = re.compile(r'"schema"\s*:\s*\d')
# A log of requests quotes its prompts, and a prompt may quote a log.
_REQUEST = re.compile(r"Received request |Request \S+ details: |Generated response |(?:Receive|Finish): obj=")
# So may a reply: on one line, or indented, with its text on a line of its own.
_REPLY = re.compile(r"""["'](?:choices|meta_info|tokens_predicted)["']\s*:|^\s[\s\[{]*"|^[\s\[{]+'""")
_GENERATED = re.compile(
    r"""["'](?:content|text|prompt|reasoning\w*)["']\s*:\s*(?:"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')"""
)
_ORIGIN = re.compile(
    _QUOTE
    + r"(?:([A-Za-z][\w.-]*) +\| "  # docker compose
    + r"|\[(pod/[^\]]+|\d{4,5})\] "  # kubectl --prefix; llama.cpp's router
    + r"|([\w./-]+\.(?:log|txt|out)):"  # grep over several files
    + r"|.{0,40}? (\S+ [\w.@-]+)\[\d+\]: )"  # the journal
)
# What grep -n, `docker logs -t`, a container runtime and Ray put after that.
_STAMP = re.compile(
    r"(?:(?<=:)\d+:)?\s*(?:\d{4}-\d\d-\d\dT[\d:.]+Z (?:std\w+ [FP] )?)?(?:\(\S+ pid=\d+[^()]{0,50}\))?"
)
_PID = re.compile(r"\bpid=(\d+(?:, ip=[\w.:]+)?)\)|\w\[(\d+)\]: ")
_CHILD = re.compile(r"\((?:EngineCore|Worker|VllmWorker|RayWorker)")
# Prefixes end well before this, even when stacked.
_PREFIX_LENGTH = 300


@dataclass(frozen=True)
class Line:
    text: str
    number: int
    #: False for a last line with no newline, which may have been cut.
    ended: bool

    @cached_property
    def origin(self) -> str:
        """The container, pod or service that printed it, if a prefix says."""
        match = _ORIGIN.match(self.text, endpos=_PREFIX_LENGTH)
        return "".join(match.groups("")) if match else ""

    @cached_property
    def body(self) -> str:
        """Less the prefixes that each line of a wrapped one gets."""
        prefix = _ORIGIN.match(self.text, endpos=_PREFIX_LENGTH) or re.match(_QUOTE, self.text)
        stamp = _STAMP.match(self.text, prefix.end() if prefix else 0)
        return self.text[stamp.end() if stamp else 0 :].strip()

    @cached_property
    def process(self) -> str:
        """The server's process, if a prefix says. Its children's lines name none."""
        prefix = self.text[:_PREFIX_LENGTH]
        return "" if _CHILD.search(prefix) else " ".join(map("".join, _PID.findall(prefix)))


def loose(pattern: str) -> re.Pattern[str]:
    """Each space in it stands for any number of them, or for none: wrapping a line adds and drops them."""
    return re.compile(pattern.replace(" ", r"\s*"))


def count(text: str) -> int:
    return int(text.replace(",", ""))


def figure(value: Any) -> float:
    """A count or a rate, from text or JSON. ValueError for what cannot be one."""
    number = float(str(value).replace(",", ""))
    if not 0 <= number < 1e15:
        raise ValueError(value)
    # No engine prints less, and dividing by it could overflow.
    return number if number > 1e-15 else 0.0


def json_members(keys: re.Pattern[str], text: str) -> Iterator[tuple[str, Any]]:
    """Each key that the pattern finds, with its value. The JSON around them need not be whole."""
    end, decoder = 0, json.JSONDecoder(strict=False)
    while match := keys.search(text, end):
        try:
            value, end = decoder.raw_decode(text, match.end())
        except (ValueError, RecursionError):
            return
        # A number that the text ends with may have been cut.
        if end < len(text) or not isinstance(value, int | float):
            yield match[1], value


def is_our_report(text: str) -> bool:
    return bool(_OUR_REPORT.search(text))


def marked_lines(
    chunks: Iterable[str], markers: Collection[str], wants_next_line: Callable[[], bool]
) -> Iterator[Line]:
    """Other lines are passed over unless a reader wants them, which is what makes a large log quick."""
    number = 1
    for block in _blocks(chunks):
        marked = sorted({start for marker in markers for start in _line_starts(block, marker)})
        start = counted = 0
        for next_marked in [*marked, len(block)]:
            while start <= next_marked and start < len(block):
                if start < next_marked and not wants_next_line():
                    start = next_marked
                    continue
                number += block.count("\n", counted, start)
                counted, end = start, _line_end(block, start)
                for text in _unwrapped(block[start:end]):
                    yield Line(text, number, ended=end < len(block))
                start = end + 1
        number += block.count("\n", counted)


def _line_starts(block: str, marker: str) -> Iterator[int]:
    end = 0
    while (found := block.find(marker, end)) >= 0:
        end = _line_end(block, found)
        yield block.rfind("\n", 0, found) + 1


def _line_end(block: str, start: int) -> int:
    end = block.find("\n", start)
    return len(block) if end < 0 else end


def _blocks(chunks: Iterable[str]) -> Iterator[str]:
    """Whole lines. Indented JSON in the first block is folded into one line."""
    rest, first = "", True
    for chunk in chunks:
        rest += chunk
        if first and len(rest) < LONGEST_LOG_LINE:
            continue
        # A carriage return at the very end may be half of a CRLF.
        cut = max(rest.rfind("\n"), rest.rfind("\r", 0, -1)) + 1
        yield _plain(rest[:cut], fold=first)
        rest, first = rest[cut:], False
        if len(rest) > LONGEST_LOG_LINE:
            rest = rest[: LONGEST_LOG_LINE // 2] + " " + rest[-LONGEST_LOG_LINE // 2 :]
    yield _plain(rest, fold=first)


def _plain(block: str, *, fold: bool) -> str:
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    if not block.isascii():
        block = block.replace("\N{NO-BREAK SPACE}", " ")
    return _INDENTED_JSON.sub(_folded, block) if fold else block


def _folded(match: re.Match[str]) -> str:
    return re.sub(r"\n[> \t]*", " ", match[0]) + "\n" * match[0].count("\n")


def _unwrapped(text: str) -> Iterator[str]:
    if is_our_report(text):
        yield text
        return
    prefix = text[:_PREFIX_LENGTH].partition("{")[0]
    inner = [prefix + line for _, value in json_members(_WRAPPED, text) for line in value.splitlines()]
    for line in inner or [text]:
        if request := _REQUEST.search(line, endpos=_PREFIX_LENGTH):
            # SGLang ends such a line with the request's own counts.
            own = line.rfind("'meta_info': {") if request[0].startswith("Finish") else -1
            line = line[: request.start()] + (line[own:] if own >= 0 else "")
        yield _COLOURS.sub("", _GENERATED.sub("", line) if _REPLY.search(line) else line)
