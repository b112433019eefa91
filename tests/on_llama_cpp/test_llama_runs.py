"""Whole runs on the real llama-server."""

import os
import subprocess
import sys

import psutil
import pytest

import specparity
from specparity.backends import Setup, Spec
from specparity.backends.conformance import check_conformance
from specparity.bundles.writing import write_bundles

pytestmark = pytest.mark.llama_cpp

LONG = pytest.mark.long
SPECULATIVE = "*--spec-type*"
#: The speculative side then computes another model, as it would with wrong positions.
WRONG_ROPE = 'set -- "$@" --rope-freq-base 50'
REPEATS = "one two three four one two three four one two three four one two"
CASE = {"id": "case", "prompt": REPEATS, "max_tokens": 24, "ignore_eos": True}


def run(server, engine=None, **arguments):
    arguments.setdefault("cases", [CASE])
    return specparity.run(backend="llama-cpp", engine={"llama_server": server, **(engine or {})}, **arguments)


@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(name, marks=LONG) for name in ("llama-q4_0", "mamba"))]
)
def test_the_adapter_conforms(llama_server, gguf_file, name):
    setup = Setup(backend="llama-cpp", model=gguf_file(name), options={"llama_server": llama_server})
    assert check_conformance(setup, Spec(method="ngram")) == []


@pytest.mark.parametrize(("model", "dtype"), [(None, "float32"), ("tiny:llama-q8_0", "quantised")])
def test_it_passes_with_drafts_accepted_and_rejected(llama_server, model, dtype):
    report = run(
        llama_server, model=model, specs=["ngram", "draft"], cases=None, suites=["smoke"], max_tokens=32
    )
    assert (report.exit_code, report.setup["dtype"]) == (0, dtype)
    assert [0 < spec.accepted < spec.drafted for spec in report.specs] == [True, True]
    assert not [child for child in psutil.Process().children(recursive=True) if "llama" in child.name()]


def test_a_wrong_token_is_caught_under_any_processor(wrapped):
    options = {"bare": {}, "penalty": {"repeat_penalty": 1.3}, "grammar": {"grammar": "root ::= [a-z ]+"}}
    cases = [{**CASE, "id": name, "options": given} for name, given in options.items()]
    report = run(wrapped(SPECULATIVE, WRONG_ROPE), cases=cases)
    assert {r.case.id: r.verdict for r in report.results} == dict.fromkeys(options, "wrong_token")


def test_a_bundles_script_fails_until_the_fault_is_gone(wrapped, llama_server, tmp_path):
    report = run(wrapped(SPECULATIVE, WRONG_ROPE), specs=["draft"])
    script = write_bundles(report, tmp_path / "out").findings[0].bundle / "repro.py"
    statuses = [
        subprocess.run([sys.executable, "-S", script], env=os.environ | env, capture_output=True).returncode
        for env in ({}, {"LLAMA_SERVER": llama_server}, {"LLAMA_SERVER": "no-such-server"})
    ]
    assert statuses == [1, 0, 2]


def test_the_engines_bug_at_the_end_of_the_context_is_caught(llama_server):
    """It counts a whole accepted draft against the context before it emits the draft's first token."""
    case = {"id": "end", "prompt_ids": [10] * 240, "max_tokens": 64, "ignore_eos": True}
    engine = {"parallel": 1, "ctx_size": 256}
    (result,) = run(llama_server, engine, specs=["draft:error_rate=0"], cases=[case]).results
    lengths = [len(output.token_ids) for output in (result.plain, result.speculative)]
    assert (result.verdict, lengths) == ("truncated", [16, 12])


def test_a_server_that_dies_at_the_start_is_a_crash_with_its_last_words(wrapped):
    (result,) = run(wrapped(SPECULATIVE, "echo /src/a.cpp:7: GGML_ASSERT failed; kill -TERM $$")).results
    assert result.verdict == "crash"
    assert result.message.endswith(": a.cpp:7: GGML_ASSERT failed")


@LONG
def test_what_the_engine_declines_is_refused_and_never_a_pass(llama_server, gguf_file):
    reasons = {"mtp": "MTP context", "telepathy": "has no draft-telepathy", "eagle3": "without speculation"}
    report = run(llama_server, specs=list(reasons))
    assert report.exit_code == 3
    assert [(r.verdict, reasons[r.spec] in r.message) for r in report.results] == [("refused", True)] * 3


@LONG
def test_inherited_flags_do_not_reach_the_server(llama_server, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_SPEC_TYPE", "ngram-simple")
    assert run(llama_server, specs=["draft"]).exit_code == 0


def test_a_build_without_one_of_our_flags_is_named_and_not_judged(wrapped):
    older = wrapped("--help", '"$real" --help | grep -v -e --spec-draft-n-max; exit')
    with pytest.raises(specparity.UsageError, match="has no flag --spec-draft-n-max, which specparity needs"):
        run(older)


@LONG
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"engine": {"ctx_sise": 512}}, "Did you mean 'ctx_size'"),
        ({"engine": {"ngl": 0}}, "long name, gpu_layers"),
        ({"engine": {"flash_attn": True}}, r"takes \[on\|off\|auto\]"),
        ({"engine": {"host": "127.0.0.1"}}, "sets that itself"),
        ({"engine": {"repeat_penalty": 2}}, "a case's `options`"),
        ({"engine": {"spec_type": "ngram-simple"}}, "plain side speculates"),
        ({"specs": ["ngram:flash_attn=on"]}, "not part of speculation"),
        ({"specs": ["ngram:spec_draft_n_min=x"]}, "error while handling argument"),
        ({"cases": [{**CASE, "options": {"repetition_penalty": 2}}]}, "Did you mean 'repeat_penalty'"),
    ],
)
def test_a_mistake_is_named(llama_server, gguf_file, arguments, message):
    with pytest.raises(specparity.UsageError, match=message):
        run(llama_server, model=gguf_file(), **arguments)
