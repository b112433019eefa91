"""Keys, gateways and other clients, on each backend that talks to servers."""

import itertools
import threading
from dataclasses import replace
from functools import partial

import pytest

import specparity
from specparity.backends import Generation, Request, Setup
from specparity.backends.exllama.tabby_server import TabbyServer
from specparity.backends.http import transport
from specparity.backends.http.answers import answer
from specparity.backends.openai.adapter import OpenAIBackend
from specparity.backends.sglang.remote import RemoteEngine
from specparity.backends.values import Spec
from support.drafting_server import DraftingServer
from support.routed_server import HttpError, RoutedServer
from support.text_server import TextServer

REQUEST = Request(prompt_ids=(), prompt="x", max_tokens=4)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_PAUSES", (0, 0, 0, 0))
    for name in ("SPECPARITY_API_KEY", "SPECPARITY_ADMIN_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("backend", ["openai", "sglang", "exllama"])
def test_a_key_goes_only_where_the_user_said(backend, monkeypatch):
    keys = []

    def note(body, key):
        keys.append(key)
        raise HttpError(401, {})

    def keys_sent(**env):
        keys.clear()
        with pytest.raises(specparity.UsageError, match="API key"):
            specparity.run(backend=backend, plain_url=server.url, spec_url=f"{server.url}/b", env=env)
        return set(keys)

    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("VLLM_API_KEY", "for-another-server")
    with RoutedServer(dict.fromkeys(("/v1/models", "/server_info", "/v1/model"), note)) as server:
        assert keys_sent() == {""}
        assert keys_sent(OPENAI_API_KEY="named") == {"named"}


def completing(backend, url):
    setup = Setup(backend=backend, model="", plain_url=url, spec_url=url)
    if backend == "exllama":
        return partial(answer, TabbyServer(url, setup).complete, setup)
    if backend == "sglang":
        remote = RemoteEngine(setup)
        return partial(
            answer, lambda *_: Generation(text=remote.ask({"a": 1})[0]["choices"][0]["text"]), setup
        )
    adapter = OpenAIBackend(setup)
    adapter.start(None)
    return lambda request: adapter.generate([request])[0]


@pytest.mark.parametrize("backend", ["openai", "sglang", "exllama"])
def test_a_gateway_s_passing_error_is_no_crash_and_a_lasting_one_is(backend):
    errors = []

    def complete(body, key):
        if errors:
            raise HttpError(errors.pop(), {})
        return {"choices": [{"text": "x", "finish_reason": "stop"}]}

    routes = {
        "/v1/models": lambda *_: {"data": [{"id": "m"}]},
        "/server_info": lambda *_: {"served_model_name": "m"},
        "/v1/tokenize": lambda *_: {"tokens": [1]},
        "/v1/detokenize": lambda *_: {"text": "a"},
        **dict.fromkeys(("/v1/completions", "/generate"), complete),
    }
    with RoutedServer(routes) as server:
        send = completing(backend, server.url)
        assert not send(REQUEST).retried
        # Once the gateway is known to fail now and then, even a run of errors is put down to it.
        for statuses in ([502, 504, 522], [502] * 9):
            errors += statuses
            output = send(REQUEST)
            assert (output.text, output.retried) == ("x", True)
        errors += [502] * 99
        assert send(REQUEST).kind == "crash"
        errors[:] = [500]
        assert send(REQUEST).kind == "crash"


def test_a_run_behind_a_flaky_gateway_passes_and_says_so():
    calls = itertools.count()
    faults = dict.fromkeys(
        "xyz", lambda handler: handler.answer() if next(calls) % 2 else handler.fail(502, "Bad")
    )
    plain, speculative = TextServer(), DraftingServer({0: 0.7}, faults=faults)
    report = specparity.run(
        plain_url=plain.url, spec_url=speculative.url, cases=[{"prompt": p} for p in "xyz"]
    )
    assert (report.exit_code, "A gateway failed" in str(report)) == (0, True)
    plain.close()
    speculative.close()


@pytest.mark.parametrize("owner", ["vllm", "tensorrt_llm"])
@pytest.mark.parametrize("others", ["none", "all the time", "during the wave"])
def test_totals_that_other_clients_move_are_no_evidence(owner, others):
    prefix, path = ("vllm:", "/metrics") if owner == "vllm" else ("trtllm_", "/prometheus/metrics")
    finished, lock, paths = [], threading.Lock(), set()

    def complete(body, key):
        with lock:
            finished.extend([1, 1] if others == "during the wave" and body["prompt"] == "x" else [1])
        return {"choices": [{"text": "x", "finish_reason": "stop"}]}

    def metrics(asked, body, key):
        paths.add(asked)
        finished.extend([1] if others == "all the time" else [])
        names = ("request_success", "spec_decode_num_draft_tokens", "spec_decode_num_accepted_tokens")
        return "".join(f"{prefix}{name}_total {len(finished)}\n" for name in names).encode()

    routes = {
        "/v1/models": lambda *_: {"data": [{"id": "m", "owned_by": owner}]},
        "/v1/completions": complete,
    }
    routes |= {asked: partial(metrics, asked) for asked in ("/metrics", "/prometheus/metrics")}
    with RoutedServer(routes) as server:
        adapter = OpenAIBackend(Setup(backend="openai", model="", spec_url=server.url))
        adapter.start(Spec(method="server"))
        adapter.counters()
        adapter.generate([REQUEST, replace(REQUEST, prompt="y")])
        assert (adapter.counters() is not None, paths) == (others == "none", {path})
