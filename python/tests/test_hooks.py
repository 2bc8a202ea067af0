import copy
import pickle
import threading

import pytest
import tenter
import torch
from support import (
    Gated,
    assert_close,
    assert_same,
    cell_loop,
    gradients,
    hidden,
    loop,
    place,
    rows_alone,
    sequence,
)
from torch.nn.modules import module as everywhere


def scale_input(module, args):
    return tuple(2 * each for each in args)


def shift_output(module, args, output):
    return output + 0.5 if isinstance(output, torch.Tensor) else None


def clip_gradients(module, gradients, *_):
    return tuple(None if g is None else g.clamp(-0.2, 0.2) for g in gradients)


KINDS = {
    "forward_pre_hook": scale_input,
    "forward_hook": shift_output,
    "full_backward_pre_hook": clip_gradients,
    "full_backward_hook": clip_gradients,
}


def register(kind, module, hook):
    if module is None:
        return getattr(everywhere, f"register_module_{kind}")(hook)
    return getattr(module, f"register_{kind}")(hook)


def scan_of(cell, x, h, **options):
    """A Recurrent would meet a global hook itself."""
    return tenter.scan(lambda h, x: cell(x, h)[::-1], h, x, **options)[::-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_global", [False, True])
def test_a_hook_runs_once_a_step_on_real_data(device, kind, is_global):
    cell, (x, h), seen = Gated(), sequence(), []

    def hook(module, tensors, *rest):
        if module is cell.gate:
            seen.append(tensors[0].tolist())
            return KINDS[kind](module, tensors, *rest)
        return None

    with register(kind, None if is_global else cell.gate, hook):
        plan = tenter.Recurrent(cell).explain(x, h)
        assert not seen
        assert plan.reason == (
            "a global hook is registered"
            if is_global
            else f'"cell.gate" has hooks {place(Gated.forward, "self.gate")}'
        )
        assert_same(scan_of(cell, x, h), cell_loop(cell, x, h), [x, h])
    assert len(seen) == 2 * len(x)
    assert_close(torch.tensor(seen[:5]), torch.tensor(seen[5:]))
    assert_same(scan_of(cell, x, h, fusion="required"), cell_loop(cell, x, h), [x, h])


@pytest.mark.parametrize("is_global", [False, True])
def test_a_hook_that_is_always_called_sees_no_recording(is_global):
    cell, (x, h), seen = Gated(), sequence(), []
    add = (
        everywhere.register_module_forward_hook
        if is_global
        else cell.register_forward_hook
    )
    with add(lambda module, *_: seen.append(module), always_call=True):
        scan_of(cell, x, h)
    assert seen.count(cell) == len(x)


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_the_old_kind_of_backward_hook():
    cell, (x, h), seen = Gated(), sequence(), []
    cell.gate.register_backward_hook(tenter.traced(lambda *_: seen.append(1)))
    tenter.Recurrent(cell)(x, h)[0].sum().backward()
    assert len(seen) == len(x)


def test_a_hooked_module_that_nothing_registers_and_the_step_catches():
    hidden, (x, h), seen = {"layers": [Gated()]}, sequence(), []
    hidden["layers"][0].gate.register_forward_hook(lambda *_: seen.append(1))

    def step(h, x):
        try:
            return hidden["layers"][0](x, h)
        except BaseException:  # noqa: BLE001
            return h, h

    assert_close(tenter.scan(step, h, x), loop(step, h, x))
    assert len(seen) == 2 * len(x)


def test_hooks_that_the_step_does_not_meet_leave_it_fused():
    rnn, (x, h), seen = tenter.Recurrent(Gated(), fusion="required"), sequence(), []
    rnn.cell.spare = torch.nn.Linear(1, 1)
    rnn.cell.spare.register_forward_hook(lambda *_: seen.append("spare"))
    rnn.register_forward_hook(lambda *_: seen.append("rnn"))
    rnn.cell.gate.weight.register_hook(lambda _: seen.append("weight"))
    rnn(x, h)[0].sum().backward()
    assert seen == ["rnn", "weight"]


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


@pytest.mark.parametrize("on_weight", [False, True])
@pytest.mark.parametrize(
    "add",
    [
        lambda t: t.register_hook(lambda g: g.clamp(-0.1, 0.1)),
        lambda t: t.grad_fn.register_prehook(lambda g: (g[0].clamp(-0.1, 0.1),)),
        lambda t: t.grad_fn.register_hook(lambda g, _: (g[0].clamp(-0.1, 0.1),)),
    ],
)
@pytest.mark.parametrize("make", [torch.sin, Identity.apply])
def test_hooks_on_tensors_and_nodes(on_weight, add, make):
    w, (x, h) = torch.randn(4, requires_grad=True), sequence(features=4)

    def step(h, x):
        hooked = make(w if on_weight else h)
        add(hooked)
        return hooked * x + h * w, h

    with pytest.warns(tenter.StepwiseWarning):
        assert_same(tenter.scan(step, h, x), loop(step, h, x), [w, x, h])


def test_another_threads_hooks_run_during_a_recording():
    other, (x, h), seen = Gated(), sequence(), []
    other.register_forward_hook(lambda *_: seen.append(1))
    recording, has_called = threading.Event(), threading.Event()
    events = hidden(recording=recording, has_called=has_called)

    def step(h, x):
        events["recording"].set()
        events["has_called"].wait()
        return h * 2, h

    thread = threading.Thread(
        target=lambda: (recording.wait(), other(x[0], h), has_called.set())
    )
    thread.start()
    assert tenter.explain(step, h, x).fused
    thread.join()
    assert seen == [1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("where", ["gate", "cell", "everywhere"])
@pytest.mark.parametrize("ragged", [False, True])
def test_a_traced_hook_is_fused(device, kind, where, ragged):
    cell, (x, h) = Gated(), sequence()
    lengths = torch.tensor([2, 5, 1] if ragged else [5, 5, 5])
    sources = [x, h, *cell.parameters()]
    module = {"gate": cell.gate, "cell": cell, "everywhere": None}[where]
    with register(kind, module, tenter.traced(KINDS[kind])):
        fused = scan_of(
            cell, x, h, fusion="required", lengths=lengths if ragged else None
        )
        assert_same(fused, rows_alone(cell, x, h, lengths), sources)


def test_what_a_traced_hook_captures_gets_gradients(device):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    down, up = (torch.randn(s, requires_grad=True) for s in [(6, 1), (1, 4)])
    adapter = tenter.traced(lambda module, args, kwargs, y: y + args[0] @ down @ up)
    rnn.cell.gate.register_forward_hook(adapter, with_kwargs=True)
    assert_same(rnn(x, h), cell_loop(rnn.cell, x, h), [down, up, x])


@pytest.mark.parametrize("kind", KINDS)
def test_a_traced_hook_with_effects_runs_at_each_step(kind):
    rnn, (x, h), seen = tenter.Recurrent(Gated()), sequence(), []
    register(kind, rnn.cell.gate, tenter.traced(lambda m, t, *_: seen.append(t[0])))
    with pytest.warns(tenter.StepwiseWarning, match="changes `seen`|keeps a tensor"):
        gradients(rnn(x, h), [x])
    assert torch.stack(seen).isfinite().all() and len(seen) == len(x)


def test_an_ordinary_hook_beside_a_traced_one():
    rnn, (x, h), seen = tenter.Recurrent(Gated()), sequence(), []
    rnn.cell.gate.register_forward_hook(tenter.traced(shift_output))
    rnn.cell.candidate.register_forward_hook(lambda *_: seen.append(1))
    assert_close(rnn(x, h), cell_loop(rnn.cell, x, h))
    assert len(seen) == 2 * len(x)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_keeps_its_traced_hooks(kind, duplicate):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    register(kind, rnn.cell.gate, tenter.traced(KINDS[kind]))
    assert_same(duplicate(rnn)(x, h), cell_loop(rnn.cell, x, h), [x, h])


def test_traced_backward_hooks_run_in_pytorchs_order(device):
    rnn, (x, h) = tenter.Recurrent(Gated(), fusion="required"), sequence()
    gate, weight = rnn.cell.gate, torch.randn(4, 6)
    gate.register_full_backward_pre_hook(tenter.traced(clip_gradients))
    gate.register_full_backward_pre_hook(
        tenter.traced(lambda m, g: (g[0] * 3,)), prepend=True
    )
    gate.register_full_backward_hook(
        tenter.traced(lambda m, i, o: (i[0] + o[0] @ weight,))
    )
    gate.register_forward_hook(tenter.traced(shift_output))
    assert_same(rnn(x, h), cell_loop(rnn.cell, x, h), [x, h, *rnn.parameters()])
    with torch.no_grad():
        assert_close(rnn(x, h), cell_loop(rnn.cell, x, h))
    assert everywhere.BackwardHook is torch.utils.hooks.BackwardHook


def test_a_traced_hook_that_does_not_fuse_is_named():
    def sorting(module, gradients):
        return (gradients[0].sort(1).values,)

    rnn, (x, h) = tenter.Recurrent(Gated()), sequence()
    rnn.cell.gate.register_full_backward_pre_hook(tenter.traced(sorting))
    with pytest.warns(tenter.StepwiseWarning) as caught:
        assert_same(rnn(x, h), cell_loop(rnn.cell, x, h), [x, h])
    assert place(sorting, ".sort(") in str(caught[0].message)
