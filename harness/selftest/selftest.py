"""`specparity selftest`: every planted fault, the controls and the clean runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from specparity.backends.reference.faults.catalogue import FAULTS, find_fault
from specparity.backends.reference.faults.fault import Fault
from specparity.cases.tiny.store import is_tiny
from specparity.config import RunConfig, config_from_options
from specparity.judging.noise import is_precise
from specparity.runner.progress import Progress
from specparity.selftest import clean
from specparity.selftest.planting import plant
from specparity.selftest.summary import Summary
from specparity.selftest.workload_runner import WorkloadRunner
from specparity.specs import parse_spec

REFERENCE = "reference"
#: In place of a fault's name: the clean runs.
NO_FAULT = "none"
_MODEL = "tiny:llama"
_MAX_TOKENS = 32
# n-gram drafts cost nothing, but a tiny model's random text seldom repeats.
_SPECS = ("ngram", "draft:error_rate=0.3")


class SelfTest:
    def __init__(self, values: Mapping[str, Any], progress: Progress) -> None:
        """`values` holds the text of ENGINE_OPTIONS, `max_tokens` and `fault`."""
        serves = any(values[name] for name in ("plain_url", "spec_url", "launch"))
        defaults = {} if serves else {"backend": REFERENCE, "model": _MODEL}
        chosen = {
            name: values.get(name) or value for name, value in {**defaults, "max_tokens": _MAX_TOKENS}.items()
        }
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
            with WorkloadRunner(config, self._progress) as runner:
                self._use(runner, list(config.specs), self._faults)
        self.summary.finished = True
        return self.summary

    def _use(self, runner: WorkloadRunner, labels: Sequence[str], faults: Sequence[Fault]) -> None:
        self.summary.dtype = runner.dtype
        if self._runs_clean and self._on_reference:
            self.summary.clean += clean.on_reference(runner, labels, self._progress)
        for number, fault in enumerate(faults, start=1):
            missed = sum(not planted.caught_as for planted in self.summary.planted)
            self._progress.doing(f"[{number}/{len(faults)}, {missed} missed] Planting {fault.name}")
            if fault.family is None:
                self.summary.clean += clean.with_control(runner, fault, labels[:1])
            else:
                self.summary.planted.append(
                    plant(runner, fault, labels, low_precision=not is_precise(runner.dtype))
                )

    def _reference_config(self) -> RunConfig:
        """Another engine's options and specs would mean nothing to it."""
        config = self._config
        if not self._on_reference:
            setup = replace(config.setup, backend=REFERENCE, options={}, plain_url=None, spec_url=None)
            config = replace(config, setup=replace(setup, serve_arguments=None), specs_chosen=False)
        labels = _SPECS[::-1] if is_tiny(config.setup.model) else _SPECS
        return config if config.specs_chosen else replace(config, specs={x: parse_spec(x) for x in labels})
