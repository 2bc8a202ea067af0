"""The rest of PyTorch, around a call and inside its step."""

import copy
import functools
import warnings

import pytest
import tenter
import torch
from support import (
    Clip,
    Gated,
    assert_close,
    assert_same,
    cell_loop,
    gradients,
    loop,
    loss_of,
    place,
    sequence,
)
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils.checkpoint import checkpoint


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return scale * x**3, x > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, gradient, _):
        (x,) = ctx.saved_tensors
        return 3 * ctx.scale * x**2 * gradient, None


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        ctx.mask = x < 1
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * ctx.mask


class Wrapping(Gated):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, h):
        return super().forward(x, self.function(h.tanh()))


def cube(h):
    return Cube.apply(h, 0.5)[0]


@pytest.mark.parametrize("function", [Clip.apply, Exp.apply, cube])
def test_a_custom_function(device, function):
    cell, (x, h) = Wrapping(function), sequence()
    fused = tenter.Recurrent(cell, fusion="required")(x, h)
    assert_same(fused, cell_loop(cell, x, h), [x, h, *cell.parameters()])


def test_a_function_on_weights_needs_each_steps_gradient():
    w, (x, h) = torch.randn(4, requires_grad=True), sequence(features=4)

    def step(h, x):
        return (h * Clip.apply(w) + x).tanh(), h

    with pytest.warns(tenter.StepwiseWarning, match="on weights alone"):
        assert_same(tenter.scan(step, h, x), loop(step, h, x), [w, x])

    def linear_step(h, x):
        return (h * cube(w) + x).tanh(), h

    fused = tenter.scan(linear_step, h, x, fusion="required")
    assert_same(fused, loop(linear_step, h, x), [w, x])


def test_explain_names_the_line_in_a_custom_backward():
    class Sorting(Clip):
        @staticmethod
        def backward(ctx, gradient):
            return gradient.sort(1).values

    reason = tenter.Recurrent(Wrapping(Sorting.apply)).explain(*sequence()).reason
    assert f"sort has no fused form {place(Sorting.backward, '.sort(')}" in reason


@pytest.mark.parametrize("function", [torch.sin, cube])
def test_double_backward(device, function):
    cell, (x, h) = Wrapping(function), sequence()

    def first(result):
        return torch.autograd.grad(loss_of(result), [x, h], create_graph=True)

    fused = tenter.Recurrent(cell, fusion="required")(x, h)
    assert_same(first(fused), first(cell_loop(cell, x, h)), [x, h, *cell.parameters()])


def test_errors_of_a_backward_pass_name_pythons_option():
    rnn, (x, h) = tenter.Recurrent(Wrapping(Clip.apply), fusion="required"), sequence()
    (slope,) = torch.autograd.grad(loss_of(rnn(x, h)), h, create_graph=True)
    with pytest.raises(RuntimeError, match='no second derivative.*fusion="off"'):
        slope.sum().backward()

    rnn, (x, h) = tenter.Recurrent(nn.GRUCell(30, 30)), sequence(3, 2, 30, 30)
    loss = loss_of(rnn(x.detach(), h))
    rnn.cell.weight_ih.detach().add_(1)
    with pytest.raises(RuntimeError, match='has been modified.*fusion="off"'):
        torch.autograd.grad(loss, h, create_graph=True)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_around_the_call(device, use_reentrant):
    # So the two passes record it a different number of times.
    class Untrusted(Wrapping):
        def forward(self, x, h):
            return super().forward(x, h * self.gate.bias.sigmoid())

    cell, (x, h) = Untrusted(cube), sequence(steps=200)
    rnn = tenter.Recurrent(cell, fusion="required")
    sources = [x, h, *cell.parameters()]
    loss_of(checkpoint(rnn, x, h, use_reentrant=use_reentrant)).backward()
    assert_close(
        [s.grad for s in sources], list(gradients(cell_loop(cell, x, h), sources))
    )


@pytest.mark.filterwarnings("ignore:tenter")
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_inside_the_step(use_reentrant):
    cell, (x, h) = Gated(), sequence()
    sources = [x, h, *cell.parameters()]

    def step(h, x):
        return checkpoint(
            lambda h, x: cell(x, h)[0], h, x, use_reentrant=use_reentrant
        ), h

    loss_of(tenter.scan(step, h, x)).backward()
    expected = loop(lambda h, x: (cell(x, h)[0], h), h, x)
    assert_close([s.grad for s in sources], list(gradients(expected, sources)))


