"""A server's command line as a list of options, each with its values and its original spelling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from specparity.launch.unknowns import Place, is_only_unset, known

_SHORT_NAMES = {"-sc": "--speculative-config", "-n": "--nnodes"}
# argparse takes any unambiguous prefix. These are the shortest ones of the options that we act on.
_SHORTEST_PREFIXES = {
    "--api-key": "--api-k",
    "--disable-log-stats": "--disable-log-s",
    "--dtype": "--dt",
    "--headless": "--hea",
    "--host": "--ho",
    "--nnodes": "--nn",
    "--per-request-spec-decode-metrics": "--per-request-s",
    "--port": "--por",
    "--root-path": "--roo",
    "--spec-method": "--spec-me",
    "--spec-model": "--spec-mo",
    "--spec-tokens": "--spec-t",
    "--speculative-config": "--specu",
    "--uds": "--ud",
}
_OPTION = re.compile(r"--?[A-Za-z][^\s=]*(=.*)?", re.DOTALL)
# Options change with every release, so those that take no value are told by the form of their names.
_SWITCH = re.compile(
    r"--(no|enable|disable|enforce|trust|skip|use|allow|exclude|return)-.*|-ep|-O.+"
    r"|--(async-scheduling|calculate-kv-scales|headless|language-model-only|kv-sharing-fast-prefill)"
    r"|--(jinja|mlock|metrics|slots|swa-full|kv-unified|cont-batching|verbose)"
)
_LIST = re.compile(r"--(api-key|served-model-name|.*-(modules|sizes|domains|processors|patterns|ids))")


@dataclass(frozen=True)
class ServeOption:
    """`words` is what was written. A leading model has the name ""."""

    words: tuple[str, ...]
    place: Place

    @property
    def flag(self) -> str:
        return self.words[0].partition("=")[0].replace("_", "-") if _OPTION.fullmatch(self.words[0]) else ""

    @property
    def name(self) -> str:
        """As vLLM reads the flag."""
        name = self.flag.partition(".")[0]
        for full, shortest in _SHORTEST_PREFIXES.items():
            if full.startswith(name) and name.startswith(shortest):
                return full
        return _SHORT_NAMES.get(name, name)

    @property
    def keys(self) -> list[str]:
        """The path after the name in `--name.key.key`."""
        return self.words[0].partition("=")[0].split(".")[1:]

    @property
    def values(self) -> tuple[str, ...]:
        if not self.name:
            return self.words
        _, equals, value = self.words[0].partition("=")
        return (value, *self.words[1:]) if equals else self.words[1:]

    @property
    def is_switch(self) -> bool:
        return bool(_SWITCH.fullmatch(self.name))

    @property
    def is_list(self) -> bool:
        return bool(_LIST.fullmatch(self.name)) and "=" not in self.words[0]

    def value(self) -> str:
        values = [known(value) for value in self.values]
        if len(values) > 1:
            raise self.place.error(
                f"{self.flag or 'The model'} takes one value, but the shell splits it into {len(values)} "
                "words. Put the value in quotes, and JSON in single quotes."
            )
        if not values or not values[0]:
            raise self.place.error(f"{self.flag or 'The model'} has no value. Give it one.")
        return values[0]


def group_options(words: Sequence[str], place: Place) -> list[ServeOption]:
    """An unset variable vanishes, as in the shell, unless it stands where a value must."""
    groups: list[list[str]] = []
    for word in words:
        if is_only_unset(word):
            last = ServeOption(tuple(groups[-1]), place) if groups else None
            if last is None or last.values or last.is_switch:
                continue
        if not groups or _OPTION.fullmatch(word):
            groups.append([])
        groups[-1].append(word)
    return [ServeOption(tuple(group), place) for group in groups]
