"""The ops that write through arrays of indices: assignment, `ufunc.at`, `put_along_axis` and `bincount`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.graph import elementwise, indexing, rules
from onepass.graph.op import Bind, Operand, Routine, assigning, casts_signal, new_array
from onepass.graph.scatter import Combine, Subscript, scatter
from onepass.graph.sources import Source
from onepass.ir.builder import Expression, fill, number
from onepass.ir.opcodes import OPCODES
from onepass.ir.operators import Weak
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import NOWHERE, Refusal, Table, View

_BINS_FOR_A_LABEL = 64


def assignment(values: Operand, indices: Sequence[View], axis: int, out: View) -> Routine:
    """`out[..., *indices] = values`, where the indices start at `axis`."""
    picked = indexing.picked(out, indices, axis)
    values = values.typed(out.dtype) if isinstance(values, Weak) else values
    common = picked.shape[axis : len(picked.shape) - picked.inner]
    # NumPy goes through the indices in the order of memory, and that decides which of two stores to an item is last.
    if values.size > 1 and (len(indices) > 1 or len(common) > 1):
        along = values.strides_in(picked.shape)[axis:][: len(common)]
        order = rules.iterator_order(common, [*indices, View(0, values.dtype, common, along)])
        strides = zip(common, *[each.strides_in(common) for each in indices], strict=True)
        long_axes = [each for each in order if common[each] > 1]
        if long_axes != sorted(long_axes) or any(extent > 1 and max(steps) <= 0 for extent, *steps in strides):
            raise Refusal("the indices are not in C order")

    def bind(target: Any, items: Any, *places: Any) -> Any:
        return functools.partial(operator.setitem, target, (*[slice(None)] * axis, *places), items)

    return _update("cast", picked, values, indices, out, None, bind)


def at(ufunc: np.ufunc, values: Operand, indices: Sequence[View], axis: int, out: View) -> Routine:
    """`ufunc.at`."""
    if isinstance(values, Weak) and not _at_takes_numbers_as_weak():
        values = values.typed(np.dtype(values.kind))
    *reads, computed = ufunc.resolve_dtypes(
        (out.dtype, values.kind if isinstance(values, Weak) else values.dtype, None)
    )
    values = values.typed(reads[1]) if isinstance(values, Weak) else values
    is_lossless = np.can_cast(computed, out.dtype, "same_kind") or (computed.kind in "iu" and out.dtype.kind in "iu")
    opcode = elementwise.opcode_of(ufunc, reads, exact=True)
    if not opcode or {*reads} != {computed} or not is_lossless or computed.kind in "mM":
        raise Refusal(f"no kernel has {ufunc.__name__}.at for {out.dtype}")

    def bind(target: Any, items: Any, *places: Any) -> Any:
        key: Any = (*[slice(None)] * axis, *places)
        return functools.partial(ufunc.at, target, key, items)

    return _update("at", indexing.picked(out, indices, axis), values, indices, out, Combine(opcode, computed), bind)


@functools.cache
def _at_takes_numbers_as_weak() -> bool:
    """Older releases make a float64 of a Python float. Rounded to float32 first, this one gives a tie, and is lost."""
    np.add.at(total := np.ones(1, np.float32), [0], 2.0**-24 + 2.0**-50)
    return bool(total[0] == 1)


def put_along_axis(values: Operand, indices: View, axis: Any, out: View) -> Routine:
    axis = rules.axis_of(axis, len(out.shape))
    if indices.dtype.kind not in "iu" or len(indices.shape) != len(out.shape) or not out.size:
        raise Refusal("the indices are not integers or have another rank, or the array is empty")
    if indices.shape[axis] > 1 and indices.strides[axis] <= 0:
        raise Refusal("NumPy may go through the indices backward")
    start = out.splice(axis, 1, 1)
    picked = Subscript(
        rules.broadcast((start.shape, indices.shape)), start, (Table(out.shape[axis], out.strides[axis]),)
    )
    if len([each for each in picked.ordered if picked.shape[each] > 1]) > 1:
        raise Refusal("the array is broadcast")

    def bind(target: Any, items: Any, places: Any) -> Any:
        key = list(np.indices(target.shape, sparse=True))
        key[axis] = places
        return functools.partial(operator.setitem, target, tuple(key), items)

    values = values.typed(out.dtype) if isinstance(values, Weak) else values
    return _update("cast", picked, values, [indices], out, None, bind)


def _update(
    name: str, picked: Subscript, values: View, indices: Sequence[View], out: View, combine: Combine | None, bind: Bind
) -> Routine:
    if 0 in picked.shape or rules.broadcast((values.shape, picked.shape)) != picked.shape:
        raise Refusal("nothing is picked, or the values have another shape")
    rules.writable(out, out.shape, out.dtype)

    def lower(output: View, inputs: Sequence[Source], temporary: Temporary) -> Phases:
        start = picked.start._replace(buffer=output.buffer, offset=output.offset)
        return scatter(picked._replace(start=start), inputs[1:], inputs[0], combine, temporary)

    # Lowering it once refuses the items and casts that no kernel has.
    lower(out, [Source(each) for each in (values, *indices)], functools.partial(View.dense, NOWHERE))
    computed = combine.dtype if combine else out.dtype
    signals = casts_signal((values.dtype, computed), (computed, out.dtype))
    return Routine(
        name=name,
        inputs=(values, *indices),
        result=out,
        bind=bind,
        signals=signals or bool(combine and number(computed).kind in OPCODES[combine.opcode].signals),
        checks=indexing.checks(indices, [each.extent for each in picked.tables]),
        updates=True,
        lower=lower,
        inlined=range(1 + len(indices)),
    )


def bincount(length: int, labels: View, weights: View | None) -> Routine:
    """For labels that are all under `length`."""
    result = new_array(np.dtype(np.float64 if weights else np.intp), (length,))
    if length > _BINS_FOR_A_LABEL * labels.size:
        raise Refusal("most bins stay empty, and NumPy does not touch their pages")
    if weights and (weights.shape != labels.shape or weights.dtype.kind not in "biuf" or weights.dtype.char == "g"):
        raise Refusal("the weights have another shape, or are not real")

    def one(expression: Expression) -> Any:
        return expression.constant(1, result.dtype)

    def lower(output: View, inputs: Sequence[Source], temporary: Temporary) -> Phases:
        picked = Subscript(labels.shape, output.splice(0, 1, 1), (Table(length, output.strides[0]),), mode="strict")
        amounts = inputs[1] if weights else Source(View(NOWHERE, result.dtype, (), ()), one)
        return [(fill(output, 0),), *scatter(picked, inputs[:1], amounts, Combine("add", result.dtype), temporary)]

    inputs = (labels, weights) if weights else (labels,)
    bind = assigning(functools.partial(np.bincount, minlength=length))
    return Routine(
        name="bincount", inputs=inputs, result=result, bind=bind, may_fail=True, lower=lower, inlined=range(len(inputs))
    )
