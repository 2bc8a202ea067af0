"""Keeps what the modules inside a step return, without costing the fusion."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils._pytree import tree_leaves, tree_map

from . import _core
from ._hooks import Traced
from ._sequence import Sequence, open_captures, this_thread
from ._traced_backward import TracedBackward

Hooks = dict[int, Any]


@dataclass
class _Piece:
    """One call of a module on real data, or all the steps of a fused one."""

    values: Tensor | None = None
    gradients: Tensor | None = None


@dataclass
class _Calls:
    """Those of one module in one sequence, in the order in which they ran."""

    sequence: Sequence | None
    pieces: list[_Piece] = field(default_factory=list)


class _Watcher:
    """The forward hook on one module."""

    def __init__(self, gradients: bool) -> None:
        self.latest: _Calls | None = None
        # Not always the latest: a checkpoint runs the calls again, and backward reaches either.
        self.with_gradients: _Calls | None = None
        self._wants_gradients = gradients
        self._thread = threading.get_ident()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], result: Any) -> Any:
        output = next(
            (each for each in tree_leaves(result) if isinstance(each, Tensor)), None
        )
        if threading.get_ident() != self._thread or output is None:
            return None
        piece, calls = _Piece(), self._calls_of(this_thread.sequence)

        def keep_values(values: Tensor, present: object = None) -> None:
            piece.values = values
            calls().pieces.append(piece)

        def keep_gradients(gradients: Tensor, present: list[bool]) -> None:
            if not all(present):
                mask = torch.tensor(present, device=gradients.device)
                gradients = _only(mask, gradients)
            piece.gradients, self.with_gradients = gradients, calls()

        is_recording = _core.is_recording()
        if is_recording:
            _core.tap(output, keep_values, is_gradient=False)
        else:
            keep_values(output.detach().unsqueeze(0).clone())
        if not (
            self._wants_gradients and output.requires_grad and torch.is_grad_enabled()
        ):
            return None
        watch = _tap_gradient if is_recording else _hook_gradient
        watched = watch(module, args, output, keep_gradients)
        return tree_map(lambda each: watched if each is output else each, result)

    def _calls_of(self, sequence: Sequence | None) -> Callable[[], _Calls]:
        """They begin when they are first asked for, since a recording may come to nothing."""
        found: list[_Calls] = []

        def calls() -> _Calls:
            if not found:
                if self.latest is None or self.latest.sequence is not sequence:
                    self.latest = _Calls(sequence)
                    if torch._C._current_graph_task_id() == -1:
                        self.with_gradients = None
                found.append(self.latest)
            return found[0]

        return calls


def _is_watcher(hook: object) -> bool:
    return isinstance(hook, Traced) and isinstance(hook.hook, _Watcher)


def _reduce_without_watchers(hooks: Hooks, protocol: int) -> tuple[Any, ...]:
    others = [item for item in hooks.items() if not _is_watcher(item[1])]
    return type(hooks), (), None, None, iter(others)


def _hide_watchers_from_copies(hooks: Hooks) -> None:
    """Nothing could remove them there. Copy and pickle both ask the dict itself how to go on."""
    if any(map(_is_watcher, hooks.values())):
        vars(hooks)["__reduce_ex__"] = partial(_reduce_without_watchers, hooks)
    else:
        vars(hooks).pop("__reduce_ex__", None)


Receiver = Callable[[Tensor, list[bool]], None]


def _tap_gradient(
    module: nn.Module, args: tuple[Any, ...], output: Tensor, keep: Receiver
) -> Any:
    backward = TracedBackward(
        module, [], [lambda _, given: _core.tap(given[0], keep, is_gradient=True)]
    )
    backward.setup_input_hook(args)
    return backward.setup_output_hook(output)


def _hook_gradient(
    module: nn.Module, args: tuple[Any, ...], output: Tensor, keep: Receiver
) -> Any:
    def hook(gradient: Tensor | None) -> None:
        if gradient is not None:
            keep(gradient.detach().unsqueeze(0).clone(), [True])

    # What the module only passes on has other uses too, whose gradients are not the module's.
    if output.is_leaf or output._is_view() or any(each is output for each in args):
        (output,) = BackwardHookFunction.apply(output)
    output.register_hook(hook)  # type: ignore[no-untyped-call]
    return output


def _only(mask: Tensor, tensor: Tensor) -> Tensor:
    """Zeros elsewhere. The mask has the tensor's first axes."""
    mask = mask.view(*mask.shape, *[1] * (tensor.dim() - mask.dim()))
    return torch.where(mask, tensor, tensor.new_zeros(()))


