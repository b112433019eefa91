"""Counts drafted and accepted tokens, which `generate` does not report."""

from collections.abc import Callable
from typing import Any


class DraftCounter:
    """Listens to the candidate generator of a call, and changes nothing that it does."""

    def __init__(self, on_draft: Callable[[int], object] = lambda _: None) -> None:
        """`on_draft` is told the length of the sequence with each draft."""
        self._on_draft = on_draft
        #: Calls for a draft, whether or not one came.
        self.calls = 0
        self.steps: list[tuple[int, int]] = []
        self.rejections = 0
        self.watching = False
        self._start = 0
        self._draft: list[int] = []

    def watch(self, model: Any) -> None:
        """Lasts until the model's state is restored. A release without this hook goes uncounted."""
        make_generator = getattr(model, "_get_candidate_generator", None)
        if make_generator is not None:
            self.watching = True
            model._get_candidate_generator = lambda *args, **kwargs: self._wrap(
                make_generator(*args, **kwargs)
            )

    def _wrap(self, generator: Any) -> Any:
        get_candidates, update_strategy = generator.get_candidates, generator.update_candidate_strategy

        def drafting(input_ids: Any, *args: Any, **kwargs: Any) -> Any:
            self.calls += 1
            candidates = get_candidates(input_ids, *args, **kwargs)
            self._start = input_ids.shape[1]
            self._draft = candidates[0][0, self._start :].tolist()
            self._on_draft(candidates[0].shape[1])
            return candidates

        def verified(input_ids: Any, scores: Any, num_matches: Any, *args: Any, **kwargs: Any) -> Any:
            self.steps.append((len(self._draft), int(num_matches)))
            pairs = zip(self._draft, input_ids[0, self._start :].tolist(), strict=False)
            self.rejections += any(drafted != kept for drafted, kept in pairs)
            return update_strategy(input_ids, scores, num_matches, *args, **kwargs)

        generator.get_candidates, generator.update_candidate_strategy = drafting, verified
        return generator
