"""The mlx backend. Its known bugs are tested with the others."""

import os
from pathlib import Path

import pytest

import specparity
from specparity.backends import Counters
from specparity.backends.mlx.adapter import steps_of
from specparity.bundles.writing import write_bundles
from support.bundles import run_script
from support.commands import python_of
from support.commands import specparity as command

CASE = {"id": "it", "prompt": "1, 2, 3, 4,", "max_tokens": 16, "ignore_eos": True}


def python(release):
    if "SPECPARITY_TEST_MLX" not in os.environ:
        pytest.skip("needs SPECPARITY_TEST_MLX, which `python dev.py test -m mlx` sets")
    return str(python_of(Path(os.environ["SPECPARITY_TEST_MLX"], f"mlx-{release}")))


def test_steps_are_told_from_which_tokens_were_drafted():
    steps = steps_of([True, True, False, False, True, False, True], k=2, budget=7)
    assert steps == ((2, 2), (2, 0), (2, 1), (1, 1))
    assert Counters.of_steps(steps) == Counters(
        drafted=7, accepted=4, drafts=4, rejections=2, accepted_per_position=(3, 1)
    )


@pytest.mark.mlx
@pytest.mark.parametrize("release", ["0.30.4", "0.32.2"])
def test_the_adapter_conforms(release):
    done = command(
        "backends", "--check", "--backend", "mlx", "--model", "tiny:llama", "--python", python(release)
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.mlx
def test_a_target_whose_cache_cannot_be_trimmed_is_refused():
    report = specparity.run(backend="mlx", model="tiny:qwen3_next", python=python("0.32.2"), cases=[CASE])
    assert [(r.verdict, "trimmable" in r.message) for r in report.results] == [("refused", True)]


@pytest.mark.mlx
def test_the_bundles_script_shows_the_bug_without_specparity(tmp_path):
    report = specparity.run(backend="mlx", model="tiny:qwen3_next", python=python("0.30.4"), cases=[CASE])
    (finding,) = write_bundles(report, tmp_path).findings
    done = run_script(finding.bundle, python("0.30.4"))
    assert (finding.kind, done.returncode, "nats below" in done.stdout) == ("wrong_token", 1, True), (
        done.stdout
    )
