import json
import shutil
import zipfile
from pathlib import Path

import pytest

from specparity import UsageError
from specparity.backends import Spec
from specparity.bundles import unpacking
from specparity.bundles.loading import load_bundle
from specparity.bundles.replaying import replay_bundle
from support.bundles import edit_manifest

#: Written by release 0.1.0. Never write it again: it shows that later releases open its schema.
STORED = Path(__file__).parent / "schema_1"


@pytest.fixture
def bundle(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "bundle"))


def add_model(bundle, **files):
    (bundle / "model").mkdir()
    for name, content in {"config.json": {}, "model.safetensors": "", **files}.items():
        (bundle / "model" / name).write_text(json.dumps(content))
    edit_manifest(bundle, "setup", model="./model")


def test_a_bundle_of_schema_1_opens():
    bundle = load_bundle(STORED)
    assert (bundle.kind, bundle.needs_trust, bundle._spec) == ("overrun", (), Spec(method="ngram"))
    assert [(case.id, case.prompt, case.max_tokens) for case in bundle.cases] == [("it", "ab ab ab", 4)]


def test_the_home_mark_in_the_cases_of_an_earlier_release_is_the_reader_s_folder():
    beside, failing = load_bundle(STORED.with_name("schema_1_home")).cases
    assert (beside.prompt, failing.prompt) == ("hello", f"Read {Path.home()}/notes")
    assert list(failing.stop) == [str(Path.home())]


def test_an_earlier_release_s_bundle_of_a_whole_spec_opens():
    bundle = load_bundle(STORED.with_name("schema_1_acceptance"))
    assert (bundle.kind, len(bundle.cases), bundle._manifest.min_acceptance) == ("acceptance", 12, 0.5)


@pytest.mark.parametrize("inside", ["bundle", "."])
def test_a_zip_of_the_folder_or_of_its_contents_opens(inside, bundle, tmp_path_factory):
    root = bundle.parent if inside == "bundle" else bundle
    archive = shutil.make_archive(tmp_path_factory.mktemp("zip") / "b", "zip", root, inside)
    assert load_bundle(archive).cases == load_bundle(bundle).cases


@pytest.mark.parametrize("name", ["../out", "/out", "a\\..\\..\\out", "C:/out", "a/C:out", "a/.. /out"])
def test_a_zip_stays_in_its_folder(name, tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(UsageError, match="outside its folder"):
        load_bundle(tmp_path / "b.zip")


@pytest.mark.parametrize(
    ("limit", "message"), [("MOST_BUNDLE_FILES", "entries"), ("MOST_BUNDLE_BYTES", "unpacks to more")]
)
def test_a_zip_has_limits(limit, message, bundle, monkeypatch):
    monkeypatch.setattr(unpacking, limit, 2)
    with pytest.raises(UsageError, match=message):
        load_bundle(shutil.make_archive(bundle, "zip", bundle))


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        (None, {"schema": 2}, "Upgrade specparity"),
        (None, {"setup": []}, r"got `array` - at `\$.setup`"),
        ("setup", {"env": {"A": 1}}, r"at `\$.setup.env"),
        ("setup", {"timeout": -1}, "above 0"),
        (None, {"tries": 10**9}, "<= 1000"),
        ("spec", {"k": 0}, "whole number"),
        ("finding", {"cases": ["other"]}, "lacks the failing case"),
        ("setup", {"model": "./model"}, "is missing"),
    ],
)
def test_a_damaged_manifest_is_named(section, values, message, bundle):
    edit_manifest(bundle, section, **values)
    with pytest.raises(UsageError, match=message):
        load_bundle(bundle)


def test_what_is_no_bundle_is_said_to_be_none(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "second")
    (tmp_path / "empty").mkdir()
    wrong = {"gone": "There is no", "empty": "not a bundle", "bundle/issue.md": "as a zip", ".": "several"}
    for name, message in wrong.items():
        with pytest.raises(UsageError, match=message):
            load_bundle(tmp_path / name)


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("setup", {"env": {"LD_PRELOAD": "/lib/x.so"}}),
        ("setup", {"options": {"trust_remote_code": True}}),
        ("setup", {"options": {"worker_extension_cls": "Thing"}}),
        ("setup", {"options": {"new_option": {"inner": ["some.module:Thing"]}}}),
        ("setup", {"options": {"attn_implementation": "someone/kernels"}}),
        ("setup", {"serve_arguments": []}),
        ("setup", {"spec_url": "http://127.0.0.1:1"}),
        ("spec", {"method": "custom_class", "model": "thing"}),
        ("spec", {"model": "some.module.Thing"}),
        ("spec", {"options": {"custom_generate": "thing"}}),
    ],
)
def test_a_setting_that_could_run_code_needs_trust(section, values, bundle):
    edit_manifest(bundle, section, **values)
    with pytest.raises(UsageError, match="give --trust"):
        replay_bundle(load_bundle(bundle))


def test_ordinary_settings_need_none_and_an_interpreter_is_ignored(bundle, monkeypatch):
    monkeypatch.setenv("ALREADY", "so")
    options = {"attn_implementation": "eager", "max_model_len": 64, "enforce_eager": True}
    edit_manifest(bundle, "setup", options=options, env={"ALREADY": "so"}, python=str(bundle / "repro.py"))
    loaded = load_bundle(bundle)
    assert (loaded.needs_trust, loaded._setup.python) == ((), None)


def test_a_request_or_a_config_that_names_code_needs_trust(bundle):
    case = {"id": "it", "prompt": "a", "options": {"logits_processors": ["x.Y"], "bad_words": ["a.b"]}}
    (bundle / "cases.jsonl").write_text(json.dumps(case))
    add_model(bundle, **{"config.json": {"auto_map": {"AutoConfig": "x.Y"}}})
    assert load_bundle(bundle).needs_trust == (
        'request option logits_processors: ["x.Y"]',
        'model/config.json auto_map: {"AutoConfig": "x.Y"}',
    )


@pytest.mark.parametrize("values", [{"env": {"PYTHONPATH": "/lib:BUNDLE"}}, {"model": "BUNDLE/other"}])
@pytest.mark.parametrize("zipped", [False, True])
def test_no_trust_lets_a_setting_point_into_the_bundle(values, zipped, bundle):
    path = f"{bundle}.zip" if zipped else str(bundle)
    edit_manifest(bundle, "setup", **json.loads(json.dumps(values).replace("BUNDLE", path)))
    shutil.make_archive(bundle, "zip", bundle)
    with pytest.raises(UsageError, match="points into the bundle"):
        load_bundle(path)


def test_pickles_are_refused(bundle):
    add_model(bundle, **{"model.safetensors.index.json": {"weight_map": {"w": "vocab.txt"}}})
    with pytest.raises(UsageError, match="only safetensors"):
        load_bundle(bundle)
    (bundle / "model" / "model.safetensors").rename(bundle / "model" / "pytorch_model.bin")
    with pytest.raises(UsageError, match="no pickles"):
        load_bundle(bundle)


def test_a_replay_does_not_run_among_the_bundle_s_code(bundle, monkeypatch):
    monkeypatch.chdir(bundle)
    assert load_bundle(".").kind == "overrun"
    (bundle / "json.py").touch()
    with pytest.raises(UsageError, match="from outside"):
        load_bundle(".")
