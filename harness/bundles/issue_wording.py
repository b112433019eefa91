"""What a finding is called in an engine's issue tracker, where nobody knows our words."""

from typing import NamedTuple

from specparity.backends import ModelInfo, Spec
from specparity.backends.snippets import Project
from specparity.bundles.snippet_checks import ERROR_WORDS
from specparity.cases.case import Case
from specparity.reporting.report import Finding

_SAME_TOKENS = "Greedy decoding gives the same tokens with and without speculation."
_SAME_END = "The output ends at the same token with and without speculation."
_SAME_REPLY = "The response is the same with and without speculation."
_SERVED = "The request completes, as it does without speculation."
_SAME_ODDS = "Samples follow the same distribution with and without speculation."


class Wording(NamedTuple):
    #: Follows the method's name.
    does: str
    expected: str
    #: The request's setting that it names already.
    names: str = ""


# By kind, or by kind and cause.
_WORDINGS = {
    "wrong_token": Wording("changes the greedy output", _SAME_TOKENS),
    "wrong_token/vocabulary": Wording("returns a token id outside the vocabulary", _SAME_TOKENS),
    "near_tie": Wording("changes the greedy output where two tokens are nearly tied", _SAME_TOKENS),
    "small_regrets": Wording("often picks a token just below the most likely one", _SAME_TOKENS),
    "sampling": Wording("changes the distribution of sampled tokens", _SAME_ODDS),
    "wrong_token/cannot be drawn": Wording(
        "samples tokens that the sampling parameters rule out", _SAME_ODDS
    ),
    "overrun": Wording("keeps generating past the end of the output", _SAME_END),
    "overrun/max_tokens": Wording("returns more tokens than the requested maximum", _SAME_END),
    "overrun/stop_string": Wording("keeps generating past a stop string", _SAME_END, "stop strings"),
    "overrun/stop_id": Wording("keeps generating past a stop token", _SAME_END, "stop tokens"),
    "truncated": Wording("ends the output early", _SAME_END),
    "logprob_drift": Wording("changes the logprobs", "The logprobs agree up to rounding."),
    "bad_response": Wording("changes the text of the response", _SAME_REPLY),
    "bad_response/streamed": Wording("changes the streamed response", _SAME_REPLY),
    "bad_response/usage": Wording("reports a wrong token count", _SAME_REPLY),
    "bad_response/finish reason": Wording("reports a wrong finish reason", _SAME_REPLY),
    "bad_response/choices": Wording("returns a wrong number of choices", "There are `n` choices."),
    "bad_response/logprobs": Wording("loses logprobs", "Each token has its logprobs."),
    "bad_response/schema": Wording("breaks the requested JSON schema", "The output follows the schema."),
    "crash": Wording("crashes", _SERVED),
    "hang": Wording("hangs", _SERVED),
    "refused": Wording("rejects a valid request", _SERVED),
    "acceptance": Wording("accepts too few draft tokens", "A fair share of the draft tokens is accepted."),
}
_UNKNOWN = Wording("changes the output", _SAME_REPLY)


def wording_of(finding: Finding) -> Wording:
    cause = finding.results[0]._cause if finding.results else ""
    keys = (f"{finding.kind}/{cause}", f"{finding.kind}/{cause.partition(' ')[0]}", finding.kind)
    wording = next((_WORDINGS[key] for key in keys if key in _WORDINGS), _UNKNOWN)
    if finding.kind == "crash" and (error := ERROR_WORDS.search(finding.message)):
        return wording._replace(does=f"raises {error[1]}")
    is_sampled = finding.case and finding.case.temperature
    return _WORDINGS["sampling"] if is_sampled and wording is _WORDINGS["wrong_token"] else wording


def headline(finding: Finding, project: Project, spec: Spec, model: ModelInfo) -> str:
    """One sentence with no full stop. Of the user's text it has only words that are plain identifiers."""
    method, wording = spec.method if _is_word(spec.method) else None, wording_of(finding)
    subject = project.methods.get(method or "") or " ".join(
        filter(None, ["speculative decoding", method and f"({method})"])
    )
    settings = [name for name in _settings(finding.case) if name != wording.names]
    settings += [f"`{name}`" for name in spec.options if _is_word(name) and name != "error_rate"]
    settings += (
        [f"{model.rope_type} RoPE"] if _is_word(model.rope_type) and model.rope_type != "default" else []
    )
    # With more, most of them are beside the point.
    condition = f" with {' and '.join(settings)}" if 0 < len(settings) <= 2 else ""
    place = (
        f" on `{model.architecture}`"
        if _is_word(model.architecture) and model.architecture != "llama"
        else ""
    )
    return f"{subject[0].upper()}{subject[1:]} {wording.does}{place}{condition}"


def _settings(case: Case | None) -> list[str]:
    if case is None:
        return []
    keys = [key for key in ("min_tokens", "top_k", "top_p", "min_p") if getattr(case, key)]
    named = [f"`{key}`" for key in (*filter(_is_word, case.options), *keys)]
    stops = {"stop strings": case.stop, "stop tokens": case.stop_token_ids}
    return named + [words for words, given in stops.items() if given]


def _is_word(text: str | None) -> bool:
    return bool(text and text.isascii() and text.replace("-", "_").isidentifier())
