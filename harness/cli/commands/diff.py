from typing import TYPE_CHECKING

import click

from specparity.cli.flags import answering

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@click.argument("plain_file")
@click.argument("speculative_file")
@click.option(
    "--tokenizer", metavar="NAME", help="A hub name, folder or tokenizer.json, to compare by token."
)
@answering
def diff(output: "CommandOutput", plain_file: str, speculative_file: str, tokenizer: str | None) -> int:
    """Compare two saved outputs, with no engine.

    Each file is text, a list of token ids, or an OpenAI-style response. Exits 1 whenever they differ.
    """
    from specparity.diffing.compare import diff_files

    return output.show(diff_files(plain_file, speculative_file, tokenizer))
