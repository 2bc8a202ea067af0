"""Each step with a side effect gives the loop's result, and leaves the loop's state."""

import collections
import copy
import dataclasses
import functools
import itertools
import random
import threading
import types
import typing

import numpy
import pytest
import tenter
import torch
from support import (
    Gated,
    assert_close,
    assert_same,
    cell_loop,
    hidden,
    loop,
    place,
    sequence,
)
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


class Keeping(Gated):
    """Leaves tensors in its attributes."""

    def __init__(self, read):
        super().__init__()
        self.read, self.last, self.before = read, None, None

    def forward(self, x, h):
        y, following = super().forward(x, self.read(self, h))
        self.last, self.before = following, h * 2
        return y, following


def compare_with_loop(read, fusion, steps=6, reverse=False, batch_first=False):
    cell, (x, h) = Keeping(read), sequence(steps)
    reference, axis = copy.deepcopy(cell), int(batch_first)
    rnn = tenter.Recurrent(
        cell, fusion=fusion, reverse=reverse, batch_first=batch_first
    )
    assert rnn.explain(x.transpose(0, axis), h).fused == (fusion == "required")
    assert cell.last is None
    y, last = rnn(x.transpose(0, axis), h)
    assert cell.last is last
    expected = loop(lambda h, x: reference(x, h), h, x, reverse)
    assert_same(
        ((last, y.transpose(0, axis)), cell.last, cell.before),
        (expected, reference.last, reference.before),
        [x, h],
    )


@pytest.mark.parametrize(
    "options", [{}, {"steps": 3}, {"reverse": True, "batch_first": True}]
)
@pytest.mark.parametrize(
    "read",
    [
        lambda cell, h: h,
        lambda cell, h: h * (1 if cell.before is None else 2),
        lambda cell, h: h if cell.last is None else h + cell.last,
        lambda cell, h: h * (2 if cell.last is h else 3),
    ],
)
def test_tensors_that_are_only_left_in_attributes_are_fused(read, options):
    compare_with_loop(read, "required", **options)


@pytest.mark.parametrize(
    "read",
    [
        lambda cell, h: h if cell.before is None else h + cell.before,
        lambda cell, h: h if cell.before is None else h + cell.before.sum().item(),
        lambda cell, h: h + cell.before if getattr(cell.before, "is_cpu", False) else h,
    ],
)
def test_one_that_is_read_again_runs_stepwise(read):
    with pytest.warns(tenter.StepwiseWarning):
        compare_with_loop(read, "auto")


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
