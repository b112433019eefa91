"""Counts for each request, tables, and parts of lines."""

import json
import pprint

import pytest

from specparity.backends import UsageError

pytestmark = pytest.mark.filterwarnings("error")

TIMINGS = {"prompt_n": 9, "draft_n": 100, "draft_n_accepted": 45}
STATS = {"draft_model": "small", "total_draft_tokens_count": 100, "accepted_draft_tokens_count": 45}
META = {"finish_reason": {"type": "stop"}, "completion_tokens": 96, "spec_verify_ct": 50}
NEWER = {"spec_num_correct_drafts": 45, "spec_num_proposed_drafts": 100}
ALIASES = {"spec_accepted_drafts": 45, "spec_proposed_drafts": 100}
VLLM = {"num_spec_steps": 50, "num_draft_tokens": 100, "num_accepted_draft_tokens": 45}
QUOTE = "Accepted: 1 tokens, Drafted: 900 tokens, 'draft_n': 7, 'draft_n_accepted': 7"
REPLIES = {
    "llama.cpp": {"content": QUOTE, "tokens_predicted": 96, "timings": TIMINGS},
    "LM Studio": {"draft_model": "small", "choices": [{"text": QUOTE}], "stats": STATS},
    "LM Studio SDK": {"stats": {"totalDraftTokensCount": 100, "acceptedDraftTokensCount": 45}},
    "SGLang": {"text": QUOTE, "meta_info": META | ALIASES},
    "SGLang with both names": {"meta_info": META | NEWER | ALIASES},
    "vLLM": {"metrics": {"speculative_decoding": VLLM}},
}
SAVED = {
    "lines": lambda reply: f"{json.dumps(reply)}\n" * 2,
    "array": lambda reply: json.dumps([reply] * 2),
    "indented": lambda reply: json.dumps([reply] * 2, indent=2, sort_keys=True),
    "logged": lambda reply: f"2026-03-11 08:02:10 [INFO] Prediction: {json.dumps(reply, indent=2)}\n" * 2,
    "printed": lambda reply: f"{reply}\n" * 2,
    "pprinted": lambda reply: pprint.pformat([reply] * 2, width=120),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("reply", REPLIES)
def test_replies_add_up(counts, reply, saved):
    assert counts(SAVED[saved](REPLIES[reply])) == [(90, 200)]


@pytest.mark.parametrize(
    "text",
    [
        '"draft_n": 200,\n"draft_n_accepted": 90\n',
        json.dumps({"__verbose": {"timings": TIMINGS}, "timings": TIMINGS}) * 2,
        "timings:\n  draft_n: 200\n  draft_n_accepted: 90\n",
        'data: {"stop":false,"timings":{"draft_n":8,"draft_n_accepted":4}}\n\n'
        'data: {"stop":true,"timings":{"draft_n":200,"draft_n_accepted":90}}\n\n',
        "LlmPredictionStats(total_draft_tokens_count=200, accepted_draft_tokens_count=90)",
        'msg="MTP decode stats" drafted=200 accepted=90 acceptance=0.45 iterations=100 avg_draft=2',
        "- Accepted: 90 tokens\n- Drafted: 200 tokens\n",
        "Accepted: 40 tokens, Drafted: 100 tokens\n... Accepted: 50 tokens, Drafted: 100 tokens, Per-pos",
        "$ grep 'SpecDecoding metrics:' log\n# Speculative metrics\nAccepted: 90 tokens, Drafted: 200 tokens",
        "rate = 0.45 (   90 accepted /   200 generated)",
        "Draft:\n          90 / 200\n          tokens accepted (45.00%))",
        'Aggregate: {"total_draft": 200, "total_draft_accepted": 90}',
        '  b pred= 9 draft= 50 acc= 20 rate=0.4\n"total_draft": 200,\n"total_draft_accepted": 90,\n',
        json.dumps({"results": [TIMINGS] * 2, "aggregate": {"total_draft": 200, "total_draft_accepted": 90}}),
    ],
)
def test_parts_and_other_wordings(counts, text):
    assert counts(text) == [(90, 200)]


def test_half_a_record_is_not_paired_with_the_next(counts):
    with pytest.warns(UserWarning, match="paste.log:1: Left out"):
        assert counts(f'"draft_n_accepted": 7}}\n{json.dumps(TIMINGS)}') == [(45, 100)]
    with pytest.warns(UserWarning, match="paste.log:2: Left out"):
        assert counts(f"{json.dumps(TIMINGS)}\n{json.dumps(TIMINGS)[:-2]}") == [(45, 100)]


@pytest.mark.parametrize("total", ["", 'Aggregate: {"total_draft": 200, "total_draft_accepted": 90}\n'])
def test_each_mtp_bench_table_is_a_run(counts, total):
    table = "  a pred= 9 draft= 100 acc= 40 rate=0.4\n  b pred= 9 draft= 100 acc= 50 rate=0.5\n"
    assert counts((table + total) * 2) == [(90, 200)] * 2


def test_each_lm_studio_drafter_is_a_run(read):
    runs = read("".join(json.dumps({"stats": STATS | {"draft_model": name}}) + "\n" for name in "aba"))
    assert [(run.launch.spec, run.shown["drafted"]) for run in runs] == [
        ("draft:model=a", 200),
        ("draft:model=b", 100),
    ]


def test_older_sglang_replies_give_only_a_length(read):
    (run,) = read(json.dumps({"meta_info": META}))
    assert (run.shown["drafted"], run.shown["rate"], run.shown["mean_length"]) == (None, None, 96 / 50)


def test_steps_in_which_ollama_did_not_draft_are_no_rejections(command, save):
    assert command(save('msg="speculative decode stats" iterations=90000 drafted=500 accepted=400\n'))[0] == 0


@pytest.mark.parametrize(
    ("arguments", "spec"),
    [
        ("--model a/b --speculative-algo=NEXTN --speculative-num-draft-tokens=4", "mtp:k=3"),
        (
            "--model-path a/b --speculative-algorithm EAGLE3 --speculative-draft-model-path a/d \\\n"
            "--speculative-num-steps 5 --speculative-eagle-topk 8 --speculative-num-draft-tokens 32",
            "eagle3:model=a/d,k=31",
        ),
    ],
)
def test_an_sglang_command_names_the_spec(read, sample, arguments, spec):
    (run,) = read(f"python3 -m sglang.launch_server {arguments}\n" + sample("sglang-decode-old.log"))
    assert (run.launch.model, run.launch.spec) == ("a/b", spec)


HEADER = "subset,num_drafts,num_draft_tokens,num_accepted_tokens,acceptance_at_pos_0,acceptance_at_pos_1\n"
TABLE = HEADER + "qa,3000.0,6000.0,3300.0,0.7,0.4\n" * 2 + "code,1000.0,2000.0,900.0,0.6,0.3\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("000.0", ",000").encode("utf-16"),
        "Results\n" + TABLE.replace("\n", "\n,,,,,\n") + "Total,4000,8000,4200,,\n",
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in TABLE.splitlines()),
        TABLE.replace(",", "   "),
    ],
    ids=["csv", "semicolons", "unicode text", "title, empty and total rows", "markdown", "aligned"],
)
def test_each_subset_of_a_speculators_table_is_a_run(read, text):
    runs = [(run.format, run.shown["drafted"], run.shown["per_position"]) for run in read(text)]
    assert runs == [
        ("speculators CSV, subset qa", 6000, [0.7, 0.4]),
        ("speculators CSV, subset code", 2000, [0.6, 0.3]),
    ]


@pytest.mark.parametrize(("accepted", "drafted", "status"), [(8, 8, 3), (4, 40, 3), (45, 60, 0)])
def test_a_pass_takes_enough_drafts(command, accepted, drafted, status):
    assert command("-", input=f"Accepted: {accepted} tokens, Drafted: {drafted} tokens")[0] == status


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"drafts": {"kept": 4}}', "looks like JSON"),
        ("services:\n  vllm:\n    image: x\n", "looks like YAML"),
        ('data: {"a": 1}\n\n', "looks like an event stream"),
        ("vllm serve m --port 1\n", "looks like a shell command"),
        ("", "is empty"),
    ],
)
def test_a_file_with_no_counts_is_named_for_what_it_looks_like(read, text, said):
    with pytest.raises(UsageError, match=f"(?s){said}.*Accepted: 260 tokens"):
        read(text)
