"""The options of a run, listed once for the CLI and for pytest. Imports nothing, as both start with it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

DEFAULT_BACKEND = "transformers"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MAX_TOKENS = 64
# At a few seconds each, with their greedy copies, a few minutes on a server.
DEFAULT_MAX_REQUESTS = 200
DEFAULT_TIMEOUT = 300.0
DEFAULT_FUZZ_BUDGET = 120.0
DEFAULT_SHRINK_BUDGET = 600.0
DEFAULT_PARSER_EXAMPLES = 8
DEFAULT_GATE_OUT = "gate-out"


class Option(NamedTuple):
    flag: str
    #: None for a switch.
    metavar: str | None
    help: str
    repeatable: bool = False

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")


def repeat_error(name: str) -> str:
    """It quotes no value, since one may be a secret."""
    return f"{name} is given more than once, with different values. Give one, and run again for the other."


def overridden(settings: Iterable[str], overrides: Sequence[str]) -> list[str]:
    """KEY=VALUE settings, with the overrides in place of those that have their keys."""
    keys = set(map(setting_key, overrides))
    return [*(setting for setting in settings if setting_key(setting) not in keys), *overrides]


def setting_key(setting: str) -> str:
    return setting.partition("=")[0].strip().replace("-", "_")


ENGINE_OPTIONS = (
    Option("--backend", "NAME", f"The engine; `specparity backends` lists them. Default: {DEFAULT_BACKEND}."),
    Option(
        "--model",
        "NAME_OR_DIR",
        f"A hub name, a folder, tiny:ARCH or script:NAME_OR_DIR. Default: {DEFAULT_MODEL}.",
    ),
    Option(
        "--spec",
        "SPEC",
        "The speculative config, as METHOD:KEY=VALUE,... or JSON: ngram, draft:model=DIR,k=4, "
        "eagle3:model=HEAD, mtp. k is the number of drafted tokens, and k=2..8 tries each. Default: ngram.",
        repeatable=True,
    ),
    Option("--dtype", "DTYPE", "float32, bfloat16, float16 or auto. Default: float32 on a CPU, else auto."),
    Option("--python", "PATH", "The interpreter or environment that has the engine. Default: this one."),
    Option(
        "--engine",
        "KEY=VALUE",
        "An argument of the engine, as JSON or text, both with and without speculation.",
        repeatable=True,
    ),
    Option(
        "--env", "KEY=VALUE", "An environment variable, both with and without speculation.", repeatable=True
    ),
    Option(
        "--timeout",
        "SECONDS",
        "A request that takes longer is a hang. A batch gets this for every 16 requests, and a start "
        f"ten times as much, at least 120. Default: {DEFAULT_TIMEOUT:g}.",
    ),
    Option("--plain-url", "URL", "A running server without speculation."),
    Option(
        "--spec-url",
        "URL",
        "A running server with speculation. Alone, it is judged by its own prompt logprobs.",
    ),
    Option(
        "--launch",
        "FILE",
        "Your server's command, script, Compose file or manifest, to start with and without speculation.",
    ),
)
CASE_OPTIONS = (
    Option(
        "--suite",
        "NAME",
        "Built-in cases. The default is standard: smoke, stops, processors, pairs, boundaries, batch, "
        "scheduling, tools, reasoning, structured, long-output and samplers. Others: counting, lists, code, "
        "quotation, json, scripts, chat, sampling, long-context, all.",
        repeatable=True,
    ),
    Option(
        "--cases",
        "FILE",
        "Your prompts or logged requests: JSON Lines, JSON, YAML, CSV, Parquet, curl commands or text. "
        "They replace the default suite.",
        repeatable=True,
    ),
    Option("--only", "ID", "Run only the case with this id.", repeatable=True),
    Option("--max-tokens", "N", f"For cases that set no max_tokens. Default: {DEFAULT_MAX_TOKENS}."),
)
STRICT = Option("--strict", None, "Fail on any changed token, even where rounding explains it.")
ALLOW_KNOWN_BUGS = Option("--allow-known-bugs", None, "Do not fail on a finding that is a known engine bug.")
RUN_OPTIONS = (
    *ENGINE_OPTIONS,
    *CASE_OPTIONS,
    Option(
        "--max-requests",
        "N",
        f"Run a varied sample of a longer request log, or all. Default: {DEFAULT_MAX_REQUESTS}.",
    ),
    Option("--min-acceptance", "RATE", "Fail a spec whose acceptance rate is surely below this fraction."),
    STRICT,
    ALLOW_KNOWN_BUGS,
    Option(
        "--screen",
        None,
        "Save time: check outputs by prompt logprobs, and decode without speculation only if in doubt.",
    ),
    Option("--drift", None, "Compare the logprobs in a second pass, even where no outputs diverge."),
    Option("--no-float32", None, "Do not rerun in float32 the outputs that differ only by rounding."),
    Option(
        "--no-cache",
        None,
        "Neither reuse nor keep outputs without speculation. Cached ones give no speed-up figure.",
    ),
)
FUZZ_OPTIONS = (
    Option(
        "--budget", "SECONDS", f"For the whole search, with its starts. Default: {DEFAULT_FUZZ_BUDGET:g}."
    ),
    Option("--seed", "N", "Draw the same cases again. Default: a new one, which is printed."),
    Option("--database", "DIR", "Keep failing examples there, to try them first. Default: beside the cache."),
)
PYTEST_OPTIONS = (
    *RUN_OPTIONS,
    Option("--fuzz", None, "Search for failing requests, in place of the default suite."),
    *FUZZ_OPTIONS,
    Option("--out", "DIR", "Write the reports and the bundles there."),
)
