"""Reads case files."""

from specparity.cases.files.loading import load_cases, read_case_file

__all__ = ["load_cases", "read_case_file"]
