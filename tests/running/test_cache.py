import os
from dataclasses import replace

import pytest

from specparity.backends import Request, Setup
from specparity.running.cache import PlainCache
from support.values import MODEL, output

SETUP = Setup(backend="transformers", model="m")
KNOWN = replace(MODEL, fingerprint="a")
REQUEST = Request(prompt_ids=(1, 2), max_tokens=3)
VALUE = (output([4, 5]),)


@pytest.fixture(autouse=True)
def _filled(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path))
    PlainCache(SETUP, KNOWN, enabled=True).put(VALUE, REQUEST)


def get(setup=SETUP, model=KNOWN, request=REQUEST, enabled=True):
    return PlainCache(setup, model, enabled=enabled).get(request)


def test_the_same_question_gets_the_same_values():
    assert get() == VALUE


@pytest.mark.parametrize(
    "change",
    [
        {"setup": replace(SETUP, dtype="bfloat16")},
        {"setup": replace(SETUP, options={"attn_implementation": "eager"})},
        {"setup": replace(SETUP, env={"ANY": "1"})},
        {"model": replace(MODEL, fingerprint="b")},
        {"model": MODEL},
        {"request": replace(REQUEST, stop=("x",))},
        {"enabled": False},
    ],
)
def test_any_change_is_a_miss(change):
    assert get(**change) is None


def test_only_the_variables_that_engines_read_matter(monkeypatch):
    monkeypatch.setenv("EDITOR", "ed")
    assert get() == VALUE
    monkeypatch.setenv("MKL_CBWR", "AVX2")
    assert get() is None


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace("[4,5]", "[4,6]")])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    (entry,) = (path for path in (tmp_path / "plain").rglob("*") if path.is_file())
    entry.write_text(damage(entry.read_text()))
    assert get() is None


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path / "file"))
    PlainCache(SETUP, KNOWN, enabled=True).put(VALUE, REQUEST)
    assert get() is None


def test_a_changed_file_that_an_option_names_is_a_miss(tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("one")
    os.utime(template, (0, 0))
    setup = replace(SETUP, options={"nested": {"template": str(template)}, "download_dir": str(tmp_path)})
    PlainCache(setup, KNOWN, enabled=True).put(VALUE, REQUEST)
    assert get(setup) == VALUE
    template.write_text("two")
    assert get(setup) is None
