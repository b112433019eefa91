"""The vllm backend on real vLLM. A start takes half a minute, so each run serves several tests."""

import pytest

import specparity
from specparity.backends import Setup, Spec
from specparity.backends.conformance import check_conformance
from support.vllm_faults import OPTIONS, SYMPTOMS, case

pytestmark = pytest.mark.vllm

REPEATS = "one two three four one two three four one two three four one two"
HEALTHY = [
    {"id": "stop string", "stop": ["four one"]},
    {"id": "min_tokens", "min_tokens": 8},
    {"id": "penalty", "options": {"repetition_penalty": 1.2}},
    {"id": "grammar", "options": {"structured_outputs": {"regex": "( one| two| three| four)+"}}},
]


def test_the_adapter_conforms(vllm_python, tiny_llama):
    setup = Setup(backend="vllm", model=tiny_llama, python=vllm_python)
    assert check_conformance(setup, Spec(method="ngram")) == []


@pytest.fixture(scope="module")
def report(vllm_python, planted):
    others = [*HEALTHY, {"id": "bias", "options": {"logit_bias": {"5": 1}}}]
    cases = [*map(case, SYMPTOMS), *({"prompt": REPEATS, "max_tokens": 16, **fields} for fields in others)]
    cases += [{"id": "neighbour", "prompt": REPEATS, "max_tokens": 16, "wave": 1}, case("crash", wave=1)]
    return specparity.run(backend="vllm", python=vllm_python, cases=cases, engine=OPTIONS, env=planted.env)


@pytest.fixture(scope="module")
def results(report):
    return {result.case.id: result for result in report.results}


@pytest.mark.xdist_group("vllm-planted")
class TestPlantedFaults:
    @pytest.mark.parametrize(("fault", "symptom"), SYMPTOMS.items())
    def test_each_is_caught_where_it_fired(self, results, planted, fault, symptom):
        result = results[fault]
        assert (result.verdict, result.first_divergence) == ("wrong_token", planted.position(fault))
        assert symptom in result.symptoms
        assert result.top_choices[0].token_id == result.plain.token_ids[result.first_divergence]

    @pytest.mark.parametrize("name", [fields["id"] for fields in HEALTHY])
    def test_the_rest_of_the_batch_is_not_blamed(self, results, name):
        assert results[name].verdict == "identical"

    def test_a_request_that_vllm_declines_is_refused_alone(self, results):
        assert (results["bias"].verdict, "logit_bias" in results["bias"].message) == ("refused", True)

    def test_a_crash_in_a_wave_is_traced_to_its_request(self, results):
        assert (results["crash"].verdict, results["neighbour"].verdict) == ("crash", "identical")
        assert "IndexError: planted" in results["crash"].message

    def test_the_model_is_cleared_and_acceptance_is_named(self, report):
        wheres = [finding.where for finding in report.findings if finding.kind == "wrong_token"]
        assert wheres
        assert all(where.startswith("Acceptance") for where in wheres), wheres

    def test_drafts_are_counted_per_request_and_position(self, results):
        counters = results["neighbour"].speculative.counters
        assert 0 < counters.accepted == sum(counters.accepted_per_position) <= counters.drafted


def test_out_of_memory_at_the_start_is_a_usage_error_with_the_log(vllm_python, tiny_llama):
    with pytest.raises(specparity.UsageError, match=r"(?s)does not start: out of memory.*last lines"):
        specparity.run(
            backend="vllm", model=tiny_llama, python=vllm_python, env={"VLLM_CPU_KVCACHE_SPACE": "9999"}
        )


def test_an_unsupported_method_is_refused_in_vllms_words(vllm_python, tiny_llama):
    arguments = {"model": tiny_llama, "python": vllm_python, "suites": ["smoke"], "max_tokens": 1}
    report = specparity.run(backend="vllm", specs=["telepathy:k=2"], **arguments)
    assert ({result.verdict.value for result in report.results}, report.exit_code) == ({"refused"}, 3)
    assert "Input should be 'ngram'" in report.results[0].message
