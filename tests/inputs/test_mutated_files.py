"""Whatever is done to a sound file, its reader gives a usable value or a UsageError."""

import io
import json
import shutil
import warnings
import zipfile
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from specparity.backends import UsageError
from specparity.bundles.loading import load_bundle
from specparity.cases.case import Case
from specparity.cases.files import load_cases
from specparity.diffing.compare import diff_files
from specparity.gate.baseline import load_baseline
from specparity.gate.gate_file import load_gate
from specparity.launch import read_launch
from specparity.logs.assessment import assess
from specparity.logs.terminal import render_assessment
from specparity.specs import format_spec, parse_spec
from support.documents import gate_document, run_document
from support.mutations import (
    as_json,
    as_toml,
    mutated_bytes,
    mutated_data,
    mutated_json,
    mutated_text,
    places,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TESTS = Path(__file__).parents[1]
CASES = [
    {"id": "a", "prompt": "1, 2,", "max_tokens": 8, "min_tokens": 1, "stop": ["x"], "temperature": 0.5},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "options": {"min_p": 0.1}},
    {
        "prompt_ids": [1, 2],
        "stop_token_ids": [3],
        "top_p": 0.9,
        "top_k": 2,
        "seed": 1,
        "wave": 1,
        "schema": 1,
    },
    {"system": "Be brief.", "conversations": [{"from": "human", "value": "Hi", "tool_call_id": "c"}]},
    {"custom_id": "b", "body": {"model": "m", "prompt": [4], "max_completion_tokens": 2, "stream": True}},
]
TABLE = 'id,prompt,max_tokens,top_p,stream,stop,options\na,"1, 2",8,0.5,no,"[""x""]","{""min_p"": 0.1}"\n'
GATE = {
    "version": 1,
    "baseline": "last/report.json",
    "bundles": "bundles",
    "acceptance_margin": 0.1,
    "matrix": {
        "models": ["m"],
        "specs": ["ngram", {"method": "draft", "model": "d", "k": 2}],
        "dtypes": ["fp32"],
        "suites": ["stops"],
        "cases": ["c.txt"],
        "max_tokens": 8,
        "timeout": 9,
        "fuzz_budget": 1,
        "fuzz_seed": 1,
        "gpus": 1,
        "cpus": 2,
        "resources": {"disk": 1},
    },
    "engines": {
        "old": {
            "backend": "transformers",
            "python": "env/python",
            "strict": True,
            "env": {"A": "1"},
            "option_sets": {"eager": {"attn_implementation": "eager", "env": {"B": 1}}},
        }
    },
    "exclude": [{"spec": "ngram", "suite": "fuzz", "reason": "slow"}],
    "floor": [{"spec": "draft", "min_acceptance": 0.2}],
    "waive": [{"kind": "overrun", "cause": "stop", "reason": "reported", "expires": "2030-01-31"}],
    "allow": [{"what": "refused", "model": "m"}],
}
SCRIPT = """#!/bin/bash
set -euo pipefail
export K=${K:-4} NAME="org/model-8B" GPUS=(0 1)
cd "$(dirname "$0")"
serve() { local size=$((K * 2 + 1)); exec env A=1 vllm serve "${NAME%-8B}" -tp ${#GPUS[@]} "$@" \\
  --max-model-len $size --config c.yaml -sc.k.x 2k --spec-tokens "${K:0:1}" 2>&1 | tee log; }
for gpu in "${GPUS[@]:1}"; do echo -e "$gpu\\x41"; done
cat > c.yaml <<END
dtype: bfloat16
hf-overrides: &a {rope: [1, 2.5]}
END
case "$NAME" in org/*) if [ "$K" -gt 2 ] && [[ -n $NAME ]]; then serve --seed 1; fi;; esac
"""
CONTAINER = """docker run --gpus all -v ./m:/m -e A=1 -p 8000:8000 vllm/vllm-openai:v0.19.0 --model /m \\
  --speculative-config '{"method": "ngram", "num_speculative_tokens": 4}'
"""


