"""Three public reports in which the speed-up was gone and no text was wrong, rebuilt small on real vLLM."""

import json
import subprocess
from pathlib import Path

import pytest

from specparity.backends import Setup
from specparity.cases.tiny.store import ModelStore
from specparity.options import DEFAULT_MODEL
from support import commands

pytestmark = [pytest.mark.vllm, pytest.mark.long]

SUPPORT = Path(commands.__file__).parent


def command(*arguments):
    """The exit status and the JSON. What a user would read goes to the test's output."""
    done = commands.specparity(*arguments, "--json")
    print(done.stderr)
    return done.returncode, json.loads(done.stdout)


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def outcomes(report):
    return {row["temperature"]: row["outcome"] for row in report["comparisons"]}


@pytest.fixture(scope="module")
def on_vllm(vllm_python):
    return lambda name, *arguments: command(name, "--backend", "vllm", "--python", vllm_python, *arguments)


@pytest.fixture(scope="module")
def models(shared_folder, vllm_python):
    return ModelStore(shared_folder / "cache" / "models", Setup(backend="vllm", model="", python=vllm_python))


@pytest.fixture(scope="module")
def spoil(vllm_python, tmp_path_factory):
    def spoil(how, *sources):
        out = tmp_path_factory.mktemp(how) / "spoilt"
        subprocess.run([vllm_python, SUPPORT / "spoilt_checkpoints.py", how, *sources, out], check=True)
        return out

    return spoil


@pytest.mark.xdist_group("public-mtp")
class TestMtpHeadThatQuantisationZeroed:
    """On a trained model, since a tiny model's drafter is never called dead."""

    OPTIONS = ("--spec", "mtp:k=2", "--suite", "smoke", "--max-tokens", 24)

    @pytest.fixture
    def original(self, models):
        return models.resolve(f"mtp:{DEFAULT_MODEL}")

    def test_the_run_fails_on_identical_outputs_and_names_the_cause(self, on_vllm, spoil, original):
        status, report = on_vllm("run", "--model", spoil("zero_mtp", original), *self.OPTIONS)
        assert {result["verdict"] for result in report["results"]} == {"identical"}
        assert (status, kinds(report), report["specs"][0]["accepted"]) == (1, ["acceptance"], 0)
        assert "The drafter is dead" in report["findings"][0]["message"]
        assert "Doctor: Every value of" in report["findings"][0]["message"]

    def test_the_original_passes(self, on_vllm, original):
        status, report = on_vllm("run", "--model", original, *self.OPTIONS)
        assert (status, kinds(report)) == (0, [])
        assert command("doctor", "--model", original)[0] == 0


@pytest.mark.xdist_group("public-runners")
class TestRunnersThatDifferOnlyWhenSampling:
    @pytest.fixture
    def compare(self, on_vllm, tiny_llama):
        # Our crude EAGLE-3 head is accepted so seldom that it would take several times the tokens.
        setup = ["--model", tiny_llama, "--spec", f"draft:model={tiny_llama},k=2"]
        setup += ["--engine", "worker_extension_cls=planted_runner.Extension"]
        setup += ["--env", f"PYTHONPATH={SUPPORT / 'planted_vllm'}"]
        # How many rounds it would play by itself depends on the machine's speed.
        setup += ["--suite", "smoke", "--repeats", 20]
        return lambda runner: on_vllm("compare", *setup, "--against", f"env.PLANTED_RUNNER={runner}")

    def test_the_wasteful_runner_fails_only_above_temperature_0(self, compare):
        status, report = compare("wasteful")
        assert outcomes(report) == {0: "pass", 1: "fail"}
        assert (status, kinds(report)) == (1, ["acceptance_regression"])
        assert "At temperature 0 the setups agree" in report["findings"][0]["message"]

    def test_the_fixed_runner_passes(self, compare):
        status, report = compare("fixed")
        assert (status, outcomes(report)) == (0, {0: "pass", 1: "pass"})


@pytest.mark.xdist_group("public-rotation")
class TestEagle3HeadOnARotatedTarget:
    @pytest.fixture
    def compare(self, on_vllm, spoil, models, tiny_llama):
        folder = spoil("rotate", tiny_llama, models.head(tiny_llama, "public cases", "eagle3", k=4))
        setup = ["--model", tiny_llama, "--spec", f"eagle3:model={folder / 'head'}", "--temperature", 0]
        setup += ["--suite", "all", "--against", f"model={folder / 'target'}"]
        return lambda head: on_vllm("compare", *setup, "--against", f"spec=eagle3:model={folder / head}")

    def test_the_unrotated_head_fails_and_the_rotation_is_named(self, compare):
        status, report = compare("head")
        assert (status, kinds(report)) == (1, ["acceptance_regression"])
        assert "rotate the head to match" in report["findings"][0]["message"]

    def test_a_head_that_was_rotated_to_match_passes(self, compare):
        status, report = compare("rotated-head")
        [row] = report["comparisons"]
        assert (status, row["difference"]) == (0, pytest.approx(0, abs=0.005))
