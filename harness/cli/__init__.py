"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import sys
from collections.abc import Callable
from typing import Any

import click

from specparity.options import RUN_OPTIONS

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on stdout, and all else on stderr."
)


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(RUN_OPTIONS):
        kind: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeatable}
        text = option.help + " Repeatable." * option.repeatable
        command = click.option(option.flag, help=text, **(kind if option.metavar else {"is_flag": True}))(
            command
        )
    return command


class _Commands(click.Group):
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


@main.command()
@_run_options
@click.option("--out", metavar="DIR", help="Write report.json there.")
@_json_option
def run(out: str | None, as_json: bool, **values: Any) -> None:
    """Run cases on an engine with and without speculation, and judge the differences."""
    from specparity.cli.output import deliver
    from specparity.cli.run_command import run_command

    sys.exit(deliver(lambda output: run_command(values, out, output), as_json=as_json))


@main.command()
@click.argument("plain_file")
@click.argument("speculative_file")
@click.option(
    "--tokenizer", metavar="NAME", help="A hub name, folder or tokenizer.json, to compare by token."
)
@_json_option
def diff(plain_file: str, speculative_file: str, tokenizer: str | None, as_json: bool) -> None:
    """Compare two saved outputs, with no engine.

    Each file is text, a list of token ids, or an OpenAI-style response. Exits 1 whenever they differ.
    """
    from specparity.cli.output import deliver
    from specparity.diffing.compare import diff_files

    sys.exit(
        deliver(
            lambda output: output.show(diff_files(plain_file, speculative_file, tokenizer)), as_json=as_json
        )
    )
