import warnings
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import tenter
import torch
from support import assert_close, assert_same, loop, place, sequence

Pair = namedtuple("Pair", ["count", "memory"])


def decay(h, x):
    h = 0.5 * h + x
    return h, h.tanh()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("segment_steps", [0, 2])
def test_nests_of_any_rank_and_dtype(device, reverse, segment_steps):
    rate = torch.rand(2, 1, requires_grad=True)

    def step(state, x):
        count, memory = state["pair"]
        memory = rate * memory + x["k"].unsqueeze(2) * x["v"][0].unsqueeze(1)
        y = OrderedDict(read=(x["k"].unsqueeze(2) * memory).sum(1), none=None)
        return {"none": None, "pair": Pair(count + 1, memory)}, [y, count > 1]

    k, v = (torch.randn(5, 3, n, requires_grad=True) for n in (2, 4))
    memory = torch.randn(3, 2, 4, requires_grad=True)
    init = {"pair": Pair(torch.zeros(3, dtype=torch.long), memory), "none": None}
    xs = {"k": k, "v": (v,)}
    last, ys = tenter.scan(
        step, init, xs, fusion="required", reverse=reverse, segment_steps=segment_steps
    )
    assert type(last["pair"]) is Pair and type(ys[0]) is OrderedDict
    assert_same((last, ys), loop(step, init, xs, reverse), [rate, k, v, memory])


def test_tensors_without_a_batch_axis(device):
    w = torch.randn(4, 4, requires_grad=True)

    def step(state, x):
        h = (w @ state[0] + x).tanh()
        return (h, state[1] + h.sum()), h.mean()

    init, xs = (torch.zeros(4), torch.tensor(0.0)), torch.randn(6, requires_grad=True)
    fused = tenter.scan(step, init, xs, fusion="required")
    assert_same(fused, loop(step, init, xs), [w, xs])


def test_no_input_no_state_and_no_steps(device):
    last, ys = tenter.scan(
        lambda h, _: (h * 2, h), torch.ones(2, 1), steps=3, fusion="required"
    )
    assert last.tolist() == [[8], [8]] and ys[:, 0, 0].tolist() == [1, 2, 4]
    x, h = sequence(features=4)
    assert_close(
        tenter.scan(lambda _, x: (None, x * 2), None, x, fusion="required"),
        (None, x * 2),
    )
    for fusion in "required", "off":
        assert_close(tenter.scan(decay, h, x[:0], fusion=fusion), (h, x[:0]))


@pytest.mark.parametrize("fusion", ["required", "off"])
def test_lengths_resets_and_batch_first(device, fusion):
    x, h = sequence(features=4)
    fresh = torch.randn(4, requires_grad=True)
    lengths, resets = torch.tensor([5, 0, 3]), torch.rand(5, 3) < 0.4

    def masked(h, x):
        x, reset, running = x
        following, y = decay(torch.where(reset, fresh, h), x)
        return torch.where(running, following, h), y * running

    running = torch.arange(5).unsqueeze(1) < lengths
    last, y = loop(masked, h, (x, resets.unsqueeze(2), running.unsqueeze(2)))
    actual = tenter.scan(
        decay,
        h,
        x.transpose(0, 1),
        fusion=fusion,
        batch_first=True,
        lengths=lengths,
        resets=resets.t(),
        reset_to=fresh,
    )
    assert_same(actual, (last, y.transpose(0, 1)), [x, h, fresh])


def test_running_rows():
    x, h = sequence()
    _, running = tenter.scan(
        lambda h, x: (h, tenter.running_rows().sum().expand(3)),
        h,
        x,
        lengths=torch.tensor([5, 1, 3]),
        fusion="off",
    )
    assert running[:, 0].tolist() == [3, 2, 2, 1, 1]


def test_a_scan_inside_a_step(device):
    def outer(scan):
        return lambda h, x: (scan(decay, h, x.transpose(0, 1))[0], h)

    x, h = torch.randn(5, 3, 2, 4, requires_grad=True), torch.randn(3, 4)
    fused = tenter.scan(outer(tenter.scan), h, x, fusion="required")
    assert_same(fused, loop(outer(loop), h, x), [x])


def test_each_call_reads_the_live_closure():
    x, h = sequence(features=4)
    for rate in 0.1, 0.7:

        def step(h, x):
            return rate * h + x, h  # noqa: B023

        assert_close(tenter.scan(step, h, x, fusion="required"), loop(step, h, x))


def test_explain_names_the_line_of_each_obstacle():
    def sorted_rows(h):
        return h.sort(1).values

    def step(h, x):
        h = sorted_rows(h) + x
        h = torch.nn.functional.conv1d(h.unsqueeze(1), torch.ones(1, 1, 1))[:, 0]
        return h * h.max().item(), h

    x, h = sequence(features=4)
    plan = tenter.explain(step, h, x)
    reasons = plan.reason.split("; ")
    assert not plan.fused and str(plan) == f"stepwise: {plan.reason}"
    assert "sort" in reasons[0] and reasons[0].endswith(place(sorted_rows, ".sort("))
    assert "conv1d" in reasons[1] and reasons[1].endswith(place(step, "conv1d"))
    assert reasons[-1].endswith(place(step, "item"))


