"""The ops that a mask steers: predicated arithmetic, masked stores, and moves to and from packed arrays."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.graph import compress, elementwise, rules
from onepass.graph.compress import MaskChunking
from onepass.graph.op import Bind, Op, Operand, Pointwise, Routine, assigning, casts_signal, new_array
from onepass.graph.sources import Source
from onepass.ir.builder import BOOL, Expression, Term, copy, opaque
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import DType, Refusal, Shape, View


def _check_mask(mask: View, shape: Shape) -> None:
    if mask.dtype != BOOL or rules.broadcast((mask.shape, shape)) != shape:
        raise Refusal("the mask is not boolean, or has another shape")


def predicated(op: Op, mask: View, binder: Callable[[Bind], Bind]) -> Pointwise:
    """`op` with a mask as its last input. Where that is false it reports no error, and its result is of no use."""
    if not isinstance(op, Pointwise) or op.addressed or op.updates:
        raise Refusal(f"no kernel takes a mask for {op.name}")
    _check_mask(mask, op.result.shape)

    def formula(expression: Expression, *terms: Term) -> Term | None:
        with expression.predicated(terms[-1]):
            value = op.formula(expression, *terms[:-1])
            return value and expression.cast(value, op.item)

    inputs, strides = (*op.inputs, mask), (*op.input_strides, mask.strides_in(op.result.shape))
    return dataclasses.replace(op, inputs=inputs, input_strides=strides, formula=formula, bind=binder(op.bind))


def where_keyword(bind: Bind) -> Bind:
    """A predicated ufunc in NumPy. The target is cleared first, since NumPy may cast what it holds."""

    def masked(target: Any, *values: Any) -> Any:
        target[...] = 0
        call: Callable[..., object] = bind(target, *values[:-1])
        return functools.partial(call, where=values[-1])

    return masked


def storing_on_error(op: Op) -> Op:
    """`op` with two more operands, which no kernel reads: the mask and the target of a store that follows it.

    A ufunc with `where` writes its `out` before it raises a floating-point error, so then the store cannot wait.
    """

    def store(result: Any, *operands: Any) -> None:
        np.copyto(operands[-1], result, where=operands[-2])

    return dataclasses.replace(op, bind=lambda *values: op.bind(*values[:-2]), on_error=store)


def on_chosen(bind: Bind) -> Bind:
    """Make NumPy run an op on just the elements that its mask chooses. Its arrays must all have one shape."""

    def masked(target: Any, *values: Any) -> Any:
        mask = np.broadcast_to(values[-1], target.shape)
        part = target[mask]
        bind(part, *[each[mask] if np.ndim(each) else each for each in values[:-1]])()
        return functools.partial(operator.setitem, target, mask, part)

    return masked


def assignment(source: Operand, mask: View, out: View, casting: str) -> Pointwise:
    """`np.copyto(out, source, where=mask)`."""
    op = predicated(elementwise.assignment(source, out, casting), mask, lambda _: _copying)

    def formula(expression: Expression, old: Term, value: Term, chosen: Term) -> Term:
        new = op.formula(expression, value, chosen)
        assert new
        return expression.select(chosen, new, old)

    inputs, strides = (out, *op.inputs), (out.strides_in(out.shape), *op.input_strides)
    moved = range(2 * bool(op.moved))
    as_select = dataclasses.replace(op, inputs=inputs, input_strides=strides, formula=formula, moved=moved)
    return dataclasses.replace(op, updates=True, skips=True, as_select=as_select)


def _copying(target: Any, value: Any, mask: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return functools.partial(operator.setitem, target, np.broadcast_to(mask, target.shape), value)
    return functools.partial(np.copyto, target, value, "unsafe", mask.copy())


def offsets(chunking: MaskChunking, mask: View, repeats: bool) -> Routine:
    """Where each chunk's chosen elements start in a packed array, and last of all how long that is."""
    if mask.dtype.kind not in "biuf" or mask.dtype.char == "g" or (repeats and not np.can_cast(mask.dtype, np.intp)):
        raise Refusal(f"no kernel counts by {mask.dtype}")

    def compute(times: Any) -> Any:
        if repeats:
            np.empty((times.size, 0)).repeat(times, 0)  # Raises for a negative count.
        rows = (times if repeats else times != 0).reshape(math.prod(chunking.shape[: chunking.axis]), -1)
        starts = np.arange(0, rows.shape[1], chunking.length * math.prod(chunking.shape[chunking.axis + 1 :]))
        return np.append(0, np.add.reduceat(rows, starts, 1, np.int64).cumsum())

    return Routine(
        name="count",
        inputs=(mask,),
        result=chunking.offsets,
        bind=assigning(compute),
        may_fail=repeats,
        lower=lambda output, inputs, temporary: compress.count(chunking, inputs[0], output, temporary, repeats),
        inlined=range(1),
    )


def _filling(compute: Callable[..., Any]) -> Bind:
    """For an op whose target may claim more rows than it has. The last operand is the offsets."""
    return lambda target, *operands: functools.partial(
        operator.setitem, target, slice(operands[-1][-1]), compute(*operands[:-1])
    )


def pack(length: int, chunking: MaskChunking, values: View, mask: View, starts: View, repeats: bool) -> Routine:
    """`values[mask]`, or `np.repeat`."""
    result = new_array(values.dtype, (length, *values.shape[len(mask.shape) :]))
    copy(values, values)  # Refuses items that no kernel moves.

    def lower(output: View, inputs: Sequence[Any], temporary: Temporary) -> Phases:
        return compress.compress(chunking, Source(inputs[1]), inputs[0], inputs[2], output, temporary, repeats)

    return Routine(
        name="repeat" if repeats else "compress",
        inputs=(values, mask, starts),
        result=result,
        bind=_filling(np.repeat if repeats else operator.getitem),
        has_dynamic_length=True,
        skips=True,
        lower=lower,
        inlined=range(1),
    )


def is_one_word(dtype: DType) -> bool:
    return Expression((), opaque(View(0, dtype, (), ())).dtype).words == 1


def nonzero(length: int, chunking: MaskChunking, mask: View, starts: View) -> Routine:
    """`np.argwhere`, in C order."""
    return Routine(
        name="nonzero",
        inputs=(mask, starts),
        result=new_array(np.dtype(np.intp), (length, len(mask.shape))),
        bind=_filling(np.argwhere),
        has_dynamic_length=True,
        lower=lambda output, inputs, temporary: compress.nonzero(
            chunking, Source(inputs[0]), inputs[1], output, temporary
        ),
    )


def unpack(chunking: MaskChunking, values: View, mask: View, starts: View, out: View) -> Routine:
    """`out[mask] = values`, which has an item or a row for each chosen element."""
    row = out.shape[len(mask.shape) :]
    if rules.broadcast((values.shape[1:], row)) != row:
        raise Refusal("the values' rows have another shape")
    rules.writable(out, out.shape, out.dtype)
    copy(values, values._replace(dtype=out.dtype))  # Refuses what no kernel casts.

    def lower(output: View, inputs: Sequence[Any], temporary: Temporary) -> Phases:
        return compress.expand(chunking, Source(inputs[1]), inputs[0], inputs[2], output, temporary)

    return Routine(
        name="cast" if values.dtype != out.dtype else "expand",
        inputs=(values, mask, starts),
        result=out,
        bind=lambda target, items, chosen, _: functools.partial(operator.setitem, target, chosen, items),
        signals=casts_signal((values.dtype, out.dtype)),
        updates=True,
        lower=lower,
        inlined=range(1),
    )
