"""The results as the page's script reads them: each text already safe to show, and each token stored once."""

import re
from collections.abc import Iterator
from itertools import repeat, starmap
from typing import Any

from specparity.judging.divergence import first_divergence
from specparity.judging.verdicts import Verdict, named
from specparity.reporting.documents.overview import WORST_FIRST, Overview
from specparity.reporting.encoding import array_parts, to_json
from specparity.reporting.escaping import many_lines, one_line
from specparity.reporting.report import TEXT_ONLY_VERDICTS
from specparity.reporting.schema import OutputDoc, ResultDoc
from specparity.reporting.wording import clipped

_WORDS = re.compile(r" ?[^\s]{1,24}|\s")
# Of an output that passed. report.json has all of it.
_LONGEST_TEXT = 300


class PageData:
    def __init__(self, overview: Overview) -> None:
        self._tokens: dict[tuple[int | None, str | None], int] = {}
        self._titles = [one_line(overview.title(entry)) for entry in overview.entries]
        self._statuses = {id(result): found.status for found in overview.findings for result in found.results}
        numbered = [(n, result) for n, entry in enumerate(overview.entries) for result in entry.results]
        numbered.sort(key=lambda item: self._urgency(item[1]))
        self._places = {id(r): place for place, (_, r) in enumerate(numbered) if id(r) in self._statuses}
        self._numbered = numbered

    def place_of(self, result: ResultDoc) -> int:
        """Of a finding's result."""
        return self._places[id(result)]

    def json_parts(self) -> Iterator[str]:
        """The tokens come last, since the rows gather them."""
        yield f'{{"entries":{to_json(self._titles)},"results":'
        yield from array_parts(map(to_json, starmap(self._row, self._numbered)))
        tokens = [(token_id, piece and one_line(piece)) for token_id, piece in self._tokens]
        yield f',"tokens":{to_json(tokens)}}}'

    def _urgency(self, result: ResultDoc) -> tuple[int, bool, bool]:
        excused = self._statuses.get(id(result)) in ("known", "waived")
        return WORST_FIRST.index(result.outcome), excused, result.verdict is Verdict.IDENTICAL

    def _row(self, entry: int, result: ResultDoc) -> dict[str, Any]:
        speculative = result.speculative
        row = {
            "entry": entry,
            "name": one_line(result.case or "outputs"),
            "outcome": result.outcome,
            "verdict": result.verdict,
            "status": self._statuses.get(id(result)),
            "message": many_lines(result.message),
            "symptoms": named(result.symptoms),
            "divergence": result.first_divergence,
            "regret": result.regret,
            "drafted": speculative.drafted,
            "accepted": speculative.accepted,
            "log": many_lines(result.log or ""),
        }
        if result.verdict in TEXT_ONLY_VERDICTS:
            row["text"] = many_lines(clipped(str(speculative.text or ""), _LONGEST_TEXT))
        else:
            row["outputs"] = self._outputs(result)
        return {key: value for key, value in row.items() if value is not None and value != ""}

    def _outputs(self, result: ResultDoc) -> dict[str, Any] | None:
        both = {"plain": result.plain, "speculative": result.speculative}
        sides = {name: side for name, side in both.items() if side.exists}
        if not sides:
            return None
        endings = {name: one_line(side.finish_reason or "") for name, side in sides.items()}
        texts = {name: side.text for name, side in sides.items()}
        same_ids = result.first_divergence is None
        only_text_differs = same_ids and None not in texts.values() and len(set(texts.values())) > 1
        if only_text_differs or any(side.token_ids is None for side in sides.values()):
            return {"endings": endings, **self._by_word(texts)}
        return {
            "endings": endings,
            **{name: self._by_token(side) for name, side in sides.items()},
            "unit": "token",
            "divergence": result.first_divergence,
            "wrong": result.first_wrong,
            "regrets": result.speculative.regrets,
            "tolerance": result.tolerance,
            "choices": [(self._token(c.token_id, c.text), c.logprob) for c in result.top_choices],
        }

    def _by_token(self, side: OutputDoc) -> list[int]:
        return list(map(self._token, side.token_ids or (), side.pieces or repeat(None)))

    def _by_word(self, texts: dict[str, str | None]) -> dict[str, Any]:
        words = {
            name: [self._token(None, word) for word in _WORDS.findall(text or "")]
            for name, text in texts.items()
        }
        position = first_divergence(*words.values()) if len(words) == 2 else None
        return {**words, "unit": "word", "divergence": position}

    def _token(self, token_id: int | None, piece: str | None) -> int:
        return self._tokens.setdefault((token_id, piece), len(self._tokens))
