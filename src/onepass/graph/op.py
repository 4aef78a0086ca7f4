"""Operations with all of NumPy's rules settled, and graphs of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from onepass.graph import rules
from onepass.ir.builder import Term, number, opaque
from onepass.ir.opcodes import cast_signals
from onepass.ir.operators import Weak
from onepass.ir.passes import Temporary
from onepass.ir.problem import DType, Refusal, Shape, View

Operand: TypeAlias = View | Weak
Bind: TypeAlias = Callable[..., Callable[[], object]]
"""Takes the output array and the operands, and returns the one call of NumPy's that writes the output.

That call must be compiled code, so that an interrupt comes before or after it and never in the middle.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """An operation on operands of certain layouts. Ops compare by identity, which makes a graph a cheap key."""

    name: str
    inputs: tuple[View, ...]
    """What it reads. Each view keeps the buffer of the operand that it came from."""
    result: View
    """The array that NumPy would allocate, or the `out` that it was given."""
    bind: Bind
    cost: int = 1
    """For each element, in additions."""
    signals: bool = False
    """Whether it can report a floating-point error."""
    checks: tuple[tuple[int, int], ...] = ()
    """The inputs that are indices which may be out of bounds, each with the extent that it has to lie within."""
    needs_alignment: bool = False
    """Whether NumPy would take an unaligned operand through a buffer, which can change the result's bits."""
    is_inner_loop: bool = False
    """Whether it is a ufunc's own loop. An input may be the output itself, but any other overlap changes its bits."""
    works_by_rows: bool = False
    """For a routine: whether a row of the result comes from that row of the inputs, the same for any number of rows."""
    updates: bool = False
    """Whether what the output held before still matters, as it does to a masked store."""
    may_fail: bool = False
    """Whether its kernel can meet other data that it has to leave to NumPy, such as a table that is not sorted."""
    has_dynamic_length: bool = False
    """Whether `result` is only an upper bound: the data decides how many rows the array really has."""
    skips: bool = False
    """Whether it may leave some elements of its inputs unread."""
    on_error: Callable[..., None] | None = None
    """What is still to be done if NumPy raises a floating-point error. It takes the arguments of `bind`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Op):
    """Computes each element of its result by a formula, so it can be inlined in what reads the result."""

    formula: Callable[..., Term | None]
    """Takes an `Expression`, a view for each addressed input and a term for each other. A check returns None."""
    input_strides: tuple[Shape, ...]
    """Each input's strides along the axes of the result."""
    addressed: int = 0
    """How many of the first inputs the formula reads by itself, as a gather does its table."""
    moved: range = range(0)
    """The inputs that reach the result unchanged, so that a kernel can take their items as mere bytes."""
    as_select: Pointwise | None = None
    """For a masked store: the op that takes the output as a first input, and puts back the items that are not chosen.

    That is an ordinary formula, which can be inlined. It serves only if no other thread can see the output.
    """

    @property
    def is_masked(self) -> bool:
        """Whether its last input chooses the elements that are stored."""
        return self.as_select is not None

    @property
    def item(self) -> DType:
        return opaque(self.result).dtype if self.moved else self.result.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Routine(Op):
    """Runs as passes of its own, mostly on inputs that are in memory."""

    lower: Callable[[View, Sequence[Any], Temporary], Sequence[tuple[Any, ...]]]
    """From the output and the inputs to phases of passes."""
    inlined: range = range(0)
    """The inputs that `lower` takes as a `Source`, so that its kernels can compute them."""


class Statement(NamedTuple):
    """An op, with its output and its inputs placed in a graph's buffers."""

    op: Op
    output: View
    inputs: tuple[View, ...]
    is_checked: bool = False
    """Whether other statements check its indices, so that it can be dropped if nothing uses it."""

    @classmethod
    def of(cls, op: Op, output: View, inputs: Sequence[View] | None = None) -> Statement:
        inputs = op.inputs if inputs is None else inputs
        if isinstance(op, Pointwise) and op.moved:
            output = opaque(output)
            inputs = [opaque(each) if at in op.moved else each for at, each in enumerate(inputs)]
        return cls(op, output, tuple(inputs))

    @property
    def reads(self) -> list[View]:
        """Each input as a pointwise op reads it along the output's axes; or, for a routine, as it is."""
        if not isinstance(self.op, Pointwise):
            return list(self.inputs)
        pairs = zip(self.inputs, self.op.input_strides, strict=True)
        return [View(view.buffer, view.dtype, self.output.shape, strides, view.offset) for view, strides in pairs]


class Graph(NamedTuple):
    """Statements in the order of the program. Buffers are numbered: the kept ones, then the temporaries."""

    statements: Sequence[Statement]
    kept: int
    """How many buffers can be seen afterwards. No two of them overlap where one is written."""
    temporaries: tuple[View, ...] = ()
    is_strict: bool = False
    """Whether a floating-point error has to be found even in a value that nothing uses."""


def pointwise(
    name: str,
    formula: Callable[..., Term | None],
    inputs: Sequence[View],
    result: View,
    bind: Bind,
    *,
    aligned: Sequence[View] = (),
    moved: range = range(0),
    **traits: Any,
) -> Pointwise:
    """An op whose inputs broadcast to its result, unless they are also given `aligned` with the result's axes.

    The `moved` ones are only copied.
    """
    moved = moved if all(inputs[place].dtype == result.dtype for place in moved) else range(0)
    strides = tuple([view.strides_in(result.shape) for view in aligned or inputs])
    return Pointwise(
        name=name,
        inputs=tuple(inputs),
        result=result,
        bind=bind,
        formula=formula,
        input_strides=strides,
        moved=moved,
        **traits,
    )


def new_array(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
    view = View.dense(0, dtype, shape, order)
    if 0 in shape:
        raise Refusal("the result is empty")
    if view.nbytes >= 2**62 or len(shape) > 64:
        raise Refusal("the result is too large for an array")
    return view


def destination(
    out: View | None, dtype: DType, shape: Shape, order: Sequence[int] | None = None, casting: Any = "same_kind"
) -> View:
    """`out` if there is one, else a new array."""
    new = new_array(dtype, shape, order)
    return new if out is None else rules.writable(out, shape, dtype, casting)


def casts_signal(*steps: tuple[DType, DType]) -> bool:
    """Whether any of these casts, each from one dtype to another, can report a floating-point error."""
    return any(
        source.newbyteorder("=") != target.newbyteorder("=")
        and source.kind not in "mM"
        and cast_signals(number(source), number(target))
        for source, target in steps
    )


def assigning(compute: Callable[..., Any]) -> Bind:
    """For an op that NumPy computes into a new array."""
    return lambda out, *operands: functools.partial(operator.setitem, out, ..., compute(*operands))
