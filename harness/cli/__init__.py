"""The command line. Each module of `commands` is one command."""

import gc
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from specparity.cli import commands

# Scores are millions of small objects without cycles. Searching them often takes a tenth of our time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if not as_json:
                raise
            from specparity.cli.output import Output

            Output(as_json).error(error.format_message())
            sys.exit(error.exit_code)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="specparity", prog_name="specparity")
def main() -> None:
    """Check that speculative decoding gives the plain model's output.

    Exit status: 0 pass, 1 faults found, 2 bad usage, input or environment, 3 inconclusive.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
