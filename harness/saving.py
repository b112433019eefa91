"""Puts a report on disk: a bundle for each finding, and the report's own files."""

import os
from dataclasses import replace
from pathlib import Path

from specparity.backends import UsageError
from specparity.bundles.writing import write_bundles
from specparity.files import cache_folder
from specparity.reporting.report import Report
from specparity.reporting.streaming import lazy_document


def make_folder(name: str | os.PathLike[str] | None) -> Path | None:
    """Before the run, so that minutes of work do not end with nowhere to go."""
    if name is None:
        return None
    folder = Path(name).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--out {name}: {error.strerror}. Give a folder that can be written.") from error
    if not os.access(folder, os.W_OK):
        raise UsageError(f"--out {name}: permission denied. Give a folder that can be written.")
    return folder


def with_bundles(report: Report, out: Path | None) -> Report:
    """Without `out` they go beside the cache."""
    bundled = write_bundles(report, out / "bundles" if out else cache_folder("bundles"))
    if report.search:
        return bundled
    # A run's own command is the better way back: it asks nothing, and takes further options.
    pairs = zip(bundled.findings, report.findings, strict=True)
    return replace(bundled, findings=tuple(replace(new, command=old.command) for new, old in pairs))


def write_reports(report: Report, out: Path | None) -> None:
    if out is not None:
        # It brings the templates, which most runs do without.
        from specparity.reporting.documents import write_documents

        write_documents(lazy_document(report), out)
