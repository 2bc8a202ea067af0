"""The equations of the stock recurrent layers. Each state is a tuple."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import linear

State = tuple[Tensor, ...]


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None

    def products(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        return (
            linear(x, self.weight_ih, self.bias_ih),
            linear(h, self.weight_hh, self.bias_hh),
        )


def _lstm(weights: Weights, state: State, x: Tensor) -> tuple[State, Tensor]:
    from_x, from_h = weights.products(x, state[0])
    write, keep, candidate, read = (from_x + from_h).chunk(4, 1)
    c = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    h = read.sigmoid() * c.tanh()
    if weights.weight_hr is not None:
        h = linear(h, weights.weight_hr)
    return (h, c), h


def _gru(weights: Weights, state: State, x: Tensor) -> tuple[State, Tensor]:
    from_x, from_h = [each.chunk(3, 1) for each in weights.products(x, state[0])]
    reset = (from_x[0] + from_h[0]).sigmoid()
    keep = (from_x[1] + from_h[1]).sigmoid()
    candidate = (from_x[2] + reset * from_h[2]).tanh()
    h = keep * (state[0] - candidate) + candidate
    return (h,), h


def _tanh(weights: Weights, state: State, x: Tensor) -> tuple[State, Tensor]:
    from_x, from_h = weights.products(x, state[0])
    h = (from_x + from_h).tanh()
    return (h,), h


def _relu(weights: Weights, state: State, x: Tensor) -> tuple[State, Tensor]:
    from_x, from_h = weights.products(x, state[0])
    h = (from_x + from_h).relu()
    return (h,), h


# By RNNBase.mode.
STEPS = {"LSTM": _lstm, "GRU": _gru, "RNN_TANH": _tanh, "RNN_RELU": _relu}
