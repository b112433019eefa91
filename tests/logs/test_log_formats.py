import json

import pytest

from specparity.backends import UsageError


@pytest.mark.parametrize(
    ("name", "accepted", "drafted", "rate", "length", "positions"),
    [
        ("vllm-v0.log", 2396, 5445, 0.440, 3087 / 1089, None),
        ("vllm-v1-first.log", 2140, 3716, 0.576, None, None),
        ("vllm-v1-early.log", 3057, 4938, 0.619, 1 + 3057 / 2469, [0.714, 0.524]),
        ("vllm-v1-current.log", 4332, 10585, 0.409, 1 + 4332 / 2117, [0.713, 0.511, 0.365, 0.263, 0.195]),
        ("vllm-bench-serve.txt", 23488, 41898, 0.561, 1 + 23488 / 13966, [0.7234, 0.5331, 0.4253]),
        ("vllm-metrics.prom", 9426, 17958, 0.525, 1 + 9426 / 5986, [0.683, 0.532, 0.360]),
        ("llamacpp-server-old.log", 949, 1527, 0.621, None, None),
        ("llamacpp-server.log", 1705, 2910, 0.586, 1 + 1705 / 970, [0.754, 0.575, 0.429]),
        ("sglang-decode-old.log", None, None, None, 2.756, None),
        ("sglang-decode.log", None, None, 1.826 / 3, 2.826, None),
        ("sglang-metrics.prom", None, None, 1.45 / 3, 2.45, None),
        ("trtllm-bench.txt", None, None, 299.56 / 637.31, 512 / (512 - 299.56), None),
    ],
)
def test_samples(read, sample, name, accepted, drafted, rate, length, positions):
    (run,) = read(sample(name))
    wanted = {"rate": rate, "mean_length": length, "per_position": positions}
    assert (run.shown["accepted"], run.shown["drafted"]) == (accepted, drafted)
    for key, value in wanted.items():
        assert run.shown[key] == (value and pytest.approx(value, abs=0.001)), key


def test_drafts_shorter_than_k(read):
    (run,) = read(
        "SpecDecoding metrics: Mean acceptance length: 2.97, Accepted: 177 tokens, Drafted: 259 tokens, "
        "Per-position acceptance rate: 0.700, 0.656, 0.611, Avg Draft acceptance rate: 68.3%\n"
    )
    assert (run.clusters[0].drafts, run.clusters[0].accepted_per_position) == (90, (63, 59, 55))


def test_the_first_wording_of_v0(counts, sample):
    old = sample("vllm-v0.log").replace("draft tokens:", "draft tokens tokens:")
    assert counts(old.replace("emitted tokens:", "emitted tokens tokens:")) == [(2396, 5445)]


@pytest.mark.parametrize(
    ("line", "model", "spec"),
    [
        (
            "Initializing an LLM engine (v0.6.1) with config: model='a/b', "
            "speculative_config=SpeculativeConfig(draft_model='[ngram]', num_spec_tokens=2), x=1",
            "a/b",
            "ngram:k=2",
        ),
        (
            "non-default args: {'speculative_config': {'model': 'a/d', 'method': 'eagle3'}, 'model': 'a/b'}",
            "a/b",
            "eagle3:model=a/d,k=2",
        ),
        ("""$ vllm serve a/b \\\n  --speculative-config '{"method":"qwen3_next_mtp"}'""", "a/b", "mtp:k=2"),
        ("Endpoints are disabled. Restart vllm serve with --flag", None, None),
        ("non-default args: {'model': 's3://me:secret@bucket/b'}", None, None),
    ],
)
def test_what_vllm_served(read, interval, line, model, spec):
    (run,) = read(f"{line}\n{interval(100, 60, 30)}")
    assert (run.launch.model, run.launch.spec) == (model, spec)


def scrape(drafted, accepted, labels='engine="0",model_name="m"', created=1.0):
    values = {
        "draft_tokens_total": drafted,
        "draft_tokens_created": created,
        "accepted_tokens_total": accepted,
    }
    return "".join(f"vllm:spec_decode_num_{name}{{{labels}}} {value:e}\n" for name, value in values.items())


def test_engines_add_up_and_models_do_not(counts):
    others = scrape(300, 30, 'engine="1",model_name="m"') + scrape(50, 5, 'engine="0",model_name="n, {x}"')
    assert counts(scrape(100, 60) + others) == [(90, 400), (5, 50)]


def test_scrapes_are_cumulative_until_a_restart(counts):
    scrapes = scrape(100, 60) + scrape(300, 160) + scrape(40, 10) + scrape(900, 100, created=2.0)
    assert counts(scrapes) == [(160, 300), (10, 40), (100, 900)]


