"""issue.md, its snippet and the regression test."""

import ast
import builtins
import re
import subprocess
import symtable
import sys
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import specparity
from specparity.backends import Failure, Request, Setup, Spec
from specparity.backends.registry import find_backend
from specparity.backends.repro import HOME_MARK
from specparity.backends.snippets import Snippet, SnippetJob, TinyModel
from specparity.backends.snippets.filling import fill, literal
from specparity.bundles.snippet_checks import returns, same
from specparity.bundles.snippet_layout import as_script, as_test
from specparity.bundles.snippet_runner import SnippetRunner
from specparity.bundles.writing import write_bundles
from specparity.judging.pairs import Evidence
from specparity.known_bugs.listing import listed_bugs
from support.bundles import bundle_of, fails_its_assertion, report_of, run_alone, run_script, snippet_of
from support.commands import PLANTED
from support.values import output, pair, scores

HOSTILE = (
    f"\"\"\"'''\n````\n# PROMPT <script>\r\x1b[2J\u202e\\\nimport evil {{{{ 7 * 7 }}}}, ) {HOME_MARK} " * 2
)
SERVERS = {"plain_url": "http://127.0.0.1:1", "spec_url": "http://127.0.0.1:2"}
SETUPS = [
    *((name, {}) for name in ("transformers", "vllm", "sglang", "mlx", "llama-cpp")),
    *((name, SERVERS) for name in ("openai", "sglang")),
    ("openai", {"serve_arguments": ("--max-model-len", "64")}),
]
WRONG = {"failing": pair([5, 6], [5, 9], max_tokens=2), "evidence": Evidence(own=scores([5, 6], [0, 4.0]))}
CRASH = {"failing": pair([5], Failure(kind="crash", message="IndexError: index 7 is bad"))}
DRAFT = Spec(method="draft", model="some/drafter")
VALUE = FLAG = OPTIONS = None


def issue_of(bundle):
    return (bundle / "issue.md").read_text(encoding="utf-8")


def undefined_names(source):
    tables = [symtable.symtable(source, "snippet.py", "exec")]
    defined = {symbol.get_name() for symbol in tables[0].get_symbols() if symbol.is_local()}
    for table in tables:
        tables += table.get_children()
    used = {
        s.get_name() for table in tables for s in table.get_symbols() if s.is_global() and s.is_referenced()
    }
    return used - {*defined, *dir(builtins), "__file__"}


def template(function):
    """Not part of it."""
    if FLAG == "first":
        value: int = 1
    elif FLAG:
        value = VALUE if FLAG == "second" else 3
    if value:
        function(
            value,
            **OPTIONS,
        )


def test_a_template_loses_the_branches_that_its_values_rule_out():
    assert fill(template, FLAG="first", OPTIONS={}) == "value = 1\nif value:\n    function(value)"
    assert fill(template, FLAG="second", VALUE="FLAG", OPTIONS={"a": None, "b-c": 2, "if": 3}) == (
        'value = "FLAG"\nif value:\n    function(value, a=None, **{"b-c": 2}, **{"if": 3})'
    )


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    st.recursive(
        st.none()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.text()
        | st.text('"\\`, ()[#a', min_size=99),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=20,
    ),
    st.lists(st.tuples(st.lists(st.integers(0, 3), max_size=4), st.integers(1, 20))),
)
def test_a_value_survives_any_wrapping(value, runs):
    assume(HOME_MARK[:-1] not in repr(value))
    value = [value, [id_ for ids, count in runs for id_ in ids * count], [7, *range(30), 5]]
    script = as_script(Snippet(models=f"value = {literal(value)}", code="", speculative=""), "")
    names = {}
    exec(script, names)
    assert names["value"] == value
    assert "```" not in script


@pytest.mark.parametrize(("backend", "setup"), SETUPS)
@pytest.mark.parametrize("finding", [WRONG, CRASH])
def test_a_snippet_is_short_and_whole_and_says_that_it_was_not_run(backend, setup, finding, tmp_path):
    bundle = bundle_of(report_of(**finding, backend=backend, spec=DRAFT, **setup), tmp_path)
    snippet, test = snippet_of(bundle), (bundle / "test_regression.py").read_text()
    assert len(snippet.splitlines()) <= 40
    assert max(map(len, snippet.splitlines())) < 120
    assert undefined_names(snippet) == undefined_names(test) == set()
    assert len(re.findall(r"(?m)^def test_", test)) == 1
    assert "This script has not been run" in issue_of(bundle)
    assert not re.search(r"wrong_token|regret|\bwave|bundle|nats|finding", issue_of(bundle))


