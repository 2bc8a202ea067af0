import copy
import io
import pickle

import pytest
import tenter
import torch
from support import (
    Gated,
    assert_close,
    assert_same,
    cell_loop,
    loop,
    rows_alone,
    sequence,
)
from torch import nn


def test_a_cell_of_ones_own(device):
    cell, (x, h) = Gated(), sequence()
    rnn = tenter.Recurrent(cell, fusion="required")
    assert rnn.explain(x, h).fused
    assert_same(rnn(x, h), cell_loop(cell, x, h), [x, h, *cell.parameters()])


def test_float32(device):
    cell, (x, h) = Gated().float(), sequence()
    x, h = x.float(), h.float()
    fused = tenter.Recurrent(cell, fusion="required")(x, h)
    torch.testing.assert_close(fused, cell_loop(cell, x, h))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("shape", [(5, 3, 2), (5, 2)])
def test_stock_cells_start_from_zeros(device, kind, shape):
    cell, x = kind(2, 4), torch.randn(shape, requires_grad=True)

    def step(state, x):
        state = cell(x, state)
        return state, state[0] if kind is nn.LSTMCell else state

    fused = tenter.Recurrent(cell, fusion="required")(x)
    assert_same(fused, loop(step, None, x)[::-1], [x, *cell.parameters()])


def test_options_and_constants(device):
    class Scaled(Gated):
        def forward(self, x, h, mask, rate):
            return super().forward(x * rate, h * mask)

    cell, (x, h) = Scaled(), sequence()
    mask = torch.rand(3, 4, requires_grad=True)
    rnn = tenter.Recurrent(cell, fusion="required", reverse=True, batch_first=True)
    y, last = cell_loop(cell, x.flip(0), h, mask, 0.5)
    fused = rnn(x.transpose(0, 1), h, constants=(mask, 0.5))
    assert_same(fused, (y.flip(0).transpose(0, 1), last), [x, h, mask])
    assert "reverse=True" in repr(rnn)


def test_lengths(device):
    cell, (x, h), lengths = Gated(), sequence(), torch.tensor([2, 5, 1])
    fused = tenter.Recurrent(cell, fusion="required")(x, h, lengths=lengths)
    assert_same(fused, rows_alone(cell, x, h, lengths), [x, h, *cell.parameters()])


def test_dropout_draws_at_each_step_and_follows_the_mode(device):
    class Dropping(nn.Dropout):
        def forward(self, x, h):
            return super().forward(x), h

    rnn = tenter.Recurrent(Dropping(0.5), fusion="required")
    x, h = torch.ones(2, 3, 500), torch.zeros(3, 1)
    y, _ = rnn(x, h)
    assert set(y.unique().tolist()) == {0, 2} and not y[0].equal(y[1])
    assert rnn.eval()(x, h)[0].equal(x)


def through_torch_save(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, through_torch_save, lambda m: pickle.loads(pickle.dumps(m))],
)
def test_a_copy_is_fused_and_has_weights_of_its_own(duplicate):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required", reverse=True), sequence()
    expected = rnn(x, h)
    other = duplicate(rnn)
    nn.init.zeros_(rnn.cell.gate.weight)
    assert other.fusion == "required"
    assert_close(other(x, h), expected)
    other(x, h)[0].sum().backward()
    assert rnn.cell.gate.weight.grad is None and other.cell.gate.weight.grad is not None


def test_a_lazy_module_is_fused_once_it_has_weights():
    cell, (x, h) = Gated(), sequence()
    cell.gate = nn.LazyLinear(4)
    rnn = tenter.Recurrent(cell)
    assert_close(rnn(x, h), cell_loop(cell, x, h))
    assert rnn.explain(x, h).fused


def test_bad_arguments():
    class Triple(nn.Module):
        def forward(self, x, h):
            return h, h, h

    x, h = sequence()
    with pytest.raises(TypeError, match="takes a function"):
        tenter.Recurrent(lambda x, h: (h, h))
    with pytest.raises(ValueError, match="fusion to be one of"):
        tenter.Recurrent(Gated(), fusion=True)
    with pytest.raises(TypeError, match="a first state for Gated"):
        tenter.Recurrent(Gated())(x)
    with pytest.raises(TypeError, match="a tuple of constants"):
        tenter.Recurrent(Gated())(x, h, constants=h)
    with pytest.raises(TypeError, match=r"Triple to return \(y, state\)"):
        tenter.Recurrent(Triple())(x, h)
    with pytest.raises(ValueError, match="expected 7 features"):
        tenter.Recurrent(Gated(3))(x, h)
