"""Finds what a step could change, so that a recording's side effects are seen and undone.

It starts at the step and follows the names in its code: closures, globals, attributes, and the
functions among them. Going by name keeps it quick inside a large model, and away from what other
threads are doing there. The code of torch, NumPy and the standard library is not followed.
"""

import copyreg
import functools
import queue
import random
import sys
import threading
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from itertools import compress
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import distributions, nn
from torch.autograd import graph
from torch.utils.hooks import RemovableHandle

from ._bytecode import Names, names_in, place_of
from ._kept import Change
from ._saved import (
    MISSING,
    Saver,
    Undo,
    contents_of,
    restore,
    save_attribute,
    save_entry,
    saver_of,
)

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "tenter"}
_INERT = {
    *(bool, int, float, complex, str, bytes, type(None)),
    *(torch.Size, torch.dtype, torch.device),
}
_TENSORS = {torch.Tensor, nn.Parameter}
_LEAVES = _INERT | _TENSORS
_CANNOT_BE_UNDONE = (
    Iterator,
    queue.Queue,
    queue.SimpleQueue,
    torch.jit.ScriptModule,
    RemovableHandle,
    *(type(threading.Lock()), type(threading.RLock()), threading.Semaphore),
    *(threading.Condition, threading.Event, threading.Barrier, threading.Thread),
    *(futures.Executor, futures.Future),
)
# They fill caches of their own.
_DISTRIBUTIONS = (distributions.Distribution, distributions.Transform)
_CONTAINERS = (
    nn.Sequential,
    nn.ModuleList,
    nn.ModuleDict,
    nn.ParameterList,
    nn.ParameterDict,
)
# A kernel saves other tensors than the step would.
_SAVING_HOOKS = {
    "saved_tensors_hooks": graph.saved_tensors_hooks,
    "save_on_cpu": graph.save_on_cpu,
}
# Most of what a step reaches, so they get a short way.
_STOCK_LAYERS = {
    each
    for each in vars(nn).values()
    if isinstance(each, type)
    and issubclass(each, nn.Module)
    and not issubclass(each, _CONTAINERS)
}

# Methods that run although no code names them.
_OPERATORS = [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "pow",
    "and",
    "or",
    "lshift",
    "rshift",
]
_IMPLICIT = frozenset(
    f"__{name}__"
    for name in [
        *[
            "call",
            "getattr",
            "setattr",
            "getitem",
            "setitem",
            "delitem",
            "iter",
            "len",
            "bool",
            "contains",
        ],
        *[
            "enter",
            "exit",
            "get",
            "set",
            "int",
            "float",
            "index",
            "neg",
            "eq",
            "lt",
            "gt",
        ],
        *(side + operator for operator in _OPERATORS for side in ("", "r", "i")),
    ]
)
_OF_A_CALLED_CLASS = (
    "__init__",
    "__post_init__",
    "forward",
    "setup_context",
    "backward",
)


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


class _Traits(NamedTuple):
    # For each class of its MRO. Empty if none is the user's.
    is_users: tuple[bool, ...]
    saver: Saver | None
    slots: tuple[str, ...]
    cannot_be_undone: bool
    is_module: bool


def _find_traits(kind: type) -> _Traits:
    is_users = tuple(not _is_library(each.__module__) for each in kind.__mro__)
    users = is_users if any(is_users) else ()
    return _Traits(
        users,
        saver_of(kind),
        tuple(copyreg._slotnames(kind)) if users else (),  # type: ignore[attr-defined]
        issubclass(kind, _CANNOT_BE_UNDONE),
        issubclass(kind, nn.Module),
    )


# By id, since a class that a call has made may hold that call's tensors.
_known_traits: dict[int, _Traits] = {}


def _traits_of(kind: type) -> _Traits:
    traits = _known_traits.get(id(kind))
    if traits is None:
        weakref.finalize(kind, _known_traits.pop, id(kind), None)
        traits = _known_traits[id(kind)] = _find_traits(kind)
    return traits


