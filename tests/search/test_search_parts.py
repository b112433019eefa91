import random
from collections import Counter
from pathlib import Path

import pytest

from specparity import Case
from specparity.backends import Setup
from specparity.cases import strategies
from specparity.cases.ground import Ground
from specparity.cases.samples import ENDINGS, Sample
from specparity.cases.suites import fit_suite
from specparity.config import make_config
from specparity.reductions import shortest_end, without_chunks
from specparity.search import settings
from specparity.search.coverage import Coverage, foreseen
from specparity.search.drawing import draw
from specparity.search.examples import ExampleDatabase, StoredExample
from specparity.search.explorer import Explorer
from specparity.search.variant_runner import Variant
from specparity.search.variants import basic_variants, further_variants
from specparity.specs import parse_spec

SAID = "abcabcxyabcd"
SAMPLE = Sample(
    case=Case(prompt_ids=[5, 6], max_tokens=len(SAID)),
    prompt_ids=(5, 6),
    token_ids=tuple(map(ord, SAID)),
    pieces=tuple(SAID),
)


def ground(context=128, **more):
    boundaries = {"context": context} | ({"window": 16} if context > 16 else {})
    material = (tuple(range(10, 60)), tuple(range(70, 90)))
    return Ground(longest=context, boundaries=boundaries, material=material, eos_ids=(2,), **more)


class Probe:
    def length(self, case):
        return len(str(case.messages)) // 4

    def decode(self, cases):
        return [SAMPLE] * len(cases)


def reduce(parts, holds):
    tries = []

    def first(candidates):
        return next((c for c in candidates if tries.append(c) or holds(c)), None)

    ends = shortest_end(shortest_end(parts, first, front=False), first, front=True)
    return without_chunks(ends, first), len(tries)


class TestReductions:
    @pytest.mark.parametrize("seed", range(20))
    def test_two_needles_are_found_among_a_thousand_in_few_tries(self, seed):
        needles = sorted(random.Random(seed).sample(range(1000), 2))
        rest, tries = reduce(range(1000), lambda parts: set(needles) <= set(parts))
        assert rest == needles
        assert tries <= 90

    @pytest.mark.parametrize("boundary", [1, 7, 33, 512, 513, 999, 1000])
    def test_a_length_is_found_exactly(self, boundary):
        rest, tries = reduce(range(1000), lambda parts: len(parts) >= boundary)
        assert len(rest) == boundary
        assert tries <= 90


class TestStrategies:
    @pytest.mark.parametrize("context", [2, 8, 128])
    def test_prompts_fit_any_context(self, context):
        cases = draw(strategies.prompts(ground(context)), 100, "seed")
        assert all(0 < len(case.prompt_ids) < context for case in cases)

    def test_without_a_ground_they_give_text(self):
        assert all(case.prompt for cases in draw(strategies.scenarios(), 20, "seed") for case in cases)

    def test_a_seed_repeats_its_cases(self):
        strategy = strategies.requests(ground(samples=(SAMPLE,)))
        assert draw(strategy, 30, "a") == draw(strategy, 30, "a") != draw(strategy, 30, "b")

    @pytest.mark.parametrize("kind", ["budget", "id", "string"])
    def test_an_ending_falls_where_it_was_aimed(self, kind):
        case = ENDINGS[kind](SAMPLE, 2)
        offsets = [value for topic, value in foreseen(case, ground(samples=(SAMPLE,))) if "endings" in topic]
        assert offsets == ["2"]


class TestFittedSuites:
    def test_boundaries_straddle_the_window_and_fill_the_context(self):
        cases, _ = fit_suite("boundaries", ground(), Probe())
        assert {1, 4, 5, 15, 16, 17, 18, 20, 21, 32, 127} <= {len(case.prompt_ids) for case in cases}
        assert 128 in {len(case.prompt_ids) + case.max_tokens for case in cases}

    def test_stops_fall_on_every_offset_of_a_draft(self):
        cases, _ = fit_suite("stops", ground(samples=(SAMPLE,)), Probe())
        assert {case.max_tokens for case in cases if "budget" in case.id} >= set(range(1, 7))
        assert any(case.prompt_ids[-1] == 2 for case in cases)

    def test_a_small_cache_is_overfilled_and_a_large_one_is_named(self):
        cases, notes = fit_suite("batch", ground(samples=(SAMPLE,), cache_tokens=512), Probe())
        crowd = [case for case in cases if "pressure" in case.id]
        assert (sum(len(case.prompt_ids) + case.max_tokens for case in crowd) > 512, notes) == (True, [])
        _, [note] = fit_suite("batch", ground(samples=(SAMPLE,), cache_tokens=10**6), Probe())
        assert "nothing was preempted" in note


