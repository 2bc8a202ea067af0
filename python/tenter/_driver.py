"""Takes a step and its nests to the runtime and back."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo

from . import _core, _sequence
from ._kept import KeepsTensors, Kept, assign
from ._nests import Nest, flatten, leaves_as, unflatten
from ._options import FUSIONS, SCHEDULES, Options
from ._plan import Plan
from ._purity import output_layouts
from ._step import RecordAgain, Source, Step
from ._turns import run_for_real
from ._wording import reword, reword_error, warn

R = TypeVar("R")
Arguments = tuple[Source, Nest, Nest, Options]

_SUBCLASS = "the input or state is of a tensor subclass with its own __torch_function__"


def call_core(step: Step, call: Callable[[], R]) -> R:
    try:
        try:
            return call()
        except RecordAgain:
            step.may_record_again = False
        return call()
    except Exception as error:
        reword_error(error)
        raise


class _Scan:
    def __init__(self, source: Source, init: Nest, xs: Nest, options: Options) -> None:
        options.check()
        self.options = options
        self.is_drop_in = source.origin is None
        self.state: list[Tensor] = []
        self.inputs: list[Tensor] = []
        self.state_layout = flatten(init, self.state, "the state")
        self.x_layout = flatten(xs, self.inputs, "the input")
        self.has_subclass = any(map(_overrides_functions, self.state + self.inputs))
        self.has_batch = (
            options.batch_first or options.rows_end_apart() or self._share_a_batch()
        )
        self.step = Step(
            source,
            self.state_layout,
            self.x_layout,
            has_batch=self.has_batch,
            checks_rows=options.batch_first or options.lengths is not None,
            raises=options.fusion == "required",
        )
        self.step.state = self.state
        self.step.may_keep = not options.rows_end_apart() and self.steps() > 2

    def steps(self) -> int:
        axis = int(self.options.batch_first)
        if self.inputs and self.inputs[0].dim() > axis:
            return self.inputs[0].shape[axis]
        return self.options.steps or 0

    def run(self) -> tuple[Nest, Nest]:
        step = self.step
        last, ys, warnings, nesting = call_core(
            step, lambda: _core.scan(step, self._arguments(), step.describe_if_pure())
        )
        if nesting is not None and not step.has_run:
            step.y_layout = output_layouts[nesting]
        for text in warnings:
            warn(text)
        return self._nests_of(last, ys)

    def run_beside(self, other: "_Scan") -> list[tuple[Nest, Nest]]:
        """Gives nothing, and has run nothing, unless both can be fused."""
        results = call_core(
            self.step,
            lambda: _core.scan_side_by_side(
                self.step, self._arguments(), other.step, other._arguments()
            ),
        )
        return [scan._nests_of(*each) for scan, each in zip((self, other), results)]

    def _nests_of(self, last: list[Tensor], ys: list[Tensor]) -> tuple[Nest, Nest]:
        step = self.step
        if not self.has_batch:
            last, ys = [each.squeeze(0) for each in last], [y.squeeze(1) for y in ys]
        elif self.options.batch_first:
            ys = [y.transpose(0, 1) for y in ys]
        if step.has_run and not self.is_drop_in:
            step.hand_on_attributes(last)
        return unflatten(self.state_layout, last), unflatten(step.y_layout, ys)

    def explain(self) -> Plan:
        step = self.step
        step.raises = False
        fused, reason, schedule, graph, code = call_core(
            step, lambda: _core.explain(step, self._arguments())
        )
        chosen = None if schedule is None else SCHEDULES[schedule]
        return Plan(fused, reword(reason), chosen, graph, code)

    def _share_a_batch(self) -> bool:
        try:
            sizes = [each.shape[0] for each in self.state]
            sizes += [each.shape[1] for each in self.inputs]
        except IndexError:
            return False
        return len(set(sizes)) == 1

    def _arguments(self) -> _core.Call:
        options, state, inputs = self.options, self.state, self.inputs
        if not self.has_batch:
            if any(each.dim() == 0 for each in inputs):
                raise ValueError(
                    "tenter: expected each input to have an axis of steps, but one has no axes."
                )
            state = [each.unsqueeze(0) for each in state]
            inputs = [each.unsqueeze(1) for each in inputs]
        reset_to = []
        if options.reset_to is not None:
            reset_to = leaves_as(
                self.state_layout, options.reset_to, "reset_to", "the state"
            )
        return _core.Call(
            state,
            inputs,
            FUSIONS.index(options.fusion),
            options.steps,
            options.reverse,
            options.batch_first,
            options.lengths,
            options.resets,
            reset_to,
            options.segment_steps,
            SCHEDULES.index(options.schedule),
            self.is_drop_in,
        )


def _overrides_functions(tensor: Tensor) -> bool:
    kind = type(tensor)
    return (
        kind is not Tensor
        and kind is not nn.Parameter
        and kind.__torch_function__ is not torch._C._disabled_torch_function_impl
    )


def _loop(source: Source, init: Nest, xs: Nest, options: Options) -> tuple[Nest, Nest]:
    """For what only Python's own calls can take: symbolic or traced sizes, and subclasses."""
    axis = int(options.batch_first)
    inputs: list[Tensor] = []
    x_layout = flatten(xs, inputs, "the input")
    by_step = list(zip(*[each.unbind(axis) for each in inputs], strict=True))
    if not inputs:
        by_step = [()] * (options.steps or 0)
    if not by_step:
        raise ValueError("tenter: expected at least one step here, but got none.")
    state, outputs = init, []
    for x in by_step[::-1] if options.reverse else by_step:
        state, y = source.function(state, unflatten(x_layout, x))
        leaves: list[Tensor] = []
        y_layout = flatten(y, leaves, "the step's output")
        outputs.append(leaves)
    steps = zip(*(outputs[::-1] if options.reverse else outputs), strict=True)
    return state, unflatten(y_layout, [torch.stack(each, axis) for each in steps])


