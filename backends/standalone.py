"""What the stand-alone modules share. A bundle's repro.py is made of them; repro.py here says how."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

Json = dict[str, Any]
#: Logprobs by token id.
Logprobs = Mapping[int, float]
#: A statement that assigns this is left out of a script, which has the value from its writer.
FILLED_IN: Any = None
WAVES: list[list[Json]] = FILLED_IN
# On NVIDIA's GPUs, Triton and cuDNN round float32 to 10 bits unless told, far beyond its noise limit.
NO_TF32 = {"TRITON_F32_DEFAULT": "ieee", "NVIDIA_TF32_OVERRIDE": "0"}


def give_up(reason: str) -> NoReturn:
    print(f"CANNOT TELL: {reason} `specparity replay` on this folder says more.", flush=True)
    sys.exit(2)


def forbid_tf32() -> None:
    os.environ.update(NO_TF32 | os.environ)


def through_first_other(own: Sequence[int], ids: Sequence[int]) -> int:
    """How many of `ids` a decoding that gave `own` has scores for."""
    others = (count for count, (left, right) in enumerate(zip(own, ids, strict=False), 1) if left != right)
    return next(others, min(len(own), len(ids)))


def regrets_of(ids: Sequence[int], decoded: Sequence[Logprobs], forced: Sequence[Logprobs]) -> list[float]:
    """By the decoding loop as far as it went, and from there by one pass over the prompt and `ids`."""
    rows = zip([*decoded, *forced[len(decoded) :]], ids, strict=False)
    return [max(row.values()) - row.get(token, min(row.values())) for row, token in rows]


def length_at_stop(ids: Sequence[int], stops: Collection[int], least: int = 0) -> int | None:
    """Where to cut an output, for an engine that cannot be told to stop at an id."""
    return next((count for count, token in enumerate(ids, 1) if token in stops and count > least), None)
