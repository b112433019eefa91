"""Each fault changes what its family should, from where it says that it fired, and nothing otherwise."""

import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import pytest

from specparity.backends import Counters, Request, UsageError
from specparity.backends.reference.faults.catalogue import FAULTS
from specparity.backends.reference.faults.fault import Site
from specparity.backends.reference.row import Draft

K, LENGTH = 4, 20
PLANTED = [fault for fault in FAULTS.values() if fault.family]


def each_of(*families, but=()):
    """All but the first fault of each family are left to the long run."""
    cases = []
    for family in families:
        first, *others = (
            name for name, fault in FAULTS.items() if fault.family == family and name not in but
        )
        cases += [first, *(pytest.param(name, marks=pytest.mark.long) for name in others)]
    return pytest.mark.parametrize("name", cases)


def request(length, text=0, **fields):
    prompt_ids = tuple(random.Random(text).choices(range(4, 100), k=length))
    return Request(prompt_ids=prompt_ids, **{"max_tokens": LENGTH, "ignore_eos": True, **fields})


def ordinary(plain):
    return [[request(3 + text, text, stream=text % 2 == 0) for text in range(10)], [request(3, max_tokens=1)]]


def stops(plain):
    said = plain(request(6))
    ids = [{"stop_token_ids": (token,)} for token in said.output[1:9]]
    runners_up = tuple({score.top[1].token_id for score in said.scores} - {*said.output})
    strings = [{"stop": (said.text[at : at + 2],), "stream": True} for at in range(2, 8)]
    others = [{"stop_token_ids": runners_up}, *({"max_tokens": count} for count in range(1, 11))]
    return [[request(6, **fields) for fields in (*ids, *strings, *others)]]


def processors(plain):
    said = plain(request(6)).output
    few = {"logit_bias": dict.fromkeys(range(10, 14), 50), "frequency_penalty": 2.0}
    held = [
        request(6, stop_token_ids=(said[at],), min_tokens=at + more) for at in range(1, 6) for more in (0, 1)
    ]
    return [
        [request(5, 9)],
        *([request(5, text, options=few) for text in pair] for pair in ((0, 1), (2, 3))),
        held,
    ]


def batches(plain):
    mixed = [request(3 + text, text, max_tokens=8 + 3 * text) for text in range(4)]
    return [[request(5)], mixed, [request(5), request(6, temperature=2.0, seed=0)]]


def prefixes(plain):
    first = request(40, max_tokens=8)
    parting = replace(first, prompt_ids=first.prompt_ids[:26] + request(14, 1).prompt_ids)
    return [[first], [first, parting, *(request(5, text, max_tokens=8) for text in range(6))]]


def lengths(*prompts):
    return lambda plain: [[request(length, length, max_tokens=12) for length in prompts]]


def characters(plain):
    """The penalty makes the two bytes of an é take turns."""
    from specparity.cases.tiny.tokenizer import BYTES, SPECIAL_TOKENS

    first, second = (len(SPECIAL_TOKENS) + BYTES.index(byte) for byte in "Ã©")
    halves = {"logit_bias": {first: 50.5, second: 50}, "frequency_penalty": 1}
    return [[request(5, options=halves), request(5)]]


def scheduled(plain):
    wave = [request(5, text) for text in range(20)]
    timed = [{"join_after": 3}, {"aborted_of": LENGTH, "max_tokens": 3}, {"preempt_after": 5}]
    return [[request(4)], [*wave, *(request(6, text, **fields) for text, fields in enumerate(timed))]]


WAVES_OF_FAMILY = {5: stops, 6: processors, 7: batches, 8: prefixes, 9: lengths(5, 6, 65, 66, 68)}
WAVES_OF_FAULT = {
    "stale-penalty-counts": processors,
    **dict.fromkeys(
        ("joined-one-short", "aborted-draft-kept", "rejected-token-recomputed", "rows-past-the-graph"),
        scheduled,
    ),
    "stream-leaks-stop": stops,
    "character-split": characters,
    "waits-for-a-draft": stops,
    "positions-clamped": lengths(5, 125),
    "positions-wrap": lengths(5, 253),
    "cache-wraps": lengths(5, 600),
    "window-ignored": lengths(2, 14, 20),
    "window-per-block": lengths(2, 14, 20),
    "drafter-lost-when-long": lengths(5, 130),
}


