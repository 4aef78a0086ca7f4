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

INEXACT = {
    "exp": ("fd", 14),
    "log": ("fd", 20),
    "tanh": ("fd", 24),
    "erf": ("fd", 30),
    "arcsin": ("fd", 26),
    "sin": ("d", 26),
    "cos": ("d", 26),  # For float32 NumPy has vector code of its own on every CPU.
}
"""The math functions of `exact=False`, each with its dtypes and its cost."""


@dataclass(frozen=True)
class Opcode:
    kinds: str
    """The kinds of `Number` that it takes."""
    signals: str = ""
    """The kinds for which it can report one of NumPy's floating-point errors, as integer division by zero does."""
    cost: int = 1
    """Its time, counted in additions."""
    fails: str = ""
    """The kinds for which it can fail the call as a bad index does. Newer NumPy raises if a time overflows."""


OPCODES: dict[str, Opcode] = {
    "add": Opcode(_ALL + "m", signals=FLOATS, fails="m"),
    "subtract": Opcode(_REALS + "m", signals=FLOATS, fails="m"),
    "multiply": Opcode(_ALL, signals=FLOATS),
    "fma": Opcode("f", signals="f"),  # NumPy has no such ufunc, but BLAS multiplies matrices with it.
    # The C library's, which `np.linalg.det` calls. NumPy's ufuncs may have other bits.
    **dict.fromkeys(("libm_exp", "libm_log"), Opcode("f", signals="f", cost=64)),
    "divide": Opcode(FLOATS, signals=FLOATS, cost=4),
    "floor_divide": Opcode("iuf", signals="iuf", cost=24),
    "remainder": Opcode("iuf", signals="iuf", cost=16),
    "fmod": Opcode("iuf", signals="iuf", cost=16),
    "reciprocal": Opcode("f", signals="f", cost=4),
    **dict.fromkeys(("deg2rad", "radians", "rad2deg", "degrees"), Opcode("f", signals="f")),
    "square": Opcode(_REALS, signals=FLOATS),
    "sqrt": Opcode(FLOATS, signals=FLOATS, cost=4),
    # These do not give NumPy's bits, and serve only `exact=False`.
    **{f"fast_{name}": Opcode("f", signals="f", cost=cost) for name, (_, cost) in INEXACT.items()},
    "positive": Opcode(_ALL, cost=0),
    "conjugate": Opcode("iuf", cost=0),
    "negative": Opcode(_REALS),
    "absolute": Opcode(_ALL),
    "fabs": Opcode("f"),
    "sign": Opcode("iuf", cost=3),
    "heaviside": Opcode("f", cost=4),
    "copysign": Opcode("f"),
    "maximum": Opcode(_ALL, cost=3),
    "minimum": Opcode(_ALL, cost=3),
    **dict.fromkeys(("fmax", "fmin"), Opcode("biuf", cost=3)),
    "clip": Opcode("biuf", cost=6),
    "clip_to_bounds": Opcode("f", cost=6),  # Where an item equals a bound, the result is the bound: 0.0 for -0.0.
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), Opcode(_ALL, signals=FLOATS)),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), Opcode(_ALL)),
    "isnat": Opcode("m"),
    "signbit": Opcode(FLOATS),
    **dict.fromkeys(COMPARISONS, Opcode(_ALL + "m")),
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


def can_fail(instruction: Instruction) -> bool:
    """Whether an instruction can find its data bad, and so leave the call to NumPy."""
    if instruction.opcode in OPCODES:
        return instruction.reads.kind in OPCODES[instruction.opcode].fails
    return instruction.opcode in ("index_raise", "index_strict", "require")
