"""What the user gets of the verified tokens: ids, text, a stream, and an end in the right place."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..pieces import HALF_A_CHARACTER, LONGEST_WAIT, split_text
from ..transformers import scoring
from ..transformers.standalone import resolution_of
from ..values import Distribution, Generation
from .model import Model
from .row import Pick, Row


class Frontend:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.decode = partial(model.checkpoint.decode, special_tokens=False)

    def emit(self, row: Row, block: Sequence[Pick]) -> None:
        """Token by token, since the request can end anywhere in a block."""
        for pick in block:
            known = len(row.text)
            self.append(row, pick)
            if self.at_stop_string(row, known) or self.at_stop_id(row):
                row.finish_reason = "stop"
            elif self.at_budget(row):
                row.finish_reason = "length"
            if row.finish_reason:
                row.text += self.detokenise(row, final=True)
                return

    def append(self, row: Row, pick: Pick) -> None:
        row.output.append(pick.token)
        row.text += self.detokenise(row, final=False)
        if row.scores is not None:
            sequence = [*row.request.prompt_ids, *row.output]
            resolution = resolution_of(pick.logits, self._model.module.dtype)
            row.scores.append(
                scoring.score_row(
                    self._model.checkpoint, pick.logits, sequence, len(sequence) - 1, resolution
                )
            )

    def detokenise(self, row: Row, final: bool) -> str:
        """The text of the tokens not yet read, or nothing while they end in half a character."""
        before, unread = [*row.request.prompt_ids, *row.output[: row.read]], row.output[row.read :]
        text = "".join(split_text(self.decode, before, unread))
        if text.endswith(HALF_A_CHARACTER) and len(unread) < LONGEST_WAIT and not final:
            return ""
        row.read = len(row.output)
        return text

    def at_stop_string(self, row: Row, known: int) -> bool:
        """Whether one ends after the first `known` characters. The text is then cut before it."""
        starts = [row.text.find(stop, max(known - len(stop) + 1, 0)) for stop in row.request.stop]
        found = [start for start in starts if start >= 0]
        if not found or len(row.output) <= row.request.min_tokens:
            return False
        row.text = row.text[: min(found)]
        return True

    def at_stop_id(self, row: Row) -> bool:
        return row.output[-1] in row.stop_ids

    def at_budget(self, row: Row) -> bool:
        return len(row.output) >= row.budget

    def chunk(self, row: Row) -> str:
        """The text to stream now. What a stop string could yet take back is held until the end."""
        held = 0 if row.finish_reason else max((len(stop) - 1 for stop in row.request.stop), default=0)
        chunk = row.text[row.sent : max(len(row.text) - held, 0)]
        row.sent += len(chunk)
        return chunk

    def generations(self, rows: Sequence[Row]) -> list[Generation]:
        """One for each request, whose choices are consecutive rows."""
        each = list(map(self.generation, rows))
        return [
            replace(each[at], others=tuple(each[at + 1 : at + row.request.n]))
            for at, row in enumerate(rows)
            if not row.choice
        ]

    def generation(self, row: Row) -> Generation:
        streamed = Generation(
            token_ids=tuple(token for step in row.steps for token in step.tokens),
            text="".join(step.chunk for step in row.steps),
            finish_reason=row.finish_reason,
        )
        steps = tuple((len(step.draft), step.accepted) for step in row.steps)
        return Generation(
            token_ids=tuple(row.output),
            text=row.text,
            pieces=self._model.checkpoint.pieces(row.request.prompt_ids, row.output),
            finish_reason=row.finish_reason,
            streamed=streamed if row.request.stream else None,
            counters=row.counters(),
            steps=steps if any(drafted for drafted, _ in steps) else None,
            logprobs=None if row.scores is None else tuple(map(Distribution.of_score, row.scores)),
            events=tuple(row.events),
        )
