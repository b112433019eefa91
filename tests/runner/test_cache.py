import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from specparity.backends import Request, Setup
from specparity.runner.cache import PlainCache, setup_key
from support.values import MODEL, output

SETUP = Setup(backend="transformers", model="m")
KNOWN = replace(MODEL, fingerprint="a")
REQUEST = Request(prompt_ids=(1, 2), max_tokens=3)
VALUE = (output([4, 5]),)


@pytest.fixture(autouse=True)
def _filled(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path))
    cache().put(VALUE, REQUEST)


def cache(setup=SETUP, model=KNOWN, import_path="", loaded=()):
    engine = SimpleNamespace(import_path=lambda: import_path)
    return PlainCache(
        setup_key(SimpleNamespace(setup=setup, model=model, any=lambda: engine)), lambda: loaded
    )


def get(setup=SETUP, model=KNOWN, request=REQUEST, import_path=""):
    return cache(setup, model, import_path).get(request)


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
        {"import_path": "edited"},
    ],
)
def test_any_change_is_a_miss(change):
    assert get(**change) is None


def test_any_variable_matters_but_those_that_change_from_shell_to_shell(monkeypatch):
    monkeypatch.setenv("TMUX_PANE", "%7")
    assert get() == VALUE
    monkeypatch.setenv("MY_KERNEL_FLAG", "1")
    assert get() is None


def test_a_change_to_a_file_that_the_engine_loaded_is_a_miss(tmp_path):
    (module := tmp_path / "kernel.py").write_text("one")
    status = module.stat()
    cache(loaded=[(str(module), 3, status.st_mtime_ns, status.st_ctime_ns)]).put(VALUE, "other")
    assert get() == VALUE
    module.write_text("three")
    assert get() is None


def test_what_was_discarded_is_not_read_again():
    cache().discard()
    assert get() is None


def test_no_other_user_can_read_it(tmp_path):
    (tmp_path / "plain").chmod(0o755)
    cache()
    paths = [tmp_path / "plain", *(tmp_path / "plain").glob("*/*")]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace("[4,5]", "[4,6]")])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    (entry,) = (path for path in (tmp_path / "plain").glob("*/*") if "[4,5]" in path.read_text())
    entry.write_text(damage(entry.read_text()))
    assert get() is None


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path / "file"))
    cache().put(VALUE, REQUEST)
    assert get() is None


def test_a_changed_file_that_an_option_names_is_a_miss(tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("one")
    os.utime(template, (0, 0))
    setup = replace(SETUP, options={"nested": {"template": str(template)}, "download_dir": str(tmp_path)})
    cache(setup).put(VALUE, REQUEST)
    assert get(setup) == VALUE
    template.write_text("two")
    assert get(setup) is None


def test_a_changed_file_that_a_variable_or_a_case_names_is_a_miss(tmp_path, monkeypatch):
    (grammar := tmp_path / "grammar").write_text("one")
    waves = [[replace(REQUEST, options={"grammar": str(grammar)})]]
    monkeypatch.setenv("KERNEL_CONFIG", str(grammar))
    cache().put(VALUE, REQUEST)
    keys = cache().wave_keys("outputs", waves)
    grammar.write_text("three")
    assert (get(), cache().wave_keys("outputs", waves) == keys) == (None, False)
