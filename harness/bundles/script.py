"""Writes repro.py: the adapter's part, the one check that the finding needs, and what runs them."""

import ast
import math
import textwrap
from collections import defaultdict
from types import ModuleType
from typing import Any

from specparity.backends import ModelInfo, Request
from specparity.backends.registry import find_backend
from specparity.backends.repro import HOME_MARK, MARK_AS_TEXT, Statement, constants, source_of, statements
from specparity.backends.values import REQUESTS_PER_TIMEOUT, stop_ids
from specparity.bundles import standalone, standalone_checks, standalone_replay, standalone_snippet
from specparity.bundles.manifest import Manifest
from specparity.bundles.packing import Packer
from specparity.bundles.snippet import Example
from specparity.bundles.snippet_checks import ERROR_WORDS
from specparity.bundles.snippet_layout import as_function
from specparity.reporting.checks import Check
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Result

# Longer data goes to the end, so that the code is the first thing that a reader meets.
_LONGEST_DATA = 30
_COMMENT_WIDTH = 108
_MOST_TRIES_WITH_STARTS = 3
# A server's program is beside the engine's Python, whose environment may not be active.
_OWN_PROGRAMS = 'ENV["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]\n'
_HOME = 'HOME = os.path.expanduser("~")\n'


def make_script(
    packer: Packer, model: ModelInfo, result: Result | None, check: Check | None, shown: Example | None
) -> tuple[str, bool]:
    """The script, and whether it can decide the finding by itself. `shown` is a snippet that has shown it."""
    manifest, setup = packer.manifest, packer.manifest.setup
    backend = find_backend(setup.backend)
    waves, index = packer.requests_up_to(result.case if result else None)
    engine = backend.reproducer(setup, model, manifest.spec, waves)
    defined = {name for statement in statements(engine or "") for name in statement.defines}
    functions = engine and _functions(manifest.finding.kind, result, defined)
    if shown and _is_enough(shown, manifest, has_other=bool(functions)):
        return _around(shown, manifest, len(waves[-1])), True
    if not functions:
        return assemble(standalone_replay, manifest, ""), False

    interval = check and check.figures.get("interval")
    error = ERROR_WORDS.search(manifest.finding.message)
    raised = result and result.log.startswith("Traceback")
    values = constants(
        ENV=setup.env,
        UNSET=setup.unset_env,
        WITHHELD=manifest.withheld_variables,
        TRIES=manifest.tries,
        DOUBT=manifest.doubt,
        ALONE=setup.spec_url is not None and setup.plain_url is None,
        INDEX=index,
        START_TIMEOUT=setup.start_timeout,
        TIMEOUTS=[setup.timeout * math.ceil(len(wave) / REQUESTS_PER_TIMEOUT) for wave in waves],
        FLOOR=manifest.min_acceptance,
        DEAD_RATE=interval[1] if interval else 0.0,
        ERROR=error[0] if error else "",
        # A crash that names no error is the death of the engine's process, unless that is a server's.
        DIES=not (error or raised or backend.is_client or setup.spec_url),
        **(_of_the_case(result, waves[-1][index], model, packer) if result else {}),
    )
    chosen = "observe, check = {}, {}\n".format(*functions)
    parts = "\n".join([_HOME, values, engine or "", source_of(standalone_checks), chosen])
    return assemble(standalone, manifest, parts).replace(MARK_AS_TEXT, HOME_MARK), True


def _is_enough(shown: Example, manifest: Manifest, *, has_other: bool) -> bool:
    """Whether the snippet keeps the exit codes' promises: to allow rounding, and to try often enough."""
    if manifest.doubt or manifest.setup.unset_env:
        return False
    may_tie = shown.assertion.is_exact and manifest.found_with.dtype != "float32"
    is_cheap = find_backend(manifest.setup.backend).independent_requests
    return not may_tie and (is_cheap or not has_other)


