"""The names that a function's code reads and writes."""

import dis
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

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
# What a recording would get wrong: a symbol has no history, and draws nothing.
_NEEDS_REAL_RUN = {
    *("grad_fn", "is_leaf"),
    *("manual_seed", "manual_seed_all", "fork_rng", "set_rng_state"),
}


class Names(NamedTuple):
    attributes: frozenset[str]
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


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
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
    return Names(
        frozenset(attributes | texts if reads_any else attributes),
        frozenset(operands("STORE_ATTR", "DELETE_ATTR")),
        tuple(loaded_globals),
        tuple(operands("STORE_GLOBAL", "DELETE_GLOBAL")),
        frozenset(operands("STORE_DEREF", "DELETE_DEREF")),
        tuple(operands("IMPORT_NAME")),
        reads_any,
        writes_any,
        tuple(sorted(named & _NEEDS_REAL_RUN)),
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
