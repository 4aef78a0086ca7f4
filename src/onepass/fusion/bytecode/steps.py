"""Spells an instruction as steps of a stack machine that is the same on every version of Python."""

from __future__ import annotations

import dis
import inspect
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from onepass.fusion.bytecode.instructions import FreeVariable, Instr
from onepass.fusion.bytecode.versions import MAKES_A_BOOL, name_of, named_by, operator_of

_VERSION = sys.version_info[:2]

LOOP_SLOTS = 2 if _VERSION >= (3, 15) else 1
"""What a `for` loop keeps on the stack: its iterator, and from Python 3.15 an index or a null above that."""
LOOP_ENDING = {(3, 11): 0, (3, 12): 1}.get(_VERSION, 2)
"""How many instructions at the end of a `for` loop take its slots off the stack."""


class Step(NamedTuple):
    """`native/actions.py` has a function for each action. Any other instruction is the action "unknown"."""

    action: str
    argument: Any = None


_POP, _NULL = Step("pop"), Step("null")
_CALLEE = [_NULL] if _VERSION >= (3, 13) else [_NULL, Step("swap", 2)]
"""Turns a callable on top of the stack into the two slots with which a call starts."""

_FIXED: dict[str, list[Step]] = {
    **{name: [] for name in ("NOP", "RESUME", "PRECALL", "KW_NAMES", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS")},
    **{name: [Step("jump")] for name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")},
    **{
        f"POP_JUMP_{way}IF_{test}": [Step(action, outcome)]
        for way in ("", "FORWARD_", "BACKWARD_")
        for test, action, outcome in (
            ("TRUE", "jump_if", True),
            ("FALSE", "jump_if", False),
            ("NONE", "jump_if_none", True),
            ("NOT_NONE", "jump_if_none", False),
        )
    },
    "JUMP_IF_TRUE_OR_POP": [Step("copy", 1), Step("jump_if", True), _POP],
    "JUMP_IF_FALSE_OR_POP": [Step("copy", 1), Step("jump_if", False), _POP],
    "POP_TOP": [_POP],
    "PUSH_NULL": [_NULL],
    "TO_BOOL": [Step("truth", True)],
    "UNARY_NOT": [Step("truth", False)],
    "BINARY_SUBSCR": [Step("item")],
    "STORE_SUBSCR": [Step("set_item")],
    "DELETE_SUBSCR": [Step("delete_item")],
    "BINARY_SLICE": [Step("slice", 2), Step("item")],
    "STORE_SLICE": [Step("slice", 2), Step("set_item")],
    "GET_ITER": [Step("iterate"), *[_NULL] * (LOOP_SLOTS - 1)],
    "FOR_ITER": [Step("next", _VERSION >= (3, 12))],  # Whether the loop's end pops the iterator, and a dummy item.
    "END_FOR": [_POP] * (2 if _VERSION == (3, 12) else 1),
    "POP_ITER": [_POP] * LOOP_SLOTS,
    **{name: [Step("list_to_tuple")] for name in ("LIST_TO_TUPLE", "INTRINSIC_LIST_TO_TUPLE")},
    "RETURN_VALUE": [Step("return")],
    "RETURN_GENERATOR": [_NULL],
    "YIELD_VALUE": [Step("yield")],
    "LOAD_ASSERTION_ERROR": [Step("constant", AssertionError)],
}
_COUNTED = {
    "COPY": "copy",
    "SWAP": "swap",
    "BUILD_TUPLE": "tuple",
    "BUILD_LIST": "list",
    "BUILD_SLICE": "slice",
    "UNPACK_SEQUENCE": "unpack",
    "LIST_APPEND": "append",
    "LIST_EXTEND": "extend",
    "IS_OP": "is",
    "CONTAINS_OP": "contains",
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "STORE_GLOBAL": "set_global",
    "STORE_ATTR": "set_attribute",
}
"""Each is one step, with the instruction's own argument."""
_CLOSURE = 8
"""The flag for the cells of a new function."""


HIDDEN = " in a comprehension"
"""Ends the name of an inlined comprehension's variable at module level, where the bare name is a global's."""


class Scope:
    """How steps name the variables of one code object. No two have the same name.

    From Python 3.12 a comprehension is inlined, and borrows the slot of any variable that has its own variable's name.
    If a closure shares either of them, the slot holds a cell at some places and a bare value at others. The
    instructions that use such a slot directly have no steps.
    """

    def __init__(self, code: types.CodeType, instructions: Iterable[Instr]) -> None:
        self._is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
        self._free = frozenset(code.co_freevars)
        self.cells = self._free.union(code.co_cellvars if self._is_function else ())
        """The variables that closures share."""
        saved = {each.arg for each in instructions if each.name == "LOAD_FAST_AND_CLEAR"}
        self._borrowed = saved.intersection(code.co_cellvars + code.co_freevars)

    def in_slot(self, action: str, variable: str) -> Step:
        """Loading a shared variable in this way gives its cell, for a new function's closure."""
        if type(variable) is FreeVariable or (variable in self.cells and variable not in self._borrowed):
            return Step("cell", str(variable))
        if variable in self._borrowed:
            return _BORROWED
        return Step(action, variable if self._is_function else variable + HIDDEN)

    def in_cell(self, action: str, variable: str) -> Step:
        is_named = type(variable) is FreeVariable or (self._is_function and variable not in self._free)
        return Step(action, str(variable)) if is_named else _BORROWED


_BORROWED = Step("unknown", "a comprehension with a closure")


def steps_of(instructions: Sequence[Instr], place: int, scope: Scope) -> list[Step]:
    instruction = instructions[place]
    name, argument = name_of(instruction).replace("_BORROW", ""), instruction.arg
    if (fixed := _FIXED.get(name)) is not None:
        return fixed
    if action := _COUNTED.get(name):
        return [Step(action, argument)]
    if function := operator_of(instruction) if not name.startswith("COMPARE") else None:
        return [Step("binary" if name == "BINARY_OP" else "unary", function)]
    return _with_arguments(name, instruction, instructions[max(place - 2, 0) : place], scope)


def _with_arguments(name: str, instruction: Instr, before: Sequence[Instr], scope: Scope) -> list[Step]:
    argument: Any = instruction.arg
    match name:
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            return [scope.in_slot("load", argument)]
        case "STORE_FAST":
            return [scope.in_slot("store", argument)]
        case "LOAD_FAST_AND_CLEAR":
            return [scope.in_slot("save", argument)]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            actions = name.lower().split("_")[::2]
            return [scope.in_slot(action, each) for action, each in zip(actions, argument, strict=True)]
        case "DELETE_FAST":
            return [scope.in_slot("delete", argument)]
        case "LOAD_DEREF" | "STORE_DEREF" | "DELETE_DEREF":
            return [scope.in_cell(name.partition("_")[0].lower(), argument)]
        case "LOAD_NAME" | "STORE_NAME" | "DELETE_NAME":
            return [Step(name.partition("_")[0].lower(), argument)]
        case "LOAD_GLOBAL" | "LOAD_ATTR" | "LOAD_METHOD":
            is_callee = name == "LOAD_METHOD" or (isinstance(argument, tuple) and argument[0])
            return [
                Step("global" if name == "LOAD_GLOBAL" else "attribute", named_by(instruction)),
                *_CALLEE * is_callee,
            ]
        case "LOAD_COMMON_CONSTANT":
            return [Step("constant", vars(dis)["_common_constants"][argument])]
        case "COMPARE_OP":
            compare = Step("binary", operator_of(instruction))
            return [compare, Step("truth", True)] if argument & MAKES_A_BOOL else [compare]
        case "CALL":
            earlier = before[0 if _VERSION == (3, 11) else -1]
            return [Step("call", (argument, earlier.arg if earlier.name == "KW_NAMES" else ()))]
        case "CALL_KW":
            return [_POP, Step("call", (argument, before[-1].arg))]
        case "CALL_FUNCTION_EX" if _VERSION >= (3, 14) or not argument:
            return [*[Step("no_keywords")] * (_VERSION >= (3, 14)), Step("call", (-1, ()))]
        case "BUILD_MAP" if not argument:
            return [Step("dict")]
        case "RETURN_CONST":
            return [Step("constant", argument), Step("return")]
        case "MAKE_FUNCTION" if _VERSION >= (3, 13) or not argument:
            return [Step("function")]
        case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE" if argument == _CLOSURE:
            return [Step("function")] * (name == "MAKE_FUNCTION") + [Step("closure")]
    return [Step("unknown", name)]


def stack_effect(instruction: Instr, jump: bool) -> int:
    """As the interpreter has it. `dis` moves part of some instructions' effects to their neighbours."""
    match instruction.name:
        case "PRECALL":
            return 0
        case "CALL":
            return -1 - instruction.operand
        case "RETURN_GENERATOR":
            return 1
    opcode = dis.opmap[instruction.name]
    return dis.stack_effect(opcode, instruction.operand if opcode >= dis.HAVE_ARGUMENT else None, jump=jump)
