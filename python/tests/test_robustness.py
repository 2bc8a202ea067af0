"""Misused symbols, exceptions, Ctrl-C, the GIL and leaks."""

import copy
import gc
import io
import os
import pickle
import random
import signal
import sys
import threading
import traceback
import types
import weakref
from pathlib import Path

import numpy
import pytest
import tenter
import torch
from support import Clip, Gated, assert_close, cell_loop, sequence

pytestmark = pytest.mark.filterwarnings("ignore")

USES = [
    *(
        repr,
        len,
        bool,
        float,
        list,
        hash,
        reversed,
        copy.copy,
        copy.deepcopy,
        pickle.dumps,
    ),
    *(numpy.asarray, numpy.from_dlpack, torch.from_dlpack, torch.tensor, torch.asarray),
    *(torch.Tensor, torch.nn.Parameter, torch.utils.dlpack.to_dlpack),
    lambda h: torch.save(h, io.BytesIO()),
    lambda h: torch.tensor([h[0, 0]]),
    lambda h: h.as_subclass(torch.nn.Parameter),
    lambda h: torch.zeros(3, 4).set_(h),
    lambda h: torch.zeros(3, 4).copy_(h).numpy(),
    lambda h: torch.zeros(3, 4).add_(h).untyped_storage().tolist(),
    lambda h: torch.zeros(3, 4).add_(h).tolist(),
    lambda h: setattr(torch.zeros(3, 4), "data", h),
    lambda h: setattr(h, "data", torch.zeros(3, 4)),
    lambda h: setattr(h, "grad", h * 2),
    lambda h: torch.utils.swap_tensors(h, torch.zeros(3, 4)),
    lambda h: h.apply_(abs),
    lambda h: h.map_(h, max),
    lambda h: torch.autograd.grad(h.sum(), h),
    lambda h: torch.func.vmap(torch.sin)(h),
    lambda h: torch.func.grad(torch.sum)(h),
    lambda h: torch.compile(torch.sin, backend="eager")(h),
    lambda h: torch.jit.trace(torch.sin, h),
    lambda h: torch.sparse_coo_tensor(torch.tensor([[0, 1, 2]]), h).to_dense(),
    lambda h: torch.nested.as_nested_tensor([h, h]),
    lambda h: tenter.nn.GRU(4, 4).stream(batch=3).process(h[None]),
]


def member(name, *arguments):
    def use(h):
        found = getattr(h, name)
        return found(*[h for _ in arguments]) if callable(found) else found

    use.__name__ = name
    return use


def attempt(use, h):
    try:
        use(h)
    except Exception:  # noqa: BLE001
        return False
    return True


def step_with(use):
    def step(h, x):
        use(h + x)
        return h, None

    return step


def test_no_use_of_a_symbol_crashes():
    """Each of a tensor's members is tried, during the recording and after it."""
    members = [
        member(name, *given) for name in dir(torch.Tensor) for given in [(), [1]]
    ]
    uses, (x, h), stale = USES + members, sequence(steps=1, features=4), []
    hidden = types.MappingProxyType({"stale": stale}).copy

    def keeping(h, x):
        eval("stale", hidden()).extend(h.clone() for _ in uses)
        return h, None

    with pytest.raises(RuntimeError, match="keeps one"):
        tenter.explain(keeping, h, x)
    outcomes = {attempt(use, symbol) for use, symbol in zip(uses, stale, strict=True)}
    for use in uses:
        outcomes.add(attempt(lambda step: tenter.explain(step, h, x), step_with(use)))
    assert outcomes == {False, True}
    cell, (x, h) = Gated(), sequence()
    assert_close(tenter.Recurrent(cell, fusion="required")(x, h), cell_loop(cell, x, h))


class Mine(KeyError):
    pass


def fail(error):
    raise error


