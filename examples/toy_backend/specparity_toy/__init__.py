import specparity.backends as api


class ToyBackend(api.Backend):
    methods = ("ngram",)
    default_model = "toy"

    def describe(self):
        return api.ModelInfo(
            engine_version="1.0",
            vocabulary=api.Vocabulary(size=128),
            context_length=None,
            has_chat_template=False,
            fingerprint=None,  # Turns the cache of plain results off.
        )

    def encode(self, prompt, options):
        return list(prompt.encode("ascii", "replace"))

    def check_request(self, request):
        if request.options or request.min_tokens or request.top_p:
            raise api.UsageError("The toy takes no options, min_tokens or top_p.")

    def start(self, spec):
        from . import engine  # Here and not at the top: only the worker has the engine.

        if spec and spec.method != "ngram":
            raise api.RefusedError(f"The toy has no method {spec.method!r}.")
        self.engine, self.k = engine, (spec.k or 4) if spec else 0
        return api.EngineInfo(dtype="float64", device="cpu", room_for_another=True)

    def generate(self, requests):
        return [self._generate(request) for request in requests]

    def _generate(self, request):
        ids, hits, stopped = [], [], False
        sampling = (request.temperature, request.top_k, request.seed)
        steps = self.engine.decode(request.prompt_ids, self.k, *sampling)
        while len(ids) < request.max_tokens and not stopped:
            token, guess = next(steps)
            ids.append(token)
            hits += [] if guess is None else [guess == token]
            text = bytes(ids).decode()
            stopped = token in request.stop_token_ids or text.endswith(request.stop)
        return api.Generation(
            token_ids=tuple(ids),
            text=text,
            pieces=tuple(text),
            finish_reason="stop" if stopped else "length",
            counters=api.Counters(drafted=len(hits), accepted=sum(hits)),
        )

    def score(self, request, token_ids):
        """Optional. Without it, a difference cannot be told from rounding."""
        scores = []
        for position, token in enumerate(token_ids):
            row = self.engine.logprobs([*request.prompt_ids, *token_ids[:position]])
            best = sorted(range(128), key=row.__getitem__, reverse=True)[:5]
            top = tuple(api.Choice(token_id=id_, piece=chr(id_), logprob=row[id_]) for id_ in best)
            scores.append(api.TokenScore(logprob=row[token], top=top))
        return scores