@contextmanager
def or_refused():
    try:
        yield
    except UsageError as error:
        message = str(error)
        assert len(message.split()) > 3, "a refusal is a sentence"


def saved(name, text):
    Path(name).write_bytes(text.encode(errors="surrogatepass"))
    return name


def sample(pattern):
    return [path.read_text(encoding="utf-8") for path in sorted((TESTS / "data").glob(pattern))]


def any_of(mutate, samples):
    return st.one_of([mutate(item) for item in samples])


def is_strict_json(value):
    return json.loads(json.dumps(value, allow_nan=False)) is not None


@pytest.fixture
def gate_folder():
    saved("c.txt", "Hello")
    shutil.copytree(TESTS / "bundles" / "schema_1", "bundles/one")
    assert len(load_gate(saved("g.toml", as_toml(GATE))).cells) == 2


@seeded(80)
@given(
    st.tuples(st.sampled_from(["c.json", "c.yaml", "c"]), mutated_json({"cases": CASES}))
    | st.tuples(st.just("c.yaml"), mutated_text(yaml.safe_dump(CASES), ["&a ", "*a", "<<: ", "!!int "]))
    | st.tuples(st.sampled_from(["c.csv", "c.txt"]), mutated_text(TABLE))
)
def test_case_files(file):
    with or_refused():
        cases = load_cases(saved(*file))
        assert [Case.from_dict(json.loads(json.dumps(case.to_dict()))) for case in cases] == cases != []


@pytest.mark.usefixtures("gate_folder")
@seeded(100)
@given(mutated_data(GATE).map(as_toml) | mutated_text(as_toml(GATE)))
def test_gate_files(text):
    with or_refused():
        cells = load_gate(saved("g.toml", text)).cells
        assert cells
        assert all(cell.steps for cell in cells)


def misspellings(document, free):
    """The document with one key mistyped, for each key that is not the user's own to choose."""
    for number, (_, key) in enumerate(places(document)):
        if isinstance(key, str) and key not in free:
            copy = deepcopy(document)
            container, _ = list(places(copy))[number]
            container[key[:1] + key[2:] if len(key) > 2 else key.upper()] = container.pop(key)
            yield copy


def test_a_misspelt_key_of_a_case_file_is_refused_or_named():
    warnings.simplefilter("error", UserWarning)
    assert len(load_cases(saved("c.json", as_json({"cases": CASES})))) == len(CASES)
    for document in misspellings({"cases": CASES}, free=("min_p",)):
        with pytest.raises((UsageError, UserWarning)):
            load_cases(saved("c.json", as_json(document)))


@pytest.mark.usefixtures("gate_folder")
def test_a_misspelt_key_of_a_gate_file_is_refused_or_reaches_the_engine():
    for document in misspellings(GATE, free=("old", "eager", "disk", "A", "B", "attn_implementation")):
        with or_refused():
            config = load_gate(saved("g.toml", as_toml(document))).cells[0].config
            sent = {*config.setup.options, *(key for spec in config.specs.values() for key in spec.options)}
            assert sent & {"mthod", "mdel", "K", "ev"}


def reports():
    run, gate = run_document("same", "overrun"), gate_document(run=run_document("overrun"))
    gate["unchecked"] = [finding | {"why": "Not run."} for finding in gate["findings"]]
    return [json.loads(json.dumps(document)) for document in (run, gate)]


def test_baselines():
    for document in reports():
        assert load_baseline(Path(saved("r.json", as_json(document))))

    @seeded(100)
    @given(any_of(mutated_json, reports()))
    def check(text):
        with or_refused():
            cells = load_baseline(Path(saved("r.json", text)))
            assert all(parse_spec(label) for cell in cells for label in cell.specs)

    check()


