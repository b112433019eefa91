import shlex
import subprocess
import sys
import venv
from xml.etree import ElementTree

import pytest

from support.commands import CHECKOUT, PLANTED, python_of, write_cases

OPT_IN = 'pytest_plugins = ["specparity.pytest_plugin"]\n'
OWN_OPTIONS = """
def pytest_addoption(parser):
    parser.addoption("--backend")
    parser.addoption("--model", action="store_true")
"""
OWN_TEST = """
def test_own(request):
    assert request.config.getoption("--backend") == "mine"
    assert request.config.getoption("--model") is True
    assert request.config.getoption("--timeout") == 60
"""


def in_checkout(*arguments):
    line = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, arguments)]
    return subprocess.run(line, cwd=CHECKOUT, capture_output=True, text=True)


class TestInTheCheckout:
    def test_a_backend_selects_the_parity_suite_alone(self):
        done = in_checkout(
            "--backend=transformers", "--suite=smoke", "--spec", "ngram", "--spec", "draft", "--co", "-q"
        )
        names = [line for line in done.stdout.splitlines() if "::" in line]
        assert len(names) == 16
        assert names[0] == "parity::test_parity[ngram-smoke/counting]"

    def test_a_missing_backend_is_an_error_even_with_its_path_after_a_space(self, tmp_path):
        venv.create(tmp_path)
        done = in_checkout("--backend", "transformers", "--python", python_of(tmp_path))
        assert (done.returncode, "has no transformers" in done.stdout) == (2, True)
        assert "configfile: pyproject.toml" in done.stdout

    @pytest.mark.engine
    def test_each_spec_and_case_is_a_test_and_a_failure_shows_the_diff(self, tiny_llama, tmp_path):
        cases = write_cases(
            tmp_path / "c.jsonl",
            {"id": "good", "prompt": "x" * 20, "ignore_eos": True},
            {"id": "bad\x1b", "prompt_ids": [70, 71, 72, 73], "ignore_eos": True},
            {"id": "unanswered", "prompt": "x" * 20, "options": {"bad_words_ids": [[999]]}},
            {"id": "unwanted", "prompt_ids": [70, 71, 72]},
        )
        done = in_checkout(
            *("--backend", "transformers", "--model", tiny_llama, "--cases", cases, "-k", "not unwanted"),
            *("--spec", "draft:error_rate=0.3", "--spec", "eagle", "--junitxml", tmp_path / "junit.xml"),
            *("--env", f"PYTHONPATH={PLANTED['PYTHONPATH']}"),
        )
        assert done.returncode == 1
        assert "3 failed, 1 passed, 2 skipped, 2 deselected" in done.stdout
        wrong, unanswered, _ = (
            node.text for node in ElementTree.parse(tmp_path / "junit.xml").iter("failure")
        )
        assert wrong.startswith("wrong_token: Token 5")
        assert all(label in wrong for label in ("both begin", "[[", "top logprobs", "rerun"))
        assert unanswered.startswith("inconclusive")

    @pytest.mark.engine
    @pytest.mark.parametrize(
        ("spec", "reason"), [("ngram", "Nothing was drafted"), ("eagle", "refused everything")]
    )
    def test_a_run_that_tested_nothing_is_not_green(self, tiny_llama, tmp_path, spec, reason):
        cases = write_cases(tmp_path / "c.jsonl", {"prompt": "abcdef", "max_tokens": 1})
        done = in_checkout(
            "--backend", "transformers", "--model", tiny_llama, "--cases", cases, "--spec", spec
        )
        assert (done.returncode, reason in done.stdout) == (1, True)


class TestInAnotherProject:
    @pytest.mark.parametrize("first_line", ["", OPT_IN])
    def test_its_own_options_and_pytest_timeout_keep_working(self, pytester, first_line):
        pytester.makeconftest(first_line + OWN_OPTIONS)
        pytester.makepyfile(OWN_TEST)
        result = pytester.runpytest_subprocess("--backend", "mine", "--model", "--timeout", "60")
        result.assert_outcomes(passed=1)

    def test_its_own_parity_nested_options_and_switches_keep_working(self, pytester):
        pytester.makeconftest(
            OPT_IN + "def pytest_addoption(parser): parser.addoption('--launch', action='store_true')"
        )
        (pytester.mkdir("all") / "e2e").mkdir()
        (pytester.path / "all/e2e/conftest.py").write_text(OWN_OPTIONS)
        (pytester.path / "all/e2e/test_own.py").write_text(
            "import pytest\n@pytest.mark.parametrize('parity', 'ab')\ndef test_own(parity): assert parity"
        )
        pytester.runpytest_subprocess("--launch", "all").assert_outcomes(passed=2)

    def test_strict_and_timeout_reach_us_when_typed_and_paths_work_in_addopts(self, pytester, monkeypatch):
        pytester.makeconftest(OPT_IN)
        pytester.makeini("[pytest]\naddopts = --timeout=50")
        pytester.makepyfile("""
            from specparity.pytest_plugin.arguments import option_values
            def test_values(request):
                values = option_values(request.config)
                assert (values["strict"], values["timeout"], bool(values["python"])) == (True, None, True)
        """)
        monkeypatch.setenv("PYTEST_ADDOPTS", f"--python {shlex.quote(sys.executable)}")
        pytester.runpytest_subprocess("--strict", "--suite=smoke", "-m", "not specparity").assert_outcomes(
            passed=1
        )

    def test_our_long_names_serve_where_the_short_ones_are_taken(self, pytester):
        pytester.makeconftest(OPT_IN + OWN_OPTIONS)
        result = pytester.runpytest_subprocess(
            "--specparity-backend", "transformers", "--suite=smoke", "--co", "-q"
        )
        result.stdout.fnmatch_lines(["8 tests collected*"])

    def test_unasked_we_register_nothing_and_import_next_to_nothing(self, pytester):
        pytester.makeconftest(OWN_OPTIONS)
        test = pytester.makepyfile("""
            import sys
            def test_inert(request):
                loaded = {name for name in sys.modules if name.startswith("specparity")}
                assert loaded == {"specparity", "specparity.options", "specparity.pytest_startup"}
                assert request.config.getoption("--spec", "none") == "none"
        """)
        pytester.runpytest_subprocess("--model", test).assert_outcomes(passed=1)

    def test_a_path_after_a_space_does_not_hide_a_conftest_under_tests(self, pytester):
        (pytester.mkdir("tests") / "conftest.py").write_text(OPT_IN)
        result = pytester.runpytest_subprocess("--python", sys.executable, "--suite=smoke", "--co", "-q")
        result.stdout.fnmatch_lines(["8 tests collected*"])

    @pytest.mark.engine
    def test_the_fixture_checks_its_cases_on_shared_engines(self, pytester, tiny_llama):
        pytester.makeconftest(OPT_IN)
        pytester.makepyfile("""
            from specparity import Case

            def test_passes(parity):
                parity.check("one two three", Case(prompt="four"), {"prompt_ids": [70, 71]})

            def test_shares_the_engines(parity):
                assert parity.check("five six seven").setup["engine_starts"] == 2

            def test_proves_nothing(parity):
                parity.check({"prompt": "abc", "max_tokens": 1})
        """)
        arguments = (
            "--model",
            tiny_llama,
            "--spec",
            "draft:error_rate=0.3",
            "--timeout",
            "3",
            "--suite=smoke",
            "-k",
            "not smoke",
        )
        result = pytester.runpytest_subprocess(*arguments)
        result.assert_outcomes(passed=2, failed=1)
        result.stdout.fnmatch_lines(["*specparity: inconclusive*"])
