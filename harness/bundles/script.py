"""Writes repro.py: the adapter's part, and the one check that the finding needs."""

import ast
import re
from typing import Any

from specparity.backends.engine import REQUESTS_PER_TIMEOUT
from specparity.backends.registry import find_backend
from specparity.backends.values import stop_ids
from specparity.bundles.privacy import Redactor
from specparity.bundles.rendering import render
from specparity.judging.noise import measure_noise
from specparity.reporting.report import Finding, Report, Result
from specparity.reporting.reproduction import Reproduction

#: The kinds that the template can decide, each with the optional function that its check uses.
_USES = {
    "wrong_token": "regrets",
    "overrun": "decode",
    "truncated": "decode",
    "bad_response": "decode",
    **dict.fromkeys(("vocabulary", "near_tie", "differs", "crash", "hang")),
}
_OPTIONAL = {"regrets", "decode", "counters"}
# Longer data goes to the end, so that the code is the first thing that a reader meets.
_LONGEST_DATA = 30
# An error's type and first words: its numbers, names and paths vary.
_ERROR = re.compile(r"\b\w*(?:Error|Exception)\b(?:: [A-Za-z ]{0,40}[A-Za-z])?")
_DEATH = re.compile(r"the engine's process (was killed|exited)")


def make_script(
    report: Report, finding: Finding, packed: Reproduction, redactor: Redactor
) -> tuple[str, bool]:
    """The script, and whether it can decide the finding."""
    setup, result = packed.setup, next(iter(finding.results), None)
    requests = [[sent.request for sent in wave] for wave in packed.waves]
    source = find_backend(setup.backend).reproducer(setup, packed.model, packed.spec, requests)
    check = "vocabulary" if result and result._cause == "vocabulary" else finding.kind
    values = {"kind": finding.kind, "message": redactor.prose(finding.message), "packed": packed}
    if source is None or check not in _USES:
        return render("undecided.py.jinja", **values), False

    wanted = _USES[check]
    if wanted == "decode" and result and result.case and not (result.case.stop or result._cause == "text"):
        wanted = None
    engine, data, defined = _split(source, unused=_OPTIONAL - {wanted})
    alone = setup.spec_url is not None and setup.plain_url is None
    noise = measure_noise(packed.engine.dtype if packed.engine else "", [])
    script = render(
        "repro.py.jinja",
        **values,
        check=check,
        engine=engine,
        data=data,
        uses=wanted if wanted in defined else None,
        alone=alone,
        tolerance=noise.cap if alone else report.noise["tolerance"] if report.noise else noise.tolerance,
        requests_per_timeout=REQUESTS_PER_TIMEOUT,
        **(_case_values(result, packed, redactor) if result else {}),
    )
    return script, True


def _case_values(result: Result, packed: Reproduction, redactor: Redactor) -> dict[str, Any]:
    assert result.case is not None
    index = [sent.case.id for sent in packed.waves[-1]].index(redactor.data(result.case.id))
    request, context = packed.waves[-1][index].request, packed.model.context_length
    room = request.max_tokens if context is None else context - len(request.prompt_ids)
    error = _ERROR.search(result.message)
    return {
        "index": index,
        "request": request,
        "fitting": min(request.max_tokens, room),
        "stop_ids": stop_ids(request, packed.model.vocabulary),
        "knows_eos": bool(packed.model.vocabulary.eos_ids) or request.ignore_eos,
        "cause": result._cause,
        "seen": redactor.data(result.speculative.token_ids or result.speculative.text),
        "error": "The process died" if _DEATH.search(result.message) else error[0] if error else "",
    }


def _split(source: str, unused: set[str]) -> tuple[str, str, set[str]]:
    """The adapter's part without its unused functions and long data, that data, and the functions left."""
    lines, data, defined = source.split("\n"), "", set()
    for node in reversed(ast.parse(source).body):
        span = slice(node.lineno - 1, node.end_lineno)
        if isinstance(node, ast.FunctionDef) and node.name in unused:
            del lines[span]
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Assign) and len(lines[span]) > _LONGEST_DATA:
            data = "\n".join([*lines[span], data]).strip()
            del lines[span]
    return re.sub(r"\n{4,}", "\n\n\n", "\n".join(lines)).strip(), data, defined
