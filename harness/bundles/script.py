"""Writes repro.py: the adapter's part, and the one check that the finding needs."""

import ast
import re
from typing import Any

from specparity.backends.engine import REQUESTS_PER_TIMEOUT
from specparity.backends.registry import find_backend
from specparity.backends.values import stop_ids
from specparity.bundles.manifest import acceptance_floor
from specparity.bundles.privacy import BundleRedactor
from specparity.bundles.rendering import render
from specparity.reporting.checks import Check
from specparity.reporting.report import Finding, Result
from specparity.reporting.reproduction import Reproduction

#: What the template can check, each with the optional function that it uses.
_USES = {
    "wrong_token": "regrets",
    "acceptance": "counters",
    **dict.fromkeys(("overrun", "truncated", "bad_response"), "decode"),
    **dict.fromkeys(("vocabulary", "near_tie", "differs", "crash", "hang")),
}
_OPTIONAL = {"regrets", "decode", "counters"}
# Longer data goes to the end, so that the code is the first thing that a reader meets.
_LONGEST_DATA = 30
# An error's type and first words: its numbers, names and paths vary.
_ERROR = re.compile(r"\b\w*(?:Error|Exception)\b(?:: [A-Za-z ]{0,40}[A-Za-z])?")
_DEATH = re.compile(r"the engine's process (was killed|exited)")


def make_script(
    finding: Finding, check: Check | None, packed: Reproduction, redactor: BundleRedactor
) -> tuple[str, bool]:
    """The script, and whether it can decide the finding."""
    setup, result = packed.setup, next(iter(finding.results), None)
    values = {"kind": finding.kind, "message": redactor.prose(finding.message), "packed": packed}
    rule, helper = _rule(finding.kind, result)
    # Only a `differs` has waves after its case's, and a script judges that one case.
    waves = packed.waves[: _position(result, packed, redactor)[0] + 1] if result else packed.waves
    requests = [[sent.request for sent in wave] for wave in waves]
    source = find_backend(setup.backend).reproducer(setup, packed.model, packed.spec, requests)
    engine, data, defined = _split(source or "", unused=_OPTIONAL - {helper})
    if source is None or rule not in _USES or (helper == "counters" and helper not in defined):
        return render("undecided.py.jinja", **values), False

    alone = setup.spec_url is not None and setup.plain_url is None
    interval = check and check.figures.get("interval")
    script = render(
        "repro.py.jinja",
        **values,
        **(_case_values(result, packed, redactor) if result else {}),
        rule=rule,
        engine=engine,
        data=data,
        uses=helper if helper in defined else None,
        alone=alone,
        tolerance=result and result.tolerance,
        floor=acceptance_floor(finding),
        highest_rate=interval[1] if interval else 0.0,
        requests_per_timeout=REQUESTS_PER_TIMEOUT,
    )
    return script, True


def _rule(kind: str, result: Result | None) -> tuple[str, str | None]:
    """The template's check for a finding, and the adapter's optional function that it needs."""
    if result is None or result.case is None:
        return kind, _USES.get(kind)
    if result._cause == "vocabulary":
        kind = "vocabulary"
    elif kind == "wrong_token" and result.case.temperature:
        # Regret says nothing of a sample.
        kind = "differs"
    reads_text = result.case.stop or result._cause == "text"
    return kind, None if _USES.get(kind) == "decode" and not reads_text else _USES.get(kind)


def _position(result: Result, packed: Reproduction, redactor: BundleRedactor) -> tuple[int, int]:
    case_id = result.case and redactor.paths(result.case.id)
    return next(
        (number, index)
        for number, wave in enumerate(packed.waves)
        for index, sent in enumerate(wave)
        if sent.case.id == case_id
    )


def _case_values(result: Result, packed: Reproduction, redactor: BundleRedactor) -> dict[str, Any]:
    wave, index = _position(result, packed, redactor)
    request, context = packed.waves[wave][index].request, packed.model.context_length
    room = request.max_tokens if context is None else context - len(request.prompt_ids)
    error = _ERROR.search(redactor.prose(result.message))
    return {
        "index": index,
        "request": request,
        "fitting": min(request.max_tokens, room),
        "stop_ids": stop_ids(request, packed.model.vocabulary),
        "knows_eos": bool(packed.model.vocabulary.eos_ids) or request.ignore_eos,
        "cause": result._cause,
        "seen": redactor.paths(result.speculative.token_ids or result.speculative.text),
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
