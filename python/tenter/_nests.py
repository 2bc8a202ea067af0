"""Nests of tensors: tuples, lists, dicts, None, and whatever torch's pytrees know.

Every call flattens several, and torch's own functions take about five times as long.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor
from torch.utils import _pytree

Nest: TypeAlias = Any
# LEAF, None, or a node's type, what else rebuilds it, and its children's layouts.
Layout: TypeAlias = Any
LEAF = "Tensor"


class Mismatch(Exception):
    """A nest does not have the layout that it should."""


def flatten(nest: Nest, leaves: list[Tensor], what: str) -> Layout:
    """Appends the tensors to `leaves`. `what` names the nest in an error."""
    if isinstance(nest, Tensor):
        leaves.append(nest)
        return LEAF
    if nest is None:
        return None
    kind = type(nest)
    if kind is tuple or kind is list:
        return kind, None, [flatten(child, leaves, what) for child in nest]
    if kind is dict:
        return kind, list(nest), [flatten(each, leaves, what) for each in nest.values()]
    children, node = _one_level(nest)
    if node.is_leaf():
        raise TypeError(
            f"tenter: expected {what} to hold only tensors, in tuples, lists, dicts or other "
            f"pytrees, but got a {kind.__name__}. Convert it with torch.as_tensor()."
        )
    return kind, node, [flatten(child, leaves, what) for child in children]


def flatten_as(layout: Layout, nest: Nest, leaves: list[Tensor]) -> None:
    """The same, in the order of `layout`. As in a loop, a list will do for a tuple."""
    if layout is LEAF and isinstance(nest, Tensor):
        return leaves.append(nest)
    if layout is None and nest is None:
        return None
    if layout is LEAF or layout is None:
        raise Mismatch
    kind, context, layouts = layout
    if isinstance(nest, (tuple, list)) and issubclass(kind, (tuple, list)):
        children = nest
    elif kind is dict and isinstance(nest, dict) and nest.keys() == set(context):
        children = [nest[key] for key in context]
    elif kind is not dict and type(nest) is kind:
        children, node = _one_level(nest)
        if node != context:
            raise Mismatch
    else:
        raise Mismatch
    if len(children) != len(layouts):
        raise Mismatch
    for child_layout, child in zip(layouts, children):
        flatten_as(child_layout, child, leaves)
    return None


def leaves_as(layout: Layout, nest: Nest, what: str, model: str) -> list[Tensor]:
    leaves: list[Tensor] = []
    try:
        flatten_as(layout, nest, leaves)
    except Mismatch:
        raise TypeError(
            f"tenter: expected {what} to be nested as {model} is, {describe(layout)}, "
            f"but got {describe(flatten(nest, [], what))}."
        ) from None
    return leaves


def unflatten(layout: Layout, leaves: Iterable[Tensor]) -> Nest:
    return _build(layout, iter(leaves))


def describe(layout: Layout) -> str:
    if layout is LEAF or layout is None:
        return str(layout)
    kind, context, layouts = layout
    parts = [describe(child) for child in layouts]
    if kind is dict:
        parts = [f"{key}={part}" for key, part in zip(context, parts)]
    return f"{kind.__name__}({', '.join(parts)})"


def _one_level(nest: Nest) -> tuple[list[Any], _pytree.TreeSpec]:
    return _pytree.tree_flatten(nest, is_leaf=lambda node: node is not nest)


def _build(layout: Layout, leaves: Iterator[Tensor]) -> Nest:
    if layout is LEAF:
        return next(leaves)
    if layout is None:
        return None
    kind, context, layouts = layout
    children = [_build(child, leaves) for child in layouts]
    if context is None:
        return kind(children)
    if kind is dict:
        return dict(zip(context, children))
    return _pytree.tree_unflatten(children, context)
