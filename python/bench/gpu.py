"""Times the scans without a weight product against JAX on a GPU, for ./run gpu jax."""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch
from cases import CASES, Arrays, Case

BAR = 2
ROUNDS = 11
RUNS = 9
Run = Callable[[], list[Any]]
# NumPy carries the numbers to JAX, and has no bfloat16.
DTYPES = {"float32": torch.float32, "float16": torch.float16}


def converted(case: Case, to: torch.dtype | str) -> Case:
    parts: dict[str, Any] = {
        name: tuple(each.to(to) for each in getattr(case, name))
        for name in ("weights", "state", "inputs")
    }
    return replace(case, **parts)


def median_nanoseconds(run: Run, device: str) -> float:
    """By the host's clock, which is the only one that both libraries have."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter_ns()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def in_turns(runs: list[Run], device: str) -> list[float]:
    """The median for each, over rounds in which all take a turn."""
    rounds = [[median_nanoseconds(run, device) for run in runs] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def with_one_operator(_step: object) -> Callable[[Arrays, Arrays], Any]:
    """The least that any PyTorch code could take. Most of it goes to starting backward."""
    return lambda _state, xs: xs[0].neg()


def in_a_graph(run: Run) -> Run:
    """Like `jit`, this leaves Python and autograd out of each call."""
    graph = torch.cuda.CUDAGraph()
    expected = run()
    # JAX has threads of its own that call CUDA.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        results = run()

    def replay() -> list[Any]:
        graph.replay()
        return results

    torch.testing.assert_close(replay(), expected, rtol=0, atol=0)
    return replay


def row_of(title: str, tenter: float, peer: float, bar: float = 0) -> dict[str, Any]:
    print(f"{title}: {peer / tenter:.2f}x", flush=True)
    return {
        "title": title,
        "tenter": tenter,
        "peer": peer,
        "peer_name": "JAX",
        "speedup": peer / tenter,
        "meets_bar": peer >= bar * tenter,
    }


def compare(name: str, precision: str, mode: str, device: str) -> list[dict[str, Any]]:
    from ways import in_jax, in_torch, with_tenter  # It needs JAX.

    setting = f"{name}/{precision}/{mode}"
    dtype = DTYPES[precision]
    torch.manual_seed(0)
    case = converted(CASES[name](), dtype)
    gradient = torch.randn_like(case.inputs[0]) if mode == "train" else None
    there = converted(case, device)
    seed = None if gradient is None else gradient.to(device)
    alone = replace(there, weights=(), state=(), inputs=there.inputs[:1])
    ours = {
        "jax": in_torch(with_tenter, there, seed),
        "jax_one_operator": in_torch(with_one_operator, alone, seed),
    }
    rivals = [in_jax(unroll, case, gradient) for unroll in (1, 8)]
    # In float16, JAX rounds its state at each step, which tips spikes and clamps.
    if dtype == torch.float32:
        for own, other in zip(ours["jax"](), rivals[0](), strict=True):
            expected = numpy.asarray(other, numpy.float64)
            error = numpy.linalg.norm(own.cpu().numpy() - expected)
            if not error <= 1e-3 * numpy.linalg.norm(expected):
                sys.exit(f"error: {setting} differs from JAX by {error}")
    if device == "cuda":
        ours["jax_in_a_graph"] = in_a_graph(ours["jax"])
    times = in_turns([*ours.values(), *rivals], device)
    peer = min(times[len(ours) :])
    return [
        row_of(f"gpu/{way}/{setting}", own, peer, BAR if way == "jax" else 0)
        for way, own in zip(ours, times)
    ]


def jax_runs_on(device: str) -> bool:
    if importlib.util.find_spec("jax") is None:
        return False
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or torch would have little.
    import jax

    return bool(jax.default_backend() == ("gpu" if device == "cuda" else device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        return
    if not jax_runs_on(device):
        print("no JAX for this device")
        return
    rows = []
    for precision in DTYPES:
        for name in "mamba", "mlstm", "lif":
            for mode in "forward", "train":
                rows += compare(name, precision, mode, device)
                Path("bench.json").write_text(json.dumps(rows))


main()