def test_v0_counters_are_inflated_so_its_gauge_is_read(read):
    (run,) = read(scrape(9e6, 3e6, "") + "vllm:spec_decode_draft_acceptance_rate{} 0.44\n")
    assert (run.shown["drafted"], run.shown["rate"]) == (None, 0.44)


@pytest.mark.parametrize(
    "text",
    [
        "llamacpp:spec_decode_num_draft_tokens_total 200\nllamacpp:spec_decode_num_accepted_tokens_total 90\n"
        "llamacpp:spec_decode_num_drafts_total 100\n"
        'llamacpp:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 60\n'
        'llamacpp:spec_decode_num_accepted_tokens_per_pos_total{position="1"} 30',
        "trtllm_spec_decode_num_draft_tokens_total 200.0\ntrtllm_spec_decode_num_accepted_tokens_total 90.0\n"
        + "".join(
            f'trtllm_spec_decode_{name}_tokens_total{{token_position="{place}"}} {value}.0\n'
            for name, values in (("drafted", (100, 100)), ("accepted", (60, 30)))
            for place, value in enumerate(values)
        ),
        json.dumps(
            [
                {"name": "vllm:spec_decode_num_drafts", "labels": {}, "value": 100},
                {"name": "vllm:spec_decode_num_draft_tokens", "labels": {}, "value": 200},
                {"name": "vllm:spec_decode_num_accepted_tokens", "labels": {}, "value": 90},
                {"name": "vllm:prompt_tokens", "labels": {}, "value": 7},
                {"name": "vllm:spec_decode_num_accepted_tokens_per_pos", "labels": {}, "values": [60, 30]},
            ],
            indent=1,
        ),
        "num_drafts: 100\nnum_draft_tokens: 200\nnum_accepted_tokens: 90\nmean acceptance length: 1.90\n"
        "acceptance at token 0: 0.60\nacceptance at token 1: 0.30\n",
        "| Drafts: | 100 |\n| Draft tokens: | 200 |\n| **Accepted tokens:** | 90 |\n"
        "| Position 0: | 60.00 |\n| Position 1: | 30.00 |\n",
        "draft acceptance = 0.45000 (   90 accepted /   200 generated), mean len =  1.90\n"
        "     acc per pos = (0.600, 0.300)\n",
        "draft acceptance = 0.45000 (   90 accepted /   200 generated), mean acceptance length =  1.90, "
        "acceptance rate per position = (0.600, 0.300)\n",
        '{"schema": 1, "setup": null, "specs": [{"spec": "ngram", "drafted": 200, "accepted": 90, '
        '"acceptance": {"mean_length": 1.9, "per_position": [0.6, 0.3]}}, {"spec": "x", "drafted": null}], '
        '"results": [{"log": "draft acceptance = 1.0 (5 accepted / 5 generated)"}]}',
        '{"schema": 1, "comparisons": [{"spec": "ngram", "baseline": {"drafted": 9}, "candidate": '
        '{"drafted": 200, "accepted": 90, "mean_length": 1.9, "per_position": [0.6, 0.3]}}]}',
    ],
)
def test_other_wordings(read, text):
    (run,) = read(text)
    assert (run.shown["accepted"], run.shown["drafted"]) == (90, 200)
    assert (run.shown["mean_length"], run.shown["per_position"]) == (
        pytest.approx(1.9),
        pytest.approx([0.6, 0.3]),
    )


@pytest.mark.parametrize(
    "text",
    [
        "n_draft   = 2\nn_drafted = 200\nn_accept  = 90\n",
        "Draft: 40 / 120 tokens accepted (33.33%)\nDraft: 50 / 80 tokens accepted (62.50%)\n",
        json.dumps([{"specDecodingStats": {"numDraftTokens": 100, "numAcceptedTokens": 45}}] * 2),
        "".join(
            f"statistics {method}: #calls = 9, #gen drafts = 9, #gen tokens = {made}, #acc tokens = {kept}\n"
            for method, made, kept in (("ngram_mod", 50, 9), ("ngram_mod", 150, 70), ("draft", 50, 20))
        ),
    ],
)
def test_wordings_with_counts_alone(counts, text):
    assert counts(text) == [(90, 200)]


BENCH = {
    "model_id": "org/target",
    "generated_texts": ['"spec_decode_draft_tokens": 7'],
    "spec_decode_num_drafts": 100,
    "spec_decode_draft_tokens": 200,
    "spec_decode_accepted_tokens": 90,
    "spec_decode_per_position_acceptance_rates": [0.6, 0.3],
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(BENCH) * 2,
        json.dumps([BENCH] * 2, indent=2, sort_keys=True),
        "".join(f"> {line}\n" for line in ["```json", *json.dumps(BENCH, indent=4).splitlines(), "```"] * 2),
    ],
    ids=["joined", "list", "quoted"],
)
def test_benchmarks_as_json(read, text):
    runs = [(run.launch.model, run.shown["accepted"], run.shown["per_position"]) for run in read(text)]
    assert runs == [("org/target", 90, [0.6, 0.3])] * 2


