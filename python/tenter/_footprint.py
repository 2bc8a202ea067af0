"""All that a step could reach and change, to tell whether two threads' steps share anything."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from torch.autograd import Function

from . import _hooks
from ._saved import Undo
from ._snapshot import Snapshot


class Reach(NamedTuple):
    # By id, since an autograd graph holds this, and the objects may hold that graph.
    objects: frozenset[int]
    changeable: frozenset[int]
    may_wait: bool
    runs_in_backward: bool

    def meets(self, other: "Reach") -> bool:
        return not (
            self.changeable.isdisjoint(other.objects)
            and other.changeable.isdisjoint(self.objects)
        )


class Footprint:
    """Finds its reach when first asked, which a single thread never does."""

    __slots__ = ("_known",)

    def __init__(self, roots: list[object]) -> None:
        self._known: list[object] | Reach = roots

    def reach(self) -> Reach:
        known = self._known
        if not isinstance(known, Reach):
            known = self._known = _Survey().reach_of(known)
        return known


class _Survey(Snapshot):
    """Saves nothing. No step tells it of its calls, so it takes each module to be called."""

    def _save(self, name: str, saver: Callable[..., Undo], *arguments: Any) -> None:
        self._saves.append((name, saver, arguments))

    def _copy_namespaces(self) -> None:
        pass

    def reach_of(self, roots: list[object]) -> Reach:
        self.add("step", (*roots, *_codes_of(_hooks.GLOBAL_HOOKS)))
        has_backward_hooks = any(_hooks.GLOBAL_HOOKS[2:])
        for module in self._modules:  # The list grows.
            hooks = _hooks.hooks_of(module)
            has_backward_hooks |= any(hooks[2:])
            self.add_call(module)
            if inner := (*module._modules.values(), *_codes_of(hooks)):
                self.add("", inner)

        owners = {id(owner) for owner, _ in self._namespaces}
        owners.update(map(id, self._bare_tensors))
        changeable = {id(arguments[0]) for _, _, arguments in self._saves}
        if self._stored or self._writes_any:
            changeable |= owners
        objects = owners.union(self._seen, changeable)
        runs_in_backward = has_backward_hooks or "register_hook" in self._names
        for item in self._seen.values():
            if type(item) is FunctionType:
                objects.update(map(id, (item.__globals__, *(item.__closure__ or ()))))
            elif isinstance(item, type) and issubclass(item, Function):
                runs_in_backward = True
        return Reach(
            frozenset(objects), frozenset(changeable), self.may_wait, runs_in_backward
        )


def _codes_of(tables: tuple[Any, ...]) -> list[object]:
    hooks = _hooks.listed(tables) if any(tables) else []
    return [each.hook if isinstance(each, _hooks.Traced) else each for each in hooks]
