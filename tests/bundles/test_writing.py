import ast
import builtins
import json
import re
import shlex
import symtable
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specparity.backends import Failure, Spec
from specparity.backends.repro import HOME_MARK, literal, statements
from specparity.bundles import models
from specparity.bundles.loading import load_bundle
from specparity.bundles.writing import write_bundles
from specparity.judging.pairs import Evidence
from specparity.judging.verdicts import Verdict
from specparity.reporting.reproduction import Recurrence
from support.bundles import bundle_of, everything_in, report_of
from support.values import output, pair, scores

HOSTILE = "\"\"\"'''\n````\n# heading <script>\r\x1b[2J\u202e\ud800\\\nimport evil {{ 7 * 7 }}"


def make_model(folder, **files):
    folder.mkdir(parents=True)
    for name, text in {"config.json": "{}", "model.safetensors": "weights", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    )
)
def test_a_literal_is_its_value(value):
    assert eval(literal([value, list(range(200)), f"a:{HOME_MARK}/b"]), {"HOME": "/h"}) == [
        value,
        list(range(200)),
        "a:/h/b",
    ]


def test_the_command_replays_the_bundle(tmp_path):
    (finding,) = write_bundles(report_of(python="/an env/python"), tmp_path / "my out").findings
    assert shlex.split(finding.command)[-4:] == ["replay", str(finding.bundle), "--python", "/an env/python"]
    assert finding.bundle.name.startswith("overrun-ngram-it-")
    assert "/an env" not in everything_in(finding.bundle)


def test_a_rerun_replaces_the_whole_bundle(tmp_path):
    first = bundle_of(report_of(), tmp_path)
    (first / "stale").touch()
    assert bundle_of(report_of(), tmp_path) == first
    assert list(tmp_path.iterdir()) == [first]
    assert not (first / "stale").exists()
    assert bundle_of(report_of(options={"use_cache": False}), tmp_path) != first


def test_a_bundle_that_cannot_be_written_loses_nothing(tmp_path):
    (tmp_path / "file").touch()
    (finding,) = write_bundles(report_of(), tmp_path / "file").findings
    assert (finding.bundle, finding.command) == (None, "specparity run")
    assert "No bundle could be written" in finding.notes[0]


@pytest.mark.parametrize("backend", ["transformers", "vllm", "openai"])
def test_no_secret_and_no_home_path_is_written(backend, tmp_path, monkeypatch):
    home = tmp_path / "home" / "alex"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OTHER_API_KEY", "SECRET-inherited")
    log = (
        f'File "{home}/env/x.py", File "/home/kim/y.py" SECRET-env SECRET-inherited '
        "https://me:SECRET-url@proxy Authorization: Bearer SECRET-header hf_SECRET0123456789abcdef"
    )
    options = {"allowed_token_ids": [4, 5], "extra": {"api_key": "SECRET-request"}}
    report = report_of(
        pair([5], Failure(kind="crash", message=f"OSError: {log}", log=log), options=options),
        prompt="Read my notes",
        backend=backend,
        model=make_model(home / "model", **{"config.json": json.dumps({"_name_or_path": f"{home}/base"})}),
        spec=Spec(method="ngram", options={"token": "SECRET-spec"}),
        env={"HF_TOKEN": "SECRET-env", "PYTHONPATH": f"/x:{home}/lib", "HUB": "http://hub/?key=SECRET-query"},
        options={"hf_token": "SECRET-option", "nested": {"password": "SECRET-nested", "size": 3}},
        serve_arguments=("--api-key", "SECRET-flag", "--seed", "1") if backend == "openai" else None,
    )
    bundle = bundle_of(report, tmp_path / "out")
    text = everything_in(bundle)
    assert [word for word in ("SECRET", "alex", "kim") if word in text] == []
    assert "your own prompts" in (bundle / "issue.md").read_text()
    loaded = load_bundle(bundle)
    assert loaded._setup.env == {"PYTHONPATH": f"/x:{home}/lib"}
    assert loaded._setup.options == {"nested": {"size": 3}}
    assert loaded._setup.serve_arguments in (None, ("--seed", "1"))
    assert loaded.cases[0].options["allowed_token_ids"] == [4, 5]


def test_a_made_up_prompt_needs_no_warning(tmp_path):
    assert write_bundles(report_of(), tmp_path).findings[0].notes == ()


@pytest.mark.parametrize("backend", ["transformers", "vllm", "openai"])
def test_text_stays_text(backend, tmp_path):
    stop = HOSTILE.replace("\ud800", "")
    report = report_of(
        pair(output([5], text=HOSTILE), Failure(kind="crash", message=HOSTILE, log=HOSTILE), stop=(stop,)),
        prompt=stop,
        backend=backend,
        spec_url="http://127.0.0.1:1" if backend == "openai" else None,
    )
    bundle = bundle_of(replace(report, findings=(replace(report.findings[0], needs=(HOSTILE,)),)), tmp_path)
    nodes = list(ast.walk(ast.parse((bundle / "repro.py").read_text())))
    assert stop in [node.value for node in nodes if isinstance(node, ast.Constant)]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert not imported & {"evil", "specparity"}

    issue, fence = (bundle / "issue.md").read_text(), None
    assert all(line.isprintable() for line in issue.split("\n"))
    for line in issue.split("\n"):
        if fence:
            fence = None if line.strip().startswith(fence) else fence
        elif line.startswith("```"):
            fence = re.match("`+", line)[0]
        else:
            assert "<script>" not in line or line.startswith("- ````` ")


