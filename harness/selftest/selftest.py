"""`specparity selftest`: every planted fault, the controls and the clean runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from specparity.backends.reference.faults.catalogue import FAULTS, find_fault
from specparity.cases.tiny.store import is_tiny
from specparity.config import RunConfig, config_from_options
from specparity.runner.progress import Progress
from specparity.selftest import clean
from specparity.selftest.default_runs import DefaultRuns
from specparity.selftest.planting import plant
from specparity.selftest.summary import Summary
from specparity.specs import parse_spec

REFERENCE = "reference"
#: In place of a fault's name: the clean runs.
NO_FAULT = "none"
_MODEL = "tiny:llama"
# n-gram drafts cost nothing, but a tiny model's random text seldom repeats.
_SPECS = ("ngram", "draft:error_rate=0.3")


class SelfTest:
    def __init__(self, values: Mapping[str, Any], progress: Progress) -> None:
        """`values` holds the text of ENGINE_OPTIONS, `max_tokens` and `fault`."""
        serves = any(values[name] for name in ("plain_url", "spec_url", "launch"))
        defaults = {} if serves else {"backend": REFERENCE, "model": _MODEL}
        chosen = {name: values.get(name) or value for name, value in defaults.items()}
        self._config = config_from_options({**values, **chosen})
        self._progress = progress
        self._on_reference = self._config.setup.backend == REFERENCE
        names = list(values["fault"]) or [NO_FAULT, *(() if serves else FAULTS)]
        self._runs_clean = NO_FAULT in names
        self._faults = [find_fault(name) for name in dict.fromkeys(names) if name != NO_FAULT]
        self.summary = Summary(model=self._config.setup.model, dtype=self._config.setup.dtype)

    def finish(self) -> Summary:
        if self._runs_clean and not self._on_reference:
            self.summary.clean += clean.on_engine(self._config, self._progress)
        if self._faults or self._on_reference:
            config = self._reference_config()
            with DefaultRuns(config, self._progress) as runs:
                self._use(runs, list(config.specs))
        self.summary.finished = True
        return self.summary

    def _use(self, runs: DefaultRuns, labels: Sequence[str]) -> None:
        self.summary.dtype = runs.dtype(labels[0])
        for label in labels if self._runs_clean and self._on_reference else ():
            self._progress.doing(f"Running {label} with no fault")
            self.summary.clean.append(clean.of_report(runs.healthy(label), label))
        for number, fault in enumerate(self._faults, start=1):
            missed = sum(not planted.caught_as for planted in self.summary.planted)
            self._progress.doing(f"[{number}/{len(self._faults)}, {missed} missed] Planting {fault.name}")
            if fault.family is None:
                self.summary.clean.append(clean.with_control(runs, fault, labels[0]))
            else:
                self.summary.planted.append(plant(runs, fault, labels))

    def _reference_config(self) -> RunConfig:
        """Another engine's options and specs would mean nothing to it."""
        config = self._config
        if not self._on_reference:
            setup = replace(config.setup, backend=REFERENCE, options={}, plain_url=None, spec_url=None)
            config = replace(config, setup=replace(setup, serve_arguments=None), specs_chosen=False)
        labels = _SPECS[::-1] if is_tiny(config.setup.model) else _SPECS
        return config if config.specs_chosen else replace(config, specs={x: parse_spec(x) for x in labels})