class Capture:
    """Keeps what chosen modules return at each step of their latest sequence, until it is closed.

    Inside a fused step, the values are extra outputs of the kernel. It sees the calls of the
    thread that made it. Use it in a `with` statement; what it has kept outlasts that.

    Args:
        root: The module that the paths begin at.
        patterns: Paths, which may have the shell's wildcards. `*` also matches dots.
        gradients: Whether to keep the gradients of the values too.

    Attributes:
        paths: Those that matched, parents first.
    """

    def __init__(
        self, root: nn.Module, patterns: str | Iterable[str], *, gradients: bool = False
    ) -> None:
        modules = dict(root.named_modules(remove_duplicate=False))
        patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        for pattern in patterns:
            if not any(fnmatchcase(path, pattern) for path in modules):
                raise ValueError(
                    f"tenter: expected {pattern!r} to match a module under "
                    f"{type(root).__name__}, but its paths are {list(modules)}."
                )
        self.paths = [
            path for path in modules if any(fnmatchcase(path, p) for p in patterns)
        ]
        self._has_gradients = gradients
        self._watchers = {path: _Watcher(gradients) for path in self.paths}
        self._handles = [
            modules[path].register_forward_hook(Traced(watcher))
            for path, watcher in self._watchers.items()
        ]
        open_captures.update(handle.id for handle in self._handles)
        self._update_copying()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes its hooks."""
        for handle in self._handles:
            handle.remove()
            open_captures.discard(handle.id)
        self._update_copying()

    def steps(self, path: str) -> Tensor:
        """The module's first output, as [steps, batch, ...] without history.

        The steps are in the order of the input, and the padding is zeros. Calls outside any
        sequence each count as a step.
        """
        calls = self._watcher(path).latest
        if calls is None:
            raise RuntimeError(
                f"tenter: {path!r} has not been called since the Capture began."
            )
        return _joined(path, calls, [piece.values for piece in calls.pieces])

    def step_gradients(self, path: str) -> Tensor:
        """The gradient of `steps(path)` in the latest backward pass, with zeros where none came."""
        calls = self._watcher(path).with_gradients
        if calls is None:
            remedy = (
                "Run backward first." if self._has_gradients else "Pass gradients=True."
            )
            raise RuntimeError(f"tenter: there is no gradient for {path!r}. {remedy}")
        return _joined(path, calls, [piece.gradients for piece in calls.pieces])

    def _update_copying(self) -> None:
        for handle in self._handles:
            if (hooks := handle.hooks_dict_ref()) is not None:
                _hide_watchers_from_copies(hooks)

    def _watcher(self, path: str) -> _Watcher:
        if path not in self._watchers:
            raise ValueError(f"tenter: expected one of {self.paths}, but got {path!r}.")
        return self._watchers[path]


def _has_batch_elsewhere(values: Tensor, lengths: Tensor) -> bool:
    """Whether the padding, which repeats the step before it, lies on another axis of that size."""
    changes = ~values[1:].isclose(values[:-1], equal_nan=True)
    times = torch.arange(len(values), device=values.device)[1:, None]
    padding = times >= lengths.to(values.device)
    repeats = [
        not changes.movedim(axis, 1)[padding].any()
        for axis in range(1, values.dim())
        if values.size(axis) == len(lengths)
    ]
    return any(repeats) and not repeats[0]


def _joined(path: str, calls: _Calls, tensors: list[Tensor | None]) -> Tensor:
    parts = []
    for tensor, piece in zip(tensors, calls.pieces, strict=True):
        assert piece.values is not None
        parts.append(torch.zeros_like(piece.values) if tensor is None else tensor)
    sequence = calls.sequence
    if sequence is None:
        return torch.cat(parts)
    steps, lengths = (
        torch.cat(parts[::-1] if sequence.reverse else parts),
        sequence.lengths,
    )
    longest = sequence.steps if lengths is None else max(lengths.tolist(), default=0)
    if longest and len(steps) != longest:
        raise RuntimeError(
            f"tenter: expected one call of {path!r} in each of {longest} steps, but there were "
            f"{len(steps)}. Give each place in the step a module of its own."
        )
    padding = steps.new_zeros(sequence.steps - longest, *steps.shape[1:])
    steps = torch.cat([steps[:longest], padding])
    if lengths is None:
        return steps
    values = [piece.values for piece in calls.pieces if piece.values is not None]
    seen = torch.cat(values[::-1] if sequence.reverse else values)
    if steps.shape[1:2] != lengths.shape or _has_batch_elsewhere(seen, lengths):
        raise RuntimeError(
            f"tenter: with lengths, expected {path!r} to return [batch, ...], but its "
            f"result of shape {list(steps.shape[1:])} does not begin with the batch."
        )
    times = torch.arange(sequence.steps, device=steps.device).unsqueeze(1)
    return _only(times < lengths.to(steps.device), steps)
