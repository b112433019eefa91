"""Whole runs through the real worker, on the stand-in and on its server."""

import pytest

import specparity
from specparity.backends import Setup, Spec
from specparity.backends.conformance import check_conformance
from support.sglang_server import STAND_IN
from support.stand_in_bundles import script_status

pytestmark = pytest.mark.engine

ENV = {"PYTHONPATH": STAND_IN}
NGRAM = {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 5}
CASE = {
    "id": "case",
    "prompt": "one two three four " * 12,
    "max_tokens": 24,
    "ignore_eos": True,
    "stream": True,
}


@pytest.mark.long
@pytest.mark.parametrize("release", ["0.5.9", "1.0.1"])
def test_the_adapter_conforms(tiny_llama, release):
    setup = Setup(backend="sglang", model=tiny_llama, env=ENV | {"STAND_IN_RELEASE": release})
    assert check_conformance(setup, Spec(method="ngram")) == []


def test_it_conforms_on_servers(serve):
    setup = Setup(backend="sglang", model="", plain_url=serve(), spec_url=serve(**NGRAM))
    assert check_conformance(setup, Spec(method="server")) == []


@pytest.mark.long
def test_a_healthy_engine_passes_with_drafts_accepted_and_rejected():
    report = specparity.run(
        backend="sglang",
        model="tiny:llama",
        dtype="float32",
        env=ENV,
        specs=["ngram", "draft"],
        suites=["smoke"],
    )
    assert report.exit_code == 0
    assert [0 < spec.accepted < spec.drafted for spec in report.specs] == [True, True]


@pytest.mark.long
def test_a_fault_is_caught_and_its_script_fails_until_it_is_gone(monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_FAULT", "positions-clamped")
    arguments = {"model": "tiny:llama", "dtype": "float32", "env": ENV, "cases": [CASE], "cache": False}
    report = specparity.run(backend="sglang", **arguments)
    assert [result.verdict for result in report.results] == ["wrong_token"]
    assert script_status(report, tmp_path / "faulty") == 1
    monkeypatch.delenv("STAND_IN_FAULT")
    assert script_status(report, tmp_path / "mended") == 0


@pytest.mark.parametrize("plain", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_faulty_server_is_caught_with_or_without_a_plain_one(serve, monkeypatch, tmp_path, plain):
    monkeypatch.setenv("STAND_IN_FAULT", "no-rollback")
    urls = {"plain_url": serve() if plain else None, "spec_url": serve(**NGRAM)}
    report = specparity.run(backend="sglang", cases=[CASE], **urls)
    assert [result.verdict for result in report.results] == ["wrong_token"]
    assert script_status(report, tmp_path) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("plain", "message"), [(NGRAM, "swapped"), ({"kv_cache_dtype": "fp8_e4m3"}, "kv_cache_dtype is fp8_e4m3")]
)
def test_servers_that_are_no_twins_are_not_compared(serve, plain, message):
    with pytest.raises(specparity.UsageError, match=message):
        specparity.run(backend="sglang", plain_url=serve(**plain), spec_url=serve(**NGRAM))


@pytest.mark.long
def test_a_server_that_does_not_speculate_never_passes(serve, monkeypatch):
    monkeypatch.setenv("STAND_IN_RELEASE", "0.5.9")
    report = specparity.run(backend="sglang", plain_url=serve(), spec_url=serve(), cases=[CASE])
    assert (report.exit_code, report.results[0].verdict) == (3, "refused")


@pytest.mark.long
def test_a_missing_engine_is_named(tiny_llama):
    with pytest.raises(specparity.UsageError, match="has no sglang"):
        specparity.run(backend="sglang", model=tiny_llama)
