"""Counts drafted and accepted tokens, which `generate` does not report."""

from typing import Any

from ..values import Counters


class Tally:
    """Listens to the candidate generator of one call, and changes nothing that it does."""

    def __init__(self) -> None:
        #: Calls for a draft, whether or not one came.
        self.calls = 0
        self.steps: list[tuple[int, int]] = []
        self._watching = False
        self._start = 0
        self._draft: list[int] = []
        self._blocks: list[Counters] = []

    def watch(self, model: Any) -> None:
        """Lasts until the model's state is restored. A release without this hook goes uncounted."""
        make_generator = getattr(model, "_get_candidate_generator", None)
        if make_generator is not None:
            self._watching = True
            model._get_candidate_generator = lambda *args, **kwargs: self._wrap(
                make_generator(*args, **kwargs)
            )

    def counters(self) -> Counters | None:
        nothing = Counters(drafted=0, accepted=0, drafts=0, rejections=0)
        return Counters.total([nothing, *self._blocks]) if self._watching else None

    def _wrap(self, generator: Any) -> Any:
        get_candidates, update_strategy = generator.get_candidates, generator.update_candidate_strategy

        def drafting(input_ids: Any, *args: Any, **kwargs: Any) -> Any:
            self.calls += 1
            candidates = get_candidates(input_ids, *args, **kwargs)
            self._start = input_ids.shape[1]
            self._draft = candidates[0][0, self._start :].tolist()
            return candidates

        def verified(input_ids: Any, scores: Any, num_matches: Any, *args: Any, **kwargs: Any) -> Any:
            self._count(int(num_matches), emitted=input_ids[0, self._start :].tolist())
            return update_strategy(input_ids, scores, num_matches, *args, **kwargs)

        generator.get_candidates, generator.update_candidate_strategy = drafting, verified
        return generator

    def _count(self, accepted: int, emitted: list[int]) -> None:
        self.steps.append((len(self._draft), accepted))
        if self._draft:
            rejected = any(drafted != kept for drafted, kept in zip(self._draft, emitted, strict=False))
            self._blocks.append(
                Counters(
                    drafted=len(self._draft),
                    accepted=accepted,
                    drafts=1,
                    rejections=int(rejected),
                    accepted_per_position=tuple(int(place < accepted) for place in range(len(self._draft))),
                )
            )