def test_json_with_a_huge_middle(counts):
    assert counts(json.dumps({"itls": "0.1, " * 2_000_000, **BENCH})) == [(90, 200)]


@pytest.mark.parametrize(
    "text",
    [
        "== Serving Benchmark Result ==\nTotal generated tokens:    5000\nAccept length:     2.50\n",
        '{"total_output_tokens": 5000, "accept_length": 2.5}',
        "Number of requests: 8\n= DECODING STATISTICS (Medusa)\n[AR] MINIMUM: 1.10\n[AR] AVERAGE: 2.50\n",
    ],
)
def test_a_length_alone_gives_no_rate(read, text):
    (run,) = read(text)
    assert {key: value for key, value in run.shown.items() if value is not None} == {"mean_length": 2.5}


def test_a_benchmark_without_its_counts(read):
    (run,) = read("Acceptance rate (%):   19.10\nAcceptance length:   2.34\n")
    assert (run.shown["drafted"], run.shown["rate"], run.shown["mean_length"]) == (None, 0.191, 2.34)


def test_tensorrt_report_as_json(read):
    means = {
        "num_draft_tokens_percentiles": {"average": 300},
        "acceptance_length_percentiles": {"average": 3},
    }
    stats = {"mode": "MTP", **means, "num_accepted_draft_tokens_percentiles": {"average": 150}}
    report = {"request_info": {"num_requests": 10, "avg_output_length": 250}, "decoding_stats": stats}
    (run,) = read(json.dumps(report, indent=4))
    assert (run.launch.spec, run.shown["rate"], run.shown["mean_length"]) == ("mtp:k=3", 0.5, 2.5)


def decode(ranks, running, length, rate):
    figures = f"#running-req: {running}, accept len: {length:.2f}, accept rate: {rate:.2f}"
    return f"[2026-01-09 19:44:10 {ranks}] Decode batch, {figures}, block accept len: 9.00,\n"


def test_sglang_weighs_its_lines_and_hears_each_batch_once(read):
    repeats = decode("DP0 PP0 TP0", 1, 2, 1 / 3) + decode("DP0 PP1 TP0", 1, 2, 1 / 3)
    (run,) = read(repeats + decode("DP1 PP0 TP1", 9, 3, 2 / 3))
    assert (run.shown["mean_length"], run.shown["rate"], run.launch.k) == (
        pytest.approx(2.9),
        pytest.approx(1.9 / 3),
        3,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "ServerArgs(model_path='a/b', speculative_algorithm='EAGLE', speculative_num_draft_tokens=4)",
        "{'model_path': 'a/b', 'speculative_algorithm': 'NEXTN', 'speculative_num_draft_tokens': 4}",
    ],
)
def test_sglang_arguments_give_an_old_log_its_rate(read, sample, arguments):
    (run,) = read(f"server_args={arguments}\n" + sample("sglang-decode-old.log"))
    assert (run.launch.model, run.launch.spec) == ("a/b", "mtp:k=3")
    assert run.shown["rate"] == pytest.approx(1.756 / 3, abs=0.002)


def test_a_request_with_nothing_accepted_still_has_drafts(read):
    lines = "draft acceptance = 0.0 (0 accepted / 300 generated), mean len = 1.00\n"
    (run,) = read(lines + "draft acceptance = 0.5 (150 accepted / 300 generated), mean len = 2.50\n")
    assert run.shown["mean_length"] == 1.75


def test_a_report_from_a_later_release(read):
    with pytest.raises(UsageError, match="schema 2"):
        read('{"schema": 2, "runs": []}')


@pytest.mark.parametrize("step", [1, -1])
def test_get_metrics_with_its_keys_in_any_order(counts, step):
    metrics = [
        {"name": "vllm:spec_decode_num_draft_tokens", "labels": {"engine": "0"}, "value": 215},
        {"name": "vllm:request_prompt_tokens", "labels": {"engine": "0"}, "buckets": {"1.0": 0}},
        {"name": "vllm:spec_decode_num_accepted_tokens", "labels": {"engine": "0"}, "value": 66},
    ]
    document = {"metrics": [dict(list(metric.items())[::step]) for metric in metrics]}
    assert counts(json.dumps(document, indent=2)) == [(66, 215)]
