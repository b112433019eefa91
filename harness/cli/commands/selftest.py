import contextlib
import sys
from typing import Any

import click

from specparity.cli.flags import json_option, with_options
from specparity.options import ENGINE_OPTIONS


@click.command()
@with_options(ENGINE_OPTIONS)
@click.option(
    "--fault", metavar="NAME", multiple=True, help="Only this one; `none` for the clean runs. Repeatable."
)
@click.option("--max-tokens", metavar="N", help="For each natural prompt. Default: 32.")
@json_option
def selftest(as_json: bool, **values: Any) -> None:
    """Plant faults, and show what is caught, at what cost in tokens, and the false alarms.

    Here the default is the reference backend on tiny:llama. Faults are always planted in the reference
    decoder, with your --model and --dtype; the clean runs are on your --backend. Exits 1 for a false alarm,
    and 3 if a fault was missed.
    """
    from specparity.cli.output import Output, deliver
    from specparity.cli.progress import TerminalProgress
    from specparity.reporting.report import EXIT_CODES
    from specparity.selftest.selftest import SelfTest

    def command(output: Output) -> int:
        with TerminalProgress(output.stderr) as progress:
            test = SelfTest(values, progress)
            with contextlib.suppress(KeyboardInterrupt):
                test.finish()
        output.present(test.summary.render(), test.summary.to_dict())
        return EXIT_CODES[test.summary.outcome]

    sys.exit(deliver(command, as_json=as_json))
