from typing import TYPE_CHECKING

import click

from specparity.cli.flags import answering

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--baseline", metavar="FILE", help="Fail if acceptance has dropped from this one's.")
@click.option(
    "--min-acceptance", metavar="RATE", help="Fail if a rate is surely below this, such as 0.4 or 40%."
)
@click.option(
    "--margin", metavar="SHARE", help="The drop to tolerate, as a share of the baseline's rate (10%)."
)
@answering
def acceptance(
    output: "CommandOutput",
    files: tuple[str, ...],
    baseline: str | None,
    min_acceptance: str | None,
    margin: str | None,
) -> int:
    """Read acceptance from logs, metrics and benchmarks, with no engine.

    A FILE is a log, a saved reply, a benchmark's result or Prometheus text, from vLLM, SGLang, llama.cpp,
    Ollama, LM Studio, TabbyAPI, TensorRT-LLM or speculators, or a specparity report. It may also be a
    server's /metrics URL, or - for standard input.
    """
    from specparity.backends import UsageError
    from specparity.config import fraction
    from specparity.judging.acceptance import DEFAULT_MARGIN
    from specparity.logs.assessment import assess
    from specparity.logs.terminal import render_assessment
    from specparity.reporting.report import EXIT_CODES

    floor, share = fraction("--min-acceptance", min_acceptance), fraction("--margin", margin)
    if share is not None and baseline is None:
        raise UsageError("--margin is how far a rate may drop from the baseline's. Give a --baseline too.")
    assessment = assess(files, baseline, floor, DEFAULT_MARGIN if share is None else share)
    output.present(render_assessment(assessment), assessment.to_dict())
    return EXIT_CODES[assessment.outcome]
