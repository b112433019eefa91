from dataclasses import replace
from typing import TYPE_CHECKING

import click

from specparity.cli.flags import answering

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@click.option("--model", required=True, metavar="NAME_OR_DIR", help="The target: a hub name or a folder.")
@click.option(
    "--spec",
    "labels",
    multiple=True,
    metavar="SPEC",
    help="mtp, draft:model=DIR, eagle3:model=DIR, or JSON. Default: the model's own drafter. Repeatable.",
)
@click.option(
    "--engine",
    multiple=True,
    metavar="KEY=VALUE",
    help="An engine option that bears on the files: revision, tokenizer, max_model_len. Repeatable.",
)
@answering
def doctor(output: "CommandOutput", model: str, labels: tuple[str, ...], engine: tuple[str, ...]) -> int:
    """Check a target and its drafter, with no engine.

    Reads configs, tokenizers and safetensors headers, and neither loads nor downloads weights.
    """
    from specparity.backends import Setup
    from specparity.cases.tiny.store import ModelStore
    from specparity.doctor.report import examine
    from specparity.files import cache_root
    from specparity.options import DEFAULT_BACKEND
    from specparity.reporting.report import EXIT_CODES
    from specparity.specs import parse_spec, parse_value, spec_label, split_settings

    settings = split_settings("--engine", engine)
    options = {key.replace("-", "_"): parse_value(text) for key, text in settings.items()}
    store = ModelStore(cache_root() / "models", Setup(backend=DEFAULT_BACKEND, model=model, options=options))
    specs = {label: parse_spec(label) for label in map(spec_label, labels)}
    specs = {label: replace(s, model=s.model and store.resolve(s.model)) for label, s in specs.items()}
    examination = examine(store.resolve(model), specs, options)
    output.present(examination.render(), examination.to_dict())
    return EXIT_CODES[examination.outcome]
