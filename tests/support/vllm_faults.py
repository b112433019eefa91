"""Cases on which the faults of planted_vllm/ fire, for SmolLM2 with n-gram drafts."""

import json
from pathlib import Path

from specparity.backends import Generation
from specparity.diffing.tokenizer import SavedTokenizer
from specparity.options import DEFAULT_MODEL

_SENTENCE = (
    "The night train leaves at nine and reaches the coast long before the fishing boats come in to port."
)
PROMPTS = {
    "wrong_accept": "Counting up: 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,",
    "zero_bonus": f"{_SENTENCE}\n{_SENTENCE}\nThe",
    "dropped_token": f"{_SENTENCE}\n{_SENTENCE}\n{_SENTENCE}\nThe",
    "crash": "a b c d a b c d a b c d a b c d a",
}
SYMPTOMS = {"wrong_accept": "numbering_drift", "zero_bonus": "zero_token", "dropped_token": "dropped_tokens"}
OPTIONS = {"worker_extension_cls": "planted_faults.Extension"}


class PlantedFaults:
    def __init__(self, folder):
        tokenise = SavedTokenizer(DEFAULT_MODEL).complete
        self._lengths = {
            fault: len(tokenise(Generation(text=text)).token_ids) for fault, text in PROMPTS.items()
        }
        self._log = folder / "fired.log"
        self.env = {
            "PYTHONPATH": str(Path(__file__).with_name("planted_vllm")),
            "PLANTED_FAULTS": json.dumps({length: fault for fault, length in self._lengths.items()}),
            "PLANTED_LOG": str(self._log),
        }

    def position(self, fault):
        """Where the engine itself says that the fault fired."""
        return int(dict(map(str.split, self._log.read_text().splitlines()))[str(self._lengths[fault])])


def case(fault, **fields):
    return {"id": fault, "prompt": PROMPTS[fault], "max_tokens": 24, **fields}
