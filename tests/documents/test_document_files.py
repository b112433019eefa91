import errno
import json
import math
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt

import specparity
from specparity.backends import Counters, UsageError
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.reporting.comparison import prompt_ending
from specparity.reporting.documents.json_schema import json_schema
from specparity.reporting.escaping import markdown_prose, one_line
from support.documents import (
    HOSTILE,
    PLAIN,
    SCHEMA,
    TRIALS,
    gate_document,
    hostile_document,
    junit_outcomes,
    large_document,
    run_document,
    scored,
    validate,
    write,
)

FILES = ["junit.xml", "report.html", "report.json", "report.md"]
WHOLE = "the spec as a whole"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKDOWN = """\
## ❌ specparity: fail

1 finding; 1 identical, 1 wrong_token, 1 refused.

`transformers 1, model ngram, float32, cpu`

| Spec | Verdict | Acceptance | Mean accepted length | Speed-up (95% interval) | Results |
|---|---|---|---|---|---|
| `ngram` | ❌ fail | 50.0% | 2.50 | - | 1 identical, 1 wrong_token, 1 refused |

### Findings

**wrong_token** in `ngram`, 1 case

Token 2 (id 10) scores 2.5 nats below the best; rounding explains 0.001.

```text
prompt       prompt ngram
both begin   b  (1 token)
plain        [[c]]de  (#6)
speculative  [[f]]gh  (#9)
token 2      bf[[g]]h
top logprobs "d" #7 -0.500, "z" #29 -9.000  (plain)
```

```text
rerun ngram
```

### Gaps and notes

- `ngram`: 1 refused: Not with this model.
"""


def written(document, folder, name):
    write(document, folder)
    return (folder / name).read_bytes().decode()


class TestJson:
    def test_the_schema_in_the_package_is_the_one_that_the_types_give(self):
        jsonschema.Draft202012Validator.check_schema(SCHEMA)
        how = "python -m specparity.reporting.documents.json_schema prints the new report.schema.json"
        assert json.loads(json.dumps(json_schema())) == SCHEMA, how

    def test_documents_validate_and_still_do_with_keys_added(self):
        def extended(value):
            if isinstance(value, dict):
                return {key: extended(item) for key, item in value.items()} | {"later": "x"}
            return list(map(extended, value)) if isinstance(value, list) else value

        diff = specparity.diff("a b", "a c").to_dict()
        for document in (run_document(*TRIALS), gate_document(), diff, {"schema": 1, "error": "No."}):
            validate(document)
            validate(extended(document))

    @pytest.mark.parametrize("change", [{"verdict": "fine"}, {"regret": "1"}, {"plain": {"text": "a"}}])
    def test_a_broken_result_does_not_validate(self, change):
        document = run_document("same")
        document["results"][0] |= change
        with pytest.raises(jsonschema.ValidationError):
            validate(document)

    def test_pieces_and_regrets_come_only_where_outputs_diverge(self):
        impossible = {"impossible": scored(PLAIN, [5, 9, 7, 8], [0, math.inf, 0, 0])}
        results = run_document("same", "tie", "wrong", trials=impossible)["results"]
        assert [(result["plain"]["pieces"], result["speculative"]["regrets"]) for result in results] == [
            (None, None),
            (list("bcde"), [0, 0.0005, 0, 0]),
            (list("bcde"), [0, 0.0005, 2.5, 0.5]),
            (list("bcde"), [0, None, 0, 0]),
        ]
        assert [result["tolerance"] for result in results] == [None, 0.001, 0.001, 0.001]

    @pytest.mark.parametrize("text", ["a", "\x7f", "é\x9b😀\u2028", "\ud83d"])
    def test_it_is_printable_ascii_and_an_infinity_is_null(self, text, tmp_path):
        document = run_document("same")
        document["setup"]["settings"] = {text: math.inf, "large": 2**70}
        saved = written(document, tmp_path, "report.json")
        assert json.loads(saved)["setup"]["settings"] == {text: None, "large": 2**70}
        assert (saved.isascii(), saved.strip().isprintable()) == (True, True)


