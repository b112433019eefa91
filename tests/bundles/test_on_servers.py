"""Bundles of servers: quick, so the command line is tested here too."""

import json
import os
import shutil

import pytest

import specparity
from support.bundles import bundle_of, run_script
from support.commands import specparity as command
from support.text_server import TextServer

KEY = "a-key-for-this-test"


def mute_stream(handler):
    handler.answer("" if handler.body.get("stream") else None)


FAULTS = {
    "crash": lambda handler: handler.fail(500, f"IndexError: with {KEY}"),
    "overrun": lambda handler: handler.answer("overrun STOP and on"),
    "bad_response": mute_stream,
    "differs": lambda handler: handler.answer("diff<unk><unk>"),
}


@pytest.fixture
def found(request, tmp_path, monkeypatch):
    """The bundle of a fault, and the server that has it."""
    kind = getattr(request, "param", "crash")
    monkeypatch.setenv("SPECPARITY_API_KEY", KEY)
    plain, faulty = TextServer(key=KEY), TextServer({kind: FAULTS[kind]}, key=KEY)
    cases = [
        {"prompt": "before"},
        {"prompt": kind, "stop": "STOP", "stream": kind == "bad_response", "wave": 1},
    ]
    report = specparity.run(plain_url=plain.url, spec_url=faulty.url, cases=cases)
    assert report.findings[0].kind == kind
    yield bundle_of(report, tmp_path), faulty
    plain.close()
    faulty.close()


@pytest.mark.parametrize("found", FAULTS, indirect=True)
def test_the_script_follows_the_server(found):
    bundle, server = found
    assert not any(KEY in path.read_text() for path in bundle.iterdir())
    server.prompts.clear()
    assert run_script(bundle).returncode == 1
    assert "before" not in server.prompts
    assert run_script(bundle, SPECPARITY_API_KEY="wrong").returncode == 2
    server.faults.clear()
    assert run_script(bundle).returncode == 0


def test_a_replay_contacts_no_server_unasked(found):
    bundle, server = found
    server.prompts.clear()
    refused = command("replay", bundle, "--json", input="y\n")
    assert (refused.returncode, server.prompts) == (2, [])
    assert server.url in json.loads(refused.stdout)["error"]
    assert command("replay", bundle, "--bisect", input="").returncode == 128

    pty = pytest.importorskip("pty")
    keyboard, terminal = pty.openpty()
    for answer, status in ((b"\n", 2), (b"y\n", 1)):
        os.write(keyboard, answer)
        assert command("replay", bundle, stdin=terminal).returncode == status
    os.close(keyboard)
    os.close(terminal)


def test_gone_without_counters_is_not_a_pass(found):
    bundle, server = found
    archive = shutil.make_archive(bundle, "zip", bundle)
    done = command("replay", archive, "--trust", "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["bundle"]) == (1, archive)
    server.faults.clear()
    done = command("replay", archive, "--trust", "--bisect")
    assert done.returncode == 125
    assert "no draft counters" in done.stdout
