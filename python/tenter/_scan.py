"""A recurrence that is written as a function."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from . import _core, _driver
from ._nests import Nest
from ._options import Fusion, Options, Schedule
from ._plan import Plan
from ._step import Source

State = TypeVar("State")
X = TypeVar("X")
Y = TypeVar("Y")


def _source_of(step: Callable[..., Any]) -> Source:
    if not callable(step):
        raise TypeError(
            f"tenter: expected the step to be callable, but got a {type(step).__name__}."
        )
    return Source(step, "scan()", step)


def scan(
    step: Callable[[State, X], tuple[State, Y]],
    init: State,
    xs: X | None = None,
    *,
    fusion: Fusion = "auto",
    steps: int | None = None,
    reverse: bool = False,
    batch_first: bool = False,
    lengths: Tensor | None = None,
    resets: Tensor | None = None,
    reset_to: Nest = None,
    segment_steps: int = 0,
    schedule: Schedule = "auto",
) -> tuple[State, Y]:
    """Runs `state, y = step(state, x)` over a sequence, fused if it can be.

    The result is that of a plain loop, in values and gradients. States, inputs and outputs are
    any nests of tensors. If the tensors share no batch axis, they run as a batch of one row.

    Args:
        step: May capture weights and [batch, ...] tensors, and call modules.
        init: The first state, of [batch, ...] tensors. It keeps its shapes.
        xs: The inputs, of [steps, batch, ...] tensors.
        fusion: "auto" fuses if it can, "off" never does, and "required" raises if it cannot.
        steps: The number of steps, if there is no input.
        reverse: Runs from the last step to the first. Each output stays at its input's step.
        batch_first: Inputs, outputs and resets begin with [batch, steps].
        lengths: [batch]. Each row ends at its own length, and its outputs beyond that are 0.
        resets: [steps, batch]. Where it is not 0, an episode starts from a zero state.
        reset_to: What episodes start from instead, nested as the state is.
        segment_steps: Training saves the state only every so many steps. 0 leaves it to tenter.
        schedule: Forces a way to run on a GPU.

    Returns:
        The last state, and the outputs of all steps as [steps, batch, ...].
    """
    options = Options(
        fusion,
        steps,
        reverse,
        batch_first,
        lengths,
        resets,
        reset_to,
        segment_steps,
        schedule,
    )
    return _driver.run(_source_of(step), init, xs, options)


def explain(
    step: Callable[[State, X], tuple[State, Any]],
    init: State,
    xs: X | None = None,
    **options: Any,
) -> Plan:
    """Says what `scan` would do with the same arguments. It runs no ordinary hook."""
    return _driver.explain(_source_of(step), init, xs, Options(**options))


def running_rows() -> Tensor:
    """For a step and its forward hooks, which always see the whole batch: [batch], true for the
    rows that have not reached their length. Outside any step it is a single true."""
    return _core.running_rows()
