"""What trtllm-serve does in its own way. It gives token ids or text, never both, and no scores."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import EngineError, UsageError, summarise
from ..http.transport import Transport
from ..pieces import ready, split_text
from ..tensorrt_llm.counters import from_steps
from ..values import Counters, Failure, Generation, Request, Vocabulary, per_position
from .bodies import TRTLLM_SERVE, trtllm_body
from .server import OpenAIServer

OWNER = "tensorrt_llm"
# In these, a one-model engine that is asked for logprobs fails an assertion and takes the server with it.
# The fix came among the 1.3 candidates, and a server that does not tell its release may be older.
_DIES_OF_LOGPROBS = re.compile(r"$|0\.|1\.[0-2]\.|1\.3\.0rc")
_LOGITS_OPTIONS = ("logprobs", "prompt_logprobs", "return_context_logits", "return_generation_logits")
_ECHO = "one two three four five " * 6


class TrtllmServer(OpenAIServer):
    # Its /metrics is a queue, which reading would empty for its other readers.
    metrics_path = "/prometheus/metrics"

    def __init__(
        self, transport: Transport, wanted: str | None, options: Mapping[str, Any], *, speculative: bool
    ) -> None:
        super().__init__(transport, wanted)
        self.tokenizer, self.extensions = None, {}
        self._speculative = speculative
        self._k = options.get("max_draft_len")
        if self._k is not None and (type(self._k) is not int or self._k < 1):
            raise UsageError(f"--engine max_draft_len takes a whole number from 1, not {self._k!r}.")
        self._decoder = _load_tokenizer(str(options["tokenizer"])) if "tokenizer" in options else None

    @property
    def request_keys(self) -> tuple[str, ...]:
        """With speculation it refuses several choices, and some releases die of logprobs."""
        return ()

    def version(self) -> str:
        return f"{TRTLLM_SERVE} {self._release}".strip()

    def vocabulary(self) -> Vocabulary:
        """The other special tokens are left out, since any of them may be the server's EOS."""
        return Vocabulary(unk_id=self._decoder and self._decoder.token_to_id("<unk>"))

    def complete(self, request: Request, stream: bool) -> Generation:
        if self._speculative and (reason := self._why_not(request)):
            raise EngineError(Failure(kind="refused", message=f"not sent, since {reason}", sent=False))
        try:
            return super().complete(request, stream=stream)
        except EngineError as error:
            # It may decline a request after the stream has begun, which looks like a dropped connection.
            if stream and error.failure.kind == "crash" and (refusal := self._refusal(request)):
                raise refusal from error
            raise

    def counters(self) -> Counters | None:
        samples = self._metrics()
        drafted, accepted = (
            [value for name, _, value in samples if name == f"trtllm_spec_decode_num_{kind}_tokens_total"]
            for kind in ("draft", "accepted")
        )
        return Counters(drafted=int(sum(drafted)), accepted=int(sum(accepted))) if drafted else None

    def shows_speculation(self) -> bool:
        probe = Request(prompt_ids=(), prompt=_ECHO, max_tokens=16, ignore_eos=True)
        with contextlib.suppress(EngineError, LookupError, TypeError):
            (choice,) = self._transport.json(*self._body(probe, stream=False))["choices"]
            return bool(choice["avg_decoded_tokens_per_iter"] > 1)
        return False

    def shows_no_speculation(self) -> bool:
        return False

    @cached_property
    def _release(self) -> str:
        return super().version()

    def _why_not(self, request: Request) -> str | None:
        # logprobs=0 asks for the chosen token's.
        asked = (request.options.get(key) for key in _LOGITS_OPTIONS)
        asks = any(value is not None and value is not False for value in asked)
        if asks and _DIES_OF_LOGPROBS.match(self._release):
            return f"logprobs with speculation can bring {self.version()} down"
        if request.ignore_eos and request.stop_token_ids:
            return f"{TRTLLM_SERVE} may drop stop_token_ids under ignore_eos"
        return None

    def _body(self, request: Request, *, stream: bool) -> tuple[str, dict[str, Any]]:
        return trtllm_body(request, self.name, stream=stream, ids=self._decoder is not None)

    def _read(self, chunks: list[Any], request: Request) -> Generation:
        output = super()._read(chunks, request)
        if output.token_ids is not None:
            pieces = split_text(self._decode, (), output.token_ids)
            output = replace(output, text="".join(pieces), pieces=pieces)
        last = [choice for chunk in chunks for choice in chunk["choices"]][-1]
        tokens, mean = output.completion_tokens, last.get("avg_decoded_tokens_per_iter")
        if isinstance(last.get("stop_reason"), str):
            # Past a stop that the model spells otherwise it decodes on, and counts what it cuts off.
            output = replace(output, completion_tokens=None)
        if stats := last.get("speculative_decoding"):
            counters = Counters(
                drafted=stats["total_draft_tokens"],
                accepted=stats["total_accepted_draft_tokens"],
                drafts=stats.get("num_spec_steps"),
                accepted_per_position=per_position(stats.get("acceptance_histogram") or ()),
            )
            return replace(output, counters=counters)
        if self._speculative and self._k and tokens and mean:
            return replace(output, counters=from_steps(tokens, round(tokens / mean), self._k))
        return output

    def _decode(self, token_ids: list[int]) -> str:
        valid = [token_id for token_id in token_ids if 0 <= token_id < 2**32]
        return str(self._decoder.decode(valid, skip_special_tokens=False)) if self._decoder else ""

    def _refusal(self, request: Request) -> EngineError | None:
        try:
            super().complete(replace(request, max_tokens=request.min_tokens + 1), stream=False)
        except EngineError as error:
            return error if error.failure.kind == "refused" else None
        return None


def _load_tokenizer(name: str) -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    try:
        if path.exists():
            return ready(Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path)))
        return ready(Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")))
    except Exception as error:
        raise UsageError(
            f"--engine tokenizer={name} does not load ({summarise(error)}). "
            "Give a tokenizer.json, the folder that holds it, or a name on the hub."
        ) from error
