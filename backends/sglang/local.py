"""`sglang.Engine`, in this process."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .. import boundaries
from ..checkpoint import Checkpoint
from ..errors import EngineError, RefusedError, UsageError, did_you_mean, reject_misspelt_method, summarise
from ..http.standalone import Reply
from ..installed import require_modules
from ..standalone import forbid_tf32
from ..values import Failure, Message, ModelInfo, Request, Setup, Spec
from . import bodies, settings
from .api import NEEDED, SAMPLING_PARAMS, SERVER_ARGS, SURFACE, field, fields_of
from .failures import declines_request
from .standalone import ask_engine, beside_loop

# SGLang takes no prompt that comes closer than this to the end of the context.
_MARGIN = 7
# It ends an output at these too, in any vocabulary that has them.
_EXTRA_STOPS = ("<|eom_id|>", "<|content_model_end_sampling|>", "<|ifm|im_end|>")
_OURS = {"model_path": "--model", "dtype": "--dtype"}
# These would take away the text, the stop strings, or the end of the context.
_UNSUPPORTED = ("skip_tokenizer_init", "allow_auto_truncate")


class LocalEngine:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._engine: Any = None

    def describe(self) -> ModelInfo:
        require_modules("sglang", "sglang")
        import sglang

        SURFACE.require(*NEEDED)
        options = self._setup.options
        self._arguments = settings.engine_arguments(self._setup, sglang.__version__, os.environ)
        self._check_arguments(self._arguments, given=options)
        self._check_options(options)
        if missing := set(bodies.SENT) - fields_of(SAMPLING_PARAMS):
            raise SURFACE.moved(f"SamplingParams has no {', no '.join(sorted(missing))}")
        self._checkpoint = checkpoint = Checkpoint(self._setup.model, options, options.get("tokenizer_path"))
        self._config = config = checkpoint.text_config()
        added = checkpoint.tokenizer.get_added_vocab()
        eos_ids = {*checkpoint.eos_ids(config), *(added[text] for text in _EXTRA_STOPS if text in added)}
        vocabulary = checkpoint.vocabulary(config.get("vocab_size"), sorted(eos_ids))
        context = options.get("context_length") or boundaries.of_config(config).get("trained length")
        return checkpoint.describe(
            *(sglang.__version__, ["sglang"], config, vocabulary, context and context - _MARGIN),
            neutral_options=bodies.NEUTRAL_OPTIONS,
            request_keys=bodies.REQUEST_KEYS,
            changed_defaults=settings.changed_defaults(self._setup, sglang.__version__, os.environ),
        )

    def encode(self, prompt: str | Sequence[Message]) -> Sequence[int]:
        return self._checkpoint.encode(prompt)

    def pieces(self, before: Sequence[int], token_ids: Sequence[int]) -> tuple[str, ...]:
        return self._checkpoint.pieces(before, token_ids)

    def request_options(self) -> Collection[str]:
        return fields_of(SAMPLING_PARAMS)

    def check_spec(self, spec: Spec) -> None:
        if spec.method is not None:
            reject_misspelt_method(spec.method.lower(), (*settings.METHODS, "standalone", "nextn"))
        given = [key.lstrip("-").replace("-", "_") for key in spec.options]
        self._check_arguments(settings.speculation_arguments(spec), given)
        for key in given:
            if not any(word in key for word in ("spec", "draft", "eagle", "uno")):
                raise UsageError(
                    f"{key} is not part of speculation. Give it to both sides: --engine {key}=..."
                )
        if spec.model is not None:
            Checkpoint(spec.model, {})

    def start(self, spec: Spec | None) -> Mapping[str, Any]:
        """Returns the server arguments as SGLang has resolved them."""
        speculation = settings.speculation_arguments(spec) if spec else {}
        if drafter := speculation.get("speculative_draft_model_path"):
            config = Checkpoint(drafter, {}).read_json("config.json")
            settings.refuse_if_not_a_head(speculation[settings.ALGORITHM], config)
            os.environ.update(settings.FOR_DRAFTER | os.environ)
        if self._setup.dtype == "float32":
            forbid_tf32()
        resolved = dict(self._load(speculation))
        for name in settings.PINNED if spec else ():
            if (value := field(resolved, name)) != self._arguments[name]:
                raise RefusedError(
                    f"With this spec SGLang runs with {name}={value}, so the sides would differ in more than "
                    f"speculation. Give both that value: --engine {name}={value}"
                )
        if resolved.get("dtype") == "auto":
            resolved["dtype"] = settings.cast_dtype(self._config)
        if "quantization_config" in self._config:
            resolved["quantization"] = resolved.get("quantization") or "the checkpoint's"
        return resolved

    def together(self, work: Callable[[Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        return beside_loop(self._engine, work, requests)

    def ask(self, body: Mapping[str, Any]) -> list[Any]:
        """For work that runs `together`. Raises EngineError if the request fails and the engine lives."""
        try:
            return ask_engine(self._engine, body)
        except ValueError as error:
            # This is also how it reports a request that the scheduler has aborted.
            declined = declines_request(str(error))
            message = f"SGLang {'declines' if declined else 'rejects'} the request: {summarise(error)}"
            raise EngineError(Failure(kind="refused" if declined else "crash", message=message)) from error

    def stop(self) -> None:
        if self._engine is not None:
            self._engine.shutdown()

    def _load(self, speculation: Mapping[str, Any]) -> Mapping[str, Any]:
        import sglang

        try:
            self._engine = sglang.Engine(**self._arguments, **speculation)
        except (ValueError, AssertionError, NotImplementedError) as error:
            # The models load in other processes, so these come from its checks of the arguments.
            if not speculation:
                raise
            raise RefusedError(f"SGLang declines the spec: {summarise(error)}") from error
        return dict(self._engine.get_server_info())

    def _check_arguments(self, arguments: Collection[str], given: Collection[str]) -> None:
        known = fields_of(SERVER_ARGS)
        for key in sorted(set(arguments) - known):
            if key not in given:
                raise SURFACE.moved(f"ServerArgs has no {key}")
            raise UsageError(f"This release of SGLang has no argument {key!r}.{did_you_mean(key, known)}")

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for key, value in options.items():
            if key in _OURS:
                raise UsageError(f"--engine {key}: give that with {_OURS[key]}.")
            if key.startswith("speculative_"):
                raise UsageError(f"--engine {key} would reach the plain side too. Move it into --spec.")
            if key in _UNSUPPORTED and value:
                raise UsageError(f"--engine {key} changes what a request means. Leave it out.")
            if (key, value) == ("attention_backend", "triton") and settings.is_on_cpu(
                self._setup, os.environ
            ):
                # SGLang starts with it, and dies of the first request.
                raise UsageError("--engine attention_backend=triton needs a GPU. Leave it out.")
            if key == "context_length" and (type(value) is not int or value <= _MARGIN):
                raise UsageError(f"context_length is a whole number above {_MARGIN}, not {value!r}.")
