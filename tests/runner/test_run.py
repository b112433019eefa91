import os
import shutil
from pathlib import Path

import pytest

import specparity
from specparity.backends import Setup
from specparity.backends.engine import Engine
from specparity.cases.selection import select_cases
from specparity.runner.drafters import resolve_drafter
from specparity.runner.scenario import make_job
from specparity.specs import parse_spec
from support.known_bugs import RECORDS, build_model

pytestmark = pytest.mark.engine

NOISY = "draft:error_rate=0.3"


def test_every_method_passes_on_a_tiny_model_with_one_plain_start():
    specs = ["ngram", "draft", "early_exit:k=2", "draft:model=tiny:llama", "eagle"]
    report = specparity.run(model="tiny:llama", specs=specs, suites=["smoke"], max_tokens=32, cache=False)

    assert (report.outcome, report.setup["engine_starts"]) == ("inconclusive", 1 + len(specs))
    assert "refused eagle altogether" in report.notes[0]
    ngram, noisy, early_exit, perfect, unknown = report.specs
    for summary in (ngram, noisy, early_exit):
        assert 0 < summary.accepted < summary.drafted
        assert (summary.outcome, summary.notes) == ("pass", ())
    assert "No draft was rejected" in perfect.notes[0]
    assert unknown.outcome == "skipped"
    assert {result.verdict.value for result in report.results} == {"identical", "refused"}


@pytest.mark.parametrize("error_rate", [0.15, 0.6])
def test_a_noisy_drafter_errs_at_about_the_rate_asked_for(tiny_llama, error_rate):
    (summary,) = specparity.run(
        model=tiny_llama, specs=[f"draft:error_rate={error_rate},k=1"], suites=["smoke"]
    ).specs
    assert 1 - summary.accepted / summary.drafted == pytest.approx(error_rate, abs=0.12)


def test_a_drafter_with_another_tokenizer(python, tmp_path):
    recipe = RECORDS["control-llama"]["target"]
    target = build_model(recipe, tmp_path / "target")
    drafter = build_model(recipe | {"config": recipe["config"] | {"vocab_size": 110}}, tmp_path / "drafter")
    cases = [{"prompt": f"{word} {word} {word}", "max_tokens": 32} for word in ("rain", "Hello", "12")]
    report = specparity.run(model=target, specs=[f"draft:model={drafter}"], cases=cases, python=python)

    old = report.setup["engine_version"].startswith("4.45")
    assert {result.verdict.value for result in report.results} == {"refused" if old else "identical"}
    assert old or report.specs[0].drafted > 0


@pytest.mark.long
def test_rounding_passes_in_bfloat16_and_fails_when_strict(tiny_llama, monkeypatch):
    # One engine at a time, so that scoring has to wait for a second start of the plain one.
    monkeypatch.setenv("SPECPARITY_ONE_ENGINE", "1")
    arguments = {"model": tiny_llama, "specs": [NOISY], "suites": ["smoke", "lists"], "dtype": "bf16"}
    report = specparity.run(**arguments, float32=False)
    ties = [result for result in report.results if result.verdict == "near_tie"]
    assert (report.outcome, report.setup["dtype"], report.setup["engine_starts"]) == ("pass", "bfloat16", 3)
    assert ties
    assert all(tie.regret <= report.noise["tolerance"] for tie in ties)

    strict = specparity.run(**arguments, float32=False, strict=True)
    assert [finding.kind for finding in strict.findings] == ["near_tie"]
    assert (strict.exit_code, strict.setup["engine_starts"]) == (1, 2), "no case fails on the cache alone"
    assert specparity.run(**arguments, float32=False).setup["engine_starts"] == 1, "scores are cached too"


def test_a_spec_that_never_drafts_is_inconclusive(tiny_llama):
    report = specparity.run(model=tiny_llama, cases=[{"prompt": "abcdef", "max_tokens": 1}])
    assert [result.verdict for result in report.results] == ["identical"]
    assert (report.outcome, report.exit_code) == ("inconclusive", 3)
    assert "Nothing was drafted" in str(report)


