import pytest

import specparity
from specparity.options import DEFAULT_MODEL

pytestmark = [pytest.mark.vllm, pytest.mark.long]


@pytest.mark.parametrize(
    ("model", "specs"),
    [(DEFAULT_MODEL, ["eagle", "eagle3", "medusa", "suffix"]), (f"mtp:{DEFAULT_MODEL}", ["mtp"])],
)
def test_drafts_are_accepted_and_rejected_with_identical_outputs(vllm_python, model, specs):
    report = specparity.run(
        backend="vllm", model=model, specs=specs, python=vllm_python, suites=["smoke"], max_tokens=32
    )
    print(report)
    assert {result.verdict.value for result in report.results} == {"identical"}
    assert (report.outcome, report.setup["engine_starts"]) == ("pass", 1 + len(specs))
    for summary in report.specs:
        assert (0 < summary.accepted < summary.drafted, summary.notes) == (True, ())
