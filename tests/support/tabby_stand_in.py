"""A stand-in for TabbyAPI on ExLlamaV3 1.4.2, which needs a GPU. It decodes on the reference decoder."""

import functools
import threading

from specparity.backends import Request
from specparity.backends.reference.decoder import Decoder
from specparity.backends.reference.drafters import ModelDrafter
from specparity.backends.reference.model import Model
from support.draft_overflow import plant_overflow
from support.routed_server import HttpError, RoutedServer

API_KEY, ADMIN_KEY = "ordinary-key", "administrator-key"
TARGET, DRAFTER = "big", "small"
#: What a load that does not say gets, whatever the server was started with.
DEFAULTS = {
    "max_seq_len": 1024,
    "cache_size": 2048,
    "cache_mode": "FP16",
    "chunk_size": 512,
    "max_batch_size": 128,
    "prompt_template": "chat_template",
    "vision": False,
}
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty", "logit_bias")
_FIELDS = {
    *("prompt", "messages", "add_bos_token", "max_tokens", "min_tokens", "stop", "ban_eos_token", "stream"),
    *("temperature", "top_k", "top_p", "min_p", "xtc_probability", "adaptive_target", "temperature_last"),
    *("loop_detect_window", "stream_options", *_PENALTIES),
}
_load = functools.cache(Model)


class TabbyStandIn(RoutedServer):
    def __init__(self, target, drafter, *, drafts=True, draft_cache=None, **settings):
        self._target, self._drafter = (_load(folder, "float32", "cpu") for folder in (target, drafter))
        self._tokenizer, self._draft_cache = self._target.checkpoint.tokenizer, draft_cache
        self._lock = threading.Lock()
        #: The drafter of each load that was carried out.
        self.loads = []
        #: As with `use_as_default`.
        self.default_drafter = None
        self.overrides = {}
        #: Called with the body before each load, and before each completion.
        self.before_load = self.before_completion = lambda body: None
        self._put(DEFAULTS | settings, DRAFTER if drafts else None)
        routes = {
            "/v1/model": self._card,
            "/v1/auth/permission": lambda body, key: {"permission": "admin" if key == ADMIN_KEY else "api"},
            "/v1/model/draft/list": self._drafters,
            "/v1/sampling/overrides": lambda body, key: {"overrides": self.overrides},
            "/v1/model/unload": self._unload,
            "/v1/model/load": self._load,
            "/v1/token/encode": self._encode,
            "/v1/token/decode": lambda body, key: {"text": self._tokenizer.decode(body["tokens"])},
            "/v1/completions": self._complete,
            "/v1/chat/completions": self._complete,
        }
        super().__init__(
            {path: functools.partial(self._guarded, path, route) for path, route in routes.items()}
        )

    def _guarded(self, path, route, body, key):
        if key != ADMIN_KEY and (key != API_KEY or path.endswith("load")):
            raise HttpError(401, {"detail": "wrong key"})
        if self.settings is None and not path.endswith(("/load", "/permission", "/list", "/overrides")):
            raise HttpError(503, {"detail": "No models are currently loaded."})
        return route(body, key)

    def _put(self, settings, drafter):
        self._decoder = Decoder(self._target, ModelDrafter(self._drafter, self._target) if drafter else None)
        if drafter and self._draft_cache:
            plant_overflow(self._decoder, self._draft_cache)
        self.settings, self.drafter = settings, drafter

    def _card(self, body, key):
        parameters = {name: self.settings[name] for name in DEFAULTS}
        return {"id": TARGET, "parameters": parameters | {"use_vision": parameters["vision"], "draft": None}}

    def _drafters(self, body, key):
        names = [DRAFTER, "another"] if key == ADMIN_KEY else filter(None, [self.drafter])
        return {"data": [{"id": name} for name in names]}

    def _unload(self, body, key):
        self.settings = self.drafter = None

    def _load(self, body, key):
        finished = {"module": 1, "modules": 1, "status": "finished"}
        if self.settings is None:
            drafter = body.pop("draft_model", {}).get("draft_model_name") or self.default_drafter
            if message := self.before_load(body | {"drafter": drafter}):
                yield {"error": {"message": message}}
                return
            if "prompt_template" in body:
                # A name is not looked for in the model's own folder.
                body["prompt_template"] = "from_tokenizer_config"
            # A load has no field for the batch size.
            self._put(DEFAULTS | body | {"max_batch_size": DEFAULTS["max_batch_size"]}, drafter)
            self.loads.append(drafter)
            yield from [finished | {"model_type": "draft"}] if drafter else []
        yield finished | {"model_type": "model"}

    def _ids(self, prompt, *, answer):
        if not isinstance(prompt, str):
            prompt = self._tokenizer.apply_chat_template(prompt, add_generation_prompt=answer, tokenize=False)
        return self._tokenizer(prompt).input_ids

    def _encode(self, body, key):
        return {"tokens": self._ids(body["text"], answer=False)}

    def _complete(self, body, key):
        if unknown := body.keys() - _FIELDS:
            raise HttpError(422, {"detail": f"unknown fields {unknown}"})
        self.before_completion(body)
        prompt, decoder = self._ids(body.get("prompt") or body["messages"], answer=True), self._decoder
        if len(prompt) > self.settings["max_seq_len"]:
            raise HttpError(400, {"detail": f"The prompt exceeds the available context size: {len(prompt)}"})
        request = Request(
            prompt_ids=tuple(prompt),
            # The engine's own shortfall. It also ignores ban_eos_token, and has no seed.
            max_tokens=max(body["max_tokens"] - 1 - decoder.k, 1),
            min_tokens=body["min_tokens"],
            stop=tuple(stop for stop in body["stop"] if isinstance(stop, str)),
            stop_token_ids=tuple(stop for stop in body["stop"] if isinstance(stop, int)),
            **{name: body[name] for name in ("temperature", "top_k", "top_p")},
            options={name: body[name] for name in _PENALTIES if name in body},
        )
        with self._lock:
            (row,) = decoder.run([decoder.row(request)])
        usage = {"completion_tokens": len(row.output)} if "stream_options" in body else None
        if not body["stream"]:
            return _reply(body, row.text, "message", row.finish_reason) | {"usage": usage}
        last = _reply(body, "", "delta", row.finish_reason) | {"usage": usage}
        return iter([*(_reply(body, step.chunk, "delta", None) for step in row.steps), last, "[DONE]"])


def _reply(body, text, part, finish_reason):
    content = {part: {"content": text}} if "messages" in body else {"text": text}
    return {"choices": [{"index": 0, "finish_reason": finish_reason, **content}]}
