"""One TabbyAPI server: what it has loaded, its answers, and its loading and unloading."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..completions import read_completion
from ..errors import EngineError, UsageError, summarise
from ..http.answers import MALFORMED, RejectedError, UnavailableError
from ..http.standalone import GATEWAY_ERRORS
from ..http.transport import Transport, api_key
from ..surface import Surface
from ..values import Failure, Generation, Message, Request, Setup
from .options import spare_tokens, uses_spare
from .tabby_bodies import make_body

SURFACE = Surface("TabbyAPI", "", checked="its commit e632af4, of August 2026")
ADMIN_KEY = "SPECPARITY_ADMIN_KEY"
#: What the model's card tells, under the names that a load takes.
_CARD_FIELDS = {
    **{name: name for name in ("max_seq_len", "cache_size", "cache_mode", "chunk_size", "prompt_template")},
    "vision": "use_vision",
    "max_batch_size": "max_batch_size",
}
# Files in the model's folder. The server finds them by itself, and asked for by name it loads another.
_OWN_TEMPLATES = ("chat_template", "tabby_template")


class TabbyServer:
    def __init__(self, url: str, setup: Setup) -> None:
        admin_key = (setup.env.get(ADMIN_KEY) or os.environ.get(ADMIN_KEY, "")).strip()
        key = api_key(setup.env)
        # TabbyAPI answers 503 to a failed generation, which a second try would hide.
        self._client = Transport(url, key or admin_key, setup.timeout, retried=GATEWAY_ERRORS)
        self._admin = Transport(url, admin_key or key, setup.start_timeout, retried=())
        self._spare = spare_tokens(setup.options)
        self.url = self._client.root

    def loaded(self) -> dict[str, Any]:
        """The model and its settings, under the names that a load takes."""
        try:
            card = self._client.json("/v1/model")
        except EngineError as error:
            raise UsageError(
                f"No TabbyAPI with a loaded model at {self.url}: {error}. Check the URL, and load the model."
            ) from error
        parameters = card.get("parameters") or {}
        if missing := [key for key in ("id", *_CARD_FIELDS.values()) if key not in card | parameters]:
            raise SURFACE.moved(f"/v1/model has no {missing[0]!r}")
        return {"model_name": card["id"], **{name: parameters[key] for name, key in _CARD_FIELDS.items()}}

    def drafters(self) -> list[str] | None:
        """The one that is loaded, or none. An admin is shown the whole folder instead, and gets None."""
        if self.is_admin(self._client):
            return None
        return [card["id"] for card in self._ask("/v1/model/draft/list", "data")]

    def has_drafter(self, name: str) -> bool:
        listed = self._ask("/v1/model/draft/list", "data", transport=self._admin)
        return any(card["id"] == name for card in listed)

    def is_admin(self, transport: Transport | None = None) -> bool:
        return bool(
            self._ask("/v1/auth/permission", "permission", transport=transport or self._admin) == "admin"
        )

    def forced_settings(self) -> list[str]:
        """The request fields that a sampler preset on the server replaces or adds to."""
        overrides = self._ask("/v1/sampling/overrides", "overrides")
        return [
            name
            for name, rule in overrides.items()
            if rule.get("override") and (rule.get("force") or rule.get("additive"))
        ]

    def reload(self, settings: Mapping[str, Any], drafter: str | None) -> None:
        """Raises UsageError unless the model comes up with exactly that drafter."""
        body = {key: value for key, value in settings.items() if value is not None}
        if body.get("prompt_template") in _OWN_TEMPLATES:
            del body["prompt_template"]
        body |= {"draft_model": {"draft_model_name": drafter}} if drafter else {}
        try:
            # Loading the model that is loaded does nothing, and says that it has finished.
            self._unload()
            events = self._admin.events("/v1/model/load", body, ends=False)
        except EngineError as error:
            raise UsageError(f"TabbyAPI does not load {json.dumps(body)}: {error}.") from error
        parts = {event.get("model_type") for event in events if event.get("status") == "finished"}
        if "model" not in parts:
            raise UsageError(f"TabbyAPI did not finish loading {json.dumps(body)}.")
        if drafter and "draft" not in parts:
            raise UsageError(f"TabbyAPI ignored the drafter in {json.dumps(body)}.")
        if not drafter and "draft" in parts:
            raise UsageError(
                "TabbyAPI loads a drafter unasked, so there is no plain side. "
                "Take it out of `use_as_default` and of the model's tabby_config.yml."
            )

    def encode(self, prompt: str | list[Message], *, add_bos: bool = True) -> list[int]:
        return list(self._ask("/v1/token/encode", "tokens", {"text": prompt, "add_bos_token": add_bos}))

    def decode(self, token_ids: list[int]) -> str:
        return str(self._ask("/v1/token/decode", "text", {"tokens": token_ids}))

    def complete(self, request: Request, stream: bool) -> Generation:
        path, body = make_body(request, self._spare, stream=stream)
        if "tokens" in body:
            body["prompt"] = self.decode(body.pop("tokens"))
        try:
            output = read_completion(
                self._client.events(path, body) if stream else [self._client.json(path, body)]
            )
        except UnavailableError:
            raise
        except (UsageError, *MALFORMED) as error:
            message = f"the reply is not a completion ({summarise(error)})"
            raise EngineError(Failure(kind="unavailable", message=message)) from error
        except EngineError as error:
            if "exceeds the available context size" in str(error):
                raise EngineError(replace(error.failure, kind="refused")) from error
            raise
        budget = request.max_tokens
        if not uses_spare(output.completion_tokens or 0, output.finish_reason, budget, self._spare):
            return output
        # There are no ids to cut, so the text is tokenised again.
        kept = self.encode(output.text or "", add_bos=False)[:budget]
        return Generation(text=self.decode(kept) if kept else "", finish_reason="length")

    def _unload(self) -> None:
        try:
            self._admin.text("/v1/model/unload", {})
        except EngineError as error:
            if "No models are currently loaded" not in str(error):
                raise

    def _ask(
        self, path: str, key: str, body: Mapping[str, Any] | None = None, transport: Transport | None = None
    ) -> Any:
        try:
            reply = (transport or self._client).json(path, body)
        except RejectedError as error:
            if error.status == 404:
                raise SURFACE.moved(f"it has no {path}") from error
            raise
        if key not in reply:
            raise SURFACE.moved(f"{path} has no {key!r}")
        return reply[key]
