"""vLLM's parser interface, on one parser of the Hermes format. STAND_IN_FAULT names what is wrong with it."""

import json
import os
import re
import sys
from types import SimpleNamespace

__version__ = os.environ.get("STAND_IN_VERSION", "0.0.1")
FAULT = os.environ.get("STAND_IN_FAULT", "")
CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class Parser:
    def __init__(self, tokenizer, tools, chat_template_kwargs):
        if FAULT == "unloadable":
            raise ImportError("No module named 'melody'")
        self.text = ""

    def adjust_request(self, request):
        return request

    def parse_delta(self, delta_text, delta_token_ids, request, prompt_token_ids, finished):
        is_several = len(delta_token_ids) > 1
        if FAULT == "dies" and is_several:
            os._exit(9)
        if FAULT == "raises" and is_several:
            raise ValueError("one token \x1b[31m```at a time")
        if FAULT == "drops_text" and "<tool_call>" in delta_text and "<" not in self.text:
            delta_text = delta_text[delta_text.index("<tool_call>") :]
        self.text += delta_text
        return SimpleNamespace(model_dump=lambda: self.reply(is_several)) if finished else None

    def reply(self, is_several):
        reasoning, _, text = self.text.removeprefix("<think>").rpartition("</think>")
        calls = [] if FAULT == "no_calls" else map(json.loads, CALL.findall(text))
        functions = [{"name": call["name"], "arguments": json.dumps(call["arguments"])} for call in calls]
        return {
            "reasoning": reasoning,
            "content": CALL.sub("", text) + ("\n" if FAULT == "whitespace" and is_several else ""),
            "tool_calls": [{"index": index, "function": each} for index, each in enumerate(functions)],
        }


class ChatCompletionRequest(SimpleNamespace):
    tools, skip_special_tokens, chat_template_kwargs = None, True, None


def get_cached_tokenizer(tokenizer):
    return tokenizer


ParserManager = SimpleNamespace(get_parser=lambda **_: Parser)
ToolParserManager = SimpleNamespace(list_registered=lambda: ["hermes", "brand_new"])
ReasoningParserManager = SimpleNamespace(list_registered=lambda: ["qwen3"])

for name in (
    *("parser", "parser.abstract_parser", "parser.parser_manager", "reasoning", "tool_parsers"),
    *("tokenizers", "tokenizers.hf", "entrypoints", "entrypoints.openai"),
    *("entrypoints.openai.chat_completion", "entrypoints.openai.chat_completion.protocol"),
):
    sys.modules[f"vllm.{name}"] = sys.modules[__name__]
# Importing any of them imports this module first, which is then taken for a package.
__path__ = []