def test_explain_names_the_line_that_reads_data():
    def step(h, x):
        return h + x.tolist()[0][0], h

    x, h = sequence()
    assert tenter.explain(step, h, x).reason.endswith(place(step, "tolist"))


def test_explain_of_a_fused_call():
    x, h = sequence(features=4)
    plan = tenter.explain(decay, h, x)
    assert (
        str(plan) == "fused"
        and "tanh" in plan.graph.lower()
        and "backward" in plan.code
    )


def test_a_stepwise_call_warns_once_at_the_callers_line(device):
    def step(h, x):
        return h - h.mean(0) + x, h.sum()

    x, h = sequence(features=4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            actual = tenter.scan(step, h, x)
    assert [(w.category, w.filename) for w in caught] == [
        (tenter.StepwiseWarning, __file__)
    ]
    assert 'fusion="off" silences' in str(caught[0].message)
    assert_same(actual, loop(step, h, x), [x, h])
    with pytest.raises(RuntimeError, match='fusion="required" is set.*mean'):
        tenter.scan(step, h, x, fusion="required")


def test_a_write_in_place_to_what_may_be_a_copy_or_not():
    w = torch.randn(2, 2, 2)

    def step(h, x):
        mixed = torch.einsum("bhi,hij->bhj", h.view(3, 2, 2), w)
        mixed.contiguous().add_(1)
        return mixed.reshape(3, 4).tanh() + x, h

    x, h = sequence(features=4)
    with pytest.warns(tenter.StepwiseWarning, match="layout"):
        assert_same(tenter.scan(step, h, x), loop(step, h, x), [x, h])


def test_writes_in_place_to_temporaries(device):
    def step(h, x):
        total = torch.zeros(3, 4)
        total += h
        total[:, :2] += x
        return (total * 0.5).tanh_(), total

    x, h = sequence()
    assert_same(tenter.scan(step, h, x, fusion="required"), loop(step, h, x), [x, h])


def test_a_tensor_subclass_keeps_its_functions():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return result * 2 if function is torch.Tensor.tanh else result

    x, h = sequence(features=4)
    _, y = tenter.scan(decay, h, x.as_subclass(Doubling))
    assert_close(y.as_subclass(torch.Tensor), 2 * loop(decay, h, x)[1])


def test_threads():
    def work(seed):
        x, h = sequence(steps=3 + seed, features=4)
        assert_same(
            tenter.scan(decay, h, x, fusion="required"), loop(decay, h, x), [x, h]
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


@pytest.mark.parametrize(
    "changes, error, words",
    [
        ({"step": 3}, TypeError, "callable"),
        ({"init": 0.0}, TypeError, "got a float"),
        ({"xs": None}, ValueError, "steps=n"),
        ({"xs": torch.tensor(1.0)}, ValueError, "axis of steps"),
        ({"fusion": "on"}, ValueError, "'auto', 'off', 'required'"),
        ({"schedule": "fast"}, ValueError, "'per_step'"),
        ({"steps": 2.5}, TypeError, "steps to be of type int"),
        ({"steps": 2}, ValueError, "input's 5"),
        ({"lengths": [1, 2, 3]}, TypeError, "lengths to be a tensor"),
        ({"lengths": torch.ones(3)}, TypeError, r"long\(\)"),
        ({"lengths": torch.tensor([1, 2, 6])}, ValueError, "from 0 to"),
        ({"reset_to": (torch.ones(4),)}, TypeError, "nested as the state"),
        ({"step": lambda h, x: h}, TypeError, "a pair"),
        (
            {"step": lambda h, x: ((h,), h)},
            TypeError,
            r"Tensor, but got tuple\(Tensor\)",
        ),
        ({"step": lambda h, x: (h[:, :2], h)}, ValueError, r"\[3, 2\].$"),
        ({"init": torch.zeros(4)}, ValueError, r"shape \[4\],.*expand\(\[3, 4\]\)"),
        ({"init": torch.zeros(1, 4)}, ValueError, r"\[1, 4\],.*expand\(\[3, 4\]\)"),
        ({"init": torch.zeros(3, 1)}, ValueError, r"\[3, 1\],.*expand\(\[3, 4\]\)"),
        ({"step": lambda h, x: (h, 1)}, TypeError, "got a int"),
        (
            {"step": lambda h, x: (h, h.sum()), "lengths": torch.tensor([1, 2, 3])},
            ValueError,
            "3 rows",
        ),
    ],
)
def test_bad_arguments(changes, error, words):
    x, h = sequence(features=4)
    with pytest.raises(error, match=words):
        tenter.scan(**{"step": decay, "init": h, "xs": x} | changes)
