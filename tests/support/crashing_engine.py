"""The scripted engine, with faults that a request's options choose."""

import os
from dataclasses import replace

from support.scripted_engine import ScriptedBackend, word


def in_the_sampler():
    raise IndexError("index 7 is out of bounds")


def in_the_cache():
    raise IndexError("index 8 is out of bounds")


class CrashingBackend(ScriptedBackend):
    """`largest_batch` is a fault of the spec, or with `--engine` of both sides."""

    def generate(self, requests, logprobs=False):
        if len(requests) > self._faults.get("largest_batch", len(requests)):
            raise RuntimeError("the batch does not fit")
        for request in requests:
            if "ends_both" in request.options:
                os._exit(1)
            if self._speculates and ("sampler" in request.options or self._faults.get("always")):
                in_the_sampler()
            if self._speculates and "cache" in request.options:
                in_the_cache()
        outputs = super().generate(requests, logprobs)
        return [self._spoilt(*pair) for pair in zip(requests, outputs, strict=True)]

    def _spoilt(self, request, output):
        if self._speculates and "garbled" in request.options:
            return replace(output, text=output.text[1:])
        is_wrong = self._speculates and request.options.keys() & {"penalty", "bias"}
        if is_wrong or (self._speculates and self._faults.get("every_prompt")):
            worst = list(self._logprobs(request.prompt_ids, "prefill"))[-1]
            token_ids = (worst, *output.token_ids[1:])
            pieces = tuple(map(word, token_ids))
            return replace(output, token_ids=token_ids, pieces=pieces, text="".join(pieces))
        return output
