"""Differential testing for speculative decoding.

The names below, and those of `specparity.backends`, are public. Each loads on first use, since every
pytest run in an environment that has us installed imports this module.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from specparity.api import diff, fuzz, parsers, run, shrink
    from specparity.backends import UsageError
    from specparity.cases.case import Case
    from specparity.judging.verdicts import Outcome, Symptom, Verdict
    from specparity.reporting.report import Finding, Report, Result

__all__ = [
    "Case",
    "Finding",
    "Outcome",
    "Report",
    "Result",
    "Symptom",
    "UsageError",
    "Verdict",
    "diff",
    "fuzz",
    "parsers",
    "run",
    "shrink",
]

_HOMES = {
    "api": ("diff", "fuzz", "parsers", "run", "shrink"),
    "backends": ("UsageError",),
    "cases.case": ("Case",),
    "judging.verdicts": ("Outcome", "Symptom", "Verdict"),
    "reporting.report": ("Finding", "Report", "Result"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
