"""In place of your engine: a made-up model of ASCII text, which drafts by looking back."""

import math
import random


def logprobs(ids):
    rng = random.Random(ids[-1])
    logits = [rng.gauss(0, 2) if chr(token).isprintable() else -50 for token in range(128)]
    total = math.log(sum(map(math.exp, logits)))
    return [logit - total for logit in logits]


def decode(prompt, k, temperature, top_k, seed):
    """Yields each token, with the draft's guess at it or None."""
    ids, rng, draft = list(prompt), random.Random(seed), []
    while True:
        scores = logprobs(ids)
        best = sorted(range(128), key=scores.__getitem__, reverse=True)[: top_k if temperature else 1]
        (token,) = rng.choices(best, [math.exp((scores[t] - max(scores)) / (temperature or 1)) for t in best])
        guess = draft.pop(0) if draft else None
        ids.append(token)
        yield token, guess
        if guess != token:
            draft = ids[ids.index(token) + 1 :][:k]
