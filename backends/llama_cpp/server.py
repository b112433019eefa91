"""Talks to one llama-server in its own API, which takes and gives token ids."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ..pieces import HALF_A_CHARACTER, split_text
from ..values import Counters, Generation, Message, Request
from .bodies import FINISH_REASONS, NEUTRAL_SAMPLING, TEMPLATE_OPTIONS, completion_body
from .launcher import LaunchedServer
from .model_file import ModelFile
from .transport import LlamaTransport


class Server:
    def __init__(self, launched: LaunchedServer, timeout: float, model: ModelFile) -> None:
        """Finds out at once if a field that we rely on has moved, so that no verdict can rest on it."""
        self.launched = launched
        self.model = model
        self._transport = LlamaTransport(launched, timeout)
        self._piece = cache(lambda token_id: self._detokenize([token_id]))
        with self.fields_of("/slots"):
            slots = self._transport.listing("/slots")
            self.slots = len(slots)
            self.context: int = slots[0]["n_ctx"]
            self.speculates: bool = slots[0]["speculative"]
        with self.fields_of("/completion"):
            probe = Request(prompt_ids=(0,), max_tokens=1, ignore_eos=True)
            reply = self.post(completion_body(probe))
            self._generation(reply, reply["tokens"], reply["content"])
            #: The request options, as the server has understood them.
            self.request_options = reply["generation_settings"]
            for option in NEUTRAL_SAMPLING.keys() - self.request_options.keys():
                raise KeyError(option)
            #: The engine goes by its own list of names too, and tells the result only by banning them.
            self.eos_ids = tuple(sorted(ban["token"] for ban in self.request_options["logit_bias"]))

    @contextlib.contextmanager
    def fields_of(self, path: str) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise self.launched.program.lacks(f"field {error} in {path}") from error

    def post(self, body: Mapping[str, Any]) -> Any:
        return self._transport.json("/completion", body)

    def encode(self, prompt: str | Sequence[Message], options: Mapping[str, Any]) -> list[int]:
        with self.fields_of("/apply-template and /tokenize"):
            if not isinstance(prompt, str):
                extras = {key: options[key] for key in TEMPLATE_OPTIONS if key in options}
                prompt = self._transport.json("/apply-template", {"messages": prompt, **extras})["prompt"]
            # The server takes the BOS out of a template's text, to add it here.
            return list(self._transport.json("/tokenize", {"content": prompt, "add_special": True})["tokens"])

    def complete(self, request: Request, *, stream: bool) -> Generation:
        body = completion_body(request)
        with self.fields_of("/completion"):
            chunks = (
                self._transport.events("/completion", body | {"stream": True})
                if stream
                else [self.post(body)]
            )
            token_ids = [token_id for chunk in chunks for token_id in chunk["tokens"]]
            output = self._generation(chunks[-1], token_ids, "".join(chunk["content"] for chunk in chunks))
        if stream and len(token_ids) < (output.completion_tokens or 0):
            # A stream leaves out the ids of tokens that end within a character.
            return replace(output, token_ids=None)
        return output

    def finished(self, request: Request, output: Generation) -> Generation:
        """With pieces, and cut after the first stop id, since the server knows only stop strings."""
        if output.token_ids is None:
            return output
        output = replace(output, pieces=self.pieces(request.prompt_ids, output.token_ids))
        stops = set(request.stop_token_ids) - set(() if request.ignore_eos else self.eos_ids)
        kept = output.token_ids or ()
        end = next((n for n, token_id in enumerate(kept, start=1) if token_id in stops), None)
        if end is None:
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

    def _generation(self, last: Mapping[str, Any], token_ids: Sequence[int], text: str) -> Generation:
        timings = last["timings"]
        # Both counts are left out when nothing was drafted.
        drafted = timings.get("draft_n", 0)
        counters = Counters(drafted=drafted, accepted=timings["draft_n_accepted"] if drafted else 0)
        return Generation(
            token_ids=tuple(token_ids),
            text=text,
            finish_reason=FINISH_REASONS.get(last["stop_type"], last["stop_type"]),
            completion_tokens=last["tokens_predicted"],
            counters=counters if self.speculates else None,
        )

    def _decode(self, token_ids: list[int]) -> str:
        """The server joins each token's bytes, so only parts of a character need asking about together."""
        text = "".join(map(self._piece, token_ids))
        return self._detokenize(token_ids) if HALF_A_CHARACTER in text else text

    def _detokenize(self, token_ids: list[int]) -> str:
        with self.fields_of("/detokenize"):
            return str(self._transport.json("/detokenize", {"tokens": token_ids})["content"])
