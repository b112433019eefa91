"""What a repro.py can check. A script gets one `observe` function and one `check` function of these."""

from collections.abc import Callable
from typing import Any

from specparity.backends.standalone import FILLED_IN, WAVES, Json, give_up

regrets = decode = counters = FILLED_IN
ALONE = INDEX = CAUSE = ERROR = DIES = TOLERANCE = SEEN = FLOOR = DEAD_RATE = FILLED_IN
VOCABULARY_SIZE = MAX_TOKENS = MIN_TOKENS = FULL_LENGTH = STOP = STOP_IDS = KNOWS_EOS = FILLED_IN


def observe_output(engine: Any, send_all: Callable[[], Json], to_score: list[Json]) -> Json:
    return send_all()


def observe_text(engine: Any, send_all: Callable[[], Json], to_score: list[Json]) -> Json:
    output = send_all()
    if (ids := output.get("ids")) is not None:
        output |= {"decoded": decode(engine, ids), "before_last": decode(engine, ids[MIN_TOKENS:-1])}
    return output


def observe_regrets(engine: Any, send_all: Callable[[], Json], to_score: list[Json]) -> Json:
    output = send_all()
    others = [other["ids"] for other in to_score if other["ids"] != output.get("ids")]
    return output | {"regrets": {str(ids): regrets(engine, WAVES[-1][INDEX], ids) for ids in others}}


def observe_counts(engine: Any, send_all: Callable[[], Json], to_score: list[Json]) -> Json:
    before = list(counters(engine))
    send_all()
    return {"counts": [after - earlier for after, earlier in zip(counters(engine), before, strict=True)]}


def require_output(speculative: Json) -> None:
    if "failure" in speculative:
        give_up(f"The speculative side {speculative['failure']}, which is not the recorded fault.")


def check_crash(plain: Json, speculative: Json) -> str | None:
    failure, log = speculative.get("failure"), speculative.get("log", "")
    if failure == "dies" if DIES else failure in ("raises", "dies") and ERROR in log:
        return "Only the speculative side crashes."
    require_output(speculative)
    return None


def check_refused(plain: Json, speculative: Json) -> str | None:
    if speculative.get("failure") == "raises" and ERROR in speculative["log"]:
        return "Only the speculative side refuses the request."
    require_output(speculative)
    if len(speculative["ids"] or ()) < len(plain["ids"] or ()):
        give_up("The request is served, but its output is shorter than the plain one.")
    return None


def check_hang(plain: Json, speculative: Json) -> str | None:
    if speculative.get("failure") == "hangs":
        return "Only the speculative side hangs."
    require_output(speculative)
    return None