class TestChoosing:
    def propose(self, count, welcome=lambda traits: 1.0):
        explorer = Explorer(ground(samples=(SAMPLE,), batches=False), None, Coverage(), "seed")
        return [case for cases in explorer.propose(count, lambda _: True, welcome) for case in cases]

    def test_steering_covers_more_than_drawing_does(self):
        place = ground(samples=(SAMPLE,))
        drawn = draw(strategies.requests(place), 24, "seed")
        blind, steered = (
            Counter(f for c in cases for f in foreseen(c, place)) for cases in (drawn, self.propose(24))
        )
        assert len(steered) > len(blind)

    def test_unwelcome_traits_are_left_out(self):
        assert any(case.stop for case in self.propose(40))
        assert not any(case.stop for case in self.propose(40, lambda traits: "stop" not in traits))

    def test_without_specs_each_method_and_switch_is_picked(self):
        config = make_config(engine={"attn_implementation": "sdpa"})
        assert [parse_spec(v.label).method for v in basic_variants(config)] == [
            "ngram",
            "draft",
            "early_exit",
        ]
        first = further_variants(config, [], seed=0)[:6]
        assert {"prefill_chunk_size", "cache_implementation"} <= {key for v in first for key in v.options}
        assert {variant.options["attn_implementation"] for variant in first} == {"sdpa"}

    def test_the_users_specs_are_searched_as_they_are(self):
        config = make_config(specs=["ngram:k=9"])
        assert (basic_variants(config), further_variants(config, [], 0)) == ([Variant("ngram:k=9")], [])

    def test_shrinking_never_lifts_a_limit_on_the_engine(self):
        options = {"gpu_memory_utilization": 0.3, "tensor_parallel_size": 2, "enforce_eager": False}
        variant = Variant("ngram", options, {"CUDA_VISIBLE_DEVICES": "3", "HF_TOKEN": "x", "RUNNER": "2"})
        assert set(settings.removals(variant, Variant(""))) == {"--engine enforce_eager", "--env RUNNER"}

    def test_k_shrinks_under_the_engines_own_name(self):
        smaller = settings.smaller_ks(Variant('{"method": "ngram", "num_speculative_tokens": 8}'))
        assert [parse_spec(v.label).options for v in smaller] == [
            {"num_speculative_tokens": k} for k in (1, 2, 4)
        ]


def test_a_database_of_version_1_opens():
    folder = Path(__file__).with_name("version_1")
    (example,) = ExampleDatabase(folder, Setup(backend="reference", model="tiny:llama")).load()
    case = Case(id="fuzz/2", prompt_ids=[268], max_tokens=3)
    assert example == StoredExample("wrong_token draft", "draft:fault=no-rollback", {}, [case])


class TestExamples:
    SETUP = Setup(backend="vllm", model="m")

    def test_a_newer_example_of_a_finding_replaces_the_older(self, tmp_path):
        older, newer = (
            StoredExample("overrun", "ngram", {"a": 1}, [Case(prompt=text)]) for text in ("long", "s")
        )
        for example in (older, newer):
            ExampleDatabase(tmp_path, self.SETUP).save(example)
        assert ExampleDatabase(tmp_path, self.SETUP).load() == [newer]
        assert ExampleDatabase(tmp_path, Setup(backend="vllm", model="other")).load() == []

    def test_the_older_example_stays_if_the_newer_cannot_be_written(self, tmp_path, monkeypatch):
        older, newer = (StoredExample("overrun", "ngram", {}, [Case(prompt=text)]) for text in ("long", "s"))
        examples = ExampleDatabase(tmp_path, self.SETUP)
        assert examples.save(older)
        monkeypatch.setattr(examples._database, "save", lambda *_: None)
        assert (examples.save(newer), examples.load()) == (False, [older])

    def test_a_half_written_example_is_written_again(self, tmp_path):
        examples, example = (
            ExampleDatabase(tmp_path, self.SETUP),
            StoredExample("overrun", "ngram", {}, [Case(prompt="a")]),
        )
        examples.save(example)
        [entry] = [path for path in tmp_path.rglob("*") if path.is_file() and b"overrun" in path.read_bytes()]
        entry.write_bytes(entry.read_bytes()[:20])
        assert (examples.save(example), examples.load()) == (True, [example])

    @pytest.mark.parametrize("content", [b"\xff", b"[]", b'{"schema": 2}', b'{"schema": 1, "spec": 3}'])
    def test_a_damaged_entry_is_passed_over_and_kept(self, tmp_path, content):
        examples = ExampleDatabase(tmp_path, self.SETUP)
        examples.save(StoredExample("overrun", "ngram", {}, [Case(prompt="a")]))
        [entry] = [path for path in tmp_path.rglob("*") if path.is_file() and b"overrun" in path.read_bytes()]
        entry.write_bytes(content)
        assert (examples.load(), entry.read_bytes()) == ([], content)
