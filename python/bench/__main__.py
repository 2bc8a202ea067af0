"""Times tenter's Python package against the loop, torch.compile, torch's scan and JAX."""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from typing import Any

import numpy
import overhead
import torch
from cases import CASES, Case
from ways import WAYS, Run, in_torch, with_loop

ROUNDS = 3
FIRST_RESULT_SECONDS, ADDED_MICROSECONDS = 0.5, 100


@dataclass
class Entrant:
    way: str
    run: Run
    threads: int
    first_seconds: float
    seconds: list[float] = field(default_factory=list)


def timed(run: Run, threads: int) -> tuple[float, list[Any]]:
    torch.set_num_threads(threads)
    start = time.perf_counter()
    results = run()
    return time.perf_counter() - start, results


def check(way: str, results: list[Any], expected: list[Any]) -> None:
    for ours, theirs in zip(results, expected, strict=True):
        error = numpy.linalg.norm(numpy.asarray(ours) - numpy.asarray(theirs))
        if not error <= 1e-3 * numpy.linalg.norm(theirs):
            sys.exit(f"{way} differs from the loop by {error}")


def contest(case: Case, trains: bool) -> list[Entrant]:
    expected = in_torch(with_loop, case, None)()
    gradient = torch.randn_like(expected[0]) if trains else None
    if trains:
        expected = in_torch(with_loop, case, gradient)()
    torch.compiler.reset()
    entrants = []
    for way, variants in WAYS.items():
        for prepare, counts in variants:
            run = prepare(case, gradient)
            first, results = timed(run, counts[0])
            check(way, results, expected)
            entrants += [Entrant(way, run, threads, first) for threads in counts]
    for _ in range(ROUNDS):
        for entrant in entrants:
            time.sleep(0.02)  # For the last one's threads to fall idle.
            runs = [timed(entrant.run, entrant.threads)[0]]
            while sum(runs) < 0.05:
                runs.append(timed(entrant.run, entrant.threads)[0])
            entrant.seconds.append(statistics.median(runs))
    return entrants


def report(title: str, entrants: list[Entrant]) -> float:
    """Prints a row, and gives tenter's seconds to its first result."""
    own = {way: [each for each in entrants if each.way == way] for way in WAYS}
    best = [min(statistics.median(e.seconds) for e in each) for each in own.values()]
    first = [min(e.first_seconds for e in each) for each in own.values()]
    ratios = "".join(f"{seconds / best[0]:10.2f}x" for seconds in best[1:])
    firsts = " ".join(f"{seconds:6.2f}" for seconds in first)
    print(f"{title:32}{1e3 * best[0]:9.2f}{ratios}   {firsts}", flush=True)
    return first[0]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run bench python", description=__doc__)
    parser.add_argument("--filter", default="", help="a regex for the rows to run")
    wanted = re.compile(parser.parse_args().filter).search
    missed = []

    for name in "star", "layer_norm_lstm":
        if wanted(title := f"overhead/{name}"):
            python, cpp, eager = overhead.measure(name)
            added = python - cpp - eager
            print(
                f"{title}: {python:.0f} us - {cpp:.0f} from C++ - {eager:.0f} eager = {added:.0f} us"
            )
            missed += [title] * (added > ADDED_MICROSECONDS)

    peers = "".join(f"{way:>11}" for way in list(WAYS)[1:])
    print(f"{'':32}tenter ms{peers}   seconds to the first result, in the same order")
    for name, make in CASES.items():
        # Training first: the second of the two finds the step trusted already.
        for mode in "train", "inference":
            if wanted(title := f"{name}/{mode}"):
                torch.manual_seed(0)
                first = report(title, contest(make(), mode == "train"))
                missed += [title] * (first > FIRST_RESULT_SECONDS)
    for title in missed:
        print(f"{title} misses its goal")
    return 1 if missed else 0


# Without the kernels of an earlier run, unless the caller has chosen a cache.
with tempfile.TemporaryDirectory() as cache:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ.get("TENTER_BENCH_CACHE", cache)
    sys.exit(main())
