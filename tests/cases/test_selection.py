import pytest

from specparity import UsageError
from specparity.cases import suites
from specparity.cases.selection import select, select_cases
from specparity.options import RUN_OPTIONS
from support.commands import write_cases


def ids(*arguments):
    return [item.case.id for item in select_cases(*arguments)]


def test_the_default_suite_runs_only_when_nothing_is_named(tmp_path):
    file = write_cases(tmp_path / "mine.jsonl", {"id": "a", "prompt": "x"})
    assert select((), ()) == select(["standard"], ())
    assert ids((), ()) == ids(["smoke"], ())
    assert ids((), [file]) == ["a"]
    assert ids(["smoke", "smoke"], [file]) == [*ids((), ()), "a"]
    assert ids(["all"], [file], ["a", "lists/table"]) == ["lists/table", "a"]


def test_a_suite_that_is_named_beside_standard_is_not_cut():
    selection = select(["standard", "boundaries"], ())
    assert set(selection.fitted) - set(selection.brief) == {"boundaries"}
    assert select((), (), ["smoke/list"]).fitted == []


def test_files_may_share_ids(tmp_path):
    files = [write_cases(tmp_path / name, {"id": "a", "prompt": "x"}) for name in ("one.jsonl", "two.jsonl")]
    assert ids((), files) == ["a", f"{files[1]}:a"]


@pytest.mark.parametrize("name", suites.suite_names())
def test_every_suite_loads_and_is_named_in_the_help(name):
    assert name in suites.FITTED or len(suites.load_suite(name)) >= 5
    assert name in next(option.help for option in RUN_OPTIONS if option.flag == "--suite")


def test_a_chat_case_becomes_a_transcript_for_a_base_model():
    (case,) = (case for case in suites.load_suite("chat") if case.id == "chat/short-answer")
    assert suites.without_chat(case).prompt == "User: What is the capital of France?\nAssistant:"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["smok"], ()), "Did you mean 'smoke'"),
        (((), (), ["smoke/cod"]), "Did you mean 'smoke/code'"),
        (((), [{"id": "a", "prompt": "x"}, {"id": "a", "prompt": "y"}]), "the id is taken"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UsageError, match=message):
        select_cases(*arguments)
