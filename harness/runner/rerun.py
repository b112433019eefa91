"""The command that runs a case again, ready to paste."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from specparity.backends.redaction import is_harmless, is_secret, shown_command
from specparity.cases.suites import FITTED, suite_names
from specparity.config import RunConfig
from specparity.files import cache_folder, write_atomically
from specparity.options import DEFAULT_TIMEOUT
from specparity.runner.scenario import Job


def rerun_command(config: RunConfig, spec: str, scenario: Sequence[Job]) -> str:
    """`scenario` is the case with all that ran beside it and before it, which the fault may need."""
    setup = config.given
    words = [*program(), "run"]
    optional = {
        "--backend": config.setup.backend,
        "--plain-url": setup.plain_url,
        "--spec-url": setup.spec_url,
        "--launch": config.launch and shown_command(config.launch),
        "--model": setup.model or None,
        "--spec": None if setup.spec_url else spec,
        "--dtype": setup.dtype,
        "--python": setup.python,
        "--timeout": None if setup.timeout == DEFAULT_TIMEOUT else f"{setup.timeout:g}",
        "--max-tokens": config.max_tokens,
        "--min-acceptance": config.min_acceptance,
    }
    for flag, value in optional.items():
        words += [] if value is None else [flag, str(value)]
    switches = {"--strict": config.strict, "--drift": config.drift, "--no-float32": not config.float32}
    words += [flag for flag, is_on in switches.items() if is_on]
    words += _case_arguments(scenario)
    return " ".join([*map(quote, words), *_settings(config)])


def program() -> list[str]:
    found = shutil.which("specparity")
    ours = found is not None and Path(found).parent == Path(sys.executable).parent
    return ["specparity"] if ours else [sys.executable, "-m", "specparity"]


def _settings(config: RunConfig) -> Iterator[str]:
    """Commands are pasted into bug reports, so a secret is left for the shell to fill in."""
    for flag, settings in (("--engine", config.given.options), ("--env", config.given.env)):
        for key, value in settings.items():
            variable = re.sub(r"[^A-Z0-9]", "_", key.upper())
            if is_secret(key, value):
                yield f'{flag} {quote(key)}="${variable}"'
            elif flag == "--env" and not is_harmless(key, value):
                # The fault may need it, so the shell refuses to go without.
                yield f'{flag} {quote(key)}="${{{variable}?}}"'
            else:
                yield f"{flag} {quote(f'{key}={value if isinstance(value, str) else json.dumps(value)}')}"


def _case_arguments(scenario: Sequence[Job]) -> list[str]:
    source = scenario[0].source
    # A fitted suite's cases depend on the other specs of the run.
    if len(scenario) == 1 and source.suite in set(suite_names()) - set(FITTED):
        return ["--suite", str(source.suite), "--only", source.case.id]
    if (
        len(scenario) == 1
        and source.file
        and Path(source.file).is_file()
        and not source.file.startswith("/dev/")
    ):
        return ["--cases", source.file, "--only", source.id_in_file or source.case.id]
    lines = "".join(json.dumps({"schema": 1, **job.case.to_dict()}) + "\n" for job in scenario)
    path = cache_folder("reruns") / f"{hashlib.sha256(lines.encode()).hexdigest()[:12]}.jsonl"
    with contextlib.suppress(OSError):
        write_atomically(path, lines, private=True)
    return ["--cases", str(path)]


def quote(word: str) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline([word])
    if word.isprintable():
        return shlex.quote(word)
    # Spelt out, so that a control character reaches the command and not the terminal.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