@pytest.mark.parametrize(("backend", "setup"), SETUPS)
def test_every_form_of_an_engine_s_part_defines_what_it_uses(backend, setup):
    tiny = TinyModel(model_type="llama", config={"hidden_size": 8}, drafter_noise=0.1)
    models = [
        None,
        tiny,
        replace(tiny, scales={}, zero_rows={"w": [0]}),
        replace(tiny, drafter_noise=0, head={}),
    ]
    request = Request(
        prompt_ids=(4, 5), max_tokens=3, temperature=0.5, seed=1, options={"logit_bias": {"4": 1}}
    )
    chat = replace(request, prompt=({"role": "user", "content": "a"},), stream=True, stop=("b",))
    base = SnippetJob(
        setup=Setup(backend=backend, model="m", dtype="bfloat16", **setup),
        model=WRONG["failing"].model,
        spec=DRAFT,
        device="cuda",
        waves=[[request]],
        index=0,
        reading="ids",
    )
    jobs = [
        replace(base, reading=reading, tiny=model, **more)
        for reading in ("ids", "reply", "logprobs", "choices")
        for model in models
        for more in ({"samples": 9}, {"waves": [[chat], [chat, chat]], "index": 1})
    ]
    jobs = [
        replace(j, tiny=replace(j.tiny, pieces={4: "ab"})) if j.tiny and j.needs_text else j for j in jobs
    ]
    snippets = list(filter(None, map(find_backend(backend).snippet, jobs)))
    assert snippets
    for snippet, assertion in zip(snippets, [same(max), returns("", own_errors=True)] * 99, strict=False):
        project = find_backend(backend).project
        assert not undefined_names(as_script(snippet, assertion.code(snippet)))
        assert not undefined_names(
            as_test(snippet, assertion.code(snippet, in_test=True), project, "test", [])
        )


@pytest.mark.parametrize(("backend", "setup"), [each for each in SETUPS if each[0] != "mlx"])
def test_text_stays_text_in_the_snippet_and_the_test(backend, setup, tmp_path):
    failing = pair(output([5], text="b"), Failure(kind="crash", message=HOSTILE), stop=(HOSTILE[:75],))
    spec = Spec(method="ngram", options={HOSTILE[:20]: 1})
    bundle = bundle_of(report_of(failing, prompt=HOSTILE, backend=backend, spec=spec, **setup), tmp_path)
    tokens = MarkdownIt().parse(issue_of(bundle))
    assert all(token.content.startswith("<!--") for token in tokens if token.type == "html_block")
    assert [token.tag for token in tokens if token.type == "heading_open"].count("h1") == 1
    if backend in ("llama-cpp", "openai") and not snippet_of(bundle):
        assert "too long for 40 lines" in issue_of(bundle)
        return
    for source in (snippet_of(bundle), (bundle / "test_regression.py").read_text(encoding="utf-8")):
        assert HOSTILE[:75] in [
            node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)
        ]
        assert not undefined_names(source)


@pytest.mark.parametrize(
    ("backend", "title", "first"),
    [
        ("transformers", "Prompt lookup decoding raises IndexError", "System Info"),
        ("vllm", "[Bug]: Ngram speculative decoding raises IndexError", "Your current environment"),
        ("sglang", "[Bug] NGRAM speculative decoding raises IndexError", "Describe the bug"),
        ("llama-cpp", "Misc. bug: Speculative decoding (ngram) raises IndexError", "Name and Version"),
        ("exllama", "Speculative decoding (ngram) raises IndexError", "Description"),
    ],
)
def test_it_follows_the_engine_s_form(backend, title, first, tmp_path):
    assert issue_of(bundle_of(report_of(**CRASH, backend=backend), tmp_path)).startswith(
        f"# {title}\n\n### {first}\n"
    )


