"""Learns what the fitted suites and the search must know of a setup, by asking its plain side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from specparity.backends import EngineInfo, Generation, Spec, UsageError
from specparity.backends.registry import find_backend
from specparity.cases import suites
from specparity.cases.case import Case
from specparity.cases.ground import CONTEXT, LEAD, LONGEST_SEQUENCE, Ground
from specparity.cases.samples import Sample, with_prompt
from specparity.cases.selection import Selected
from specparity.runner.cache import PlainCache
from specparity.runner.drafters import drafter_context
from specparity.runner.pool import Engine, EnginePool
from specparity.runner.scenario import Job, encode_case, make_job, make_scenarios
from specparity.runner.waves import play
from specparity.specs import draft_length

_SAMPLES, _SHORT_REPEATS = 6, 4
_SAMPLE_TOKENS = 32
# A tiny model with no context has no late boundary either, and its recurrence is computed slowly.
_LONGEST_IF_TINY = 1024
# Low, so that an estimated prompt fits.
_CHARACTERS_IN_A_TOKEN = 2
# Each offset is a dozen cases, and no reported fault has needed a later one.
_LARGEST_K = 12
# Putting an output into the prompt changes the output. On a tiny model, one try in ten says it again.
_ECHO_STARTS, _ECHO_ROUNDS, _ECHO_PROMPT = (0, 10, 20), 3, 96
_CHARACTERS = "é€語𝄞"


class ModelProbe:
    def __init__(
        self, engines: EnginePool, cache: PlainCache, specs: Mapping[str, Spec], *, tiny: bool
    ) -> None:
        self._engines = engines
        self._cache = cache
        self._specs = specs
        self._tiny = tiny
        self._backend = find_backend(engines.setup.backend)

    def boundaries(self) -> dict[str, int]:
        model = self._engines.model
        boundaries = {**model.boundaries, **self._engine_info().boundaries}
        for length in filter(None, map(drafter_context, self._specs.values())):
            boundaries["drafter's context"] = length
        if model.context_length:
            boundaries = {name: n for name, n in boundaries.items() if n < model.context_length}
            boundaries[CONTEXT] = model.context_length
        return boundaries

    def ground(self) -> Ground:
        model, engine = self._engines.model, self._engine_info()
        return Ground(
            longest=self._longest(),
            boundaries=self.boundaries(),
            cache_tokens=engine.cache_tokens,
            k=self._k(),
            eos_ids=model.vocabulary.eos_ids,
            material=tuple(ids for _, ids in self._texts if ids),
            samples=self._samples,
            search=self._backend.search,
            batches=not self._backend.independent_requests,
            request_keys=model.request_keys,
            chat_features=model.chat_features if model.has_chat_template else (),
            characters=self._characters,
            tiny=self._tiny,
            on_accelerator=engine.device not in ("", "cpu"),
        )

    def length(self, case: Case) -> int:
        return (
            len(self._encode(case)) or len(suites.without_chat(case).prompt or "") // _CHARACTERS_IN_A_TOKEN
        )

    @cached_property
    def _texts(self) -> list[tuple[Case, tuple[int, ...]]]:
        texts = [(case, self._encode(case)) for case in suites.copy_heavy_cases()]
        # A server that cannot tokenise gives ids for none, and takes them all as text.
        return [(case, ids) for case, ids in texts if ids] or texts

    @cached_property
    def _samples(self) -> tuple[Sample, ...]:
        budget = max(min(_SAMPLE_TOKENS, self._longest() // 2), 1)
        room = max(self._longest() - budget, 1)
        spread = self._texts[:: max(len(self._texts) // _SAMPLES, 1)][:_SAMPLES]
        cases = [case if len(ids) <= room else with_prompt(case, ids[-room:]) for case, ids in spread]
        cases = [replace(case, id="", origin="", max_tokens=budget) for case in cases]
        samples = self.decode([*cases, *self._short_repeats()])
        found = [sample for sample in samples if sample and sample.pieces]
        return (*found, *self._echoes(found))

    def _short_repeats(self) -> list[Case]:
        """Prompts are most of the cost of short outputs, and a trained model goes on copying even these."""
        span = Ground(k=self._k()).span
        special = set(self._engines.model.vocabulary.special_ids)
        distinct = ([id_ for id_ in dict.fromkeys(ids) if id_ not in special] for _, ids in self._texts)
        units = [tuple(ids[-span - 1 :]) for ids in distinct if len(ids) > span][:_SHORT_REPEATS]
        if self._tiny or self._longest() < 5 * span:
            return []
        return [
            Case(prompt_ids=(*unit * (1 + n % 2), *unit[:3]), max_tokens=2 * span)
            for n, unit in enumerate(units)
        ]

    def _echoes(self, samples: Sequence[Sample]) -> list[Sample]:
        """A model that copies nothing accepts no n-gram draft, unless its prompt holds what it will say."""
        k, echoes = self._k(), list[Sample]()
        starts = [
            sample.advanced(at)
            for sample in samples
            for at in _ECHO_STARTS
            if at < len(sample.token_ids or ())
        ]
        prompts = [sample.prompt_ids[-min(_ECHO_PROMPT, self._longest() // 4) :] for sample in starts]
        for _ in range(_ECHO_ROUNDS):
            ground = Ground(k=k, samples=(*samples, *echoes))
            if not starts or ground.has_whole_draft or 3 * ground.span + 3 > 3 * self._longest() // 4:
                break
            cases = [
                Case(
                    prompt_ids=(*prompt[-3:], *said.token_ids[: ground.span], *prompt),
                    max_tokens=2 * ground.span,
                )
                for prompt, said in zip(prompts, starts, strict=True)
            ]
            answers = self.decode(cases)
            starts = [answer or said for answer, said in zip(answers, starts, strict=True)]
            echoes += [answer for answer in answers if answer and answer.accepted_run(LEAD)]
        return echoes

    @cached_property
    def _characters(self) -> tuple[tuple[int, ...], ...]:
        """The shortest and the longest of those that the tokenizer splits."""
        special = set(self._engines.model.vocabulary.special_ids)
        spelt = (self._encode(Case(prompt=character)) for character in _CHARACTERS)
        own = (tuple(id_ for id_ in ids if id_ not in special) for ids in spelt)
        split = sorted((ids for ids in own if len(set(ids)) == len(ids) > 1), key=len)
        return tuple(dict.fromkeys([*split[:1], *split[-1:]]))

    def _k(self) -> int:
        return min(max(map(draft_length, self._specs.values())), _LARGEST_K)

    def _longest(self) -> int:
        unlimited = _LONGEST_IF_TINY if self._tiny else LONGEST_SEQUENCE
        return min(self._engines.model.context_length or unlimited, LONGEST_SEQUENCE)

    def _encode(self, case: Case) -> tuple[int, ...]:
        return encode_case(Selected(case, suite=suites.SEARCHED), self._engines.any())[1]

    def _engine_info(self) -> EngineInfo:
        info: EngineInfo | None = self._engines.info or self._cache.get("engine")
        if info is None:
            info = self._engine().info
            assert info is not None
        self._cache.put(info, "engine")
        return info

    def _engine(self) -> Engine:
        if self._engines.setup.spec_url and not self._engines.setup.plain_url:
            label, spec = next(iter(self._specs.items()))
            return self._engines.speculative(spec, label)
        return self._engines.plain()

    def decode(self, cases: Sequence[Case]) -> list[Sample | None]:
        jobs = dict(self._jobs(cases))
        outputs: dict[Job, object] = {}
        for scenario in make_scenarios(list(jobs.values()), independent=self._backend.independent_requests):
            (wave,) = scenario
            key = ("outputs", [[job.request for job in wave]])
            answers = self._cache.get(*key) or next(play(scenario, self._engine)).outputs
            if all(isinstance(answer, Generation) for answer in answers):
                self._cache.put(answers, *key)
            outputs |= zip(wave, answers, strict=True)
        samples = {
            index: Sample.of(job.case, job.request.prompt_ids, output)
            for index, job in jobs.items()
            if isinstance(output := outputs[job], Generation)
        }
        return [samples.get(index) for index in range(len(cases))]

    def _jobs(self, cases: Iterable[Case]) -> Iterator[tuple[int, Job]]:
        for index, case in enumerate(cases):
            try:
                yield index, make_job(Selected(case, suite=suites.SEARCHED), self._engines.any(), None)
            except UsageError:
                continue
