"""The decoding loop. Without a drafter every draft is empty, and that is plain decoding."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch

from ..chat import decoding_options
from ..errors import RefusedError
from ..values import Generation, Request, stop_ids
from .cache import PrefixCache
from .drafters import Drafter
from .frontend import Frontend
from .model import Model
from .processors import process
from .row import Draft, Feed, Row, Step
from .runner import Runner
from .sampler import Sampler
from .settings import Penalties, Settings


class Decoder:
    """Costs nothing to make: the weights are the model's."""

    def __init__(
        self, model: Model, drafter: Drafter | None = None, settings: Settings | None = None
    ) -> None:
        self.model, self.drafter, self.settings = model, drafter, settings or Settings()
        self.k = drafter.k if drafter else 0
        self.prefixes = PrefixCache(self.settings.block_size)
        self.runner = Runner(model)
        self.process = process
        self.sampler = Sampler()
        self.frontend = Frontend(model)

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        return self.frontend.generations(self.run(self.rows(requests)))

    def rows(self, requests: Sequence[Request], *, logprobs: bool = False) -> list[Row]:
        """One for each choice."""
        return [self.row(each, choice, logprobs=logprobs) for each in requests for choice in range(each.n)]

    def row(self, request: Request, choice: int = 0, *, logprobs: bool = False) -> Row:
        prompt, context = request.prompt_ids, self.model.context_length
        if not 0 < len(prompt) <= context or not all(0 <= token < self.model.size for token in prompt):
            raise RefusedError(f"A prompt must be 1 to {context} tokens, with ids below {self.model.size}.")
        generator = torch.Generator()
        generator.manual_seed(generator.seed() if request.seed is None else (request.seed + choice) % 2**64)
        return Row(
            request=request,
            penalties=Penalties.of(decoding_options(request), self.model.size),
            stop_ids=stop_ids(request, self.model.vocabulary),
            budget=max(min(request.aborted_of or request.max_tokens, context - len(prompt)), 1),
            generator=generator,
            tokens=list(prompt),
            scores=[] if logprobs or request.logprobs is not None else None,
            choice=choice,
        )

    def run(self, rows: Sequence[Row]) -> Sequence[Row]:
        deque(self.steps(rows), maxlen=0)
        return rows

    def steps(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Decode the rows together. After each step, yields those that were in it."""
        waiting, running = list(rows), list[Row]()
        while waiting or running:
            furthest = max((len(row.output) for row in running), default=0)
            due = [row for row in waiting if row.request.join_after <= furthest]
            joining = (due if running else due or waiting)[: self.settings.max_batch - len(running)]
            waiting = [row for row in waiting if row not in joining]
            for row in joining if running else ():
                row.events.append("joined")
            self.prefill(joining)
            running = running + joining
            self.step(running)
            yield running
            for row in running:
                if row.finish_reason:
                    self.release(row)
                elif row.request.aborted_of and len(row.output) >= row.request.max_tokens:
                    self.abort(row)
            running = [row for row in running if not row.finish_reason]
            if any(row.steps[-1].start < row.request.preempt_after <= len(row.output) for row in running):
                self.preempt(running)

    def abort(self, row: Row) -> None:
        row.finish_reason = "abort"
        row.events.append("aborted")
        self.release(row)

    def preempt(self, rows: Sequence[Row]) -> None:
        """The rows lose their caches, and compute them again."""
        for row in rows:
            row.events.append("preempted")
            row.cache, row.draft_cache = row.cache.copy(0), row.draft_cache.copy(0)
        self.runner.prefill([(row, row.cache) for row in rows], self.settings.prefill_chunk)

    def prefill(self, rows: Sequence[Row]) -> None:
        """All of each prompt but its last token, which the first step feeds along with a draft."""
        for row in rows:
            self.recall(row)
        self.runner.prefill([(row, row.cache) for row in rows], self.settings.prefill_chunk)
        for row in rows:
            self.remember(row)

    def step(self, rows: Sequence[Row]) -> None:
        lengths = {row: self.draft_length(row) for row in rows}
        drafts = self.drafter.propose(lengths) if self.drafter else [Draft() for _ in rows]
        feeds = [self.feed(row, draft) for row, draft in zip(rows, drafts, strict=True)]
        for row, draft, raw in zip(rows, drafts, self.runner.forward(feeds), strict=True):
            logits = [self.process(row, draft.tokens[:index], own) for index, own in enumerate(raw)]
            block = self.sampler.verify(row, draft, logits)
            step = Step(start=len(row.output), draft=tuple(draft.tokens), accepted=len(block) - 1)
            row.steps.append(step)
            row.tokens += [pick.token for pick in block]
            self.roll_back(row, len(step.draft) - step.accepted)
            self.frontend.emit(row, block)
            step.tokens, step.chunk = tuple(row.output[step.start :]), self.frontend.chunk(row)

    def draft_length(self, row: Row) -> int:
        """A step yields one token more than it accepts, and that one must fit too."""
        return max(min(self.k, row.budget - len(row.output) - 1), 0)

    def feed(self, row: Row, draft: Draft) -> Feed:
        tokens = [row.tokens[-1], *draft.tokens]
        return Feed.at(len(row.tokens) - 1, row, row.cache, tokens, wanted=len(tokens))

    def roll_back(self, row: Row, rejected: int) -> None:
        row.cache.truncate(len(row.cache) - rejected)

    def recall(self, row: Row) -> None:
        row.cache = self.prefixes.recall(row.tokens[:-1])
        if len(row.cache):
            row.events.append("prefix hit")

    def remember(self, row: Row) -> None:
        if self.settings.prefix_cache:
            self.prefixes.remember(row.cache)

    def release(self, row: Row) -> None:
        row.cache, row.draft_cache = row.cache.copy(0), row.draft_cache.copy(0)
