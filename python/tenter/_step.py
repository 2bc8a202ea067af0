"""A step on flat lists of tensors, as the extension calls it. See binding/recurrence.h."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType, TracebackType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from . import _barrier, _core, _hooks, _kept, _purity
from ._footprint import Footprint
from ._nests import Layout, Nest, flatten, leaves_as, unflatten
from ._saved import Undo, save_entry
from ._snapshot import Snapshot
from ._turns import Turn, run_for_real, turns
from ._wording import is_users, place

Flat = tuple[list[Tensor], list[Tensor]]


@dataclass(slots=True)
class Source:
    """The code of a step."""

    function: Callable[[Nest, Nest], tuple[Nest, Nest]]
    name: str
    # The user's function or module that it calls. None if it is all tenter's own.
    origin: Any
    # What else of the user's it is given.
    constants: tuple[object, ...] = ()


class RecordAgain(Exception):
    """The recording has filled a cache, so it is not like those that would follow."""


class _Halt(BaseException):
    """Unwinds a step. It is no Exception, which would run the hooks that have always_call."""


def _author_of(origin: Any) -> int:
    """The same for all steps that have the same code, and never 0."""
    while isinstance(origin, partial):
        origin = origin.func
    return hash(getattr(origin, "__code__", type(origin))) & sys.maxsize | 1


class Step:
    def __init__(
        self,
        source: Source,
        state_layout: Layout,
        x_layout: Layout,
        *,
        has_batch: bool = True,
        checks_rows: bool = False,
        raises: bool = False,
    ) -> None:
        self.name = source.name
        self.author = 0 if source.origin is None else _author_of(source.origin)
        self.y_layout: Layout = None
        self.on_call: Callable[[nn.Module], None] | None = None
        self.may_record_again = True
        # See _kept.py: whether the caller can run the ends for real, and what for.
        self.may_keep = False
        self.kept: list[_kept.Kept] = []
        self.footprint = Footprint([source.origin, source.constants])
        # The latest real state, as the user's code has seen it.
        self.state: list[Tensor] = []
        self._next_state: list[Tensor] = []
        self._stand_ins: dict[int, Tensor] = {}
        self._kept_undos: list[Undo] = []
        self._source = source
        self._state_layout = state_layout
        self._x_layout = x_layout
        self._has_batch = has_batch
        self._checks_rows = checks_rows
        self.raises = raises
        self.has_run = False
        self._snapshot: Snapshot | None = None
        # That of the recording before, if it has changed nothing.
        self._spare_snapshot: Snapshot | None = None
        self._turn: Turn | None = None
        self._obstacle: tuple[str, bool] | None = None
        self._cached: set[Any] = set()
        self._pure: _core.PureStep | None = None

    def keep(self, kept: list[_kept.Kept]) -> None:
        self.may_keep, self.kept = False, kept

    def describe_if_pure(self) -> "_core.PureStep | None":
        # Any turn makes it impure, since that recording's effects may be still to be undone.
        self._pure = self._describe_with(turns)
        return self._pure

    def fixed_nesting(self) -> int | None:
        return None if self._pure is None else _purity.number_of(self.y_layout)

    def _describe_with(self, turns: dict[int, Turn]) -> "_core.PureStep | None":
        return _core.describe_pure_step(
            (
                *(turns, self._source.function, self._state_layout, self._x_layout),
                *(self._has_batch, self._checks_rows, any(map(vars, self.state))),
            )
        )

    def _check_still_pure(self) -> None:
        if self._pure is not None and not self._pure.is_same(self._describe_with({})):
            self._pure = None

    def run(self, state: list[Tensor], x: list[Tensor]) -> Flat:
        """On real tensors."""
        result = run_for_real(self.footprint, self._call, state, x, not self.has_run)
        self.has_run = True
        return result

    def hand_on_attributes(self, copies: list[Tensor]) -> None:
        """A loop passes the state's own tensors on, with whatever has been set on them."""
        for copy, tensor in zip(copies, self.state):
            is_plain = type(copy) is Tensor and type(tensor) in (Tensor, nn.Parameter)
            if is_plain and (vars(tensor) or not self._has_batch):
                copy.__dict__ = vars(tensor)

    def begin(self) -> None:
        self._obstacle = None
        origin = self._source.origin
        if origin is None:
            return
        previous, snapshot = self._turn, self._spare_snapshot
        self._spare_snapshot = None
        self._turn = turn = Turn(self.footprint, records=True)
        if not turn.take(can_give_way=not self.raises):
            self._note("another thread waits in a step that shares its state", True)
            return
        self._check_still_pure()
        self._cached = set(parametrize._cache)
        if self.kept:
            self._stand_ins = _kept.stand_ins(self.kept)
            self._kept_undos = [
                save_entry(each.attributes, each.name) for each in self.kept
            ]
        if snapshot and previous and turn.number == previous.number + 1:
            snapshot.renew()
        else:
            snapshot, constants = Snapshot(), self._source.constants
            snapshot.add("step", (origin, constants) if constants else origin)
        snapshot.has_grown = False
        self._snapshot = snapshot
        _barrier.listen(self._enter)

    def record(self, state: list[Tensor], x: list[Tensor]) -> Flat | None:
        """On symbols. None if it cannot be recorded."""
        if self._obstacle or (self._snapshot is not None and self._snapshot.refusal):
            return None
        try:
            return self._call(state, x, is_first=True)
        except _Halt:
            return None
        except Exception as error:
            if _core.STOP in str(error):
                return None
            if self.raises:
                error.add_note(
                    f'tenter: the step of {self.name} raised this as fusion="required" '
                    "recorded it, on tensors that have no data."
                )
                raise
            what = f"{type(error).__name__}: {error}".partition("\n")[0]
            frames = list(traceback.walk_tb(error.__traceback__))[::-1]
            where = self._place_among(frames)
            frames.clear()  # This frame is among them.
            self._note(f"the step threw on tensors without data: {what}{where}")
            return None

    def end(self) -> tuple[str, bool] | None:
        """Undoes what the recording did. Gives an obstacle, and whether the user asked for it."""
        snapshot = self._snapshot
        if snapshot is None:
            self._end_turn()
            return self._obstacle
        _barrier.stop_listening(self._enter)
        self._check_still_pure()
        # Each recording must do the same work, so none may leave its own in the cache.
        for key in parametrize._cache.keys() - self._cached:
            cached = parametrize._cache.pop(key, None)
            if cached is not None and not torch._C._has_storage(cached):
                self._note("a cached parametrization draws random numbers")
        if snapshot.refusal:
            self._note(snapshot.refusal)
        changes = snapshot.undo()
        for undo in self._kept_undos:
            undo()
        state, self._next_state, self._snapshot = self._next_state, [], None
        self._end_turn()
        for tensor in self.state:
            for name in tensor.__dict__:
                if snapshot.could_read(name):
                    where = snapshot.place_of(name)
                    self._note(f"the first state has an attribute `{name}`{where}")
        if changes or self.kept:
            self._judge(changes, state, snapshot)
        elif not snapshot.has_grown:  # Or it may hold something that the step has made.
            self._spare_snapshot = snapshot
        if self._obstacle is None and snapshot.has_filled_a_cache():
            if self.may_record_again:
                raise RecordAgain
            self._note("the step adds to a functools cache each time")
        return self._obstacle

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._turn.leave()

    def _judge(
        self, changes: list[_kept.Change], state: list[Tensor], snapshot: Snapshot
    ) -> None:
        kept = (
            _kept.kept_in(changes, state) if self._obstacle is None and state else None
        )
        if kept and self.may_keep:
            raise _kept.KeepsTensors(kept)
        if not (kept and _kept.are_alike(kept, self.kept)):
            name = (changes or self.kept)[0].name
            self._note(f"the step changes `{name}`{snapshot.place_of(name)}")

    def location(self) -> str:
        frames: list[tuple[FrameType, int]] = []
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code is Step.record.__code__:
                return self._place_among(frames)
            frames.append((frame, line))
        return self._place_among([])

    def notice(self, error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, (Exception, _Halt)):
            raise error.with_traceback(trace)

    def _call(self, state: list[Tensor], x: list[Tensor], is_first: bool) -> Flat:
        if not self._has_batch:
            state, x = [s.squeeze(0) for s in state], [each.squeeze(0) for each in x]
        is_recording = self._snapshot is not None
        is_users_real_step = not is_recording and self._source.origin is not None
        if is_users_real_step:
            self.hand_on_attributes(state)
        if is_recording and self.kept:
            _kept.assign(self.kept, self._stand_ins | dict(enumerate(state)))
        result = self._source.function(
            unflatten(self._state_layout, state), unflatten(self._x_layout, x)
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "tenter: expected the step to return a pair (state, y), but got a "
                f"{type(result).__name__}. If it has no output, return (state, None)."
            )
        following = leaves_as(
            self._state_layout, result[0], "the next state", "the first"
        )
        # The binding checks too, but it would name the batch axis that tenter has added.
        if not (is_recording and self._has_batch):
            _check_shapes(state, following)
        if is_recording:
            self._next_state = following
            for tensor in state + following:
                for name in tensor.__dict__:
                    self._note(f"the step sets `{name}` on its state{self.location()}")
        elif is_users_real_step:
            self.state = following
        if is_first:
            y: list[Tensor] = []
            self.y_layout = flatten(result[1], y, "the step's output")
        else:
            y = leaves_as(self.y_layout, result[1], "each output", "the first")
        if not self._has_batch:
            y = [each.unsqueeze(0) for each in y]
            return [each.unsqueeze(0) for each in following], y
        if self._checks_rows:
            _check_rows(y, (state or x)[0].shape[0])
        return following, y

    def _note(self, reason: str, expected: bool = False) -> None:
        self._obstacle = self._obstacle or (reason, expected)

    def _enter(self, module: nn.Module) -> None:
        snapshot = self._snapshot
        assert snapshot is not None
        if self.on_call is not None:
            self.on_call(module)
        if _hooks.has_hooks(module):
            self._admit_hooks(module, snapshot)
        snapshot.add_call(module)
        if snapshot.refusal:
            raise _Halt

    def _admit_hooks(self, module: nn.Module, snapshot: Snapshot) -> None:
        own, everywhere = _hooks.hooks_of(module), _hooks.GLOBAL_HOOKS
        if not all(isinstance(each, _hooks.Traced) for each in _hooks.listed(own)):
            self._halt(f"{self._describe(module)} has hooks{self.location()}")
        if not all(
            isinstance(each, _hooks.Traced) for each in _hooks.listed(everywhere)
        ):
            self._halt("a global hook is registered")
        if _hooks.has_old_backward_hooks(module):
            self._halt(
                f"{self._describe(module)} has backward hooks that are not full ones"
            )
        for each in _hooks.listed(own + everywhere):
            _core.note_hook(_author_of(each.hook))
            snapshot.add("hook", (each.hook, module))
        if any(own[2:] + everywhere[2:]):
            _barrier.trace_backward_hooks()
            self.may_keep = False  # A gradient may stay away from the ends.

    def _halt(self, reason: str) -> NoReturn:
        self._note(reason, expected=True)
        raise _Halt

    def _describe(self, module: nn.Module) -> str:
        origin = self._source.origin
        if isinstance(origin, nn.Module):
            for path, each in origin.named_modules(prefix="cell"):
                if each is module:
                    return f'"{path}"'
        return f"a {type(module).__name__} in the step"

    def _place_among(self, frames: list[tuple[FrameType, int]]) -> str:
        """Of the first frame that is the user's, or else of the step itself."""
        for frame, line in frames:
            if is_users(frame):
                return place(frame.f_code.co_filename, line)
        origin = self._source.origin
        code = getattr(getattr(origin, "forward", origin), "__code__", None)
        return place(code.co_filename, code.co_firstlineno) if code else ""


def _check_shapes(state: list[Tensor], following: list[Tensor]) -> None:
    for index, (old, new) in enumerate(zip(state, following)):
        if old.shape == new.shape:
            continue
        before, after = list(old.shape), list(new.shape)
        broadcasts = len(before) <= len(after) and all(
            size in (1, wanted) for size, wanted in zip(before[::-1], after[::-1])
        )
        remedy = f" Give the first state that shape, by expand({after})." * broadcasts
        raise ValueError(
            f"tenter: expected tensor {index} of the state to keep its shape {before}, but the "
            f"step returned {after}.{remedy}"
        )


def _check_rows(outputs: list[Tensor], batch: int) -> None:
    for index, output in enumerate(outputs):
        if output.shape[:1] != (batch,):
            raise ValueError(
                f"tenter: with lengths or batch_first, expected output {index} of the step to "
                f"have the batch's {batch} rows, but got shape {list(output.shape)}."
            )
