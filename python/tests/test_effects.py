"""Each step with a side effect gives the loop's result, and leaves the loop's state."""

import collections
import dataclasses
import functools
import itertools
import random
import threading
import types

import numpy
import pytest
import tenter
import torch
from support import Gated, assert_close, cell_loop, place, sequence
from torch import nn

CASES = []
total = 0


def case(make):
    """`make` returns an effect, which maps h to a number, and a way to read what it has left."""
    CASES.append(make)
    return make


@case
def closure_variable():
    count = 0

    def effect(h):
        nonlocal count
        count += 1
        return count

    return effect, lambda: count


@case
def global_variable():
    global total
    total = 0

    def effect(h):
        global total
        total += 1
        return total

    return effect, lambda: total


@case
def list_of_tensors():
    log = []
    return lambda h: log.append(h) or len(log), lambda: log


@case
def nested_containers():
    box = {"a": ([collections.deque(maxlen=2)],)}
    return lambda h: box["a"][0][0].append(h) or 1, lambda: list(box["a"][0][0])


@case
def counter_and_set():
    counter, met = collections.Counter(a=3), set()

    def effect(h):
        counter["a"] += 1
        met.add(counter["a"])
        return len(met)

    return effect, lambda: (dict(counter), sorted(met))


@case
def attribute_of_a_plain_object():
    stats = types.SimpleNamespace(inner=types.SimpleNamespace())

    def effect(h):
        stats.inner.last = getattr(stats.inner, "last", 0) + h
        return 1

    return effect, lambda: stats.inner.last


@case
def slot_through_an_operator():
    @dataclasses.dataclass(slots=True)
    class Meter:
        count: int = 0

        def __lshift__(self, amount):
            self.count += amount
            return self.count

    meter = Meter()
    return lambda h: meter << 2, lambda: meter.count


@case
def class_attribute():
    class Base:
        calls = 0

        @classmethod
        def tick(cls):
            cls.calls += 1
            return cls.calls

    class Derived(Base):
        pass

    return lambda h: Derived.tick(), lambda: (Base.calls, Derived.calls)


@case
def default_argument_of_a_decorated_helper():
    @torch.no_grad()
    def helper(h, log=[]):  # noqa: B006
        log.append(1)
        return len(log)

    return functools.partial(helper), lambda: helper(None)


@case
def module_that_is_not_called():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].count = 0

    def effect(h):
        for layer in model:
            layer.count += 1
        return model[0].count

    return effect, lambda: model[0].count


@case
def computed_names():
    module = nn.Module()
    module.log0 = []

    def effect(h):
        log = getattr(module, f"log{len(h) - 3}")
        log.append(1)
        module.register_buffer(f"h{len(log)}", h)
        return len(log)

    return effect, lambda: dict(module.named_buffers())


@case
def buffer_in_place():
    count = torch.zeros(())
    return lambda h: count.add_(1).clone(), lambda: count


@case
def attribute_of_a_tensor():
    weights = [torch.ones(1)]

    def effect(h):
        weights[0].uses = getattr(weights[0], "uses", 0) + 1
        return weights[0].uses

    return effect, lambda: weights[0].uses


@case
def list_on_a_parameter():
    layer = nn.Linear(1, 1)
    layer.bias.log = []
    return lambda h: layer.bias.log.append(1) or 1, lambda: layer.bias.log


@case
def layer_that_one_function_calls_and_another_reads():
    model = nn.Module()
    model.layer = nn.Identity()
    model.layer.log = []

    def note():
        model.layer.log.append(1)

    def effect(h):
        note()
        return model.layer(1)

    return effect, lambda: model.layer.log


@case
def semaphore():
    tickets = threading.Semaphore(0)

    def left():
        return sum(tickets.acquire(blocking=False) for _ in range(20))

    return lambda h: tickets.release() or 1, left


@case
def only_the_first_time():
    class Lazy:
        @functools.cached_property
        def stamp(self):
            return 2

    lazy = Lazy()
    return lambda h: ("stamp" in vars(lazy)) + lazy.stamp, lambda: vars(lazy)


@case
def python_generator():
    random.seed(1)
    return lambda h: random.gauss(), random.gauss


@case
def generator_imported_late():
    random.seed(1)

    def effect(h):
        from random import random as draw

        return draw() < 0.001

    return effect, random.random


@case
def numpy_generator():
    numpy.random.seed(1)
    return lambda h: numpy.random.randn(), numpy.random.randn


@case
def own_generators():
    ours, numpys = random.Random(1), numpy.random.default_rng(1)
    return lambda h: ours.random() + numpys.random(), lambda: (
        ours.random(),
        numpys.random(),
    )


@case
def numpy_array():
    counts = numpy.zeros(2)

    def effect(h):
        counts[1] += 1
        return 1

    return effect, counts.tolist


@case
def iterator():
    counter = itertools.count()
    return lambda h: next(counter), lambda: next(counter)


class Calling(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.effect = effect

    def forward(self, x, h):
        h = (h + x).tanh()
        return h, h * self.effect(h)


def as_function(effect, h, x):
    return tenter.scan(
        lambda h, x: Calling.forward(types.SimpleNamespace(effect=effect), x, h)[::-1],
        h,
        x,
    )[::-1]


def as_cell(effect, h, x):
    rnn = tenter.Recurrent(Calling(effect))
    assert not rnn.explain(x, h).fused
    return rnn(x, h)


@pytest.mark.parametrize("make", CASES)
@pytest.mark.parametrize("run", [as_function, as_cell])
def test_an_effect(make, run):
    x, h = sequence(features=4)
    effect, left = make()
    expected = cell_loop(Calling(effect), x, h), left()
    effect, left = make()
    with pytest.warns(tenter.StepwiseWarning):
        actual = run(effect, h, x), left()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Remembering(Gated):
    def __init__(self):
        super().__init__()
        self.count, self.log = 0, []
        self.register_buffer("last", None)

    def forward(self, x, h):
        self.count += 1
        self.last = h
        self.log.append(h)
        return super().forward(x * self.count, h)


def test_a_cell_that_writes_to_itself():
    x, h = sequence()
    cell = Remembering()
    reference = Remembering()
    reference.load_state_dict(cell.state_dict())
    rnn = tenter.Recurrent(cell)
    reason = rnn.explain(x, h).reason
    assert reason == f"the step changes `log` {place(Remembering.forward, 'self.log')}"
    assert (cell.count, cell.log, cell.last) == (0, [], None)
    with pytest.warns(tenter.StepwiseWarning):
        assert_close(rnn(x, h), cell_loop(reference, x, h))
    assert_close((cell.count, cell.log, cell.last), (5, reference.log, reference.last))


def test_an_effect_in_a_custom_backward():
    class Counting(torch.autograd.Function):
        calls = 0

        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            Counting.calls += 1
            return gradient * 2

    x, h = sequence(features=4)
    with pytest.warns(tenter.StepwiseWarning, match="changes `calls`"):
        last, _ = tenter.scan(lambda h, x: (Counting.apply(h + x), None), h, x)
    assert Counting.calls == 0
    last.sum().backward()
    assert Counting.calls == len(x)
