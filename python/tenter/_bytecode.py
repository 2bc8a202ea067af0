"""The names that a function's code reads and writes."""

import dis
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from types import CodeType
from typing import NamedTuple

from ._needed_gradients import only_skips_gradients
from ._wording import place

# With these, code gets at attributes that it does not name.
_READS_ANY = {
    *("getattr", "attrgetter", "vars", "__dict__", "get_submodule"),
    *("children", "modules", "named_children", "named_modules"),
}
_WRITES_ANY = {
    *("setattr", "delattr", "__setattr__", "__delattr__", "vars", "__dict__"),
    *("add_module", "set_submodule", "train", "eval"),
}
# What a recording would get wrong: a symbol has no history, draws nothing, and stays on its thread.
_NEEDS_REAL_RUN = {
    *("grad_fn", "is_leaf", "requires_grad", "needs_input_grad"),
    *("Thread", "ThreadPoolExecutor"),
    *("manual_seed", "manual_seed_all", "fork_rng", "set_rng_state"),
}
_HARMLESS = ("LOAD_FAST", "LOAD_CONST", "PRECALL", "CALL", "POP_TOP", "NOT_TAKEN")


class Names(NamedTuple):
    attributes: frozenset[str]
    # Those of them that are called where they are loaded, and go nowhere else.
    only_called: frozenset[str]
    stored_attributes: frozenset[str]
    globals: tuple[str, ...]
    stored_globals: tuple[str, ...]
    stored_free: frozenset[str]
    imports: tuple[str, ...]
    reads_any: bool
    writes_any: bool
    needs_real_run: tuple[str, ...]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _reads_attribute(instruction: dis.Instruction) -> bool:
    """As a value. Since Python 3.12, a bit takes the place of LOAD_METHOD."""
    is_call = sys.version_info >= (3, 12) and (instruction.arg or 0) & 1
    return instruction.opname == "LOAD_ATTR" and not is_call


def _saves(instruction: dis.Instruction) -> bool:
    return (
        instruction.opname == "STORE_ATTR" or instruction.argval == "save_for_backward"
    )


def _only_saves(block: list[dis.Instruction], context: str) -> bool:
    for before, each in pairwise(block):
        if each.opname in ("STORE_ATTR", "LOAD_ATTR", "LOAD_METHOD"):
            # One instruction may load two variables.
            owner = before.argval[-1] if type(before.argval) is tuple else before.argval
            if not (_saves(each) and "LOAD_FAST" in before.opname and owner == context):
                return False
        elif not each.opname.startswith(_HARMLESS):
            return False
    calls = sum(each.opname.startswith("CALL") for each in block)
    return calls <= [each.argval for each in block].count("save_for_backward")


def _asks_only_to_save(code: CodeType, instructions: list[dis.Instruction]) -> bool:
    """Whether each `requires_grad` is a custom function's `if x.requires_grad: ctx.save...`.

    Nothing reads what that saves in vain, so the answer makes no difference, unless something else
    is saved under the same name.
    """
    if code.co_name not in ("forward", "setup_context") or not code.co_argcount:
        return False
    context = code.co_varnames[0]
    steps = [each for each in instructions if each.opname != "TO_BOOL"]
    saved = [each.argval for each in steps if _saves(each)]
    for index, each in enumerate(steps):
        if each.argval != "requires_grad":
            continue
        jump = steps[index + 1]
        if not (
            jump.opname.startswith("POP_JUMP") and jump.opname.endswith("IF_FALSE")
        ):
            return False
        block = list(takewhile(lambda e: e.offset != jump.argval, steps[index + 1 :]))  # noqa: B023
        if context == "self" or not _only_saves(block, context):
            return False
        if any(saved.count(each.argval) > 1 for each in block if _saves(each)):
            return False
    return True


# By id, since hashing a code object takes microseconds. Holding the code keeps its id its own.
_known: dict[int, tuple[CodeType, Names]] = {}
_MOST_KNOWN = 4096


def names_in(code: CodeType) -> Names:
    known = _known.get(id(code))
    if known is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        known = _known[id(code)] = code, _find_names(code)
    return known[1]


def _find_names(code: CodeType) -> Names:
    instructions = list(_instructions(code))

    def operands(*operations: str) -> set[str]:
        return {each.argval for each in instructions if each.opname in operations}

    named = {each.argval for each in instructions if each.opcode in dis.hasname}
    loaded_globals = operands("LOAD_GLOBAL", "LOAD_NAME")
    attributes = operands("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
    texts = {
        each.argval
        for each in instructions
        if each.opname == "LOAD_CONST" and isinstance(each.argval, str)
    }
    writes_any = any(
        name in _WRITES_ANY or name.startswith("register_") for name in named
    )
    reads_any = writes_any or not named.isdisjoint(_READS_ANY)
    read = operands("LOAD_SUPER_ATTR", "IMPORT_FROM")
    read |= {each.argval for each in instructions if _reads_attribute(each)}
    for names, each in pairwise(instructions):
        if each.opname == "MATCH_CLASS":
            attributes.update(names.argval)
            read.update(names.argval)
    if reads_any or "hasattr" in named:
        attributes |= texts
        read |= texts
    needs_real_run = (named | attributes) & _NEEDS_REAL_RUN
    if "requires_grad" in needs_real_run and _asks_only_to_save(code, instructions):
        needs_real_run.remove("requires_grad")
    if "needs_input_grad" in needs_real_run and only_skips_gradients(code):
        needs_real_run.remove("needs_input_grad")
    return Names(
        frozenset(attributes),
        frozenset(attributes - read),
        frozenset(operands("STORE_ATTR", "DELETE_ATTR")),
        tuple(loaded_globals),
        tuple(operands("STORE_GLOBAL", "DELETE_GLOBAL")),
        frozenset(operands("STORE_DEREF", "DELETE_DEREF")),
        tuple(operands("IMPORT_NAME")),
        reads_any,
        writes_any,
        tuple(sorted(needs_real_run)),
    )


def place_of(name: str, codes: Iterable[CodeType]) -> str:
    """Where the codes first assign to a name, or else first use it, or else begin."""
    found = []
    for code in codes:
        found.append((2, code.co_filename, code.co_firstlineno))
        for each in _instructions(code):
            if each.argval == name and each.positions and each.positions.lineno:
                rank = 0 if each.opname.startswith(("STORE", "DELETE")) else 1
                found.append((rank, code.co_filename, each.positions.lineno))
    return place(*min(found, key=lambda each: each[0])[1:]) if found else ""
