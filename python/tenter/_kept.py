"""Attributes in which a step keeps tensors that it never reads again, as `self.last = h` does.

Only the last step's values are left in them. So the first and the last step run for real, and those
between are fused, with stand-ins in the attributes that show whether the step reads them after all.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Change(NamedTuple):
    """What a recording has done to something of the user's."""

    name: str
    # Of an attribute: the dict that holds it, and the value that the step gave it.
    attributes: Any = None
    value: object = None


class Kept(NamedTuple):
    name: str
    attributes: dict[str, Any]
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    # The same for attributes that hold one tensor. If that is of the next state, its index there.
    alias: int


class KeepsTensors(Exception):
    def __init__(self, kept: list[Kept]) -> None:
        self.kept = kept


class _Unreadable(Tensor):
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("it reads an attribute that the step before has set")


def kept_in(changes: list[Change], state: list[Tensor]) -> list[Kept] | None:
    """None unless each change gives an attribute a symbol. `state` is the next state."""
    changes = sorted(changes, key=lambda each: (each.name, id(each.attributes)))
    aliases = [*map(id, state), *[id(each.value) for each in changes]]
    kept = []
    for name, attributes, value in changes:
        if not isinstance(value, Tensor) or not isinstance(attributes, dict):
            return None
        if torch._C._has_storage(value) or vars(value):
            return None
        alias = aliases.index(id(value))
        kept.append(
            Kept(name, attributes, value.shape, value.dtype, value.device, alias)
        )
    return kept


def are_alike(these: list[Kept], those: list[Kept]) -> bool:
    def keys(kept: list[Kept]) -> list[Any]:
        return [(each.name, id(each.attributes), *each[2:]) for each in kept]

    return keys(these) == keys(those)


def stand_ins(kept: list[Kept]) -> dict[int, Tensor]:
    """By alias."""
    return {
        each.alias: Tensor._make_wrapper_subclass(
            _Unreadable, each.shape, dtype=each.dtype, device=each.device
        )
        for each in kept
    }


def assign(kept: list[Kept], by_alias: dict[int, Tensor]) -> None:
    for each in kept:
        if each.alias in by_alias:
            each.attributes[each.name] = by_alias[each.alias]
