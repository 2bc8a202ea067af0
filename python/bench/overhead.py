"""What Python adds to a call, beyond the same call from C++ and one eager call of the step."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import tenter
import torch
from torch import Tensor, nn

WIDTH, STEPS, CALLS, ROUNDS = 8, 2, 1000, 9  # The first three as in cpp_call.cpp.
CPP_CALL = Path(tenter.__file__).parents[1] / "tenter_cpp_call"


class Star(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.x_z, self.x_k, self.h_k = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        k = torch.sigmoid(self.x_k(x) + self.h_k(state[0]))
        h = torch.tanh(k * state[0] + (1 - k) * torch.tanh(self.x_z(x)))
        return h, [h]


class LayerNormLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ih, self.hh = (nn.Linear(WIDTH, 4 * WIDTH, bias=False) for _ in range(2))
        self.norm_ih, self.norm_hh = (nn.LayerNorm(4 * WIDTH) for _ in range(2))
        self.norm_c = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        gates = (self.norm_ih(self.ih(x)) + self.norm_hh(self.hh(state[0]))).chunk(4, 1)
        c = self.norm_c(
            gates[1].sigmoid() * state[1] + gates[0].sigmoid() * gates[2].tanh()
        )
        h = gates[3].sigmoid() * c.tanh()
        return h, [h, c]


def median_microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def measure(name: str) -> list[float]:
    """Microseconds for the call from Python, the call from C++, and the eager step."""
    cell, count = (Star(), 1) if name == "star" else (LayerNormLSTM(), 2)
    rnn = tenter.Recurrent(cell, fusion="required")
    x, state = torch.randn(STEPS, 1, WIDTH), [torch.zeros(1, WIDTH)] * count
    first = x[0]
    torch.set_num_threads(1)
    with torch.no_grad():
        rounds = [
            (
                median_microseconds(lambda: rnn(x, state)),
                float(subprocess.check_output([CPP_CALL, name])),
                median_microseconds(lambda: cell(first, state)),
            )
            for _ in range(ROUNDS)
        ]
    return [statistics.median(each) for each in zip(*rounds)]
