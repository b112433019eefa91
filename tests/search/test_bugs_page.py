"""Every row of docs/bugs.md shows its finding."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from specparity.cli import main
from support.commands import CHECKOUT, python_of

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(CHECKOUT)


def rows(heading):
    section = (CHECKOUT / "docs/bugs.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    found = re.findall(r"^\| `(\w+)` \|.*\| `(.*)` \|$", section, flags=re.MULTILINE)
    assert found
    return found


def kinds_found(options, *more):
    done = CliRunner().invoke(main, ["run", "--json", *shlex.split(options), *map(str, more)])
    print(done.stderr)
    return {finding["kind"] for finding in json.loads(done.stdout)["findings"]}


@pytest.mark.engine
@pytest.mark.parametrize(("kind", "options"), rows("transformers 5.27.1"))
def test_on_the_current_transformers(kind, options):
    assert kind in kinds_found(options)


@pytest.mark.parametrize(("kind", "options"), rows("transformers 4.57.6"))
def test_on_the_older_transformers(kind, options):
    if "SPECPARITY_TEST_ENGINES" not in os.environ:
        pytest.skip("older releases are installed by tox: python dev.py test")
    python = python_of(Path(os.environ["SPECPARITY_TEST_ENGINES"], "engine-4.57"))
    assert kind in kinds_found(options, "--python", python)


@pytest.mark.vllm
@pytest.mark.parametrize(("kind", "options"), rows("vLLM 0.32.0"))
def test_on_vllm(kind, options):
    if "SPECPARITY_TEST_VLLM" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_VLLM, the python that `python dev.py vllm` prints")
    assert kind in kinds_found(options, "--backend", "vllm", "--python", os.environ["SPECPARITY_TEST_VLLM"])
