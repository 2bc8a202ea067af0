"""A pure step is not recorded again, and must still follow every change as a loop does."""

import functools
import gc
import math
import threading
import time
import types
from collections import namedtuple

import pytest
import tenter
import torch
from support import assert_close, assert_same, loop, sequence
from tenter import _step
from torch.nn import functional


@pytest.fixture
def recordings(monkeypatch):
    found = []
    record = _step.Step.record

    def counting(self, *arguments):
        found.append(None)
        return record(self, *arguments)

    monkeypatch.setattr(_step.Step, "record", counting)
    return found


@pytest.fixture
def check(recordings):
    """Compares two calls with the loop, and says whether the second went without a recording."""

    def check(step, *weights, x=None, h=None, fusion="required"):
        usual = sequence(features=4)
        x, h = usual[0] if x is None else x, usual[1] if h is None else h
        sources = [each for each in (x, h, *weights) if each.requires_grad]
        for _ in range(2):
            recordings.clear()
            result = tenter.scan(step, h, x, fusion=fusion)
            if torch.is_grad_enabled() and sources:
                assert_same(result, loop(step, h, x), sources)
            else:
                assert_close(result, loop(step, h, x))
        return not recordings

    return check


def weight(*shape):
    return torch.randn(shape).div(2).requires_grad_()


def twice(h):
    return h, h


class Spike(torch.autograd.Function):
    slope = 10

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + Spike.slope * ctx.saved_tensors[0].abs()) ** 2


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


WHOLE_WEIGHTS = {
    "linear": lambda h, w: functional.linear(h, w),
    "matmul": lambda h, w: h @ w,
    "transposed": lambda h, w: h @ w.T,
    "both ways": lambda h, w: h @ w + h @ w.t(),
    "table": lambda h, w: (h[:, :, None] * w).sum(1),
    "viewed": lambda h, w: (h.repeat(1, 4) * w.view(-1))[:, 2:6],
    "custom": lambda h, w: Spike.apply(h @ w) + h * math.pi,
}


def step_of(mix, w):
    return lambda h, x: twice((mix(h, w) + x).tanh())


@pytest.mark.parametrize("name", WHOLE_WEIGHTS)
def test_a_new_closure_with_new_weights_is_not_recorded(
    name, device, check, recordings
):
    weights = [weight(4, 4), weight(4, 4)]
    x, h = sequence(features=4)
    torch.set_default_device(None)  # It is a mode, which would see each operation.
    first, second = (step_of(WHOLE_WEIGHTS[name], w) for w in weights)
    tenter.scan(first, h, x, fusion="required")
    recordings.clear()
    result = tenter.scan(second, h, x, fusion="required")
    assert not recordings
    torch.set_default_device(device)
    assert_same(result, loop(second, h, x), [x, h, weights[1]])


WORK_ON_WEIGHTS = {
    "computed": lambda h, w: h @ w.exp(),
    "a row": lambda h, w: h * w[1],
    "an element": lambda h, w: h * w.detach()[1, 2],
    "float": lambda h, w: h * float(w.detach()[1, 2]),
    "item": lambda h, w: h * w[1, 2].item(),
    "tolist": lambda h, w: h * w.tolist()[1][2],
    "numpy": lambda h, w: h * float(w.detach().numpy()[1, 2]),
    "math": lambda h, w: h * math.cos(w.detach()[1, 2]),
    "branch": lambda h, w: h if w[1, 2] > 0 else -h,
    "as a number": lambda h, w: torch.add(h, h, alpha=w.detach()[1, 2]),
    "in a list": lambda h, w: h * torch.tensor([w.detach()[1, 2]])[0],
    "copied": lambda h, w: h * w.detach().T.reshape(-1)[3],
    "text": lambda h, w: h * float(f"{w[1, 2]:.2f}"),
    "detached": lambda h, w: h @ w.detach(),
    "data": lambda h, w: h @ w.data,
    "own gradient": lambda h, w: h @ Reversed.apply(w),
}


@pytest.mark.parametrize("name", WORK_ON_WEIGHTS)
def test_work_on_weights_follows_their_numbers(name, check):
    w = weight(4, 4)
    step = step_of(WORK_ON_WEIGHTS[name], w)
    for _ in range(2):
        assert not check(step, w)
        w.data.neg_()


def test_cut_points_in_a_tensor_are_read_again(check):
    cut = torch.tensor([1])
    for _ in range(2):
        check(lambda h, x: twice(h + torch.cat(x.tensor_split(cut, 1)[::-1], 1)))
        cut.add_(1)


def test_a_number_in_a_tensor_is_read_again(check):
    scale = torch.tensor(0.5)
    for _ in range(2):
        check(lambda h, x: twice(h * scale + x))
        scale.neg_()


SCALE = 0.5
settings = types.ModuleType("settings")
settings.scale = 0.5


def scaled(h, scale=0.5, *, shift=0.0):
    return h * scale + shift


def marked():
    pass


marked.scale = 0.5


class Constants:
    scale = 0.5

    @classmethod
    def of(cls, h):
        return h * cls.scale


