"""Tells transformers declining a request from transformers breaking on it."""

import re
import traceback
from pathlib import Path

_DECLINES = re.compile(
    r"not (yet |currently )?(supported|compatible|implemented)|unsupported|incompatible|is disabled"
    r"|(does not|doesn't|do not|don't|only) support|\brequires\b|has to be|cannot be used"
    r"|use the same tokenizer|are not used by the model|no associated|does not seem to register"
    r"|weights are missing",
    re.IGNORECASE,
)


def is_refusal(error: Exception) -> bool:
    """A refusal is raised on purpose, by transformers itself, in words that decline."""
    origin = traceback.extract_tb(error.__traceback__)[-1]
    on_purpose = (origin.line or "").startswith("raise") and "transformers" in Path(origin.filename).parts
    declines = isinstance(error, NotImplementedError) or bool(_DECLINES.search(str(error)))
    return on_purpose and declines and isinstance(error, ValueError | RuntimeError)
