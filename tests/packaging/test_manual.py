"""The manual names only pages, headings and options that exist."""

import re
import shlex

import pytest
from markdown_it import MarkdownIt

from specparity.cli import main
from support.commands import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    tokens = blocks(page)
    headings = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


@each_page
def test_its_links_lead_somewhere(page):
    links = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    for link in (link for link in links if link and "://" not in link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_its_commands_take_the_options_shown(page):
    code = [
        token.content for token in (*blocks(page), *spans(page)) if token.type in ("fence", "code_inline")
    ]
    lines = "\n".join(code).replace("\\\n", " ")
    for name, arguments in re.findall(r"(?m)^specparity (\w+)( .*)", lines.replace("COMMAND", "run")):
        command = main.get_command(None, name)
        assert command, name
        flags = {word for word in shlex.split(arguments, comments=True) if re.fullmatch(r"--[\w-]+", word)}
        assert flags <= {"--help", *(flag for option in command.params for flag in option.opts)}, arguments
