"""Planted faults against the default run, on a tiny model. The CLI's snapshots have the quick form."""

import json

import pytest

from specparity.backends.reference.faults.catalogue import FAULTS
from support.commands import specparity

pytestmark = pytest.mark.engine

CAUGHT_AS = {
    "position-after-rejection": "wrong_token",
    "lenient-by-a-tenth": None,
    "stop-id-at-block-end": "overrun",
    "caches-swapped": "wrong_token",
    "drafter-stuck-after-one": "lower acceptance",
    "window-ignored": "wrong_token",
}


def selftest(faults, *options):
    done = specparity("selftest", "--json", *(f"--fault={name}" for name in faults), *options)
    return done, json.loads(done.stdout)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_is_caught_and_a_control_is_not(dtype):
    done, document = selftest([*CAUGHT_AS, "control-last-bit"], "--dtype", dtype)
    assert (done.returncode, document["dtype"]) == (0, dtype)
    for fault in document["faults"]:
        assert CAUGHT_AS[fault["fault"]] in (None, *fault["caught_as"])
        assert fault["tokens"] > 0
        assert fault["right_family"] is not False
        assert fault["named_stage"] in (None, fault["stage"])
        assert fault["located"] == fault["failing"] or dtype != "float32"
    assert [run["false_alarms"] for run in document["clean"]] == [[]]
    assert "5 of 5 faults caught by the default run, 1 of 1 poor drafters" in done.stderr


def test_a_misspelt_fault_is_named():
    done, document = selftest(["no-rolback"])
    assert done.returncode == 2
    assert "Did you mean 'no-rollback'?" in document["error"]


@pytest.mark.long
def test_the_default_run_catches_nineteen_faults_in_twenty_with_no_false_alarm():
    _, document = selftest([])
    faults = [fault for fault in document["faults"] if fault["family"] != "drafter"]
    missed = [fault["fault"] for fault in faults if not fault["caught_as"]]
    assert len(missed) <= len(faults) / 20, missed
    stages = [fault["named_stage"] == fault["stage"] for fault in faults if fault["named_stage"]]
    assert stages.count(True) >= 0.85 * len(faults)
    assert stages.count(False) <= 0.05 * len(faults)
    assert len(document["faults"]) == sum(bool(fault.family) for fault in FAULTS.values())
    assert not any(run["false_alarms"] for run in document["clean"])
