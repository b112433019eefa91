"""An engine with made-up logits and rounding, for testing what the harness does about near-ties."""

import importlib
import math
import os
import random
import time
from pathlib import Path

from specparity import backends as api

SIZE = 30
ROUNDING = {"bfloat16": 0.04, "float32": 1e-6}


def word(token_id):
    return f" w{token_id}"


class ScriptedBackend(api.Backend):
    """The spec's options are its faults, and `--engine` has those of both sides."""

    methods = ("ngram",)

    def describe(self):
        self._dtype = self.setup.dtype or "bfloat16"
        return api.ModelInfo(
            engine_version="1",
            vocabulary=api.Vocabulary(size=SIZE + 1),
            context_length=4096,
            has_chat_template=False,
            fingerprint=self.setup.options.get("fingerprint"),
            chat_features=("structured",) if self.setup.options.get("grammars") else (),
            has_experts=self.setup.options.get("experts", False),
        )

    def encode(self, prompt, options):
        return [1 + byte % SIZE for byte in prompt.encode()]

    def start(self, spec):
        if self._dtype in self.setup.options.get("lacks", ()):
            raise RuntimeError("no kernel for this dtype")
        if spec and "start_error" in spec.options:
            raise RuntimeError(spec.options["start_error"])
        if spec and spec.method not in self.methods:
            raise api.RefusedError(f"no method {spec.method}")
        self._speculates, self._served = spec is not None, 0
        # Its weights come from a module or a file, if the environment names one.
        self._weights = importlib.import_module(name).WEIGHTS if (name := os.getenv("WEIGHTS_MODULE")) else ""
        self._weights += Path(path, "weights").read_text() if (path := os.getenv("WEIGHTS_FOLDER")) else ""
        self._faults = {**self.setup.options, **(spec.options if spec else {})}
        return api.EngineInfo(dtype=self._dtype, device="none", room_for_another=True, fits_in_float32=True)

    def generate(self, requests, logprobs=False):
        self._batch = len(requests)
        outputs = [self._bad_draw(r) or self._decode(r, row, logprobs) for row, r in enumerate(requests)]
        self._served += 1
        if "tally" in self._faults and not self._speculates:
            with Path(self._faults["tally"]).open("a") as tally:
                tally.write("." * len(requests))
        return outputs

    def generate_with_logprobs(self, requests):
        if self._faults.get("dies_of_logprobs"):
            os._exit(1)
        return None if self._faults.get("mute") else self.generate(requests, logprobs=True)

    def score(self, request, token_ids):
        contexts = ((*request.prompt_ids, *token_ids[:end]) for end in range(len(token_ids)))
        rows = [self._logprobs(context, "prefill") for context in contexts]
        return [
            api.TokenScore(
                logprob=row[token_id],
                top=tuple(
                    api.Choice(token_id=id_, piece=word(id_), logprob=row[id_]) for id_ in list(row)[:5]
                ),
            )
            for row, token_id in zip(rows, token_ids, strict=True)
        ]

    def follow(self, request, token_ids):
        scores = self.score(request, token_ids)
        others = (at + 1 for at, score in enumerate(scores) if score.regret)
        return scores[: next(others, None)] if self._faults.get("follows_to_a_tie") else scores

    def _logprobs(self, context, path, spread=1.0):
        true, error = random.Random(repr(context) + self._weights), random.Random(repr((context, path)))
        scale = spread * self.setup.options.get("rounding", ROUNDING[self._dtype])
        logits = {id_: true.gauss(0, 2) + error.gauss(0, scale) for id_ in range(1, SIZE + 1)}
        total = math.log(sum(map(math.exp, logits.values())))
        return {id_: logits[id_] - total for id_ in sorted(logits, key=logits.get, reverse=True)}

    def _bad_draw(self, request):
        is_bad = request.temperature and (request.seed or 0) % 7 in self._faults.get("bad_seeds", ())
        return is_bad and api.Failure(kind="crash", message="the grammar rejected a token")

    def _decode(self, request, row, logprobs):
        faults, tokens, listed = self._faults, [], []
        if "only" in faults and faults["only"] not in (request.prompt or ""):
            faults = {}
        if faults.get("refuses"):
            return api.Failure(kind="refused", message="not supported")
        if faults.get("empty"):
            return api.Generation(
                text="", counters=api.Counters(drafted=10, accepted=5) if self._speculates else None
            )
        if request.prompt == faults.get("dies_of", ""):
            os._exit(1)
        if request.prompt == faults.get("hangs_on", ""):
            time.sleep(3600)
        broken = row == faults.get("bad_row") or (faults.get("second_time") and self._served)
        slip = faults.get("slips_by") if faults.get("in_batches_of", self._batch) == self._batch else None
        for position in range(request.max_tokens):
            own = self._logprobs((*request.prompt_ids, *tokens), self._speculates, faults.get("spread", 1))
            best, second, *_, last = own
            lenient = 0 if logprobs and faults.get("shy") else faults.get("lenient", 0)
            tokens.append(
                last if broken and position == 3 else second if own[best] - own[second] < lenient else best
            )
            is_late = len(request.prompt_ids) + position >= faults.get("slips_from", 0)
            if slip and is_late and (near := [id_ for id_ in own if 0 < own[best] - own[id_] - slip < 0.3]):
                tokens[-1], slip = near[0], None
                own = {**own, near[0]: own[best] + 0.01}
            if position == faults.get("skewed_at") and row < faults.get("skewed_rows", math.inf):
                own[second] -= 3
            listed.append(api.Distribution.of_row(own, tokens[-1], 10))
            if tokens[-1] in request.stop_token_ids and not faults.get("never_stops"):
                break
        accepted = int(request.prompt == faults["accepts_in"]) if "accepts_in" in faults else 5
        return api.Generation(
            token_ids=tuple(tokens),
            text="".join(map(word, tokens[row == faults.get("garbled_row") :])),
            pieces=tuple(map(word, tokens)),
            finish_reason="length" if len(tokens) == request.max_tokens else "stop",
            counters=api.Counters(drafted=10, accepted=accepted) if self._speculates else None,
            logprobs=tuple(listed) if logprobs else None,
        )
