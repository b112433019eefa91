"""`tiny:all`: models that between them have each kind of layer and position that speculation must handle."""

ALL = "tiny:all"
_FAMILIES = {
    "dense": "llama qwen2 qwen3 phi3 gpt_neox falcon bloom",
    "mixture of experts": "mixtral qwen3_moe deepseek_v3",
    "windows and chunks": "mistral gemma2 gemma3_text gpt_oss llama4_text",
    "recurrent hybrid": "jamba bamba qwen3_next lfm2 nemotron_h",
    "recurrent": "mamba mamba2",
    "scaled RoPE": "llama,rope=dynamic llama,rope=yarn llama,rope=llama3 phi3,rope=longrope",
    "learned positions": "gpt2,context=64 opt,context=64",
}
SWEEP = tuple(f"tiny:{name}" for names in _FAMILIES.values() for name in names.split())


def expand(model: str) -> tuple[str, ...]:
    """The models that a name stands for."""
    return SWEEP if model == ALL else (model,)
