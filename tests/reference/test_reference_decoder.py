"""With no fault planted, the decoder is right."""

import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from specparity.backends import Counters, RefusedError, Request

pytestmark = pytest.mark.engine

QUICK = ("llama", "mistral")
OTHERS = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
)
PENALTIES = (
    {},
    {"repetition_penalty": 1.4},
    {"frequency_penalty": 0.7, "presence_penalty": -1.0},
    {"logit_bias": {"2": 4, "40": 3}},
    # With few tokens to choose from, n-gram drafts are often right.
    {"logit_bias": {"10": 50, "11": 50, "12": 50}, "frequency_penalty": 0.3},
)


def prompt(length, seed=0):
    return tuple(random.Random(seed).choices(range(4, 100), k=length))


def request(length=9, text=0, **fields):
    return Request(prompt_ids=prompt(length, text), **{"max_tokens": 20, "ignore_eos": True, **fields})


def by_transformers(model, request):
    import torch

    ids = torch.tensor([request.prompt_ids])
    output = model.module.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=request.max_tokens,
        min_new_tokens=request.min_tokens,
        eos_token_id=list(request.stop_token_ids) or model.size,
        **request.options,
    )
    return tuple(output[0, ids.shape[1] :].tolist())


def uncounted(generations):
    return [replace(generation, counters=None, steps=None, events=()) for generation in generations]


@pytest.mark.parametrize(
    "architecture", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in OTHERS)]
)
def test_both_sides_decode_as_transformers_does(architecture, model_of, decoder_of):
    requests = [request(1), request(7, max_tokens=3), request(70, options={"repetition_penalty": 1.5})]
    expected = [by_transformers(model_of(architecture), each) for each in requests]
    for method in (None, "draft"):
        outputs = decoder_of(method, architecture=architecture).generate(requests)
        assert [output.token_ids for output in outputs] == expected


def test_every_architecture_that_is_let_in_is_tested():
    from specparity.backends.reference.model import ARCHITECTURES

    assert {*QUICK, *OTHERS} == set(ARCHITECTURES)


def test_min_tokens_holds_a_stop_id_back_as_transformers_does(model_of, decoder_of):
    (free,) = decoder_of().generate([request()])
    held = request(stop_token_ids=free.token_ids[2:5], min_tokens=4)
    (output,) = decoder_of().generate([held])
    assert output.token_ids == by_transformers(model_of("llama"), held)
    assert output.token_ids[2] != free.token_ids[2]


def test_bias_and_penalties_have_their_usual_meaning(decoder_of):
    import torch

    options = {
        "repetition_penalty": 2,
        "frequency_penalty": 0.5,
        "presence_penalty": 0.25,
        "logit_bias": {"3": 7},
    }
    decoder = decoder_of()
    row = decoder.row(Request(prompt_ids=(0, 4), max_tokens=9, options=options))
    row.tokens += [1, 2]
    assert decoder.process(row, [1], torch.tensor([4.0, 4, 4, 4, -4])).tolist() == [2, 0.75, 1.25, 11, -8]


def varied(rng, base, plain):
    """Stops are taken from what the plain side said, or they would never be met."""
    at = rng.randrange(len(plain.token_ids))
    start = rng.randrange(len(plain.text))
    stop = rng.choice(
        [{}, {"stop_token_ids": (plain.token_ids[at],)}, {"stop": (plain.text[start : start + 3],)}]
    )
    limits = {"max_tokens": rng.randint(1, 20), "min_tokens": rng.choice([0, 0, at, at + 1])}
    return replace(base, **stop, **limits, ignore_eos=False, stream=True)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 15))])
def test_speculation_batching_and_the_prefix_cache_change_nothing(seed, decoder_of):
    rng = random.Random(seed)
    architecture, method = ("llama", "mistral", "gemma2")[seed % 3], ("draft", "ngram")[seed % 2]
    plain = decoder_of(architecture=architecture, prefix_cache=False)
    # One seed for all, so that the prompts share prefixes.
    bases = [
        request(rng.choice([1, 2, 5, 16, 17, 33]), seed, options=rng.choice(PENALTIES)) for _ in range(16)
    ]
    requests = [varied(rng, *pair) for pair in zip(bases, plain.generate(bases), strict=True)]
    # A random model may repeat nothing, and then no n-gram draft would be accepted.
    requests.append(replace(bases[0], options={"logit_bias": {"70": 100}}, stream=True))
    sizes = {"prefill_chunk": rng.choice([3, 8]), "block_size": rng.choice([1, 4]), "max_batch": 6}

    outputs = decoder_of(method, (4, 1, 30, 2, 7)[seed % 5], architecture, **sizes).generate(requests)

    assert uncounted(outputs) == uncounted(plain.generate(requests))
    assert all((out.streamed.text, out.streamed.token_ids) == (out.text, out.token_ids) for out in outputs)
    total = Counters.total(output.counters for output in outputs)
    assert total.accepted > 0
    assert total.rejections > 0


