"""What only the network can do to us. The tests on real vLLM servers are in on_vllm/."""

import json
import threading

import pytest

import specparity
from support.text_server import TextServer


@pytest.fixture
def serve(monkeypatch):
    for name in ("SPECPARITY_API_KEY", "VLLM_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    started = []

    def start(*arguments, **options):
        started.append(TextServer(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


def compare(plain, speculative, *cases, **options):
    cases = [{"prompt": case} if isinstance(case, str) else case for case in cases]
    return specparity.run(plain_url=plain.url, spec_url=f"{speculative.url}/v1/", cases=cases, **options)


def test_equal_texts_prove_nothing_without_counters(serve):
    chat = {"messages": [{"role": "user", "content": "hi\u2028é"}], "stream": True}
    report = compare(serve(), serve(), "hello", chat)
    assert [(result.verdict, result.speculative.text) for result in report.results] == [
        ("identical", "hello"),
        ("identical", "hi\u2028é"),
    ]
    assert (report.exit_code, "unproven" in str(report), report.specs[0].accepted) == (3, True, None)


@pytest.mark.parametrize(
    ("fault", "verdict", "outcome", "said"),
    [
        (lambda h: h.answer("the sea is grey"), "differs", "inconclusive", "no token ids"),
        (lambda h: h.answer("the sea"), "differs", "inconclusive", "no token ids"),
        (lambda h: h.answer("the sea<unk> is calm"), "differs", "fail", "unk"),
        (lambda h: h.answer("the sea is calm. END and on"), "overrun", "fail", "stop string"),
        (lambda h: h.send(200, '{"choices": [{"te', missing_bytes=50), "crash", "fail", "cut off midway"),
        (lambda h: h.send(200, '{"choices": [{"te'), "crash", "fail", "cut off midway"),
        (lambda h: h.send(200, '{"choices": 3}'), "crash", "fail", "not a completion"),
        (lambda h: h.connection.close(), "crash", "fail", "cut off midway"),
        (lambda h: h.fail(500, "engine died"), "crash", "fail", "HTTP 500 (engine died)"),
        (lambda h: h.fail(400, "not supported with drafts"), "refused", "fail", "not supported"),
        (lambda h: h.fail(400, "could not broadcast"), "crash", "fail", "HTTP 400 (could not broadcast)"),
        (lambda h: h.fail(408, "slow"), "hang", "fail", "HTTP 408"),
        (lambda h: h.server.closing.wait(30), "hang", "fail", "no answer in 2 s"),
    ],
)
def test_a_bad_reply_gets_its_verdict_and_no_second_try(serve, fault, verdict, outcome, said):
    faults = iter([fault])
    speculative = serve({"the sea is calm": lambda h: next(faults, type(h).answer)(h)})
    case = {"prompt": "the sea is calm", "stop": ["END"]}
    bad, good = compare(serve(), speculative, case, "other", timeout=2).results
    assert (bad.verdict, bad.outcome, good.verdict) == (verdict, outcome, "identical")
    assert said in bad.message


def test_the_same_failure_on_the_plain_side_is_no_fault(serve):
    (result,) = compare(serve({"a b": lambda h: h.connection.close()}), serve(), "a b").results
    assert result.verdict == "no_baseline"


@pytest.mark.parametrize(
    ("streamed", "verdict"),
    [
        (lambda h: h.answer("one three"), "bad_response"),
        (lambda h: h.send(200, 'data: {"choices": [{"text": "one"}]}\n\n'), "crash"),
        (lambda h: h.send(200, 'data: {"error": {"message": "died"}}\n\ndata: [DONE]\n\n'), "crash"),
        (
            lambda h: h.send(200, 'data: {"error": {"message": "not yet supported", "code": 400}}\n\n'),
            "refused",
        ),
    ],
)
def test_a_stream_is_held_against_the_whole_reply(serve, streamed, verdict):
    speculative = serve({"one two three": lambda h: streamed(h) if h.body.get("stream") else h.answer()})
    (result,) = compare(serve(), speculative, {"prompt": "one two three", "stream": True}).results
    assert result.verdict == verdict


@pytest.mark.parametrize("replies", [["a tie"], [None, "a tie"]], ids=["in the stream", "in the whole reply"])
def test_a_difference_that_does_not_come_again_is_judged_but_not_blamed_on_streaming(serve, replies):
    answers = iter(replies)
    speculative = serve({"a b": lambda h: h.answer(next(answers, None))})
    (result,) = compare(serve(), speculative, {"prompt": "a b", "stream": True}).results
    assert (result.verdict, result.outcome) == ("differs", "inconclusive")


@pytest.mark.parametrize(
    ("arguments", "reasoning", "verdict"),
    [('{"x": 1}', "hm", "identical"), ('{"x": 11}', "hm", "differs"), ('{"x": 1}', "hmhm", "differs")],
)
def test_tool_calls_and_reasoning_are_compared_but_not_their_ids(serve, arguments, reasoning, verdict):
    def calling(call_id, arguments, reasoning):
        call = {"id": call_id, "function": {"name": "f", "arguments": arguments}}
        return {"go": lambda h: h.answer("", tool_calls=[call], reasoning=reasoning)}

    plain, speculative = serve(calling("a", '{"x": 1}', "hm")), serve(calling("b", arguments, reasoning))
    (result,) = compare(plain, speculative, {"messages": [{"role": "user", "content": "go"}]}).results
    assert result.verdict == verdict


def test_a_wave_is_sent_together_and_waves_in_order(serve):
    together = threading.Barrier(3, timeout=20)
    speculative = serve(dict.fromkeys("xyz", lambda h: (together.wait(), h.answer())))
    report = compare(serve(), speculative, {"prompt": "later", "wave": 1}, "x", "y", "z")
    assert ({result.verdict.value for result in report.results}, speculative.prompts[-1]) == (
        {"identical"},
        "later",
    )


def test_a_passing_rate_limit_is_waited_out(serve):
    statuses = iter([429, 503])
    speculative = serve(
        {"x": lambda h: h.fail(status, "busy") if (status := next(statuses, 0)) else h.answer()}
    )
    assert compare(serve(), speculative, "x").results[0].verdict == "identical"


def test_a_lasting_rate_limit_is_not_the_engines_fault_and_loses_no_result(serve):
    report = compare(serve(), serve({"y": lambda h: h.fail(429, "slow down")}), "x", "y")
    assert ([result.verdict for result in report.results], report.exit_code) == (
        ["identical", "no_baseline"],
        3,
    )
    assert "HTTP 429 (slow down)" in str(report)


def test_a_plain_server_that_reports_drafts_is_an_error(serve):
    reply = {"choices": [{"text": "x"}], "timings": {"draft_n": 3, "draft_n_accepted": 1}}
    with pytest.raises(specparity.UsageError, match="plain side speculates"):
        compare(serve({"x": lambda h: h.send(200, json.dumps(reply))}), serve(), "x")


def test_the_key_comes_from_the_environment_and_goes_nowhere(serve, monkeypatch, tmp_path):
    plain = serve(key="right-key")
    speculative = serve({"x": lambda h: h.fail(500, h.headers["Authorization"])}, key="right-key")
    with pytest.raises(specparity.UsageError, match="needs an API key: HTTP 401"):
        compare(plain, speculative, "x")
    monkeypatch.setenv("SPECPARITY_API_KEY", "wrong-key")
    with pytest.raises(specparity.UsageError, match="rejects the API key") as caught:
        compare(plain, speculative, "x")
    monkeypatch.setenv("SPECPARITY_API_KEY", "right-key")
    monkeypatch.setenv("SPECPARITY_CACHE_DIR", str(tmp_path))
    report = compare(plain, speculative, "x")
    stored = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert report.findings[0].kind == "crash"
    assert "-key" not in str(caught.value) + json.dumps(report.to_dict()) + stored
    assert not list(tmp_path.glob("plain/*"))


def test_a_dead_server(serve):
    dead = serve()
    dead.close()
    with pytest.raises(specparity.UsageError, match=f"nothing answers at {dead.url}"):
        compare(serve(), dead, "x")


def test_servers_of_different_models_or_one_server_twice(serve):
    plain = serve(model="small")
    with pytest.raises(specparity.UsageError, match="do not serve the same model"):
        compare(plain, serve(model="large"), "x")
    with pytest.raises(specparity.UsageError, match="the same server"):
        compare(plain, plain, "x")
    with pytest.raises(specparity.UsageError, match="Did you mean 'small'"):
        compare(plain, serve(model="small"), "x", model="smal")


def test_alone_a_server_without_scores_is_inconclusive(serve):
    report = specparity.run(spec_url=serve().url, cases=[{"prompt": "x"}])
    assert (report.results[0].verdict, report.exit_code) == ("no_baseline", 3)


def test_alone_a_server_cannot_be_checked_for_drift(serve):
    report = specparity.run(spec_url=serve().url, cases=[{"prompt": "x"}], drift=True)
    assert "No logprobs were compared: there is no plain side" in str(report)
