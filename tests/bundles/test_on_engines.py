"""Bundles of real faults, after a move, and with the original models gone."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import specparity
from specparity.bundles.loading import load_bundle
from specparity.bundles.replaying import replay_bundle
from specparity.bundles.writing import write_bundles
from support.bundles import bundle_of, edit_manifest, run_script
from support.commands import PLANTED, python_of
from support.commands import specparity as command
from support.known_bugs import RECORDS, run_arguments
from support.vllm_faults import OPTIONS, PlantedFaults, case

pytestmark = pytest.mark.engine
QUICK = "dynamic-rope-boundary"


def older_python():
    if "SPECPARITY_TEST_ENGINES" not in os.environ:
        pytest.skip("older releases are installed by tox: python dev.py test")
    return python_of(Path(os.environ["SPECPARITY_TEST_ENGINES"], "engine-4.57"))


def moved_bundle(name, folder, python=None, **changes):
    arguments = run_arguments(RECORDS[name], folder / "models") | changes
    bundle = bundle_of(specparity.run(**arguments, python=python), folder / "out")
    shutil.rmtree(folder / "models")
    return bundle.rename(folder / "moved here")


@pytest.mark.long
def test_the_script_and_a_replay_show_a_known_bug(tmp_path):
    bundle = moved_bundle(QUICK, tmp_path)
    done = run_script(bundle)
    assert done.returncode == 1
    assert f"speculative: {RECORDS[QUICK]['speculative']}" in done.stdout

    # As if another release had pinned an option, and had had another tokenizer.
    ids = RECORDS[QUICK]["case"]["prompt_ids"]
    edit_manifest(bundle, None, prompt_ids={"case-1": ids}, pinned=["since_removed"])
    edit_manifest(bundle, "setup", options={"since_removed": False})
    (bundle / "cases.jsonl").write_text(json.dumps({"id": "case-1", "prompt": "other", "max_tokens": 4}))
    report = replay_bundle(load_bundle(shutil.make_archive(bundle, "zip", bundle)))
    assert (report.exit_code, list(report.results[0].speculative.token_ids)) == (
        1,
        RECORDS[QUICK]["speculative"],
    )

    # Short of the boundary, the same case is right.
    edit_manifest(bundle, None, prompt_ids={"case-1": ids[:2]})
    edit_manifest(bundle, "setup", options={})
    assert replay_bundle(load_bundle(bundle)).exit_code == 0


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record["transformers"]])
def test_each_known_bug_s_script(name, tmp_path):
    record = RECORDS[name]
    python = older_python() if "4.57.6" in record["transformers"] else None
    done = run_script(moved_bundle(name, tmp_path, python), python)
    assert done.returncode == 1, done.stdout


@pytest.mark.long
def test_a_fixed_bug_is_seen_to_be_fixed(tmp_path):
    bundle = moved_bundle("max-tokens-overrun", tmp_path, older_python())
    assert run_script(bundle).returncode == 0
    done = command("replay", bundle, "--python", older_python(), "--python", sys.executable, "--json")
    assert done.returncode == 1
    assert [replay["outcome"] for replay in json.loads(done.stdout)["replays"]] == ["fail", "pass"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("length", "fields", "kind"),
    [
        (2, {}, "crash"),
        (3, {}, "hang"),
        (7, {}, "truncated"),
        (10, {"options": {"repetition_penalty": 5.0}}, "wrong_token"),
        (11, {"stream": True}, "bad_response"),
    ],
)
def test_each_planted_fault_s_script(length, fields, kind, tiny_llama, tmp_path):
    request = {"prompt_ids": list(range(70, 70 + length)), "max_tokens": 40, "ignore_eos": True, **fields}
    report = specparity.run(
        model=tiny_llama, specs=["draft:error_rate=0.3"], cases=[request], env=PLANTED, timeout=10
    )
    assert report.findings[0].kind == kind
    done = run_script(bundle_of(report, tmp_path))
    assert done.returncode == 1, done.stdout


@pytest.mark.vllm
@pytest.mark.long
@pytest.mark.parametrize("launch", [False, True])
def test_a_fault_in_vllm(launch, tmp_path):
    python = os.environ.get("SPECPARITY_TEST_VLLM") or pytest.skip("needs SPECPARITY_TEST_VLLM")
    planted = PlantedFaults(tmp_path)
    how = {"launch": "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --max-model-len 512"} if launch else {}
    cases = [{"id": "before", "prompt": "Hello", "max_tokens": 4}, case("wrong_accept", wave=1)]
    report = specparity.run(
        backend="vllm", python=python, specs=["ngram"], cases=cases, env=planted.env, engine=OPTIONS, **how
    )
    (finding,) = write_bundles(report, tmp_path / "out").findings
    done = run_script(finding.bundle, python, PLANTED_FAULTS=planted.env["PLANTED_FAULTS"])
    assert done.returncode == 1, done.stdout
    assert f"Token {planted.position('wrong_accept')} scores" in done.stdout
