"""The --out folder. From the moment that it is claimed, its reports are those of this run alone."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import filelock
import msgspec

from specparity.backends import UsageError
from specparity.backends.redaction import Redactor
from specparity.bundles.snippet_runner import SnippetRunner
from specparity.bundles.writing import write_bundles
from specparity.files import cache_folder
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.reporting.schema import ReportDoc

BUNDLES, EARLIER = "bundles", "earlier"
_JSON, _JUNIT = "report.json", "junit.xml"
#: How each of our files begins. One that begins otherwise is the user's.
_OPENINGS = {
    _JSON: rb'\{\s*"schema":\s*\d+,',
    _JUNIT: rb'<\?xml[^>]*>\s*<testsuites name="specparity"',
    "report.md": rb"## \S+ specparity: (pass|fail|inconclusive)\b",
    "report.html": rb"(?s)\s*<!DOCTYPE html>.*<title>specparity: (pass|fail|inconclusive)",
}
_OPENING_BYTES = 2048
_NO_FAILURE = re.compile(r"\d{8}T\d{6}Z-(pass|inconclusive)-\w+")
_Name = str | os.PathLike[str]


class _StoredFinding(msgspec.Struct):
    bundle: str | None = None


class _StoredReport(msgspec.Struct):
    """As much of a report as decides what becomes of it."""

    outcome: Outcome = Outcome.INCONCLUSIVE
    results: list[msgspec.Raw] = []
    findings: list[_StoredFinding] = []


class OutFolder:
    def __init__(
        self, name: _Name, *, inputs: Iterable[_Name] = (), outputs: Iterable[_Name] = (), claim: bool = True
    ) -> None:
        """Claims the folder, or raises UsageError. A worker does not `claim` what its parent has.

        The command reads the `inputs`, which are therefore left alone. Others overwrite the `outputs` anyway.
        """
        self.is_claimed = claim
        self.path = _absolute(name)
        self._name = os.fspath(name)
        self._inputs = [_absolute(path).resolve() for path in inputs]
        self._outputs = [_absolute(path).resolve() for path in outputs]
        self._saved: Outcome | None = None
        self._notes: list[str] = []
        self._lock = filelock.FileLock(self.path / ".specparity.lock")
        try:
            if claim:
                self._claim()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                why = error.strerror or error
                raise UsageError(f"--out {name}: {why}. Give a folder that can be written.") from error
            raise

    def save(self, document: ReportDoc) -> None:
        """Writes the report in every format, or raises UsageError."""
        self._saved = document.outcome
        self._write(document)
        if self._saved is not Outcome.INCONCLUSIVE:
            self._drop_earlier_passes()

    def save_error(self, message: str) -> None:
        """For a command that ends with no verdict. Failures and partial results that it saved stay."""
        if self._saved in (None, Outcome.PASS):
            self._write_note(f"Error: {Redactor().prose(message)}")

    def withdraw(self) -> None:
        """For a command that turns out to have no report: takes back the note that it has not ended."""
        for name, opening in _OPENINGS.items():
            if re.match(opening, _opening(self.path / name)):
                (self.path / name).unlink()

    def close(self) -> None:
        self._lock.release()

    def _claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise OSError("Permission denied")
        here = self.path.resolve()
        if here in self._inputs or here / _JSON in self._inputs:
            raise UsageError(
                f"--out {self._name} holds the report that this command reads, which its own report would "
                "replace. Copy it elsewhere, or give another --out."
            )
        # A file system without locks, or without room for one, is no reason not to run.
        with contextlib.suppress(OSError, NotImplementedError):
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise UsageError(
                    f"Another run is writing to --out {self._name}. Wait for it, or give another --out."
                ) from None
        openings = {name: opening for name in _OPENINGS if (opening := _opening(self.path / name))}
        ours = [name for name, opening in openings.items() if re.match(_OPENINGS[name], opening)]
        self._set_aside(ours)
        for name in openings:
            if name not in ours and here / name not in self._outputs:
                raise UsageError(
                    f"--out {self._name} holds a {name} that specparity did not write, and would overwrite. "
                    "Move it, or give another --out."
                )
        self._write_note("The run has not ended. If it is not running, it was killed.")

    def _set_aside(self, names: list[str]) -> None:
        # CI servers collect every junit.xml under a folder, so an earlier one would count as this run's.
        if _JUNIT in names:
            (self.path / _JUNIT).unlink()
        names = [name for name in names if name != _JUNIT]
        stored = _read_stored(self.path / _JSON) if _JSON in names else _StoredReport()
        if stored.outcome is not Outcome.INCONCLUSIVE or stored.results:
            try:
                self._keep(names, stored)
            except OSError:
                # On a full disk a failure stays where it is, and a pass must not.
                if stored.outcome is Outcome.FAIL:
                    raise
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def _keep(self, names: list[str], stored: _StoredReport) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime((self.path / _JSON).stat().st_mtime))
        (self.path / EARLIER).mkdir(exist_ok=True)
        kept = Path(tempfile.mkdtemp(prefix=f"{stamp}-{stored.outcome}-", dir=self.path / EARLIER))
        shutil.copymode(self.path, kept)
        for name in names:
            (self.path / name).rename(kept / name)
        self._notes.append(f"{kept.relative_to(self.path)} has the report that was here.")
        bundles = {Path(finding.bundle).name for finding in stored.findings if finding.bundle}
        if bundles and stored.outcome is Outcome.FAIL:
            with contextlib.suppress(OSError):
                _copy_bundles(bundles, self.path, kept, names)

    def _drop_earlier_passes(self) -> None:
        for kept in self.path.glob(f"{EARLIER}/*"):
            is_read = any(path.is_relative_to(kept.resolve()) for path in self._inputs)
            if _NO_FAILURE.fullmatch(kept.name) and not is_read:
                with contextlib.suppress(OSError):
                    for name in _OPENINGS:
                        (kept / name).unlink(missing_ok=True)
                    kept.rmdir()
                    kept.parent.rmdir()

    def _write_note(self, note: str) -> None:
        report = Report(outcome=Outcome.INCONCLUSIVE, results=(), findings=(), notes=(note, *self._notes))
        with contextlib.suppress(UsageError):
            self._write(report.document())

    def _write(self, document: ReportDoc) -> None:
        # It brings the templates, which a run without --out does not need.
        from specparity.reporting.documents import write_documents

        write_documents(document, self.path)


def record_rejection(name: _Name, message: str, inputs: Iterable[_Name] = ()) -> None:
    """For a command line that was rejected before its command could claim the folder."""
    with contextlib.suppress(UsageError), contextlib.closing(OutFolder(name, inputs=inputs)) as out:
        out.save_error(message)


def with_bundles(report: Report, out: OutFolder | None, runner: SnippetRunner | None = None) -> Report:
    """Without `out` they go beside the cache."""
    bundled = write_bundles(report, out.path / BUNDLES if out else cache_folder(BUNDLES), runner)
    if report.search:
        return bundled
    # A run's own command is the better way back: it asks nothing, and takes further options.
    pairs = zip(bundled.findings, report.findings, strict=True)
    return replace(bundled, findings=tuple(replace(new, command=old.command) for new, old in pairs))


def _absolute(name: _Name) -> Path:
    # Path.expanduser raises on an unknown ~user.
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111


def _opening(path: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_OPENING_BYTES)
    return b""


def _read_stored(path: Path) -> _StoredReport:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_StoredReport)
    except (msgspec.DecodeError, RecursionError):
        # It may have been a failure, so it is kept as one.
        return _StoredReport(Outcome.FAIL)


def _copy_bundles(bundles: set[str], out: Path, kept: Path, reports: list[str]) -> None:
    """The next run may replace the originals, so the kept reports get copies of their own."""
    bundles = {name for name in bundles if re.fullmatch(r"[\w-]+", name) and (out / BUNDLES / name).is_dir()}
    for name in bundles:
        shutil.copytree(out / BUNDLES / name, kept / BUNDLES / name, symlinks=True)
    prefix = f"/{EARLIER}/{kept.name}".encode()
    for name in reports:
        text = re.sub(
            rf"/{BUNDLES}/([\w-]+)".encode(),
            lambda path: prefix + path[0] if path[1].decode() in bundles else path[0],
            (kept / name).read_bytes(),
        )
        staged = kept / f".{name}"
        staged.write_bytes(text)
        staged.replace(kept / name)
