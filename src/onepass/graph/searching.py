"""Binary search without branches: all lanes take the same steps, and their loads overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.graph.op import Routine, assigning, new_array
from onepass.graph.sources import Source
from onepass.ir.builder import BOOL, INT32, INT64, Expression, Index, Term
from onepass.ir.passes import Phases
from onepass.ir.problem import Refusal, Region, View

_PIVOTS = 16
"""The first step compares a key with up to so many entries. They are the same for all lanes, so none is gathered."""
_ENTRIES_FOR_A_KEY = 16
"""A table with more is left to NumPy, which does not check its order and so need not read all of it."""


def searchsorted(table: View, keys: View, side: Any) -> Routine:
    """It first checks the table's order, since what NumPy finds in any other depends on the steps that it takes."""
    dtype, result = np.result_type(table.dtype, keys.dtype), new_array(np.dtype(np.intp), keys.shape)
    if len(table.shape) != 1 or not 0 < table.size <= _ENTRIES_FOR_A_KEY * keys.size or side not in ("left", "right"):
        raise Refusal("the table is empty or long, or the arguments are irregular")
    if dtype.kind not in "iufmM" or not keys.shape:
        raise Refusal(f"no kernel searches for one key, or for {dtype}")

    def lower(output: View, inputs: Sequence[Any], temporary: object = None) -> Phases:
        entries, values = inputs
        expression = Expression(output.shape)
        expression.store(output, search(expression, entries, expression.cast(values.read(expression), dtype), side))
        return [(_order_check(entries),), (expression.region(),)]

    lower(result, (table, Source(keys)))  # Refuses the dtypes and casts that no kernel has.
    return Routine(
        name="searchsorted",
        inputs=(table, keys),
        result=result,
        bind=assigning(lambda entries, values: entries.searchsorted(values, side)),
        cost=8 * table.size.bit_length(),
        may_fail=True,
        lower=lower,
        inlined=range(1, 2),
    )


def _order_check(table: View) -> Region:
    """Fails for entries that are out of order or NaN."""
    pairs, native = max(table.size - 1, 1), table.dtype.newbyteorder("=")
    expression = Expression((pairs,))
    neighbours = [expression.load(table.section(0, first, pairs)) for first in (0, table.size - pairs)]
    expression.require(
        expression.apply("less_equal", *[expression.cast(each, native) for each in neighbours], result=BOOL)
    )
    return expression.region()


def search(expression: Expression, table: View, key: Term, side: str) -> Term:
    """`np.searchsorted` in the dtype of `key`, for a table that is in order and has no NaN.

    The steps depend only on the table's length, so they stay inside it whatever it holds.
    """
    (extent,), (stride,) = table.shape, table.strides
    counting = INT32 if extent < 1 << 31 and key.dtype.itemsize < 8 else INT64  # As wide as the comparisons' masks.

    def number(value: int) -> Term:
        return expression.cast(expression.integer(value), counting)

    def entry(place: int) -> View:
        return table.section(0, place, 1).splice(0, 1, 0)

    def is_past(item: Term) -> Term:
        """Whether the key belongs before this entry. A NaN or NaT does not, since it sorts last."""
        opcode = "greater_equal" if side == "left" else "greater"
        return expression.apply(opcode, expression.cast(item, key.dtype), key, result=BOOL)

    def advanced(place: Term, item: Term, step: Term) -> Term:
        return expression.apply("add", place, expression.select(is_past(item), zero, step))

    zero, spacing = expression.constant(0, counting), -(-extent // _PIVOTS)
    place, left = zero, spacing - 1
    for pivot in range(left, extent, spacing):
        place = advanced(place, expression.load(entry(pivot)), number(spacing))
    place = expression.apply("minimum", place, number(extent - left))
    while left:  # The answer is one of the `left + 1` places from `place` on.
        half = (left + 1) // 2
        item = expression.gather(entry(half - 1), Index(place, extent - half + 1, stride, "unchecked"))
        place, left = advanced(place, item, number(half)), left - half
    return expression.cast(place, INT64)
