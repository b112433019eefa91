"""Past a limit, a refusal names it and the way out."""

import gzip
import json
import os
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from specparity.backends import UsageError
from specparity.bundles.loading import load_bundle
from specparity.bundles.unpacking import unpacked
from specparity.cases import limits
from specparity.cases.files import load_cases, located
from specparity.diffing.saved_output import read_saved
from specparity.doctor.report import examine
from specparity.gate.baseline import load_baseline
from specparity.gate.gate_file import load_gate
from specparity.launch import read_launch
from specparity.logs.reading import read_runs
from specparity.specs import parse_spec
from support.documents import run_document

BUNDLE = Path(__file__).parents[1] / "bundles" / "schema_1"
GATE = "version = 1\n[engines.transformers]\n"
READERS = {
    "cases": load_cases,
    "output": read_saved,
    "baseline": lambda name: load_baseline(Path(name)),
    "gate": load_gate,
    "launch": lambda name: read_launch(name, {}),
    "config": lambda name: read_launch(f"vllm serve m --config {name}", {}),
    "doctor": lambda name: examine(".", {}, {}),
    "bundle": load_bundle,
    "log": read_runs,
    "spec": lambda name: parse_spec(Path(name).read_text()),
}
needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def nested(levels):
    return "[" * levels + "]" * levels


def aliases(form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.format(n)}\n" for n in range(40))


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
@pytest.mark.parametrize(
    ("reader", "size", "said"),
    [
        ("cases", limits.CASE_FILE.size, "1 GiB, which is the limit for a case file. Use a part"),
        ("output", limits.SAVED_OUTPUT.size, "1 GiB, which is the limit for a saved output"),
        ("baseline", limits.BASELINE.size, "4 GiB, which is the limit for a baseline"),
        ("gate", limits.GATE_FILE.size, "1 MiB, which is the limit for a gate file"),
        ("launch", limits.LAUNCH_FILE.size, "1 MiB, which is the limit for a launch script"),
        ("config", limits.LAUNCH_FILE.size, "1 MiB, which is the limit for a launch script"),
        ("doctor", limits.CHECKPOINT_FILE.size, "256 MiB, which is the limit for a config"),
        ("bundle", limits.MOST_BUNDLE_BYTES, "limit of 200 MB"),
    ],
)
def test_a_file_that_is_too_large(reader, size, said):
    with Path("config.json").open("wb") as file:
        file.truncate(size + 1)
    with pytest.raises(UsageError, match=said):
        READERS[reader]("config.json")


def test_the_size_that_counts_is_the_unzipped_one():
    text = GATE.ljust(limits.GATE_FILE.size, "#")
    Path("g.gz").write_bytes(gzip.compress(text.encode()))
    assert len(load_gate("g.gz").cells) == 1
    Path("g.gz").write_bytes(gzip.compress(text.encode() + b"#"))
    with pytest.raises(UsageError, match="1 MiB"):
        load_gate("g.gz")


DEEP, HUGE = "limit is 100 levels", "limit is 64 bits"
PAST_A_LIMIT = [
    ("cases", "c.json", nested(5000), DEEP),
    ("cases", "c.json", f'{{"prompt": "a", "options": {{"a": {nested(101)}}}}}', "more than 100 levels"),
    ("cases", "c.json", f'{{"prompt": "a", "seed": {2**64}}}', HUGE),
    ("cases", "c.yaml", "- " * 2000, DEEP),
    ("cases", "c.yaml", "#" * limits.YAML_CASE_FILE.size + "\n", "32 MiB.*Convert it to JSON Lines"),
    ("gate", "g.toml", f"{GATE}options.a = {nested(101)}", DEEP),
    ("gate", "g.toml", f"{GATE}options.a = {nested(5000)}", DEEP),
    ("gate", "g.toml", f"{GATE}options{'.a' * 400_000} = 1", DEEP),
    ("gate", "g.toml", f"{GATE}max_tokens = {'9' * 5000}", HUGE),
    ("gate", "g.toml", f"{GATE}strict = 0x{'f' * 5000}", HUGE),
    (
        "gate",
        "g.toml",
        f"{GATE}models = {[f'm{n}' for n in range(500)]}\nspecs = {[f'ngram:k={k}' for k in range(1, 102)]}",
        "50,500 combinations, and the limit is 50,000",
    ),
    ("baseline", "r.json", nested(50_000), DEEP),
    ("spec", "s", f"ngram:a={nested(102)}", DEEP),
    ("spec", "s", f'{{"a": {nested(5000)}}}', DEEP),
    ("spec", "s", f"ngram:k={2**64}", HUGE),
    ("launch", "s.sh", "echo " + "$(" * 2000, "nests too deeply"),
    ("launch", "s.sh", "f() { :; :; :; :; :; :; :; :; :; }\n" + "f\n" * 2000, "limit is 20,000 steps"),
    ("config", "c.yaml", aliases("[*a{0}, *a{0}]"), "limit of 1,000,000 values"),
    ("config", "c.yaml", aliases("{{<<: [*a{0}, *a{0}]}}"), "limit of 1,000,000 values"),
    ("config", "c.yaml", "a: &a [*a]", DEEP),
]


