import sys

import click

from specparity.cli.flags import json_option


@click.command()
@click.argument("plain_file")
@click.argument("speculative_file")
@click.option(
    "--tokenizer", metavar="NAME", help="A hub name, folder or tokenizer.json, to compare by token."
)
@json_option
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
