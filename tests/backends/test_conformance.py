import pytest

from specparity.backends import Setup, Spec
from specparity.backends.conformance import check_conformance
from support.known_bugs import RECORDS, build_model

pytestmark = pytest.mark.engine

BROKEN_ADAPTER = """
from specparity.backends.transformers.adapter import TransformersBackend

class Broken(TransformersBackend):
    def generate(self, requests):
        return super().generate(requests)[::-1]

    def score(self, request, token_ids):
        return super().score(request, [request.prompt_ids[-1], *token_ids[:-1]])
"""


@pytest.fixture
def model(tmp_path):
    return build_model(RECORDS["control-llama"]["target"], tmp_path / "model")


def test_the_transformers_adapter_conforms(model, python):
    setup = Setup(backend="transformers", model=model, python=python and str(python))
    assert check_conformance(setup, Spec(method="ngram")) == []


def test_a_broken_adapter_from_another_package_is_found_out(model, tmp_path, monkeypatch):
    package = tmp_path / "site"
    (package / "broken-1.dist-info").mkdir(parents=True)
    (package / "broken-1.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1\n")
    entry_points = "[specparity.backends]\nbroken = broken_adapter:Broken\n"
    (package / "broken-1.dist-info" / "entry_points.txt").write_text(entry_points)
    (package / "broken_adapter.py").write_text(BROKEN_ADAPTER)
    monkeypatch.syspath_prepend(package)

    problems = check_conformance(Setup(backend="broken", model=model), Spec(method="ngram"))
    assert {"answers_in_order", "scores_its_own_output_best"} <= {line.split(":")[0] for line in problems}
