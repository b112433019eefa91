"""llama-server's flags, as of build 9222. A dry run cannot ask the program for them."""

import re

# Each long name, then its other spellings. A long name that is missing here passes through as it is.
_SPELLINGS = """
    --alias -a; --backend-sampling -bs; --batch-size -b; --cache-ram -cram; --cache-type-k -ctk
    --cache-type-v -ctv; --checkpoint-every-n-tokens -cpent; --cont-batching -cb; --no-cont-batching -nocb
    --cpu-mask -C; --cpu-mask-batch -Cb; --cpu-moe -cmoe; --cpu-range -Cr; --cpu-range-batch -Crb
    --ctx-checkpoints -ctxcp; --ctx-size -c; --ctx-size-draft -cd --spec-draft-ctx-size; --defrag-thold -dt
    --device -dev; --direct-io -dio; --no-direct-io -ndio; --escape -e; --fit -fit; --fit-ctx -fitc
    --fit-target -fitt; --flash-attn -fa; --hf-file -hff; --hf-repo -hf -hfr; --hf-token -hft
    --json-schema -j; --json-schema-file -jf; --kv-offload -kvo; --no-kv-offload -nkvo; --kv-unified -kvu
    --no-kv-unified -no-kvu; --logit-bias -l; --lookup-cache-dynamic -lcd; --lookup-cache-static -lcs
    --main-gpu -mg; --mmproj -mm; --mmproj-url -mmu; --model -m; --model-url -mu; --n-cpu-moe -ncmoe
    --n-gpu-layers -ngl --gpu-layers; --n-predict -n --predict; --no-repack -nr; --override-tensor -ot
    --parallel -np; --reasoning -rea; --reverse-prompt -r; --seed -s; --slot-prompt-similarity -sps
    --special -sp; --split-mode -sm; --tensor-split -ts; --threads -t; --threads-batch -tb; --timeout -to
    --ubatch-size -ub; --verbose -v; --verbosity -lv
    --draft-max --draft --draft-n; --draft-min --draft-n-min; --spec-draft-model -md --model-draft
    --spec-draft-hf -hfd -hfrd --hf-repo-draft; --spec-draft-p-min --draft-p-min; --spec-draft-device -devd
    --spec-draft-ngl -ngld; --spec-draft-type-k -ctkd; --spec-draft-type-v -ctvd; --spec-draft-threads -td
    --spec-draft-threads-batch -tbd; --spec-draft-override-tensor -otd; --spec-draft-cpu-moe -cmoed
    --spec-draft-n-cpu-moe -ncmoed; --spec-draft-cpu-mask -Cd; --spec-draft-cpu-range -Crd
    --spec-draft-cpu-mask-batch -Cbd
"""
LONG_NAMES = {name: names[0] for names in map(str.split, re.split("[;\n]", _SPELLINGS)) for name in names}

#: llama-server joins the values of these with commas.
REPEATABLE = ("override_tensor", "override_kv", "lora", "lora_scaled", "spec_type")
#: They concern the HTTP server and its log, and no token.
SERVING = re.compile(
    r"--(host|port|reuse-port|path|api-\S+|ssl-\S+|hf-token|alias|tags|timeout|metrics|props|tools"
    r"|(no-)?(slots|log-\S+|(web)?ui\S*)|verbos\w+|sleep-idle-seconds|slot-save-path|media-path)"
)
#: Defaults for requests.
SAMPLING = re.compile(
    r"--(sampl(ers|er-seq|ing-seq)|seed|ignore-eos|temp(erature)?|top-\S+|min-p|typical(-p)?|\w+-penalty"
    r"|(xtc|dry|adaptive|dynatemp)-\S+|repeat-last-n|mirostat\S*|logit-bias|grammar\S*|json-schema\S*"
    r"|n-predict|reverse-prompt)"
)

#: The LLAMA_ARG_ variables that are not named after their flags.
VARIABLE_FLAGS = {
    "BATCH": "batch-size",
    "UBATCH": "ubatch-size",
    "N_PARALLEL": "parallel",
    "ROPE_SCALING_TYPE": "rope-scaling",
    "DIO": "direct-io",
    "THINK": "reasoning-format",
    "THINK_BUDGET": "reasoning-budget",
    "THINK_BUDGET_MESSAGE": "reasoning-budget-message",
    "CHECKPOINT_EVERY_NT": "checkpoint-every-n-tokens",
    "STATIC_PATH": "path",
    "ENDPOINT_METRICS": "metrics",
    "ENDPOINT_PROPS": "props",
    "ENDPOINT_SLOTS": "slots",
    "HFD_REPO": "spec-draft-hf",
    "SPEC_DRAFT_HF_REPO": "spec-draft-hf",
    "SPEC_DRAFT_CACHE_TYPE_K": "spec-draft-type-k",
    "SPEC_DRAFT_CACHE_TYPE_V": "spec-draft-type-v",
}
#: The switches that have a variable, and whether each has a --no- form.
SWITCH_VARIABLES = {
    **dict.fromkeys(("swa-full", "mlock", "cpu-moe", "spec-draft-cpu-moe", "backend-sampling"), False),
    **dict.fromkeys(("perf", "kv-offload", "repack", "mmap", "direct-io", "kv-unified", "jinja"), True),
    **dict.fromkeys(("cache-idle-slots", "context-shift", "cont-batching", "cache-prompt"), True),
    **dict.fromkeys(("mmproj-auto", "mmproj-offload", "skip-chat-parsing", "prefill-assistant"), True),
}