class Crib:
    """Drafts from the plain side's scores, with the runner-up for one token in four. It costs no pass."""

    method, k = "ngram", K

    def __init__(self, plain):
        self._plain = plain

    def propose(self, lengths):
        return [self._draft(row, length) for row, length in lengths.items()]

    def _draft(self, row, length):
        start, rng = len(row.output), random.Random(sum(row.tokens))
        scores = self._plain(replace(row.request, max_tokens=LENGTH + K, stop=(), stop_token_ids=())).scores
        tokens = [score.top[rng.random() < 0.25].token_id for score in scores[start : start + length]]
        return Draft(tokens, [None] * len(tokens))


@pytest.fixture(scope="session")
def bench(decoder_of):
    """Gives a fault's decoder and its waves, in which each row has a twin from the plain side."""
    from specparity.backends.reference.decoder import Decoder

    @cache
    def plain_side(architecture):
        decoder, known = decoder_of(architecture=architecture, prefix_cache=False), {}

        def plain(*requests):
            new = {
                repr(each): decoder.row(each, logprobs=True) for each in requests if repr(each) not in known
            }
            known.update(zip(new, decoder.run(list(new.values())), strict=True))
            return known[repr(requests[0])]

        return decoder.model, plain

    def prepare(name):
        fault = FAULTS[name]
        model, plain = plain_side("mistral" if "window" in name else "llama")
        waves = WAVES_OF_FAULT.get(name, WAVES_OF_FAMILY.get(fault.family, ordinary))(plain)
        requests = [each for wave in waves for each in wave]
        plain(
            *requests,
            *(replace(each, max_tokens=LENGTH + K, stop=(), stop_token_ids=()) for each in requests),
        )
        decoder = decoder_of(fault.method) if fault.method else Decoder(model, Crib(plain))
        return decoder, waves, plain

    return prepare


def play(decoder, waves):
    """A row that is still running after twice the steps that it can need is stuck."""
    rows = [[decoder.row(each) for each in wave] for wave in waves]
    for wave in rows:
        list(islice(decoder.steps(wave), 2 * LENGTH))
    return [row for wave in rows for row in wave]


def seen(row):
    stream = "".join(step.chunk for step in row.steps) if row.request.stream else None
    return row.output, row.text, stream, row.finish_reason


@pytest.fixture
def fired(bench):
    """The rows in which a fault fired, with their twins, after checking that it did no more than it says."""

    def run(name):
        decoder, waves, plain = bench(name)
        site = Site(FAULTS[name], decoder)
        rows = [row for row in play(decoder, waves) if not (row.sampled or row.request.aborted_of)]
        touched = []
        for row in rows:
            twin, at = plain(row.request), site.fired_at(row)
            if at is None:
                assert seen(row) == seen(twin)
            else:
                assert row.output[:at] == twin.output[:at]
                touched.append((row, twin))
        if FAULTS[name].trigger:
            assert len(touched) < len(rows)
        return touched

    return run


