"""Generalised ufuncs over a long stack of small matrices: NumPy's own loop, cut between the matrices.

Each matrix meets the routine that NumPy would choose for it, with the same strides, so the bits are NumPy's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass.graph import rules, ufunc_loops
from onepass.graph.op import Routine, assigning, new_array
from onepass.ir.passes import LoopCall, Phases, Temporary
from onepass.ir.problem import DType, Refusal, Shape, View

FEWEST_MATRICES = 32
_MOST_ITEMS = 1024
"""In a matrix. BLAS shares larger ones among threads of its own."""
_SIDE_FOR_TWO_THREADS = {"inv": 8, "solve": 8, "solve1": 12, "det": 12, "cholesky_lo": 16, "matmul": 16, "vecmat": 16}
"""OpenBLAS takes one lock of the whole process for each matrix. With smaller ones, two threads are slower than one.

The benchmark of stacks sets these. A product with a vector takes no lock, unless that is a complex one on the left.
"""
_COST = 32


class Core(NamedTuple):
    """An operand's core dimensions, by their names in the signature."""

    names: tuple[str, ...]
    present: tuple[str, ...]
    """Those that it has an axis for. A vector that is given to `matmul` lacks one."""

    def stack(self, view: View) -> View:
        """The first item of each matrix."""
        return view.permuted(range(len(view.shape) - len(self.present)))

    def matrix(self, view: View) -> View:
        return view.permuted(range(len(view.shape) - len(self.present), len(view.shape)))

    def strides(self, view: View) -> list[int]:
        """As NumPy gives them to the loop: 0 for a dimension that is absent or of length 1."""
        matrix = self.matrix(view)
        strides = iter(matrix.strides_in(matrix.shape))
        return [next(strides) if name in self.present else 0 for name in self.names]

    def items(self, view: View) -> list[list[View]]:
        """Each item of every matrix, by row and column. A vector is one column."""
        matrix, first = self.matrix(view), self.stack(view)
        (rows, columns), (down, across) = (*matrix.shape, 1, 1)[:2], (*matrix.strides, 0, 0)[:2]
        starts = [view.offset + row * down for row in range(rows)]
        return [[first._replace(offset=start + column * across) for column in range(columns)] for start in starts]


class Stack(NamedTuple):
    """A call of a generalised ufunc, resolved as NumPy resolves it."""

    inputs: tuple[View, ...]
    cores: list[Core]
    """For each input, and then for the result. So are the `dtypes`."""
    dtypes: tuple[DType, ...]
    extents: dict[str, int]
    outer: Shape
    order: Sequence[int]
    """The `outer` axes, outermost first."""

    @classmethod
    def of(cls, ufunc: np.ufunc, inputs: Sequence[View]) -> Stack:
        if ufunc.nout != 1:
            raise Refusal("no kernel has several results")
        cores = _cores(ufunc, inputs)
        stacks = list(map(Core.stack, cores, inputs))
        outer = rules.broadcast(view.shape for view in stacks)
        if math.prod(outer) < FEWEST_MATRICES:
            raise Refusal("no kernel has it, but for a long stack of small matrices")
        dtypes = ufunc.resolve_dtypes((*[view.dtype for view in inputs], None))
        if any(view.dtype != dtype for view, dtype in zip(inputs, dtypes, strict=False)):
            raise Refusal("NumPy would convert an operand")
        ufunc_loops.required(ufunc, dtypes)
        return cls(tuple(inputs), cores, dtypes, _extents(cores, inputs), outer, rules.iterator_order(outer, stacks))

    def routine(self, compute: Callable[..., Any], lower: Callable[..., Phases], **traits: Any) -> Routine:
        shape = (*self.outer, *[self.extents[name] for name in self.cores[-1].present])
        return Routine(
            name=compute.__name__,
            inputs=self.inputs,
            result=new_array(self.dtypes[-1], shape, (*self.order, *range(len(self.outer), len(shape)))),
            bind=assigning(compute),
            cost=_COST,
            needs_alignment=True,
            lower=lower,
            **traits,
        )


def generalised(
    ufunc: np.ufunc, inputs: Sequence[View], compute: Callable[..., Any], fails_if_invalid: bool = False
) -> Routine:
    """`compute` is the call that NumPy is given instead. If it `fails_if_invalid`, it reports no other error."""
    _, cores, dtypes, extents, outer, order = stack = Stack.of(ufunc, inputs)
    most_threads = _most_threads(ufunc, list(extents.values()), dtypes[0])

    def lower(output: View, sources: Sequence[View], temporary: Temporary) -> Phases:
        operands = list(zip(cores, (*sources, output), strict=True))
        firsts = [core.stack(view).broadcast(outer).permuted(order) for core, view in operands]
        loop, shape, accesses, *_ = ufunc_loops.call(ufunc_loops.required(ufunc, dtypes), firsts)
        sizes = [core.matrix(view).bounds[1] - view.offset for core, view in operands]
        accesses = tuple([access._replace(size=size) for access, size in zip(accesses, sizes, strict=True)])
        strides = tuple([stride for core, view in operands for stride in core.strides(view)])
        return [(LoopCall(loop, shape, accesses, tuple(extents.values()), strides, fails_if_invalid, most_threads),)]

    return stack.routine(compute, lower, signals=not fails_if_invalid, may_fail=fails_if_invalid)


def _cores(ufunc: np.ufunc, inputs: Sequence[View]) -> list[Core]:
    """For each input, and then for the result."""
    names = [tuple(re.findall(r"\w+\??", each)) for each in re.findall(r"\((.*?)\)", ufunc.signature or "")]
    lacking = [own for own, view in zip(names, inputs, strict=False) if len(view.shape) < len(own)]
    absent = {name for own in lacking for name in own if name.endswith("?")}
    cores = [Core(own, tuple([name for name in own if name not in absent])) for own in names]
    if any(len(view.shape) < len(core.present) for core, view in zip(cores, inputs, strict=False)):
        raise Refusal("an operand has too few axes")
    return cores


def _extents(cores: Sequence[Core], inputs: Sequence[View]) -> dict[str, int]:
    """The length of each core dimension, in the order of the signature."""
    given: dict[str, int] = {}
    for core, view in zip(cores, inputs, strict=False):
        if min(core.strides(view)) < 0:
            raise Refusal("a matrix has a reversed axis")
        for name, extent in zip(core.present, core.matrix(view).shape, strict=True):
            if given.setdefault(name, extent) != extent:
                raise Refusal("the core dimensions differ")
    if not all(0 < math.prod([given[name] for name in core.present]) <= _MOST_ITEMS for core in cores):
        raise Refusal("BLAS is given matrices of this size")
    return {name: given.get(name, 1) for core in cores for name in core.names}


def _most_threads(ufunc: np.ufunc, extents: Sequence[int], dtype: DType) -> int | None:
    """A matrix takes time about in proportion to its items, and so many more threads can share the lock."""
    name, is_product = ufunc.__name__, ufunc.__name__ in ("matmul", "vecmat")
    if name not in _SIDE_FOR_TWO_THREADS or dtype.char not in "fdFD":
        return None
    if (name == "matmul" and 1 in extents) or (name == "vecmat" and dtype.kind != "c"):
        return None
    items = math.prod(extents) ** (2 / 3) if is_product else extents[0] * (extents[0] + extents[-1]) / 2
    if (threads := int(2 * round(items) / _SIDE_FOR_TWO_THREADS[name] ** 2)) < 2:
        raise Refusal("threads would wait for one another in BLAS, with matrices so small")
    return threads