def test_it_names_the_versions_and_the_place(tmp_path):
    bug = next(bug for bug in listed_bugs() if bug.id == "transformers-max-tokens-overrun")
    report = report_of()
    finding = replace(report.findings[0], known_bug=bug.label(), where="Stopping: it goes on.")
    issue = issue_of(bundle_of(replace(report, findings=(finding,)), tmp_path))
    assert "`4.57.6`, `4.45.2`, and not in `5.27.1`." in issue
    assert "\nStopping: it goes on.\n" in issue


def test_without_a_snippet_it_says_that_only_the_script_shows_it(tmp_path):
    bundle = bundle_of(report_of(pair([5], Failure(kind="hang", message="no answer"))), tmp_path)
    assert "only the attached `repro.py` does" in issue_of(bundle)
    assert (snippet_of(bundle), (bundle / "test_regression.py").exists()) == (None, False)


def test_a_run_spends_no_starts_on_an_accelerator(tmp_path):
    report = report_of(backend="vllm")
    source = report.findings[0]._reproduction
    finding = replace(
        report.findings[0], _reproduction=replace(source, engine=replace(source.engine, device="cuda"))
    )
    runner = SnippetRunner(pytest.fail, on_accelerators=False)
    (finding,) = write_bundles(replace(report, findings=(finding,)), tmp_path, runner).findings
    assert "has not been run, since it would take two more starts" in issue_of(finding.bundle)


def test_a_project_s_pytest_leaves_a_bundle_s_test_alone(pytester):
    bundle_of(report_of(), pytester.path / "out")
    assert pytester.runpytest_inprocess("--collect-only").ret == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.fixture
def jamba(monkeypatch, tmp_path):
    monkeypatch.delenv("SPECPARITY_NO_SNIPPET_RUNS")
    case = {"prompt_ids": [269, 304, 4, 269, 304, 4], "max_tokens": 12, "ignore_eos": True}
    return lambda: specparity.run(model="tiny:jamba", cases=[case], out=tmp_path / "out").findings[0].bundle


@pytest.mark.engine
def test_a_snippet_builds_its_model_and_is_run_first(jamba):
    bundle = jamba()
    assert "AutoConfig.for_model(" in snippet_of(bundle)
    assert "was run as it stands, and ended in:\n\n```text\nAssertionError: \nplain: " in issue_of(bundle)
    assert len((bundle / "repro.py").read_text().splitlines()) < 80


@pytest.mark.engine
def test_ctrl_c_during_the_run_of_a_snippet_loses_nothing(jamba, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(SnippetRunner, "recipe", interrupt)
    bundle = jamba()
    assert "has not been run" in issue_of(bundle)
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.engine
@pytest.mark.long
def test_the_snippet_the_test_and_the_script_each_fail(jamba, tmp_path):
    bundle = jamba()
    assert fails_its_assertion(run_alone(snippet_of(bundle), tmp_path))
    command = [sys.executable, "-m", "pytest", "test_regression.py"]
    done = subprocess.run(command, cwd=bundle, capture_output=True, text=True)
    assert (done.returncode, " speculative: [" in done.stdout) == (1, True), done.stdout
    assert run_script(bundle).returncode == 1
    (bundle / "model" / "config.json").write_text("{")
    assert run_script(bundle).returncode == 2


@pytest.mark.engine
@pytest.mark.long
def test_a_skewed_sampler_gets_a_script_that_passes_once_it_is_mended(tmp_path, monkeypatch):
    monkeypatch.delenv("SPECPARITY_NO_SNIPPET_RUNS")
    monkeypatch.setenv("PLANTED_SAMPLER", "greedy")
    planted = tmp_path / "planted"
    planted.symlink_to(PLANTED["PYTHONPATH"] + "_sampling")
    case = {"prompt": "a b c d e f", "max_tokens": 16, "temperature": 1.0, "ignore_eos": True}
    report = specparity.run(
        model="tiny:llama",
        specs=["draft:error_rate=0.3"],
        cases=[case],
        env={"PYTHONPATH": str(planted)},
        out=tmp_path / "out",
    )
    (finding,) = report.findings
    assert (finding.kind, "Set `PYTHONPATH` first" in issue_of(finding.bundle)) == ("sampling", True)
    assert run_script(finding.bundle).returncode == 1
    planted.unlink()
    assert run_script(finding.bundle).returncode == 0
