"""trtllm-serve, through the openai backend."""

import importlib

import pytest

import specparity
from specparity.backends import Request, Setup, Spec, UsageError
from specparity.backends.openai.adapter import OpenAIBackend
from specparity.bundles.writing import write_bundles
from support.bundles import run_script
from support.trtllm import REPEATS

pytestmark = pytest.mark.engine

CASE = {"id": "it", "prompt": REPEATS, "max_tokens": 40}


@pytest.fixture
def serve(release, tiny_llama):
    started = []

    def start(name, fault=None, **options):
        """The plain server and the speculative one."""
        engine = release(name, **({"fault": fault} if fault else {}))
        config = engine.llmapi.EagleDecodingConfig(max_draft_len=2, speculative_model_dir=tiny_llama)
        for each in (None, config):
            llm = engine.LLM(tiny_llama, max_seq_len=256, speculative_config=each)
            started.append(importlib.import_module("tensorrt_llm.serve").Server(llm, **options))
        return started

    yield start
    for server in started:
        server.close()


def client(servers, **options):
    """Started on the speculative side."""
    plain, speculative = (server.url for server in servers)
    backend = OpenAIBackend(
        Setup(backend="openai", model="", plain_url=plain, spec_url=speculative, options=options)
    )
    backend.describe()
    backend.start(Spec(method="server"))
    return backend


def answer(backend, **fields):
    return backend.generate([Request(**{"prompt_ids": (), "prompt": REPEATS, "max_tokens": 10} | fields)])[0]


@pytest.mark.parametrize(
    ("name", "server", "options"),
    [("dev", {"per_request_stats": True}, {}), ("1.2", {}, {"max_draft_len": 2})],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_gives_its_counters(serve, name, server, options, stream):
    counters = answer(client(serve(name, **server), **options), stream=stream).counters
    assert (counters.drafted, counters.accepted) == (6, 6)


def test_totals_come_from_prometheus_and_the_queue_of_statistics_is_left_alone(serve):
    servers = serve("dev", prometheus=True)
    backend = client(servers)
    assert (answer(backend).counters, backend.counters().accepted) == (None, 6)
    assert not any("/metrics" in server.paths for server in servers)


def test_swapped_servers_are_found_out(serve):
    with pytest.raises(UsageError, match="swapped"):
        client(serve("1.2")[::-1])


def test_what_is_decoded_past_a_stop_string_is_not_compared(serve):
    backend = client(serve("1.2"), max_draft_len=2)
    whole = answer(backend)
    cut = answer(backend, stop=(whole.text[3],), stream=True)
    assert (whole.completion_tokens, cut.finish_reason) == (10, "stop")
    assert (cut.completion_tokens, cut.streamed.completion_tokens) == (None, None)


def test_a_stop_id_stays_among_the_ids(serve, tiny_llama):
    backend = client(serve("dev"), tokenizer=tiny_llama)
    said = answer(backend).token_ids
    assert answer(backend, stop_token_ids=said[2:3]).token_ids == said[: said.index(said[2]) + 1]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("1.2", {"options": {"logprobs": 0}}),
        ("dev", {"options": {"repetition_penalty": 1.5}}),
        ("dev", {"ignore_eos": True, "stop_token_ids": (5,)}),
    ],
)
def test_what_it_cannot_do_is_refused_and_leaves_it_up(serve, name, fields):
    backend = client(serve(name))
    assert answer(backend, **fields).kind == "refused"
    assert answer(backend).text


@pytest.mark.long
@pytest.mark.parametrize("ids", [False, True])
def test_the_unk_then_replay_bug_is_caught_and_its_script_shows_it(serve, tiny_llama, tmp_path, ids):
    plain, speculative = serve("1.2", fault="unk-replay")
    engine = {"max_draft_len": 2} | ({"tokenizer": tiny_llama} if ids else {})
    report = specparity.run(plain_url=plain.url, spec_url=speculative.url, engine=engine, cases=[CASE])
    (finding,) = write_bundles(report, tmp_path).findings
    assert "unk_token" in finding.symptoms
    assert not ids or "repetition" in finding.symptoms
    assert run_script(finding.bundle).returncode == 1


@pytest.mark.long
def test_sound_servers_pass(serve):
    plain, speculative = serve("dev", per_request_stats=True)
    chat = {"id": "chat", "messages": [{"role": "user", "content": REPEATS}], "max_tokens": 12}
    cases = [CASE, CASE | {"id": "stream", "stream": True, "stop": ["zz"]}, chat]
    assert specparity.run(plain_url=plain.url, spec_url=speculative.url, cases=cases).outcome == "pass"
