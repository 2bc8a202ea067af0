"""The options of a call."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from torch import Tensor

from ._nests import Nest

# In the order of the C++ enums.
Fusion: TypeAlias = Literal["auto", "off", "required"]
Schedule: TypeAlias = Literal["auto", "per_step", "resident", "grid"]
FUSIONS: tuple[Fusion, ...] = get_args(Fusion)
SCHEDULES: tuple[Schedule, ...] = get_args(Schedule)


@dataclass(slots=True)
class Options:
    fusion: Fusion = "auto"
    steps: int | None = None
    reverse: bool = False
    batch_first: bool = False
    lengths: Tensor | None = None
    resets: Tensor | None = None
    reset_to: Nest = None
    segment_steps: int = 0
    schedule: Schedule = "auto"

    def rows_end_apart(self) -> bool:
        return not (self.lengths is self.resets is self.reset_to is None)

    def check(self) -> None:
        """What the runtime cannot, because the values would not reach it."""
        if self.fusion not in FUSIONS:
            raise ValueError(
                f"tenter: expected fusion to be one of {FUSIONS}, but got {self.fusion!r}."
            )
        if self.schedule not in SCHEDULES:
            raise ValueError(
                f"tenter: expected schedule to be one of {SCHEDULES}, but got {self.schedule!r}."
            )
        for name, value, kind in (
            ("steps", self.steps or 0, int),
            ("segment_steps", self.segment_steps, int),
            ("reverse", self.reverse, bool),
            ("batch_first", self.batch_first, bool),
        ):
            if not isinstance(value, kind):
                raise TypeError(
                    f"tenter: expected {name} to be of type {kind.__name__}, but got {value!r}."
                )
        for name, rows in ("lengths", self.lengths), ("resets", self.resets):
            if rows is not None and not isinstance(rows, Tensor):
                raise TypeError(
                    f"tenter: expected {name} to be a tensor, but got a {type(rows).__name__}. "
                    "Convert it with torch.as_tensor()."
                )
