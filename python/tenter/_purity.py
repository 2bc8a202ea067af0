"""What a pure step may use. An earlier recording serves for one, if all that it reaches is alike.

binding/pure_step.cpp walks through the step's functions, classes, modules, containers, numbers and
tensors. Any other object makes the step impure, unless it is listed here. So what is missing from
these lists only costs time, while anything wrongly in them could give a stale result.
"""

import builtins
import math
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from . import _core
from ._bytecode import names_in
from ._nests import Layout

_C: Any = torch._C
# The recorder sees these read a tensor's numbers. They read nothing else but its sizes and type.
_OPERATORS = {
    name
    for name in dir(_C._VariableFunctions)
    if not name.startswith(("_", "is_", "from", "cudnn_"))
}
_OF_TENSORS = {
    *_OPERATORS,
    *(name + "_" for name in _OPERATORS),
    *("shape", "size", "dim", "ndim", "dtype", "device", "requires_grad"),
    *("is_floating_point", "is_complex", "new_zeros", "new_ones", "new_full"),
    *("T", "mT", "view", "view_as", "reshape_as", "expand", "expand_as"),
    *("repeat", "contiguous", "to", "type_as", "bool", "int", "long"),
    *("half", "bfloat16", "float", "double"),
}
_BINARY = "add sub mul matmul truediv floordiv mod pow and or xor"
_OTHER = "neg pos abs invert eq ne lt le gt ge getitem setitem len iter getattr"
_OPERATOR_METHODS = (
    *(f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER.split()),
)
_BUILTINS = (
    "None True False Ellipsis object type bool int float str tuple list dict slice range "
    "abs all any divmod enumerate isinstance len map max min pow reversed round sum zip "
    "AssertionError RuntimeError TypeError ValueError"
)
# Only a name that begins with two underscores leads to these, and no pure code has one.
_UNREAD_CLASS_ENTRIES = frozenset(
    {
        *("__doc__", "__dict__", "__weakref__", "__firstlineno__"),
        *("__static_attributes__", "__annotations__", "__annotate_func__"),
        "__slotnames__",
        "_backward_cls",  # Autograd's, which calls the function's own backward.
    }
)


def _names_of_pure_code(code: CodeType) -> tuple[tuple[str, ...], ...] | None:
    """The globals and the attributes that it names."""
    names = names_in(code)
    attributes = names.attributes | names.stored_attributes
    if names.imports or names.stored_globals:
        return None
    for name in attributes - _OF_TENSORS:
        # A format's text can name attributes too.
        if name.startswith(("__", "format")) or hasattr(nn.Parameter, name):
            return None
    return names.globals, tuple(attributes)


def _is_written_in(module: ModuleType, function: object) -> bool:
    """Unlike a wrapper that some library has put in its place."""
    return getattr(function, "__globals__", None) is vars(module)


def _pure_objects() -> Iterator[object]:
    yield from (getattr(builtins, name) for name in _BUILTINS.split())
    yield from (Tensor, torch.Size, torch.device, torch.dtype, torch.finfo)
    yield from (Function, type(Function), getattr(Function.apply, "__func__", None))
    yield from (each for each in vars(torch).values() if type(each) is torch.dtype)
    yield from (getattr(_C._VariableFunctions, name) for name in _OPERATORS)
    for module in math, _C._nn, _C._linalg, _C._special:
        yield from (f for f in vars(module).values() if type(f) is BuiltinFunctionType)
    for module in torch.functional, nn.functional:
        yield from (f for f in vars(module).values() if _is_written_in(module, f))
    for name in *_OF_TENSORS, *_OPERATOR_METHODS:
        method = vars(Tensor).get(name)
        if type(method) is MethodDescriptorType or _is_written_in(
            torch._tensor, method
        ):
            yield method


_core.set_purity_rules(
    _names_of_pure_code,
    tuple(_pure_objects()),
    (Tensor, nn.Parameter),
    _OPERATOR_METHODS,
    _UNREAD_CLASS_ENTRIES,
)

# The runtime keeps a number in place of how a step nests its output.
output_layouts: list[Layout] = []
_numbers: dict[str, int] = {}
_MOST_LAYOUTS = 4096


def number_of(layout: Layout) -> int | None:
    text = repr(layout)
    if text not in _numbers and len(output_layouts) < _MOST_LAYOUTS:
        output_layouts.append(layout)
        # Another thread may have appended its own since.
        _numbers[text] = next(
            i for i, each in enumerate(output_layouts) if each is layout
        )
    return _numbers.get(text)
