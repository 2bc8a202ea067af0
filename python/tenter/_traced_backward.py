"""Takes the place of torch.utils.hooks.BackwardHook in a recording.

That class waits for a backward pass. This one runs the hooks at once, on symbolic gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import _core

Hooks = Sequence[Callable[..., Any]]


def _tensors_among(items: Sequence[object]) -> list[Tensor | None]:
    return [each if isinstance(each, Tensor) else None for each in items]


def _replaced(items: Sequence[object], tensors: list[Tensor | None]) -> list[object]:
    return [
        old if new is None else new for old, new in zip(items, tensors, strict=True)
    ]


class TracedBackward:
    def __init__(self, module: nn.Module, hooks: Hooks, pre_hooks: Hooks) -> None:
        self._module = module
        self._hooks = hooks
        self._pre_hooks = pre_hooks
        self._gates: _core.Gates | None = None
        self._interrupts: list[BaseException] = []

    def setup_input_hook(self, args: tuple[object, ...]) -> tuple[object, ...]:
        if not torch.is_grad_enabled():
            return args
        self._gates = _core.Gates(_tensors_among(args), bool(self._hooks))
        return tuple(_replaced(args, self._gates.take_inputs()))

    def setup_output_hook(self, result: Any) -> Any:
        gates, self._gates = self._gates, None
        if gates is None:
            return result
        results = result if isinstance(result, tuple) else (result,)
        if self._hooks and not all(isinstance(each, Tensor | None) for each in results):
            raise TypeError(
                "a traced backward hook needs a module that returns only tensors"
            )
        try:
            outputs = gates.finish(
                _tensors_among(results),
                lambda of_outputs: self._run(self._pre_hooks, of_outputs),
                lambda of_inputs, of_outputs: self._run(
                    self._hooks, of_inputs, tuple(of_outputs)
                ),
            )
        finally:
            if self._interrupts:
                raise self._interrupts.pop()
        replaced = _replaced(results, outputs)
        if not isinstance(result, tuple):
            return replaced[0]
        kind: Any = type(result)
        return tuple(replaced) if kind is tuple else kind(*replaced)

    def _run(
        self, hooks: Hooks, gradients: Sequence[Tensor | None], *others: object
    ) -> list[Tensor | None]:
        try:
            for hook in hooks:
                changed = hook(self._module, tuple(gradients), *others)
                gradients = gradients if changed is None else changed
        except BaseException as error:
            # The recorder also tries the hooks without some gradients, and lets those tries fail.
            if not isinstance(error, Exception):
                self._interrupts.append(error)
            raise
        return list(gradients)
