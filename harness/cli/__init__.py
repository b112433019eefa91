"""The command line. Each module of `commands` is one command."""

import gc
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from specparity.cli import commands
from specparity.cli.arguments import refuse_repeats, typed_values
from specparity.cli.streams import tolerant_streams
from specparity.options import DEFAULT_GATE_OUT

# Scores are millions of small objects without cycles. Searching them often takes a tenth of our time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_TYPED = "specparity.typed"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def main(self, *args: Any, **settings: Any) -> Any:
        with tolerant_streams():
            return super().main(*args, **settings)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        command = self.get_command(ctx, args[0])
        ctx.invoked_subcommand = args[0]
        ctx.meta[_TYPED] = typed = typed_values(command, args[1:])
        refuse_repeats(command, typed)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from specparity.cli.output import CommandOutput

            self._record(error.format_message(), ctx)
            if not as_json:
                raise
            CommandOutput(as_json).error(error.format_message())
            sys.exit(error.exit_code)

    def _record(self, message: str, ctx: click.Context) -> None:
        """A rejected command must not leave an earlier pass in --out."""
        from specparity.saving import record_rejection

        typed = ctx.meta.get(_TYPED, {})
        if typed.get("--dry-run") or typed.get("--init"):
            return
        by_default = ctx.invoked_subcommand in ("gate", "merge") and Path(DEFAULT_GATE_OUT).is_dir()
        for name in typed.get("--out") or ([DEFAULT_GATE_OUT] if by_default else []):
            record_rejection(name, message, typed.get("--baseline") or ())
            if ctx.invoked_subcommand == "gate":
                from specparity.gate.journal import Journal

                Journal(Path(name)).supersede()


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="specparity", prog_name="specparity")
def main() -> None:
    """Check that speculative decoding gives the plain model's output.

    Start with `specparity run --suite smoke`. Each command has a --help.

    Exit status: 0 pass, 1 faults found, 2 bad usage, input or environment, 3 inconclusive.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
