"""`solve`, `inv`, `det` and `cholesky` of tiny matrices, written out as one formula with a matrix in each lane.

LAPACK's bits follow from the order of its operations, and from which products it adds without rounding them first.
So each formula is first evaluated on arrays of samples, and is used only if it explains every bit that NumPy returns.
A matrix that is singular, or has an item that is not finite, fails the kernel and leaves the call to NumPy.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.graph import product_order, stacks
from onepass.graph.op import Routine
from onepass.graph.product_order import Floats, Summing
from onepass.ir.builder import BOOL, Expression
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import DType, Refusal, View

_LONGEST_SIDE = 4
"""For longer rows BLAS sums in vectors, whose order differs between CPUs."""
_FEWEST_MATRICES = 128
_SAMPLES = 128
"""Another rounding changes several in each hundred results."""
_FLOAT64 = np.dtype(np.float64)

Item: TypeAlias = Any
"""One item of every matrix of a stack: a `Term`, or an array of samples."""
Matrix: TypeAlias = list[list[Item]]


class _Rounding(NamedTuple):
    """How the routines of BLAS that LAPACK calls add up their products."""

    dot: Summing
    gemv: Summing
    gemm: Summing
    is_axpy_fused: bool


_FUSED, _UNFUSED = Summing(is_fused=True), Summing()
_CANDIDATES = (
    _Rounding(_FUSED._replace(adds_zero=True), _FUSED, _FUSED, True),  # OpenBLAS on AVX-512
    _Rounding(_UNFUSED, _UNFUSED, _FUSED, False),  # OpenBLAS on AVX2
    _Rounding(_FUSED, _FUSED, _FUSED, True),
    _Rounding(_UNFUSED, _UNFUSED, _UNFUSED, False),
)


def routine(gufunc: np.ufunc, inputs: Sequence[View], compute: Callable[..., Any]) -> Routine:
    """As `stacks.generalised`. It reports floating-point errors, which NumPy ignores for all but `det`."""
    stack, name = stacks.Stack.of(gufunc, inputs), gufunc.__name__
    shapes = tuple([core.matrix(view).shape for core, view in zip(stack.cores, inputs, strict=False)])
    is_tiny = max(stack.extents.values()) <= _LONGEST_SIDE and math.prod(stack.outer) >= _FEWEST_MATRICES
    if not (is_tiny and name in _FORMULAS and stack.dtypes[0] == _FLOAT64):
        raise Refusal("only a long stack of tiny real matrices is written out")
    if (rounding := _search(gufunc, *shapes)) is None:
        raise Refusal("the installed LAPACK rounds in a way that no kernel has")

    def lower(output: View, sources: Sequence[View], temporary: Temporary) -> Phases:
        expression = Expression(stack.outer)
        *operands, result = map(stacks.Core.items, stack.cores, (*sources, output))
        matrices = [[list(map(expression.load, row)) for row in each] for each in operands]
        for views, values in zip(result, _FORMULAS[name](_Algebra(expression, rounding), *matrices), strict=True):
            for view, value in zip(views, values, strict=True):
                expression.store(view, value)
        return [(expression.region(),)]

    return stack.routine(compute, lower, signals=True, may_fail=True)


class _Algebra:
    """LAPACK's unblocked algorithms, on an `Expression` or on `_Samples`."""

    def __init__(self, arithmetic: Expression | _Samples, rounding: _Rounding) -> None:
        self._apply: Callable[..., Item] = arithmetic.apply
        self._select: Callable[..., Item] = arithmetic.select
        self._require: Callable[[Item], None] = arithmetic.require
        self._number: Callable[[float], Item] = lambda value: arithmetic.constant(value, _FLOAT64)
        self._arithmetic, self._rounding = arithmetic, rounding

    def inverse(self, a: Matrix) -> Matrix:
        return self.solve(a, [[self._number(row == column) for column in range(len(a))] for row in range(len(a))])

    def solve(self, a: Matrix, b: Matrix) -> Matrix:
        """BLAS substitutes within blocks of 4, 2 or 1 rows, and multiplies matrices between them."""
        side, is_vector = len(a), len(b[0]) == 1
        rows, _ = self._factorise([left + right for left, right in zip(a, b, strict=True)])
        blocks = [range(2), range(2, 3)] if side == 3 and not is_vector else [range(side)]

        def substitute(column: int, row: int, outside: range, inside: range) -> None:
            factors = [(rows[row][each], rows[each][column]) for each in outside]
            value = self._minus_sum(rows[row][column], factors, self._rounding.gemm)
            for each in inside:
                value = self._minus_product(value, rows[row][each], rows[each][column])
            rows[row][column] = value

        for column in range(side, len(rows[0])):
            for block in blocks:
                for row in block:
                    substitute(column, row, range(block.start), range(block.start, row))
            for block in reversed(blocks):
                for row in reversed(block):
                    substitute(column, row, range(block.stop, side), range(block.stop - 1, row, -1))
                    value, pivot = rows[row][column], rows[row][row]
                    rows[row][column] = self._apply("divide", value, pivot) if is_vector else self._scaled(value, pivot)
            self._require(self._apply("isfinite", rows[0][column], result=BOOL))  # All the others go into this one.
        return [row[side:] for row in rows]

    def determinant(self, a: Matrix) -> Matrix:
        """NumPy adds up the logarithms of the pivots, and takes the exponential."""
        rows, negations = self._factorise([list(row) for row in a])
        pivots = [rows[at][at] for at in range(len(a))]
        logarithms = [self._apply("libm_log", self._apply("absolute", pivot)) for pivot in pivots]
        size = self._apply("libm_exp", functools.reduce(functools.partial(self._apply, "add"), logarithms))
        negations += [self._apply("signbit", pivot, result=BOOL) for pivot in pivots]
        is_negative = functools.reduce(functools.partial(self._apply, "logical_xor"), negations)
        return [[self._select(is_negative, self._apply("negative", size), size)]]

    def cholesky(self, a: Matrix) -> Matrix:
        lower = [[self._number(0)] * len(a) for _ in a]
        for column, above in enumerate(lower):
            square = self._minus_sum(a[column][column], zip(above, above[:column], strict=False), self._rounding.dot)
            self._require_normal(square)
            above[column] = self._apply("sqrt", square)
            for row in range(column + 1, len(a)):
                factors = zip(lower[row], above[:column], strict=False)
                value = self._minus_sum(a[row][column], factors, self._rounding.gemv)
                lower[row][column] = self._scaled(value, above[column])
        return lower

    def _factorise(self, rows: Matrix) -> tuple[Matrix, list[Item]]:
        """L and U in place of the first columns, and the condition of each exchange of two rows."""
        side, exchanges = len(rows), []
        for column in range(side):
            for row in range(1, side):
                factors = [(rows[row][each], rows[each][column]) for each in range(min(row, column))]
                summing = self._rounding.dot if row < column else self._rounding.gemv
                rows[row][column] = self._minus_sum(rows[row][column], factors, summing)
            exchanges += self._pivot(rows, column)
            self._require_normal(self._apply("absolute", rows[column][column]))
            for row in range(column + 1, side):
                rows[row][column] = self._scaled(rows[row][column], rows[column][column])
        return rows, exchanges

    def _pivot(self, rows: Matrix, column: int) -> list[Item]:
        """Exchange the diagonal's row with the first that has the largest item at or under the diagonal."""
        top, chosen = rows[column], list[Item]()
        largest = self._apply("absolute", top[column])
        for row in rows[column + 1 :]:
            size = self._apply("absolute", row[column])
            is_larger = self._apply("greater", size, largest, result=BOOL)
            largest, stays = self._select(is_larger, size, largest), self._apply("logical_not", is_larger)
            chosen = [*[self._apply("logical_and", each, stays) for each in chosen], is_larger]
        for at, is_chosen in enumerate(chosen, column + 1):
            select = functools.partial(self._select, is_chosen)
            rows[column], rows[at] = list(map(select, rows[at], rows[column])), list(map(select, top, rows[at]))
        return chosen

    def _require_normal(self, pivot: Item) -> None:
        """It has to be positive, and so has its reciprocal. Any item that is not finite reaches some pivot."""
        for test, limit in (("greater", sys.float_info.min), ("less", 1 / sys.float_info.min)):
            self._require(self._apply(test, pivot, self._number(limit), result=BOOL))

    def _scaled(self, value: Item, pivot: Item) -> Item:
        return self._apply("multiply", value, self._apply("divide", self._number(1), pivot))

    def _minus_sum(self, value: Item, factors: Iterable[Sequence[Item]], summing: Summing) -> Item:
        if not (factors := list(factors)):
            return value
        return self._apply("subtract", value, summing.total(self._arithmetic, factors, _FLOAT64))

    def _minus_product(self, value: Item, left: Item, right: Item) -> Item:
        if self._rounding.is_axpy_fused:
            return self._apply("fma", self._apply("negative", left), right, value)
        return self._apply("subtract", value, self._apply("multiply", left, right))


