"""transformers' `generate`: first what the adapter shares with repro.py, then the rest of the script."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..standalone import FILLED_IN, Json, forbid_tf32
from .counting import DraftCounter
from .state import ModelState

MODEL = DTYPE = OPTIONS = HUB = SPECULATION = DRAFTER = DRAFTER_OPTIONS = FILLED_IN


def generate_keys() -> set[str]:
    """The keywords that this release's `generate` takes."""
    from transformers import GenerationConfig, GenerationMixin

    return {*vars(GenerationConfig()), *inspect.signature(GenerationMixin.generate).parameters} - {"kwargs"}


def sort_options(options: Mapping[str, Any]) -> tuple[Json, Json]:
    """Those for `from_pretrained`, and those for `generate`."""
    known = generate_keys()
    loading = {key: value for key, value in options.items() if key not in known and key != "device"}
    return loading, {key: value for key, value in options.items() if key in known}


def load(name: str, dtype: str | None, device: str | None, options: Json) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, **options)
    loader: Any = transformers.AutoModelForCausalLM
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        # Multimodal targets and drafting heads are known by their class alone.
        loader = next(
            filter(None, (getattr(transformers, n, None) for n in config.architectures or ())), loader
        )
    device = device or ("cuda" if torch.cuda.is_available() or "device_map" in options else "cpu")
    dtype = dtype or ("float32" if device == "cpu" else "auto")
    release = tuple(int(part) for part in transformers.__version__.split(".")[:2])
    options = options | {"dtype" if release >= (4, 56) else "torch_dtype": getattr(torch, dtype, dtype)}
    # Missing weights are drawn at random, and both sides must draw the same ones.
    torch.manual_seed(0)
    model, report = loader.from_pretrained(name, output_loading_info=True, **options)
    if model.dtype == torch.float32:
        forbid_tf32()
    if "device_map" not in options and model.device.type == "cpu" and device != "cpu":
        model = model.to(device)
    if model.can_generate():
        # Without the checkpoint's sampling defaults. Some architectures need their kind of cache.
        own = model.generation_config
        pad = next((ids for ids in (own.pad_token_id, own.eos_token_id) if ids not in (None, [])), 0)
        model.generation_config = transformers.GenerationConfig(
            bos_token_id=own.bos_token_id,
            eos_token_id=own.eos_token_id,
            pad_token_id=pad if isinstance(pad, int) else pad[0],
        )
        model.generation_config.cache_implementation = own.cache_implementation
    return model.eval(), sorted(report["missing_keys"])


class Assisted:
    """A model that generates with or without speculation, and is put back as it was after each call."""

    def __init__(self, model: Any, tokenizer: Any, options: Json) -> None:
        self.model, self.tokenizer, self.options = model, tokenizer, options
        self.speculation: Json = {}
        self.states = [ModelState(model)]

    def speculate(self, plan: Json, drafter: Any, drafter_tokenizer: Callable[[], Any]) -> None:
        config, self.speculation = self.model.config.get_text_config(), dict(plan["arguments"])
        if plan["method"] == "early_exit":
            # A model that was not trained for early exit is right only from its last layers.
            self.speculation.setdefault("assistant_early_exit", max(config.num_hidden_layers - 1, 1))
        if drafter:
            self.speculation["assistant_model"] = drafter
        # transformers tells tokenizers apart by the configs' sizes, and rejects the arguments otherwise.
        if plan["method"] == "draft" and drafter.config.get_text_config().vocab_size != config.vocab_size:
            self.speculation |= {"tokenizer": self.tokenizer, "assistant_tokenizer": drafter_tokenizer()}
        for key, value in plan["drafting"].items():
            setattr((drafter or self.model).generation_config, key, value)
        self.states = [ModelState(model) for model in (self.model, drafter) if model]

    def call(self, request: Json, **more: Any) -> Any:
        import torch

        keywords = self.options | request | self.speculation | more
        if (seed := keywords.pop("seed", None)) is not None:
            torch.manual_seed(seed)
        elif keywords["do_sample"]:
            torch.seed()
        for key in ("input_ids", "negative_prompt_ids", "negative_prompt_attention_mask"):
            if keywords.get(key) is not None:
                keywords[key] = torch.tensor(keywords[key], device=self.model.device).reshape(1, -1)
        if "stop_strings" in keywords:
            keywords["tokenizer"] = self.tokenizer
        try:
            return self.model.generate(
                **{"attention_mask": torch.ones_like(keywords["input_ids"])} | keywords
            )
        finally:
            self.restore()

    def restore(self) -> None:
        for state in self.states:
            state.restore()


