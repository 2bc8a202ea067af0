"""Steps that a recording would get wrong, and that therefore run stepwise."""

import pytest
import tenter
import torch
from support import assert_close, assert_same, loop, sequence
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::tenter.StepwiseWarning")


def test_a_tensor_hook_behind_a_look_at_the_history_runs():
    def step(h, x):
        z = h + x
        if z.grad_fn is not None:
            z.register_hook(torch.zeros_like)
        return z, z

    x = torch.ones(4, 2, 3, requires_grad=True)
    assert "`grad_fn`" in tenter.explain(step, torch.zeros(2, 3), x).reason
    tenter.scan(step, torch.zeros(2, 3), x)[1].sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize(
    "asks", [lambda h: h.requires_grad, lambda h: getattr(h, "requires_grad", None)]
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("trains_state", [False, True])
def test_a_branch_on_requires_grad(asks, mode, trains_state):
    def step(h, x):
        return h * (2 if asks(h) else 3) + x, h

    x, h = sequence(features=4)
    h.requires_grad_(trains_state)
    assert "`requires_grad`" in tenter.explain(step, h, x).reason
    with mode():
        assert_close(tenter.scan(step, h, x), loop(step, h, x))


def test_a_custom_function_that_asks_only_whether_to_save_is_fused():
    class Saving(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            if x.requires_grad:
                ctx.save_for_backward(x)
                ctx.scale = scale
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0] * ctx.scale, None

    class Choosing(Saving):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x)
            ctx.scale = scale
            if x.requires_grad:
                x = x * 2
            return x.sin()

    x, h = sequence(features=4)
    for function, fusion in (Saving, "required"), (Choosing, "auto"):
        step = lambda h, x, f=function: (f.apply(h, 0.5) + x, h)
        actual = tenter.scan(step, h.detach(), x, fusion=fusion)
        assert_same(actual, loop(step, h.detach(), x), [x])


def test_a_custom_function_that_saves_the_answer_is_not():
    class Telling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.share = 1
            if b.requires_grad:
                ctx.share = 0.5
            return a + b

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.share, gradient * ctx.share

    def step(h, x):
        return Telling.apply(h, x), h

    x, h = sequence(features=4)
    assert_same(tenter.scan(step, h, x.detach()), loop(step, h, x.detach()), [h])


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, gradient):
        (a, b), of_a, of_b = ctx.saved_tensors, None, None
        if ctx.needs_input_grad[0]:
            of_a = (gradient * b).mul_(2)
        if b is not None and ctx.needs_input_grad[1]:
            of_b = gradient * a
            of_b /= 2
        return of_a, of_b


class InExpressions(Product):
    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        of_a = gradient * b if ctx.needs_input_grad[0] else None
        return of_a, gradient * a if ctx.needs_input_grad[1] else None


class InForward(Product):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b * (2 if ctx.needs_input_grad[1] else 1)


class ByReturning(Product):
    @staticmethod
    def backward(ctx, gradient):
        if ctx.needs_input_grad[1]:
            return gradient / 2, gradient / 2
        return gradient, None


class ByAssigning(Product):
    @staticmethod
    def backward(ctx, gradient):
        if ctx.needs_input_grad[1]:
            gradient = gradient / 2
        return gradient, gradient


class InPlace(Product):
    @staticmethod
    def backward(ctx, gradient):
        shared = gradient.clone()
        of_b = shared.div_(2) if ctx.needs_input_grad[1] else None
        return shared, of_b


class ByCounting(Product):
    @staticmethod
    def backward(ctx, gradient):
        return gradient / sum(ctx.needs_input_grad), gradient


@pytest.mark.parametrize(
    "function",
    [Product, InExpressions, InForward, ByReturning, ByAssigning, InPlace, ByCounting],
)
@pytest.mark.parametrize("trains_input", [False, True])
def test_needs_input_grad_is_fused_only_where_it_skips_a_gradient(
    function, trains_input
):
    def step(h, x):
        return function.apply(h, x).tanh(), h

    x, h = sequence(features=4)
    x.requires_grad_(trains_input)
    plan = tenter.explain(step, h, x)
    assert plan.fused == (function in (Product, InExpressions))
    assert plan.fused or "`needs_input_grad`" in plan.reason
    assert_same(tenter.scan(step, h, x), loop(step, h, x), [h, x][: 1 + trains_input])


@pytest.mark.parametrize("how", ["batch", "no batch", "lengths"])
def test_an_attribute_that_travels_with_the_state(how):
    def step(h, x):
        following = h + x * getattr(h, "age", 0)
        following.age = getattr(h, "age", 0) + 1
        return following, h

    x, h = sequence(features=4)
    x, h = (x[:, 0, 0], h[0]) if how == "no batch" else (x, h)
    lengths = torch.tensor([5, 2, 2]) if how == "lengths" else None
    last, y = tenter.scan(step, h, x, lengths=lengths)
    expected = loop(step, h, x)
    assert_close((last[0], y[:, 0]), (expected[0][0], expected[1][:, 0]))
    assert last.age == 5


@pytest.mark.parametrize("has_batch", [False, True])
def test_an_attribute_of_the_first_state(has_batch):
    def step(h, x):
        return h * (2 if hasattr(h, "is_first") else 3), h

    x, h = sequence()
    h = h if has_batch else h[0]
    h.unread = True
    assert tenter.explain(step, h, x).fused
    h.is_first = True
    assert_close(tenter.scan(step, h, x), loop(step, h, x))


def test_an_attribute_of_a_temporary_tensor_is_fused():
    def step(h, x):
        z = h + x
        z.scale = 2
        return z * z.scale, h

    x, h = sequence(features=4)
    assert_close(tenter.scan(step, h, x, fusion="required"), loop(step, h, x))


@pytest.mark.parametrize("seeds", [False, True])
def test_a_forked_generator_repeats_its_draw_and_stays_as_it_was(seeds):
    def step(h, x):
        with torch.random.fork_rng(devices=[]):
            if seeds:
                torch.manual_seed(5)
            return h, torch.randn_like(h)

    before = torch.get_rng_state()
    y = tenter.scan(step, torch.zeros(2, 3), torch.ones(4, 2, 3))[1]
    assert y[0].equal(y[3])
    assert torch.get_rng_state().equal(before)


def test_a_traced_hook_that_removes_itself_runs_once_on_real_data():
    point = nn.Identity()

    def once(module, args, output):
        handle.remove()
        return output * 2

    handle = point.register_forward_hook(tenter.traced(once))
    y = tenter.scan(lambda h, x: (h, point(x)), torch.zeros(2, 3), torch.ones(4, 2, 3))[
        1
    ]
    assert y[:, 0, 0].tolist() == [2, 1, 1, 1]


def test_a_distribution_may_fill_its_cache():
    choice = torch.distributions.Categorical(logits=torch.zeros(4))
    h, x = torch.zeros(2, 4), torch.ones(3, 2, 4)

    def step(h, x):
        return h, x * choice.probs

    assert tenter.scan(step, h, x)[1].equal(x / 4)
    assert tenter.explain(step, h, x).fused
