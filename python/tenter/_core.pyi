from collections.abc import Sequence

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

def scan(step: Step, call: Call, /) -> tuple[list[Tensor], list[Tensor], list[str]]: ...
def explain(step: Step, call: Call, /) -> tuple[bool, str, int | None, str, str]: ...
def running_rows() -> Tensor: ...
def is_recording() -> bool: ...

class StreamLayer:
    def __init__(
        self, step: Step, state: Sequence[Tensor], first: Tensor, max_steps: int, /
    ) -> None: ...
    def state(self) -> list[Tensor]: ...
    def output_features(self) -> int: ...
    def run(self, block: Tensor, out: Tensor, /) -> None: ...
