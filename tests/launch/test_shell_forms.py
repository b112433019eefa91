"""One launch, written in the many ways that people write it."""

from pathlib import Path

import pytest

from specparity.launch import read_launch

SPEC = """'{"method": "ngram", "num_speculative_tokens": 4}'"""
REST = f"--max-model-len 4096 --enforce-eager -sc {SPEC}"
LINE = f"vllm serve org/model {REST}"

SCRIPTS = {
    "one line": LINE,
    "comments between continued lines": f"""#!/usr/bin/env bash
set -euo pipefail
# It's the production launch: vllm serve other/model
vllm serve org/model \\
    --max-model-len 4096 \\  # enough for chat
    # --quantization fp8 \\
    --enforce-eager `# graphs are slow to build` \\ \n    -sc {SPEC}  # the end
""",
    "commented last option": f"{LINE} \\\n  # --seed 1\necho done",
    "continuation inside a word": f"vllm serve org/mo\\\ndel\\\n  {REST}",
    "escaped quotes": r"""K=4 LEN=4096
vllm serve org/model --max-model-len $LEN --enforce-eager \
  --speculative-config "{\"method\": \"ngram\", \"num_speculative_tokens\": $K}"
""",
    "spliced and multi-line JSON": """K=$((2 * (1 + 1)))
vllm serve $'org/mod\\x65l' --max-model-len $((K * 2**10)) --enforce-eager --speculative_config='{
  "method": "ngram",
  "num_speculative_tokens": '"$K"'
}'""",
    "defaults": f"""MODEL="${{1:-${{MODEL:-org/model}}}}"
: "${{LEN:=4096}}" "${{EAGER=yes}}"
vllm serve "$MODEL" --max-model-len "$LEN" ${{EAGER:+--enforce-eager}} ${{Q:+--quantization "$Q"}} \\
  $EXTRA -sc {SPEC} "$@" """,
    "edits": f"""P=/hub/ORG_Model.tar.gz; N=${{P##*/}}; N=${{N%%.*}}; N=${{N,,}}; L=x4096y
vllm serve ${{N/_//}} --max-model-len ${{L:1:4}} --enforce-eager -sc {SPEC}""",
    "arrays": f"""declare -a ARGS=(
  --max-model-len 4096  # tokens
)
NONE=()
[[ "${{EAGER:-1}}" == 1 && ! -f /no/such/file ]] && ARGS+=(--enforce-eager)
if (( ${{#ARGS[@]}} > 2 )); then ARGS+=(-sc {SPEC}); fi
exec vllm serve org/model "${{ARGS[@]}}" "${{NONE[@]}}" ${{NONE[@]+"${{NONE[@]}}"}}""",
    "split options": f"""OPTS="$OPTS --max-model-len 4096"
OPTS+=" --enforce-eager"
$SUDO vllm serve org/model $OPTS -sc {SPEC}""",
    "cat here-document": """K=4
SPEC=$(cat <<EOF
{"method": "ngram", "num_speculative_tokens": ${K}}
EOF
)
vllm serve org/model --max-model-len 4096 --enforce-eager -sc "$SPEC" """,
    "read here-document": """read -r -d '' SPEC <<-'JSON' || true
\t{"method": "ngram", "num_speculative_tokens": 4}
\tJSON
vllm serve org/model --max-model-len 4096 --enforce-eager -sc "$SPEC" """,
    "background and logs": f"""LOG=logs/$(date +%F).log
pkill -f "vllm serve" || true
sudo pkill -f vllm serve
echo "vllm serve starts" | tee -a "$LOG"
mkdir -p logs && nohup {LINE} --port $(shuf -i 8000-9000 -n 1) > "$LOG" 2>&1 &
echo $! > pid
trap 'kill $PID' EXIT
for i in $(seq 60); do grep -q ready "$LOG" && break; sleep 1; done""",
    "pipe": f"exec > >(tee log) 2>&1\ntime stdbuf -oL timeout 1h {LINE} |& tee log",
    "functions": f"""die() {{ echo "$*" >&2; exit 1; }}
length() {{ echo 4096; }}
unused() {{ vllm serve other/model; }}
function serve {{
  local model=$1; shift
  vllm serve "$model" "$@" -sc {SPEC}
}}
main() {{
  nvidia-smi >/dev/null || die "no GPU"
  serve org/model --max-model-len "$(length)" --enforce-eager
}}
if [[ "${{BASH_SOURCE[0]}}" == "$0" ]]; then main "$@"; fi""",
    "argument loop and case": f"""MODE=fast
while [[ $# -gt 0 ]]; do case $1 in
  --mode) MODE=$2; shift 2 ;;
  -h|--help) exit ;;
esac; done
while getopts "m:" o; do MODE=$OPTARG; done
case "$MODE" in
  slow|safe) vllm serve other/model ;;
  f*) if [ -n "$DEBUG" ]; then exit 1; elif test 2 -gt 1 -a x = x; then {LINE}; fi ;;
  *) exit 2
esac""",
    "chain": f"pip install vllm && M=org/model && vllm serve $M {REST} || echo failed",
    "restart loop": f"while true; do {LINE}; sleep 5; done",
    "eval": r"""CMD="vllm serve org/model --max-model-len 4096 --enforce-eager"
CMD="$CMD -sc '{\"method\": \"ngram\", \"num_speculative_tokens\": 4}'"
eval "$CMD" """,
    "written config": """cat > serve.yaml <<EOF
model: org/model
max-model-len: 4096
enforce-eager: true
speculative-config: {method: ngram, num_speculative_tokens: 4}
EOF
vllm serve --config serve.yaml""",
    "markdown": f"Here's how:\n\n```bash\n$ vllm serve org/model \\\n> {REST}\n```\nThat's all.",
    "prompt": f"(venv) me@box:~/app$ {LINE}",
    "module": f"python3 -u -m vllm.entrypoints.openai.api_server {REST} --model=org/model",
    "cli module": f"python -m vllm.entrypoints.cli.main serve org/model {REST}",
    "model last": f"vllm serve {REST} org/model",
    "slurm": f"#SBATCH --gres=gpu:1\nmodule load cuda\nsrun -n 1 conda run -n vllm {LINE}",
    "conda": f'eval "$(conda shell.bash hook)"\nconda activate serving\n{LINE}',
    "docker": f"docker run --rm -it --gpus all -p 8000:8000 -u $(id -u) vllm/vllm-openai:v1 org/model {REST}",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_every_form_gives_the_same_launch(name: str, newline: str) -> None:
    Path("serve.sh").write_text(SCRIPTS[name], newline=newline)
    script = read_launch("serve.sh", {})
    assert script.model == "org/model"
    assert script.arguments == ("--max-model-len", "4096", "--enforce-eager")
    assert script.speculative_config == {"method": "ngram", "num_speculative_tokens": 4}
    assert (script.dtype, script.env, script.python) == (None, {}, None)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("V=/lib:~/lib", "/lib:/home/me/lib"),
        ("V=$(echo HF_HOME=~/hf)", "HF_HOME=/home/me/hf"),
        ("declare -i V=1+2", "3"),
        ("K=3; f() { local K; V=${K:-4}; }; f", "4"),
        ("V=$({ echo noise; } > log; echo 1)", "1"),
        ("[[ $DEBUG -eq 0 ]] && V=quiet", "quiet"),
        ('[ "$DEBUG" -eq 0 ] || V=loud', "loud"),
    ],
)
def test_values_are_those_of_bash(before: str, expected: str) -> None:
    assert read_launch(f'{before}\nvllm serve "$V"', {"HOME": "/home/me"}).model == expected


def test_a_plain_line_needs_no_note() -> None:
    assert read_launch(LINE, {}).notes == ()


def test_reading_past_a_comment_is_noted_since_bash_would_not() -> None:
    (note,) = read_launch("vllm serve m \\\n  # --seed 1 \\\n  --seed 2", {}).notes
    assert note.startswith("--launch:1: bash would end the command here")


def test_nothing_is_run(tmp_path: Path) -> None:
    Path("serve.sh").write_text(
        "touch marker\nA=$(touch marker) B=`touch marker`\necho x > marker\ncat <(touch marker)\n"
        "eval 'touch marker'\nbash -c 'touch marker'\nvllm serve m --port $(touch marker) > marker"
    )
    assert read_launch("serve.sh", {}).model == "m"
    assert [path.name for path in tmp_path.iterdir()] == ["serve.sh"]
