"""What the search for side effects must leave alone, and what it finds late or never."""

import functools
import itertools
import random
import threading
import types
import typing

import pytest
import tenter
import torch
from support import Gated, assert_close, hidden, loop, sequence
from torch import nn


def test_what_only_looks_like_an_effect_is_fused():
    @functools.cache
    def mask(width):
        return torch.arange(width) % 2

    class Scratch:
        def __init__(self, h):
            self.parts, self.itself = [h], self

    def step(h, x):
        scratch = Scratch(h * mask(4))  # A cycle, which only the collector frees.
        scratch.parts.append(x)
        return sum(scratch.parts), h

    x, h = sequence(features=4)
    assert_close(tenter.scan(step, h, x, fusion="required"), loop(step, h, x))


def test_an_object_that_does_not_show_its_dict():
    kind, (x, h) = typing.TypeVar("kind"), sequence()

    def step(h, x):
        return typing.cast(kind, h * 2), h

    assert_close(tenter.scan(step, h, x, fusion="required"), loop(step, h, x))


def test_a_module_that_the_step_makes_and_one_with_its_own_call():
    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return x * self.factor

    class Counting(Gated):
        calls = 0

        def __call__(self, x, h):
            self.calls += 1
            return super().__call__(x, h)

    def step(h, x):
        return Scale(h)(x).tanh(), h

    x, h = sequence(features=4)
    assert_close(tenter.scan(step, h, x, fusion="required"), loop(step, h, x))
    rnn = tenter.Recurrent(Counting(4))
    with pytest.warns(tenter.StepwiseWarning, match="`calls`"):
        rnn(x, h)
    assert rnn.cell.calls == len(x)


def test_another_threads_work_on_the_same_object_stands():
    shared = types.SimpleNamespace(rate=0.5, batches=[], count=0)
    recording, has_worked = threading.Event(), threading.Event()
    drawn, events = [], hidden(recording=recording, has_worked=has_worked)

    def step(h, x):
        events["recording"].set()
        events["has_worked"].wait()
        return h * shared.rate, h

    def work():
        recording.wait()
        shared.batches.append(1)
        shared.count += 1
        drawn.append(random.random())
        has_worked.set()

    thread = threading.Thread(target=work)
    thread.start()
    x, h = sequence()
    tenter.scan(step, h, x, fusion="required")
    thread.join()
    assert (shared.batches, shared.count) == ([1], 1) and random.random() != drawn[0]


def test_an_effect_that_first_shows_in_a_later_recording_is_undone():
    log, calls, (x, h) = [], hidden(count=itertools.count()), sequence()

    def step(h, x):
        if next(calls["count"]) == 3:
            log.append(h)
        return h, None

    with pytest.raises(RuntimeError, match="something else when it is called again"):
        tenter.explain(step, h, x)
    assert not log


def test_an_effect_that_cannot_be_found_is_an_error():
    x, h = sequence()
    space = {"log": [], "counter": itertools.count()}
    keeps = lambda h, x: (h, eval("log", unseen()).append(h))
    differs = lambda h, x: (h * eval("next(counter)", unseen()), h)
    unseen = hidden(**space).copy
    with pytest.raises(RuntimeError, match='keeps one of its tensors.*fusion="off"'):
        tenter.scan(keeps, h, x)
    with pytest.raises(RuntimeError, match="no data"):
        space["log"][0] + 1
    with pytest.raises(RuntimeError, match="something else when it is called again"):
        tenter.scan(differs, h, x)
