"""Random requests on an engine's own API, which tell whether a client could see a mutant.

They owe nothing to specparity's suites or its judge. Stops are taken from what the plain engine says.
"""

import random
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
# Of the tiny models: the ids of ordinary tokens, and the context.
_IDS, _CONTEXT = range(8, 320), 1024


def _prompt(rng: random.Random, length: int = 0) -> list[int]:
    """Of few distinct tokens, or of many, so that n-gram drafts come in some."""
    length = length or rng.choice([1, 2, rng.randint(3, 18), rng.randint(3, 70), rng.randint(30, 200)])
    return rng.choices(rng.sample(_IDS, rng.choice([3, 12, 300])), k=length)


def _sometimes(rng: random.Random, share: float, **choices: list[Any]) -> Json:
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < share}


class Transformers:
    """One request at a time. Stop strings are left out: with speculation they fail in any case."""

    def __init__(self, backend: Any) -> None:
        self._engine = backend._engine

    def waves(self, seed: int) -> Iterator[list[Json]]:
        rng = random.Random(seed)
        for number in range(64):
            budget = 64 if number % 16 == 15 else rng.choice([rng.randint(1, 7), rng.randint(6, 20)])
            prompt = _prompt(rng, _CONTEXT - budget if number == 62 else 0)
            request = {
                "input_ids": prompt,
                "max_new_tokens": budget,
                "do_sample": False,
                "eos_token_id": [320],
            }
            request |= _sometimes(rng, 0.15, repetition_penalty=[0.5, 1.5], no_repeat_ngram_size=[1, 2, 3])
            said = self.answers([request])[0]["tokens"]
            place = rng.randrange(len(said))
            request |= _sometimes(
                rng, 0.4, eos_token_id=[[said[place]], [said[-1], said[place]], prompt[-1:]]
            )
            request |= _sometimes(rng, 0.2, min_new_tokens=[place, place + 1, rng.randint(1, budget)])
            request |= _sometimes(rng, 0.1, bad_words_ids=[[said[max(place - 1, 0) : place + 1]]])
            request |= _sometimes(rng, 0.3, streams=[True], output_scores=[True])
            if number % 4 == 1:
                request |= {"do_sample": True, "seed": number, "temperature": rng.choice([0.7, 1.0, 1.5])}
                request |= {"top_k": rng.choice([0, 0, 5]), "top_p": rng.choice([1.0, 1.0, 0.8])}
            yield [request]

    def answers(self, wave: list[Json]) -> list[Json]:
        from specparity.backends.transformers.standalone import CollectingStreamer

        (request,) = map(dict, wave)
        streamer, steps = CollectingStreamer() if request.pop("streams", False) else None, []
        self._engine.model.register_forward_hook(lambda _, __, output: steps.append(output.logits.shape[1]))
        scores = request.get("output_scores", False)
        output = self._engine.call(request, streamer=streamer, return_dict_in_generate=scores)
        best = (
            [row[0].log_softmax(-1).topk(3).values.clamp(min=-99) for row in output.scores] if scores else []
        )
        return [
            {
                "tokens": (output.sequences if scores else output)[0, len(request["input_ids"]) :].tolist(),
                "ending": streamer and list(streamer),
                "logprobs": [value for row in best for value in row.tolist()],
                "steps": steps,
                "sampled": request["do_sample"],
            }
        ]


class Vllm:
    """Batches that requests join as they run. Grammars are left out, and so is what crashes a CPU build."""

    def __init__(self, backend: Any) -> None:
        self._llm = backend._llm

    def waves(self, seed: int) -> Iterator[list[Json]]:
        rng = random.Random(seed)
        for size, sampled in ((6, 0), (1, 0), (48, 0), (40, 0.4), (8, 1), (2, 0), (48, 0)):
            wave = [self._request(rng, _prompt(rng), rng.randint(1, 20)) for _ in range(size)]
            yield self._with_endings(rng, wave, sampled)
        # These reach the end of the context, and together need more than one prefill.
        yield [
            self._request(rng, _prompt(rng, _CONTEXT - room), 12) | {"joins": 0} for room in (1, 3, 6, 9, 40)
        ]

    def answers(self, wave: list[Json]) -> list[Json]:
        import vllm
        from vllm.sampling_params import RequestOutputKind

        engine, step = self._llm.llm_engine, 0
        chunks: list[list[Any]] = [[] for _ in wave]
        while engine.has_unfinished_requests() or step <= max(request["joins"] for request in wave):
            for number, request in enumerate(wave):
                if request["joins"] == step:
                    fields = {k: list(v) if isinstance(v, tuple) else v for k, v in request["params"].items()}
                    params = vllm.SamplingParams(**fields, output_kind=RequestOutputKind.DELTA)
                    engine.add_request(str(number), {"prompt_token_ids": list(request["prompt"])}, params)
            for output in engine.step() if engine.has_unfinished_requests() else ():
                chunks[int(output.request_id)] += output.outputs
            step += 1
        return [self._answer(request, own) for request, own in zip(wave, chunks, strict=True)]

    def _answer(self, request: Json, chunks: list[Any]) -> Json:
        rows = [row for chunk in chunks for row in chunk.logprobs or ()]
        return {
            "tokens": [token for chunk in chunks for token in chunk.token_ids],
            "ending": [
                "".join(chunk.text for chunk in chunks),
                chunks[-1].finish_reason,
                chunks[-1].stop_reason,
            ],
            "logprobs": [value for row in rows for id_ in sorted(row) for value in (id_, row[id_].logprob)],
            "steps": [len(chunk.token_ids) for chunk in chunks],
            "sampled": request["params"]["temperature"] > 0,
        }

    def _request(self, rng: random.Random, prompt: list[int], budget: int) -> Json:
        params = {"max_tokens": budget, "temperature": 0}
        params |= _sometimes(rng, 0.1, repetition_penalty=[0.5, 1.5], frequency_penalty=[-1.0, 1.5])
        params |= _sometimes(rng, 0.1, presence_penalty=[-1.0, 1.5], allowed_token_ids=[rng.sample(_IDS, 9)])
        params |= _sometimes(rng, 0.2, logprobs=[0, 3], ignore_eos=[True])
        return {"prompt": prompt, "params": params, "joins": rng.choice([0, 0, rng.randint(1, 4)])}

    def _with_endings(self, rng: random.Random, wave: list[Json], sampled: float) -> list[Json]:
        decode = self._llm.get_tokenizer().decode
        for request, answer in zip(wave, self.answers(wave), strict=True):
            params, said = request["params"], answer["tokens"]
            place = rng.randrange(len(said))
            texts = [decode(said[start : start + rng.randint(1, 2)]) for start in (place, max(place - 1, 0))]
            params |= _sometimes(rng, 0.3, stop=[texts, texts[:1], [texts[0][-1:]]] if all(texts) else [[]])
            params |= _sometimes(
                rng, 0.3, stop_token_ids=[said[place : place + 1]], min_tokens=[place, place + 1]
            )
            params |= _sometimes(rng, 0.2, include_stop_str_in_output=[True])
            if "allowed_token_ids" not in params and texts[1].strip() and texts[1].isascii():
                params |= _sometimes(rng, 0.3, bad_words=[texts[1:]])
            if rng.random() < sampled:
                params |= {"temperature": rng.choice([0.7, 1.0, 1.5]), "seed": rng.randrange(1 << 30)}
                params |= rng.choice([{}, {"top_p": 0.8}])
        return wave


WORKLOADS = {"transformers": Transformers, "vllm": Vllm}
