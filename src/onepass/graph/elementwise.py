"""Ufuncs, casts and choices: the ops that compute an element from the same element of each operand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import umath

from onepass.graph import rules, ufunc_loops
from onepass.graph.op import (
    Op,
    Operand,
    Pointwise,
    Routine,
    assigning,
    casts_signal,
    destination,
    new_array,
    pointwise,
)
from onepass.ir.builder import BOOL, INT64, Expression, Term, copy, number
from onepass.ir.opcodes import INEXACT, MIXED, OPCODES, serves
from onepass.ir.operators import Weak
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import DType, Refusal, View

_NANOSECONDS = {
    unit: int(np.timedelta64(1, unit) // np.timedelta64(1, "ns")) for unit in ("D", "h", "m", "s", "ms", "us", "ns")
}
_LOOP_COST = 32
"""About what `exp` costs in NumPy's own loop."""
_ROUNDS_TWICE = 2**60 + 2**36 + 1
"""An integer that becomes another float32 by way of float64."""
_HAS_SCALAR_CLIP = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
"""Whether NumPy's `clip` has a loop of its own for bounds that are scalars."""


def ufunc(
    function: np.ufunc,
    operands: Sequence[Operand],
    out: View | None = None,
    *,
    dtype: DType | None = None,
    casting: Any = "same_kind",
    exact: bool = True,
    buffer_size: int | None = None,
) -> Op:
    """A call of a ufunc. One that no kernel has runs its own inner loop, if NumPy's `buffer_size` is given."""
    if function.nout != 1 or function.signature or all(type(each) is Weak for each in operands):
        raise Refusal("no kernel has it for these operands")
    kinds = [each.kind if type(each) is Weak else rules.array(each).dtype for each in operands]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (*[None] * function.nin, type(dtype))
    *reads, computed = dtypes = function.resolve_dtypes((*kinds, out and out.dtype), **options)
    inputs = [each.typed(read) if isinstance(each, Weak) else each for each, read in zip(operands, reads, strict=True)]
    shape = rules.broadcast(view.shape for view in (*inputs, out) if view)
    result = destination(out, computed, shape, rules.ufunc_order(shape, inputs, reads), casting)
    signals = casts_signal(*zip([view.dtype for view in inputs], reads, strict=True), (computed, result.dtype))

    def bind(target: Any, *values: Any) -> Any:
        return functools.partial(function, *values, out=target, **options)

    if opcode := opcode_of(function, reads, exact):
        if opcode == "clip":
            opcode = clip_opcode(computed, not any(any(bound.strides_in(shape)) for bound in inputs[1:]))

        def formula(expression: Expression, *terms: Term) -> Term:
            return expression.apply(
                opcode, *map(functools.partial(_read_as, expression), terms, reads), result=computed
            )

        signals |= number(reads[0]).kind in OPCODES[opcode].signals
        may_fail = reads[0].kind in "mM" and (OPCODES[opcode].fails != "" or [view.dtype for view in inputs] != reads)
        traits: Any = {"cost": OPCODES[opcode].cost, "may_fail": may_fail}
        return pointwise(function.__name__, formula, inputs, result, bind, signals=signals, **traits)
    if buffer_size is None:
        raise Refusal(f"no kernel has {function.__name__} for {reads[0]}")
    ufunc_loops.check(function, dtypes)
    ufunc_loops.check_layouts(function, dtypes, inputs, result, is_given=out is not None)

    def lower(output: View, sources: Sequence[View], temporary: Temporary) -> Phases:
        return ufunc_loops.loop_passes(function, dtypes, sources, output, temporary, buffer_size)

    for source, target in (*zip([view.dtype for view in inputs], reads, strict=True), (computed, result.dtype)):
        copy(View(0, source, (), ()), View(1, target, (), ()))  # Refuses a cast that no kernel has.
    return Routine(
        name=function.__name__,
        inputs=tuple(inputs),
        result=result,
        bind=bind,
        cost=_LOOP_COST,
        needs_alignment=True,
        signals=True,
        lower=lower,
        is_inner_loop=True,
        works_by_rows=ufunc_loops.ignores_length(inputs, result),
    )


