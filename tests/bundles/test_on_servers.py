"""Bundles of servers: quick, so the command line is tested here too."""

import itertools
import json
import os
import shutil

import pytest

import specparity
from specparity.bundles.loading import load_bundle
from specparity.bundles.replaying import replay_bundle
from support.bundles import bundle_of, edit_manifest, run_script
from support.commands import specparity as command
from support.drafting_server import DraftingServer
from support.text_server import TextServer

KEY = "a-key-for-this-test"


def mute_stream(handler):
    handler.answer("" if handler.body.get("stream") else None)


FAULTS = {
    "crash": lambda handler: handler.fail(500, f"IndexError: with {KEY}"),
    "overrun": lambda handler: handler.answer("overrun STOP and on"),
    "bad_response": mute_stream,
    "refused": lambda handler: handler.fail(400, "not supported with drafts"),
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


@pytest.fixture
def drafting(tmp_path):
    """A crash's bundle, which needs a variable, and its server, whose counters can show that it is gone."""
    plain, faulty = TextServer(), DraftingServer({0: 0.7}, faults={"it": FAULTS["crash"]})
    report = specparity.run(
        plain_url=plain.url, spec_url=faulty.url, cases=[{"prompt": "it"}], env={"MODE": "quick"}
    )
    yield bundle_of(report, tmp_path), faulty
    plain.close()
    faulty.close()


def statuses(bundle):
    return replay_bundle(load_bundle(bundle), trust=True).exit_code, run_script(bundle).returncode


def test_an_intermittent_fault_is_not_called_gone(drafting, monkeypatch):
    bundle, server = drafting
    monkeypatch.setenv("MODE", "quick")
    calls = itertools.count(1)
    server.faults["it"] = lambda handler: handler.answer() if next(calls) % 9 else FAULTS["crash"](handler)
    assert statuses(bundle) == (1, 1)
    # As in a bundle that does not say how often to try.
    edit_manifest(bundle, None, tries=None)
    done = command("replay", bundle, "--trust", "--bisect")
    assert (done.returncode, "intermittent" in done.stdout) == (1, True)


def test_a_fault_is_gone_only_with_the_variables_that_it_was_found_with(drafting, monkeypatch):
    bundle, server = drafting
    server.faults.clear()
    assert statuses(bundle) == (3, 2)
    monkeypatch.setenv("MODE", "quick")
    assert statuses(bundle) == (0, 0)


def test_a_bundle_cannot_choose_a_key_of_the_shell_for_its_server(drafting, monkeypatch):
    bundle, server = drafting
    server.key = "for-openai"
    monkeypatch.setenv("OPENAI_API_KEY", server.key)
    edit_manifest(bundle, None, withheld_variables=["OPENAI_API_KEY"])
    with pytest.raises(specparity.UsageError, match="needs an API key"):
        replay_bundle(load_bundle(bundle), trust=True)


def test_a_floor_of_acceptance_is_kept_to_the_last_digit(tmp_path):
    plain, poor = TextServer(), DraftingServer({0: 0.3})
    cases = [{"prompt": f"p{number}"} for number in range(12)]
    report = specparity.run(plain_url=plain.url, spec_url=poor.url, cases=cases, min_acceptance=0.40004)
    bundle = bundle_of(report, tmp_path)
    assert (load_bundle(bundle)._manifest.min_acceptance, statuses(bundle)) == (0.40004, (1, 1))
    poor.keep[0] = 0.9
    assert statuses(bundle) == (0, 0)
    plain.close()
    poor.close()
