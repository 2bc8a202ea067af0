"""Times tenter's Python package against the loop, torch.compile, torch's scan and JAX."""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import overhead
import torch
from cases import CASES, Case
from chart import to_svg
from ways import WAYS, Run, in_torch, with_loop

CHART = Path(__file__).parents[2] / "build" / "bench.svg"
ROUNDS = 7
# A rival that takes this many times as long as the best one drops out after the first round.
FAR_BEHIND = 2

FIRST_RESULT_SECONDS, ADDED_MICROSECONDS = 0.5, 100
# Against the best peer: of the geometric mean, of some rows, and of every other.
MEAN_BARS = {"train": 4, "inference": 2}
BARS = {"mamba/train": 4, "mamba/inference": 3, "mlstm/train": 6, "mlstm/inference": 4}
LEAST_BAR = 1

Filter = Callable[[str], object]


@dataclass
class Entrant:
    way: str
    run: Run
    threads: int
    first_seconds: float
    seconds: list[float] = field(default_factory=list)

    def median(self) -> float:
        return statistics.median(self.seconds)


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
    ours, *rivals = entrants
    for index in range(ROUNDS):
        for entrant in ours, *rivals:
            time.sleep(0.02)  # For the last one's threads to fall idle.
            runs = [timed(entrant.run, entrant.threads)[0]]
            while sum(runs) < 0.05:
                runs.append(timed(entrant.run, entrant.threads)[0])
            entrant.seconds.append(statistics.median(runs))
        if index == 0:
            limit = FAR_BEHIND * min(map(Entrant.median, rivals))
            rivals = [each for each in rivals if each.median() <= limit]
    return entrants


def ratio_with_spread(rival: Entrant, ours: Entrant) -> str:
    text = f"{rival.median() / ours.median():.2f}x"
    if len(rival.seconds) == 1:
        return f"{text} (1 round)"
    by_round = [a / b for a, b in zip(rival.seconds, ours.seconds, strict=True)]
    return f"{text} ({min(by_round):.2f}-{max(by_round):.2f})"


def report(title: str, entrants: list[Entrant]) -> tuple[str, float, list[float]]:
    """Prints a row. Gives the best peer, the ratio to it, and the same in each round."""
    own = [[each for each in entrants if each.way == way] for way in WAYS]
    ours, *rivals = [min(each, key=Entrant.median) for each in own]
    best = min((e for e in entrants[1:] if len(e.seconds) > 1), key=Entrant.median)
    ratios = "".join(f"{ratio_with_spread(each, ours):>21}" for each in [best, *rivals])
    firsts = " ".join(f"{min(e.first_seconds for e in each):6.2f}" for each in own)
    print(f"{title:32}{1e3 * ours.median():9.2f}{ratios}   {firsts}", flush=True)
    by_round = [a / b for a, b in zip(best.seconds, ours.seconds, strict=True)]
    return best.way, best.median() / ours.median(), by_round


def compare_overhead(wanted: Filter) -> Iterator[str]:
    """Yields each bar that is missed, as compare_with_peers() does."""
    for name in "star", "layer_norm_lstm":
        if wanted(title := f"overhead/{name}"):
            python, cpp, eager = overhead.measure(name)
            added = python - cpp - eager
            print(
                f"{title}: {python:.0f} us - {cpp:.0f} from C++ - {eager:.0f} eager = {added:.0f} us"
            )
            if added > ADDED_MICROSECONDS:
                yield f"{title} adds {added:.0f} us, over {ADDED_MICROSECONDS}"


def compare_with_peers(wanted: Filter) -> Iterator[str]:
    peers = "".join(f"{way:>21}" for way in ["the best peer", *list(WAYS)[1:]])
    print(f"{'':32}tenter ms{peers}   seconds to the first result, from tenter on")
    rows: dict[str, list[tuple[float, list[float]]]] = {mode: [] for mode in MEAN_BARS}
    speedups = {}
    for name, make in CASES.items():
        # Training first: the second of the two finds the step trusted already.
        for mode in "train", "inference":
            if not wanted(title := f"{name}/{mode}"):
                continue
            torch.manual_seed(0)
            entrants = contest(make(), mode == "train")
            peer, ratio, by_round = report(title, entrants)
            speedups[name, mode] = ratio, peer
            rows[mode].append((ratio, by_round))
            if ratio < (bar := BARS.get(title, LEAST_BAR)):
                yield f"{title} is at {ratio:.2f}x of the best peer, under {bar}x"
            if (first := entrants[0].first_seconds) > FIRST_RESULT_SECONDS:
                yield f"{title} first takes {first:.2f} s, over {FIRST_RESULT_SECONDS}"

    CHART.write_text(to_svg(speedups))
    for mode, own in rows.items():
        if not own:
            continue
        ratios, by_rounds = zip(*own, strict=True)
        mean = statistics.geometric_mean(ratios)
        means = [statistics.geometric_mean(each) for each in zip(*by_rounds)]
        print(
            f"geometric mean of {len(own)}, {mode}: {mean:.2f}x "
            f"({min(means):.2f}-{max(means):.2f}) of the best peer"
        )
        if len(own) == len(CASES) and mean < MEAN_BARS[mode]:
            yield f"the mean of {mode} is {mean:.2f}x, under {MEAN_BARS[mode]}x"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run bench python", description=__doc__)
    parser.add_argument("--filter", default="", help="a regex for the rows to run")
    parser.add_argument("--check", action="store_true", help="fail for a missed bar")
    arguments = parser.parse_args()
    wanted = re.compile(arguments.filter).search
    missed = [*compare_overhead(wanted), *compare_with_peers(wanted)]
    for each in missed:
        print(f"missed: {each}")
    return 1 if missed and arguments.check else 0


# Without the kernels of an earlier run, unless the caller has chosen a cache.
with tempfile.TemporaryDirectory() as cache:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ.get("TENTER_BENCH_CACHE", cache)
    sys.exit(main())
