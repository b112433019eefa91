"""The verdict on two saved outputs. With no engine to ask, any difference is a finding."""

import os
import unicodedata
from dataclasses import replace

from specparity.backends import Generation, UsageError, Vocabulary
from specparity.diffing.saved_output import read_saved, unknown_shape
from specparity.judging.divergence import first_divergence
from specparity.judging.pairs import Judgement
from specparity.judging.responses import judge_same_tokens
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.reporting.assembly import make_finding, make_result
from specparity.reporting.report import Report
from specparity.reporting.wording import counted

_Path = str | os.PathLike[str]
_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")


def diff_files(
    plain: _Path,
    speculative: _Path,
    tokenizer: str | None,
    *,
    as_text: bool = False,
    field: str | None = None,
) -> Report:
    left, right = files = [
        read_saved(path, bare_ids=tokenizer is not None, as_text=as_text, field=field)
        for path in (plain, speculative)
    ]
    # A model's own JSON is text. Two files that were saved as data more likely differ in an id or a time.
    saved_as_data = all(file.shape and file.name.lower().endswith(_DATA_SUFFIXES) for file in files)
    if saved_as_data and left.outputs != right.outputs:
        raise UsageError(f"{left.name}: {unknown_shape(str(left.shape))}")
    if not as_text and left.outputs == right.outputs == (Generation(text=""),):
        raise UsageError("Both outputs are empty, so there is nothing to compare. Did the requests succeed?")
    if len(left.outputs) != len(right.outputs):
        raise UsageError(
            f"{left.name} holds {counted(len(left.outputs), 'output')} and {right.name} holds "
            f"{len(right.outputs)}. Send the same prompts, with the same n, to both sides."
        )
    pairs = [_without_saving_artefacts(*pair) for pair in zip(left.outputs, right.outputs, strict=True)]
    return replace(_report(pairs, tokenizer), notes=tuple(file.describe() for file in files))


def diff_outputs(plain: Generation, speculative: Generation, tokenizer: str | None) -> Report:
    return _report([(plain, speculative)], tokenizer)


def _report(pairs: list[tuple[Generation, Generation]], tokenizer: str | None) -> Report:
    vocabulary = None
    if tokenizer is not None:
        from specparity.diffing.tokenizer import SavedTokenizer

        loaded = SavedTokenizer(tokenizer)
        vocabulary, pairs = loaded.vocabulary, [_on_equal_terms(*pair) for pair in pairs]
        pairs = [(loaded.complete(plain), loaded.complete(speculative)) for plain, speculative in pairs]
    results = []
    for number, (plain, speculative) in enumerate(pairs, 1):
        judgement = _judge(plain, speculative, vocabulary)
        if len(pairs) > 1:
            message = f"Output {number} of {len(pairs)}. {judgement.message}".strip()
            judgement = replace(judgement, message=message)
        results.append(make_result(None, None, plain, speculative, judgement))
    results.sort(key=lambda result: result.outcome is not Outcome.FAIL)
    findings = tuple(make_finding([result], None) for result in results if result.outcome is Outcome.FAIL)
    return Report(outcome=results[0].outcome, results=tuple(results), findings=findings)


def _on_equal_terms(plain: Generation, speculative: Generation) -> tuple[Generation, Generation]:
    """A text need not tokenise into the ids that wrote it, so if one side has only text, both do."""
    if None in (plain.token_ids, speculative.token_ids) and None not in (plain.text, speculative.text):
        return replace(plain, token_ids=None), replace(speculative, token_ids=None)
    return plain, speculative


def _without_saving_artefacts(plain: Generation, speculative: Generation) -> tuple[Generation, Generation]:
    """Line endings and the newline that `echo` adds must not hide a real difference behind them."""
    if plain.text is None or speculative.text is None or plain.token_ids or speculative.token_ids:
        return plain, speculative
    left, right = plain.text, speculative.text
    if ("\r\n" in left) != ("\r\n" in right):
        left, right = left.replace("\r\n", "\n"), right.replace("\r\n", "\n")
    bare = left.removesuffix("\n").removesuffix("\r"), right.removesuffix("\n").removesuffix("\r")
    if _is_prefix(*bare) and not _is_prefix(left, right):
        left, right = bare
    if left == right:
        return plain, speculative
    return replace(plain, text=left), replace(speculative, text=right)


def _is_prefix(left: str, right: str) -> bool:
    return left.startswith(right) or right.startswith(left)


def _judge(plain: Generation, speculative: Generation, vocabulary: Vocabulary | None) -> Judgement:
    left: tuple[int, ...] | str
    right: tuple[int, ...] | str
    if plain.token_ids is not None and speculative.token_ids is not None:
        left, right, unit = plain.token_ids, speculative.token_ids, "token"
    elif plain.text is not None and speculative.text is not None:
        left, right, unit = plain.text, speculative.text, "character"
    else:
        raise UsageError(
            "One output is token ids and the other is text. Give --tokenizer NAME to compare them, or "
            "--as-text if the model wrote those numbers."
        )

    index = first_divergence(left, right)
    if index is None:
        return judge_same_tokens(plain, speculative)
    symptoms = find_symptoms(plain, speculative, vocabulary)
    verdict, message = Verdict.DIFFERS, f"The outputs diverge at {unit} {index}."
    if _same_but_for_line_ends(plain.text, speculative.text):
        symptoms = (Symptom.OTHER,)
        message += " They differ only in line endings, which saving the files may have changed."
    elif index == len(left):
        verdict = Verdict.OVERRUN
        message = f"The plain output ends at {unit} {index}, and the speculative one goes on."
    elif index == len(right):
        verdict = Verdict.TRUNCATED
        message = f"The speculative output ends at {unit} {index}, and the plain one goes on."
    else:
        message += " Rounding can cause that too; `specparity run` tells it from a bug."
    if unit == "character" and _same_but_for_editing(str(left), str(right)):
        message += " Only final spaces or Unicode forms differ, which an editor or a paste may have changed."
    return Judgement(
        verdict=verdict, outcome=Outcome.FAIL, message=message, symptoms=symptoms, first_divergence=index
    )


def _same_but_for_editing(left: str, right: str) -> bool:
    same = unicodedata.normalize("NFKC", left).rstrip() == unicodedata.normalize("NFKC", right).rstrip()
    return same and not _same_but_for_line_ends(left, right)


def _same_but_for_line_ends(left: str | None, right: str | None) -> bool:
    if left is None or right is None or left == right:
        return False
    return left.replace("\r\n", "\n").removesuffix("\n") == right.replace("\r\n", "\n").removesuffix("\n")
