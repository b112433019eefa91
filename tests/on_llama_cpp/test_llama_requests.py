"""What the adapter makes of the real server's replies."""

import math
import os
import signal
from dataclasses import replace

import pytest

from specparity.backends import Request, Spec, UsageError
from specparity.backends.errors import EngineError
from specparity.backends.llama_cpp import bodies
from specparity.backends.llama_cpp.adapter import LlamaCppBackend

pytestmark = pytest.mark.llama_cpp

REQUEST = Request(prompt_ids=(10, 11, 12), max_tokens=12)
EOS = 2


@pytest.fixture
def fresh(plain):
    backend = LlamaCppBackend(replace(plain.setup, timeout=2))
    yield backend
    backend.stop()


def test_the_model_is_described_as_the_server_runs_it(plain):
    model = plain.describe()
    assert (model.vocabulary.eos_ids, model.vocabulary.special_ids) == ((EOS,), (0, 1, 2, 3))
    longest = Request(prompt_ids=(10,) * (model.context_length - 1), max_tokens=2)
    assert [len(output.token_ids) for output in plain.generate([longest])] == [1]


def test_stray_bytes_are_output_and_not_a_crash(plain):
    _, continuation = plain.encode("é", {})
    stray = replace(REQUEST, max_tokens=2, options={"logit_bias": [[continuation, 100]]})
    outputs = plain.generate([stray, replace(stray, stream=True)])
    assert [output.token_ids for output in outputs] == [(continuation, continuation)] * 2


def test_a_stream_that_ends_within_a_character_is_not_at_odds_with_the_reply(plain):
    first, _ = plain.encode("é", {})
    half = replace(REQUEST, max_tokens=1, stream=True, options={"logit_bias": [[first, 100]]})
    (output,) = plain.generate([half])
    assert output.streamed.text == output.text == "\ufffd"


def test_half_a_character_is_scored_and_its_text_goes_to_the_last_token(plain):
    token_ids = plain.encode("aé", {})
    assert [score.exact for score in plain.score(REQUEST, token_ids)] == [True, False, True]
    assert plain._server.pieces((), token_ids) == ("a", "", "é")


def test_scores_leave_out_an_eos_that_the_request_bans(plain):
    starts = [Request(prompt_ids=(token_id,), max_tokens=64) for token_id in range(10, 30)]
    start, output = next(p for p in zip(starts, plain.generate(starts), strict=True) if EOS in p[1].token_ids)
    at_the_end = Request(prompt_ids=(*start.prompt_ids, *output.token_ids[:-1]), max_tokens=1)
    banning = replace(at_the_end, ignore_eos=True)
    (instead,) = plain.generate([banning])
    assert plain.score(at_the_end, instead.token_ids)[0].regret > 0
    assert [method(banning, instead.token_ids)[0].regret for method in (plain.score, plain.follow)] == [0, 0]


def test_following_applies_the_processors_and_carries_on_after_a_difference(plain):
    (best, second, *_) = plain.score(REQUEST, [10])[0].top
    bias = best.logprob - second.logprob + 0.5
    biased = replace(REQUEST, options={"logit_bias": [[second.token_id, bias]]})
    scores = plain.follow(biased, plain.generate([REQUEST])[0].token_ids[:2])
    assert len(scores) == 2
    assert math.isclose(scores[0].regret, 0.5, abs_tol=1e-3)


def test_min_tokens_is_refused_alone(plain):
    refused, served = plain.generate([replace(REQUEST, min_tokens=2), REQUEST])
    assert (refused.kind, served.finish_reason) == ("refused", "length")


@pytest.mark.parametrize(
    ("sent", "kind"),
    [(signal.SIGKILL, "crash"), pytest.param(signal.SIGSTOP, "hang", marks=pytest.mark.long)],
)
def test_a_dead_or_stuck_server_fails_the_whole_wave(fresh, monkeypatch, sent, kind):
    monkeypatch.setattr("specparity.backends.http.transport.RETRY_PAUSES", ())
    fresh.start(Spec(method="ngram"))
    os.kill(fresh._server.launched._group.process.pid, sent)
    with pytest.raises(EngineError) as raised:
        fresh.generate([REQUEST] * 200)
    assert raised.value.failure.kind == kind


def test_a_request_field_that_the_server_would_ignore_is_named(fresh, monkeypatch):
    monkeypatch.setitem(bodies.NEUTRAL_SAMPLING, "renamed", 0)
    with pytest.raises(UsageError, match="has no field 'renamed' in /completion"):
        fresh.describe()