def test_only_a_small_model_s_data_is_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "LARGEST_MODEL", 50)
    small = make_model(tmp_path / "small", **dict.fromkeys(("code.py", "args.bin", ".env", "auth.json"), ""))
    large = make_model(tmp_path / "large", **{"model.safetensors": "w" * 50})
    bundle = bundle_of(report_of(model=small, spec=Spec(method="draft", model=large)), tmp_path / "out")
    assert {path.name for path in (bundle / "model").iterdir()} == {"config.json", "model.safetensors"}
    assert Path(load_bundle(bundle)._spec.model) == Path(large)
    assert "The drafter is not under" in (bundle / "issue.md").read_text()


def test_the_history_is_kept_but_not_what_came_later_or_crashed(tmp_path):
    report = report_of(backend="vllm")
    (finding,), (result,) = report.findings, report.results
    ((sent,),) = finding._reproduction.waves

    def named(name, wave):
        return sent._replace(case=replace(sent.case, id=name, wave=wave))

    waves = (
        (named("before", 0), named("crashed", 0)),
        (named("beside", 1), named("it", 1)),
        (named("later", 2),),
    )
    crashed = replace(result, case=waves[0][1].case, verdict=Verdict.CRASH)
    finding = replace(finding, _reproduction=replace(finding._reproduction, waves=waves))
    bundle = bundle_of(replace(report, results=(result, crashed), findings=(finding,)), tmp_path)
    cases = load_bundle(bundle).cases
    assert [(case.id, case.wave) for case in cases] == [("before", 0), ("beside", 1), ("it", 1)]
    assert "INDEX = 1" in (bundle / "repro.py").read_text()


def test_a_crash_on_another_model_of_a_sweep_takes_no_case_away(tmp_path):
    report = report_of(backend="vllm")
    (finding,), (result,) = report.findings, report.results
    ((sent,),) = finding._reproduction.waves
    beside = sent._replace(case=replace(sent.case, id="beside"))
    crashed = replace(result, case=beside.case, verdict=Verdict.CRASH, model="tiny:other")
    finding = replace(finding, _reproduction=replace(finding._reproduction, waves=((beside, sent),)))
    bundle = bundle_of(replace(report, results=(result, crashed), findings=(finding,)), tmp_path)
    assert [case.id for case in load_bundle(bundle).cases] == ["beside", "it"]


def test_the_script_allows_as_much_rounding_as_the_judge_did(tmp_path):
    coarse = Evidence(own=scores([5, 6], [0, 4.0], resolution=0.5))
    report = report_of(pair([5, 6], [5, 9], max_tokens=2), evidence=coarse, dtype="bfloat16")
    assert "TOLERANCE = 1.5\n" in (bundle_of(report, tmp_path) / "repro.py").read_text()


def with_reproduction(report, **changes):
    (finding,) = report.findings
    return replace(
        report, findings=(replace(finding, _reproduction=replace(finding._reproduction, **changes)),)
    )


def test_findings_that_differ_in_anything_keep_their_own_bundles(tmp_path):
    served = {"backend": "openai", "spec_url": "http://127.0.0.1:1"}
    reports = [
        report_of(prompt="one"),
        report_of(prompt="two"),
        report_of(prompt="one", python="/another/python"),
        report_of(prompt="one", env={"MODE": "fast"}),
        report_of(prompt="one", env={"MODE": "slow"}),
        report_of(prompt="one", spec=Spec(method="ngram", k=2)),
        report_of(prompt="one", model=make_model(tmp_path / "a")),
        report_of(prompt="one", model=make_model(tmp_path / "b")),
        report_of(prompt="one", **served),
        report_of(prompt="one", **served | {"spec_url": "http://127.0.0.1:2"}),
        report_of(prompt="one", backend="openai", serve_arguments=("--seed", "1")),
        report_of(prompt="one", backend="openai", serve_arguments=("--seed", "2")),
    ]
    assert len({bundle_of(report, tmp_path / "out") for report in reports}) == len(reports)


def test_only_what_loads_the_model_is_copied(tmp_path):
    loading = (
        "tokenizer.json",
        "merges.txt",
        "chat_template.jinja",
        "hf_quant_config.json",
        "fp8/config.json",
    )
    private = ("id_rsa.txt", "train.json", "data/config.json", "trainer_state.json", "optimizer.safetensors")
    model = make_model(tmp_path / "m", **dict.fromkeys((*loading, *private), "{}"))
    copy = bundle_of(report_of(model=model, options={"subfolder": "fp8"}), tmp_path / "out") / "model"
    copied = {path.relative_to(copy).as_posix() for path in copy.rglob("*.*")}
    assert copied == {*loading, "config.json", "model.safetensors"}


