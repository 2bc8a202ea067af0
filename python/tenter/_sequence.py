"""Tells a Capture which sequence the calls of its modules belong to."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor


@dataclass(eq=False)
class Sequence:
    steps: int
    reverse: bool
    lengths: Tensor | None


class _Thread(threading.local):
    sequence: Sequence | None = None


this_thread = _Thread()
# The ids of their hooks. Without any, a call need not say what it runs.
open_captures: set[int] = set()


@contextmanager
def running(sequence: Sequence) -> Iterator[None]:
    """Of a scan inside a step, the outer sequence counts."""
    outer = this_thread.sequence
    try:
        this_thread.sequence = outer or sequence
        yield
    finally:
        this_thread.sequence = outer