def test_the_text_ends_before_a_stop_string_and_the_ids_with_it(decoder_of):
    (free,) = decoder_of().generate([request()])
    stop = "".join(free.pieces[5:8])
    (output,) = decoder_of("draft").generate([request(stop=(stop,))])
    assert (output.token_ids, output.text) == (free.token_ids[:8], "".join(free.pieces[:5]))
    assert output.finish_reason == "stop"


def test_a_character_of_several_tokens_is_streamed_whole(decoder_of):
    from specparity.backends.reference.row import Pick

    decoder = decoder_of()
    row, chunks = decoder.row(request()), []
    for token in decoder.model.checkpoint.encode("é漢!"):
        decoder.frontend.emit(row, [Pick(token, None)])
        chunks.append(decoder.frontend.chunk(row))
    assert chunks == ["", "é", "", "", "漢", "!"]


def test_an_output_ends_with_the_context(decoder_of):
    decoder = decoder_of("ngram", prefill_chunk=1024)
    (output,) = decoder.generate([request(decoder.model.context_length - 3)])
    assert (len(output.token_ids), output.finish_reason) == (3, "length")


def test_steps_and_scores_tell_what_verification_saw(decoder_of):
    from specparity.backends.transformers.scoring import teacher_forced

    decoder = decoder_of("draft")
    asked, unasked = decoder.run([decoder.row(request(), logprobs=True), decoder.row(request())])
    assert unasked.scores is None
    assert [token for step in asked.steps for token in step.tokens] == asked.output == unasked.output
    assert all(step.tokens[:-1] == step.draft[: step.accepted] for step in asked.steps)
    prefill = teacher_forced(decoder.model.module, decoder.model.checkpoint, prompt(9), asked.output)
    for seen, prefilled in zip(asked.scores, prefill, strict=True):
        assert {choice.token_id: choice.logprob for choice in seen.top} == pytest.approx(
            {choice.token_id: choice.logprob for choice in prefilled.top}, abs=1e-4
        )


def sequence_probabilities(model, request):
    """By transformers' own processors."""
    import torch
    import transformers

    warp = transformers.LogitsProcessorList(
        [
            transformers.SequenceBiasLogitsProcessor(
                [[[id_], 50.0] for id_ in request.options["logit_bias"]]
            ),
            transformers.TemperatureLogitsWarper(request.temperature),
            transformers.TopKLogitsWarper(request.top_k),
            transformers.TopPLogitsWarper(request.top_p),
        ]
    )
    found = {(): 1.0}
    for _ in range(request.max_tokens):
        ids = torch.tensor([request.prompt_ids + start for start in found])
        rows = warp(ids, model.module(ids).logits[:, -1]).double().softmax(-1).tolist()
        found = {
            (*start, token): found[start] * p
            for start, row in zip(found, rows, strict=True)
            for token, p in enumerate(row)
            if p
        }
    return found


@pytest.mark.parametrize("method", [pytest.param("ngram", marks=pytest.mark.long), "draft"])
def test_sampling_keeps_the_distribution(method, decoder_of):
    from scipy.stats import chisquare

    count = 400
    decoder = decoder_of(method, k=2, noise=0.4, max_batch=count)
    # Only the prompt's four tokens are likely, so that n-gram drafts have a chance.
    options = {"logit_bias": dict.fromkeys(range(10, 14), 50)}
    hot = request(max_tokens=3, temperature=6.0, top_k=3, top_p=0.7, options=options)
    hot = replace(hot, prompt_ids=(10, 11, 12, 13, 12, 11))
    expected = sequence_probabilities(decoder.model, hot)

    rows = decoder.run([decoder.row(replace(hot, seed=seed)) for seed in range(count)])

    seen, total = Counter(tuple(row.output) for row in rows), Counters.total(row.counters() for row in rows)
    assert min(total.accepted, total.rejections) > count / 10
    assert seen.keys() <= expected.keys()
    assert chisquare([seen[key] for key in expected], [count * p for p in expected.values()]).pvalue > 0.01


def test_a_seed_fixes_a_sample_whatever_its_neighbours(decoder_of):
    hot = request(temperature=1.0, seed=5)
    (alone,) = decoder_of("draft").generate([hot])
    other, together = decoder_of("draft").generate([replace(hot, seed=6), hot])
    assert together == alone != other


def test_a_drafter_may_have_more_padding_in_its_vocabulary(model_of, decoder_of):
    decoder = decoder_of("draft", noise=0.01)
    drafter = decoder.drafter.runner.model
    drafter.module.resize_token_embeddings(drafter.size + 16, mean_resizing=False)
    drafter.size += 16
    greedy, sampled = decoder.generate([request(), request(temperature=1.0, seed=0)])
    assert greedy.token_ids == by_transformers(model_of("llama"), request())
    assert sampled.counters.accepted > 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "mamba"}, "cannot decode mamba"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "dynamic RoPE"),
    ],
)
def test_what_it_would_decode_wrongly_is_refused(change, words, model_of, tmp_path):
    from specparity.backends.reference.model import Model

    config = shutil.copytree(model_of("llama").checkpoint.folder, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(RefusedError, match=words):
        Model(str(config.parent))
