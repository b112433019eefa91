"""The reference decoder, with this engine's steps and stops."""

import importlib
import importlib.util
import os
import sys
from dataclasses import replace
from pathlib import Path

# Under a name of its own, since a bundle's script runs where specparity cannot be imported.
_NAME = "stand_in_backends"
if _NAME not in sys.modules:
    _spec = importlib.util.spec_from_file_location(_NAME, Path(__file__).parents[4] / "backends/__init__.py")
    sys.modules[_NAME] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_NAME])


def _part(module, name):
    return getattr(importlib.import_module(f"{_NAME}.{module}"), name)


Request = _part("values", "Request")
Model = _part("reference.model", "Model")
Settings = _part("reference.settings", "Settings")
ModelDrafter = _part("reference.drafters", "ModelDrafter")
NgramDrafter = _part("reference.drafters", "NgramDrafter")
_rarely = _part("reference.faults.fault", "rarely")
_REPLAYED = 3


class _Frontend(_part("reference.frontend", "Frontend")):
    fault = None

    def emit(self, row, block):
        row.logits += [pick.logits for pick in block]
        super().emit(row, block)
        if self.fault == "unk-replay" and len(block) > 1 and not row.finish_reason and _rarely(row, 3):
            stray = [self._model.vocabulary.unk_id, *row.output[-_REPLAYED:]]
            super().emit(row, [replace(block[-1], token=token) for token in stray])
        if self.fault == "dies" and len(block) > 1:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def at_stop_string(self, row, known):
        """The request's stops are lists of ids here."""
        return any(row.output[-len(word) :] == word for word in row.request.stop)


class Decoder(_part("reference.decoder", "Decoder")):
    def __init__(self, model, drafter, settings):
        super().__init__(model, drafter, settings)
        self.frontend = _Frontend(model)
        fault = self.frontend.fault = os.environ.get("STAND_IN_FAULT") if drafter else None
        if fault not in (None, "unk-replay", "dies"):
            found = _part("reference.faults.catalogue", "find_fault")(fault)
            self.site = _part("reference.faults.fault", "Site")(found, self)

    def draft_length(self, row):
        """The prefill has no draft, and no draft is cut to fit max_tokens."""
        return max(min(self.k, self.model.context_length - len(row.tokens)), 0) if row.output else 0
