import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from specparity.logs import sources


def bench(rate, drafted=60_000, k=7):
    return f"Drafts: {drafted // k}\nDraft tokens: {drafted}\nAccepted tokens: {round(rate * drafted)}\n"


def test_a_dead_mtp_head(command, save, interval, start):
    name = save(start("mtp", "org/target") + interval(337, 0, 0) * 2)
    status, report = command(name)
    (finding,), (run,) = report["findings"], report["runs"]
    assert (status, report["schema"], report["outcome"]) == (1, 1, "fail")
    assert finding.keys() >= {"kind", "symptoms", "message", "case", "bundle"}
    assert "0 of 1,348" in finding["message"]
    assert (run["source"], run["rate"], run["mean_length"], run["per_position"]) == (name, 0, 1, [0, 0])
    assert "specparity doctor --model org/target --spec mtp:k=2" in command(name, text=True)[1]


@pytest.mark.parametrize(
    ("method", "drafts", "kept", "status", "note"),
    [
        (None, 674, 0, 1, "--model MODEL --spec SPEC"),
        ("eagle3", 2000, 100, 1, "The drafter is dead"),
        ("ngram", 2000, 100, 0, "can be healthy"),
        (None, 2000, 100, 3, "Include the server's command or its start-up lines"),
        ("ngram", 2000, 0, 3, "No draft was accepted"),
        ("mtp", 10, 0, 3, "about 10 times as much"),
        ("eagle3", 2000, 500, 0, "specparity doctor --model org/target"),
    ],
)
def test_low_acceptance_by_method(command, save, interval, start, method, drafts, kept, status, note):
    found, text = command(save((start(method) if method else "") + interval(drafts, kept, 0)), text=True)
    assert found == status
    assert note in text


@pytest.mark.parametrize("rate", ["", "accept rate: 0.25, ", "accept rate: 0.00, "])
def test_a_dead_drafter_with_no_counts(command, save, rate):
    status, report = command(save(f"Decode batch, #running-req: 4, accept len: 1.00, {rate}x\n" * 5))
    assert (status, report["runs"][0]["drafted"]) == (1, None)


def test_a_drafter_that_dies_later(command, save, interval):
    status, text = command(save(interval(5000, 3000, 2000) + interval(300, 0, 0) * 2), text=True)
    assert status == 3
    assert "last 1,200 drafted tokens" in text


def test_an_idle_server_is_no_pass_and_spoils_none(command, save):
    idle = save(
        "vllm:spec_decode_num_draft_tokens_total 0.0\nvllm:spec_decode_num_accepted_tokens_total 0.0\n"
    )
    status, report = command(idle)
    assert (status, report["runs"][0]["rate"]) == (3, None)
    assert command(idle, save(bench(0.3), "b"))[0] == 0
    assert command("b", "--baseline", idle)[0] == 3


@pytest.mark.parametrize(("floor", "status"), [("15%", 0), ("0.25", 1), ("0.195", 3), ("40", 2)])
def test_floor(command, save, floor, status):
    assert command(save(bench(0.2)), "--min-acceptance", floor)[0] == status


@pytest.mark.parametrize(
    ("baseline", "runs", "options", "outcomes"),
    [
        (bench(0.19), bench(0.167), (), ["fail"]),
        (bench(0.203), bench(0.199), (), ["pass"]),
        (bench(0.19), bench(0.167), ("--margin", "30%"), ["pass"]),
        (bench(0.19), bench(0.19) + bench(0.12), (), ["pass", "fail"]),
        (bench(0.5) + bench(0.2), bench(0.5) + bench(0.12), (), ["pass", "fail"]),
        (bench(0.19, 7000) * 9, bench(0.16), (), ["fail"]),
        (bench(0.5) + bench(0.2), bench(0.2), (), ["inconclusive"]),
        (bench(0.6, k=2), bench(0.3, k=7), (), ["inconclusive"]),
    ],
    ids=["drop", "noise", "margin", "one for all", "in order", "pooled", "ambiguous", "other k"],
)
def test_baseline(command, save, baseline, runs, options, outcomes):
    _, report = command(save(runs), "--baseline", save(baseline, "before"), *options)
    assert [run["outcome"] for run in report["runs"]] == outcomes


def test_too_little_data_says_how_much_more(command, save):
    status, report = command(save(bench(0.167, 1400)), "--baseline", save(bench(0.19, 1400), "before"))
    factor = report["runs"][0]["comparison"]["data_factor"]
    assert status == 3
    more = save(bench(0.167, 1400 * factor)), "--baseline", save(bench(0.19, 1400 * factor), "before")
    assert command(*more)[0] == 1


