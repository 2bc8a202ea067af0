"""The plain loop that every test compares with, and some cells."""

import inspect
import types

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map


def tensors_in(nest):
    return [leaf for leaf in tree_leaves(nest) if leaf is not None]


def loop(step, state, xs, reverse=False):
    indices = range(len(tensors_in(xs)[0]))
    ys = []
    for i in reversed(indices) if reverse else indices:
        state, y = step(state, tree_map(lambda x, i=i: x[i], xs))
        ys.insert(0 if reverse else len(ys), y)
    return state, tree_map(lambda *y: None if y[0] is None else torch.stack(y), *ys)


def cell_loop(cell, x, state, *constants):
    last, y = loop(lambda state, x: cell(x, state, *constants)[::-1], state, x)
    return y, last


def rows_alone(cell, x, state, lengths):
    """What lengths promise: each row gives what it would give alone."""
    ys, lasts = [], []
    for row, length in enumerate(lengths.tolist()):
        y, last = cell_loop(cell, x[:length, row : row + 1], state[row : row + 1])
        ys.append(nn.functional.pad(y, (0, 0, 0, 0, 0, len(x) - length)))
        lasts.append(last)
    return torch.cat(ys, 1), torch.cat(lasts)


def loss_of(result):
    """Weighs each number differently, so that a gradient in the wrong place shows."""
    return sum(
        (each * torch.arange(each.numel()).add(i).cos().view(each.shape)).sum()
        for i, each in enumerate(tensors_in(result))
        if each.requires_grad
    )


def gradients(result, sources):
    return torch.autograd.grad(loss_of(result), list(sources), materialize_grads=True)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-11)


def assert_same(actual, expected, sources, expected_sources=None):
    """In values and gradients."""
    sources = list(sources)
    assert_close(actual, expected)
    assert_close(
        gradients(actual, sources), gradients(expected, expected_sources or sources)
    )


def place(function, text):
    """As explain() names the line of a function that holds some text."""
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, each in enumerate(lines) if text in each)
    return f"({inspect.getsourcefile(function)}:{line})"


def hidden(**objects):
    """tenter does not look into it."""
    return types.MappingProxyType(objects)


def sequence(steps=5, batch=3, features=2, hidden=4):
    return (
        torch.randn(steps, batch, features, requires_grad=True),
        torch.randn(batch, hidden, requires_grad=True),
    )


class Gated(nn.Module):
    def __init__(self, features=2, hidden=4):
        super().__init__()
        self.gate = nn.Linear(features + hidden, hidden)
        self.candidate = nn.Linear(features, hidden)

    def forward(self, x, h):
        keep = self.gate(torch.cat([x, h], -1)).sigmoid()
        h = keep * h + (1 - keep) * self.candidate(x).tanh()
        return h, h


class Clip(torch.autograd.Function):
    """Its backward is not linear."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.3, 0.3)
