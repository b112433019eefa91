import sys
from pathlib import Path

import pytest

from specparity.launch import read_launch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The scripts hold POSIX paths.")


def test_only_what_the_script_exports_is_kept() -> None:
    Path(".env").write_text("FROM_FILE=1\n")
    script = read_launch(
        """PRIVATE=1; LATER=2; export LATER HF_HOME=~/hf SAME=x HF_TOKEN=$HF_TOKEN RUN=$(date)
        declare -x GONE=1; unset GONE
        INHERITED=new
        set -a; . ./.env; set +a
        export LD_LIBRARY_PATH=/cuda:$LD_LIBRARY_PATH
        ONCE=1 true
        (export INNER=1)
        A=1 env B="$GPU" vllm serve m
        export AFTER=1""",
        {"HOME": "/home/me", "INHERITED": "old", "SAME": "x", "GPU": "0,1"},
    )
    assert script.env == {
        "LATER": "2",
        "HF_HOME": "/home/me/hf",
        "SAME": "x",
        "INHERITED": "new",
        "FROM_FILE": "1",
        "LD_LIBRARY_PATH": "/cuda",
        "A": "1",
        "B": "0,1",
    }
    assert [note.split()[0] for note in script.notes] == ["RUN"]


def test_paths_follow_the_script(tmp_path: Path) -> None:
    Path("my app/snapshots/abc").mkdir(parents=True)
    Path("my app/serve.sh").write_text(
        'HERE="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"\n'
        'START=$(pwd)\ncd "$(dirname "$(readlink -f "$0")")" || exit\n'
        'vllm serve snapshots/* --chat-template "$HERE/t.jinja" --download-dir $START'
    )
    script = read_launch("my app/serve.sh", {})
    assert (script.model, script.folder) == ("snapshots/abc", f"{tmp_path}/my app")
    assert script.arguments == (
        "--chat-template",
        f"{tmp_path}/my app/t.jinja",
        "--download-dir",
        str(tmp_path),
    )


@pytest.mark.parametrize(
    "start",
    [
        ".venv/bin/vllm serve",
        "$PWD/.venv/bin/python -m vllm.entrypoints.openai.api_server --model",
        "source .venv/bin/activate && vllm serve",
        "export PATH=$(pwd)/.venv/bin:$PATH; vllm serve",
        "uv run vllm serve",
        "conda run -p ./.venv vllm serve",
    ],
)
def test_the_interpreter_counts_only_if_it_exists(start: str, tmp_path: Path) -> None:
    assert read_launch(f"{start} m", {}).python is None
    Path(".venv/bin").mkdir(parents=True)
    for name in ("python", "vllm", "activate"):
        Path(".venv/bin", name).touch()
    assert read_launch(f"{start} m", {}).python == f"{tmp_path}/.venv/bin/python"


def test_lost_pinning_is_noted() -> None:
    (note,) = read_launch("nice -n 5 taskset -c 0-3 vllm serve m", {}).notes
    assert "taskset" in note


@pytest.mark.parametrize(
    "command",
    [
        """vllm/vllm-openai --model /models/big -sc '{"model": "/models/small"}' --tokenizer /models2""",
        """--entrypoint sh img -c "vllm serve /models/big -sc.model /models/small --tokenizer /models2" """,
    ],
)
def test_a_container_gives_its_variables_and_mounts(command: str) -> None:
    script = read_launch(
        "export OUTSIDE=1; sudo docker run -d --ipc=host --shm-size 8g -v /data/m:/models:ro -e HF_TOKEN "
        f"--env=A=b --mount type=bind,src=/data/hf,dst=/root/.cache/huggingface {command}",
        {"HF_TOKEN": "t"},
    )
    assert (script.model, script.arguments) == ("/data/m/big", ("--tokenizer", "/models2"))
    assert script.speculative_config == {"model": "/data/m/small"}
    assert script.env == {"HF_TOKEN": "t", "A": "b", "HF_HOME": "/data/hf"}
    assert any("engine on this machine" in note for note in script.notes)
