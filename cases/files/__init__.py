"""Reads case files."""

from specparity.cases.files.loading import load_cases

__all__ = ["load_cases"]
