"""Pastes, slips and garbled figures give the clean file's result, or a message that names the cause."""

import json
from pathlib import Path

import pytest

from specparity.backends import UsageError
from specparity.cases.files import load_cases
from specparity.diffing.saved_output import read_saved
from specparity.doctor.report import examine
from specparity.gate.gate_file import load_gate
from specparity.logs.reading import read_runs
from specparity.specs import parse_spec

GATE = "version = 1\n[engines.transformers]\nmax_tokens = 7\n"
RESPONSE = {"object": "text_completion", "choices": [{"text": "Hi", "finish_reason": "stop"}]}


def saved(name, text):
    Path(name).write_bytes(text.encode())
    return name


@pytest.mark.parametrize("text", [GATE.replace("\n", "\r"), f"```toml\n{GATE}```\n"])
def test_a_pasted_gate_file(text):
    assert [cell.config.max_tokens for cell in load_gate(saved("g.toml", text)).cells] == [7]


@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        (load_gate, "g.toml", GATE.replace("= 7", "=\xa07")),
        (load_cases, "c.yaml", "- id:\xa0a\n  prompt: b\n"),
        (load_cases, "c.json", '{"prompt":\xa0"a"}'),
    ],
)
def test_a_no_break_space_is_named(read, name, text):
    with pytest.raises(UsageError, match="has a no-break space"):
        read(saved(name, text))


def test_a_gate_takes_a_tilde_that_is_no_users_as_it_is(tmp_path):
    gate = load_gate(saved("g.toml", f"baseline = '~last-release'\n{GATE}"))
    assert gate.baselines == {"~last-release": tmp_path / "~last-release"}
    for folder in ("~regressions", "x" * 5000):
        with pytest.raises(UsageError, match="There is no folder"):
            load_gate(saved("g.toml", f"bundles = '{folder}'\n{GATE}"))


def test_a_response_in_a_fence_is_a_response():
    assert read_saved(saved("a", f"```json\n{json.dumps(RESPONSE)}\n```\n")).outputs[0].text == "Hi"
    code = "```json\n{}\n```\n"
    assert read_saved(saved("a", code)).outputs[0].text == code


def test_a_response_whose_counts_are_not_counts():
    counts = {"num_draft_tokens": 4, "num_accepted_draft_tokens": float("inf")}
    with pytest.raises(UsageError, match="wrong type"):
        read_saved(saved("a", json.dumps(RESPONSE | {"metrics": {"speculative_decoding": counts}})))


def test_a_line_that_implies_endless_drafts_is_left_out():
    line = "draft acceptance = 0.5 ( 10 accepted / {} generated), mean len = 2.00\n"
    with pytest.warns(UserWarning, match="a.log:2: Left out.*limit of 4,096 tokens"):
        (run,) = read_runs(saved("a.log", line.format(20) + line.format(10**14)))
    assert (run.shown["accepted"], run.shown["drafted"]) == (10, 20)


def test_a_run_that_implies_endless_drafts_is_left_out():
    text = '{"accept_length": 1e14, "total_output_tokens": 90}\n{"accept_length": 2.5, "model_id": "m"}\n'
    with pytest.warns(UserWarning, match="a.log:1: The run that begins here is left out"):
        assert [run.shown["mean_length"] for run in read_runs(saved("a.log", text))] == [2.5]


def test_a_position_that_is_no_number_leaves_the_totals():
    series = {
        "draft_tokens": 20,
        "accepted_tokens": 9,
        f'accepted_tokens_per_pos{{position="{"9" * 5000}"}}': 9,
    }
    text = "".join(f"vllm:spec_decode_num_{name} {value}\n" for name, value in series.items())
    assert [run.shown["rate"] for run in read_runs(saved("a.prom", text))] == [0.45]


def test_a_report_whose_model_is_no_name_has_none():
    report = {"schema": 1, "runs": [{"model": [], "drafted": 20, "accepted": 9}]}
    assert [run.launch.model for run in read_runs(saved("r.json", json.dumps(report)))] == [None]


@pytest.mark.parametrize("factor", [1e308, 10**400], ids=["float", "integer"])
def test_the_doctor_passes_over_a_rope_factor_that_cannot_be(factor):
    config = {"max_position_embeddings": 4096, "rope_scaling": {"rope_type": "linear", "factor": factor}}
    saved("config.json", json.dumps(config))
    checked = examine(".", {"draft": parse_spec("draft:model=.")}, {}).to_dict()["checked"]
    assert "The drafter's context of 4,096 tokens covers the target's 4,096." in [
        c["message"] for c in checked
    ]
