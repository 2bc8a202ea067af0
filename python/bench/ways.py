"""Each way to run a case. A run gives the outputs, and in training also the gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import tenter
import torch
from cases import Arrays, Case, TorchOperations
from torch import Tensor
from torch._higher_order_ops.scan import scan as torch_scan

Run = Callable[[], list[Any]]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Any]]
Scan = Callable[[Arrays, Arrays], Tensor]


def with_tenter(step: Step) -> Scan:
    return lambda state, xs: tenter.scan(step, state, xs, fusion="required")[1]


def with_loop(step: Step) -> Scan:
    def loop(state: Arrays, xs: Arrays) -> Tensor:
        outputs = []
        for x in zip(*[each.unbind() for each in xs]):
            state, y = step(state, x)
            outputs.append(y)
        return torch.stack(outputs)

    return loop


def with_compiled_step(step: Step) -> Scan:
    return with_loop(torch.compile(step, dynamic=False, fullgraph=True))


def with_torch_scan(step: Step) -> Scan:
    def unaliased(state: Arrays, x: Arrays) -> tuple[Arrays, Any]:
        state, y = step(state, x)
        return tuple(each.clone() for each in state), y.clone()

    def whole(state: Arrays, xs: Arrays) -> Any:
        return torch_scan(unaliased, state, xs)[1]

    return torch.compile(whole, dynamic=False, fullgraph=True)


def in_torch(way: Callable[[Step], Scan], case: Case, gradient: Tensor | None) -> Run:
    trains = gradient is not None
    weights = tuple(w.clone().requires_grad_(trains) for w in case.weights)
    xs = tuple(
        x.clone().requires_grad_(trains and case.trains_inputs) for x in case.inputs
    )
    # Like the states that follow it, or the compiler would need a second graph.
    state = tuple(each.clone().requires_grad_(trains) for each in case.state)
    sources = [each for each in weights + xs if each.requires_grad]
    scan = way(partial(case.step, TorchOperations, weights))

    def run() -> list[Any]:
        with torch.set_grad_enabled(trains):
            y = scan(state, xs)
        return (
            [y.detach(), *torch.autograd.grad(y, sources, gradient)] if trains else [y]
        )

    return run


def _jax_spike() -> Any:
    spike = jax.custom_vjp(lambda x: (x > 0).astype(x.dtype))
    spike.defvjp(lambda x: (spike(x), x), lambda x, g: (g / (1 + 10 * abs(x)) ** 2,))
    return spike


class JaxOperations:
    softplus = staticmethod(jax.nn.softplus)
    sigmoid = staticmethod(jax.nn.sigmoid)
    tanh = staticmethod(jnp.tanh)
    exp = staticmethod(jnp.exp)
    at_least = staticmethod(jnp.maximum)
    spike = staticmethod(_jax_spike())

    @staticmethod
    def linear(x: Any, weight: Any, bias: Any = None) -> Any:
        return x @ weight if bias is None else x @ weight + bias

    @staticmethod
    def norm(x: Any, gain: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
        return centred * scale * gain + bias

    @staticmethod
    def quarters(x: Any) -> Any:
        return jnp.split(x, 4, 1)


def in_jax(unroll: int, case: Case, gradient: Tensor | None) -> Run:
    def convert(tensors: Arrays) -> Arrays:
        return tuple(jnp.asarray(each.numpy()) for each in tensors)

    def scan(state: Arrays, weights: Arrays, xs: Arrays) -> Any:
        if (
            not case.trains_inputs
        ):  # Its matrices are turned once, as JAX's layers keep them.
            weights = tuple(w.T for w in weights)
        step = partial(case.step, JaxOperations, weights)
        return jax.lax.scan(step, state, xs, unroll=unroll)[1]

    def train(state: Arrays, weights: Arrays, xs: Arrays, gradient: Any) -> list[Any]:
        y, pull = jax.vjp(partial(scan, state), weights, xs)
        of_weights, of_inputs = pull(gradient)
        return [y, *of_weights, *(of_inputs if case.trains_inputs else ())]

    arguments: Arrays = tuple(map(convert, (case.state, case.weights, case.inputs)))
    if gradient is None:
        compiled = jax.jit(lambda *given: [scan(*given)])
    else:
        compiled = jax.jit(train)
        arguments += convert((gradient,))
    return lambda: jax.block_until_ready(compiled(*arguments))


Prepare = Callable[[Case, Tensor | None], Run]

# Each way counts with the best of its variants: how it is prepared, and torch's threads.
WAYS: dict[str, list[tuple[Prepare, list[int]]]] = {
    "tenter": [(partial(in_torch, with_tenter), [2])],
    "loop": [(partial(in_torch, with_loop), [2, 1])],
    "compiled step": [(partial(in_torch, with_compiled_step), [2])],
    "torch scan": [(partial(in_torch, with_torch_scan), [2])],
    "JAX": [(partial(in_jax, 1), [2]), (partial(in_jax, 8), [2])],
}
