from collections.abc import Callable, Sequence
from types import CodeType
from typing import TypeAlias

import torch
from torch import Tensor

from ._step import Step

STOP: str

class Call:
    def __init__(
        self,
        state: Sequence[Tensor],
        inputs: Sequence[Tensor],
        fusion: int,
        steps: int | None,
        reverse: bool,
        batch_first: bool,
        lengths: Tensor | None,
        resets: Tensor | None,
        reset_to: Sequence[Tensor],
        segment_steps: int,
        schedule: int,
        is_drop_in: bool,
        /,
    ) -> None: ...

class PureStep:
    def is_same(self, other: PureStep | None, /) -> bool: ...

def set_purity_rules(
    names_of_pure_code: Callable[[CodeType], tuple[tuple[str, ...], ...] | None],
    pure_objects: tuple[object, ...],
    tensor_classes: tuple[type, ...],
    operator_methods: tuple[str, ...],
    unread_class_entries: frozenset[str],
    /,
) -> None: ...
def describe_pure_step(root: object, /) -> PureStep | None: ...
def scan(
    step: Step, call: Call, pure: PureStep | None, /
) -> tuple[list[Tensor], list[Tensor], list[str], int | None]: ...
def scan_side_by_side(
    step: Step, call: Call, other_step: Step, other_call: Call, /
) -> list[tuple[list[Tensor], list[Tensor]]]: ...
def leaves_threads_idle(device: torch.device, batch: int, /) -> bool: ...
def explain(step: Step, call: Call, /) -> tuple[bool, str, int | None, str, str]: ...
def running_rows() -> Tensor: ...
def is_recording() -> bool: ...

class StreamPipeline:
    def __init__(
        self,
        like: Tensor,
        max_steps: int,
        directions: int,
        stacked_state: bool,
        whole_sequences: bool,
        /,
    ) -> None: ...
    def add_layer(
        self, step: Step, state: Sequence[Tensor], first: Tensor, reverse: bool, /
    ) -> None: ...
    def output_features(self) -> int: ...
    def run(self, block: Tensor, out: Tensor, /) -> None: ...
    def reset(self, state: Sequence[Tensor] | None, /) -> None: ...
    def state(self) -> list[Tensor]: ...

def note_hook(author: int, /) -> None: ...
def tap(
    tensor: Tensor, receive: Callable[[Tensor, list[bool]], None], /, is_gradient: bool
) -> None: ...

Gradients: TypeAlias = list[Tensor | None]

class Gates:
    def __init__(self, inputs: Gradients, at_inputs: bool, /) -> None: ...
    def take_inputs(self) -> Gradients: ...
    def finish(
        self,
        outputs: Gradients,
        pre_hooks: Callable[[Gradients], Gradients],
        hooks: Callable[[Gradients, Gradients], Gradients],
        /,
    ) -> Gradients: ...
