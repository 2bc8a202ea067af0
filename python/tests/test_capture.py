import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import tenter
import torch
from support import Gated, assert_close, gradients, loss_of, sequence
from torch import nn
from torch.utils.checkpoint import checkpoint


class Pointed(Gated):
    """Its second input is added at a hook point, and so has that point's gradient."""

    def __init__(self):
        super().__init__()
        self.point = nn.Identity()

    def forward(self, x, h):
        inner = h.sin()
        value = self.point(inner) + x[1]
        return inner, super().forward(x[0], value)[0]


class Keeping(Pointed):
    def forward(self, x, h):
        self.before = h
        return super().forward(x, h)


def call(rnn, x, h, **options):
    """The result, and the values and gradients at the point."""
    probe = torch.zeros(*x.shape[:2], 4, requires_grad=True)
    result = rnn((x, probe), h, **options)
    return result, result[0].detach(), gradients(result, [probe])[0]


@pytest.mark.parametrize("fusion", ["required", "off"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "cell, lengths", [(Pointed, None), (Pointed, [2, 4, 0]), (Keeping, None)]
)
def test_values_and_gradients(device, fusion, reverse, cell, lengths):
    rnn, (x, h) = tenter.Recurrent(cell(), fusion=fusion, reverse=reverse), sequence()
    lengths = lengths and torch.tensor(lengths)
    plain, values, slopes = call(rnn, x, h, lengths=lengths)
    with tenter.Capture(rnn, ["cell.p*", "cell.gate"], gradients=True) as capture:
        call(rnn, x * 2, h)  # Only the latest sequence is kept.
        result = rnn((x, torch.zeros(5, 3, 4)), h, lengths=lengths)
    loss_of(result).backward()
    assert capture.paths == ["cell.gate", "cell.point"]
    assert not rnn.cell.point._forward_hooks
    assert_close(result, plain)
    assert_close(capture.steps("cell.point"), values)
    assert_close(capture.step_gradients("cell.point"), slopes)
    assert_close(
        capture.step_gradients("cell.gate").sum((0, 1)), rnn.cell.gate.bias.grad
    )


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_under_a_checkpoint(use_reentrant):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    with tenter.Capture(rnn, "cell.gate", gradients=True) as capture:
        loss_of(checkpoint(rnn, x, h, use_reentrant=use_reentrant)).backward()
    assert_close(
        capture.step_gradients("cell.gate").sum((0, 1)), rnn.cell.gate.bias.grad
    )


def test_fused_equals_stepwise_for_a_cell_that_returns_one_tensor_twice():
    rnn, (x, h), kept = tenter.Recurrent(Gated()), sequence(), []
    for rnn.fusion in "required", "off":
        with tenter.Capture(rnn, "cell", gradients=True) as capture:
            loss_of(rnn(x, h)).backward()
        kept.append((capture.steps("cell"), capture.step_gradients("cell")))
    assert_close(*kept)


def test_copies_other_threads_and_explain_are_not_captured():
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    with tenter.Capture(rnn, "cell") as capture, ThreadPoolExecutor(1) as pool:
        y, _ = rnn(x, h)
        copy.deepcopy(rnn)(-x, h)
        pickle.loads(pickle.dumps(rnn))(-x, h)
        pool.submit(rnn, -x, h).result()
        assert rnn.explain(-x, h).fused
    assert_close(capture.steps("cell"), y)


@pytest.mark.parametrize(
    "copy_of", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_a_copy_has_the_users_hooks_and_none_of_a_capture(copy_of):
    cell = Gated()
    handle = cell.gate.register_forward_hook(print)
    with tenter.Capture(cell, "*"):
        tenter.Capture(cell, "gate").close()
        copied = copy_of(cell)
    for each in cell, copied, copy_of(cell):
        assert each.gate._forward_hooks == {handle.id: print}
        assert not each._forward_hooks and not vars(each.gate._forward_hooks)


def test_misuse():
    class Twice(Gated):
        def forward(self, x, h):
            return super().forward(x, super().forward(x, h)[0])

    rnn, (x, h) = tenter.Recurrent(Twice()), sequence()
    with pytest.raises(ValueError, match="'cell.gate'"):
        tenter.Capture(rnn, "gate")
    with tenter.Capture(rnn, "cell.gate") as capture:
        with pytest.raises(RuntimeError, match="has not been called"):
            capture.steps("cell.gate")
        rnn(x, h)
        with pytest.raises(RuntimeError, match="each of 5 steps, but there were 10"):
            capture.steps("cell.gate")
        with pytest.raises(RuntimeError, match="gradients=True"):
            capture.step_gradients("cell.gate")
        with pytest.raises(ValueError, match="expected one of"):
            capture.steps("cell")
        with pytest.raises(RuntimeError, match="Capture inside. Close"):
            rnn.stream(h, features=2)


@pytest.mark.parametrize("fusion", ["required", "off"])
def test_with_lengths_it_refuses_steps_whose_batch_is_not_first(fusion):
    point = nn.Identity()

    def step(h, x):
        h = point((h + x).t()).t().tanh()
        return h, h

    with tenter.Capture(point, "") as capture:
        x, lengths = torch.randn(4, 3, 3), torch.tensor([4, 1, 2])
        tenter.scan(step, torch.zeros(3, 3), x, lengths=lengths, fusion=fusion)
    with pytest.raises(RuntimeError, match="does not begin with the batch"):
        capture.steps("")