@pytest.mark.parametrize("fusion", ["auto", "off", "required"])
@pytest.mark.parametrize("error", [Mine, KeyboardInterrupt, SystemExit])
def test_an_exception_keeps_its_type_and_traceback(fusion, error):
    log, (x, h) = [], sequence()

    def step(h, x):
        log.append(h)
        fail(error("mine"))

    with pytest.raises(error, match="mine") as caught:
        tenter.scan(step, h, x, fusion=fusion)
    frames = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert frames[-2:] == ["step", "fail"]
    assert all(each is h for each in log)


@pytest.mark.parametrize("on_weight", [False, True])
def test_ctrl_c_while_a_custom_backward_is_recorded(on_weight):
    class Interrupted(Clip):
        @staticmethod
        def backward(ctx, gradient):
            signal.raise_signal(signal.SIGINT)
            return gradient

    w, (x, h) = torch.ones(4, requires_grad=True), sequence()
    with pytest.raises(KeyboardInterrupt):
        tenter.scan(
            lambda h, x: (h * Interrupted.apply(w if on_weight else h), None), h, x
        )


@pytest.mark.parametrize("fusion", ["required", "off"])
def test_ctrl_c_at_any_moment_gets_out_and_leaves_nothing_behind(fusion):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion=fusion), sequence()
    expected = cell_loop(rnn.cell, x, h)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    moments, results = random.Random(0), []

    def call_until_interrupted():
        signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-3))
        for _ in range(10_000):
            rnn(x, h)

    try:
        for _ in range(2000):
            with pytest.raises(KeyboardInterrupt):
                call_until_interrupted()
            assert not torch.nn.modules.module._global_forward_pre_hooks
            assert not tenter._turns.turns
    finally:
        signal.signal(signal.SIGALRM, before)
    thread = threading.Thread(target=lambda: results.append(rnn(x, h)), daemon=True)
    thread.start()
    thread.join(60)  # A lock that was left held would stop only another thread.
    assert_close(results, [expected])


def test_the_gil_is_free_while_a_kernel_runs():
    """With an endless interval, another thread only gets the GIL where it is given up. So the
    kernel can only see the thread's write if it runs beside it."""
    x = torch.zeros(1_000_000, 1, 1)
    h, w = torch.zeros(1, 64), torch.randn(64, 64) / 16

    def step(h, x):
        return (h @ w).tanh(), x + 0

    samples, done = x.numpy(), threading.Event()

    def count():
        while not done.wait(0.001):
            samples[[0, -1]] += 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=count)
    thread.start()
    try:
        _, y = tenter.scan(step, h, x, fusion="required")
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert y[-1] > y[0] + 1


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf(
        "SC_PAGE_SIZE"
    )


def test_100_000_calls_leak_nothing():
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence(steps=2)

    def calls(count):
        for index in range(count):
            if index % 100 > 2:
                tenter.scan(lambda h, x: (h * 0.5, x), h, x, fusion="required")
                continue
            log = []
            rnn(x, h)[0].sum().backward()
            tenter.scan(lambda h, x: (Clip.apply(h), x), h, x)[0].sum().backward()
            tenter.scan(lambda h, x: (h, log.append(h.sort())), h, x)  # noqa: B023
            tenter.scan(lambda h, x: (h, x * x.tolist()[0][0]), h, x)
        gc.collect()
        return resident_bytes(), sys.getallocatedblocks(), sys.getrefcount(x)

    before, after = calls(5_000), calls(100_000)
    # Ten bytes a call are less than any allocation.
    assert after[0] - before[0] < 1_000_000
    assert after[1] - before[1] < 1_000 and after[2] == before[2]


def test_a_call_holds_on_to_nothing():
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    gc.disable()
    try:
        rnn(x, h)
        references = [
            weakref.ref(each) for each in (rnn.cell, rnn.cell.gate.weight, x, h)
        ]
        del rnn, x, h
        assert [each() for each in references] == [None] * 4
    finally:
        gc.enable()
