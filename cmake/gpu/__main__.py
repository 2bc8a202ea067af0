"""Builds tenter against the PyTorch CUDA wheel, and proves it on this machine's GPU."""

import argparse
import os
import shlex
import shutil
import sys
import time
from pathlib import Path

import report
import stages
from jobs import Outcome, run_together

DEFAULT_STAGES = ["example", "ratios", "test", "python", "cpu", "sanitize"]
ALL_STAGES = ["build", *DEFAULT_STAGES, "bench", "jax"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run gpu", description=__doc__)
    parser.add_argument(
        "stages", nargs="*", metavar="STAGE", help=f"of {', '.join(ALL_STAGES)}"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=stages.BUILD / "report",
        help="for the logs and report.md",
    )
    parser.add_argument(
        "--seconds", type=float, default=570, help="for all stages together"
    )
    arguments = parser.parse_intermixed_args()
    for name in set(arguments.stages) - set(ALL_STAGES):
        parser.error(
            f"expected pack alone, or any of {', '.join(ALL_STAGES)}, but got {name!r}"
        )
    if not stages.PACK.is_dir():
        parser.error(
            "found no .pack/. Make it with `./run gpu pack`, which needs a network"
        )
    return arguments


def main() -> int:
    arguments = parse_arguments()
    start = time.monotonic()
    rounds = stages.plan(arguments.stages or DEFAULT_STAGES)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for stage, _ in rounds:
        (arguments.out / f"{stage}.log").write_text("")
    scratch = stages.BUILD / "jobs"
    shutil.rmtree(scratch, ignore_errors=True)
    # Every kernel is checked anew, and a check that a time limit stops leaves no lasting verdict.
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")

    gpu = report.describe_gpu()
    outcomes: list[Outcome] = []
    for index, (stage, this) in enumerate(rounds):
        left = arguments.seconds - (time.monotonic() - start)
        limit = left * this.share / sum(later.share for _, later in rounds[index:])
        print(f"{stage}: up to {limit:.0f} s", flush=True)
        ended = run_together(this.jobs, scratch / str(index), limit)
        with (arguments.out / f"{stage}.log").open("a") as log:
            for each in ended:
                log.write(
                    f"== {each.job.name}: {each.status}\n$ {shlex.join(each.job.command)}\n"
                )
                log.write(each.ended.output + "\n")
        outcomes += ended if this.reported else []
        page = report.page(
            gpu, outcomes, time.monotonic() - start, index + 1 == len(rounds)
        )
        (arguments.out / "report.md").write_text(page)
    print(f"\n{page}\nThis page and the logs are in {arguments.out}.")
    return 1 if report.has_failed(outcomes) else 0


sys.exit(main())