class Derived(Constants):
    pass


def matched(h):
    match settings:
        case object(scale=0.5):
            return h
    return -h


DEFAULT = CHOSEN = (1, 2)
NESTED = {"scales": [0.25, (0.5,)]}
PARTIAL = functools.partial(scaled, shift=0.5)
CHANGES = {
    "global": (lambda h: h * SCALE, lambda p: p.setitem(globals(), "SCALE", 0.25)),
    "type": (
        lambda h: h * isinstance(SCALE, float),
        lambda p: p.setitem(globals(), "SCALE", True),
    ),
    "module": (lambda h: h * settings.scale, lambda p: p.setattr(settings, "scale", 2)),
    "pattern": (matched, lambda p: p.setattr(settings, "scale", 2)),
    "identity": (
        lambda h: h if CHOSEN is DEFAULT else -h,
        lambda p: p.setitem(globals(), "CHOSEN", (*DEFAULT,)),
    ),
    "default": (scaled, lambda p: p.setattr(scaled, "__defaults__", (0.25,))),
    "keyword": (scaled, lambda p: p.setitem(scaled.__kwdefaults__, "shift", 1)),
    "partial": (PARTIAL, lambda p: p.setitem(PARTIAL.keywords, "shift", 1)),
    "code": (
        scaled,
        lambda p: p.setattr(scaled, "__code__", (lambda h, s, *, shift: -h).__code__),
    ),
    "function": (lambda h: h * marked.scale, lambda p: p.setattr(marked, "scale", 2)),
    "base class": (Derived.of, lambda p: p.setattr(Constants, "scale", 2)),
    "override": (Derived.of, lambda p: p.setattr(Derived, "scale", 2)),
    "nested": (
        lambda h: h * NESTED["scales"][1][0],
        lambda p: p.setitem(NESTED, "scales", [0.25, (2,)]),
    ),
    "backward": (Spike.apply, lambda p: p.setattr(Spike, "slope", 1)),
    "builtin": (
        lambda h: abs(h),
        lambda p: p.setitem(globals(), "abs", torch.neg),
    ),
    "of torch": (lambda h: torch.sin(h), lambda p: p.setattr(torch, "sin", torch.cos)),
    "method": (
        lambda h: h.sin(),
        lambda p: p.setattr(torch.Tensor, "sin", torch.Tensor.cos),
    ),
    "operator": (
        lambda h: 1 - h,
        lambda p: p.setattr(torch.Tensor, "__rsub__", lambda h, _: h.cos()),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_it_follows_a_change_between_calls(name, check):
    function, change = CHANGES[name]

    def step(h, x):
        return twice(function(h) + x)

    assert check(step)
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        check(step)
    assert check(step)


def named_function(name):
    def function():
        pass

    function.__qualname__ = name
    return function


@pytest.mark.parametrize(
    "named",
    [
        named_function,
        types.ModuleType,
        lambda name: type(name, (), {}),
        lambda name: type("Mode", (), {"__module__": name}),
    ],
)
def test_it_tells_things_apart_by_their_names(named, check):
    for mode in named("plus"), named("minus"):
        assert check(lambda h, x, m=mode: twice(h + x if "plus" in str(m) else h - x))


def test_it_follows_the_kinds_of_its_tensors(check):
    frozen = torch.randn(4, 4)
    for w in (
        frozen,
        weight(4, 4),
        weight(4, 4).T,
        weight(5, 4)[1:],
        weight(4).expand(4, 4),
    ):
        for mix in WHOLE_WEIGHTS["transposed"], WHOLE_WEIGHTS["table"]:
            check(step_of(mix, w), w)
            with torch.no_grad():
                check(step_of(mix, w), w)
            with torch.inference_mode():
                check(step_of(mix, w), w)
    for batch in 4, 1, 3:
        x, h = sequence(batch=batch, features=4)
        assert check(lambda h, x: twice(h / len(h) + x), x=x, h=h)


def test_it_follows_which_weights_are_one(check):
    def step_with(a, b):
        return lambda h, x: twice((h @ a + x @ b.T).tanh())

    a, b = weight(4, 4), weight(4, 4)
    for pair in (a, a), (a, b), (a, a.view(4, 4)), (a, a.detach()), (b, b):
        check(step_with(*pair), a, b)


def test_a_view_is_not_taken_for_another_weight_at_its_address(check):
    def step_with(*parts):
        return lambda h, x: twice(h * parts[0][4:] + x * parts[1])

    one, other = weight(8), weight(8)
    for second in one[4:], other[4:]:
        check(step_with(one, second), one, other)


def test_it_follows_the_default_dtype():
    x, h = sequence(features=4)
    for dtype in torch.float64, torch.float32:
        torch.set_default_dtype(dtype)
        for _ in range(2):
            y = tenter.scan(lambda h, x: (h, (x > 0) * 0.5), h, x, fusion="required")[1]
            assert y.dtype == dtype


def test_nests_come_back_as_the_step_makes_them(check):
    x, h = sequence(features=4)
    for key in "a", "b":
        assert check(lambda h, x, key=key: (h + x, {key: [h, None], "x": (x * 2,)}))

    def step(h, x):
        return h + x["a"], x["b"] * 2

    for xs in {"a": x, "b": -x}, {"b": x, "a": -x}, {"a": x, "b": -x}:
        assert_close(tenter.scan(step, h, xs, fusion="required"), loop(step, h, xs))


@pytest.mark.parametrize(
    "options",
    [
        {"reverse": True},
        {"segment_steps": 2},
        {"lengths": torch.tensor([5, 0, 2])},
        {"resets": torch.eye(5, 3)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_apply_to_an_earlier_recording(options, check, recordings):
    w = weight(4, 4)
    x, h = sequence(features=4)
    step = step_of(WHOLE_WEIGHTS["custom"], w)
    assert check(step, w)
    for _ in range(2):
        recordings.clear()
        result = tenter.scan(step, h, x, fusion="required", **options)
    assert bool(recordings) == ("resets" in options)
    assert_same(result, tenter.scan(step, h, x, fusion="off", **options), [x, h, w])


def test_a_hook_on_a_module_is_seen(check):
    layer, calls = torch.nn.Linear(4, 4), []
    x, h = sequence(features=4)

    def step(h, x):
        return twice(layer(h) + x)

    assert not check(step, layer.weight)
    layer.register_forward_hook(lambda *_: calls.append(None))
    tenter.scan(step, h, x)
    assert len(calls) == len(x)


def test_a_mode_sees_the_step(check):
    class Cosines(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (torch.cos if function is torch.sin else function)(
                *args, **kwargs or {}
            )

    def step(h, x):
        return twice(torch.sin(h) + x)

    assert check(step)
    with Cosines():
        assert not check(step)


Pair = namedtuple("Pair", "scale shift")
lazy = types.ModuleType("lazy")
lazy.__getattr__ = lambda name: 0.5 if name == "scale" else getattr(None, name)
PAIR, SPACE, MANY = Pair(0.5, 1), types.SimpleNamespace(scale=0.5), [0.5] * 1000
IMPURE = {
    "clock": lambda: time.time() > 0,
    "instance": lambda: SPACE.scale,
    "named tuple": lambda: PAIR.scale,
    "lazy module": lambda: lazy.scale,
    "setting": lambda: torch.get_num_threads() > 0,
    "globals": lambda: globals()["SCALE"],
    "by text": lambda: scaled.__globals__["SCALE"],
    "format": lambda: float("{0.scale}".format(settings)),  # noqa: UP030, UP032
    "many": lambda: MANY[-1],
}


@pytest.mark.parametrize("name", IMPURE)
def test_any_other_step_is_recorded_at_each_call(name, check):
    scale = IMPURE[name]
    assert not check(lambda h, x: twice(h * scale() + x))


def test_each_call_draws_anew():
    x, h = sequence(features=4)
    first, second = (
        tenter.scan(lambda h, x: (h, torch.rand_like(x)), h, x, fusion="required")[1]
        for _ in range(2)
    )
    assert not first.equal(second)


@pytest.mark.filterwarnings("ignore::tenter.StepwiseWarning")
def test_an_effect_that_changed_nothing_at_first_happens_later(check):
    flags = {"seen": True}

    def step(h, x):
        flags["seen"] = True
        return twice(h + x)

    assert check(step)
    flags["seen"] = False
    tenter.scan(step, *sequence(features=4)[::-1])
    assert flags["seen"]


def test_a_change_just_before_the_recording_is_not_remembered(check, monkeypatch):
    scales = [0.5]

    def step(h, x):
        return twice(h * scales[0] - x)

    begin = _step.Step.begin
    with monkeypatch.context() as patch:
        patch.setattr(
            _step.Step, "begin", lambda self: (scales.__setitem__(0, 2), begin(self))
        )
        tenter.scan(step, *sequence(features=4)[::-1], fusion="required")
    scales[0] = 0.5
    assert check(step)


def test_threads_keep_their_own_weights():
    x, h = sequence(features=4)
    weights = [weight(4, 4) for _ in range(4)]
    steps = [step_of(WHOLE_WEIGHTS["custom"], w) for w in weights]
    results = {}

    def run(step):
        results[step] = [tenter.scan(step, h, x, fusion="required") for _ in range(30)]

    threads = [threading.Thread(target=run, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for step, w in zip(steps, weights):
        for result in results[step][::7]:
            assert_same(result, loop(step, h, x), [x, w])


def mix_by_a_class_that_holds(w):
    class Mix:
        def of(h, _):
            return h @ w

    return lambda h, w: Mix.of(h, w)


@pytest.mark.parametrize("by_a_class", [False, True])
def test_it_holds_none_of_the_weights(by_a_class, check):
    w = weight(4, 4)
    mix = mix_by_a_class_that_holds(w) if by_a_class else WHOLE_WEIGHTS["table"]
    assert check(step_of(mix, w), w)
    storage = torch.multiprocessing.reductions.StorageWeakRef(w.untyped_storage())
    del w, mix
    gc.collect()
    assert storage.expired()
