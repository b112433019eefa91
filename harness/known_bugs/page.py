"""Prints docs/bugs.md: python -m specparity.known_bugs.page"""

from collections.abc import Iterator

from specparity.known_bugs.listing import ListedBug, listed_bugs

_ENGINES = {
    "transformers": "transformers",
    "vllm": "vLLM",
    "llama-cpp": "llama.cpp",
    "sglang": "SGLang",
    "mlx": "mlx-lm",
}
_INTRODUCTION = """\
# Known bugs

These are the engine bugs that specparity has found, on [tiny models](tiny-models.md) in float32 on a CPU.
A finding that matches one is labelled with its name, and still fails the run unless you give
[`--allow-known-bugs`](findings.md#known-bugs). Only the listed versions match. Others may have the bug too:
`specparity replay BUNDLE --python PATH` tells.

To see one, give its options to `specparity run`, with `--python` for an environment that has that version.
Those of tool and reasoning parsers need no model, and are shown by [`specparity parsers`](parsers.md).

This page is made from `harness/known_bugs/bugs.toml` by
`python -m specparity.known_bugs.page > docs/bugs.md`."""


def page() -> str:
    blocks = [_INTRODUCTION]
    for engine in dict.fromkeys(bug.engine for bug in listed_bugs()):
        blocks.append(f"## {_ENGINES.get(engine, engine)}")
        blocks += [block for bug in listed_bugs() if bug.engine == engine for block in _section(bug)]
    return "\n\n".join(blocks)


def _section(bug: ListedBug) -> Iterator[str]:
    yield f"### {bug.id}"
    yield bug.summary
    command = "specparity parsers " if bug.match.parsers else ""
    rows = {
        "Confirmed in": ", ".join(f"`{version}`" for version in bug.versions),
        "Not seen in": ", ".join(f"`{version}`" for version in bug.passes_in),
        "Recognised by": bug.label().recognised_by,
        "Workaround": bug.workaround,
        "Upstream": bug.link and f"<{bug.link}>",
        "Shown by": " or ".join(f"`{command}{options}`" for options in bug.examples),
    }
    yield "\n".join(f"- **{name}:** {text}" for name, text in rows.items() if text)


if __name__ == "__main__":
    print(page())