def test_a_case_that_fails_plainly_is_not_held_against_speculation(tmp_path):
    model = build_model(RECORDS["position-limit-crash"]["target"], tmp_path / "gpt2")
    report = specparity.run(model=model, cases=[{"prompt": "abcab", "max_tokens": 20, "ignore_eos": True}])
    assert (report.results[0].verdict, report.exit_code) == ("no_baseline", 3)


def test_the_cache_serves_a_rerun_but_not_changed_weights(tmp_path):
    recipe = RECORDS["control-llama"]["target"]
    model = Path(build_model(recipe, tmp_path / "model"))
    arguments = {"model": model, "cases": [{"prompt": "abc abc abc", "max_tokens": 16}]}
    first, again = specparity.run(**arguments), specparity.run(**arguments)
    assert [(run.setup["cached_cases"], run.setup["engine_starts"]) for run in (first, again)] == [
        (0, 2),
        (1, 1),
    ]
    assert again.results == first.results

    weights = model / "model.safetensors"
    status = weights.stat()
    shutil.copyfile(Path(build_model(recipe | {"seed": 5}, tmp_path / "other"), weights.name), weights)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    changed = specparity.run(**arguments)
    assert (changed.setup["cached_cases"], changed.results[0].verdict) == (0, "identical")
    assert changed.results[0].plain != first.results[0].plain


def test_a_checkpoints_sampling_defaults_are_neutralised(tmp_path):
    record = RECORDS["control-llama-prompt-lookup"]
    model = Path(build_model(record["target"], tmp_path / "model"))
    defaults = '{"do_sample": true, "temperature": 2.0, "repetition_penalty": 9.0, "eos_token_id": 2}'
    (model / "generation_config.json").write_text(defaults)
    (result,) = specparity.run(model=model, cases=[record["case"]]).results
    assert list(result.plain.token_ids) == record["plain"]


@pytest.fixture(scope="module")
def engine(tiny_llama):
    with Engine(Setup(backend="transformers", model=tiny_llama)) as engine:
        yield engine


@pytest.mark.xdist_group("mistakes")
class TestMistakesAreNamedBeforeAnyStart:
    @pytest.mark.parametrize(
        ("spec", "message"),
        [
            ("ngram:max_matching_ngram_sise=3", "Did you mean 'max_matching_ngram_size'"),
            ("ngarm", "Did you mean 'ngram'"),
            ("draft", "needs a drafter"),
            ("draft:model=/no/such/drafter", "no model folder /no/such/drafter"),
            ("draft:error_rate=2", "from 0 to 1"),
            ("ngram:error_rate=0.1", "noisy copy"),
            ('{"max_matching_ngram_size": 3}', "no speculation"),
        ],
    )
    def test_in_a_spec(self, engine, store, spec, message):
        setup = Setup(backend="transformers", model="")
        with pytest.raises(specparity.UsageError, match=message):
            engine.check_spec(resolve_drafter(parse_spec(spec), store, setup, engine.model, tiny=False))

    @pytest.mark.parametrize(
        ("case", "message"),
        [
            ({"prompt": "#" * 1025}, "1025 tokens, and the model's context is 1024"),
            ({"prompt": ""}, "no tokens"),
            ({"prompt_ids": [5, 320]}, "id 320 is outside"),
            ({"prompt": "a", "options": {"repetition_penalti": 2}}, "Did you mean 'repetition_penalty'"),
            ({"prompt": "a", "options": {"do_sample": True}}, "the case's temperature"),
        ],
    )
    def test_in_a_case(self, engine, case, message):
        with pytest.raises(specparity.UsageError, match=f"Case 'case-1'.*{message}"):
            make_job(*select_cases((), [case]), engine, None)


@pytest.mark.download
def test_a_real_model_is_identical_with_drafts_accepted_and_rejected():
    report = specparity.run(suites=["smoke"], max_tokens=16)
    (summary,) = report.specs
    assert {result.verdict.value for result in report.results} == {"identical"}
    assert (report.outcome, summary.notes) == ("pass", ())
    assert 0 < summary.accepted < summary.drafted
