"""Finds the snippet of a finding: the best of a few that are short enough, and show the fault when run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path

from specparity.backends import Request
from specparity.backends.registry import find_backend
from specparity.backends.snippets import Project, Snippet, SnippetJob, TinyModel
from specparity.backends.standalone import NO_TF32, Json
from specparity.bundles.models import is_bundled
from specparity.bundles.packing import Packer
from specparity.bundles.snippet_checks import ERROR_WORDS, Assertion, assertions
from specparity.bundles.snippet_layout import MOST_LINES, as_script, as_test
from specparity.bundles.snippet_runner import SnippetRunner, reaching_servers
from specparity.reporting.report import Finding
from specparity.reporting.reproduction import Reproduction

NOT_ASKED = "it was written without starting the engine again"
NOT_SHOWN = "A short script was tried and did not show it"
# A try costs a fraction of a second where an engine is a library, and two starts where it is not.
_SEEDS, _MOST_TRIES_WITH_STARTS = 12, 3
_SAMPLE_TOKENS = 24
# These act when the interpreter starts, so a script cannot set them for itself.
SET_OUTSIDE = ("PYTHON", "LD_", "DYLD_")


@dataclass(frozen=True, kw_only=True)
class Example:
    """A snippet with its assertion, and what is known of it."""

    snippet: Snippet
    assertion: Assertion
    #: The attached models that it loads.
    attached: tuple[str, ...] = ()
    builds_model: bool = False
    #: The error that it ended in, if it was run.
    message: str | None = None
    why_not_run: str | None = None

    @property
    def script(self) -> str:
        return as_script(self.snippet, self.assertion.code(self.snippet))

    @property
    def fits(self) -> bool:
        return self.script.count("\n") <= MOST_LINES

    def test(self, project: Project, name: str) -> str:
        if self.attached:
            setup = ["monkeypatch.chdir(Path(__file__).parent)"]
        else:
            setup = ["monkeypatch.chdir(tmp_path)"] if "save_pretrained(" in self.snippet.models else []
        return as_test(self.snippet, self.assertion.code(self.snippet, in_test=True), project, name, setup)


@dataclass(frozen=True)
class Examples:
    #: For issue.md. Without one, `lack` says why.
    best: Example | None = None
    lack: str = ""
    #: For repro.py: one that was run, on the finding's own weights if that can be.
    shown: Example | None = None


_Choices = Sequence[tuple[SnippetJob, Example]]


def _as_sample(request: Request) -> Request:
    """Many short samples show a skew sooner than a few long ones."""
    length = min(request.max_tokens, request.min_tokens + _SAMPLE_TOKENS)
    return replace(request, seed=None, n=1, max_tokens=length)


class SnippetSearch:
    def __init__(self, packer: Packer, finding: Finding, source: Reproduction, folder: Path) -> None:
        """`folder` has the bundle's models."""
        self._packer, self._finding, self._source, self._folder = packer, finding, source, folder
        self._manifest, self._backend = packer.manifest, find_backend(source.setup.backend)
        self._is_cheap = self._backend.independent_requests
        self._has_tried = False
        names = (self._manifest.setup.model, self._manifest.spec.model or "")
        self._attached = tuple(name for name in names if is_bundled(name))

    def find(self, runner: SnippetRunner | None) -> Examples:
        dtype = self._manifest.found_with.dtype
        made = (self._examples(each) for each in assertions(self._finding, dtype, own_errors=self._is_cheap))
        choices = [choice for examples in made for choice in examples]
        if not choices:
            return Examples(lack="A few lines cannot show this")
        if not (choices := [(job, example) for job, example in choices if example.fits]):
            return Examples(lack=f"The requests are too long for {MOST_LINES} lines to show it")
        if not runner or (why := self._why_not(runner)):
            return Examples(replace(choices[0][1], why_not_run=why if runner else NOT_ASKED))
        tiny = self._tiny_model(runner)
        found = (self._by_many_tries if self._is_cheap else self._by_few_tries)(runner, choices, tiny)
        if not self._has_tried:
            return Examples(replace(choices[0][1], why_not_run=runner.why_not(None)))
        return found or Examples(lack=NOT_SHOWN)

    def _by_few_tries(
        self, runner: SnippetRunner, choices: _Choices, tiny: TinyModel | None
    ) -> Examples | None:
        tries = (each for job, example in choices for each in (*self._rebuilt(job, example, tiny), example))
        shown = self._first_shown(runner, islice(tries, _MOST_TRIES_WITH_STARTS))
        return Examples(shown, shown=shown) if shown else None

    def _by_many_tries(
        self, runner: SnippetRunner, choices: _Choices, tiny: TinyModel | None
    ) -> Examples | None:
        for job, example in choices:
            attached = self._first_shown(runner, iter([example]))
            rebuilt = self._first_shown(runner, self._rebuilt(job, example, tiny))
            if attached or rebuilt:
                return Examples(rebuilt or attached, shown=attached or rebuilt)
        return None

    def _why_not(self, runner: SnippetRunner) -> str | None:
        if self._source.setup.spec_url and self._finding.kind == "crash":
            return "it might bring the server down again"
        return runner.why_not(None if self._source.setup.spec_url else self._manifest.found_with.device)

    def _examples(self, assertion: Assertion) -> Iterator[tuple[SnippetJob, Example]]:
        """With the requests that the finding holds, and with the failing one alone."""
        waves, index = self._packer.requests_up_to(self._finding.case)
        request, manifest = waves[-1][index], self._manifest
        job = SnippetJob(
            setup=manifest.setup,
            model=self._source.model,
            spec=manifest.spec,
            device=manifest.found_with.device or "cpu",
            waves=[[_as_sample(request) if assertion.samples else request]],
            index=0,
            reading=assertion.reading,
            samples=assertion.samples,
        )
        has_others = (waves[1:] or waves[0][1:]) and not (assertion.samples or self._is_cheap)
        for each in (replace(job, waves=waves, index=index), job) if has_others else (job,):
            if example := self._example(each, assertion):
                yield each, example

    def _example(self, job: SnippetJob, assertion: Assertion) -> Example | None:
        if (snippet := self._backend.snippet(job)) is None:
            return None
        own = {name: value for name, value in job.setup.env.items() if not name.startswith(SET_OUTSIDE)}
        if self._manifest.found_with.dtype == "float32" and job.device.startswith("cuda"):
            own = NO_TF32 | own
        return Example(
            snippet=replace(snippet, variables={**snippet.variables, **own}),
            assertion=assertion,
            attached=() if job.tiny else self._attached,
            builds_model=job.tiny is not None,
        )

    def _rebuilt(self, job: SnippetJob, example: Example, tiny: TinyModel | None) -> Iterator[Example]:
        """On models that the snippet builds: from plain seeds, which read best, and then the very weights."""
        if tiny is None:
            return
        if job.needs_text:
            tiny = self._with_text(tiny, job.requests)
        if tiny.head is not None:
            # No few lines fit a head. The engine's dummy weights are all but tied, and can only show a crash.
            tiny = replace(tiny, scales=None)
            if self._finding.kind != "crash":
                return
        count = _SEEDS if self._is_cheap and not job.samples else 1
        plain = [replace(tiny, seed=seed, scales=None, zero_rows={}) for seed in range(count)]
        exact = [] if tiny.scales is None else [tiny]
        # On other weights, a tie in half precision would pass for the fault.
        may_tie = example.assertion.is_exact and self._manifest.found_with.dtype != "float32"
        # Few other faults show at once on other weights, since a case is often aimed at one output.
        is_general = self._finding.kind == "crash" or job.samples
        if may_tie or (exact and not self._is_cheap and not is_general):
            plain = []
        for model in (*plain, *exact):
            if (rebuilt := self._example(replace(job, tiny=model), example.assertion)) and rebuilt.fits:
                yield rebuilt

    def _tiny_model(self, runner: SnippetRunner) -> TinyModel | None:
        model, drafter = self._manifest.setup.model, self._manifest.spec.model
        reader = self._backend.project and self._backend.project.recipe
        if not reader or self._attached != tuple(filter(None, (model, drafter))):
            return None
        folders = self._folder / model, self._folder / drafter if drafter else None
        recipe = runner.recipe(self._source.setup, reader, *folders)
        return TinyModel(**recipe) if recipe else None

    def _with_text(self, tiny: TinyModel, requests: Sequence[Request]) -> TinyModel:
        """Most of our tokens are single characters in order. Of the rest, it lists those that matter."""
        file = self._folder / self._manifest.setup.model / "tokenizer.json"
        if not file.is_file():
            return replace(tiny, pieces={})
        from tokenizers import Tokenizer

        tokenizer, stops = Tokenizer.from_file(str(file)), "".join(stop for r in requests for stop in r.stop)
        offset = max(ord("a") - (tokenizer.token_to_id("a") or 0), 0)
        outputs = [
            side for result in self._finding.results[:1] for side in (result.plain, result.speculative)
        ]
        seen = {*(id_ for output in outputs for id_ in output.token_ids or ()), *requests[-1].prompt_ids[-2:]}
        pieces = {id_: tokenizer.decode([id_]) for id_ in sorted(seen)}
        odd = {id_: piece for id_, piece in pieces.items() if piece and piece != chr(id_ + offset)}
        needed = {id_: piece for id_, piece in odd.items() if not stops or set(piece) & set(stops)}
        return replace(tiny, pieces=needed, text_offset=offset)

    def _first_shown(self, runner: SnippetRunner, examples: Iterator[Example]) -> Example | None:
        for example in takewhile(lambda _: runner.has_time, examples):
            self._has_tried = True
            setup, models = self._source.setup, [self._folder / name for name in example.attached]
            if example.snippet.launches:
                setup = reaching_servers(setup, example.snippet.path)
            ended = runner.run(setup, example.script, models, starts_engine=not self._is_cheap)
            if "plain" in ended and self._is_the_fault(example, ended):
                return replace(example, message=self._packer.redactor.prose(ended["message"]))
        return None

    def _is_the_fault(self, example: Example, ended: Json) -> bool:
        error = ERROR_WORDS.search(self._finding.message) if self._finding.kind == "crash" else None
        if error and not self._is_cheap:
            return error[0].rpartition(": ")[2] in ended["message"] + ended["log"]
        return example.assertion.is_the_fault(ended["plain"], ended["speculative"])