def _around(shown: Example, manifest: Manifest, requests: int) -> str:
    setup, snippet = manifest.setup, shown.snippet
    is_cheap = find_backend(setup.backend).independent_requests
    tries = 1 if shown.assertion.samples else manifest.tries or 1
    if not is_cheap:
        # Each try starts two engines.
        tries = min(tries, _MOST_TRIES_WITH_STARTS)
    error = ERROR_WORDS.search(manifest.finding.message) if manifest.finding.kind == "crash" else None
    values = constants(
        ENV={**snippet.variables, **setup.env},
        WITHHELD=manifest.withheld_variables,
        TIMEOUT=2 * (setup.start_timeout + tries * requests * setup.timeout),
        ERROR=error[0].rpartition(": ")[2] if error else "",
    )
    compare = as_function(snippet, shown.assertion.code(snippet), "compare", tries)
    path = _OWN_PROGRAMS if snippet.launches else ""
    return assemble(standalone_snippet, manifest, "\n".join([_HOME, values, path, compare]))


def _functions(kind: str, result: Result | None, defined: set[str]) -> tuple[str, str] | None:
    """The names of the `observe` and the `check` function, given what the adapter's part defines."""
    if result is None or result.case is None:
        return (
            ("observe_counts", "check_acceptance") if kind == "acceptance" and "counters" in defined else None
        )
    cause = result._cause
    if cause in ("choices", "logprobs", "schema"):
        return None
    if cause == "vocabulary":
        return "observe_output", "check_vocabulary"
    if kind == "wrong_token":
        # Regret says nothing of a sample.
        scored = "regrets" in defined and not result.case.temperature
        return ("observe_regrets", "check_wrong_token") if scored else ("observe_output", "check_differs")
    check = "check_stream" if cause.startswith("streamed") else f"check_{kind}"
    reads_text = (result.case.stop and kind in ("overrun", "truncated")) or cause == "text"
    observe = "observe_text" if reads_text and "decode" in defined else "observe_output"
    return (observe, check) if hasattr(standalone_checks, check) else None


def _of_the_case(result: Result, request: Request, model: ModelInfo, packer: Packer) -> dict[str, Any]:
    room = model.context_length - len(request.prompt_ids) if model.context_length else request.max_tokens
    return {
        "CAUSE": result._cause,
        "TOLERANCE": result.tolerance,
        "SEEN": packer.redactor.output(result.speculative.token_ids or result.speculative.text),
        "VOCABULARY_SIZE": model.vocabulary.size or 2**32,
        "MAX_TOKENS": request.max_tokens,
        "MIN_TOKENS": request.min_tokens,
        "FULL_LENGTH": min(request.max_tokens, room),
        "STOP": request.stop,
        "STOP_IDS": stop_ids(request, model.vocabulary),
        "KNOWS_EOS": bool(model.vocabulary.eos_ids) or request.ignore_eos,
    }


def assemble(runner: ModuleType, manifest: Manifest, parts: str) -> str:
    """The imports, `parts` and `runner`, less all that its last statement does not come to."""
    everything = list({each.text: each for each in statements(parts + source_of(runner))}.values())
    *body, main = _reached(everything)
    imports = _imports(body, {name for each in (*body, main) for name in each.uses})
    body = sorted((each for each in body if not each.is_import), key=_is_long_data)
    text = ""
    for before, each in zip([main, *body], [*body, main], strict=True):
        text += ("\n" if before.is_data and each.is_data else "\n\n\n") + each.text
    release = f"{manifest.setup.backend} {manifest.found_with.engine_version or ''}".strip()
    seen = one_line(f"Seen on {release}: {manifest.finding.kind}. {manifest.finding.message}")
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(seen, _COMMENT_WIDTH))
    return f'"""{runner.__doc__}"""\n\n{comment}\n' + "\n".join(imports) + text + "\n"


def _imports(body: list[Statement], used: set[str]) -> list[str]:
    """One line for each module, with the names that are used."""
    by_start: dict[str, set[str]] = defaultdict(set)
    for node in (each.node for each in body):
        if isinstance(node, ast.ImportFrom):
            by_start[f"from {node.module} import "] |= {
                ast.unparse(a) for a in node.names if (a.asname or a.name) in used
            }
    plain = {ast.unparse(each.node) for each in body if isinstance(each.node, ast.Import)}
    return [*sorted(plain), *(start + ", ".join(sorted(names)) for start, names in sorted(by_start.items()))]


def _reached(everything: list[Statement]) -> list[Statement]:
    needed: set[str] = set()
    while True:
        kept = [each for each in everything if not each.defines or each.defines & needed]
        if (used := {name for each in kept for name in each.uses}) <= needed:
            return kept
        needed |= used


def _is_long_data(statement: Statement) -> bool:
    return statement.is_data and statement.text.count("\n") > _LONGEST_DATA