_FORMULAS: dict[str, Callable[..., Matrix]] = {
    "inv": _Algebra.inverse,
    "solve": _Algebra.solve,
    "solve1": _Algebra.solve,
    "det": _Algebra.determinant,
    "cholesky_lo": _Algebra.cholesky,
}


class _Samples(product_order.OnArrays):
    """Also notes which samples a kernel would not fail on."""

    is_regular: Any = True

    def apply(self, opcode: str, *arguments: Item, result: DType | None = None) -> Item:
        if opcode.startswith("libm_"):
            function = getattr(math, opcode.removeprefix("libm_"))
            return np.array(list(map(function, np.where(self.is_regular, arguments[0], 1).tolist())))
        return super().apply(opcode, *arguments)

    def select(self, condition: Item, chosen: Item, other: Item) -> Item:
        return np.where(condition, chosen, other)

    def require(self, condition: Item) -> None:
        self.is_regular &= condition


@functools.cache
def _search(gufunc: np.ufunc, *shapes: tuple[int, ...]) -> _Rounding | None:
    noise = product_order.noise_source(np.dtype(np.int64))
    operands = [_samples(noise, (*shape, 1)[:2]) for shape in shapes]
    if gufunc.__name__ == "cholesky_lo":
        operands[0] += np.where(np.eye(shapes[0][0]), 8, -0.0)
    matrices = [list(map(list, each.transpose(1, 2, 0))) for each in operands]
    with np.errstate(all="ignore"):
        expected = gufunc(*[each.reshape(-1, *shape) for each, shape in zip(operands, shapes, strict=True)])
        for rounding in _CANDIDATES:
            rows = _FORMULAS[gufunc.__name__](_Algebra(samples := _Samples(), rounding), *matrices)
            found = np.stack(np.broadcast_arrays(*[item for row in rows for item in row]), 1)[samples.is_regular]
            if found.tobytes() == expected[samples.is_regular].tobytes():
                return rounding
    return None


def _samples(noise: Callable[..., Any], shape: tuple[int, ...]) -> Floats:
    """Matrices of any numbers, then with zeros and with pivots that tie, and then with products that underflow."""
    few = [np.array([0.0, -0.0, 1, -1, *others]) for others in ((3, 0.1), (1e-200, -1e-200))]
    picked = [each[noise(2 * _SAMPLES, *shape) % len(each)] for each in few]
    return np.concatenate([noise(_SAMPLES, *shape) / 2.0**62, *picked])
