"""What a careful user would write in place of specparity: the engine's own API, both sides, compare.

python benchmarks/by_hand.py BACKEND MODEL CASES.jsonl OUTPUTS.json --k 5 --tokens 128 [--speculative-only]

It exits 1 if the sides differ. speed.py times it, and gives it the variables that vLLM needs on a CPU.
"""

import argparse
import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

Ids = list[list[int]]


def tokenise(model: str, cases: list[dict[str, Any]]) -> Ids:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)

    def encode(case: dict[str, Any]) -> list[int]:
        if "prompt" in case:
            return list(tokenizer(case["prompt"])["input_ids"])
        text = tokenizer.apply_chat_template(case["messages"], add_generation_prompt=True, tokenize=False)
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    return [encode(case) for case in cases]


def on_transformers(name: str, prompts: Ids, tokens: int, sides: list[int | None]) -> list[Ids]:
    """A side is its draft length, or None for the plain one."""
    import torch
    from transformers import AutoModelForCausalLM

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)

    # One at a time, since assisted generation takes no batch, and padding would change the plain side.
    def generate(prompt: list[int], k: int | None) -> list[int]:
        ids = torch.tensor([prompt], device=device)
        output = model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=tokens,
            do_sample=False,
            # An id that cannot be emitted.
            eos_token_id=model.config.vocab_size,
            pad_token_id=0,
            prompt_lookup_num_tokens=k,
        )
        return list(output[0, len(prompt) :].tolist())

    return [[generate(prompt, k) for prompt in prompts] for k in sides]


def on_vllm(name: str, prompts: Ids, tokens: int, sides: list[int | None]) -> list[Ids]:
    # N-gram speculation turns these two off, so the plain side must do without them too.
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"
    settings: dict[str, Any] = {"async_scheduling": False, "dtype": "float32", "disable_log_stats": False}
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        settings["enforce_eager"] = True
    from vllm import LLM, SamplingParams

    def generate(k: int | None) -> Ids:
        ngram = {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 3}
        speculation = None if k is None else ngram | {"num_speculative_tokens": k}
        gc.collect()
        outputs = LLM(name, speculative_config=speculation, **settings).generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            SamplingParams(max_tokens=tokens, temperature=0, ignore_eos=True),
            use_tqdm=False,
        )
        return [list(output.outputs[0].token_ids) for output in outputs]

    return [generate(k) for k in sides]


def main() -> int:
    engines = {"transformers": on_transformers, "vllm": on_vllm}
    parser = argparse.ArgumentParser()
    parser.add_argument("backend", choices=engines)
    parser.add_argument("model")
    parser.add_argument("cases", type=Path)
    parser.add_argument("outputs", type=Path, help="gets the speculative side's ids")
    parser.add_argument("--k", type=int, required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--speculative-only", action="store_true")
    options = parser.parse_args()

    cases = [json.loads(line) for line in options.cases.read_text(encoding="utf-8").splitlines()]
    sides = [options.k] if options.speculative_only else [None, options.k]
    outputs = engines[options.backend](options.model, tokenise(options.model, cases), options.tokens, sides)
    options.outputs.write_text(json.dumps(outputs[-1]), encoding="utf-8")
    differing = [
        case["id"] for case, one, other in zip(cases, outputs[0], outputs[-1], strict=True) if one != other
    ]
    print(f"{len(differing)} of {len(cases)} differ", *differing)
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
