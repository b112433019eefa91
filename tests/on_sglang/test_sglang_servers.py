"""SGLang's own server: launched from a user's line, and already running."""

from dataclasses import replace

import psutil
import pytest

import specparity
from specparity.backends import Request, Setup, Spec
from specparity.backends.conformance import check_conformance
from specparity.backends.engine import Engine
from support.bundles import run_script
from support.real_sglang import serving

pytestmark = [pytest.mark.sglang, pytest.mark.xdist_group("sglang_servers")]

NGRAM = ("--speculative-algorithm", "NGRAM", "--speculative-num-draft-tokens", "5")


@pytest.fixture(scope="module")
def urls(tiny_llama):
    with serving(tiny_llama) as plain, serving(tiny_llama, *NGRAM) as speculative:
        yield {"plain_url": plain, "spec_url": speculative}


def test_a_line_is_launched_with_a_flag_that_only_the_server_has(python, tiny_llama):
    line = f"sglang serve {tiny_llama} --dtype float32 --max-loras-per-batch 4 --port 1 {' '.join(NGRAM)}"
    report = specparity.run(launch=line, python=python, suites=["smoke"])
    assert (report.exit_code, report.setup["engine_version"]) == (0, "1.0.1"), str(report)
    assert report.specs[0].accepted


def test_a_flag_that_the_server_lacks_is_named(python, tiny_llama):
    line = f"python -m sglang.launch_server --model {tiny_llama} --no-such-flag {' '.join(NGRAM)}"
    with pytest.raises(specparity.UsageError, match="unrecognized arguments: --no-such-flag"):
        specparity.run(launch=line, python=python, suites=["smoke"])


def test_a_launched_server_shows_no_key_and_its_death_is_a_crash(setup):
    with Engine(replace(setup, serve_arguments=())) as engine:
        engine.start(None)
        worker = psutil.Process(engine._worker._group.process.pid)
        (server,) = (child for child in worker.children() if "--port" in child.cmdline())
        assert not any(word.startswith("--api-key") for word in server.cmdline())
        server.kill()
        (output,) = engine.generate([Request(prompt_ids=(5, 6), max_tokens=4)])
        assert (output.kind, engine.closed) == ("crash", True)


def test_the_adapter_conforms_on_running_servers(urls):
    assert check_conformance(Setup(backend="sglang", model="", **urls), Spec(method="server")) == []


@pytest.mark.parametrize("backend", ["sglang", "openai"])
def test_smoke_passes_on_running_servers(urls, backend):
    report = specparity.run(backend=backend, **urls, suites=["smoke"], dtype="float32")
    assert {result.verdict for result in report.results} == {"identical"}, str(report)


def test_a_bugs_script_shows_it_on_running_servers(urls, tmp_path):
    report = specparity.run(backend="sglang", **urls, suites=["stops"], out=tmp_path)
    bundles = {finding.known_bug.id: finding.bundle for finding in report.findings}
    assert run_script(bundles["sglang-stop-string-order"]).returncode == 1


def test_swapped_servers_are_not_compared(urls):
    with pytest.raises(specparity.UsageError, match="swapped"):
        specparity.run(backend="sglang", plain_url=urls["spec_url"], spec_url=urls["plain_url"])


def test_a_server_that_does_not_speculate_never_passes(urls):
    report = specparity.run(backend="sglang", spec_url=urls["plain_url"], suites=["smoke"])
    assert (report.exit_code, report.results[0].verdict) == (3, "refused")
