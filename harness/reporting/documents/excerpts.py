"""A finding as plain text, in the terminal's layout, for the formats that have no markup of their own."""

from specparity.backends import Choice, Generation
from specparity.cases.case import Case
from specparity.judging.families import describe_family
from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.reporting.comparison import labelled, render_result
from specparity.reporting.documents.overview import Found, Json
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Result


def excerpt(found: Found, result: Json | None = None) -> str:
    """Of one of its results, by default the smallest. The way back is left to the caller."""
    finding = found.finding
    if not found.results:
        return str(finding["message"])
    result = result or found.results[0]
    own_case = finding["case"] and result is found.results[0]
    rows = [render_result(_result(result, Case.from_dict(finding["case"]) if own_case else None))]
    rows += [labelled("clue", one_line(clue)) for clue in finding.get("clues", ())]
    if finding.get("family"):
        rows.append(labelled("likely", one_line(describe_family(finding["family"]))))
    if finding.get("needs"):
        rows.append(labelled("needs", "; ".join(finding["needs"])))
    return "\n".join(line.removeprefix("  ") for row in rows for line in row.plain.split("\n"))


def _result(result: Json, case: Case | None) -> Result:
    return Result(
        case=case,
        spec=result["spec"],
        verdict=Verdict(result["verdict"]),
        outcome=Outcome(result["outcome"]),
        message=result["message"],
        symptoms=tuple(map(Symptom, result["symptoms"])),
        first_divergence=result["first_divergence"],
        first_wrong=result["first_wrong"],
        regret=result["regret"],
        top_choices=tuple(
            Choice(token_id=choice["token_id"], piece=choice["text"], logprob=choice["logprob"])
            for choice in result["top_choices"]
        ),
        plain=_generation(result["plain"]),
        speculative=_generation(result["speculative"]),
        log=result["log"] or "",
    )


def _generation(side: Json) -> Generation:
    token_ids, pieces = side["token_ids"], side.get("pieces")
    return Generation(
        token_ids=None if token_ids is None else tuple(token_ids),
        text=side["text"],
        pieces=None if pieces is None else tuple(pieces),
    )