class Snapshot:
    def __init__(self) -> None:
        # Why the step must not even be tried.
        self.refusal: str | None = None
        # Whether that is a thing such as a lock, on which the step could wait.
        self.may_wait = False
        self.has_grown = False
        self._seen: dict[int, object] = {}
        self._todo: list[tuple[str, Any]] = []
        self._codes: list[CodeType] = []
        self._saves: list[tuple[str, Callable[..., Undo], tuple[Any, ...]]] = []
        self._undos: list[tuple[str, Undo]] = []
        self._caches: list[tuple[Any, int]] = []
        # The attributes that the code so far names.
        self._names = set(_IMPLICIT)
        self._only_called: frozenset[str] = frozenset()
        self._stored: frozenset[str] = frozenset()
        self._reads_any = self._writes_any = False
        # Each owner of attributes with a mapping of them, and copies of the first so many.
        self._namespaces: list[tuple[Any, Mapping[str, Any]]] = []
        self._copies: list[dict[str, Any]] = []
        self._bare_tensors: list[torch.Tensor] = []  # Those without attributes.
        self._modules: list[nn.Module] = []
        self._modules_read_whole = self._modules_copied = 0

    def add(self, name: str, root: object) -> None:
        """Call before any code of `root` runs."""
        todo, seen = self._todo, self._seen
        before = len(self._undos), self._stored, self._writes_any
        self.has_grown = True
        todo.append((name, root))
        visit_of, visit_object = _VISITS.get, Snapshot._visit_object
        while todo:
            name, item = todo.pop()
            kind = type(item)
            if kind not in _INERT and id(item) not in seen:
                seen[id(item)] = item
                visit_of(kind, visit_object)(self, name, item)
            if not todo and self._reads_any:
                self._read_modules_whole()
        if self.refusal:  # That code will not run, so any change is another thread's.
            count, self._stored, self._writes_any = before
            del self._undos[count:]
        elif self._stored or self._writes_any:
            self._copy_namespaces()

    def renew(self) -> None:
        """Saves the same objects again, which is quicker than finding them."""
        self._undos = [(name, save(*given)) for name, save, given in self._saves]
        self._caches = [(each, each.cache_info().misses) for each, _ in self._caches]
        if self._copies:
            self._copies = [dict(each) for _, each in self._namespaces]

    def add_call(self, module: nn.Module) -> None:
        kind = type(module)
        if "forward" in module.__dict__:
            self.add("forward", module.forward)
        if kind in _STOCK_LAYERS:
            return
        traits = _traits_of(kind)
        if traits.cannot_be_undone:
            self.add("self", module)
        elif traits.is_users:
            self.add("forward", module.forward)

    def undo(self) -> list[Change]:
        """Puts back all that has changed."""
        changed = [Change(name) for name, undo in self._undos if undo()]
        if not (self._stored or self._writes_any):
            return changed
        pairs = list(zip(self._namespaces, self._copies))
        pairs += [((each, vars(each)), {}) for each in filter(vars, self._bare_tensors)]
        for (owner, now), old in pairs:
            for name in {*now, *old} if self._writes_any else self._stored:
                if now.get(name, MISSING) is not old.get(name, MISSING):
                    changed.append(Change(name, now, now.get(name)))
                    restore(owner, now, name, old.get(name, MISSING))
        return changed

    def has_filled_a_cache(self) -> bool:
        return any(cache.cache_info().misses != old for cache, old in self._caches)

    def could_read(self, attribute: str) -> bool:
        return self._reads_any or attribute in self._names

    def place_of(self, name: str) -> str:
        return place_of(name, self._codes)

    def _save(self, name: str, saver: Callable[..., Undo], *arguments: Any) -> None:
        self._saves.append((name, saver, arguments))
        self._undos.append((name, saver(*arguments)))

    def _copy_namespaces(self) -> None:
        namespaces = self._namespaces
        for module in self._modules[self._modules_copied :]:
            namespaces += (module, module._parameters), (module, module._buffers)
            own = *module._parameters.values(), *module._buffers.values()
            self._bare_tensors += [t for t in own if t is not None and not vars(t)]
            if not module._modules:  # Or it is among them already.
                namespaces.append((module, module._modules))
        self._modules_copied = len(self._modules)
        self._copies += [dict(each) for _, each in namespaces[len(self._copies) :]]

    def _read_modules_whole(self) -> None:
        for module in self._modules[self._modules_read_whole :]:
            self._todo += vars(module).items()
        self._modules_read_whole = len(self._modules)

    def _add_names(self, of_code: Names) -> None:
        names = of_code.attributes - self._names
        called = names & of_code.only_called
        if self._only_called:
            now_read = (self._only_called & of_code.attributes) - of_code.only_called
            names, called = names | now_read, called | (self._only_called - now_read)
        self._only_called = called
        self._names |= names
        for _, attributes in self._namespaces:
            if found := attributes.keys() & names:
                self._add_attributes(attributes, found)

    def _add_attributes(self, attributes: Mapping[str, Any], names: set[str]) -> None:
        for name in names:
            value = attributes.get(name)
            # What is only called of torch's own shows the step none of its attributes.
            if type(value) not in _STOCK_LAYERS or name not in self._only_called:
                self._todo.append((name, value))

    def _add_namespace(self, owner: object, attributes: Mapping[str, Any]) -> None:
        self._namespaces.append((owner, attributes))
        if found := self._names.intersection(attributes):
            self._add_attributes(attributes, found)

    def _add_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        for each in tensors:
            if each.__dict__:
                self._add_namespace(each, each.__dict__)
            else:
                self._bare_tensors.append(each)

    def _add_classes(self, classes: Iterable[type]) -> None:
        for each in classes:
            # The class's own id stands for a call of it.
            if id(each.__mro__) not in self._seen:
                self._seen[id(each.__mro__)] = each
                self._add_namespace(each, vars(each))

    def _visit_function(self, name: str, function: FunctionType) -> None:
        todo, variables, code = self._todo, function.__globals__, function.__code__
        if _is_library(variables.get("__name__")):
            todo.append((name, getattr(function, "__wrapped__", None)))
            return
        names = names_in(code)
        self._codes.append(code)
        for each in names.needs_real_run:
            self.refusal = f"the step uses `{each}`{self.place_of(each)}"
        self._add_names(names)
        for each in _SAVING_HOOKS.keys() & names.attributes:
            todo.append((each, _SAVING_HOOKS[each]))
        if names.stored_attributes:
            self._stored |= names.stored_attributes
        self._reads_any |= names.reads_any
        self._writes_any |= names.writes_any
        for each in names.globals:
            todo.append((each, variables.get(each)))
        for each in names.imports:
            todo.append((each, sys.modules.get(each)))
        for each in names.stored_globals:
            self._save(each, save_entry, variables, each)
        for each, cell in zip(code.co_freevars, function.__closure__ or ()):
            if each != "__class__":  # super() has it, and calls no constructor.
                todo.append((each, contents_of(cell)))
            if each in names.stored_free:
                self._save(each, save_attribute, cell, "cell_contents")
        if defaults := function.__defaults__:
            todo += zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1])
        if function.__kwdefaults__:
            todo += function.__kwdefaults__.items()
        self._add_namespace(function, function.__dict__)

    def _visit_method(self, name: str, method: Any) -> None:
        self._todo.append((name, getattr(method, "__self__", None)))
        self._todo.append((name, getattr(method, "__func__", None)))

    def _visit_python_module(self, name: str, module: ModuleType) -> None:
        title = module.__name__
        if module is torch:
            return
        if title == "random":
            self._todo.append((name, random.random))
        elif title == "numpy":  # It loads its generator at the first use.
            self._namespaces.append((module, {"random": _NumpyRandom()}))
            if "random" in self._names:
                self._todo.append(("random", module.random))
        elif title == "numpy.random":
            self._todo.append((name, module.rand))
        elif not _is_library(title):
            self._add_namespace(module, vars(module))

    def _visit_class(self, name: str, kind: type) -> None:
        classes = tuple(compress(kind.__mro__, _traits_of(kind).is_users))
        self._add_classes(classes)
        for each in classes:
            attributes = vars(each)
            self._todo += [(name, attributes.get(m)) for m in _OF_A_CALLED_CLASS]

    def _visit_object(self, name: str, item: Any) -> None:
        todo = self._todo
        is_users, saver, slots, cannot_be_undone, is_module = _traits_of(type(item))
        classes = compress(type(item).__mro__, is_users)
        kind = item if isinstance(item, type) else type(item)
        if issubclass(kind, graph.saved_tensors_hooks):
            self.refusal = f"the step has hooks for saved tensors{self.place_of(name)}"
            return
        if cannot_be_undone:
            self.may_wait = True
            self.refusal = (
                f"the step uses `{name}`, a {type(item).__name__}, whose changes could not be "
                f"undone{self.place_of(name)}"
            )
            return
        if is_module:
            return self._visit_module(item, classes)
        if isinstance(item, type):
            return self._visit_class(name, item)
        if isinstance(item, ModuleType):
            return self._visit_python_module(name, item)
        if saver is not None:
            self._save(name, saver, item)
        if isinstance(item, (dict, list, tuple, set, frozenset, deque)):
            held = list(item.values() if isinstance(item, dict) else item)
            kinds = set(map(type, held))
            if not kinds <= _LEAVES:
                todo += [(name, each) for each in held]
            elif not kinds <= _INERT:
                self._add_tensors([each for each in held if type(each) in _TENSORS])
        elif isinstance(item, (UserDict, UserList)):
            todo.append((name, item.data))
        elif isinstance(item, _DISTRIBUTIONS):
            todo.append((name, vars(item)))
        elif isinstance(item, functools.partial):
            todo += [(name, each) for each in (item.func, item.args, item.keywords)]
        elif isinstance(item, property):
            todo += [(name, item.fget), (name, item.fset)]
        elif isinstance(item, functools.cached_property):
            self._stored |= {name}
            todo.append((name, item.func))
        elif isinstance(item, functools._lru_cache_wrapper):
            self._caches.append((item, item.cache_info().misses))
            todo.append((name, item.__wrapped__))
        elif isinstance(item, _NumpyRandom):
            todo.append((name, sys.modules["numpy"].random))
        elif not is_users and callable(item):  # Such as a method of a compiled class.
            self._visit_method(name, item)
        for slot in slots:
            self._save(slot, save_attribute, item, slot)
            todo.append((slot, getattr(item, slot, None)))
        self._add_classes(classes)
        # Some, such as a TypeVar, have a dict that they do not show.
        if type(item).__dictoffset__ and hasattr(item, "__dict__"):
            self._add_namespace(item, vars(item))
        return None

    def _visit_tensor(self, name: str, tensor: torch.Tensor) -> None:
        self._add_tensors((tensor,))

    def _visit_stock_layer(self, name: str, module: nn.Module) -> None:
        own = module.__dict__
        self._modules.append(module)
        self._add_namespace(module, own)
        # _copy_namespaces() adds the bare ones, which matter only to code that stores.
        for each in (*own["_parameters"].values(), *own["_buffers"].values()):
            if each is not None and each.__dict__:
                self._add_namespace(each, each.__dict__)
        if own["_modules"]:
            self._add_namespace(module, own["_modules"])

    def _visit_module(self, module: nn.Module, classes: Iterable[type]) -> None:
        self._visit_stock_layer("", module)
        self._add_classes(classes)
        if isinstance(module, _CONTAINERS):
            self._todo += module._modules.items()
            self._todo.append(("_parameters", module._parameters))


class _NumpyRandom:
    """Stands for numpy.random until some code names it."""

    __slots__ = ()


_VISITS: dict[type, Callable[[Snapshot, str, Any], None]] = {
    FunctionType: Snapshot._visit_function,
    MethodType: Snapshot._visit_method,
    BuiltinMethodType: Snapshot._visit_method,
    staticmethod: Snapshot._visit_method,
    classmethod: Snapshot._visit_method,
    ModuleType: Snapshot._visit_python_module,
    **dict.fromkeys(_TENSORS, Snapshot._visit_tensor),
    **dict.fromkeys(_STOCK_LAYERS, Snapshot._visit_stock_layer),
}
