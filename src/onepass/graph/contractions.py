"""Sums of products over a few items, as `einsum` and small matrix products make, written out as one formula.

The sum runs from left to right. So floats come here only under `exact=False`, or where NumPy is known to do the same.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from onepass.graph import product_order, rules
from onepass.graph.dataflow import MOST_LOADS
from onepass.graph.op import Pointwise, assigning, new_array, pointwise
from onepass.graph.product_order import LONGEST_SIDE, Summing
from onepass.graph.stacks import FEWEST_MATRICES
from onepass.ir.builder import Expression, Term
from onepass.ir.problem import DType, Refusal, Shape, View

Labels = tuple[str | int, ...]


class Subscripts(NamedTuple):
    """A label for each axis of each operand, and of the result. Those that the result lacks are summed over."""

    inputs: tuple[Labels, ...]
    result: Labels

    @property
    def labels(self) -> Labels:
        """The result's, and then the summed ones."""
        summed = {label for own in self.inputs for label in own}.difference(self.result)
        return (*self.result, *sorted(summed, key=str))

    def aligned(self, operands: Sequence[View]) -> list[View]:
        """Each operand with an axis for each of `labels`, of length 1 where it has none."""
        views = []
        for own, view in zip(self.inputs, operands, strict=True):
            extents = dict(zip(own, view.shape, strict=True))
            if any(extents[label] != extent for label, extent in zip(own, view.shape, strict=True)):
                raise Refusal("a diagonal's axes differ in length")
            steps = list(zip(own, view.strides, strict=True))
            shape = tuple([extents.get(label, 1) for label in self.labels])
            strides = tuple([sum([step for each, step in steps if each == label]) for label in self.labels])
            views.append(view._replace(shape=shape, strides=strides))
        return views


