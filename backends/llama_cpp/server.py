"""Talks to one llama-server in its own API, which takes and gives token ids."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ..errors import EngineError
from ..http.answers import AnsweredError
from ..http.transport import Transport
from ..pieces import HALF_A_CHARACTER, split_text
from ..standalone import length_at_stop
from ..values import Counters, Generation, Message, Request
from .bodies import NEUTRAL_SAMPLING, TEMPLATE_OPTIONS, completion_body
from .launcher import LaunchedLlama
from .model_file import ModelFile
from .standalone import lacks_only_the_end, read_reply


class LlamaServer:
    def __init__(self, launched: LaunchedLlama, timeout: float, model: ModelFile) -> None:
        """Finds out at once if a field that we rely on has moved, so that no verdict can rest on it."""
        self.launched = launched
        self.model = model
        self._transport = Transport(launched.url, launched.key, timeout)
        self._piece = cache(lambda token_id: self._detokenize([token_id]))
        with self.asking("/slots"):
            slots = json.loads(self._transport.text("/slots"))
            self.slots = len(slots)
            self.context: int = slots[0]["n_ctx"]
            self.speculates: bool = slots[0]["speculative"]
        with self.asking("/completion"):
            probe = Request(prompt_ids=(0,), max_tokens=1, ignore_eos=True)
            reply = self.post(completion_body(probe))
            read_reply([reply], stream=False)
            #: The request options, as the server has understood them.
            self.request_options = reply["generation_settings"]
            for option in NEUTRAL_SAMPLING.keys() - self.request_options.keys():
                raise KeyError(option)
            #: The engine goes by its own list of names too, and tells the result only by banning them.
            self.eos_ids = tuple(sorted(ban["token"] for ban in self.request_options["logit_bias"]))

    @contextlib.contextmanager
    def asking(self, path: str) -> Iterator[None]:
        """Around each request. The server's log and exit status can explain a failure."""
        # Or each of a wave's later requests would wait out its own time limit.
        if self.launched.fatal:
            raise EngineError(self.launched.fatal)
        try:
            yield
        except KeyError as error:
            raise self.launched.program.lacks(f"field {error} in {path}") from error
        except EngineError as error:
            answered = isinstance(error, AnsweredError)
            raise EngineError(self.launched.explain(error.failure, answered=answered)) from error

    def post(self, body: Mapping[str, Any]) -> Any:
        return self._transport.json("/completion", body)

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        with self.asking("/apply-template and /tokenize"):
            if not isinstance(prompt, str):
                extras = {key: options[key] for key in TEMPLATE_OPTIONS if key in options}
                prompt = self._transport.json("/apply-template", {"messages": prompt, **extras})["prompt"]
            # The server takes the BOS out of a template's text, to add it here.
            return list(self._transport.json("/tokenize", {"content": prompt, "add_special": True})["tokens"])

    def complete(self, request: Request, stream: bool) -> Generation:
        body = completion_body(request)
        with self.asking("/completion"):
            chunks = (
                self._transport.events("/completion", body | {"stream": True})
                if stream
                else [self.post(body)]
            )
            reply = read_reply(chunks, stream)
        drafted, accepted = reply["drafts"]
        return Generation(
            token_ids=None if reply["ids"] is None else tuple(reply["ids"]),
            text=reply["text"],
            finish_reason=reply["finish"],
            completion_tokens=reply["usage"],
            counters=Counters(drafted=drafted, accepted=accepted) if self.speculates else None,
        )

    def finished(self, request: Request, output: Generation) -> Generation:
        """With pieces, and cut after the first stop id, since the server knows only stop strings."""
        if output.streamed and lacks_only_the_end(output.streamed.text or "", output.text or ""):
            output = replace(output, streamed=replace(output.streamed, text=output.text))
        if output.token_ids is None:
            return output
        output = replace(output, pieces=self.pieces(request.prompt_ids, output.token_ids))
        stops = set(request.stop_token_ids) - set(() if request.ignore_eos else self.eos_ids)
        kept = output.token_ids or ()
        if (end := length_at_stop(kept, stops)) is None:
            return output
        return Generation(
            token_ids=kept[:end],
            text=self._decode(
                [token_id for token_id in kept[:end] if token_id not in self.model.special_ids]
            ),
            pieces=self.pieces(request.prompt_ids, kept[:end]),
            finish_reason="stop",
            counters=output.counters,
        )

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]:
        return split_text(self._decode, before, token_ids)

    def _decode(self, token_ids: list[int]) -> str:
        """The server joins each token's bytes, so only parts of a character need asking about together."""
        text = "".join(map(self._piece, token_ids))
        return self._detokenize(token_ids) if HALF_A_CHARACTER in text else text

    def _detokenize(self, token_ids: list[int]) -> str:
        with self.asking("/detokenize"):
            return str(self._transport.json("/detokenize", {"tokens": token_ids})["content"])
