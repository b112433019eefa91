"""Whole runs on TabbyAPI's stand-in, and what they leave behind."""

import contextlib
import json
import signal
import subprocess
import threading

import pytest

import specparity
from specparity.backends import Setup
from specparity.backends.conformance import check_conformance
from specparity.backends.exllama import keeper
from specparity.config import make_config
from support.commands import SPECPARITY
from support.routed_server import HttpError
from support.stand_in_bundles import script_status

pytestmark = pytest.mark.engine

CASE = {"id": "case", "prompt": "one two three four " * 3, "max_tokens": 16, "stream": True}
CHAT = {"id": "chat", "messages": [{"role": "user", "content": "Count."}], "max_tokens": 16}
IDS = {"id": "ids", "prompt_ids": [10, 11, 12], "max_tokens": 16}
SPARE = {"spare_tokens": 12}
RELOAD = {"reload": True, **SPARE}
AS_STARTED = {"max_seq_len": 900, "cache_mode": "Q8"}


@pytest.fixture
def tabby(tiny_llama, noisy_llama, monkeypatch):
    from support.tabby_stand_in import ADMIN_KEY, API_KEY, TabbyStandIn

    monkeypatch.setenv("SPECPARITY_API_KEY", API_KEY)
    monkeypatch.setenv("SPECPARITY_ADMIN_KEY", ADMIN_KEY)
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            TabbyStandIn(tiny_llama, noisy_llama, **AS_STARTED | options)
        )


def run(server, engine=RELOAD, **arguments):
    arguments.setdefault("cases", None if "suites" in arguments else [CASE])
    return specparity.run(backend="exllama", spec_url=server.url, engine=engine, **arguments)


def is_as_found(server):
    keeper.await_return(Setup(backend="exllama", model="", spec_url=server.url))
    return server.drafter == "small" and AS_STARTED.items() <= server.settings.items()


def test_one_server_is_both_sides_and_is_left_as_found(tabby):
    server = tabby()
    report = run(server, RELOAD | {"tensor_parallel": True}, cases=[CASE, CHAT, IDS])
    assert [result.verdict for result in report.results] == ["identical"] * 3
    assert (server.loads, is_as_found(server), server.settings["tensor_parallel"]) == (
        [None, "small"],
        True,
        True,
    )


def test_it_conforms_as_far_as_text_can_show(tabby):
    server = tabby()
    config = make_config(backend="exllama", spec_url=server.url, engine=RELOAD)
    assert check_conformance(config.setup, *config.specs.values()) == []
    assert is_as_found(server)


def test_nothing_is_reloaded_unasked(tabby):
    server = tabby()
    with pytest.raises(specparity.UsageError, match="--engine reload=true"):
        run(server, {})
    assert server.loads == []


@pytest.mark.long
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("hook", ["before_load", "before_completion"])
def test_the_drafter_comes_back_after_an_interruption(tabby, tmp_path, sent, hook):
    server, reached, ended = tabby(), threading.Event(), threading.Event()
    setattr(server, hook, lambda body: reached.set() or (ended.wait() and None))
    (tmp_path / "cases.jsonl").write_text(json.dumps(CASE))
    words = ["run", "--backend", "exllama", "--spec-url", server.url, "--engine", "reload=true"]
    with subprocess.Popen([*SPECPARITY, *words, "--cases", tmp_path / "cases.jsonl"]) as process:
        assert reached.wait(300)
        process.send_signal(sent)
    ended.set()
    assert (is_as_found(server), server.loads) == (True, [None, "small"])


@pytest.mark.long
def test_a_failed_plain_load_is_undone(tabby):
    server = tabby()
    server.before_load = lambda body: None if body["drafter"] else "no memory"
    with pytest.raises(specparity.UsageError, match=r"no memory.*The server is as it was"):
        run(server)
    assert is_as_found(server)


@pytest.mark.long
def test_a_drafter_that_does_not_come_back_is_reported_and_nothing_passes(tabby):
    server = tabby()
    server.before_load = lambda body: body["drafter"] and "no memory"
    with pytest.raises(
        specparity.UsageError, match=r"not left as it was found.*no memory.*the drafter small"
    ):
        run(server)


@pytest.mark.long
def test_a_setting_that_a_reload_loses_is_reported(tabby):
    with pytest.raises(specparity.UsageError, match="max_batch_size=128 in place of 8"):
        run(tabby(max_batch_size=8))


@pytest.mark.long
def test_a_drafter_that_comes_by_default_leaves_no_plain_side(tabby):
    server = tabby()
    server.default_drafter = "small"
    with pytest.raises(specparity.UsageError, match="loads a drafter unasked"):
        run(server)
    assert is_as_found(server)


@pytest.mark.long
@pytest.mark.parametrize(
    ("unset", "engine", "message"),
    [
        ("SPECPARITY_ADMIN_KEY", {}, "needs the server's admin key"),
        ("SPECPARITY_API_KEY", {}, "--engine drafter=NAME"),
        ("SPECPARITY_API_KEY", {"drafter": "smal"}, "has no smal"),
        ("NOTHING", {"drafter": "another"}, "drafter is small"),
    ],
)
def test_a_server_that_could_not_be_restored_is_not_touched(tabby, monkeypatch, unset, engine, message):
    server = tabby()
    monkeypatch.delenv(unset, raising=False)
    with pytest.raises(specparity.UsageError, match=message):
        run(server, RELOAD | engine)
    assert server.loads == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("plain", "message"), [({}, "swapped"), ({"drafts": False, "cache_mode": "Q4"}, "cache_mode is Q4")]
)
def test_servers_that_are_no_twins_are_not_compared(tabby, plain, message):
    with pytest.raises(specparity.UsageError, match=message):
        run(tabby(), {}, plain_url=tabby(**plain).url)


@pytest.mark.long
def test_a_preset_that_overrides_requests_is_named(tabby):
    server = tabby()
    server.overrides = {"temperature": {"override": 0.7, "force": True}}
    with pytest.raises(specparity.UsageError, match="overrides temperature"):
        run(server)


@pytest.mark.long
def test_a_missing_endpoint_is_named(tabby):
    server = tabby()
    del server.routes["/v1/model/draft/list"]
    with pytest.raises(specparity.UsageError, match="does not fit TabbyAPI: it has no /v1/model/draft/list"):
        run(server)


@pytest.mark.long
def test_a_failed_generation_is_a_crash_and_is_not_tried_again(tabby):
    server, calls = tabby(), []

    def fail(body):
        calls.append(body)
        raise HttpError(503, {"detail": "Completion aborted."})

    server.before_completion = fail
    (result,) = run(server, SPARE, plain_url=tabby(drafts=False).url, cases=[CHAT]).results
    assert (result.verdict, len(calls)) == ("crash", 1)


@pytest.mark.long
def test_a_drafter_whose_cache_overflows_late_is_caught_by_its_text_alone(tabby, monkeypatch, tmp_path):
    report = run(tabby(draft_cache=600), suites=["long-context"])
    assert (report.exit_code, report.results[0].verdict) == (1, "identical")
    assert {"repetition", "script_switch"} & set(report.findings[0].symptoms)
    assert script_status(report, tmp_path / "alone") == 2
    monkeypatch.setenv("PLAIN_URL", tabby(drafts=False).url)
    assert script_status(report, tmp_path / "beside") == 1