@functools.lru_cache(256)
def parse(text: str, *ranks: int) -> Subscripts:
    """`einsum`'s notation. The axes that an ellipsis stands for are labelled -1, -2 and so on, from the last."""
    given, arrow, result = text.replace(" ", "").partition("->")

    def labels(term: str, rank: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        if not set(before + after) <= set(string.ascii_letters):
            raise Refusal("the subscripts are irregular")
        return (*before, *range(len(before + after) - rank if ellipsis else 0, 0), *after)

    inputs = tuple(map(labels, given.split(","), ranks))
    if given.count(",") + 1 != len(ranks) or tuple(map(len, inputs)) != ranks:
        raise Refusal("the subscripts do not match the operands")
    found = [label for own in inputs for label in own]
    broadcast = {label for label in found if type(label) is int}
    if not arrow:
        result = "..." + "".join(sorted(label for label in found if type(label) is str and found.count(label) == 1))
    kept = labels(result, len(result.replace("...", "")) + len(broadcast))
    if len(set(kept)) < len(kept) or not broadcast <= set(kept) <= set(found):
        raise Refusal("the result's subscripts are irregular")
    return Subscripts(inputs, kept)


def common_dtype(operands: Sequence[View]) -> DType:
    dtype = np.result_type(*[each.dtype for each in operands])
    if not all(each.dtype.kind in "biuf" for each in operands) or not (dtype.kind in "iu" or dtype.char in "fd"):
        raise Refusal(f"no kernel has it for {dtype}")
    return dtype


def in_any_order(operands: Sequence[View], exact: bool) -> Summing:
    """Refuse unless the order is ours to choose. Integers wrap, so their sum is the same in any order."""
    if exact and common_dtype(operands).kind == "f":
        raise Refusal("a kernel would sum in another order, which needs exact=False")
    return Summing()


def result_order(kept: int, aligned: Sequence[View]) -> list[int]:
    """The axes, outermost first, of what `einsum` allocates."""
    shape = rules.broadcast(view.shape for view in aligned)
    return [axis for axis in rules.iterator_order(shape, aligned) if axis < kept]


def unrolled(
    name: str, compute: Callable[..., Any], aligned: Sequence[View], order: Sequence[int], summing: Summing
) -> Pointwise:
    """`order` has the result's axes, which come first in the operands. NumPy is given `compute` instead."""
    shape: Shape = rules.broadcast(view.shape for view in aligned)
    kept, count, dtype = len(order), len(aligned), common_dtype(aligned)
    if not 0 < math.prod(shape[kept:]) <= MOST_LOADS // count or not kept:
        raise Refusal("a kernel takes only short sums, with an array as the result")
    factors = []
    for index in itertools.product(*map(range, shape[kept:])):
        for view in aligned:
            offset = sum([at * stride for at, stride in zip(index, view.strides_in(shape)[kept:], strict=True)])
            factors.append(view.permuted(range(kept))._replace(offset=view.offset + offset))

    def formula(expression: Expression, *terms: Term) -> Term:
        converted = [expression.cast(term, dtype) for term in terms]
        products = [converted[first : first + count] for first in range(0, len(terms), count)]
        total: Term = summing.total(expression, products, dtype)
        return total

    result = new_array(dtype, shape[:kept], order)
    return pointwise(name, formula, factors, result, assigning(compute), cost=len(factors), signals=dtype.kind == "f")


# NumPy's spellings


def einsum(text: str, exact: bool, inputs: Sequence[View]) -> Pointwise:
    subscripts = parse(text, *[len(view.shape) for view in inputs])
    if len(inputs) == 1 and subscripts.labels == subscripts.result:
        raise Refusal("it returns a view")
    aligned, summing = subscripts.aligned(inputs), in_any_order(inputs, exact)
    order = result_order(len(subscripts.result), aligned)
    return unrolled("einsum", functools.partial(np.einsum, text), aligned, order, summing)


def products_of_einsum(text: str, inputs: Sequence[View]) -> tuple[str, int]:
    """For a long sum: the subscripts that give all its products, and how many of their first axes are not summed."""
    subscripts = parse(text, *[len(view.shape) for view in inputs])
    shape = rules.broadcast(view.shape for view in subscripts.aligned(inputs))
    if math.prod(shape) > max([view.size for view in inputs]):  # If no kernel ran, NumPy would have to store them.
        raise Refusal("it has more products than an operand has items")
    every = "".join([label if type(label) is str else "..." * (label == -1) for label in subscripts.labels])
    return f"{text.partition('->')[0]}->{every}", len(subscripts.result)


def matmul(exact: bool, a: View, b: View) -> Pointwise:
    rows, columns = "i" * (len(a.shape) > 1), "j" * (len(b.shape) > 1)
    subscripts = parse(f"...{rows}k,...k{columns}->...{rows}{columns}", len(a.shape), len(b.shape))
    aligned, kept = subscripts.aligned((a, b)), len(subscripts.result)
    outer = range(kept - len(rows + columns))
    stacks = [view.permuted(outer) for view in aligned]
    left, right = (view.permuted(range(len(view.shape))[-2:]) for view in (a, b))
    if left.shape[-1] != right.shape[0]:
        raise Refusal("the core dimensions differ")
    _check_against_blas(left, right, left.shape[-1], dtype := common_dtype((a, b)))
    if exact and dtype.kind == "f" and math.prod(rules.broadcast(each.shape for each in stacks)) >= FEWEST_MATRICES:
        summing = product_order.of_matmul(left, right)
    else:
        summing = in_any_order((a, b), exact)
    order = (*result_order(len(outer), stacks), *range(len(outer), kept))
    op = unrolled("matmul", np.matmul, aligned, order, summing)
    return dataclasses.replace(op, needs_alignment=exact)


def tensordot(compute: Callable[..., Any], axes: Sequence[Shape], exact: bool, a: View, b: View) -> Pointwise:
    """Sums over pairs of axes, one of each operand. The result has the other axes, in C order."""
    first, second = (normalize_axis_tuple(own, len(view.shape)) for own, view in zip(axes, (a, b), strict=True))
    if (summed := [a.shape[axis] for axis in first]) != [b.shape[axis] for axis in second]:
        raise Refusal("the summed axes differ in length")
    _check_against_blas(a, b, math.prod(summed), common_dtype((a, b)))
    shared, rank = dict(zip(second, first, strict=True)), len(a.shape)
    labels = tuple(range(rank)), tuple([shared.get(axis, rank + axis) for axis in range(len(b.shape))])
    subscripts = Subscripts(labels, tuple([label for own in labels for label in own if label not in first]))
    order = range(len(subscripts.result))
    return unrolled("dot", compute, subscripts.aligned((a, b)), order, in_any_order((a, b), exact))


def _check_against_blas(a: View, b: View, terms: int, dtype: DType) -> None:
    """BLAS keeps a block of the result in registers, which is quicker unless one of the matrices is tiny."""
    if dtype.kind == "f" and (terms > LONGEST_SIDE or min(a.size, b.size) > LONGEST_SIDE**2):
        raise Refusal("BLAS is given matrices of this size")
