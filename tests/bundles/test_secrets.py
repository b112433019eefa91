"""Each kind of secret, planted at once, and looked for in all that a command prints or writes."""

import os

import pytest

from specparity import UsageError
from specparity.config import make_config
from support.bundles import everything_in
from support.commands import specparity, write_cases
from support.drafting_server import DraftingServer
from support.text_server import _OPENAI_FIELDS, TextServer

VARIABLES = {
    "REDIS_PASS": "SECRET-redis",
    "GITHUB_PAT": "SECRET-github",
    "OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=SECRET-otel",
    "NEVER_HEARD_OF": "SECRET-unknown",
    "DATABASE": "postgres://me:SECRET-url@127.0.0.1/db",
}
IN_THE_SHELL = {"HF_TOKEN": "SECRET-hub", "SPECPARITY_API_KEY": "SECRET-key"}
ECHO = " ".join(["RuntimeError: cannot use", *VARIABLES.values(), *IN_THE_SHELL.values()])


@pytest.mark.parametrize("command", ["run", "shrink", "fuzz", "compare"])
def test_no_output_holds_a_secret(command, tmp_path, monkeypatch):
    class Always(dict):
        def get(self, prompt, default):
            return lambda handler: handler.fail(500, f"{ECHO} {handler.body.get('api_key', '')}")

    for name, value in IN_THE_SHELL.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("support.text_server._OPENAI_FIELDS", {*_OPENAI_FIELDS, "api_key"})
    plain = DraftingServer({0: 0.7, 1: 0.7}) if command == "compare" else TextServer()
    faulty = DraftingServer({0: 0.7})
    faulty.faults = Always()
    cases = write_cases(tmp_path / "c.jsonl", {"prompt": "it", "options": {"api_key": "SECRET-case"}})
    arguments = [word for name, value in VARIABLES.items() for word in ("--env", f"{name}={value}")]
    arguments += ["--budget", "2"] if command == "fuzz" else ["--cases", cases]
    if command == "compare":
        arguments += ["--spec-url", plain.url, "--against", f"spec-url={faulty.url}"]
    else:
        arguments += ["--plain-url", plain.url, "--spec-url", faulty.url, "--out", tmp_path / "out"]
    runs = [specparity(command, *arguments, "--json")]
    if command in ("run", "compare"):
        runs += [specparity(command, *arguments)]
        runs += [
            specparity("replay", bundle, "--trust", env=os.environ | VARIABLES)
            for bundle in tmp_path.glob("out/bundles/*")
        ]
    plain.close()
    faulty.close()
    said = "".join(done.stdout + done.stderr for done in runs) + everything_in(tmp_path / "out")
    assert "cannot use" in said
    assert [line for line in said.splitlines() if "SECRET" in line] == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"specs": ["draft:model=org/name,hf_token=SECRET-value"]},
        {"specs": ['{"method": "draft", "extra": {"api_key": "SECRET-value"}}']},
        {"specs": ['{"method": "draft", "api_key": "SECRET-value"']},
        {"specs": ["draft:model=https://me:SECRET-value@127.0.0.1/model"]},
        {"model": "https://me:SECRET-value@127.0.0.1/model"},
        {"spec_url": "http://127.0.0.1/v1?api_key=SECRET-value"},
        {"launch": """vllm serve M -sc '{"method": "ngram", "hf_token": "SECRET-value"}'"""},
    ],
)
def test_a_credential_where_it_would_be_shown_is_refused_and_not_echoed(arguments):
    with pytest.raises(UsageError) as raised:
        make_config(**arguments)
    assert "SECRET" not in str(raised.value)


def test_what_only_looks_like_a_credential_is_taken():
    spec = "eagle:model=/models/hf_Llama-3-8B-Instruct,speculative_token_map=hot.pt,min_token_prob=0.1234567"
    assert list(make_config(specs=[spec]).specs) == [spec]