@pytest.mark.parametrize(("first", "status"), [(7000, 0), (5000, 1)])
def test_another_k_is_compared_by_position(command, save, interval, first, status):
    before = save(interval(10_000, 7000, 5000), "before")
    assert command(save(interval(10_000, first, 4000, 2000, 1000, 500)), "--baseline", before)[0] == status


def test_runs_are_matched_by_spec_before_order(command, save, interval, start):
    ngram, mtp = (
        start("ngram") + interval(30_000, 9000, 3000),
        start("mtp") + interval(30_000, 24_000, 15_000),
    )
    assert command(save(ngram + mtp), "--baseline", save(mtp + ngram, "before"))[0] == 0


def test_lengths_alone_can_be_compared(command, save):
    before, after = (
        f"Decode batch. #running-req: 9, accept len: {length},\n" * 20 for length in (3.15, 2.15)
    )
    assert command(save(after), "--baseline", save(before, "before"))[0] == 1


def test_v0_is_compared_only_with_itself(command, save, sample):
    status, text = command(save(bench(0.2)), "--baseline", save(sample("vllm-v0.log"), "before"), text=True)
    assert status == 3
    assert "only with itself" in text


def test_a_drop_within_one_paste_is_pointed_out(command):
    status, text = command("-", input=bench(0.191) + bench(0.167), text=True)
    assert status == 0
    assert "Against the run at line 1: Acceptance went from 19.1% to 16.7%" in text


@pytest.mark.parametrize(
    "name",
    ["vllm-v0.log", "llamacpp-server.log", "sglang-decode-old.log", "sglang-decode.log", "trtllm-bench.txt"],
)
def test_our_json_says_what_the_log_did(command, save, sample, name):
    _, first = command(save(sample(name)))
    _, second = command(save(json.dumps(first, indent=2)))
    keys = ("drafted", "accepted", "rate", "interval", "mean_length", "per_position", "spec", "format")
    assert [second["runs"][0][key] for key in keys] == [first["runs"][0][key] for key in keys]


def test_a_log_cannot_act_on_the_terminal(command, save, interval, start):
    _, text = command(save(start("mtp", "@").replace("@", "[red]a\x07; rm") + interval(674, 0, 0)), text=True)
    assert "--spec 'mtp:model=[red]a\\x07; rm,k=2'" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["paste.log"], "--disable-log-stats"),
        (["missing.log"], "No such file"),
        (["."], "This is a folder"),
        (["bad.gz"], "damaged"),
        (["-", "--baseline", "-"], "only once"),
        (["paste.log", "--margin", "5%"], "Give a --baseline"),
    ],
)
def test_bad_input(command, save, arguments, message):
    save("INFO Avg generation throughput: 3.0 tokens/s\n")
    save(b"\x1f\x8b" + b"not gzip" * 9, "bad.gz")
    status, report = command(*arguments)
    assert status == 2
    assert message in report["error"]


@pytest.fixture
def address(sample):
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            path = self.path.partition("?")[0]
            if path == "/slow":
                closing.wait()
                return
            allowed = 200 if self.headers["Authorization"] == "Bearer secret" else 401
            self.send_response({"/metrics": 307, "/metrics/": 200, "/locked": allowed}.get(path, 404))
            self.send_header("Location", "/metrics/")
            self.end_headers()
            self.wfile.write(sample("vllm-metrics.prom").encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        closing.set()
        server.shutdown()


@pytest.mark.parametrize("path", ["/metrics?key=secret", "", "/v1"])
def test_a_live_server(command, address, path):
    status, report = command(f"http://me:secret@{address}{path}")
    assert (status, report["runs"][0]["drafted"]) == (0, 17958)
    assert "secret" not in json.dumps(report)


def test_a_server_with_a_key(command, address):
    assert command(f"http://{address}/locked", env={"SPECPARITY_API_KEY": "secret"})[0] == 0


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/locked", "SPECPARITY_API_KEY"),
        ("/x", "--enable-metrics"),
        ("/slow", "No answer"),
        ("x", "Cannot make"),
    ],
)
def test_a_server_that_fails(command, address, monkeypatch, path, message):
    if path == "/slow":
        monkeypatch.setattr(sources, "_SECONDS", 0.1)
    status, report = command(f"http://me:secret@{address}{path}")
    assert status == 2
    assert message in report["error"]
    assert "secret" not in report["error"]
