"""Tells a recording of each module that its thread calls, before any hook of that call runs.

While any thread records, the first of PyTorch's global pre-hooks is this file's. To the other
threads it does nothing. stop_listening() cleans up after either function has met Ctrl-C.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module
from torch.utils.hooks import BackwardHook

from . import _core
from ._hooks import BARRIER, GLOBAL_HOOKS, listed
from ._traced_backward import TracedBackward

Listener = Callable[[nn.Module], None]

_lock: Any = threading.RLock()
_listeners: dict[int, list[Listener]] = {}  # By thread, with the innermost last.
_pre_hooks: Any = torch_module._global_forward_pre_hooks
_has_any_global_hook = torch_module._has_any_global_hook
_users_stance: Any = None


def _tell(module: nn.Module, args: object) -> None:
    if listeners := _listeners.get(threading.get_ident()):
        listeners[-1](module)


def _has_users_global_hook() -> Any:
    return bool(listed(GLOBAL_HOOKS))


def _dynamo_frames() -> Any:
    """None unless Dynamo is loaded, which takes a second."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames if hasattr(frames, "_stance") else None


def listen(listener: Listener) -> None:
    global _users_stance
    with _lock:
        _listeners.setdefault(threading.get_ident(), []).append(listener)
        _pre_hooks[BARRIER] = _tell
        _pre_hooks.move_to_end(BARRIER, last=False)
        # A part of the step may be compiled, and Dynamo cannot take symbols. It would also warn
        # of the barrier. After set_stance(), Ctrl-C could lose the stance to go back to.
        if _users_stance is None and (frames := _dynamo_frames()):
            torch_module._has_any_global_hook = _has_users_global_hook
            _users_stance = frames._stance
            frames._stance = frames.DynamoStance("force_eager")


def _backward_hook(*arguments: Any) -> Any:
    kind: Any = TracedBackward if _core.is_recording() else BackwardHook
    return kind(*arguments)


def trace_backward_hooks() -> None:
    """Until no thread listens. The call that the listener is being told of is the first."""
    vars(torch_module)["BackwardHook"] = _backward_hook


def stop_listening(listener: Listener) -> None:
    with _lock:
        thread = threading.get_ident()
        if others := [each for each in _listeners.get(thread, ()) if each != listener]:
            _listeners[thread] = others
        else:
            _listeners.pop(thread, None)
        if not _listeners:
            _take_down()
    # Ctrl-C can land between a `with` and its body, and then nothing has released the lock.
    while _lock._is_owned():
        _lock.release()


def _take_down() -> None:
    global _users_stance
    _pre_hooks.pop(BARRIER, None)
    vars(torch_module)["BackwardHook"] = BackwardHook
    torch_module._has_any_global_hook = _has_any_global_hook
    if _users_stance is not None:
        _dynamo_frames()._stance = _users_stance
        _users_stance = None
