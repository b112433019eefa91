import pytest

import specparity
from support.known_bugs import RECORDS, run_arguments

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("name", RECORDS)
def test_each_release_gets_its_recorded_verdict(name, python, tmp_path):
    record = RECORDS[name]
    report = specparity.run(**run_arguments(record, tmp_path), python=python)
    (result,) = report.results
    release = report.setup["engine_version"]

    if release in record["transformers"]:
        assert (result.verdict, report.exit_code) == (record["kind"], 1)
        assert result.first_divergence == record["first_divergence"]
        assert result.regret == (record["regret"] and pytest.approx(record["regret"], abs=1e-3))
        assert result.to_dict()["plain"]["token_ids"] == record["plain"]
        assert result.to_dict()["speculative"]["token_ids"] == record["speculative"]
        assert (record["error"] or "") in result.message
        assert [finding.kind for finding in report.findings] == [record["kind"]]
    elif release in record["passes_in"]:
        assert (result.verdict, report.exit_code, report.findings) == ("identical", 0, ())
        assert list(result.speculative.token_ids) == record["plain"]
        if python is None and "drafted" in record:
            counters = result.speculative.counters
            assert (counters.drafted, counters.accepted) == (record["drafted"], record["accepted"])
    elif release in record["other_versions"]:
        assert record["other_versions"][release] == "refused as unsupported"
        assert (result.verdict, report.exit_code) == ("refused", 3)
    else:
        pytest.skip(f"nothing is recorded for transformers {release}")


@pytest.mark.long
@pytest.mark.parametrize("name", RECORDS)
def test_screening_misses_none_of_them(name, python, tmp_path):
    record = RECORDS[name]
    report = specparity.run(**run_arguments(record, tmp_path), python=python, screen=True)
    present = report.setup["engine_version"] in record["transformers"]
    assert [finding.kind for finding in report.findings] == [record["kind"]] * present
