import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from specparity.cli import main
from specparity.logs.reading import read_runs


@pytest.fixture
def sample():
    return lambda name: (Path(__file__).parents[1] / "data" / "logs" / name).read_text(encoding="utf-8")


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content, name="paste.log"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


@pytest.fixture
def read(save):
    return lambda content: read_runs(save(content))


@pytest.fixture
def counts(read):
    """Accepted and drafted, for each run."""
    return lambda content: [(run.shown["accepted"], run.shown["drafted"]) for run in read(content)]


@pytest.fixture
def command():
    """The exit status, and the JSON or else the text."""

    def command(*arguments, text=False, **options):
        result = CliRunner().invoke(main, ["acceptance", *arguments, *["--json"] * (not text)], **options)
        return result.exit_code, result.output if text else json.loads(result.stdout.splitlines()[-1])

    return command


@pytest.fixture
def interval():
    """A line of vLLM's log, from the tokens accepted at each position."""

    def interval(drafts, *kept, prefix="(APIServer pid=1) "):
        accepted, drafted = sum(kept), drafts * len(kept)
        return (
            f"{prefix}INFO 07-07 18:24:02 [metrics.py:101] SpecDecoding metrics: Mean acceptance length: "
            f"{1 + accepted / drafts:.2f}, Accepted throughput: 1.00 tokens/s, Drafted throughput: 2.00 "
            f"tokens/s, Accepted: {accepted} tokens, Drafted: {drafted} tokens, Verified: {drafted} tokens, "
            f"Per-position acceptance rate: {', '.join(f'{count / drafts:.3f}' for count in kept)}, "
            f"Avg Draft acceptance rate: {accepted / drafted:.1%}\n"
        )

    return interval


@pytest.fixture
def start():
    """The line with which vLLM's engine process starts."""
    return lambda method, drafter=None: (
        "(EngineCore pid=7) INFO 07-07 18:20:00 [core.py:133] Initializing a V1 LLM engine (v0.19.0) with "
        f"config: model='org/target', speculative_config=SpeculativeConfig(method={method!r}, "
        f"model={drafter!r}, num_spec_tokens=2), tokenizer='org/target'\n"
    )
