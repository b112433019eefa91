"""Streams one reply through the engine's parser: a token at a time, and then in STEPS, as speculation does.

It needs no model. It exits 1 while the replies differ, 0 once they agree, and 2 when it cannot tell.
"""

import json
import sys
import traceback
from collections.abc import Callable, Sequence

from specparity.backends.parsing.standalone import ESSENTIAL_PARTS, Steps, Stream, reply_of, wrong_parts
from specparity.backends.standalone import FILLED_IN, Json

REQUEST: Json = FILLED_IN
STEPS: Steps = FILLED_IN
RIGHT: Json = FILLED_IN
PART: str = FILLED_IN
open_stream: Callable[[Json, Sequence[str]], Stream] = FILLED_IN


def check() -> int:
    tokens = [token for step in STEPS for token in step]
    stream = open_stream(REQUEST, tokens)
    plain, speculative = reply_of(stream, [[token] for token in tokens]), reply_of(stream, STEPS)
    print(f"a token at a time: {json.dumps(plain)}\nin STEPS:          {json.dumps(speculative)}")
    wrong_anyway = wrong_parts(RIGHT, plain)
    if {PART, *ESSENTIAL_PARTS}.intersection(wrong_anyway):
        print("CANNOT TELL: the reply is wrong a token at a time too.")
        return 2
    wrong = wrong_parts(RIGHT, speculative, but=wrong_anyway)
    print(f"FAULT: the replies differ in: {', '.join(wrong)}." if wrong else "GONE: the replies agree.")
    return 1 if wrong else 0


def main() -> None:
    try:
        status = check()
    except Exception:
        traceback.print_exc()
        print("CANNOT TELL: the parser does not load. Run this with the Python that has the engine.")
        status = 2
    sys.exit(status)


if __name__ == "__main__":
    main()
