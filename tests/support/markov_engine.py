"""A speculative sampler on a Markov chain, for tests that need the sampling check hundreds of times."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from scipy.special import log_softmax, softmax

from specparity.backends import Counters, Distribution, Generation, Request, Spec
from specparity.backends.values import LISTED_TOKENS
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.judging.pairs import OutputPair
from specparity.known_bugs.matching import BugMatcher
from specparity.runner.phases.sampling import SamplingCheck
from specparity.runner.prefill_scorer import PrefillScorer
from specparity.runner.progress import Progress
from specparity.runner.result_set import CaseState
from specparity.runner.scenario import Job
from support.values import MODEL, SPECIAL

# More than an engine lists, so that the check must allow for a tail that it cannot see.
SIZE = 200
K = 4
CHAIN_MODEL = replace(MODEL, vocabulary=replace(MODEL.vocabulary, size=SIZE), context_length=4096)
WORDS = [*SPECIAL, *(f" {a}{b}{c}" for a in "bdfgklmnpr" for b in "aeiou" for c in "lmst")][:SIZE]

_weights = np.random.default_rng(0)
TARGET = 3 * _weights.standard_normal((SIZE, SIZE))
TARGET[:, : len(SPECIAL)] = -30
DRAFTER = TARGET + _weights.standard_normal((SIZE, SIZE))
# As in bfloat16, where logits of this size step by a sixteenth, and two kernels round differently.
ROUNDED = np.round(16 * TARGET + _weights.uniform(-1, 1, TARGET.shape)) / 16
_LOGITS = {"target": TARGET, "drafter": DRAFTER, "rounded": ROUNDED}


@cache
def chances(logits, temperature, top_k, top_p):
    """Of each token after each token."""
    table = softmax(_LOGITS[logits] / temperature, axis=1)
    order = np.argsort(-table, axis=1, kind="stable")
    ranked = np.take_along_axis(table, order, axis=1)
    ranked[:, top_k or SIZE :] = 0
    if top_p:
        ranked[ranked.cumsum(axis=1) - ranked >= top_p * ranked.sum(axis=1, keepdims=True)] = 0
    np.put_along_axis(table, order, ranked / ranked.sum(axis=1, keepdims=True), axis=1)
    return table


@cache
def _row(logits, previous, token):
    logprobs = log_softmax(_LOGITS[logits][previous]).tolist()
    return Distribution.of_row(dict(enumerate(logprobs)), token, LISTED_TOKENS)


def _rows(logits, request, token_ids):
    return [_row(logits, *pair) for pair in pairwise((request.prompt_ids[-1], *token_ids))]


class MarkovEngine:
    """`always` overrides every request's settings, as a server's defaults do. `edit` changes an output."""

    closed, device, independent_requests = False, "cpu", False

    def __init__(self, *, k=K, fault=None, dtype="float32", always=None, scores=True, edit=None):
        self.k, self.fault, self.dtype, self.scores = k, fault, dtype, scores
        self.always, self.edit = always or {}, edit or (lambda request, tokens: tokens)

    def generate(self, requests, logprobs=False):
        return [self._decode(replace(request, **self.always)) for request in requests]

    def counters(self):
        return None

    def redraw(self, wave):
        return self.generate([job.request for job in wave])

    def distributions(self, request, token_ids):
        return _rows("target", request, token_ids) if self.scores else []

    def drafter_distributions(self, request, token_ids):
        return _rows("drafter", request, token_ids)

    def _decode(self, request):
        rng = np.random.default_rng(request.seed)
        settings = request.temperature, request.top_k, request.top_p
        target = chances("target" if self.dtype == "float32" else "rounded", *settings)
        drafter = chances("drafter", *settings)
        tokens, drafts, accepted = [_draw(rng, target[request.prompt_ids[-1]])], 0, 0
        if self.fault == "greedy":
            target = chances("target", 1.0, 1, None)
        if self.fault == "no filters":
            target = chances("target", request.temperature, None, None)
        while len(tokens) < request.max_tokens:
            block = self._step(rng, target, drafter, tokens[-1])
            tokens, drafts, accepted = tokens + block, drafts + 1, accepted + len(block) - 1
        tokens = self.edit(request, tokens[: request.max_tokens])
        pieces = tuple(WORDS[token] for token in tokens)
        return Generation(
            token_ids=tuple(tokens),
            pieces=pieces,
            text="".join(pieces),
            finish_reason="length",
            counters=Counters(drafted=self.k * drafts, accepted=accepted, drafts=drafts),
        )

    def _step(self, rng, target, drafter, last):
        block = []
        for _ in range(self.k):
            p, q = target[last], drafter[last]
            last = _draw(rng, q)
            if rng.random() * q[last] >= p[last]:
                return [*block, _draw(rng, p if self.fault == "no residual" else np.maximum(p - q, 0))]
            block.append(last)
        return [*block, _draw(rng, target[last])]


def _draw(rng, weights):
    sums = weights.cumsum()
    return int(sums.searchsorted(rng.random() * sums[-1], side="right"))


def check_samples(speculative, cases, plain=None, *, alone=False):
    """The check and each case's judgement, as in a run. A case is the fields of a request."""
    plain = plain or MarkovEngine(k=0, dtype=speculative.dtype)
    engines = SimpleNamespace(model=CHAIN_MODEL, info=speculative, last_speculative=lambda: speculative)
    matcher = BugMatcher(backend="markov", model=CHAIN_MODEL, engine=None, spec=Spec())
    spec, states = SimpleNamespace(checks={}, results={}, matcher=matcher), []
    context = SimpleNamespace(
        scorer=PrefillScorer(engines) if alone else plain,
        engines=engines,
        speculative=lambda _: engines.last_speculative,
        progress=Progress(),
        independent=False,
        specs=[spec],
        control=None,
    )
    for number, given in enumerate(cases):
        fields = {"prompt_ids": (10, 11 + number), "max_tokens": 64, "seed": number} | given
        case, request = Case(id=f"case-{number}", **fields), Request(**fields)
        [[without], [drafted]] = (side.generate([request]) for side in (plain, speculative))
        pair = OutputPair(
            request=request, model=CHAIN_MODEL, plain=None if alone else without, speculative=drafted
        )
        states.append(
            CaseState(case_id=case.id, job=Job(Selected(case, None), case, request), scenario=(), pair=pair)
        )
    sampling = SamplingCheck(context, spec, states)
    sampling.draw()
    sampling.judge()
    return spec.checks["sampling"], [state.among_others for state in states]
