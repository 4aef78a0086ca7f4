"""The table of elementwise operations, under the names of NumPy's ufuncs.

It says what the kernels can compute and at what cost. How they compute it is in `backends/jit/kernels/operations.py`.
"""

from dataclasses import dataclass

from onepass.ir.problem import Instruction, Number

FLOATS = "fB"
_REALS, _ALL = "iu" + FLOATS, "biu" + FLOATS

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
MIXED = "_mixed"
"""Ends the name of a comparison's row for an int64 beside a uint64."""


@dataclass(frozen=True)
class Opcode:
    kinds: str
    """The kinds of `Number` that it takes."""
    signals: str = ""
    """The kinds for which it can report one of NumPy's floating-point errors, as integer division by zero does."""
    cost: int = 1
    """Its time, counted in additions."""


OPCODES: dict[str, Opcode] = {
    "add": Opcode(_ALL, signals=FLOATS),
    "subtract": Opcode(_REALS, signals=FLOATS),
    "multiply": Opcode(_ALL, signals=FLOATS),
    "divide": Opcode(FLOATS, signals=FLOATS, cost=4),
    "floor_divide": Opcode("iuf", signals="iuf", cost=24),
    "remainder": Opcode("iuf", signals="iuf", cost=16),
    "square": Opcode(_REALS, signals=FLOATS),
    "sqrt": Opcode(FLOATS, signals=FLOATS, cost=4),
    "positive": Opcode(_ALL, cost=0),
    "negative": Opcode(_REALS),
    "absolute": Opcode(_ALL),
    "copysign": Opcode("f"),
    "maximum": Opcode(_ALL, cost=3),
    "minimum": Opcode(_ALL, cost=3),
    "clip": Opcode("biuf", cost=6),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), Opcode(_ALL, signals=FLOATS)),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), Opcode(_ALL)),
    "signbit": Opcode(FLOATS),
    **dict.fromkeys(COMPARISONS, Opcode(_ALL)),
    **{name + MIXED: Opcode("iu", cost=3) for name in COMPARISONS},
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), Opcode(_ALL)),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), Opcode("biu")),
    **dict.fromkeys(("left_shift", "right_shift"), Opcode("iu", cost=2)),
    "byteswap": Opcode("u"),
}


def serves(opcode: str, number: Number) -> bool:
    return opcode in OPCODES and number.kind in OPCODES[opcode].kinds


def cast_signals(source: Number, target: Number) -> bool:
    """Whether a cast can report a floating-point error. Only float16 is too narrow for some integer."""
    return target.kind != "b" if source.kind in FLOATS else target == Number("f", 2)


def sets_hardware_flags(instruction: Instruction) -> bool:
    """Whether the processor's floating-point flags have to be read after an instruction."""
    if instruction.opcode == "cast":
        return cast_signals(instruction.reads, instruction.result)
    kind = instruction.reads.kind
    return instruction.opcode in OPCODES and kind in FLOATS and kind in OPCODES[instruction.opcode].signals