def test_hooks_for_saved_tensors_inside_the_step():
    def step(h, x):
        with torch.autograd.graph.saved_tensors_hooks(torch.round, torch.clone):
            return h * x, h

    x, h = sequence(features=4)
    with pytest.warns(tenter.StepwiseWarning, match="saved tensors"):
        assert_same(tenter.scan(step, h, x), loop(step, h, x), [x, h])


def test_a_weight_that_the_step_freezes_for_a_while():
    w, (x, h) = torch.randn(4, requires_grad=True), sequence(features=4)

    def step(h, x):
        h = h * w.requires_grad_(False)
        return h + x * w.requires_grad_(True), h

    fused = tenter.scan(step, h, x, fusion="required")
    assert_same(fused, loop(step, h, x), [w, x, h])


@pytest.mark.parametrize(
    "add", [parametrizations.weight_norm, parametrizations.orthogonal]
)
@pytest.mark.parametrize("is_cached", [False, True])
def test_parametrizations(device, add, is_cached):
    cell, (x, h) = Gated(), sequence()
    add(cell.gate)
    rnn = tenter.Recurrent(cell, fusion="required")
    if is_cached:
        with parametrize.cached():
            fused = rnn(x, h)
    else:
        fused = rnn(x, h)
    assert_same(fused, cell_loop(cell, x, h), cell.parameters())


def test_spectral_norm_iterates_as_in_the_loop():
    cell, (x, h) = Gated(), sequence()
    parametrizations.spectral_norm(cell.gate)
    reference, rnn = copy.deepcopy(cell), tenter.Recurrent(cell)
    with pytest.warns(tenter.StepwiseWarning):
        assert_close(rnn(x, h), cell_loop(reference, x, h))
    assert_close(cell.state_dict(), reference.state_dict())
    assert rnn.eval().explain(x, h).fused


def test_a_cached_random_parametrization_draws_once():
    cell, (x, h) = Gated(), sequence(batch=4)  # As many rows as the bias has numbers.
    parametrize.register_parametrization(cell.gate, "bias", nn.Dropout(0.5))
    with parametrize.cached():
        with pytest.warns(tenter.StepwiseWarning):
            actual = tenter.Recurrent(cell)(x, h)
        assert_close(actual, cell_loop(cell, x, h))


def test_autocast(device):
    cell, (x, h) = Gated().float(), sequence()
    x, h, rnn = x.float(), h.float(), tenter.Recurrent(cell)
    with torch.autocast(device, torch.bfloat16):
        expected = cell_loop(cell, x, h)
        assert rnn.explain(x, h).fused
        # bfloat16 has 8 bits, and the two round at different places.
        torch.testing.assert_close(rnn(x, h), expected, rtol=2**-5, atol=2**-5)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(device, mode):
    cell, (x, h) = Wrapping(cube), sequence()
    with mode():
        assert_close(
            tenter.Recurrent(cell, fusion="required")(x, h), cell_loop(cell, x, h)
        )


@pytest.mark.parametrize("kind", ["cell", "function", "drop-in"])
def test_compile_around_the_call(kind):
    (x, h), cell, gru = sequence(), Gated(), tenter.nn.GRU(2, 4)
    rnn, gru.fusion = tenter.Recurrent(cell, fusion="required"), "required"
    call = {
        "cell": rnn,
        "function": lambda x, h: tenter.scan(
            lambda h, x: cell(x, h), h, x, fusion="required"
        ),
        "drop-in": lambda x, h: gru(x, h[None]),
    }[kind]

    def model(x, h):
        return [each.sin() for each in call(x * 2, h)]

    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager")
    assert_same(compiled(x, h), model(x, h), [x, h])
    if kind == "cell":
        seen, rnn.fusion = [], "auto"
        cell.gate.register_forward_hook(lambda *_: seen.append(1))
        compiled(x, h)
        assert len(seen) == len(x)


