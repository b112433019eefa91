"""The limits on what users give us, which docs/formats.md lists. Each is well above what is in use."""

from typing import NamedTuple

_MIB = 2**20
_GIB = 2**30


class SizeLimit(NamedTuple):
    size: int
    subject: str
    way_out: str

    @property
    def refusal(self) -> str:
        amount = f"{self.size / _GIB:g} GiB" if self.size >= _GIB else f"{self.size / _MIB:g} MiB"
        return f"It holds more than {amount}, which is the limit for {self.subject}. {self.way_out}"


# The largest ShareGPT dump in common use has 0.7 GB, and under 100,000 conversations.
CASE_FILE = SizeLimit(_GIB, "a case file", "Use a part of it.")
MOST_CASES = 1_000_000
# PyYAML takes seconds for each megabyte.
YAML_CASE_FILE = SizeLimit(32 * _MIB, "cases in YAML", "Convert it to JSON Lines.")
# Room to reuse long prompts many times, yet little enough to check in a second or two.
MOST_ALIASED_VALUES = 1_000_000

SAVED_OUTPUT = SizeLimit(_GIB, "a saved output", "Save one output to a file.")
# 100,000 results of 1,000 tokens take about 2 GB.
BASELINE = SizeLimit(4 * _GIB, "a baseline", "Run the gate in parts, and give each part's report.")

GATE_FILE = SizeLimit(_MIB, "a gate file", "Check the path, or split the gate.")
#: Cells times their specs. Each starts an engine.
MOST_GATE_STEPS = 50_000

LAUNCH_FILE = SizeLimit(_MIB, "a launch script and each file it reads", "Pass the server's command itself.")
# Far above any command line. It stops a script that keeps doubling a variable.
LONGEST_SHELL_VALUE = _MIB
# Launch scripts take hundreds of steps. This ends functions that call each other without end.
MOST_SHELL_STEPS = 20_000

# Two models of 20 MB, and a hundred times what the longest cases and outputs take.
MOST_BUNDLE_BYTES = 200_000_000
MOST_BUNDLE_FILES = 1000

# The largest tokenizers and indexes have about 40 MB.
CHECKPOINT_FILE = SizeLimit(256 * _MIB, "a config, an index or a tokenizer", "Check that it is that file.")

# A log may have any size. Of a longer line the two ends are kept, where a large report has its figures.
LONGEST_LOG_LINE = 4 * _MIB
# A restart every ten minutes for a month.
MOST_LOG_RUNS = 5000
# Engines draft tens of tokens at a time. Figures that imply more than this are garbled.
LONGEST_DRAFT = 4096
# A scrape is about 60 KB for each engine.
SCRAPE = SizeLimit(32 * _MIB, "a server's reply", "Save it as a file, and name that.")

# Enough for any JSON schema in `options`, and far from Python's recursion limit.
DEEPEST_NESTING = 100
TOO_DEEP = f"The values are nested too deeply: the limit is {DEEPEST_NESTING} levels. Flatten them."
# The widest integer that an engine takes is a seed.
LARGEST_INTEGER = 2**64 - 1
TOO_LARGE = "A whole number is too large: the limit is 64 bits. Shorten it, or put it in quotes."


def beyond_limits(document: object) -> str | None:
    """The refusal for parsed JSON or TOML that is too deep, or that holds too large an integer."""
    level = [document]
    for _ in range(DEEPEST_NESTING + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict | list):
                below += value.values() if isinstance(value, dict) else value
            elif isinstance(value, int) and abs(value) > LARGEST_INTEGER:
                return TOO_LARGE
        if not below:
            return None
        level = below
    return TOO_DEEP
