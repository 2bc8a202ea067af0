"""Threads that share a step leave what plain loops would, and none waits for ever."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import tenter
import torch
from support import Gated, assert_close, assert_same, cell_loop, hidden, loop, sequence
from tenter import _turns
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::tenter.StepwiseWarning")

THREADS, CALLS, STEPS = 4, 10, 5
ALL_STEPS = THREADS * CALLS * STEPS


def let_others_run():
    time.sleep(1e-4)


def in_threads(work):
    """`work` gets the number of its thread."""

    def repeat(thread):
        for _ in range(CALLS):
            work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(repeat, range(THREADS)))


class Logging(Gated):
    def __init__(self):
        super().__init__()
        self.log = []

    def forward(self, x, h):
        self.log.append(h)
        let_others_run()
        return super().forward(x, h)


@pytest.mark.parametrize("fusions", [["auto"] * 4, ["auto", "off"] * 2])
def test_a_shared_cell_loses_no_effect(fusions):
    cell, (x, h) = Logging(), sequence()
    y, _ = expected = cell_loop(cell, x, h)
    cell.log.clear()

    def work(thread):
        rnn = tenter.Recurrent(cell, fusion=fusions[thread])
        assert not rnn.explain(x, h).fused
        assert_close(rnn(x, h), expected)

    in_threads(work)
    assert len(cell.log) == ALL_STEPS
    assert_close(sum(cell.log), THREADS * CALLS * (h + y[:-1].sum(0)))


def test_different_steps_that_share_a_generator_draw_each_number_once():
    generator, drawn, (x, h) = random.Random(1), [], sequence()

    def work(thread):
        def step(h, x):
            let_others_run()
            return h, torch.full((3,), generator.random())

        drawn.extend(tenter.scan(step, h, x)[1][:, 0].tolist())

    in_threads(work)
    reference = random.Random(1)
    assert sorted(drawn) == sorted(reference.random() for _ in range(ALL_STEPS))
    assert generator.getstate() == reference.getstate()


def test_a_hook_shares_a_list_with_another_threads_step():
    log, cell, (x, h) = [], Gated(), sequence()
    cell.gate.register_forward_hook(lambda *_: (log.append(1), let_others_run())[1])

    def step(h, x):
        log.append(1)
        return h, let_others_run()

    rnn = tenter.Recurrent(cell)
    in_threads(lambda thread: rnn(x, h) if thread % 2 else tenter.scan(step, h, x))
    assert len(log) == ALL_STEPS


def test_a_shared_cell_that_leaves_tensors_in_attributes_stays_fused():
    class Keeping(Gated):
        def forward(self, x, h):
            y, h = super().forward(x, h)
            self.last = h
            let_others_run()
            return y, h

    rnn = tenter.Recurrent(Keeping(), fusion="required")
    given = [sequence() for _ in range(THREADS)]
    expected = [cell_loop(rnn.cell, *each) for each in given]
    in_threads(lambda thread: assert_close(rnn(*given[thread]), expected[thread]))
    assert any(torch.allclose(rnn.cell.last, last) for _, last in expected)


@pytest.mark.parametrize("kind", ["function", "tensor hook"])
def test_effects_in_backward(kind):
    log = []

    def note(gradient):
        log.append(1)
        let_others_run()
        return gradient

    class Noting(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: note(gradient))

    def with_function(h, x):
        let_others_run()
        return Noting.apply(h + x), None

    def with_hook(h, x):
        let_others_run()
        h = h + x
        h.register_hook(note)
        return h, None

    step = with_function if kind == "function" else with_hook
    x, h = sequence(features=4)
    in_threads(lambda _: torch.autograd.grad(tenter.scan(step, h, x)[0].sum(), h))
    assert len(log) == ALL_STEPS


def test_a_backward_pass_that_fails_gives_up_its_turn():
    def step(h, x):
        h = h + x
        h.register_hook(lambda gradient: 1 / 0)
        return h, None

    def work(thread):
        x, h = sequence(features=4)
        with pytest.raises(ZeroDivisionError):
            tenter.scan(step, h, x)[0].sum().backward()
        assert threading.get_ident() not in _turns.turns

    in_threads(work)


def test_a_scan_inside_a_shared_stepwise_step_stays_fused():
    log, layers, (x, h) = [], nn.Sequential(nn.Linear(4, 4)), sequence(features=4)

    def inner(h, x):
        return layers(h + x).tanh(), None

    def outer(h, _):
        log.append(1)
        let_others_run()
        return tenter.scan(inner, h, x, fusion="required")

    expected = loop(lambda h, _: loop(inner, h, x), h, x)
    in_threads(lambda _: assert_close(tenter.scan(outer, h, x), expected))
    assert len(log) == ALL_STEPS


def test_a_lock_keeps_the_state_safe_from_any_thread_even_one_that_holds_it():
    class Counting(Gated):
        count, lock = 0, threading.RLock()

        def forward(self, x, h):
            with self.lock:
                self.count += 1
            return super().forward(x, h)

    rnn, (x, h) = tenter.Recurrent(Counting()), sequence()
    assert "`lock`" in rnn.explain(x, h).reason

    def work(thread):
        if thread < 2:
            return rnn(x, h)
        with rnn.cell.lock:
            return rnn(x, h) if thread == 2 else cell_loop(rnn.cell, x, h)

    in_threads(work)
    assert rnn.cell.count == ALL_STEPS


def test_steps_may_wait_for_each_other():
    log, barrier, (x, h) = [], threading.Barrier(THREADS), sequence()
    step = lambda h, x: (h, log.append(barrier.wait(60)))
    in_threads(lambda _: tenter.scan(step, h, x))
    assert sorted(log) == sorted([*range(THREADS)] * CALLS * STEPS)


@pytest.fixture
def pause():
    """A function that waits, and a context for the time that another thread is inside it."""
    events = hidden(has_begun=threading.Event(), may_end=threading.Event())

    def wait():
        events["has_begun"].set()
        events["may_end"].wait(60)

    @contextmanager
    def while_it_waits(call):
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(call)
            try:
                assert events["has_begun"].wait(60)
                yield
            finally:
                events["may_end"].set()
            result.result()

    return wait, while_it_waits


@pytest.mark.parametrize("fusion", ["auto", "off"])
def test_a_step_that_shares_nothing_is_not_held_up(pause, fusion):
    (wait, while_it_waits), log, (x, h) = pause, [], sequence(features=4)
    weights = [torch.randn(4, requires_grad=True)]

    def step(h, x):
        return h * weights[0] + x, h

    def waiting(h, x):
        return h, log.append(wait())

    with while_it_waits(lambda: tenter.scan(waiting, h, x, fusion=fusion)):
        for own in "required", "off":
            assert_same(tenter.scan(step, h, x, fusion=own), loop(step, h, x), weights)
    assert len(log) == STEPS


def test_a_recording_gives_way_to_a_step_that_waits_for_its_thread(pause, monkeypatch):
    monkeypatch.setattr(_turns, "RECORDING_SECONDS", 0.01)
    (wait, while_it_waits), log, (x, h) = pause, [], sequence()
    waiting, step = (
        lambda h, x: (h, log.append(wait())),
        lambda h, x: (h, log.append(1)),
    )
    with while_it_waits(lambda: tenter.scan(waiting, h, x, fusion="off")):
        assert "another thread" in tenter.explain(step, h, x).reason
        tenter.scan(step, h, x)
    assert log == [1] * STEPS + [None] * STEPS


def test_a_recording_that_waits_unseen_for_a_step_is_an_error(pause, monkeypatch):
    monkeypatch.setattr(_turns, "STEP_SECONDS", 0.01)
    (wait, while_it_waits), log, (x, h) = pause, [], sequence()
    waiting, step = (
        lambda h, x: (h, log.append(wait())),
        lambda h, x: (h, log.append(1)),
    )
    with (
        while_it_waits(lambda: tenter.scan(waiting, h, x)),
        pytest.raises(RuntimeError, match="another thread"),
    ):
        tenter.scan(step, h, x, fusion="off")
    assert log == [None] * STEPS
