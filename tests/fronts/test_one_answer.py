"""One engine gets one answer, whichever front asks."""

import json
import shutil
import subprocess
import sys

import pytest

import specparity
from specparity.bundles.loading import load_bundle
from specparity.bundles.replaying import replay_bundle
from support import commands

pytestmark = pytest.mark.engine
#: Each needs another of the judge's checks. The control beside it is correct, but not bit for bit.
FAULTS = [
    pytest.param("no-rollback", "control-unbatched", "float32", "smoke", marks=pytest.mark.long),
    pytest.param("lenient-by-a-tenth", "control-last-bit", "bfloat16", "smoke"),
    pytest.param("budget-at-block-end", "control-changing-k", "float32", "smoke", marks=pytest.mark.long),
    pytest.param("silently-greedy", "control-other-chunks", "float32", "sampling", marks=pytest.mark.long),
]


def answers(fault, dtype, suite, folder):
    """Each front's exit status, and a bundle if there is one."""
    spec = f"draft:fault={fault}"
    setup = {"backend": "reference", "model": "tiny:llama", "dtype": dtype}
    folder.mkdir()
    (folder / "conftest.py").write_text('pytest_plugins = ["specparity.pytest_plugin"]')
    (folder / "gate.toml").write_text(
        f"version = 1\n[engines.reference]\nmodels = 'tiny:llama'\nspecs = '{spec}'\n"
        f"dtypes = '{dtype}'\nsuites = '{suite}'\n"
    )
    flags = [f"--{name}={value}" for name, value in (setup | {"spec": spec, "suite": suite}).items()]
    under_pytest = subprocess.run(
        [sys.executable, "-m", "pytest", *flags],
        cwd=folder,
        capture_output=True,
    )
    ran = specparity.run(**setup, specs=[spec], suites=[suite], out=folder / "out")
    cases = [result.case for result in ran.results]
    statuses = {
        "run": ran.exit_code,
        "pytest": under_pytest.returncode,
        "fuzz": specparity.fuzz(
            **setup, specs=[spec], seed=1, budget=1 if suite == "smoke" else 120, cache=False
        ).exit_code,
        "shrink": specparity.shrink(**setup, specs=[spec], cases=cases, budget=1).exit_code,
        "gate": commands.specparity("gate", "gate.toml", cwd=folder).returncode,
    }
    return statuses, next((finding.bundle for finding in ran.findings), None)


@pytest.mark.parametrize(("fault", "control", "dtype", "suite"), FAULTS)
def test_every_front_fails_a_fault_and_passes_a_control(fault, control, dtype, suite, tmp_path):
    faulty, bundle = answers(fault, dtype, suite, tmp_path / "fault")
    faulty["replay"] = replay_bundle(load_bundle(bundle), trust=True).exit_code
    assert faulty == dict.fromkeys(faulty, 1)

    healthy, _ = answers(control, dtype, suite, tmp_path / "control")
    manifest = shutil.copytree(bundle, tmp_path / "mended") / "manifest.json"
    content = json.loads(manifest.read_text())
    content["spec"]["options"]["fault"] = control
    manifest.write_text(json.dumps(content))
    healthy["replay"] = replay_bundle(load_bundle(manifest.parent), trust=True).exit_code
    assert healthy == dict.fromkeys(healthy, 0)
