"""The state of one mutable object, saved so that a change to it can be seen and undone."""

import array
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable
from operator import is_
from types import CellType
from typing import Any, TypeAlias

MISSING: Any = object()

# Puts the saved state back, and says whether it had changed.
Undo: TypeAlias = Callable[[], bool]
Saver: TypeAlias = Callable[[Any], Undo]


def _same(items: Iterable[object], saved: list[object]) -> bool:
    now = list(items)
    return len(now) == len(saved) and all(map(is_, now, saved))


def _save_sequence(items: list[object] | deque[object]) -> Undo:
    saved = list(items)

    def undo() -> bool:
        if _same(items, saved):
            return False
        items.clear()
        items.extend(saved)
        return True

    return undo


def _save_dict(items: dict[object, object]) -> Undo:
    keys, values = list(items), list(items.values())

    def undo() -> bool:
        if _same(items, keys) and _same(items.values(), values):
            return False
        items.clear()
        for key, value in zip(keys, values):  # A Counter's update() would count them.
            items[key] = value
        return True

    return undo


def _save_by_value(read: Callable[[], Any], write: Callable[[Any], object]) -> Undo:
    saved = read()

    def undo() -> bool:
        if read() == saved:
            return False
        write(saved)
        return True

    return undo


def _save_set(items: set[object]) -> Undo:
    return _save_by_value(
        items.copy, lambda old: items.symmetric_difference_update(items ^ old)
    )


def _save_bytes(items: Any) -> Undo:
    return _save_by_value(
        lambda: items[:], lambda old: items.__setitem__(slice(None), old)
    )


def _save_random(generator: random.Random) -> Undo:
    return _save_by_value(generator.getstate, generator.setstate)


def _save_numpy_random(generator: Any) -> Undo:
    # Pickled, since the states hold arrays, which == does not reduce to one answer.
    if hasattr(generator, "get_state"):
        return _save_by_value(
            lambda: pickle.dumps(generator.get_state(legacy=False)),
            lambda old: generator.set_state(pickle.loads(old)),
        )
    bits = getattr(generator, "bit_generator", generator)
    return _save_by_value(
        lambda: pickle.dumps(bits.state),
        lambda old: setattr(bits, "state", pickle.loads(old)),
    )


def _save_array(items: Any) -> Undo:
    saved = items.copy()

    def undo() -> bool:
        if items.tobytes() == saved.tobytes():
            return False
        items[...] = saved
        return True

    return undo


def saver_of(kind: type) -> Saver | None:
    """For the types whose methods change them."""
    savers: list[tuple[Any, Saver]] = [
        ((list, deque), _save_sequence),
        (dict, _save_dict),
        (set, _save_set),
        ((bytearray, array.array), _save_bytes),
    ]
    if not issubclass(kind, random.SystemRandom):
        savers.append((random.Random, _save_random))
    # NumPy is optional. If it is not loaded, this is none of its types.
    if numpy := sys.modules.get("numpy"):
        savers.append((numpy.ndarray, _save_array))
    if module := sys.modules.get("numpy.random"):
        generators = module.RandomState, module.Generator, module.BitGenerator
        savers.append((generators, _save_numpy_random))
    return next((saver for base, saver in savers if issubclass(kind, base)), None)


def save_attribute(owner: object, name: str) -> Undo:
    """One that no dict holds: a slot, or a closure's variable."""

    def read() -> object:
        try:
            return getattr(owner, name)
        except (AttributeError, ValueError):
            return MISSING

    saved = read()

    def undo() -> bool:
        if read() is saved:
            return False
        if saved is MISSING:
            object.__delattr__(owner, name)
        else:
            object.__setattr__(owner, name, saved)
        return True

    return undo


def contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def restore(owner: Any, attributes: Any, name: str, old: object) -> None:
    if isinstance(owner, type):
        delattr(owner, name) if old is MISSING else setattr(owner, name, old)
    elif old is MISSING:
        del attributes[name]
    else:
        attributes[name] = old


def save_entry(entries: dict[str, Any], name: str) -> Undo:
    saved = entries.get(name, MISSING)

    def undo() -> bool:
        if entries.get(name, MISSING) is saved:
            return False
        restore(None, entries, name, saved)
        return True

    return undo
