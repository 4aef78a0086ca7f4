"""What the rewriter needs to know of each Python: which instructions are harmless, and how a hook is called."""

from __future__ import annotations

import dis
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onepass.fusion.bytecode.instructions import Instr, Label

_VERSION = sys.version_info[:2]

NOTHING = object()
"""Takes the place of the null in a call's two first stack slots, so that a hook can be shown both."""

HARMLESS = frozenset(
    """
    BUILD_CONST_KEY_MAP BUILD_LIST BUILD_SLICE BUILD_STRING BUILD_TUPLE CACHE CHECK_EXC_MATCH COPY COPY_FREE_VARS
    DELETE_FAST END_FOR FOR_ITER INTRINSIC_LIST_TO_TUPLE INTRINSIC_STOPITERATION_ERROR JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD LIST_APPEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_CLOSURE
    LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST
    LOAD_GLOBAL LOAD_NAME LOAD_SMALL_INT MAKE_CELL MAKE_FUNCTION NOP NOT_TAKEN POP_EXCEPT POP_ITER
    POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_TOP RERAISE RESUME RETURN_CONST RETURN_GENERATOR RETURN_VALUE SET_FUNCTION_ATTRIBUTE
    STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST SWAP YIELD_VALUE
    """.split()  # noqa: SIM905
)
"""They run no code but finalisers, and read no array's values. `FOR_ITER` is, since `GET_ITER` has a hook."""

GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
"""A function that is made of a module's code has its globals for its variables."""

DROPS = frozenset(
    {"DELETE_FAST", "POP_ITER", "POP_TOP", "STORE_DEREF", "STORE_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}
)
"""They end a statement by dropping a reference, so a finaliser may be due."""
if _VERSION == (3, 12):  # Later it is followed by another instruction, which drops the iterator.
    DROPS |= {"END_FOR"}

LAZY_IMPORT: type | None = getattr(types, "LazyImportType", None)
"""From Python 3.15 a global may be one of these. Loading it imports a module."""

INSEPARABLE = frozenset({"END_FOR", "NOT_TAKEN", "POP_ITER", "RESUME"})
"""The interpreter skips or inspects them, counting from the instruction before."""

_GET_ITER = dis.opmap["GET_ITER"]
_GENERATOR_GETS_AN_ITERATOR = _GET_ITER in compile("(item for item in items)", "", "eval").co_code[::2]
_COMPREHENSION_GETS_AN_ITERATOR = (lambda items: [item for item in items]).__code__.co_code[::2].count(_GET_ITER) > 1  # noqa: C416

TRUTH_TESTS = frozenset(
    ["TO_BOOL"]
    if _VERSION >= (3, 13)
    else [
        "UNARY_NOT",
        *(f"JUMP_IF_{truth}_OR_POP" for truth in ("TRUE", "FALSE")),
        *(f"POP_JUMP_{way}IF_{truth}" for way in ("", "FORWARD_", "BACKWARD_") for truth in ("TRUE", "FALSE")),
    ]
)
if _VERSION >= (3, 13):  # They take a bool, which `TO_BOOL` has made.
    HARMLESS |= {"UNARY_NOT", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"}

_UNARY: dict[str, Callable[..., Any]] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_INVERT": operator.invert,
    "UNARY_POSITIVE": operator.pos,
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
}
_BINARY = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
    "LSHIFT": "lshift",
    "RSHIFT": "rshift",
    "AND": "and",
    "OR": "or",
    "XOR": "xor",
}
_BINARY_NAMES = [name.removeprefix("NB_") for name, _ in vars(dis)["_nb_ops"]]
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_COMPARISON_SHIFT = {(3, 11): 0, (3, 12): 4}.get(_VERSION, 5)
MAKES_A_BOOL = 16 if _VERSION >= (3, 13) else 0
"""The flag of `COMPARE_OP` for a comparison that is tested at once."""


def name_of(instruction: Instr) -> str:
    """The opcode, but for those that stand for several."""
    if instruction.name == "CALL_INTRINSIC_1":
        return str(vars(dis)["_intrinsic_1_descs"][instruction.arg])
    is_subscript = instruction.name == "BINARY_OP" and _BINARY_NAMES[instruction.arg] == "SUBSCR"
    return "BINARY_SUBSCR" if is_subscript else instruction.name


def special_method(instruction: Instr) -> str:
    """What a `LOAD_SPECIAL` loads."""
    return str(vars(dis)["_special_method_names"][instruction.arg])


def globals_read(instructions: Iterable[Instr]) -> tuple[str, ...]:
    """Their names, each once."""
    return tuple({named_by(each): None for each in instructions if each.name in GLOBAL_LOADS})


def named_by(instruction: Instr) -> str:
    """The global or the attribute, which some instructions pair with a flag."""
    return str(instruction.arg[-1] if isinstance(instruction.arg, tuple) else instruction.arg)


LOOP_ENDS_AT_ITS_HEAD = _VERSION == (3, 11)
"""Whether `FOR_ITER` itself drops the iterator that has run out. From Python 3.12 another instruction does that."""


def needs_borrowed_references(code: types.CodeType) -> bool:
    """From 3.14 `x.resize(...)` fails unless the call borrows `x`, and rewritten code counts every reference."""
    return (
        _VERSION >= (3, 14)
        and "resize" in code.co_names
        and any(
            "_BORROW" in load.opname and (then.opname, then.argval) == ("LOAD_ATTR", "resize")
            for load, then in itertools.pairwise(dis.get_instructions(code))
        )
    )