def check_acceptance(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    drafted, accepted = speculative["counts"]
    if not drafted:
        give_up("Nothing was drafted.")
    if accepted / drafted < FLOOR if FLOOR else accepted / drafted <= DEAD_RATE:
        return f"Only {accepted:.0f} of {drafted:.0f} drafted tokens were accepted."
    if not FLOOR and accepted / drafted < 0.1:
        give_up("More drafts are accepted than before, but still very few.")
    return None


def check_vocabulary(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    valid = all(0 <= token < VOCABULARY_SIZE for token in speculative["ids"])
    return None if valid else "An id is outside the vocabulary."


def check_near_tie(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    same = speculative["ids"] == plain["ids"]
    return None if same else "The tokens differ. Rounding may explain it, but this run was strict."


def check_wrong_token(plain: Json, speculative: Json) -> str | None:
    """Rounding can flip a near-tie, so different tokens are judged by the plain engine's scores."""
    require_output(speculative)
    if (ids := speculative["ids"]) == plain.get("ids"):
        return None
    scored = plain["regrets"][str(ids)]
    for position, regret in enumerate(scored):
        if regret != regret:
            give_up("The plain engine's scores are NaN.")
        if regret > TOLERANCE:
            return f"Token {position} scores {regret:.3g} nats below the plain engine's best."
    count = min(len(scored), len(ids), len(plain.get("ids") or ()))
    if len(scored) < max(len(ids) - 1, 1) if ALONE else ids[:count] == plain["ids"][:count]:
        give_up("The tokens that may be wrong could not be scored.")
    return None


def overruns(output: Json) -> bool:
    ids = output["ids"] or []
    if CAUSE == "max_tokens":
        return bool((len(ids) or output.get("usage") or 0) > MAX_TOKENS)
    if CAUSE == "stop_string":
        return any(stop in output.get("before_last", output["text"][:-1]) for stop in STOP)
    return any(token in STOP_IDS for token in ids[MIN_TOKENS:-1])


def check_overrun(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    ids, plain_ids = speculative["ids"] or [], plain.get("ids") or []
    goes_on = not ALONE and len(ids) > len(plain_ids) and ids[: len(plain_ids)] == plain_ids
    if goes_on or (overruns(speculative) and (ALONE or not overruns(plain))):
        return "The speculative output runs past where it must end."
    if CAUSE == "stop_string" and not ALONE and ids != plain_ids and "decoded" not in speculative:
        give_up("The outputs diverge, and the tokens cannot be decoded to look for the stop.")
    return None


def check_truncated(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    ids, plain_ids = speculative["ids"], plain.get("ids")
    if ids == plain_ids or len(ids) >= FULL_LENGTH:
        return None
    if plain_ids and ids == plain_ids[: len(ids)]:
        return "The speculative output ends where the plain one goes on."
    if KNOWS_EOS and ("decoded" in speculative or not STOP):
        at_id = len(ids) > MIN_TOKENS and ids[-1] in STOP_IDS
        at_stop = at_id or any(stop in speculative["decoded"] for stop in STOP)
        return None if at_stop else "The speculative output ends early, at no stop."
    if speculative["finish"] != "length" and ids != SEEN:
        give_up("The output ends early, perhaps at a stop of its own.")
    return "The speculative output ends early, as it did before."


def mismatch(expected: Json, actual: Json) -> str | None:
    for key in ("text", "finish", "usage", "ids"):
        if None not in (expected.get(key), actual.get(key)) and expected[key] != actual[key]:
            return f"{key}: {actual[key]!a} in place of {expected[key]!a}"
    return None


def check_stream(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    if not mismatch(plain, plain.get("streamed", {})):
        return mismatch(speculative, speculative.get("streamed", {}))
    if mismatch(plain, speculative):
        give_up("The replies differ, and the plain stream is not its whole reply either.")
    return mismatch(plain["streamed"], speculative.get("streamed", {}))


def contradiction(output: Json) -> str | None:
    if CAUSE == "usage":
        return mismatch({"usage": len(output["ids"])}, output) if output["ids"] else None
    if CAUSE == "text":
        spelt = iter(output["decoded" if "decoded" in output else "text"])
        return (
            None
            if all(c in spelt for c in output["text"] if "!" <= c <= "~")
            else "text that no token spells"
        )
    return f"finish: {output['finish']}" if output["finish"] in ("abort", "error") else None


def check_bad_response(plain: Json, speculative: Json) -> str | None:
    require_output(speculative)
    if ALONE:
        return contradiction(speculative)
    if (plain["ids"] or plain["text"]) == (speculative["ids"] or speculative["text"]):
        return mismatch(plain if plain["ids"] else {"finish": plain["finish"]}, speculative)
    if contradiction(plain) or not contradiction(speculative):
        give_up("The tokens differ, so the replies cannot be compared.")
    return contradiction(speculative)


def check_differs(plain: Json, speculative: Json) -> str | None:
    """With no scores to tell a fault from rounding, only the output that was seen before counts."""
    require_output(speculative)
    output = speculative["ids"] or speculative["text"]
    if output == (plain.get("ids") or plain.get("text")):
        return None
    if output != SEEN:
        give_up("The outputs differ in a new way.")
    return "The speculative output is the faulty one that was seen before."
