"""The answer of explain()."""

from dataclasses import dataclass, field

from ._options import Schedule


@dataclass(frozen=True)
class Plan:
    """Whether a call would be fused, and if not, why.

    Attributes:
        fused: Whether it would.
        reason: All that does not fuse, up to the first hook or read of data, each with its file
            and line. Empty if fused.
        schedule: How it would run, if fused on a GPU.
        graph: The recorded step, if fused. Its form may change in any release.
        code: The code of each pass, likewise.
    """

    fused: bool
    reason: str = ""
    schedule: Schedule | None = None
    graph: str = field(default="", repr=False)
    code: str = field(default="", repr=False)

    def __str__(self) -> str:
        if not self.fused:
            return f"stepwise: {self.reason}"
        return f"fused: {self.schedule}" if self.schedule else "fused"
