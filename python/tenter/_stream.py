"""Runs a recurrent layer on a signal that arrives in blocks."""

import threading
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import _core, _hooks
from ._driver import call_core
from ._nests import LEAF, Nest, flatten, leaves_as, unflatten
from ._step import Source, Step

# A tensor or a NumPy array. NumPy is optional, so its type cannot be named.
Block = TypeVar("Block")


class Stream:
    """A layer's weights as they were when its `stream()` was called, and a state.

    Any split of a signal into blocks gives the result of one call, unless each block is a whole
    sequence. A stream runs on the CPU, without gradients. It runs no hooks but the traced ones
    that it began with, so it raises while the layer's hooks are any others.

    Attributes:
        batch: The signals side by side.
        features: The width of the input.
        output_features: The width of the output. One with more axes comes flattened.
        dtype: That of the blocks, float32 or float64.
    """

    def __init__(
        self,
        owner: nn.Module,
        sources: list[Source],
        state: Nest,
        *,
        batch: int | None,
        features: int,
        max_steps: int,
        batch_first: bool,
        reverse: tuple[bool, ...],
        is_stacked: bool,
        whole_sequences: bool,
    ) -> None:
        """`reverse` has one flag for each direction, and `sources` take those in turn."""
        if _hooks.listed(_hooks.hooks_of(owner) + _hooks.GLOBAL_HOOKS):
            raise RuntimeError(
                f"tenter: a stream would skip the hooks that a call of {type(owner).__name__} "
                "itself runs, its own or global ones. Remove them first."
            )
        first: list[Tensor] = []
        self._layout = flatten(state, first, "the state")
        first = [each.detach().clone() for each in first]
        self._batch_first = batch_first
        self._lock = threading.RLock()
        self.dtype = _dtype_of(first)
        self.batch = first[0].shape[is_stacked] if batch is None else batch
        self.features = self.output_features = features
        if not all(
            isinstance(n, int) and n > 0 for n in (self.batch, features, max_steps)
        ):
            raise ValueError(
                "tenter: expected a stream's batch, features and max_steps to be positive "
                f"integers, but got {self.batch!r}, {features!r} and {max_steps!r}."
            )

        self._pipeline = _core.StreamPipeline(
            self._zero_step(), max_steps, len(reverse), is_stacked, whole_sequences
        )
        self._hook_tables = {id(table): table for table in _hooks.GLOBAL_HOOKS}
        self._watch_hooks_of(owner)
        states = zip(*first, strict=True) if is_stacked else [tuple(first)]
        for i, (source, own) in enumerate(zip(sources, states, strict=True)):
            self._add_layer(source, own, reverse[i % len(reverse)])
        self._hooks = self._hook_keys()

    def process(self, block: Block, out: Block | None = None) -> Block:
        """Takes the next steps, and returns their output.

        Args:
            block: [steps, batch, features], or with batch_first [batch, steps, features], as a
                tensor or a NumPy array. The result is of the same kind.
            out: Where to put the result. It may be `block` itself.
        """
        if self._hook_keys() != self._hooks:
            raise RuntimeError(
                "tenter: the hooks of this stream's layer, or the global ones, have changed "
                "since it was made, and it would not follow. Undo that, or make a new stream."
            )
        x = self._checked(block, self.features, "input")
        if out is not None:
            target = self._checked(out, self.output_features, "output")
            if target.shape[:2] != x.shape[:2]:
                raise ValueError(
                    f"tenter: expected the stream's output to begin with {list(x.shape[:2])}, as "
                    f"its input does, but got shape {list(target.shape)}."
                )
        x = x.transpose(0, 1) if self._batch_first else x
        y = x.new_empty((*x.shape[:2], self.output_features))
        with self._lock:
            self._pipeline.run(x, y)
        y = y.transpose(0, 1) if self._batch_first else y
        result: Any = y if isinstance(block, Tensor) else y.numpy()
        if out is not None:
            written: Any = out
            written[...] = y if isinstance(out, Tensor) else y.numpy()
            result = out
        return result  # type: ignore[no-any-return]

    def reset(self, state: Nest = None) -> None:
        """Goes to the given state, or back to the one that the stream began with."""
        tensors = None
        if state is not None:
            given = leaves_as(self._layout, state, "the state", "the stream's")
            tensors = [each.to("cpu", self.dtype) for each in given]
        with self._lock:
            self._pipeline.reset(tensors)

    def state(self) -> Nest:
        """A copy of the current state, in the form that the layer takes."""
        with self._lock:
            return unflatten(self._layout, self._pipeline.state())

    def _zero_step(self) -> Tensor:
        """Of the input of the layer that is added next."""
        shape = 1, self.batch, self.output_features
        return torch.zeros(shape, dtype=self.dtype, device="cpu")

    def _add_layer(
        self, source: Source, state: tuple[Tensor, ...], reverse: bool
    ) -> None:
        def one_output(state: Nest, x: Nest) -> tuple[Nest, Nest]:
            state, y = source.function(state, x)
            if not isinstance(y, Tensor):
                raise TypeError(
                    f"a stream has one output tensor, not a {type(y).__name__}"
                )
            return state, y

        checked = Source(one_output, source.name, source.origin, source.constants)
        step = Step(checked, self._layout, LEAF)
        step.on_call = self._watch_hooks_of
        x = self._zero_step()
        with torch.no_grad():
            call_core(step, lambda: self._pipeline.add_layer(step, state, x, reverse))
        self.output_features = self._pipeline.output_features()

    def _watch_hooks_of(self, module: nn.Module) -> None:
        self._hook_tables |= {id(table): table for table in _hooks.hooks_of(module)}

    def _hook_keys(self) -> list[int]:
        tables = filter(None, self._hook_tables.values())
        return [key for table in tables for key in list(table) if key != _hooks.BARRIER]

    def _checked(self, block: Any, width: int, role: str) -> Tensor:
        if not isinstance(block, Tensor):
            if not hasattr(block, "__array_interface__"):
                raise TypeError(
                    f"tenter: expected the stream's {role} to be a tensor or a NumPy array, but "
                    f"got a {type(block).__name__}."
                )
            # Torch takes neither negative strides nor read-only memory.
            is_plain = block.flags.writeable and min(block.strides, default=0) >= 0
            block = torch.from_numpy(block if is_plain else block.copy())
        tensor: Tensor = block
        rows = 0 if self._batch_first else 1
        if tensor.dim() != 3 or (tensor.shape[rows], tensor.shape[2]) != (
            self.batch,
            width,
        ):
            axes = (
                f"{self.batch}, steps" if self._batch_first else f"steps, {self.batch}"
            )
            raise ValueError(
                f"tenter: expected the stream's {role} to have shape [{axes}, {width}], but got "
                f"{list(tensor.shape)}."
            )
        if tensor.dtype != self.dtype or not tensor.is_cpu:
            raise TypeError(
                f"tenter: expected the stream's {role} to be {self.dtype} on the CPU, but got "
                f"{tensor.dtype} on {tensor.device}. Convert it."
            )
        return tensor


def _dtype_of(state: list[Tensor]) -> torch.dtype:
    if not state or state[0].dim() == 0:
        raise ValueError(
            "tenter: expected a stream's state to have a [batch, ...] tensor."
        )
    first = state[0]
    if first.dtype not in (torch.float32, torch.float64) or not first.is_cpu:
        raise ValueError(
            f"tenter: expected to stream float32 or float64 on the CPU, but got {first.dtype} on "
            f"{first.device}. Convert the layer and its state with to()."
        )
    return first.dtype
