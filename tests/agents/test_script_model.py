"""`script:` models, and logged requests on the engines that run in process."""

import json

import pytest

import specparity
from specparity.backends import Setup, UsageError
from specparity.cases.transcripts.script import REPLIES, reply_cue, script_for, step_cues
from specparity.config import make_config
from support.agent_traffic import (
    ASK,
    FOR_TEMPLATES,
    FOR_VLLM,
    HISTORY,
    IMAGE,
    TOOLS,
    write_agent_tokenizer,
    write_log,
)

K = 3


def serving(*arguments):
    return Setup(backend="openai", model="", serve_arguments=arguments)


def test_a_launch_line_keeps_only_its_front_end():
    line = (
        "vllm serve big/model -tp 8 --max-model-len=65536 --quantization fp8 --enable-auto-tool-choice "
        '--tool-call-parser hermes --speculative-config \'{"method": "mtp", "num_speculative_tokens": 2}\''
    )
    config = make_config(launch=line, model="script:")
    assert (config.setup.model, list(config.specs)) == ("script:big/model", ["draft:k=2"])
    assert config.setup.serve_arguments == ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    assert "-tp, --max-model-len, --quantization" in config.notes[-1]


def test_the_parsers_choose_the_format():
    (form,) = script_for(serving("--tool-call-parser=pythonic", "--reasoning_parser", "qwen3"))["formats"]
    text = form["texts"][list(REPLIES).index("reasoning-call")]
    assert ("</think>" in text, "get_weather(" in text) == (True, True)
    with pytest.raises(UsageError, match=r"nothing to recite.*Did you mean 'hermes'"):
        script_for(serving("--tool-call-parser", "hermez"))


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize(
    ("parser", "dtype"), [("hermes", "float32"), ("deepseek_v31", "bfloat16"), ("qwen3_coder", "float16")]
)
def test_it_recites_and_each_token_falls_at_each_offset(tmp_path, parser, dtype):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from specparity.cases.tiny.script_model import write_script_drafter, write_script_model

    script = script_for(serving("--tool-call-parser", parser))
    write_script_model(tmp_path / "model", str(write_agent_tokenizer(tmp_path / "given")), {}, script)
    write_script_drafter(tmp_path / "drafter", str(tmp_path / "model"), K)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "drafter")
    model, drafter = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name).to(getattr(torch, dtype))
        for name in ("model", "drafter")
    )

    def is_right(model, cues, text):
        chat = tokenizer.apply_chat_template([{"role": "user", "content": cues}], tools=TOOLS, tokenize=False)
        prompt, reply = tokenizer(chat).input_ids, tokenizer(text + "</s>").input_ids
        with torch.no_grad():
            chosen = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].argmax(dim=-1)
        return (chosen == torch.tensor(reply)).tolist()

    texts = dict(zip(REPLIES, script["formats"][0]["texts"], strict=True))
    assert [name for name, text in texts.items() if not all(is_right(model, reply_cue(name), text))] == []
    places = set()
    for _, cues in step_cues(K):
        right, start = is_right(drafter, reply_cue("call") + cues, texts["call"]), 1
        while start < len(right):
            length = [*right[start : start + K], False].index(False) + 1
            places |= {(start + offset, offset, length) for offset in range(length)}
            start += length
    steps = [(offset, length) for length in range(2, K + 2) for offset in range(length)]
    assert places >= {(token, *step) for token in range(K + 1, len(right) - K) for step in steps}


@pytest.mark.engine
@pytest.mark.long
def test_a_log_gets_a_verdict_in_process(tmp_path):
    model = f"script:{write_agent_tokenizer(tmp_path / 'given')}"
    bodies = {name: body | {"temperature": 0} for name, body in FOR_TEMPLATES.items()}
    report = specparity.run(model=model, cases=[write_log(tmp_path / "log.jsonl", bodies)], max_tokens=12)
    assert ([result.verdict for result in report.results], report.outcome) == (["identical"] * 7, "pass")
    assert any("added as tokens: <tool_call>" in note for note in report.notes)
    image = {"messages": [{"role": "user", "content": [IMAGE]}]}
    for body, refusal in ((FOR_VLLM["schema"], "needs a grammar"), (image, "takes only text")):
        with pytest.raises(UsageError, match=rf"log.jsonl:1: .*{refusal}"):
            specparity.run(model=model, cases=[write_log(tmp_path / "log.jsonl", {"a": body})])


@pytest.mark.engine
def test_the_template_gets_the_tools_the_calls_and_the_switches(tmp_path):
    from specparity.backends.chat import render

    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(
        write_agent_tokenizer(tmp_path)
    )
    text = render(
        tokenizer, HISTORY[:2], {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    )
    assert json.dumps(TOOLS) in text
    assert text.endswith("<s>assistant\nweather Rome</s>\n<s>assistant\nNo thoughts.\n")
    assert "No thoughts" not in render(tokenizer, ASK, {})
