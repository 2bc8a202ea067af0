"""A recurrence that is written as a module."""

from typing import Any

import torch
from torch import Tensor, nn

from . import _driver
from ._nests import Mismatch, Nest, describe, flatten, flatten_as
from ._options import Fusion, Options, Schedule
from ._plan import Plan
from ._step import Source
from ._stream import Stream


class Recurrent(nn.Module):
    """Runs a cell over a sequence, fused if it can be.

    The cell is any module that is called as `y, state = cell(x, state, *constants)`. One that
    returns just its state, as the stock cells do, has that state's first tensor for its output.
    The other arguments are as in `scan`, and may be assigned to later.
    """

    def __init__(
        self,
        cell: nn.Module,
        *,
        fusion: Fusion = "auto",
        batch_first: bool = False,
        reverse: bool = False,
        segment_steps: int = 0,
        schedule: Schedule = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(cell, nn.Module):
            raise TypeError(
                "tenter: expected the cell to be a torch.nn.Module, but got a "
                f"{type(cell).__name__}. tenter.scan() takes a function."
            )
        self.cell = cell
        self.fusion: Fusion = fusion
        self.batch_first = batch_first
        self.reverse = reverse
        self.segment_steps = segment_steps
        self.schedule: Schedule = schedule
        self._options(None, None, None).check()

    def forward(
        self,
        x: Nest,
        state: Nest = None,
        *,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
        reset_to: Nest = None,
        constants: tuple[Any, ...] = (),
    ) -> tuple[Nest, Nest]:
        """Returns the outputs of all steps and the last state.

        Args:
            x: The inputs, of [steps, batch, ...] tensors.
            state: The first state. For a stock cell, None means zeros.
            lengths: As in `scan`, and so are `resets` and `reset_to`.
            constants: Further arguments of the cell, the same at each step.
        """
        state = self._zeros_for(x) if state is None else state
        options = self._options(lengths, resets, reset_to)
        last, y = _driver.run(self._source(state, constants), state, x, options)
        return y, last

    def explain(
        self,
        x: Nest,
        state: Nest = None,
        *,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
        reset_to: Nest = None,
        constants: tuple[Any, ...] = (),
    ) -> Plan:
        """Says what the same call would do. It runs no ordinary hook."""
        state = self._zeros_for(x) if state is None else state
        options = self._options(lengths, resets, reset_to)
        return _driver.explain(self._source(state, constants), state, x, options)

    def stream(
        self,
        state: Nest = None,
        *,
        batch: int | None = None,
        features: int | None = None,
        max_steps: int = 512,
        constants: tuple[Any, ...] = (),
        whole_sequences: bool = False,
    ) -> Stream:
        """Takes a snapshot of the cell, to run on a signal that arrives in blocks.

        Args:
            state: Where it starts. For a stock cell, None means zeros.
            batch: Signals side by side. By default the state's rows, or 1.
            features: The input's width. By default the cell's `input_size`.
            max_steps: Sizes the working memory. A longer block is taken in pieces.
            constants: As in a call.
            whole_sequences: Each block is a sequence of its own, of up to `max_steps`, and starts
                from the state of the last reset. A reversed layer needs this.
        """
        features = (
            getattr(self.cell, "input_size", None) if features is None else features
        )
        if features is None:
            raise ValueError(
                f"tenter: {type(self.cell).__name__} has no input_size to show how wide its "
                "input is. Say so, as in stream(state, features=8)."
            )
        if state is None:
            state = self._zeros((1 if batch is None else batch,))
        return Stream(
            self,
            [self._source(state, constants)],
            state,
            batch=batch,
            features=features,
            max_steps=max_steps,
            batch_first=self.batch_first,
            reverse=(self.reverse,),
            is_stacked=False,
            whole_sequences=whole_sequences,
        )

    def extra_repr(self) -> str:
        usual = Options()
        return ", ".join(
            f"{name}={getattr(self, name)!r}"
            for name in (
                "fusion",
                "batch_first",
                "reverse",
                "segment_steps",
                "schedule",
            )
            if getattr(self, name) != getattr(usual, name)
        )

    def _options(
        self, lengths: Tensor | None, resets: Tensor | None, reset_to: Nest
    ) -> Options:
        return Options(
            self.fusion,
            None,
            self.reverse,
            self.batch_first,
            lengths,
            resets,
            reset_to,
            self.segment_steps,
            self.schedule,
        )

    def _zeros_for(self, x: Nest) -> Nest:
        if not isinstance(x, Tensor) or x.dim() < 3:
            return self._zeros(())
        return self._zeros((x.shape[0 if self.batch_first else 1],))

    def _zeros(self, rows: tuple[int, ...]) -> Nest:
        cell = self.cell
        if not isinstance(cell, nn.RNNCellBase):
            raise TypeError(
                f"tenter: expected a first state for {type(cell).__name__}, since only a stock "
                "cell shows what its state is. Pass one, as in rnn(x, torch.zeros(batch, hidden))."
            )
        like = next(cell.parameters())
        h = torch.zeros((*rows, cell.hidden_size), dtype=like.dtype, device=like.device)
        return (h, h) if isinstance(cell, nn.LSTMCell) else h

    def _source(self, first: Nest, constants: tuple[Any, ...]) -> Source:
        if not isinstance(constants, (tuple, list)):
            raise TypeError(
                f"tenter: expected a tuple of constants, but got a {type(constants).__name__}."
            )
        cell = self.cell
        layout = flatten(first, [], "the state")

        def step(state: Nest, x: Nest) -> tuple[Nest, Nest]:
            result = cell(x, state, *constants)
            is_pair = isinstance(result, (tuple, list)) and len(result) == 2
            if is_pair and _leaves_if(layout, result[1]) is not None:
                return result[1], result[0]
            if leaves := _leaves_if(layout, result):
                return result, leaves[0]
            got = describe(flatten(result, [], "the cell's result"))
            raise TypeError(
                f"tenter: expected {type(cell).__name__} to return (y, state) or just its state, "
                f"with a state of the form {describe(layout)}, but got {got}."
            )

        return Source(step, type(cell).__name__, cell, tuple(constants))


def _leaves_if(layout: Any, nest: Nest) -> list[Tensor] | None:
    leaves: list[Tensor] = []
    try:
        flatten_as(layout, nest, leaves)
    except Mismatch:
        return None
    return leaves
