import json

import pytest

import specparity
from support.commands import specparity as command


@pytest.fixture
def diff(tmp_path):
    def run(plain, speculative, *options):
        (tmp_path / "a").write_bytes(plain.encode())
        (tmp_path / "b").write_bytes(speculative.encode())
        return command("diff", tmp_path / "a", tmp_path / "b", *options)

    return run


def response(text, token_ids):
    return json.dumps(
        {"choices": [{"index": 0, "text": text, "token_ids": token_ids, "finish_reason": "stop"}]}
    )


@pytest.mark.parametrize(
    ("plain", "speculative", "verdict", "divergence", "symptoms"),
    [
        ("same", "same", "identical", None, []),
        ("1. a\n2. b\n3. c\n4. d", "1. a\n2. b\n4. c\n5. d", "differs", 10, ["numbering_drift"]),
        ("It ends here and now.\n", "It ends here\n", "truncated", 12, ["truncation"]),
        ("Done.", "Done. And more", "overrun", 5, ["overrun"]),
        ("a\nb c\n", "a\r\nb <unk> c\r\n", "differs", 4, ["unk_token"]),
        ("a\nb\n", "a\r\nb\r\n", "differs", 1, ["other"]),
        ('{"a": [1], "b": 2}', '{"a":": [1], "b": 2}', "differs", 5, ["repetition"]),
        ("[5, 6, 7, 8]", "[5, 6, 0, 0, 0]", "differs", 2, ["zero_token"]),
        (response("a b", [5, 6]), "[5, 6]", "identical", None, []),
        (response("a b", [5, 6]), response("a c", [5, 6]), "bad_response", None, ["other"]),
        (response("a b", [5, 6]), "a c", "differs", 2, ["other"]),
    ],
)
def test_saved_outputs(diff, plain, speculative, verdict, divergence, symptoms):
    done = diff(plain, speculative, "--json")
    document = json.loads(done.stdout)
    (result,) = document["results"]
    differ = verdict != "identical"
    assert (result["verdict"], result["first_divergence"], result["symptoms"]) == (
        verdict,
        divergence,
        symptoms,
    )
    assert (done.returncode, len(document["findings"])) == (differ, differ)
    assert document["outcome"] == ("fail" if differ else "pass")


@pytest.mark.parametrize(
    "form", ['{{"request_id": {}, "out": [{{"text": "{}"}}]}}', "request_id: {}\nout:\n- text: {}\n"]
)
def test_an_unknown_reply_can_be_read_either_way(diff, form):
    plain, same, other = form.format(1, "a"), form.format(2, "a"), form.format(2, "b")
    assert diff(plain, same).returncode == 2
    assert diff(plain, same, "--as-text").returncode == 1
    assert [diff(plain, text, "--field", "out.0.text").returncode for text in (same, other)] == [0, 1]
    assert "no text or list of token ids at --field out.1" in diff(plain, same, "--field", "out.1").stderr


def test_json_is_the_models_own_unless_it_was_saved_as_data(diff, tmp_path):
    done = diff('{"tree": "larch"}', '{"tree": "birch"}')
    assert (done.returncode, "as text. It looks like JSON" in done.stdout) == (1, True)
    files = [(tmp_path / name).rename(tmp_path / f"{name}.json") for name in "ab"]
    assert command("diff", *files).returncode == 2


@pytest.mark.parametrize("text", ["", "Internal Server Error", "curl: (7) Failed to connect\n"])
def test_two_failed_requests_are_no_pass(diff, text):
    assert diff(text, text).returncode == 2


def test_what_an_editor_may_have_changed_is_named(diff):
    assert "an editor or a paste" in diff("a b", "a\xa0b\n\n").stdout


def test_both_files_need_as_many_outputs(diff):
    assert "holds 2 outputs" in diff("tensor([[1], [2]])", "[1]").stderr


def test_output_stays_text_in_a_terminal(diff):
    done = diff("[bold]a b", "[bold]a \x1b]0;title\x07\r\u202e[/red]")
    assert "[bold]a " in done.stdout
    assert r"[[\x1b]]]0;title\x07\r\u202e[/red]" in done.stdout


def test_ids_against_text_need_a_tokenizer(diff):
    done = diff("[1, 2]", "hello")
    assert (done.returncode, "--tokenizer" in done.stderr) == (2, True)


def test_a_tokenizer_turns_ids_into_text_and_knows_its_special_tokens(diff, tmp_path):
    from specparity.cases.tiny.tokenizer import write_tokenizer

    write_tokenizer(tmp_path)
    done = diff("XYZ", "61 3 63", "--tokenizer", tmp_path, "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["speculative"]["text"], result["plain"]["token_ids"]) == ("X<unk>Z", [61, 62, 63])
    assert (result["first_divergence"], result["symptoms"]) == (1, ["unk_token"])


def test_the_python_api_takes_texts_ids_and_paths(tmp_path):
    (tmp_path / "a").write_text("[1, 2, 3]")
    assert specparity.diff("a", "a").outcome is specparity.Outcome.PASS
    assert specparity.diff(tmp_path / "a", [1, 2]).results[0].verdict is specparity.Verdict.TRUNCATED
    assert "[[c]]" in str(specparity.diff("ab", "ac"))
    with pytest.raises(specparity.UsageError, match="missing"):
        specparity.diff(tmp_path / "missing", "a")
