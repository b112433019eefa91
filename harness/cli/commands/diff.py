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
@click.option("--as-text", is_flag=True, help="Compare the whole files as text, whatever they look like.")
@click.option(
    "--field", metavar="PATH", help="Compare this field of JSON, YAML or a stream, such as result.0.text."
)
@answering
def diff(
    output: "CommandOutput",
    plain_file: str,
    speculative_file: str,
    tokenizer: str | None,
    as_text: bool,
    field: str | None,
) -> int:
    """Compare two saved outputs, with no engine.

    Each file is text, token ids, a server's reply or stream (OpenAI, Anthropic, SGLang, llama.cpp, Ollama),
    or what vLLM, transformers or mlx-lm printed. Exits 1 whenever the outputs differ.
    """
    from specparity.backends import UsageError
    from specparity.diffing.compare import diff_files

    if as_text and field:
        raise UsageError("--as-text and --field are two ways to read the files. Give one of them.")
    return output.show(diff_files(plain_file, speculative_file, tokenizer, as_text=as_text, field=field))
