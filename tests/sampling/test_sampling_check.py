"""The whole check, with its rounds and its control, on a sampler whose true distribution is known."""

import pytest

from support.markov_engine import SIZE, TARGET, MarkovEngine, check_samples

TRIALS = 200
SETTINGS = [
    {"temperature": 1.0},
    {"temperature": 0.6},
    {"temperature": 0.8, "top_p": 0.9},
    {"temperature": 1.3, "top_k": 8},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.95},
]
WARM = [{"temperature": 1.0}]


def seeded(trial):
    return [setting | {"seed": 100 * trial + number} for number, setting in enumerate(SETTINGS)]


def looping(request, tokens):
    return tokens[:8] + tokens[8:12] * ((len(tokens) - 8) // 4)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_correct_sampler_alarms_no_more_often_than_stated(dtype):
    checks = [check_samples(MarkovEngine(dtype=dtype), seeded(trial))[0] for trial in range(TRIALS)]
    p_values = sorted(check.figures["p_value"] for check in checks)
    passes = sum(check.outcome == "pass" for check in checks)
    print(f"{dtype}: {passes} passes in {TRIALS}, least p-value {p_values[0]:.3f}")
    assert passes == TRIALS
    # So few trials cannot test a rate of 0.1%, but p-values that are too small would show at these levels.
    for level in (0.02, 0.1, 0.5):
        assert sum(p_value <= level for p_value in p_values) <= level * TRIALS


@pytest.mark.long
@pytest.mark.parametrize("fault", ["greedy", "no residual"])
def test_a_skewed_sampler_is_caught_whatever_the_seeds(fault):
    checks = [check_samples(MarkovEngine(fault=fault), seeded(trial))[0] for trial in range(20)]
    assert {check.outcome for check in checks} == {"fail"}
    print(f"{fault}: at most {max(check.figures['tokens'] for check in checks):,} tokens")
    assert max(check.figures["tokens"] for check in checks) <= 5000


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_correct_sampler_passes_and_the_check_says_what_it_could_see(dtype):
    check, judgements = check_samples(MarkovEngine(dtype=dtype), SETTINGS)
    assert (check.outcome, {judgement.verdict for judgement in judgements}) == ("pass", {"consistent"})
    assert check.figures["tokens"] >= 2000
    assert 0 < check.figures["sensitivity"] < 0.15


@pytest.mark.parametrize("fault", ["greedy", "no residual"])
def test_a_skew_fails_the_spec_and_lets_no_case_pass(fault):
    check, judgements = check_samples(MarkovEngine(fault=fault), SETTINGS)
    assert (check.outcome, "pass" in {judgement.outcome for judgement in judgements}) == ("fail", False)
    assert "were due; without drafts" in check.message


@pytest.mark.parametrize("limit", [{"top_k": 2}, {"top_p": 0.5}])
def test_a_token_outside_top_k_or_top_p_fails_its_own_case(limit):
    _, [judgement] = check_samples(MarkovEngine(fault="no filters"), [{"temperature": 1.0, **limit}])
    assert (judgement.verdict, judgement.outcome) == ("wrong_token", "fail")
    assert "cannot draw" in judgement.message


def test_a_hidden_default_on_both_sides_is_no_fault_and_no_pass():
    hidden = {"top_k": 2}
    check, [judgement] = check_samples(MarkovEngine(always=hidden), WARM, MarkovEngine(k=0, always=hidden))
    assert (check.outcome, judgement.outcome) == ("inconclusive", "inconclusive")
    assert "plain side's own samples" in check.message


@pytest.mark.parametrize(
    ("setup", "outcome"),
    [({}, "pass"), ({"fault": "greedy"}, "fail"), ({"always": {"top_k": 2}}, "inconclusive")],
)
def test_a_server_with_no_plain_twin_is_its_own_control(setup, outcome):
    check, _ = check_samples(MarkovEngine(**setup), WARM, alone=True)
    assert check.outcome == outcome


def test_cases_that_share_a_seed_are_drawn_again_with_seeds_of_their_own():
    def samples(seeds):
        cases = [
            {"temperature": 1.0, "prompt_ids": (10,), "max_tokens": 1001, "seed": seed} for seed in seeds
        ]
        check, _ = check_samples(MarkovEngine(), cases)
        return check.outcome, check.figures["samples"]

    assert (samples([1, 2, 3]), samples([1, 2, 1, 1])) == (("pass", 3), ("pass", 4))


@pytest.mark.parametrize("faulty", [range(40, 80), range(40), range(74, 80)])
@pytest.mark.parametrize("seeds", ["one", "many"])
def test_a_sampler_that_is_greedy_for_some_prompts_fails_wherever_they_are(faulty, seeds):
    class GreedyForSome(MarkovEngine):
        def _decode(self, request):
            self.fault = "greedy" if request.prompt_ids[-1] - 11 in faulty else None
            return super()._decode(request)

    cases = [{"temperature": 1.0, "seed": 7 if seeds == "one" else number} for number in range(80)]
    assert check_samples(GreedyForSome(), cases)[0].outcome == "fail"


@pytest.mark.parametrize("top_p", [0.5, 0.99, 0.997, 0.999])
@pytest.mark.parametrize("alone", [False, True])
def test_top_p_that_both_sides_ignore_is_no_fault(top_p, alone):
    deaf = {"top_p": None}
    for seed in range(3):
        cases = [{"temperature": 1.0, "top_p": top_p, "seed": seed}]
        check, judgements = check_samples(
            MarkovEngine(always=deaf), cases, MarkovEngine(k=0, always=deaf), alone=alone
        )
        assert "fail" not in {check.outcome, *(judgement.outcome for judgement in judgements)}


def test_outputs_that_no_draft_reaches_prove_nothing():
    check, _ = check_samples(MarkovEngine(), [{"temperature": 1.0, "max_tokens": 1}])
    assert (check.outcome, "too few" in check.message) == ("inconclusive", True)


def test_samples_with_no_accepted_draft_prove_nothing():
    check, _ = check_samples(MarkovEngine(k=0), WARM)
    assert (check.outcome, "no draft was accepted" in check.message) == ("inconclusive", True)


def test_a_sample_that_loops_as_the_model_may_is_no_fault():
    best = TARGET.argmax(axis=1).tolist()

    def likeliest(request, tokens):
        """Every greedy walk on a chain ends in a loop."""
        for at in range(1, len(tokens)) if request.seed == 0 else ():
            tokens[at] = best[tokens[at - 1]]
        return tokens

    case = {"temperature": 0.2, "max_tokens": SIZE // 2}
    check, [judgement] = check_samples(MarkovEngine(edit=likeliest), [case])
    assert (check.outcome, judgement.outcome) == ("pass", "pass")


class TestWithoutScores:
    @staticmethod
    def check(edit, plain_edit=None):
        return check_samples(MarkovEngine(edit=edit), WARM, MarkovEngine(k=0, scores=False, edit=plain_edit))

    def test_a_symptom_that_takes_sides_fails(self):
        _, [judgement] = self.check(looping)
        assert (judgement.outcome, "repetition" in judgement.symptoms) == ("fail", True)
        assert "which chance does not explain" in judgement.message

    def test_one_sample_that_loops_does_not(self):
        check, [judgement] = self.check(
            lambda asked, tokens: tokens if asked.seed else looping(asked, tokens)
        )
        assert (check.outcome, judgement.outcome) == ("inconclusive", "inconclusive")

    def test_nor_does_a_model_that_loops_on_both_sides(self):
        check, [judgement] = self.check(looping, looping)
        assert (check.outcome, judgement.outcome) == ("inconclusive", "inconclusive")