def test_a_compiled_cell_is_fused_and_stays_compiled():
    cell, (x, h), graphs = Gated(), sequence(), []
    compiled = torch.compile(
        cell, backend=lambda graph, _: graphs.append(graph) or graph
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fused = tenter.Recurrent(compiled, fusion="required")(x, h)
    assert_same(fused, cell_loop(cell, x, h), [x, h])
    assert not graphs
    compiled(x[0], h)
    assert graphs


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    cell, (x, h) = Gated(), sequence()
    with pytest.warns(tenter.StepwiseWarning, match="ScriptModule"):
        actual = tenter.Recurrent(torch.jit.script(cell))(x, h)
    assert_same(actual, cell_loop(cell, x, h), [x, h])


@pytest.mark.filterwarnings("ignore:tenter")
def test_torch_func():
    rnn, (x, h) = tenter.Recurrent(Gated()), sequence()
    xs, weights = torch.randn(2, *x.shape), dict(rnn.cell.named_parameters())

    def transforms(call):
        def loss(weights, x):
            return call(weights, x)[0].square().sum()

        tangents = {name: torch.ones_like(w) for name, w in weights.items()}
        return (
            torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, xs),
            torch.func.jvp(lambda w: call(w, x), (weights,), (tangents,)),
            torch.func.hessian(loss, argnums=1)(weights, x),
        )

    def ours(weights, x):
        named = {f"cell.{name}": w for name, w in weights.items()}
        return torch.func.functional_call(rnn, named, (x, h))

    def plain(weights, x):
        return cell_loop(
            lambda *a: torch.func.functional_call(rnn.cell, weights, a), x, h
        )

    assert_close(transforms(ours), transforms(plain))


@pytest.mark.filterwarnings("ignore:tenter")
def test_forward_mode():
    cell, (x, h) = Gated(), sequence()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        results = tenter.Recurrent(cell)(dual, h), cell_loop(cell, dual, h)
        assert_close(
            *[torch.autograd.forward_ad.unpack_dual(y).tangent for y, _ in results]
        )


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_free_batch_size(strict):
    rnn, batch = tenter.Recurrent(Gated(), reverse=True), torch.export.Dim("batch")
    program = torch.export.export(
        rnn, sequence(), dynamic_shapes=({1: batch}, {0: batch}), strict=strict
    )
    x, h = sequence(batch=7)
    assert_close(program.module()(x, h), rnn(x, h))


@pytest.mark.filterwarnings("ignore:tenter")
def test_export_with_lengths():
    rnn, (x, h) = tenter.Recurrent(Gated()), sequence()
    program = torch.export.export(rnn, (x, h), {"lengths": torch.tensor([5, 5, 2])})
    lengths = torch.tensor([1, 4, 0])
    assert_close(program.module()(x, h, lengths=lengths), rnn(x, h, lengths=lengths))


@pytest.mark.filterwarnings("ignore")
class TestTrace:
    def test_it_takes_any_batch_and_refuses_another_number_of_steps(self):
        rnn, (x, h) = tenter.Recurrent(Gated()), sequence(batch=7)
        traced = torch.jit.trace(rnn, sequence())
        assert_same(traced(x, h), cell_loop(rnn.cell, x, h), [x, h])
        with pytest.raises(RuntimeError, match="Expected 5 elements"):
            traced(*sequence(steps=6))

    @pytest.mark.parametrize("reverse", [False, True])
    @pytest.mark.parametrize("example", [[5, 5, 5], [2, 3, 3]])
    def test_it_takes_other_lengths_and_resets(self, example, reverse):
        rnn = tenter.Recurrent(Gated().requires_grad_(False), reverse=reverse)

        def call(x, h, lengths, resets):
            return rnn(x, h, lengths=lengths, resets=resets)

        traced = torch.jit.trace(
            call, (*sequence(), torch.tensor(example), torch.zeros(5, 3))
        )
        given = *sequence(), torch.tensor([1, 5, 0]), torch.eye(5, 3).roll(1, 0)
        assert_same(traced(*given), call(*given), given[:2])

    def test_a_drop_in_takes_any_number_of_steps(self):
        lstm, (x, _) = tenter.nn.LSTM(2, 4), sequence(steps=8)
        assert_close(torch.jit.trace(lstm, sequence()[0])(x), lstm(x))


def test_export_of_a_drop_in():
    lstm, (x, _) = tenter.nn.LSTM(2, 4), sequence()
    assert_close(torch.export.export(lstm, (x,)).module()(x), lstm(x))


@pytest.mark.on_gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_cuda_graph_trains_on_new_numbers():
    w, x, h = (
        torch.randn(shape, device="cuda", requires_grad=True)
        for shape in [(4, 4), (5, 3, 4), (3, 4)]
    )

    def step(h, x):
        h = (h @ w.T + x).tanh()
        return h, h

    def train(scan):
        y = scan(step, h, x)[1]
        return y.detach(), *torch.autograd.grad(y.square().sum(), [w, x, h])

    fused = functools.partial(tenter.scan, fusion="required")
    train(fused)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = train(fused)
    with torch.no_grad():
        for each in w, x, h:
            each.normal_()
    graph.replay()
    assert_close(results, train(loop))