@pytest.mark.parametrize(
    ("reader", "name", "text", "said"), PAST_A_LIMIT, ids=[f"{row[0]}-{row[3]}" for row in PAST_A_LIMIT]
)
def test_contents_that_are_past_a_limit(reader, name, text, said):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=said):
        READERS[reader](name)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("c.txt", lambda count: "a\n" * count),
        ("c.csv", lambda count: "prompt\n" + "a\n" * count),
        ("c.jsonl", lambda count: '"a"\n' * count),
        ("c.json", lambda count: json.dumps({"cases": ["a"] * count})),
        ("c.yaml", lambda count: "- a\n" * count),
    ],
)
def test_the_number_of_cases(name, write, monkeypatch):
    monkeypatch.setattr(located, "MOST_CASES", 3)
    Path(name).write_text(write(3))
    assert len(load_cases(name)) == 3
    Path(name).write_text(write(4))
    with pytest.raises(UsageError, match="limit is 3 cases in a file"):
        load_cases(name)


def test_a_baseline_keeps_the_counts_of_its_results():
    document = run_document("same")
    result = document["results"][0]
    result["speculative"] |= {"drafted": 7, "accepted": 5}
    Path("r.json").write_text(json.dumps(document))
    (cell,) = load_baseline(Path("r.json"))
    (kept,) = cell.specs["ngram"].results
    assert (kept.case, kept.speculative.drafted, kept.speculative.accepted) == ("same", 7, 5)
    assert kept.speculative.token_ids is kept.plain.token_ids is None


@pytest.mark.parametrize("reader", ["cases", "output", "gate", "launch", "log"])
def test_a_folder_is_not_a_file(reader):
    with pytest.raises(UsageError, match="This is a folder"):
        READERS[reader](".")


@needs_pipes
def test_a_pipe_is_refused_where_it_would_be_waited_on():
    os.mkfifo("pipe")
    Path("g.toml").write_text(GATE + "cases = 'pipe'")
    for read, name in ((load_bundle, "pipe"), (load_gate, "g.toml")):
        with pytest.raises(UsageError, match="is a pipe or a device"):
            read(name)
    shutil.copytree(BUNDLE, "bundle")
    Path("pipe").replace("bundle/cases.jsonl")
    with pytest.raises(UsageError, match="not a plain file"):
        load_bundle("bundle")


@pytest.fixture
def archive():
    return shutil.make_archive("b", "zip", BUNDLE)


def test_a_link_in_a_zip_is_not_followed(archive, tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr(link, str(tmp_path))
    with unpacked(Path(archive)) as folder:
        assert (folder / "link").read_text() == str(tmp_path)
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("link/escaped", "x")
    with pytest.raises(UsageError, match="cannot be read as a zip"):
        load_bundle(archive)
    assert not (tmp_path / "escaped").exists()


def test_a_zip_that_understates_its_size_is_not_unpacked(archive):
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("bomb", bytes(2**20))
        opened.getinfo("bomb").file_size = 10
    with pytest.raises(UsageError, match="Bad CRC"):
        load_bundle(archive)


def test_a_zip_of_very_deep_folders(archive):
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("a/" * 900 + "b", "x")
    with pytest.raises(UsageError, match="limit of 100 levels"):
        load_bundle(archive)