def test_logs():
    first = saved("first.log", sample("logs/vllm-v1-current.log")[0])
    benchmark = {
        "spec_decode_num_drafts": 9,
        "spec_decode_draft_tokens": 18,
        "spec_decode_accepted_tokens": 9,
    }
    documents = [
        reports()[0] | {"results": [], "findings": []},
        assess([first], None, None, 0.1).to_dict(),
        benchmark | {"spec_decode_per_position_acceptance_rates": [0.6, 0.4], "model_id": "m"},
        {"total_output_tokens": 900, "accept_length": 2.5},
        {"specDecodingStats": {"numDraftTokens": 8, "numAcceptedTokens": 4, "numRequestsWithDraftTokens": 2}},
    ]

    @seeded(200)
    @given(any_of(mutated_text, sample("logs/*")) | any_of(mutated_json, documents), st.booleans())
    def check(text, against_itself):
        with or_refused():
            assessment = assess([saved("a.log", text)], "a.log" if against_itself else first, 0.3, 0.1)
            assert render_assessment(assessment).plain
            assert is_strict_json(assessment.to_dict())
            assert all(0 <= (run["rate"] or 0) <= 1 for run in assessment.to_dict()["runs"])

    check()


def responses():
    completion = json.loads(sample("saved_outputs/vllm-completion.json")[0])
    call = {"index": 0, "function": {"name": "f", "arguments": "{}"}}
    choice = {"message": {"content": "a", "reasoning": "b", "tool_calls": [call]}, "finish_reason": "stop"}
    counts = {"num_draft_tokens": 4, "num_accepted_draft_tokens": 2, "acceptance_histogram": [1, 0, 1]}
    chat = {
        "object": "chat.completion",
        "choices": [choice | {"token_ids": [1], "logprobs": {"content": [{"token": "a"}]}}],
        "usage": {"completion_tokens": 1},
        "metrics": {"speculative_decoding": counts | {"num_spec_steps": 2}},
    }
    output = [{"type": "message", "content": [{"text": "a"}]}]
    reported = {"token_ids": [1, 2], "text": "ab", "finish_reason": "stop"}
    return [completion, chat, {"object": "response", "status": "completed", "output": output}, reported]


@seeded(150)
@given(
    st.one_of([st.tuples(st.just(as_json(item)), mutated_json(item)) for item in responses()])
    | st.one_of(
        [
            st.tuples(st.just(text), mutated_text(text))
            for text in (*sample("saved_outputs/*.sse"), "tensor([[1, 22]])", "1. a\n2. b\n3. c\n")
        ]
    )
)
def test_saved_outputs(texts):
    with or_refused():
        report = diff_files(saved("a", texts[0]), saved("b", texts[1]), None)
        assert report.outcome.upper() in str(report)
        assert is_strict_json(report.to_dict())


@seeded(150)
@given(
    mutated_text("draft:model=a/b,k=4,sizes=[1,2],rate=0.5")
    | mutated_json({"method": "ngram", "model": "m", "k": 4, "options": {"a": [1]}, "b": {"c": 1}})
)
def test_specs(label):
    with or_refused():
        spec = parse_spec(label)
        assert as_json(asdict(parse_spec(format_spec(spec)))) == as_json(asdict(spec))


def test_launch_scripts():
    assert read_launch(saved("s.sh", SCRIPT), {}).dtype == "bfloat16"
    scraps = ["${", "$((", "))", "[@]", "$K", "<<A\n", "eval ", "source ", " && ", " || ", "~", "$'\\u"]

    @seeded(150)
    @given(mutated_text(SCRIPT, scraps) | mutated_text(CONTAINER, scraps))
    def check(text):
        with or_refused():
            script = read_launch(saved("s.sh", text), {})
            assert "\0" not in "".join([script.model, *script.arguments, *script.env.values()])
            assert script.model

    check()


def test_zips():
    stored, packed = TESTS / "bundles" / "schema_1", io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("manifest.json", "cases.jsonl"):
            archive.writestr(zipfile.ZipInfo(f"b/{name}"), (stored / name).read_bytes(), zipfile.ZIP_DEFLATED)

    @seeded(100)
    @given(mutated_bytes(packed.getvalue()))
    def check(data):
        Path("b.zip").write_bytes(data)
        with or_refused():
            assert [case.prompt for case in load_bundle("b.zip").cases] == ["ab ab ab"]
        assert list(Path().iterdir()) == [Path("b.zip")]

    check()
