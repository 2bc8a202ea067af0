"""Keeps a recording apart from other threads' steps that share something with it.

Its undo could not tell their changes from its own, and they would see its symbols. Real steps run
side by side, as in plain loops, and a kernel needs no turn. A turn waits only for earlier ones, and
a thread has one at a time, so they cannot wait in a circle. They poll, because Ctrl-C can leave a
lock held.
"""

import itertools
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import _core
from ._footprint import Footprint

R = TypeVar("R")

# A step may be waiting for the very thread that waits for it. Then a recording gives way to the
# stepwise path, soon if it can see the lock or queue. A real step has nothing to give way to.
SHORT_SECONDS, RECORDING_SECONDS, STEP_SECONDS = 0.05, 10.0, 60.0

turns: dict[int, "Turn"] = {}  # By thread, in the order of arrival.
_numbers = itertools.count()
os.register_at_fork(after_in_child=turns.clear)


class Turn:
    """Make it before take(), and call leave() whatever happens. That may be repeated."""

    __slots__ = (
        "_footprint",
        "_is_looking",
        "_is_over",
        "_outer",
        "_records",
        "_thread",
        "number",
    )

    def __init__(self, footprint: Footprint, records: bool) -> None:
        self.number = next(_numbers)
        self._footprint = footprint
        self._records = records
        self._thread = threading.get_ident()
        self._outer = turns.get(self._thread)
        self._is_looking = self._is_over = False

    def take(self, can_give_way: bool = True) -> bool:
        """False if a recording has to give way."""
        if self._outer is not None:
            if self._outer._records:  # That covers all that its step calls.
                return True
            turns.pop(self._thread, None)
        turns[self._thread] = self
        return len(turns) == 1 or self._wait(can_give_way)

    def leave(self) -> None:
        self._is_over = True
        if turns.get(self._thread) is not self:
            return
        if self._records and len(turns) > 1:
            # One that is looking may hold a symbol, which would count as kept by the step.
            for other in list(turns.values()):
                while other._is_looking and not other._is_over:
                    time.sleep(1e-5)
        outer = self._outer
        while outer is not None and outer._is_over:
            outer = outer._outer
        turns.pop(self._thread, None)
        if outer is not None:
            outer.take()

    def _wait(self, can_give_way: bool) -> bool:
        start = time.monotonic()
        while (other := self._first_in_the_way()) is not None:
            waited = time.monotonic() - start
            if self._records:
                may_wait = not other._records and other._footprint.reach().may_wait
                is_short = may_wait and can_give_way
                if waited > (SHORT_SECONDS if is_short else RECORDING_SECONDS):
                    return False
            elif waited > STEP_SECONDS:
                raise RuntimeError(
                    f"tenter: this step has waited {STEP_SECONDS:g} s for another thread to record "
                    "one that shares its state. If that step waits for this thread, give it "
                    'fusion="off".'
                )
            time.sleep(min(waited / 4, 0.01))
        return True

    def _first_in_the_way(self) -> "Turn | None":
        for other in list(turns.values()):
            if other is self:
                break
            if self._records or other._records:
                self._is_looking = True
                try:
                    if self._footprint.reach().meets(other._footprint.reach()):
                        return other
                finally:
                    self._is_looking = False
        return None


def run_for_real(footprint: Footprint, step: Callable[..., R], *arguments: Any) -> R:
    turn = Turn(footprint, records=False)
    try:
        try:
            turn.take()
            result = step(*arguments)
            if _may_need_turns_in_backward() and footprint.reach().runs_in_backward:
                _take_turns_in_backward(footprint, result)
            return result
        finally:
            turn.leave()
    finally:
        turn.leave()  # Ctrl-C may land in the first.


def _may_need_turns_in_backward() -> bool:
    return (
        torch.is_grad_enabled()
        and threading.active_count() > 1
        and not _core.is_recording()
    )


def _take_turns_in_backward(footprint: Footprint, result: object) -> None:
    """For the step's custom functions and gradient hooks."""
    take = partial(_take_until_backward_ends, footprint)
    for tensor in tree_leaves(result):
        if not isinstance(tensor, Tensor) or tensor.grad_fn is None:
            continue
        if hooks := tensor._backward_hooks:  # They run before the node's.
            earlier = list(hooks)
            tensor.register_hook(torch.utils.hooks.unserializable_hook(take))  # type: ignore[no-untyped-call]
            for key in earlier:
                hooks[key] = hooks.pop(key)
        else:
            tensor.grad_fn.register_prehook(take)


class _Leaving:
    """A backward pass that fails does not call its callbacks, but drops them."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def __call__(self) -> None:
        self._turn.leave()

    __del__ = __call__


def _take_until_backward_ends(footprint: Footprint, gradients: object) -> None:
    turn = Turn(footprint, records=False)
    torch.autograd.Variable._execution_engine.queue_callback(_Leaving(turn))
    turn.take()
