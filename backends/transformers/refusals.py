"""Tells transformers declining a request from transformers breaking on it, and how badly."""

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
_OF_A_DEVICE = re.compile(
    r"\b(CUDA|HIP|XPU|NPU|MPS) (\w+ )?(error|out of memory)|CUBLAS_|CUDNN_|NCCL|device-side"
)


def ruins_the_process(error: Exception) -> bool:
    """After a failed kernel every later call to the device fails, and memory that ran out may stay taken."""
    import torch

    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or _OF_A_DEVICE.search(str(error)):
        return True
    try:
        for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            # Kernels run behind the host, so their error may not be the one that was raised.
            torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def is_refusal(error: Exception) -> bool:
    """A refusal is raised on purpose, by transformers itself, in words that decline."""
    origin = traceback.extract_tb(error.__traceback__)[-1]
    on_purpose = (origin.line or "").startswith("raise") and "transformers" in Path(origin.filename).parts
    declines = isinstance(error, NotImplementedError) or bool(_DECLINES.search(str(error)))
    return on_purpose and declines and isinstance(error, ValueError | RuntimeError)
