"""The nine recurrences. Each step is written once, for torch and for JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

Arrays = tuple[Any, ...]
# (operations, weights, state, inputs) -> (state, output)
Step = Callable[[Any, Arrays, Arrays, Arrays], tuple[Arrays, Any]]


@dataclass
class Case:
    step: Step
    weights: Arrays
    state: Arrays
    inputs: Arrays
    trains_inputs: bool = False


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return gradient / (1 + 10 * context.saved_tensors[0].abs()) ** 2


class TorchOperations:
    linear = staticmethod(torch.nn.functional.linear)
    softplus = staticmethod(torch.nn.functional.softplus)
    sigmoid = staticmethod(torch.sigmoid)
    tanh = staticmethod(torch.tanh)
    exp = staticmethod(torch.exp)
    at_least = staticmethod(torch.clamp_min)

    @staticmethod
    def spike(x: Tensor) -> Any:
        return Spike.apply(x)

    @staticmethod
    def norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return torch.nn.functional.layer_norm(x, gain.shape, gain, bias)

    @staticmethod
    def quarters(x: Tensor) -> Arrays:
        return x.chunk(4, 1)


def star_step(f: Any, w: Arrays, state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
    k = f.sigmoid(f.linear(x[0], w[0], w[1]) + f.linear(state[0], w[2], w[3]))
    h = f.tanh(k * state[0] + (1 - k) * f.tanh(f.linear(x[0], w[4], w[5])))
    return (h,), h


def lstm_step(f: Any, w: Arrays, state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
    gates = f.norm(f.linear(x[0], w[0]), w[2], w[3])
    gates = f.quarters(gates + f.norm(f.linear(state[0], w[1]), w[4], w[5]))
    c = f.sigmoid(gates[1]) * state[1] + f.sigmoid(gates[0]) * f.tanh(gates[2])
    c = f.norm(c, w[6], w[7])
    h = f.sigmoid(gates[3]) * f.tanh(c)
    return (h, c), h


def lif_step(f: Any, w: Arrays, state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
    v = 0.9 * state[0] + x[0]
    spike = f.spike(v - 1)
    return (v * (1 - spike),), spike


def mamba_step(f: Any, w: Arrays, state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
    u, dt, b, c = x
    dt = f.softplus(dt)[:, :, None]
    h = f.exp(dt * w[0]) * state[0] + dt * u[:, :, None] * b[:, None]
    return (h,), (h * c[:, None]).sum(2) + w[1] * u


def mlstm_step(f: Any, w: Arrays, state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
    q, k, v, write, keep = x
    written, keep = f.sigmoid(write) * k, f.sigmoid(keep)
    c = keep[..., None] * state[0] + written[..., None] * v[:, :, None]
    n = keep * state[1] + written
    bound = f.at_least(abs((q * n).sum(2)), 1)
    return (c, n), (q[..., None] * c).sum(2) / bound[..., None]


def uniform(*shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-1, 1).div(shape[-1] ** 0.5)


def star(steps: int, batch: int, features: int, hidden: int) -> Case:
    weights = [
        (uniform(hidden, n), uniform(hidden)) for n in (features, hidden, features)
    ]
    x = torch.randn(steps, batch, features)
    return Case(star_step, sum(weights, ()), (torch.zeros(batch, hidden),), (x,))


def layer_norm_lstm(steps: int, batch: int, features: int, hidden: int) -> Case:
    weights: Arrays = (uniform(4 * hidden, features), uniform(4 * hidden, hidden))
    # At gains of 1 it is chaotic, and no two results would agree.
    for width, gain in (4 * hidden, 1.0), (4 * hidden, 0.1), (hidden, 0.3):
        weights += (torch.full((width,), gain), uniform(width))
    state = (torch.randn(batch, hidden), torch.randn(batch, hidden))
    return Case(lstm_step, weights, state, (torch.randn(steps, batch, features),))


def lif() -> Case:
    return Case(
        lif_step, (), (torch.zeros(32, 512),), (torch.randn(256, 32, 512),), True
    )


def mamba() -> Case:
    weights = (-torch.rand(256, 16) - 0.1, torch.randn(256))
    inputs = tuple(torch.randn(512, 8, n) for n in (256, 256, 16, 16))
    return Case(mamba_step, weights, (torch.zeros(8, 256, 16),), inputs, True)


def mlstm() -> Case:
    state = (torch.zeros(8, 4, 32, 32), torch.zeros(8, 4, 32))
    inputs = tuple(torch.randn(256, 8, 4, n) for n in (32, 32, 32, 1, 1))
    return Case(mlstm_step, (), state, inputs, True)


SHAPES = {
    "audio": (2048, 1, 1, 32),
    "pixel": (784, 100, 1, 128),
    "mid": (100, 32, 256, 256),
}
CASES: dict[str, Callable[[], Case]] = {
    **{
        f"{make.__name__}/{name}": partial(make, *shape)
        for make in (star, layer_norm_lstm)
        for name, shape in SHAPES.items()
    },
    "lif": lif,
    "mamba": mamba,
    "mlstm": mlstm,
}
