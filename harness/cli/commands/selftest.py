import contextlib
from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, with_options
from specparity.options import ENGINE_OPTIONS

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@with_options(ENGINE_OPTIONS)
@click.option(
    "--fault", metavar="NAME", multiple=True, help="Only this one; `none` for the clean runs. Repeatable."
)
@click.option("--max-tokens", metavar="N", help="For the cases that set none, as in `run`.")
@answering
def selftest(output: "CommandOutput", **values: Any) -> int:
    """Plant faults, and show which the default run catches, and its false alarms.

    Here the default is the reference backend on tiny:llama. Faults are always planted in the reference
    decoder, with your --model and --dtype; the clean runs are on your --backend. Exits 1 for a false alarm,
    and 3 if a fault was missed.
    """
    from specparity.cli.progress import TerminalProgress
    from specparity.reporting.report import EXIT_CODES
    from specparity.selftest.selftest import SelfTest

    with TerminalProgress(output.stderr) as progress:
        test = SelfTest(values, progress)
        with contextlib.suppress(KeyboardInterrupt):
            test.finish()
    output.present(test.summary.render(), test.summary.to_dict())
    return EXIT_CODES[test.summary.outcome]
