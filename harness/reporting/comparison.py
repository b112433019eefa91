"""Shows one result: what the sides share, where they diverge, and what the plain engine wanted."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from specparity.cases.case import Case
from specparity.judging.verdicts import named
from specparity.reporting.escaping import one_line
from specparity.reporting.parser_evidence import PARSERS
from specparity.reporting.report import Result
from specparity.reporting.schema import OutputDoc, ResultDoc
from specparity.reporting.wording import clipped, counted

# Characters of context, so that a row fits an ordinary terminal.
_CONTEXT = 72
_LABEL_WIDTH = 13
_LOG_LINES = 8
_PROMPT_IDS = 12
_SHORTEST_RUN = 4


def render_result(result: Result, command: str | None = None) -> Text:
    return render_outputs(result.document(), result.case, command)


def render_outputs(result: ResultDoc, case: Case | None, command: str | None = None) -> Text:
    rows = [Text(f"  {one_line(result.message)}")]
    if case is not None and result.spec != PARSERS:
        rows.append(labelled("prompt", prompt_ending(case)))
    if result.first_divergence is not None:
        rows += _divergence(result, result.first_divergence)
    elif result.plain.exists:
        rows.append(labelled("plain", _head("".join(_units(result.plain, by_token=False)))))
    if result.top_choices:
        listed = (f'"{one_line(c.text)}" #{c.token_id} {c.logprob:.3f}' for c in result.top_choices)
        rows.append(labelled("top logprobs", ", ".join(listed), Text("  (plain)", "dim")))
    if symptoms := named(result.symptoms):
        rows.append(labelled("symptoms", symptoms))
    log = (result.log or "").strip().splitlines()[-_LOG_LINES:]
    rows += [labelled("" if number else "engine log", one_line(line)) for number, line in enumerate(log)]
    if command:
        rows.append(labelled("rerun", command))
    return Text("\n").join(rows)


def _divergence(result: ResultDoc, index: int) -> Iterator[Text]:
    sides = {"plain": (result.plain, "green"), "speculative": (result.speculative, "red")}
    sides = {name: side for name, side in sides.items() if side[0].exists}
    by_token = all(output.token_ids is not None for output, _ in sides.values())
    speculative = _units(result.speculative, by_token)
    count = counted(index, "token" if by_token else "character")
    yield labelled(
        "both begin",
        _tail("".join(speculative[:index])),
        Text(f"  ({count})" if index else "(differently)", "dim"),
    )
    for name, (output, colour) in sides.items():
        units = _units(output, by_token)
        known_by_id = by_token and index < len(units) and output.pieces is not None
        token_id = f"  (#{(output.token_ids or ())[index]})" if known_by_id else ""
        yield labelled(name, _marked(units, index, colour), Text(token_id, "dim"))
    if result.first_wrong is not None and result.first_wrong != index:
        before = _tail("".join(speculative[: result.first_wrong]))
        yield labelled(f"token {result.first_wrong}", before, _marked(speculative, result.first_wrong, "red"))


def _units(output: OutputDoc, by_token: bool) -> Sequence[str]:
    """What the indices count: tokens' texts, bare ids, or characters."""
    if not by_token and output.text is not None:
        return output.text
    if output.pieces is not None:
        return output.pieces
    return [f"{token_id} " for token_id in output.token_ids or ()]


def _marked(units: Sequence[str], index: int, colour: str) -> Text:
    """Brackets as well as colour, for logs and for readers who cannot tell the colours apart."""
    if index >= len(units):
        return Text("(ends here)", colour)
    rest = _head("".join(units[index + 1 : index + 1 + _CONTEXT + 1]))
    return Text.assemble((f"[[{one_line(units[index])}]]", f"bold {colour}"), rest)


def prompt_ending(case: Case) -> str:
    if case.messages is not None:
        return _tail(f"{case.messages[-1]['role']}: {case.messages[-1].get('content')}")
    return _ids_ending(case.prompt_ids or ()) if case.prompt is None else _tail(case.prompt)


def _ids_ending(token_ids: Sequence[int]) -> str:
    """The length leads, since that is mostly why such a prompt fails. No id is cut in half."""
    words: list[str] = []
    for token_id, run in groupby(token_ids):
        count = len(list(run))
        words += [f"#{token_id}x{count}"] if count >= _SHORTEST_RUN else [f"#{token_id}"] * count
    shown = ["...", *words[-_PROMPT_IDS:]] if len(words) > _PROMPT_IDS else words
    return f"{counted(len(token_ids), 'token')}: {' '.join(shown)}"


def _head(text: str) -> str:
    return one_line(clipped(text, _CONTEXT))


def _tail(text: str) -> str:
    return one_line(f"...{text[-_CONTEXT:]}" if len(text) > _CONTEXT else text)


def labelled(label: str, *parts: str | Text) -> Text:
    return Text.assemble((f"  {label:<{_LABEL_WIDTH}}", "dim"), *parts)
