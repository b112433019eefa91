"""Reads each engine's command line. `launch.commands` tells whose a command is."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from specparity.launch.engines import llama_server, sglang, vllm
from specparity.launch.script import LaunchScript
from specparity.launch.shell import Launch


class EngineReader(NamedTuple):
    name: str
    describe: Callable[[Launch, Mapping[str, str], list[str]], LaunchScript]
    #: What turns speculation on.
    flag: str


#: By the backend that runs it.
ENGINES = {
    "openai": EngineReader("vLLM", vllm.describe, "--speculative-config"),
    "llama-cpp": EngineReader("llama-server", llama_server.describe, "--model-draft or --spec-type"),
    "sglang": EngineReader("SGLang", sglang.describe, "--speculative-algorithm"),
}
