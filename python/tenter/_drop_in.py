"""The call of a stock recurrent layer, as one scan for each layer and direction."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from . import _driver
from ._nests import Nest
from ._options import Fusion, Options, Schedule
from ._plan import Plan
from ._step import Source
from ._stock_steps import STEPS, State, Weights
from ._stream import Stream


class DropIn(nn.RNNBase):
    """Comes before a stock layer among a class's bases.

    Attributes:
        fusion: As in `scan`, for every layer, and so are `schedule` and `segment_steps`.
    """

    fusion: Fusion = "auto"
    schedule: Schedule = "auto"
    segment_steps: int = 0

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Nest = None,
        *,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
        reset_to: Nest = None,
    ) -> tuple[Any, Any]:
        """As the stock layer's. The other arguments are as in `scan`; `reset_to` has a first
        axis of layers, as `hx` does."""
        options = self._options(lengths, resets, reset_to)
        if _driver.is_exporting_or_tracing() and not options.rows_end_apart():
            exported: tuple[Any, Any] = super().forward(input, hx)
            return exported
        y, state, options = self._as_batch(input, hx, options)
        last = []
        for layer in range(self.num_layers):
            if layer > 0:
                y = nn.functional.dropout(y, self.dropout, self.training)
            results = _driver.run_directions(
                [self._arguments(i, y, state, options) for i in self._indices_of(layer)]
            )
            last += [own for own, _ in results]
            outputs = [output for _, output in results]
            y = torch.cat(outputs, 2) if self.bidirectional else outputs[0]
        return self._as_given(input, y, tuple(map(torch.stack, zip(*last))), options)

    def explain(
        self,
        input: Tensor | PackedSequence,
        hx: Nest = None,
        *,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
        reset_to: Nest = None,
    ) -> Plan:
        """Says what the same call would do: "fused", or the first layer that is not, and why."""
        x, state, options = self._as_batch(
            input, hx, self._options(lengths, resets, reset_to)
        )
        plans = []
        for layer in range(self.num_layers):
            for index in self._indices_of(layer):
                plan = _driver.explain(*self._arguments(index, x, state, options))
                if not plan.fused:
                    return Plan(False, f'in "{self._name_of(index)}", {plan.reason}')
                plans.append(plan)
            width = state[0].shape[2] * (1 + self.bidirectional)
            trains = x.requires_grad or any(p.requires_grad for p in self.parameters())
            x = x.new_zeros(()).expand(*x.shape[:2], width).requires_grad_(trains)
        per_step = [plan for plan in plans if plan.schedule == "per_step"]
        return replace(
            (per_step or plans)[0],
            graph="".join(plan.graph for plan in plans),
            code="".join(plan.code for plan in plans),
        )

    def stream(
        self,
        state: Nest = None,
        *,
        batch: int | None = None,
        max_steps: int = 512,
        whole_sequences: bool = False,
    ) -> Stream:
        """As `Recurrent.stream`. The state has the form of `hx`."""
        if self.num_layers > 1 and self.dropout > 0 and self.training:
            raise RuntimeError(
                f"tenter: a stream cannot draw random numbers, but {type(self).__name__} has "
                "dropout between its layers. Call eval() first."
            )
        if state is None:
            like = next(self.parameters())
            state = self._as_hx(self._zeros(1 if batch is None else batch, like))
        tensors = self._as_state(state, "the state")
        if batch is None and tensors[0].dim() == 3:
            batch = tensors[0].shape[1]
        self._check_state(tensors, 1 if batch is None else batch)
        return Stream(
            self,
            [self._stream_source(index) for index in range(self._count())],
            state,
            batch=batch,
            features=self.input_size,
            max_steps=max_steps,
            batch_first=self.batch_first,
            reverse=(False, True) if self.bidirectional else (False,),
            is_stacked=True,
            whole_sequences=whole_sequences,
        )

    def _options(
        self, lengths: Tensor | None, resets: Tensor | None, reset_to: Nest
    ) -> Options:
        return Options(
            self.fusion,
            lengths=lengths,
            resets=resets,
            reset_to=reset_to,
            segment_steps=self.segment_steps,
            schedule=self.schedule,
        )

    def _indices_of(self, layer: int) -> list[int]:
        return [2 * layer, 2 * layer + 1] if self.bidirectional else [layer]

    def _name_of(self, index: int) -> str:
        layer, reverse = divmod(index, 1 + self.bidirectional)
        return f"l{layer}_reverse" if reverse else f"l{layer}"

    def _source(self, index: int) -> Source:
        name = self._name_of(index)
        found: Any = [getattr(self, f"{kind}_{name}", None) for kind in Weights._fields]
        step = partial(STEPS[self.mode], Weights(*found))
        return Source(step, type(self).__name__, origin=None)

    def _stream_source(self, index: int) -> Source:
        source = self._source(index)

        def step(hx: Nest, x: Tensor) -> tuple[Nest, Tensor]:
            state, y = source.function(self._as_state(hx, "the state"), x)
            return self._as_hx(state), y

        return replace(source, function=step)

    def _arguments(
        self, index: int, x: Tensor, state: State, options: Options
    ) -> tuple[Source, State, Tensor, Options]:
        own = self._options(options.lengths, options.resets, None)
        own.reverse = bool(self.bidirectional) and index % 2 == 1
        if options.reset_to is not None:
            own.reset_to = tuple(each[index] for each in options.reset_to)
        return self._source(index), tuple(each[index] for each in state), x, own

    def _widths(self) -> tuple[int, ...]:
        if self.mode != "LSTM":
            return (self.hidden_size,)
        return self.proj_size or self.hidden_size, self.hidden_size

    def _count(self) -> int:
        return self.num_layers * (1 + self.bidirectional)

    def _zeros(self, batch: int, like: Tensor) -> State:
        return tuple(like.new_zeros(self._count(), batch, n) for n in self._widths())

    def _as_hx(self, state: State) -> Nest:
        return state if self.mode == "LSTM" else state[0]

    def _as_state(self, hx: Nest, what: str) -> State:
        state = tuple(hx) if isinstance(hx, (tuple, list)) else (hx,)
        is_lstm = self.mode == "LSTM"
        if len(state) != 1 + is_lstm or not all(isinstance(s, Tensor) for s in state):
            raise TypeError(
                f"tenter: expected {what} of {type(self).__name__} to be "
                f"{'a pair of tensors (h, c)' if is_lstm else 'a tensor'}, but got "
                f"{[type(each).__name__ for each in state]}."
            )
        return state

    def _check_state(self, state: State, batch: int) -> None:
        for tensor, width in zip(state, self._widths()):
            self.check_hidden_size(tensor, (self._count(), batch, width))

    def _as_batch(
        self, input: Tensor | PackedSequence, hx: Nest, options: Options
    ) -> tuple[Tensor, State, Options]:
        """With the steps first and a batch axis. A packed batch has its longest row first."""
        options.check()
        state = None if hx is None else self._as_state(hx, "hx")
        resets, order = options.resets, None
        if isinstance(input, PackedSequence):
            if options.rows_end_apart():
                raise ValueError(
                    "tenter: expected no lengths or resets beside a PackedSequence. Pad it."
                )
            order = input.sorted_indices
            x, options.lengths = pad_packed_sequence(
                PackedSequence(input.data, input.batch_sizes)
            )
        elif not isinstance(input, Tensor) or input.dim() not in (2, 3):
            got = list(input.shape) if isinstance(input, Tensor) else type(input)
            raise ValueError(
                f"tenter: expected the input of {type(self).__name__} to be a tensor with 2 or 3 "
                f"axes or a PackedSequence, but got {got}."
            )
        elif input.dim() == 2:
            x = input.unsqueeze(1)
            state = state and tuple(each.unsqueeze(1) for each in state)
            options.resets = None if resets is None else resets.unsqueeze(-1)
        elif self.batch_first:
            x = input.transpose(0, 1)
            options.resets = None if resets is None else resets.transpose(0, -1)
        else:
            x = input

        like = next(self.parameters(), x)
        if x.shape[2] != self.input_size:
            raise RuntimeError(
                f"tenter: expected {self.input_size} features in the input of "
                f"{type(self).__name__}, but got {x.shape[2]}."
            )
        state = state or self._zeros(x.shape[1], x)
        self._check_state(state, x.shape[1])
        dtypes = [each.dtype for each in (x, *state)]
        if set(dtypes) != {like.dtype} and not torch.is_autocast_enabled(x.device.type):
            raise ValueError(
                f"tenter: expected the input and state to have the weights' dtype, {like.dtype}, "
                f"but got {dtypes}. Convert them or the layer with to()."
            )
        if order is not None:
            state = tuple(each.index_select(1, order) for each in state)
        if options.reset_to is not None:
            options.reset_to = self._as_state(options.reset_to, "reset_to")
            shapes = [list(each.shape) for each in options.reset_to]
            if any(shape[:1] != [self._count()] for shape in shapes):
                raise ValueError(
                    f"tenter: expected reset_to to begin with an axis of {self._count()} layers "
                    f"and directions, but got the shapes {shapes}."
                )
        return x, state, options

    def _as_given(
        self, input: Tensor | PackedSequence, y: Tensor, last: State, options: Options
    ) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            assert options.lengths is not None
            packed = PackedSequence(
                pack_padded_sequence(y, options.lengths).data, *input[1:]
            )
            return packed, self.permute_hidden(
                self._as_hx(last), input.unsorted_indices
            )
        if input.dim() == 2:
            return y.squeeze(1), self._as_hx(tuple(each.squeeze(1) for each in last))
        return y.transpose(0, 1) if self.batch_first else y, self._as_hx(last)