@pytest.mark.engine
class TestEachFault:
    @each_of(1, 2, 3, 4, 6, 7, 8, 9, 10, but=["draft-past-context", "later-choices-unchecked"])
    def test_it_changes_tokens(self, name, fired):
        assert any(row.output != twin.output for row, twin in fired(name))

    @each_of(5)
    def test_it_changes_only_the_length(self, name, fired):
        pairs = [sorted((row.output, twin.output), key=len) for row, twin in fired(name)]
        assert pairs
        assert all(short == long[: len(short)] != long for short, long in pairs)

    @each_of(12)
    def test_it_only_lowers_acceptance(self, name, fired, bench):
        touched = fired(name)
        assert all(seen(row) == seen(twin) for row, twin in touched)
        healthy = play(bench(name)[0], [[row.request for row, _ in touched]])
        before, after = (Counters.total(row.counters() for row in rows) for rows in (healthy, dict(touched)))
        assert after.accepted / after.drafted < 0.7 * before.accepted / before.drafted

    @each_of(13, but=["logprobs-of-first-row"])
    def test_it_changes_only_text(self, name, fired):
        touched = fired(name)
        assert all(row.output == twin.output for row, twin in touched)
        assert any(seen(row) != seen(twin) for row, twin in touched)

    @each_of(14)
    def test_it_never_ends(self, name, fired):
        assert {row.finish_reason for row, _ in fired(name)} == {None}

    @each_of(None)
    def test_a_control_changes_nothing(self, name, fired):
        assert fired(name) == []

    @pytest.mark.long
    @pytest.mark.parametrize("name", [None, *(fault.name for fault in PLANTED if fault.family == 11)])
    def test_it_skews_samples_alone(self, name, decoder_of):
        import torch
        from scipy.stats import chisquare

        decoder, count, temperature = decoder_of("draft"), 600, 0.2
        site = name and Site(FAULTS[name], decoder)
        hot = decoder.row(request(1, temperature=temperature, top_k=3, seed=0))
        target, drafter = temperature * torch.tensor([[45, 50, 5, 4], [90, 5, 5, 1]]).log()

        def first_token():
            token, proposal = decoder.drafter.choose(hot, drafter)
            return decoder.sampler.verify(hot, Draft([token], [proposal]), [target, target])[0].token

        counts = Counter(first_token() for _ in range(count))
        expected = [count * share for share in (0.45, 0.5, 0.05)]
        skewed = 3 in counts or chisquare([counts[token] for token in range(3)], expected).pvalue < 0.001
        assert skewed == bool(name)
        (greedy,) = play(decoder, [[request(3, max_tokens=3)]])
        assert greedy.output == play(decoder_of(), [[greedy.request]])[0].output
        assert not site or site.fired_at(greedy) is None

    def test_a_draft_past_the_context_crashes_without_naming_the_fault(self, decoder_of):
        decoder = decoder_of("ngram", prefill_chunk=1024)
        site = Site(FAULTS["draft-past-context"], decoder)
        short, long = decoder.row(request(5)), decoder.row(request(decoder.model.context_length - K))
        decoder.run([short])
        with pytest.raises(IndexError) as crash:
            decoder.run([long])
        assert (site.fired_at(short), site.fired_at(long)) == (None, len(long.output))
        assert not any(Path(entry.path).parent.name == "faults" for entry in crash.traceback)

    def test_a_fault_can_be_taken_out_again(self, bench):
        decoder, waves, plain = bench("half-block-hit")
        with Site(FAULTS["half-block-hit"], decoder):
            assert any(seen(row) != seen(plain(row.request)) for row in play(decoder, waves))
        assert all(seen(row) == seen(plain(row.request)) for row in play(decoder, waves))

    def test_the_plain_side_takes_no_fault(self, decoder_of):
        with pytest.raises(UsageError, match="needs the method ngram or draft"):
            Site(FAULTS["no-rollback"], decoder_of())


def test_the_catalogue_covers_every_family_and_holds_a_quarter_out():
    held_out = [fault for fault in PLANTED if fault.held_out]
    assert {fault.family for fault in PLANTED} == {fault.family for fault in held_out} == set(range(1, 15))
    assert len(PLANTED) >= 40
    assert sum(fault.trigger is not None for fault in PLANTED) >= len(PLANTED) / 2
    assert 0.2 <= len(held_out) / len(PLANTED) <= 0.3


def test_the_catalogue_needs_no_torch():
    code = "import sys, specparity.backends.reference.adapter; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
