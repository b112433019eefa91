"""The engine's settings. Like its pydantic models, they reject what they do not know."""

import copy
from types import SimpleNamespace

from .release import DEV, FIRST


def field(default, *aliases, status=None):
    choices = SimpleNamespace(choices=aliases) if aliases else None
    return SimpleNamespace(default=default, validation_alias=choices, json_schema_extra={"status": status})


def fields(when=True, **defaults):
    return {name: field(default) for name, default in defaults.items() if when}


class Strict:
    def __init__(self, **given):
        for name, own in self.model_fields.items():
            names = own.validation_alias.choices if own.validation_alias else [name]
            values = [given.pop(alias) for alias in names if alias in given]
            setattr(self, name, values[0] if values else copy.copy(own.default))
        self.insist(not given, f"{', '.join(given)}: Extra inputs are not permitted")
        self.validate()

    def insist(self, condition, message):
        if not condition:
            raise ValueError(f"1 validation error for {type(self).__name__}\n{message}")

    def validate(self):
        pass


class KvCacheConfig(Strict):
    model_fields = fields(enable_block_reuse=True, free_gpu_memory_fraction=0.9, max_tokens=None) | fields(
        not FIRST, tokens_per_block=32
    )


class Decoding(Strict):
    model_fields = (
        fields(max_draft_len=None, max_concurrency=None)
        | {
            "1.0": fields(speculative_model_dir=None),
            "1.2": fields(speculative_model_dir=None, allow_advanced_sampling=False),
            "dev": {
                "speculative_model": field(None, "speculative_model", "speculative_model_dir"),
                "allow_advanced_sampling": field(False, status="deprecated"),
                "enable_penalty": field(False),
            },
        }["dev" if DEV else "1.0" if FIRST else "1.2"]
    )
    one_model = False

    @property
    def drafter(self):
        return self.speculative_model if DEV else self.speculative_model_dir

    @property
    def spec_dec_mode(self):
        overlaps = self.one_model or (bool(self.drafter) and not FIRST)
        return SimpleNamespace(
            without_logits=lambda: self.one_model, support_overlap_scheduler=lambda: overlaps
        )

    def validate(self):
        self.insist(self.max_draft_len is None or self.max_draft_len > 0, "max_draft_len must be > 0")


class NGramDecodingConfig(Decoding):
    model_fields = Decoding.model_fields | fields(
        max_matching_ngram_size=2 if DEV else 0, is_public_pool=True, is_keep_all=True, is_use_oldest=True
    )


class DraftTargetDecodingConfig(Decoding):
    one_model = DEV


class EagleDecodingConfig(Decoding):
    """Its drafter is a whole model here, since the reference decoder has no heads."""

    model_fields = (
        Decoding.model_fields | fields(eagle3_layers_to_capture=None) | fields(eagle3_one_model=True)
    )

    @property
    def one_model(self):
        return self.eagle3_one_model or DEV


class Eagle3DecodingConfig(EagleDecodingConfig):
    pass


class MTPDecodingConfig(Decoding):
    """It drafts by n-grams here."""

    model_fields = Decoding.model_fields | fields(
        num_nextn_predict_layers=None if DEV else 1, use_relaxed_acceptance_for_thinking=False
    )
    one_model = True


class MedusaDecodingConfig(Decoding):
    pass


class SADecodingConfig(Decoding):
    one_model = True


class TorchLlmArgs(Strict):
    model_fields = fields(FIRST, enable_mixed_sampler=False) | fields(
        **dict.fromkeys(("model", "tokenizer", "revision", "speculative_config", "max_seq_len")),
        dtype="auto",
        trust_remote_code=False,
        tensor_parallel_size=1,
        max_batch_size=2048,
        max_num_tokens=8192,
        enable_chunked_prefill=False,
        disable_overlap_scheduler=False,
        cuda_graph_config={},
        kv_cache_config=KvCacheConfig(),
    )

    def validate(self):
        config = self.speculative_config
        self.insist(
            config is None or isinstance(config, Decoding), "speculative_config: not a decoding config"
        )
        self.insist(
            not isinstance(config, MedusaDecodingConfig),
            "Speculation type Medusa does not support backend pytorch",
        )
        if isinstance(config, NGramDecodingConfig):
            self.insist(config.max_draft_len and config.max_matching_ngram_size > 0, "Assertion failed")
        if isinstance(config, MTPDecodingConfig) and not (DEV and config.max_draft_len):
            config.max_draft_len = config.num_nextn_predict_layers or 1


_EVERYWHERE = (
    KvCacheConfig, TorchLlmArgs, NGramDecodingConfig, DraftTargetDecodingConfig, EagleDecodingConfig,
    MTPDecodingConfig, MedusaDecodingConfig,
)  # fmt: skip
EXPORTED = {kind.__name__: kind for kind in (*_EVERYWHERE, *(Eagle3DecodingConfig, SADecodingConfig) * DEV)}
