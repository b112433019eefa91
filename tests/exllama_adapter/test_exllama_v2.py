"""ExLlamaV2's stand-in: in this process, and through the real worker."""

import importlib
import os
from dataclasses import replace

import pytest

import specparity
from specparity.backends import RefusedError, Request, Setup, Spec, UsageError
from specparity.backends.conformance import check_conformance
from specparity.backends.exllama.adapter import ExLlamaBackend
from support.commands import CHECKOUT
from support.stand_in_bundles import script_status

pytestmark = pytest.mark.engine

STAND_IN = CHECKOUT / "tests" / "support" / "exllama_stand_in"
ENV = {"PYTHONPATH": os.pathsep.join(map(str, [STAND_IN, CHECKOUT / "tests"]))}
REQUEST = Request(prompt_ids=(10, 11, 12) * 3, max_tokens=12, ignore_eos=True)
NGRAM = Spec(method="ngram")


@pytest.fixture
def generator_module(monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    return importlib.import_module("exllamav2.generator")


@pytest.fixture
def started(generator_module, tiny_llama):
    def start(spec, **options):
        backend = ExLlamaBackend(Setup(backend="exllama", model=tiny_llama, options=options))
        backend.describe()
        if spec is not None:
            backend.check_spec(spec)
        backend.start(spec)
        return backend

    return start


def run(**arguments):
    return specparity.run(backend="exllama", model="tiny:llama", env=ENV, **arguments)


@pytest.mark.parametrize("spare", [0, 4, 9])
def test_the_engines_shortfall_shows_unless_there_are_spare_tokens(started, spare):
    plain, speculative = (started(spec, spare_tokens=spare).generate([REQUEST])[0] for spec in (None, NGRAM))
    assert (len(plain.token_ids), len(speculative.token_ids)) == (12, 12 if spare else 8)
    assert (replace(speculative, counters=None) == plain) == bool(spare)


def test_spare_tokens_hide_no_overrun(started, monkeypatch):
    backend = started(NGRAM, spare_tokens=4)
    monkeypatch.setattr(backend._generator._decoder.frontend, "at_budget", lambda row: len(row.output) >= 20)
    assert len(backend.generate([REQUEST])[0].token_ids) == 20


def test_the_stop_token_is_taken_from_what_was_held_back(started):
    plain = started(None)
    whole = plain.generate([REQUEST])[0].token_ids
    (output,) = plain.generate([replace(REQUEST, stop_token_ids=whole[5:6])])
    assert (output.token_ids, output.finish_reason) == (whole[: whole.index(whole[5]) + 1], "stop")


@pytest.mark.parametrize("options", [{"max_seq_len": 256}, {"cache_size": 256, "max_seq_len": 1024}])
def test_a_job_that_does_not_fit_is_refused_alone(started, options):
    refused, served = started(None, **options).generate([replace(REQUEST, max_tokens=250), REQUEST])
    assert (refused.kind, served.finish_reason) == ("refused", "length")


@pytest.mark.parametrize(
    "options", [{}, {"tensor_parallel": True}, {"gpu_split": [8, 8], "cache_mode": "q4"}]
)
def test_scores_leave_out_the_padding_and_following_applies_the_processors(started, options):
    plain = started(None, **options)
    best, second, *_ = plain.score(REQUEST, [10])[0].top
    bias = {"logit_bias": {str(second.token_id): best.logprob - second.logprob + 0.5}}
    (score,) = plain.follow(replace(REQUEST, options=bias), [best.token_id, 10])
    assert score.regret == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("spec", [Spec(method="mtp"), Spec(method="ngram", k=9)])
def test_what_the_engine_lacks_is_refused(started, spec):
    with pytest.raises(RefusedError):
        started(spec)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (None, {"cache_mod": "Q4"}, "Did you mean 'cache_mode'"),
        (None, {"cache_size": 300}, "multiple of 256"),
        (None, {"gpu_split": "20,24"}, "list of gigabytes"),
        (None, {"spare_tokens": -1}, "whole number from 0"),
        (Spec(method="ngram", options={"max_gram": 2}), {}, "Did you mean 'max_ngram'"),
        (Spec(method="draft"), {}, "needs a model"),
    ],
)
def test_a_mistake_is_named(started, spec, options, message):
    with pytest.raises(UsageError, match=message):
        started(spec, **options)


def test_an_argument_that_a_release_would_swallow_is_named(started, generator_module, monkeypatch):
    monkeypatch.setattr(
        generator_module.ExLlamaV2DynamicJob, "__init__", lambda self, input_ids, **more: None
    )
    with pytest.raises(UsageError, match=r"does not fit ExLlamaV2 0.3.2: .*'stop_conditions'"):
        started(None)


@pytest.mark.parametrize("key", ["token_ids", "eos", "eos_reason", "accepted_draft_tokens"])
def test_a_missing_result_field_is_named(started, monkeypatch, key):
    backend = started(NGRAM)
    iterate = backend._generator.iterate
    without = lambda: [{name: result[name] for name in result.keys() - {key}} for result in iterate()]  # noqa: E731
    monkeypatch.setattr(backend._generator, "iterate", without)
    with pytest.raises(UsageError, match=f"does not fit.*'{key}'"):
        backend.generate([REQUEST])


@pytest.mark.long
def test_the_adapter_conforms(tiny_llama):
    assert check_conformance(Setup(backend="exllama", model=tiny_llama, env=ENV), NGRAM) == []


@pytest.mark.long
def test_the_shortfall_is_a_length_finding_and_no_wrong_token(tmp_path):
    report = run(suites=["smoke"], max_tokens=16)
    assert [finding.kind for finding in report.findings] == ["truncated"]
    assert script_status(report, tmp_path) == 1


@pytest.mark.long
def test_a_drafter_whose_cache_overflows_late_is_caught(monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_DRAFT_CACHE", "700")
    report = run(specs=["draft"], suites=["long-context"], engine={"spare_tokens": 4})
    early, late = report.results[0], report.results[-1]
    assert (early.verdict, late.verdict) == ("identical", "wrong_token")
    assert {"repetition", "script_switch"} & set(late.symptoms)
    assert script_status(report, tmp_path / "faulty") == 1
    monkeypatch.delenv("STAND_IN_DRAFT_CACHE")
    assert script_status(report, tmp_path / "mended") == 0
