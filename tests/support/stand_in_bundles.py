"""Runs the script of a report's first bundle."""

import subprocess
import sys

from specparity.bundles.writing import write_bundles


def script_status(report, folder):
    script = write_bundles(report, folder).findings[0].bundle / "repro.py"
    return subprocess.run([sys.executable, script], check=False).returncode
