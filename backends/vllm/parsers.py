"""Calls vLLM's parsers as its streaming chat endpoint does. A bundle's repro.py has a copy."""

import inspect
from collections.abc import Iterator, Sequence

from ..parsing.standalone import MESSAGES, Steps, Stream, make_tokenizer, text_of
from ..standalone import Json


def parser_names() -> dict[str, list[str]]:
    from vllm.parser.abstract_parser import Parser
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    if "finished" not in inspect.signature(Parser.parse_delta).parameters:
        raise RuntimeError("this release ends a stream in its server, and not in Parser.parse_delta")
    return {
        "tool": ToolParserManager.list_registered(),
        "reasoning": ReasoningParserManager.list_registered(),
    }


def open_stream(request: Json, tokens: Sequence[str]) -> Stream:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager
    from vllm.tokenizers.hf import get_cached_tokenizer

    tokenizer = get_cached_tokenizer(make_tokenizer(request, tokens))
    ids = tokenizer.ids_by_text
    parser_class = ParserManager.get_parser(
        tool_parser_name=request["tool_parser"],
        reasoning_parser_name=request["reasoning_parser"],
        enable_auto_tools=True,
    )
    chat = ChatCompletionRequest(model="model", messages=MESSAGES, stream=True, **request["body"])
    options = {"add_generation_prompt": True, **(chat.chat_template_kwargs or {})}
    chat = parser_class(tokenizer, chat.tools, chat_template_kwargs=options).adjust_request(chat)
    prompt_ids = [ids[token] for token in request["prompt"]]

    def stream(steps: Steps) -> Iterator[Json]:
        parser = parser_class(tokenizer, chat.tools, chat_template_kwargs=options)
        for number, step in enumerate(steps, 1):
            delta = parser.parse_delta(
                delta_text=text_of(step, request, chat.skip_special_tokens),
                delta_token_ids=[ids[token] for token in step],
                request=chat,
                prompt_token_ids=prompt_ids,
                finished=number == len(steps),
            )
            if delta is not None:
                yield delta.model_dump()

    return stream
