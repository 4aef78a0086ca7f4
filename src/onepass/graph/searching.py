"""Binary search without branches, as a term of a formula: all lanes take the same steps, and their loads overlap."""

from __future__ import annotations

from onepass.ir.builder import BOOL, INT32, INT64, Expression, Index, Term
from onepass.ir.problem import View

_PIVOTS = 16
"""The first step compares a key with up to so many entries. They are the same for all lanes, so none is gathered."""


def search(expression: Expression, table: View, key: Term, side: str) -> Term:
    """`np.searchsorted` in the dtype of `key`, for a table that `require_sorted` passes.

    The steps depend only on the table's length, so they stay inside it whatever it holds.
    """
    (extent,), (stride,) = table.shape, table.strides
    counting = INT32 if extent < 1 << 31 else INT64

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


def require_sorted(expression: Expression, earlier: Term, later: Term) -> None:
    """Fails for entries that are out of order or NaN. What NumPy finds among those depends on the steps it takes."""
    expression.require(expression.apply("less_equal", earlier, later, result=BOOL))
