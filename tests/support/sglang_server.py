"""The stand-in for SGLang, behind the native API of its server."""

import asyncio
import threading
from pathlib import Path

from support.routed_server import HttpError, RoutedServer

STAND_IN = str(Path(__file__).with_name("sglang_stand_in"))


class SGLangServer(RoutedServer):
    def __init__(self, engine):
        self._engine, self._tokenizer = engine, engine.tokenizer_manager.tokenizer
        threading.Thread(target=engine.loop.run_forever, daemon=True).start()
        super().__init__(
            {
                "/server_info": lambda body, key: engine.get_server_info(),
                "/v1/tokenize": self._tokenize,
                "/v1/detokenize": self._detokenize,
                "/generate": lambda body, key: (
                    self._stream(body) if body.get("stream") else self._whole(body)
                ),
            }
        )

    def server_close(self):
        self._engine.loop.call_soon_threadsafe(self._engine.loop.stop)
        super().server_close()

    def _tokenize(self, body, key):
        text = body.get("prompt")
        if text is None and self._engine.get_server_info()["version"].startswith("0."):
            raise HttpError(400, {"object": "error", "message": "prompt is required"})
        if text is None:
            text = self._tokenizer.apply_chat_template(
                body["messages"], add_generation_prompt=True, tokenize=False
            )
        return {
            "tokens": self._tokenizer(text, add_special_tokens=body.get("add_special_tokens", True)).input_ids
        }

    def _detokenize(self, body, key):
        skip = body.get("skip_special_tokens", True)
        return {"text": self._tokenizer.decode(body["tokens"], skip_special_tokens=skip)}

    def _chunks(self, body):
        async def gather():
            answer = await self._engine.async_generate(**body)
            return (
                [{**c, "output_ids": [*c["output_ids"]]} async for c in answer]
                if body.get("stream")
                else answer
            )

        return asyncio.run_coroutine_threadsafe(gather(), self._engine.loop).result()

    def _whole(self, body):
        try:
            return self._chunks(body)
        except (TypeError, ValueError) as error:
            raise HttpError(400, {"error": {"message": str(error)}}) from error

    def _stream(self, body):
        try:
            yield from self._chunks(body)
        except (TypeError, ValueError) as error:
            yield {"error": {"message": str(error)}}
        yield "[DONE]"