class TestJunit:
    def test_each_outcome_has_its_own_element_and_the_totals_agree(self, tmp_path):
        root = ElementTree.fromstring(written(run_document(*TRIALS), tmp_path, "junit.xml"))
        assert junit_outcomes(tmp_path) == {
            **dict.fromkeys(["same", "tie"], "pass"),
            **dict.fromkeys(["wrong", "overrun", "crash"], "failure"),
            "unscored": "error",
            "refused": "skipped",
        }
        assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["7", "3", "1", "1"]
        assert "rerun: rerun ngram" in root.find(".//failure").text

    @pytest.mark.parametrize(
        "document",
        [
            run_document("same", counters=None),
            run_document("same", counters=Counters(drafted=9, accepted=0)),
            run_document("same", "unscored"),
            run_document("refused"),
            run_document("same", cut_short="Interrupted."),
            run_document(),
            {"schema": 1, "outcome": "inconclusive", "results": [], "findings": []},
            gate_document("inconclusive", "known"),
        ],
    )
    def test_inconclusive_is_an_error(self, document, tmp_path):
        assert document["outcome"] == "inconclusive"
        assert "Inconclusive: " in written(document, tmp_path, "junit.xml")
        assert junit_outcomes(tmp_path)["outcome"] == "error"
        assert "failure" not in junit_outcomes(tmp_path).values()

    def test_a_failed_check_fails_though_every_case_passes(self, tmp_path):
        check = Check(name="acceptance", outcome=Outcome.FAIL, message="The drafter is dead.")
        assert "The drafter is dead." in written(run_document("same", checks=[check]), tmp_path, "junit.xml")
        assert junit_outcomes(tmp_path) == {"same": "pass", "acceptance": "failure"}

    @pytest.mark.parametrize(("status", "reason"), [("known", "baseline"), ("waived", "until 2030-01-01")])
    def test_what_a_gate_allows_is_a_skip(self, status, reason, tmp_path):
        document = gate_document("pass", status, run=run_document("wrong", "unscored"))
        assert reason in written(document, tmp_path, "junit.xml")
        assert junit_outcomes(tmp_path) == {"wrong": "skipped", "unscored": "skipped", WHOLE: "pass"}

    def test_a_pass_cannot_hide_a_failure_of_the_same_name(self, tmp_path):
        document = run_document("wrong", "same")
        document["results"][1]["case"] = "wrong"
        write(document, tmp_path)
        assert junit_outcomes(tmp_path) == {"wrong": "failure", "wrong (2)": "pass"}


