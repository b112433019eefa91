import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specparity.backends import UsageError
from specparity.launch import read_launch

REFUSALS = [
    ("TP=$(nvidia-smi -L | wc -l)\nvllm serve m -tp $TP", 1, "result of `wc`"),
    ("\nvllm serve m \\\n  --max-model-len $LEN --seed 1", 3, "$LEN, which is not set"),
    ('vllm serve "$ROOT/model"', 1, "$ROOT"),
    ("vllm serve $MODEL --seed 1", 1, "$MODEL"),
    ("M=$1\nvllm serve $M", 1, "no arguments"),
    ('M=${MODEL:?}\nvllm serve "$M"', 1, "requires $MODEL"),
    ("$PYTHON -m vllm.entrypoints.openai.api_server --model m", 1, "$PYTHON"),
    ("vllm serve m --port 80 $(more)", 1, "`more`"),
    ("export CUDA_VISIBLE_DEVICES=$(pick)\nvllm serve m", 1, "`pick`"),
    ("export $(xargs < .env)\nvllm serve m", 1, "`xargs`"),
    ("cd $(mktemp -d); cd ..\nvllm serve m", 1, "`mktemp`"),
    ("\nsource missing.sh\nvllm serve m", 2, "missing.sh"),
    ("D=half\nif nvidia-smi; then D=auto; fi\nvllm serve m --dtype $D", 2, "a condition"),
    ("f() { D=a\nprobe && return; D=b; }\nf; vllm serve $D", 2, "a condition"),
    ("\nif probe; then vllm serve a; else vllm serve b; fi", 2, "Which server"),
    ("for k in 1 2; do\nvllm serve m --spec-tokens $k; done", 1, "loop"),
    ("k=1\nwhile true; do vllm serve m --seed $k; k=$((k+1)); done", 2, "loop"),
    ('declare -A M=([a]=x [b]=y)\nvllm serve "${M[b]}"', 1, "by index"),
    ("vllm serve a &\nvllm serve b", 2, "second server"),
    ('echo "vllm serve m"\nvllm bench serve', 1, "no `vllm serve`"),
    ('if [ -z "$1" ]; then\nexit 1; fi\nvllm serve m', 2, "ends here"),
    ("vllm serve m --api-key hunter2 -sc '{method: 1}'", 1, "not valid JSON"),
    ("vllm serve m -sc '[1]'", 1, "not a JSON object"),
    ('vllm serve m -sc {"a":1,"b":2}', 1, "single quotes"),
    ("vllm serve m -sc.model a --spec-model b", 1, "both set"),
    ("vllm serve --api-key hunter2 m", 1, "no model"),
    ("\nvllm serve m --api-key 'hunter2", 2, "never closed"),
    ("vllm serve m --headless", 1, "multi-node"),
    ("vllm serve m -n 2", 1, "multi-node"),
    ("vllm serve m --config missing.yaml", 1, "missing.yaml"),
    ("f() { f; }; f", 1, "too deeply"),
    ("A=x\n" + "A=$A$A;" * 30, 2, "1 MiB"),
]


@pytest.mark.parametrize(("text", "line", "cause"), REFUSALS)
def test_an_error_names_the_line_and_the_cause(text: str, line: int, cause: str) -> None:
    Path("serve.sh").write_text(text)
    with pytest.raises(UsageError, match=rf"^serve\.sh:{line}: ") as raised:
        read_launch("serve.sh", {})
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_is_not_taken_for_a_command() -> None:
    with pytest.raises(UsageError, match="No such file"):
        read_launch("scripts/vllm-serve.sh", {})


FRAGMENTS = [
    *"\n\n    ;&|()<>{}[]'\"`\\$#=~*/:-%1A",
    *("$(", "${A", "$((", "))", "$A", "$@", "[@]", "A=", "A+=(", "<<A\n", "\nA\n", "$'", "[[ ", " ]]", "f()"),
    *("if ", "; then ", "; fi", "for A in ", "; do ", "; done", "case ", " in ", "esac", "$(date)", "eval "),
    *("cd ", "export ", "source ", "docker run ", " -v ", " -sc", " --config ", "env ", "\nvllm serve m "),
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=15).map("".join))
def test_any_text_gives_a_result_or_a_usage_error(text: str) -> None:
    for source in (f"vllm serve m {text}", f"{text}\nvllm serve $A"):
        with contextlib.suppress(UsageError):
            assert "\0" not in "".join(read_launch(source, {}).arguments)
