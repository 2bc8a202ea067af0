"""Which of PyTorch's module hooks a recording may run."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

from torch import nn
from torch.nn.modules import module as torch_module

P = ParamSpec("P")
R = TypeVar("R")

# The key of the pre-hook that _barrier.py adds. PyTorch's own keys count up from 0.
BARRIER = -1

GLOBAL_HOOKS: tuple[Mapping[int, Any], ...] = (
    torch_module._global_forward_pre_hooks,
    torch_module._global_forward_hooks,
    torch_module._global_backward_pre_hooks,
    torch_module._global_backward_hooks,
)


class Traced(Generic[P, R]):
    def __init__(self, hook: Callable[P, R]) -> None:
        self.hook = hook

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.hook(*args, **kwargs)


def traced(hook: Callable[P, R]) -> Callable[P, R]:
    """Marks a module hook as a pure function of its tensors, so that the step stays fused.

    Register the result in any of PyTorch's ways, as in `gate.register_forward_hook(traced(hook))`.
    A fused call records the hook with the step, on tensors without data, and so does not call it
    at each step. Tensors that it captures get gradients. If it cannot be fused or has side
    effects, the call runs stepwise.
    """
    if not callable(hook):
        raise TypeError(
            f"tenter: expected a hook to trace, but got a {type(hook).__name__}."
        )
    return Traced(hook)


def hooks_of(module: nn.Module) -> tuple[Mapping[int, Any], ...]:
    """In the order of GLOBAL_HOOKS."""
    return (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )


def has_hooks(module: nn.Module) -> bool:
    """Of its own or global, while the barrier stands."""
    pre, post, backward_pre, backward = GLOBAL_HOOKS
    own = module.__dict__  # Quicker than attributes, on a class with a __getattr__.
    return len(pre) > 1 or bool(
        (post or backward_pre or backward)
        or (own["_forward_pre_hooks"] or own["_forward_hooks"])
        or (own["_backward_pre_hooks"] or own["_backward_hooks"])
    )


def has_old_backward_hooks(module: nn.Module) -> bool:
    """Those of register_backward_hook(), which hang on a node that a recording does not have."""
    return bool(
        (module._backward_hooks and not module._is_full_backward_hook)
        or (GLOBAL_HOOKS[3] and not torch_module._global_is_full_backward_hook)
    )


def listed(tables: tuple[Mapping[int, Any], ...]) -> list[Any]:
    return [
        hook for table in tables for key, hook in list(table.items()) if key != BARRIER
    ]
