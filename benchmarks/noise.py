"""False alarms and catches under rounding like a GPU's, on the reference decoder in bfloat16.

    python benchmarks/noise.py spread                 # how often two plain runs differ
    python benchmarks/noise.py clean --seeds 20       # should pass
    python benchmarks/noise.py lenient-fast-path      # or any other planted fault: should fail

There is no float32 rerun unless --float32 is given, since vLLM on a GPU has none.
"""

import argparse
from collections import Counter

import specparity
from specparity.backends.worker.forks import shared_imports
from specparity.cases.selection import select
from specparity.config import make_config
from specparity.judging.noise import decodes_from_raw_logits
from specparity.runner.scenario import jobs_of, make_scenarios
from specparity.runner.session import Session
from specparity.runner.waves import outputs_of


def spread(setup, suites):
    """The default cases, plainly: in their own waves, and then in halves of those."""
    with Session(make_config(**setup, specs=["draft"])) as session:
        jobs = [session.job(case) for case in session.cases(select(suites, []))]
        jobs = [job for job in jobs if not job.request.temperature]
        whole = tuple(wave for scenario in make_scenarios(jobs, independent=False) for wave in scenario)
        halves = tuple(half for wave in whole for half in (wave[::2], wave[1::2]) if half)
        one, other = (
            dict(zip(jobs_of(waves), outputs_of(waves, session.engines.plain), strict=True))
            for waves in (whole, halves)
        )
        plain, model = session.engines.plain(), session.engines.model
        raw = [job for job in jobs if decodes_from_raw_logits(job.request, model) and one[job].token_ids]
        regrets = [score.regret for job in raw for score in plain.score(job.request, one[job].token_ids)]
    differ = sum(one[job].token_ids != other[job].token_ids for job in jobs)
    largest = ", ".join(f"{regret:.2f}" for regret in sorted(regrets)[:-4:-1])
    line = f"{differ} of {len(jobs)} prompts differ; the largest regrets of {len(regrets)} tokens: {largest}"
    return Counter({"prompts": len(jobs), "differ": differ}), line


def outcome(setup, suites, spec, float32):
    report = specparity.run(**setup, specs=[spec], suites=suites, float32=float32)
    verdicts = dict(Counter(str(result.verdict) for result in report.results))
    outliers = sum((r.regret or 0) > report.noise["tolerance"] for r in report.results if r.outcome == "pass")
    reasons = [finding.kind for finding in report.findings]
    if report.outcome == "inconclusive":
        reasons = [
            *report.specs[0].notes,
            *{r.message for r in report.results if r.outcome == "inconclusive"},
        ]
    line = f"{report.outcome} {verdicts}, {outliers} passed beyond the tolerance {reasons or ''}"
    return Counter([str(report.outcome)]), line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", nargs="+", help="spread, clean, or a planted fault")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--model", default="tiny:llama,num_hidden_layers=1")
    parser.add_argument("--suite", action="append", default=[])
    parser.add_argument("--float32", action="store_true")
    arguments = parser.parse_args()
    with shared_imports():
        for what in arguments.what:
            total = Counter()
            spec = "draft" if what == "clean" else f"draft:fault={what}"
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
                setup = {"backend": "reference", "model": arguments.model, "dtype": "bfloat16"}
                setup |= {"engine": {"gpu_noise": seed}, "cache": False}
                if what == "spread":
                    counts, line = spread(setup, arguments.suite)
                else:
                    counts, line = outcome(setup, arguments.suite, spec, arguments.float32)
                total += counts
                print(f"{what}, seed {seed}: {line}", flush=True)
            print(f"{what}: {dict(total)}", flush=True)


if __name__ == "__main__":
    main()