def test_a_copied_config_loses_its_secrets_and_nothing_that_shapes_the_model(tmp_path):
    shaping = {
        "chat_template": "/home/user: Authorization: Bearer {{ key }} api_key=none ssh://git@example.com",
        "image_token": "<|image|>",
        "key_norm": "rmsnorm",
        "rope": {"factor": float("inf")},
    }
    private = {
        "_name_or_path": "/home/kim/base",
        "hub": {"token": "SECRET0123456789abc", "password": "SECRET"},
    }
    model = make_model(tmp_path / "m", **{"tokenizer_config.json": json.dumps(shaping | private)})
    copy = bundle_of(report_of(model=model), tmp_path / "out") / "model" / "tokenizer_config.json"
    assert json.loads(copy.read_text()) == shaping | {"_name_or_path": f"{HOME_MARK}/base", "hub": {}}


@pytest.mark.parametrize("backend", ["vllm", "openai"])
def test_a_case_is_never_altered(backend, tmp_path):
    text = (
        f"git clone ssh://git@example.com {Path.home()}/x {HOME_MARK} api_key=abcdef hf_A0123456789abcdefgh"
    )
    schema = {"name": "login", "schema": {"password": "string"}}
    options = {"response_format": {"type": "json_schema", "json_schema": schema}}
    failing = pair([5], Failure(kind="crash", message="died"), stop=(text,), options=options)
    bundle = bundle_of(report_of(failing, prompt=text, backend=backend), tmp_path)
    (case,) = load_bundle(bundle).cases
    assert (case.prompt, list(case.stop), case.options) == (text, [text], options)
    assert repr([text]) in re.sub(
        r"\[\s+|,\s+\]", lambda m: m[0].strip(", \n"), (bundle / "repro.py").read_text()
    )


PRIVATE = "Dear Dr Müller,\nmy account number is in the attached statement of März"


@pytest.mark.parametrize("isolated", [False, True])
def test_another_prompt_goes_in_only_where_it_is_shown_to_be_needed(isolated, tmp_path):
    report = report_of(backend="vllm", prompt="the failing prompt")
    ((sent,),) = report.findings[0]._reproduction.waves
    other = sent._replace(case=replace(sent.case, id="other", prompt=PRIVATE))
    quotes = (json.dumps(PRIVATE), repr(PRIVATE[:45]), PRIVATE, "prompt_token_ids=[901, 902, 903]")
    log = "\n".join(
        ["INFO: loaded", *(f"Received {quote}" for quote in quotes), "Received 'the failing prompt'"]
    )
    report = with_reproduction(report, waves=((other, sent),), shown_by=("it",), isolated=isolated, log=log)
    bundle = bundle_of(report, tmp_path)
    loaded, text = load_bundle(bundle), everything_in(bundle)
    assert [word in text for word in ("Dear Dr", "account", "901")] == [isolated] * 3
    assert (len(loaded.cases), loaded._manifest.doubt is None) == (1 + isolated, isolated)
    assert {"INFO: loaded", "Received 'the failing prompt'"} <= set(
        (bundle / "engine.log").read_text().splitlines()
    )


@pytest.mark.parametrize(
    ("recurrence", "tries", "can_be_gone"),
    [
        (None, 26, True),
        (Recurrence(4, 4), 12, True),
        (Recurrence(5, 1), 63, True),
        (Recurrence(5, 0), 26, False),
    ],
)
def test_a_rarer_fault_gets_more_tries(recurrence, tries, can_be_gone, tmp_path):
    manifest = load_bundle(
        bundle_of(with_reproduction(report_of(), recurrence=recurrence), tmp_path)
    )._manifest
    assert (manifest.tries, manifest.doubt is None) == (tries, can_be_gone)


@pytest.mark.parametrize(
    ("backend", "setup"),
    [
        *((name, {}) for name in ("transformers", "vllm", "sglang", "tensorrt-llm", "exllama", "llama-cpp")),
        *((name, {"spec_url": "http://127.0.0.1:1"}) for name in ("openai", "sglang", "exllama")),
        ("openai", {"serve_arguments": ()}),
    ],
)
def test_a_script_defines_each_name_that_it_uses_once(backend, setup, tmp_path):
    wrong = {
        "failing": pair([5, 6], [5, 9], max_tokens=2),
        "evidence": Evidence(own=scores([5, 6], [0, 4.0])),
    }
    past_a_stop = {"failing": pair([5, 6], [5, 6, 7], stop=("c",))}
    for finding in (wrong, past_a_stop):
        script = (
            bundle_of(report_of(**finding, backend=backend, **setup), tmp_path) / "repro.py"
        ).read_text()
        defined = [name for each in statements(script) for name in each.defines]
        tables, used = [symtable.symtable(script, "repro.py", "exec")], set()
        for table in tables:
            tables += table.get_children()
            used |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        assert len(defined) == len(set(defined))
        assert used - {*defined, *dir(builtins)} == {"__file__"}
