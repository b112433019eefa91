"""How repro.py judges, with an engine's part that answers as it is told."""

import json
from dataclasses import replace

import pytest

from specparity.backends import Failure
from specparity.backends.transformers.adapter import TransformersBackend
from specparity.judging.pairs import Evidence
from support.bundles import bundle_of, report_of, run_script
from support.values import EOS, output, pair, scores

TOLD = """WAVES = [[None]]
TOLD = json.loads(os.environ["TOLD"])


def start(speculative):
    return TOLD["speculative" if speculative else "plain"]


def generate(told, wave):
    TOLD["calls"] = TOLD.get("calls", 0) + 1
    told = TOLD.get("later", told) if TOLD["calls"] == 20 else told
    if isinstance(told, str):
        exec(told)
    told = told if isinstance(told, dict) else {"ids": told}
    return [{"text": spell(told["ids"]), "finish": None} | told]


def spell(ids):
    return "".join(chr(ord("a") + token - 4) for token in ids if token > 3)


def decode(told, ids):
    return spell(ids)


def regrets(told, request, ids):
    return TOLD["regrets"]
"""
PLAIN, DIVERGED = [5, 6, 7, 8], [5, 9, 9, 9]
RAISES, DIES, HANGS = "raise IndexError('index 3 is bad')", "os.abort()", "__import__('time').sleep(99)"
MUTE = {"ids": PLAIN, "streamed": {"ids": [], "text": ""}}


def scored(regret):
    evidence = Evidence(own=scores([5, 6, 9, 9], [0, regret, 0, 0]))
    return {"failing": pair(PLAIN, DIVERGED), "evidence": evidence, "dtype": "bfloat16"}


def failing(kind, message):
    return {"failing": pair(PLAIN, Failure(kind=kind, message=message))}


FINDINGS = {
    "wrong token": scored(2.0),
    "strict tie": scored(0.1),
    "no such id": {"failing": pair(PLAIN, [5, 77, 7, 8])},
    "marked token": {"failing": pair(PLAIN, [5, 0, 7, 8])},
    "max_tokens": {},
    "stop id": {"failing": pair([5, EOS], [5, EOS, 7])},
    "stop string": {"failing": pair([5, 6], [5, 6, 7], stop=("c",))},
    "truncated": {"failing": pair(PLAIN, [5, 6])},
    "text": {"failing": pair(PLAIN, output(PLAIN, text="bc"))},
    "usage": {"failing": pair(PLAIN, output(PLAIN, completion_tokens=9))},
    "stream": {"failing": pair(PLAIN, output(PLAIN, streamed=output([])))},
    "raises": failing("crash", "IndexError: index 7 is bad"),
    "refuses": {
        "failing": replace(failing("refused", "no drafts with that")["failing"], must_be_served=True)
    },
    "dies": failing("crash", "the engine's process was killed by SIGABRT"),
    "hangs": failing("hang", "no answer in 1 s") | {"timeout": 1.0},
}


@pytest.mark.parametrize(
    ("finding", "told", "status"),
    [
        ("wrong token", {"speculative": DIVERGED, "regrets": [0, 2, 0, 0]}, 1),
        ("wrong token", {"speculative": DIVERGED, "regrets": [0, 0.2, 0, 2]}, 1),
        ("wrong token", {"speculative": DIVERGED, "regrets": [0, 0.2, 0, 0]}, 0),
        ("wrong token", {"speculative": DIVERGED, "regrets": [0]}, 2),
        ("wrong token", {"speculative": DIVERGED, "regrets": [0, float("nan"), 0, 0]}, 2),
        ("wrong token", {"speculative": RAISES}, 2),
        ("strict tie", {"speculative": DIVERGED}, 1),
        ("no such id", {"speculative": [5, 77]}, 1),
        ("marked token", {"speculative": [5, 0, 7, 8]}, 1),
        ("marked token", {"speculative": DIVERGED}, 2),
        ("max_tokens", {"speculative": [*PLAIN, 9]}, 1),
        ("max_tokens", {"speculative": [*DIVERGED, 9]}, 1),
        ("max_tokens", {"speculative": DIVERGED}, 0),
        ("stop id", {"speculative": [9, EOS, 7]}, 1),
        ("stop id", {"speculative": [9, EOS]}, 0),
        ("stop string", {"plain": [5, 6], "speculative": [9, 6, 7]}, 1),
        ("stop string", {"plain": [5, 6], "speculative": [9, 9, 6]}, 0),
        ("truncated", {"speculative": [5, 6]}, 1),
        ("truncated", {"speculative": [5, 9]}, 1),
        ("truncated", {"speculative": [5, EOS]}, 0),
        ("text", {"speculative": {"ids": PLAIN, "text": "bc"}}, 1),
        ("text", {"speculative": DIVERGED}, 2),
        ("usage", {"speculative": {"ids": DIVERGED, "usage": 9}}, 1),
        ("stream", {"speculative": MUTE}, 1),
        ("stream", {"plain": MUTE, "speculative": MUTE}, 0),
        ("raises", {"speculative": RAISES}, 1),
        ("raises", {"speculative": "raise ValueError('not supported')"}, 2),
        ("raises", {"plain": RAISES, "speculative": RAISES}, 2),
        ("refuses", {"speculative": RAISES}, 1),
        ("refuses", {"speculative": [5]}, 2),
        ("dies", {"speculative": DIES}, 1),
        ("raises", {"speculative": PLAIN, "later": RAISES}, 1),
        ("wrong token", {"speculative": PLAIN, "later": DIVERGED, "regrets": [0, 2, 0, 0]}, 1),
        ("wrong token", {"speculative": PLAIN, "later": DIVERGED, "regrets": [0, 0.2, 0, 0]}, 0),
        ("dies", {"speculative": "os._exit(0)"}, 1),
        ("dies", {"speculative": "import no_such_engine"}, 2),
        ("hangs", {"speculative": HANGS}, 1),
        ("hangs", {"speculative": DIES}, 2),
        *((finding, {"speculative": PLAIN}, 0) for finding in FINDINGS),
    ],
)
def test_the_exit_status(finding, told, status, tmp_path, monkeypatch):
    monkeypatch.setattr(TransformersBackend, "reproducer", lambda *_: TOLD)
    bundle = bundle_of(report_of(**FINDINGS[finding]), tmp_path)
    done = run_script(bundle, TOLD=json.dumps({"plain": PLAIN} | told))
    assert done.returncode == status, done.stdout + done.stderr


def test_without_an_engine_s_part_it_points_to_replay(tmp_path, monkeypatch):
    monkeypatch.setattr(TransformersBackend, "reproducer", lambda *_: None)
    done = run_script(bundle_of(report_of(), tmp_path))
    assert done.returncode == 2
    assert "specparity replay" in done.stderr


def test_a_missing_engine_is_not_a_crash(tmp_path):
    bundle = bundle_of(report_of(**FINDINGS["raises"]), tmp_path)
    (tmp_path / "transformers.py").write_text("raise ImportError('no transformers')")
    assert run_script(bundle).returncode == 2
