import json
from dataclasses import replace

import pytest

from specparity.backends import Request, Setup, Spec, UsageError
from specparity.backends.conformance import check_conformance
from specparity.backends.reference.adapter import ReferenceBackend
from support.known_bugs import RECORDS, build_model

pytestmark = pytest.mark.engine

REQUEST = Request(prompt_ids=(10, 11, 12, 10, 11), max_tokens=12, ignore_eos=True)


@pytest.fixture
def backend_of(model_of):
    """In this process, which spares a worker."""

    def make(**options):
        backend = ReferenceBackend(
            Setup(backend="reference", model=model_of("llama").checkpoint.name, options=options)
        )
        backend.describe()
        return backend

    return make


@pytest.mark.long
def test_it_conforms(model_of):
    folder = model_of("llama").checkpoint.name
    assert (
        check_conformance(Setup(backend="reference", model=folder), Spec(method="draft", model=folder)) == []
    )


@pytest.mark.long
def test_it_conforms_on_every_release(python, tmp_path):
    model = build_model(RECORDS["control-llama"]["target"], tmp_path / "model")
    setup = Setup(backend="reference", model=model, python=python and str(python))
    assert check_conformance(setup, Spec(method="ngram")) == []


def test_follow_sees_the_penalties_and_goes_past_a_stop(backend_of):
    backend = backend_of()
    backend.start(None)
    (output,) = backend.generate([REQUEST])
    first, last = output.token_ids[0], output.token_ids[-1]
    biased = replace(REQUEST, stop_token_ids=(first,), options={"logit_bias": {str(last): -100}})
    scores = backend.follow(biased, (*output.token_ids, -1, first))
    assert [score.regret > 50 for score in scores] == [token == last for token in output.token_ids] + [True]


def test_a_fault_shows_in_the_outputs_and_the_truth_file_alone(backend_of, tmp_path):
    truth, clean, faulty = tmp_path / "truth.jsonl", backend_of(), backend_of()
    options = {"fault": "first-always-accepted", "truth": str(truth)}
    info, clean_info = faulty.start(Spec(method="ngram", options=options)), clean.start(Spec(method="ngram"))
    assert (info.settings, info.boundaries) == (clean_info.settings, clean_info.boundaries)
    requests = [REQUEST, replace(REQUEST, max_tokens=1)]

    (wrong, spared), (right, _) = faulty.generate(requests), clean.generate(requests)

    assert wrong.token_ids[0] != right.token_ids[0] == spared.token_ids[0]
    common = {"schema": 1, "fault": "first-always-accepted", "prompt_ids": list(REQUEST.prompt_ids)}
    assert [json.loads(line) for line in truth.read_text().splitlines()] == [
        common | {"token_ids": list(wrong.token_ids), "fired_at": 0},
        common | {"token_ids": list(spared.token_ids), "fired_at": None},
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda make: make(prefil_chunk=8), "Did you mean 'prefill_chunk'"),
        (lambda make: make().check_spec(Spec(options={"fault": "no-rolback"})), "Did you mean 'no-rollback'"),
        (lambda make: make().check_spec(Spec(options={"fault": "proposal-mismatch"})), "the method draft"),
        (lambda make: make().check_spec(Spec(options={"truth": "."})), "Cannot write truth"),
        (lambda make: make(max_batch=0), "max_batch is a whole number"),
        (lambda make: make(prefix_cache="no"), "true or false"),
        (lambda make: make().check_spec(Spec(method="ngrm")), "Did you mean 'ngram'"),
        (lambda make: make().check_spec(Spec(method="draft")), "needs a model"),
        (lambda make: make().check_spec(Spec(method="ngram", options={"size": 2})), "no ngram option 'size'"),
        (lambda make: make().check_request(replace(REQUEST, options={"top_a": 1})), "no request option"),
        (
            lambda make: make().check_request(replace(REQUEST, options={"logit_bias": {"999": 1}})),
            "below 320",
        ),
        (lambda make: make().check_request(replace(REQUEST, options={"repetition_penalty": 0})), "above 0"),
        (lambda make: make().check_request(replace(REQUEST, options={"presence_penalty": "1"})), "a number"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(call, words, backend_of):
    with pytest.raises(UsageError, match=words):
        call(backend_of)