def repeats_get_iter(earlier: Instr, previous: Instr) -> bool:
    """Whether a `GET_ITER` after these two is given an iterator that another's hook has seen, as in Python 3.13."""
    if previous.name == "LOAD_FAST" and previous.arg == ".0":
        return _GENERATOR_GETS_AN_ITERATOR
    starts_a_comprehension = earlier.name in ("BUILD_LIST", "BUILD_SET", "BUILD_MAP") and previous.name == "SWAP"
    return _COMPREHENSION_GETS_AN_ITERATOR and starts_a_comprehension


def operator_of(instruction: Instr) -> Callable[..., Any] | None:
    """The function of `operator` that does what a unary, binary or comparing instruction does."""
    name, argument = name_of(instruction), instruction.arg
    if name == "BINARY_OP":
        _, in_place, which = _BINARY_NAMES[argument].rpartition("INPLACE_")
        return getattr(operator, f"__{'i' if in_place else ''}{_BINARY[which]}__")  # type: ignore[no-any-return]
    if name == "COMPARE_OP":
        return _COMPARISONS[argument >> _COMPARISON_SHIFT]
    return _UNARY.get(name)


def simplified(instruction: Instr, following: Sequence[Instr]) -> list[Instr]:
    """The same in fewer kinds of instruction, with no method loads, borrowed references or nulls for calls."""
    name, argument = name_of(instruction), instruction.arg
    nothing = Instr("LOAD_CONST", NOTHING)
    if name == "PUSH_NULL":  # From 3.15 a loop has a null too, in place of an index.
        return [instruction if any(each.name == "FOR_ITER" for each in following) else nothing]
    if name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR") and isinstance(argument, tuple) and argument[0] & 1:
        return _callee(Instr(name, (argument[0] - 1, argument[1])), nothing)
    if name == "LOAD_METHOD":
        return _callee(Instr("LOAD_ATTR", argument), nothing)
    if name in ("BINARY_SLICE", "STORE_SLICE"):
        subscript = Instr("BINARY_OP", _BINARY_NAMES.index("SUBSCR")) if _VERSION >= (3, 14) else Instr("BINARY_SUBSCR")
        return [Instr("BUILD_SLICE", 2), subscript if name == "BINARY_SLICE" else Instr("STORE_SUBSCR")]
    if name == "COMPARE_OP" and argument & MAKES_A_BOOL:
        return [Instr(name, argument - MAKES_A_BOOL), Instr("TO_BOOL")]
    if "_BORROW" in name:  # With every reference counted, a count of one tells a temporary, as it did before 3.14.
        return [Instr(name.replace("_BORROW", ""), argument)]
    return [] if name == "PRECALL" else [instruction]


def _callee(load: Instr, nothing: Instr) -> list[Instr]:
    return [load, nothing] if _VERSION >= (3, 13) else [load, nothing, Instr("SWAP", 2)]


def call(hook: Callable[..., Any], shown: int, *constants: object) -> list[Instr]:
    """Push `hook(*constants, *items)`, for the top `shown` items of the stack, which stay there."""
    callee = [Instr("LOAD_CONST", hook), Instr("PUSH_NULL")]
    return [
        *(callee if _VERSION >= (3, 13) else callee[::-1]),
        *(Instr("LOAD_CONST", each) for each in constants),
        *(Instr("COPY", shown + len(constants) + 2) for _ in range(shown)),
        *_called(Instr("CALL", shown + len(constants))),
    ]


def _called(instruction: Instr) -> list[Instr]:
    needs_precall = _VERSION == (3, 11) and instruction.name == "CALL"
    return [Instr("PRECALL", instruction.arg), instruction] if needs_precall else [instruction]


def replace(depth: int) -> list[Instr]:
    """Pop the top item into the place of the one that then lies at `depth`."""
    return [Instr("SWAP", depth + 1), Instr("POP_TOP")]


def jump_if_true(label: Label) -> Instr:
    return Instr("POP_JUMP_FORWARD_IF_TRUE" if _VERSION == (3, 11) else "POP_JUMP_IF_TRUE", label)


def slots_of(instruction: Instr) -> int:
    """How many items a call takes from the stack."""
    count: int = instruction.arg
    if instruction.name == "CALL_FUNCTION_EX":
        return 4 if _VERSION >= (3, 14) else 3 + (count & 1)
    return 2 + count + (instruction.name == "CALL_KW")


def unpacks_without_keywords(following: Sequence[Instr]) -> bool:
    """Whether these instructions pass the top of the stack as `f(*top)` does."""
    if _VERSION >= (3, 14):
        return following[0].arg is NOTHING and following[-1].name == "CALL_FUNCTION_EX"
    return following[0].name == "CALL_FUNCTION_EX" and not following[0].arg


def callee_depth(instruction: Instr) -> int:
    """Where the callable of a call without `self` lies."""
    return slots_of(instruction) - (_VERSION < (3, 13))


def redirected(instruction: Instr, names: Instr | None) -> list[Instr]:
    """Make a call, but of the callable on top of the stack, and with a true null."""
    slots, callee = slots_of(instruction), callee_depth(instruction)
    code = [*replace(callee), Instr("PUSH_NULL"), *replace(2 * slots - 1 - callee)]
    if instruction.name == "CALL_FUNCTION_EX" and _VERSION >= (3, 14):
        code += [*call(_keywords_or_empty, 1), *replace(1)]
    return [*code, *([names] if names else []), *_called(instruction)]


def _keywords_or_empty(keywords: Any) -> Any:
    return {} if keywords is NOTHING else keywords