def _in_turns(source: Source, step: Step) -> Source:
    function = partial(run_for_real, step.footprint, source.function)
    return replace(source, function=function)


def _run(source: Source, init: Nest, xs: Nest, options: Options) -> tuple[Nest, Nest]:
    scan = _Scan(source, init, xs, options)
    if not _sequence.open_captures:
        return _run_scan(source, init, xs, scan)
    lengths = None if options.lengths is None else options.lengths.clone()
    with _sequence.running(_sequence.Sequence(scan.steps(), options.reverse, lengths)):
        return _run_scan(source, init, xs, scan)


def _run_scan(source: Source, init: Nest, xs: Nest, scan: _Scan) -> tuple[Nest, Nest]:
    options = scan.options
    if scan.has_subclass:
        if options.fusion == "required" or options.rows_end_apart():
            raise TypeError(
                f'tenter: {_SUBCLASS}, which runs neither under fusion="required" nor with '
                "lengths or resets. Convert it with as_subclass(torch.Tensor)."
            )
        return _loop(_in_turns(source, scan.step), init, xs, options)
    try:
        return scan.run()
    except KeepsTensors as found:
        kept = found.kept
    return _run_with_real_ends(source, init, scan, kept)


def _run_with_real_ends(
    source: Source, init: Nest, whole: _Scan, kept: list[Kept]
) -> tuple[Nest, Nest]:
    options, axis = whole.options, int(whole.options.batch_first)
    counts = [1, whole.steps() - 2, 1]
    pieces = [torch.split(each, counts, axis) for each in whole.inputs]
    order = slice(None, None, -1 if options.reverse else 1)
    first, middle, last = [
        (
            unflatten(whole.x_layout, [each[i] for each in pieces]),
            replace(options, steps=count),
        )
        for i, count in enumerate(counts)
    ][order]

    real = _in_turns(source, whole.step)
    state, y_first = _loop(real, init, *first)
    scan = _Scan(source, state, *middle)
    scan.step.keep(kept)
    state, y_middle = scan.run()
    if not scan.step.has_run:
        leaves = leaves_as(whole.state_layout, state, "the next state", "the first")
        run_for_real(scan.step.footprint, assign, kept, dict(enumerate(leaves)))
    state, y_last = _loop(real, state, *last)

    layout = scan.step.y_layout
    ys = [
        leaves_as(layout, y, "each output", "the first")
        for y in (y_first, y_middle, y_last)
    ]
    return state, unflatten(layout, [torch.cat(each, axis) for each in zip(*ys[order])])


def _run_directions(directions: Sequence[Arguments]) -> list[tuple[Nest, Nest]]:
    x = directions[0][2]
    if len(directions) == 2 and _core.leaves_threads_idle(x.device, x.shape[1]):
        one, other = (_Scan(*each) for each in directions)
        is_plain = not (one.has_subclass or other.has_subclass)
        if is_plain and (results := one.run_beside(other)):
            return results
    return [_run(*each) for each in directions]


def _explain(source: Source, init: Nest, xs: Nest, options: Options) -> Plan:
    scan = _Scan(source, init, xs, options)
    if scan.has_subclass:
        return Plan(False, _SUBCLASS)
    try:
        return scan.explain()
    except KeepsTensors as found:
        scan.step.keep(found.kept)
    return scan.explain()


# These import Dynamo at their first call, which takes a second.
_run_uncompiled = _disable_dynamo(_run)
_run_directions_uncompiled = _disable_dynamo(_run_directions)
_explain_uncompiled = _disable_dynamo(_explain)


def _has_dynamo() -> bool:
    return torch.compiler.is_compiling() or "torch._dynamo" in sys.modules


def is_exporting_or_tracing() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def run(source: Source, init: Nest, xs: Nest, options: Options) -> tuple[Nest, Nest]:
    if is_exporting_or_tracing() and not options.rows_end_apart():
        return _loop(source, init, xs, options)
    return (_run_uncompiled if _has_dynamo() else _run)(source, init, xs, options)


def run_directions(directions: Sequence[Arguments]) -> list[tuple[Nest, Nest]]:
    """As `run` of each, for the directions of a stock layer on [steps, batch, features]."""
    if is_exporting_or_tracing():
        return [run(*each) for each in directions]
    return (_run_directions_uncompiled if _has_dynamo() else _run_directions)(
        directions
    )


def explain(source: Source, init: Nest, xs: Nest, options: Options) -> Plan:
    return (_explain_uncompiled if _has_dynamo() else _explain)(
        source, init, xs, options
    )
