"""An engine that does no work, for scale.py. It recites the built-in suites, and now and then strays."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import specparity.backends as api

#: Of a hundred outputs. The rest are identical.
MIX = {"near_tie": 5.0, "wrong_token": 0.7, "overrun": 0.3}
_REGRETS = {"near_tie": 1e-5, "wrong_token": 2.0}
# Python keeps one copy of each small number, which would flatter us.
_FIRST_ID = 1000


class Corpus:
    def __init__(self, suites: Path) -> None:
        text = "".join(path.read_text(encoding="utf-8") for path in sorted(suites.glob("*.yaml")))
        self.pieces = self.split(text)
        self.id_of = {piece: number for number, piece in enumerate(dict.fromkeys(self.pieces), _FIRST_ID)}
        self.piece_of = {number: piece for piece, number in self.id_of.items()}
        self.ids = tuple(map(self.id_of.__getitem__, self.pieces))

    @staticmethod
    def split(text: str) -> list[str]:
        return re.findall(r" ?[^\W\d]{1,7}| ?\S|\s+", text)

    def encode(self, text: str) -> list[int]:
        """A piece that the suites lack gets a new id."""
        pieces = self.split(text)
        for piece in pieces:
            self.piece_of[self.id_of.setdefault(piece, _FIRST_ID + len(self.id_of))] = piece
        return [self.id_of[piece] for piece in pieces]

    def passage(self, chance: random.Random, length: int) -> tuple[int, ...]:
        start = chance.randrange(len(self.ids) - length)
        return self.ids[start : start + length]

    def output(self, token_ids: tuple[int, ...]) -> api.Generation:
        pieces = tuple(map(self.piece_of.__getitem__, token_ids))
        return api.Generation(
            token_ids=token_ids, text="".join(pieces), pieces=pieces, finish_reason="length"
        )


class InstantBackend(api.Backend):
    """Its model is the folder of the suites."""

    methods = ("ngram",)

    def describe(self) -> api.ModelInfo:
        self._corpus = Corpus(Path(self.setup.model))
        self._sure_of = cache(self._score)
        return api.ModelInfo(
            engine_version="1",
            vocabulary=api.Vocabulary(size=50_000, eos_ids=(2,), special_ids=(0, 1, 2)),
            context_length=8192,
            has_chat_template=False,
            fingerprint="instant",
        )

    def encode(self, prompt: Any, options: Mapping[str, Any]) -> Sequence[int]:
        return [self._corpus.id_of.get(piece, _FIRST_ID) for piece in Corpus.split(prompt)]

    def start(self, spec: api.Spec | None) -> api.EngineInfo:
        self._speculates = spec is not None
        return api.EngineInfo(dtype="float32", device="none", room_for_another=True)

    def generate(self, requests: Sequence[api.Request]) -> Sequence[api.Generation]:
        return [self._generate(request) for request in requests]

    def score(self, request: api.Request, token_ids: Sequence[int]) -> Sequence[api.TokenScore]:
        plain, speculative, verdict, at = self._outputs(request)
        scores = list(map(self._sure_of, token_ids))
        if verdict in _REGRETS and token_ids[at] == speculative[at]:
            best, *rest = self._sure_of(plain[at]).top
            own = replace(scores[at].top[0], logprob=best.logprob - _REGRETS[verdict])
            scores[at] = api.TokenScore(logprob=own.logprob, top=(best, own, *rest[1:]))
        return scores

    def follow(self, request: api.Request, token_ids: Sequence[int]) -> Sequence[api.TokenScore]:
        return self.score(request, token_ids)

    def _generate(self, request: api.Request) -> api.Generation:
        plain, speculative, _, at = self._outputs(request)
        if not self._speculates:
            return self._corpus.output(plain)
        kept = (40 + at % 20, 25, 15, 10)
        counters = api.Counters(drafted=400, accepted=sum(kept), drafts=100, accepted_per_position=kept)
        return replace(self._corpus.output(speculative), counters=counters)

    def _outputs(self, request: api.Request) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
        """Both sides' ids, the verdict that they deserve, and where they diverge if they do."""
        chance, length = random.Random(hash(request.prompt_ids)), request.max_tokens
        (verdict,) = chance.choices([*MIX, "identical"], [*MIX.values(), 100 - sum(MIX.values())])
        plain = speculative = self._corpus.passage(chance, length)
        at = chance.randrange(length)
        if verdict == "overrun":
            speculative += self._corpus.passage(chance, 2)
        while verdict in _REGRETS and speculative[at] == plain[at]:
            speculative = plain[:at] + self._corpus.passage(chance, length - at)
        return plain, speculative, verdict, at

    def _score(self, token_id: int) -> api.TokenScore:
        ids = dict.fromkeys([token_id, *range(_FIRST_ID, _FIRST_ID + 5)])
        top = [
            api.Choice(token_id=id_, piece=self._corpus.piece_of[id_], logprob=-0.6931471805599453 - 3 * rank)
            for rank, id_ in enumerate(ids)
        ]
        return api.TokenScore(logprob=top[0].logprob, top=tuple(top[:5]))
