"""Whether a custom backward may be recorded although it reads `ctx.needs_input_grad`.

All symbols require gradients, so a recording gets true where the loop may get false. That does no
harm if the answer for an input decides only that input's gradient, which the loop would then drop.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType


def _input_asked_for(node: ast.AST) -> int | None:
    match node:
        case ast.Subscript(
            ast.Attribute(attr="needs_input_grad"), ast.Constant(int(i))
        ):
            return i
    return None


def _with_inputs(
    node: ast.AST, index: int | None
) -> Iterator[tuple[ast.AST, int | None]]:
    """Each node under this one, with the input whose gradient alone it may decide."""
    if index is None and isinstance(node, (ast.If, ast.Assign)):
        asking = ast.walk(node.test if isinstance(node, ast.If) else node.value)
        index = next((i for i in map(_input_asked_for, asking) if i is not None), None)
    yield node, index
    match node:
        case ast.Return(ast.Tuple(gradients)):
            for position, gradient in enumerate(gradients):
                yield from _with_inputs(gradient, position)
        case ast.Return(ast.Name() | ast.IfExp() as gradient):
            yield from _with_inputs(gradient, 0)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _with_inputs(child, index)


def _variables_changed_by(node: ast.AST) -> list[str]:
    target: ast.AST
    match node:
        case ast.Expr(ast.Call(target)) | ast.keyword("out", target):
            pass
        case ast.Call(ast.Attribute(target, method)) if method.endswith("_"):
            pass
        case _ if isinstance(getattr(node, "ctx", None), ast.Store):
            target = node
        case _:
            return []
    while isinstance(target, (ast.Attribute, ast.Subscript, ast.Call)):
        target = target.func if isinstance(target, ast.Call) else target.value
    return [target.id] if isinstance(target, ast.Name) else []


def _may_decide_others(node: ast.AST) -> bool:
    """By a jump, or by standing for several gradients."""
    if isinstance(node, (ast.Assign, ast.IfExp)):
        parts = (
            [node.value] if isinstance(node, ast.Assign) else [node.body, node.orelse]
        )
        return any(isinstance(each, (ast.Tuple, ast.List)) for each in parts)
    return isinstance(node, (ast.stmt, ast.Starred)) and not isinstance(
        node, (ast.If, ast.AugAssign, ast.Expr)
    )


def only_skips_gradients(code: CodeType) -> bool:
    """By its source, since each Python arranges the bytecode of branches in its own way."""
    if code.co_name != "backward":
        return False
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return False
    nodes = list(_with_inputs(tree, None))
    apart = [(node, index) for node, index in nodes if index is not None]
    changed = {(name, i) for node, i in apart for name in _variables_changed_by(node)}
    read = {
        (node.id, index)
        for node, index in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    uses = sum(getattr(node, "attr", None) == "needs_input_grad" for node, _ in nodes)
    return (
        0 < uses == sum(_input_asked_for(node) == index for node, index in apart)
        and not any(_may_decide_others(node) for node, _ in apart)
        and not any(
            name == other and i != j for name, i in changed for other, j in read
        )
    )
