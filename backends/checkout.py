"""Tells two checkouts of one release apart, as a pull request and its base."""

import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

_GIT_SECONDS = 30.0


def package_commit(name: str) -> str | None:
    module = importlib.util.find_spec(name)
    return commit_of(Path(module.origin).parent) if module and module.origin else None


def commit_of(package: Path) -> str | None:
    """Such as 1a2b3c4d5e6f, or 1a2b3c4d5e6f-dirty-7890ab with a digest of what is not committed.

    None unless git tracks the package: an environment may well lie inside some other project's checkout.
    """
    package = package.resolve()
    if not any((folder / ".git").exists() for folder in (package, *package.parents)):
        return None
    try:
        _git(package, "ls-files", "--error-unmatch", "__init__.py")
        commit = _git(package, "rev-parse", "HEAD").decode()[:12]
        changes = _git(package, "diff", "--no-ext-diff", "--no-textconv", "HEAD")
        added = _git(package, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py").split(b"\0")
        changes += b"".join(name + (package / os.fsdecode(name)).read_bytes() for name in added if name)
    except (OSError, subprocess.SubprocessError):
        return None
    return f"{commit}-dirty-{hashlib.sha256(changes).hexdigest()[:6]}" if changes else commit


def _git(folder: Path, *arguments: str) -> bytes:
    # In a container the checkout is often another user's. Its code is about to be run anyway.
    command = ["git", "--no-optional-locks", "-c", "safe.directory=*", *arguments]
    # Under a git hook these name another repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return subprocess.run(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
        check=True,
    ).stdout
