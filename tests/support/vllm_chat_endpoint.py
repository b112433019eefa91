"""Run under vLLM's Python with bundles' folders. Prints what each repro.py gives, and what the server would.

The server's side has vLLM's own detokenizer and stream generator, and lacks only the engine.
"""

import asyncio
import contextlib
import json
import logging
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.tokenizers.hf import get_cached_tokenizer
from vllm.v1.engine.detokenizer import IncrementalDetokenizer


async def outputs(steps, prompt_ids, detokenizer):
    for number, ids in enumerate(steps, 1):
        ends = number == len(steps)
        detokenizer.update(ids, ends)
        text = detokenizer.get_next_output_text(ends, delta=True)
        output = CompletionOutput(0, text, ids, None, None, finish_reason="stop" if ends else None)
        yield RequestOutput("1", None, prompt_ids, None, [output], ends)


async def served(script, steps):
    request = script["REQUEST"]
    tokenizer = get_cached_tokenizer(script["make_tokenizer"](request, [t for step in steps for t in step]))
    engine = MagicMock()
    engine.renderer.tokenizer = tokenizer
    engine.model_config.hf_text_config.model_type, engine.model_config.model = "llama", "model"
    server = OpenAIServingChat(
        *(engine, MagicMock(), "assistant"),
        online_renderer=MagicMock(),
        request_logger=None,
        chat_template=None,
        chat_template_content_format="auto",
        enable_auto_tools=True,
        tool_parser=request["tool_parser"],
        reasoning_parser=request["reasoning_parser"] or "",
    )
    server.system_fingerprint = None
    chat = ChatCompletionRequest(model="model", messages=script["MESSAGES"], stream=True, **request["body"])
    options = server._effective_chat_template_kwargs(chat)
    chat = server._make_parser(chat, tokenizer, options).adjust_request(chat)
    prompt_ids, *ids = ([tokenizer.ids_by_text[t] for t in step] for step in (request["prompt"], *steps))
    sent = SimpleNamespace(
        request_id="1", prompt_token_ids=prompt_ids, sampling_params=chat.to_sampling_params(99, {})
    )
    results = outputs(ids, prompt_ids, IncrementalDetokenizer.from_new_request(tokenizer, sent))
    events = server.chat_completion_stream_generator(
        chat, results, "1", "model", [], tokenizer, MagicMock(), options
    )
    return [json.loads(event.removeprefix("data: ")) async for event in events if "[DONE]" not in event]


def deltas(chunks):
    for chunk in chunks:
        if "error" in chunk:
            raise RuntimeError(chunk["error"])
        yield from (choice["delta"] for choice in chunk["choices"])


def check(bundle):
    script = runpy.run_path(str(Path(bundle, "repro.py")))
    singly = [[token] for step in script["STEPS"] for token in step]
    plain, speculative = (
        script["reply_of"](lambda steps: deltas(asyncio.run(served(script, steps))), steps)
        for steps in (singly, script["STEPS"])
    )
    wrong = script["wrong_parts"](
        script["RIGHT"], speculative, but=script["wrong_parts"](script["RIGHT"], plain)
    )
    return {"status": script["check"](), "served_wrong": wrong[:1] == [script["PART"]], "served": speculative}


logging.disable(logging.CRITICAL)
with contextlib.redirect_stdout(sys.stderr):
    answers = {bundle: check(bundle) for bundle in sys.argv[1:]}
print(json.dumps(answers))