class CollectingStreamer(list[int]):
    """Keeps what `generate` streams: the prompt, then the output."""

    def put(self, ids: Any) -> None:
        self.extend(ids.flatten().tolist())

    def end(self) -> None:
        return


class AllScoredError(Exception):
    """Ends the loop without changing its length limit, which some processors read."""


def resolution_of(logits: Any, dtype: Any) -> float:
    """The gap between neighbouring values of the best logit."""
    import torch

    best = abs(float(logits.max()))
    return float(2.0 ** math.floor(math.log2(best)) * torch.finfo(dtype).eps) if 0 < best < math.inf else 0.0


def force(
    engine: Assisted, request: Json, ids: Sequence[int], read: Callable[[int, Any, float], Any]
) -> list[Any]:
    """Decodes plainly through `ids`. At each, `read` gets its index, the scores and their resolution."""
    import torch

    # Guidance takes g times one pass less g - 1 times another, and so multiplies their rounding.
    gain = max(2 * abs((engine.options | request).get("guidance_scale") or 1) - 1, 1)
    found: list[Any] = []
    make_processors = engine.model._get_logits_processor

    def forcing(*args: Any, **kwargs: Any) -> Any:
        processors = make_processors(*args, **kwargs)

        def process(input_ids: Any, logits: Any) -> Any:
            resolution = gain * resolution_of(logits[0], engine.model.dtype)
            found.append(read(len(found), processors(input_ids, logits)[0], resolution))
            if len(found) == len(ids):
                raise AllScoredError
            forced = torch.full_like(logits, -math.inf)
            forced[0, ids[len(found) - 1]] = 0
            return forced

        return type(processors)([process])

    if ids:
        engine.model._get_logits_processor = forcing
        with contextlib.suppress(AllScoredError):
            engine.call(request)
    return found


def start(speculative: bool) -> Assisted:
    from transformers import AutoTokenizer

    loading, generating = sort_options(OPTIONS)
    model, _ = load(MODEL, DTYPE, OPTIONS.get("device"), HUB | loading)
    engine = Assisted(model, AutoTokenizer.from_pretrained(MODEL, **HUB), generating)
    if speculative:
        dtype = str(model.dtype).removeprefix("torch.")
        drafter = DRAFTER and load(DRAFTER, dtype, str(model.device), DRAFTER_OPTIONS)[0]
        engine.speculate(SPECULATION, drafter, lambda: AutoTokenizer.from_pretrained(DRAFTER))
    return engine


def decode(engine: Assisted, ids: list[int]) -> Any:
    known = [token for token in ids if 0 <= token < len(engine.tokenizer)]
    return engine.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def generate(engine: Assisted, wave: list[Json]) -> list[Json]:
    outputs = []
    for request in wave:
        streamer = CollectingStreamer() if request["stream"] else None
        skip = len(request["arguments"]["input_ids"])
        for watch in WATCHERS:
            watch(engine.model)
        output = engine.call(request["arguments"], streamer=streamer)
        ids = getattr(output, "sequences", output)[0, skip:].tolist()
        outputs.append({"ids": ids, "text": decode(engine, ids), "finish": None})
        if streamer:
            outputs[-1]["streamed"] = {"ids": streamer[skip:], "text": decode(engine, streamer[skip:])}
    return outputs


def counters(engine: Assisted) -> list[int]:
    """`generate` reports none, so the first call starts to listen to its candidate generator."""
    WATCHERS[:] = [COUNTER.watch]
    return [sum(step[place] for step in COUNTER.steps) for place in (0, 1)]


def regrets(engine: Assisted, request: Json, ids: list[int]) -> list[float]:
    def regret_at(index: int, scores: Any, resolution: float) -> float:
        regret = float(scores.max() - scores[ids[index]])
        # Three steps of the dtype are rounding too.
        return 0.0 if regret <= 3 * resolution else regret

    return force(engine, request["arguments"], ids, regret_at)


WATCHERS: list[Callable[[Any], None]] = []
COUNTER = DraftCounter()