def _read_as(expression: Expression, term: Term, dtype: DType) -> Term:
    """A cast for a ufunc's loop. A time may go to a finer unit, but one that then overflows is left to NumPy."""
    if term.dtype == dtype or term.dtype.kind != dtype.kind or dtype.kind not in "mM" or not term.dtype.isnative:
        return expression.cast(term, dtype)
    (unit, count_of_units), (finer, count_of_finer) = map(np.datetime_data, (term.dtype, dtype))
    if unit not in _NANOSECONDS or finer not in _NANOSECONDS:  # Months have no fixed length.
        return expression.cast(term, dtype)
    factor = _NANOSECONDS[unit] * count_of_units // (_NANOSECONDS[finer] * count_of_finer)
    is_nat, count = expression.apply("isnat", term, result=BOOL), term._replace(dtype=INT64)
    size = expression.apply("absolute", count)  # NaT's is negative.
    expression.require(expression.apply("less_equal", size, expression.integer((2**63 - 1) // factor), result=BOOL))
    scaled = expression.apply("multiply", count, expression.integer(factor))
    return expression.select(is_nat, count, scaled)._replace(dtype=dtype)


def opcode_of(function: np.ufunc, reads: Sequence[DType], exact: bool) -> str:
    """The kernels' name for a ufunc on these dtypes; empty if they lack it."""
    name, first = function.__name__, reads[0]
    if not exact and name in INEXACT and first.char in INEXACT[name][0]:
        if getattr(umath, name, None) is function or ufunc_loops.is_special(function):
            return f"fast_{name}"
    if getattr(umath, name, None) is not function or first.char in "gG" or first.kind in "OSUT":
        return ""
    if any(read.kind in "mM" for read in reads):
        return name if all(read.kind in "mM" for read in reads) and serves(name, number(first)) else ""
    if first.kind == "c" and function not in (np.add, np.subtract):  # The rest mix a number's two parts.
        return ""
    name += MIXED if len(set(reads)) > 1 else ""
    return name if serves(name, number(first)) else ""


def clip_opcode(dtype: DType, has_scalar_bounds: bool) -> str:
    """Where an item equals a bound, as -0.0 does 0.0, some of NumPy's loops return the item and others the bound."""
    keeps_item = dtype.char not in "fd" or (has_scalar_bounds and _HAS_SCALAR_CLIP)
    return "clip" if keeps_item else "clip_to_bounds"


def assignment(source: Operand, out: View, casting: Any = "unsafe") -> Pointwise:
    """`out[...] = source`: a fill, a copy or a cast."""
    view = source.typed(out.dtype) if isinstance(source, Weak) else source
    if rules.broadcast((out.shape, view.shape)) != out.shape:
        raise Refusal(f"a value of shape {view.shape} is stored in an array of shape {out.shape}")
    return pointwise(
        "cast" if view.dtype != out.dtype else "copy" if view.shape else "fill",
        lambda expression, term: term,
        [view],
        destination(out, view.dtype, out.shape, casting=casting),
        lambda target, value: functools.partial(operator.setitem, target, ..., value),
        moved=range(1),
        cost=int(view.dtype != out.dtype),
        signals=casts_signal((view.dtype, out.dtype)),
    )


def converted(source: View, dtype: DType, order: str) -> Pointwise:
    """`astype` and `copy`."""
    return assignment(source, new_array(dtype, source.shape, rules.like_order(source, order)))


def where(condition: Operand, x: Operand, y: Operand, out: View | None = None) -> Pointwise:
    samples = (each.kind(0) if type(each) is Weak else np.empty(0, rules.array(each).dtype) for each in (x, y))
    dtype = rules.promoted(np.where(True, *samples).dtype, (x, y))
    test, *choices = views = (_typed(condition, BOOL), _typed(x, dtype), _typed(y, dtype))
    shape = rules.broadcast(view.shape for view in (*views, out) if view)
    result = destination(out, dtype, shape, rules.iterator_order(shape, views))
    is_move = all(view.dtype == dtype for view in (*choices, result))

    def formula(expression: Expression, chosen: Term, other: Term, *parts: Term) -> Term:
        if not is_move:
            chosen, other = expression.cast(chosen, dtype), expression.cast(other, dtype)
        for part in parts:
            other = expression.select(part, chosen, other)
        return other

    inputs, moved = [*choices, *_parts(test)], range(2 * is_move)
    signals = casts_signal((dtype, result.dtype))
    return pointwise("where", formula, inputs, result, assigning(np.where), moved=moved, signals=signals)


def _typed(choice: Operand, dtype: DType) -> View:
    if type(choice) is not Weak:
        return rules.array(choice)
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise Refusal(f"NumPy has its own rules for a Python number beside {dtype}")
    # Some NumPy releases make an int64 of a Python integer first, and round that.
    by_int64 = dtype.char in "fF" and np.where(True, _ROUNDS_TWICE, np.float32(0)) != np.float32(_ROUNDS_TWICE)
    return choice.typed(INT64 if choice.kind is int and by_int64 else dtype)


def _parts(condition: View) -> list[View]:
    """A complex number is true if either of its parts is."""
    if condition.dtype.kind != "c":
        return [condition]
    part = np.empty(0, condition.dtype).real.dtype
    return [condition._replace(dtype=part, offset=condition.offset + offset) for offset in (0, part.itemsize)]


def select(operands: Sequence[Operand]) -> Pointwise:
    """`np.select`, on each condition followed by its choice, and then the default."""

    def compute(*values: Any) -> Any:
        return np.select(list(values[:-1:2]), list(values[1::2]), values[-1])

    samples = [each.kind(0) if isinstance(each, Weak) else np.zeros(1, each.dtype) for each in operands]
    dtype = compute(*samples).dtype
    inputs = [each.typed(np.dtype(each.kind)) if isinstance(each, Weak) else each for each in operands]

    def formula(expression: Expression, *terms: Term) -> Term:
        other = expression.cast(terms[-1], dtype)
        for condition, choice in reversed(list(zip(terms[::2], terms[1::2], strict=False))):
            other = expression.select(condition, expression.cast(choice, dtype), other)
        return other

    result = new_array(dtype, rules.broadcast(view.shape for view in inputs))
    signals = casts_signal(*[(view.dtype, dtype) for view in (*inputs[1::2], inputs[-1])])
    return pointwise("select", formula, inputs, result, assigning(compute), cost=len(inputs), signals=signals)