class TestMarkdown:
    def test_wording(self, tmp_path):
        assert written(run_document("same", "wrong", "refused"), tmp_path, "report.md") == MARKDOWN

    def test_a_gate_shows_its_baseline(self, tmp_path):
        text = written(gate_document("pass", "waived"), tmp_path, "report.md")
        for part in (
            "50.0% (was 70.0%)",
            "1 waived finding",
            "### Fixed",
            "not checked",
            "waive[1], expired",
        ):
            assert part in text

    @pytest.mark.parametrize("word", ["nightly", "😀` " * 300])
    def test_it_fits_a_comment_and_keeps_the_worst(self, word, tmp_path):
        document = large_document(200, 1, word=word)
        for cell, finding in zip(document["cells"][:-1], document["findings"], strict=False):
            cell["specs"] = [cell["specs"][0] | {"outcome": "pass", "notes": [word]}]
            finding["status"] = "known"
        document |= {key: document[key] * 200 for key in ("fixed", "unchecked", "stale_waivers")}
        text = written(document | {"notes": [word] * 500}, tmp_path, "report.md")
        assert len(text.encode()) < 60_000
        assert all(part in text for part in ("| ❌ fail", "**new wrong_token**", "more in report.html"))

    @pytest.mark.parametrize(
        "text", ["1. one", "- one", "# one", "*a* _b_ ~~c~~", "<b>", "&amp;", "a\\", "---"]
    )
    def test_prose_reads_as_it_was_written(self, text):
        opening, inline, _ = GITHUB.parse(markdown_prose(text))
        assert (opening.tag, "".join(child.content for child in inline.children)) == ("p", text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    write(hostile_document(), folder)
    return folder


class TestHostileText:
    @pytest.mark.parametrize("name", FILES)
    def test_no_file_can_act_on_a_terminal(self, folder, name):
        assert (folder / name).read_bytes().decode().replace("\n", "").isprintable()

    def test_json_loses_nothing(self, folder):
        saved, given = json.loads((folder / "report.json").read_text()), hostile_document()
        assert (saved["results"], saved["gate"]) == (given["results"], given["gate"])

    def test_xml_parses_and_holds_it_as_text(self, folder):
        root = ElementTree.parse(folder / "junit.xml")
        tags = {"testsuites", "testsuite", "testcase", "failure", "error", "skipped"}
        assert {element.tag for element in root.iter()} == tags
        assert junit_outcomes(folder)[one_line(HOSTILE)] == "error"

    def test_markdown_holds_it_as_code(self, folder):
        blocks = GITHUB.parse((folder / "report.md").read_text(encoding="utf-8"))
        spans = [child for block in blocks for child in block.children or ()]
        assert not {"html_block", "html_inline", "link_open", "image"} & {
            item.type for item in blocks + spans
        }
        assert [block.tag for block in blocks if block.type == "heading_open"] == ["h2", *["h3"] * 5]
        assert not set("<@#`|[") & {
            letter for span in spans if span.type == "text" for letter in span.content
        }
        cells = [blocks[at + 1].content for at, block in enumerate(blocks) if block.type == "td_open"]
        assert cells[-4] == "50.0% (was 70.0%)"

    def test_html_gains_no_element(self, folder):
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
        parser.feed((folder / "report.html").read_text(encoding="utf-8"))
        assert (tags.count("script"), tags.count("img"), tags.count("onerror")) == (2, 0, 0)


class TestWriting:
    def test_the_file_is_what_to_dict_gives_and_others_can_read_it(self, tmp_path):
        document = run_document(*TRIALS)
        assert json.loads(written(document, tmp_path, "report.json")) == document
        (tmp_path / "ordinary").touch()
        assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1

    def test_a_folder_that_cannot_be_made_is_a_usage_error(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(UsageError, match=r"Cannot write .*report\.json.*--out"):
            write(run_document("same"), tmp_path / "file" / "out")

    @pytest.mark.parametrize(("full_at", "left"), [("report.json", FILES), ("junit.xml", ["report.json"])])
    def test_a_full_disk_leaves_neither_half_a_file_nor_two_runs(self, full_at, left, tmp_path, monkeypatch):
        write(run_document("same"), tmp_path)
        open_file = Path.open

        def fill(path, mode="r", *arguments, **keywords):
            if full_at in path.name and "w" in mode:
                with open_file(path, mode) as file:
                    file.write("half")
                raise OSError(errno.ENOSPC, "No space left on device")
            return open_file(path, mode, *arguments, **keywords)

        monkeypatch.setattr(Path, "open", fill)
        with pytest.raises(UsageError, match="No space left"):
            write(run_document("wrong"), tmp_path)
        assert sorted(path.name for path in tmp_path.iterdir()) == left
        outcome = json.loads((tmp_path / "report.json").read_text())["outcome"]
        assert outcome == ("pass" if left == FILES else "fail")


@pytest.mark.parametrize(
    ("ids", "shown"),
    [
        ([7], "1 token: #7"),
        ([1, *[5] * 1200, 9, 9], "1,203 tokens: #1 #5x1200 #9 #9"),
        (range(20), "20 tokens: ... #8 #9 #10 #11 #12 #13 #14 #15 #16 #17 #18 #19"),
    ],
)
def test_a_prompt_of_ids_is_shown_by_its_length_and_its_end(ids, shown):
    assert prompt_ending(Case(prompt_ids=list(ids))) == shown
