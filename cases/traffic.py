"""Makes a run's cases of logged requests: a varied sample of them, and a greedy copy of each sampled one."""

import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from itertools import zip_longest

from specparity.cases.case import Case

GREEDY = ":greedy"


def plan_log(
    file: str, cases: Sequence[Case], logged: Collection[str], most: int | None
) -> tuple[list[Case], list[str]]:
    """With notes for the report. `logged` are ids, and the file's other cases stay as they are."""
    requests, notes = [case for case in cases if case.id in logged], []
    left_out: set[str] = set()
    if most is not None and len(requests) > most:
        kinds = _by_kind(requests)
        in_turn = [case for turn in zip_longest(*kinds) for case in turn if case]
        left_out = {case.id for case in in_turn[most:]}
        notes.append(
            f"{file}: {len(left_out):,} of its {len(requests):,} requests were left out, and have not "
            f"passed. The {most:,} that ran cover {min(most, len(kinds)):,} of its {len(kinds):,} kinds, by "
            "options, tools, turns and length. Give --max-requests N or all for more."
        )
    kept, taken = [case for case in cases if case.id not in left_out], {case.id for case in cases}
    copies = [
        replace(
            case, id=case.id + GREEDY, temperature=0.0, top_p=None, top_k=None, min_p=None, seed=None, n=1
        )
        for case in kept
        if case.id in logged and case.temperature and case.id + GREEDY not in taken
    ]
    if copies:
        notes.append(
            f"{file}: one sampled reply proves little, so each sampled request ({len(copies):,}) was also "
            f"checked greedily, as ID{GREEDY}. A request with no temperature samples at 1, as in its API."
        )
    return [*kept, *copies], notes


def _by_kind(cases: Sequence[Case]) -> list[list[Case]]:
    """In an order that is the same in every run. The kinds that bring a new trait come first."""
    kinds: dict[frozenset[Hashable], list[Case]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: zlib.crc32(case.id.encode())):
        kinds[_traits(case)].append(case)
    seen: set[Hashable] = set()
    new, others = list[list[Case]](), list[list[Case]]()
    for traits, kind in kinds.items():
        (others if traits <= seen else new).append(kind)
        seen |= traits
    return new + others


def _traits(case: Case) -> frozenset[Hashable]:
    fields, messages = case.to_dict(), case.messages or ()
    length = len(json.dumps(case.prompt or case.prompt_ids or messages))
    shapes = ("tools", "tool_choice", "response_format", "chat_template_kwargs")
    return frozenset(
        (
            *fields,
            *case.options,
            *((key, zlib.crc32(json.dumps(case.options.get(key)).encode())) for key in shapes),
            *(("role", message["role"], isinstance(message.get("content"), list)) for message in messages),
            ("last", messages[-1]["role"] if messages else None),
            ("length", length.bit_length()),
        )
    )
