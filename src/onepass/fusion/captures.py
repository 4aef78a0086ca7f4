"""Records NumPy's calls, and onepass's own. A capture takes the trace, the site, and then the call's arguments.

It is given only values, arrays and containers of them. One that refuses leaves the call to NumPy, which then raises
its own error if the arguments are wrong.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.fusion.headers import ARRAY_TYPES, Array, layout_of
from onepass.fusion.inert import INTEGERS, LARGEST_CONSTANT, NUMBERS, NUMPY_NUMBERS, PYTHON_NUMBERS, Kind, is_value
from onepass.fusion.recorder import Call
from onepass.fusion.sites import Site
from onepass.fusion.trace import Trace
from onepass.graph import elementwise, indexing, masking, movement, rules, ufunc_loops
from onepass.graph.op import Op, Operand, Pointwise, new_array
from onepass.ir.problem import DType, Refusal, Shape, View
from onepass.ops import arithmetic, gathering, joining, selection

Capture = Callable[..., Any]

CAPTURES: dict[Any, Capture] = {}
"""By the function, or the unbound method, that each one stands for."""

_OPERANDS = NUMBERS | ARRAY_TYPES
_MOST_PIECES = 16
"""A join of no more is recorded as a store for each piece, so that it can be inlined."""
MOST_CHOICES = 24
_HIGHEST_MULTIPLIED_POWER = 16
_FRESH_PAGES_FROM = 32 << 20
"""So large an array of zeros is left to NumPy, whose pages are not touched until they are used."""
_SQUARES_BY_MULTIPLYING = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def captures(*functions: Any) -> Callable[[Capture], Capture]:
    def register(capture: Capture) -> Capture:
        CAPTURES.update(dict.fromkeys(functions, capture))
        return capture

    return register


# Arguments


def operand(trace: Trace, site: Site, thing: Any) -> Any:
    """An array or a scalar."""
    if (kind := type(thing)) in _OPERANDS:
        return thing
    if kind is bool:
        return np.bool(thing)
    if kind in (list, tuple, range) and is_value(thing):
        return trace.run(Call(site, np.array, (thing,), {}, [], Kind.COMPUTES))
    raise Refusal(f"no kernel takes a {kind.__name__}")


def array(thing: Any) -> Array:
    if type(thing) not in ARRAY_TYPES:
        raise Refusal(f"no kernel takes a {type(thing).__name__} in place of an array")
    return thing  # type: ignore[no-any-return]


def views(operands: Sequence[Operand]) -> list[View]:
    return list(map(rules.array, operands))


def integer(thing: Any) -> int:
    if type(thing) not in INTEGERS:
        raise Refusal(f"no kernel takes a {type(thing).__name__} in place of an integer")
    return int(thing)


def integers(thing: Any) -> Shape:
    return tuple(map(integer, thing if type(thing) in (tuple, list) else (thing,)))


def dtype_of(thing: Any) -> tuple[DType, type]:
    """With its scalar type, which tells apart the dtypes that compare equal."""
    if (dtype := np.dtype(thing)).metadata is not None or dtype.names or dtype.subdtype or dtype.kind in "OSUT":
        raise Refusal(f"no fused kernel makes {dtype}")
    return dtype, dtype.type


def output(out: Any) -> Array | None:
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    return None if out is None else array(out)


def _like(trace: Trace, site: Site, result: Array, prototype: Array) -> Any:
    """A copy of a mapped array keeps its class."""
    return result if type(prototype) is np.ndarray else trace.view(site, np.ndarray.view, result, np.memmap)


def _with_axes(op: Op, out: View | None) -> Op:
    if not (op.result.shape or out):
        raise Refusal("the result is a scalar")
    return op


# Ufuncs


def _ufunc(function: np.ufunc, dtype: Any, casting: str, exact: bool, buffer_size: int, operands: Any, out: Any) -> Op:
    options = {"dtype": dtype and dtype[0], "casting": casting, "exact": exact, "buffer_size": buffer_size}
    return _with_axes(elementwise.ufunc(function, operands, out, **options), out)


def ufunc(
    trace: Trace,
    site: Site,
    function: np.ufunc,
    operands: Sequence[Any],
    out: Any,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if not _OPERANDS.issuperset(map(type, operands)):
        operands = [operand(trace, site, each) for each in operands]
    if (
        function is np.power
        and dtype is None
        and type(operands[0]) in ARRAY_TYPES
        and type(operands[1]) in (int, float)
    ):
        if (result := _multiplied_power(trace, site, operands[0], operands[1], out, casting)) is not None:
            return result
    parameters = (function, dtype, casting, trace.exact, trace.modes.buffer_size)
    return trace.record(site, _ufunc, parameters, operands, out)


def _multiplied_power(trace: Trace, site: Site, base: Array, exponent: float, out: Any, casting: str) -> Any:
    trace.pin(exponent)
    is_same_dtype = base.dtype.kind == "f" or (base.dtype.kind in "iu" and type(exponent) is int)
    most = 2 if trace.exact and base.dtype.kind == "f" else _HIGHEST_MULTIPLIED_POWER
    if not (is_same_dtype and 2 <= exponent <= most and exponent % 1 == 0 and _SQUARES_BY_MULTIPLYING):
        return None
    steps: list[np.ufunc] = []
    for digit in f"{int(exponent):b}"[1:]:
        steps += (np.square, np.multiply) if digit == "1" else (np.square,)
    power = base
    for count, step in enumerate(steps, 1):
        power = ufunc(trace, site, step, (power, base)[: step.nin], out if count == len(steps) else None, None, casting)
    return power


def ufunc_call(
    trace: Trace, site: Site, function: np.ufunc, /, *arguments: Any, out: Any = None, where: Any = True, **options: Any
) -> Any:
    if options.pop("order", "K") != "K" or type(options.pop("subok", True)) is not bool:
        raise Refusal("no kernel takes these keywords")
    if len(arguments) == function.nin + 1 and out is None:
        *arguments, out = arguments  # type: ignore[assignment]
    if len(arguments) != function.nin or ARRAY_TYPES.isdisjoint(
        map(type, (*arguments, output(out) if out is not ... else None))
    ):
        raise Refusal("it has no array to work on")
    if not ufunc_loops.errors_are_silent(function):
        raise Refusal("its library is set to report errors")
    if trace.recorder and ufunc_loops.is_special(function):
        trace.recorder.note_condition(ufunc_loops.errors_are_silent, function)
    if options.get("dtype") is not None:
        options["dtype"] = dtype_of(options["dtype"])
    operands = [operand(trace, site, each) for each in arguments]
    if where is not True and not (where is np._NoValue and out is not None):  # `nanvar` passes that for true.
        return _ufunc_where(trace, site, function, operands, array(output(out)), array(where), **options)
    return ufunc(trace, site, function, operands, None if out is ... else output(out), **options)


def _predicated_ufunc(parameters: tuple[Any, ...], operands: Any, out: View) -> Op:
    return masking.predicated(_ufunc(*parameters, operands[:-1], out), operands[-1], masking.where_keyword)  # type: ignore[call-arg]


def _ufunc_where(
    trace: Trace,
    site: Site,
    function: np.ufunc,
    operands: Sequence[Any],
    out: Array,
    mask: Array,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    parameters = (function, dtype, casting, trace.exact, trace.modes.buffer_size)
    check_apart(out, mask)
    found = trace.resolve(_ufunc, parameters, operands, out)
    trace.resolve(_masked_assignment, ("no", False), (out, mask), out)
    values = _empty_like(trace, site, out, subok=False)
    if isinstance(found.op, Pointwise):
        trace.record(site, _predicated_ufunc, (parameters,), (*operands, mask), values)
    else:  # NumPy's own loop runs on every element, so those that are left out become NaN, which raises nothing.
        if (
            not all(view.dtype == out.dtype and view.shape in ((), out.shape) for view in found.op.inputs)
            or out.dtype.kind != "f"
        ):
            raise Refusal("no kernel takes where for these operands")
        quiet = [_where_into(trace, site, mask, each, np.nan) if np.ndim(each) else each for each in operands]
        trace.record(site, _ufunc, parameters, quiet, values)
    assign_where(trace, site, out, values, mask, "no")
    return out


@captures(np.ufunc.outer)
def _outer(trace: Trace, site: Site, function: np.ufunc, a: Any, b: Any, /) -> Any:
    if function.nin != 2 or not (array(a).ndim and array(b).ndim):
        raise Refusal("it has no two arrays to work on")
    return ufunc_call(trace, site, function, trace.view(site, operator.getitem, a, (..., *[None] * b.ndim)), b)


for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum"):
    CAPTURES[getattr(arithmetic, _name)] = functools.partial(
        lambda function, trace, site, *arguments, **keywords: ufunc_call(trace, site, function, *arguments, **keywords),
        getattr(np, _name),
    )


@captures(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(trace: Trace, site: Site, a: Any) -> Any:
    if a.dtype.kind in "biuf":
        return a
    return ufunc(trace, site, np.conjugate, (a,), None)


# Choices


def _choice(operands: Any, out: View | None) -> Op:
    condition, x, y = operands
    return elementwise.where(condition, x, y, out)


@captures(np.where)
def _where(trace: Trace, site: Site, condition: Any, /, *choices: Any) -> Any:
    return (
        _where_into(trace, site, condition, *choices)
        if choices
        else CAPTURES[np.ndarray.nonzero](trace, site, condition)
    )


@captures(selection.where)
def _where_into(trace: Trace, site: Site, condition: Any, x: Any, y: Any, /, *, out: Any = None) -> Any:
    operands = [operand(trace, site, each) for each in (condition, x, y)]
    return trace.record(site, _choice, (), operands, None if out is None else array(out))


def _first_choice(operands: Any, out: None) -> Op:
    return elementwise.select(operands)


@captures(np.select)
def _select(trace: Trace, site: Site, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not {type(condlist), type(choicelist)} <= {list, tuple} or not 0 < len(condlist) <= MOST_CHOICES:
        raise Refusal(f"a kernel takes lists of up to {MOST_CHOICES} choices")
    things = [*(each for pair in zip(condlist, choicelist, strict=True) for each in pair), default]
    return trace.record(site, _first_choice, (), [operand(trace, site, each) for each in things])


# Stores, copies and new arrays


def _assignment(casting: str, operands: Any, out: View) -> Op:
    return elementwise.assignment(operands[0], out, casting)


def assign(trace: Trace, site: Site, target: Array, value: Any, casting: str) -> None:
    trace.record(site, _assignment, (casting,), (stored(trace, site, target, value, casting),), target)


def stored(trace: Trace, site: Site, target: Array, value: Any, casting: str) -> Any:
    """The operand for a value that is assigned to items of `target`."""
    value, kind = operand(trace, site, value) if type(value) not in (list, tuple) else array(value), target.dtype.kind
    if type(value) in INTEGERS and type(value) is not int and kind == "f" and casting == "unsafe":
        trace.pin(value)
        value = int(value)
    if type(value) in PYTHON_NUMBERS:
        is_plain = kind in {int: "iufc", float: "fc", complex: "c"}[type(value)] and casting in ("unsafe", "same_kind")
        is_plain |= type(value) is int and kind == "b" and casting == "unsafe"
    elif type(value) in ARRAY_TYPES:
        # Along one axis NumPy copies in place, in whichever direction it takes to be safe.
        is_plain = target.ndim != 1 or value.strides == target.strides or not np.may_share_memory(target, value)
    else:
        is_plain = type(value) in NUMPY_NUMBERS and (
            np.can_cast(value.dtype, target.dtype) or value.dtype.kind == kind == "f"
        )
    if not is_plain:
        raise Refusal("NumPy has rules of its own for this value")
    return value


def check_apart(target: Array, *operands: Any) -> None:
    """Through a mask or indices, NumPy may read an operand while it is already writing the target."""
    if any(type(each) in ARRAY_TYPES and np.may_share_memory(target, each) for each in operands):
        raise Refusal("an operand overlaps the array that is written")


def _masked_assignment(casting: str, is_private: bool, operands: Any, out: View) -> Op:
    return masking.assignment(operands[0], rules.array(operands[1]), out, casting, is_private)


def assign_where(trace: Trace, site: Site, target: Array, value: Any, mask: Any, casting: str) -> None:
    check_apart(target, value, mask)
    is_private = trace.is_new(target)
    operands = (stored(trace, site, target, value, casting), array(mask), *[target] * is_private)
    trace.record(site, _masked_assignment, (casting, is_private), operands, target)


@captures(np.copyto)
def _copyto(trace: Trace, site: Site, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if where is True:
        assign(trace, site, array(dst), src, casting)
    else:
        assign_where(trace, site, array(dst), src, where, casting)


@captures(np.ndarray.fill)
def _fill(trace: Trace, site: Site, a: Any, value: Any) -> None:
    if type(value) not in NUMBERS:
        raise Refusal("the value is not a number")
    assign(trace, site, a, value, "unsafe")


def _converted(dtype: DType, scalar_type: type, order: str, operands: Any, out: None) -> Op:
    return elementwise.converted(operands[0], dtype, order)


ELEMENTWISE = (_ufunc, _choice, _first_choice, _converted)
"""The rules whose result has an element for each element of their operands."""


def _convert(trace: Trace, site: Site, a: Any, dtype: Any, order: Any, copy: Any, subok: Any) -> Any:
    """`copy` is as `np.array` takes it."""
    dtype, order = array(a).dtype if dtype is None else np.dtype(dtype), order or "K"
    flags = a.flags
    is_in_order = {"K": True, "C": flags.c_contiguous, "F": flags.f_contiguous, "A": flags.forc}.get(order)
    if copy is not True and dtype == array(a).dtype and is_in_order is not False:
        if dtype is not a.dtype or not is_in_order or copy not in (None, False):
            raise Refusal("NumPy decides whether to copy")
        return a if subok or type(a) is np.ndarray else trace.view(site, np.asarray, a)
    if copy is False or (copy is None and order == "A"):
        raise Refusal("NumPy decides whether to copy")
    result = trace.record(site, _converted, (*dtype_of(dtype), order), (a,))
    return _like(trace, site, result, a) if subok else result


@captures(np.ndarray.astype)
def _astype(
    trace: Trace,
    site: Site,
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if type(copy) is not bool or not np.can_cast(a.dtype, np.dtype(dtype), casting):
        raise Refusal("the cast is not allowed")
    return _convert(trace, site, a, np.dtype(dtype), order, copy or None, subok)


@captures(np.ndarray.copy)
def _copy(trace: Trace, site: Site, a: Any, order: str = "C") -> Any:
    return _convert(trace, site, a, None, order or "C", True, True)


@captures(np.array)
def _array(
    trace: Trace,
    site: Site,
    a: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Any:
    if array(a).ndim < integer(ndmin):
        raise Refusal("no kernel takes ndmin")
    return _convert(trace, site, a, dtype, order, copy, subok)


def _as_array(subok: bool) -> Capture:
    def capture(trace: Trace, site: Site, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
        return _convert(trace, site, array(a), dtype, order, copy, subok)

    return capture


def _in_order(order: str) -> Capture:
    return lambda trace, site, a, dtype=None: _array(trace, site, a, dtype, copy=None, order=order, ndmin=1)


CAPTURES[np.asarray], CAPTURES[np.asanyarray] = _as_array(subok=False), _as_array(subok=True)
CAPTURES[np.ascontiguousarray] = CAPTURES[joining.ascontiguousarray] = _in_order("C")
CAPTURES[np.asfortranarray] = _in_order("F")


def _allocate(trace: Trace, dtype: Any, shape: Shape, order: Sequence[int]) -> Array:
    view = new_array(dtype_of(dtype)[0], shape, order)
    if min(shape, default=0) < 0 or view.size <= LARGEST_CONSTANT or not view.dtype.itemsize:
        raise Refusal("")
    return trace.allocate(layout_of(view))


@captures(np.ndarray)
def _ndarray(trace: Trace, site: Site, shape: Any, dtype: Any = float) -> Any:
    return _empty(trace, site, shape, dtype)


@captures(np.empty)
def _empty(trace: Trace, site: Site, shape: Any, dtype: Any = float, order: Any = "C", *, device: Any = None) -> Any:
    if order not in ("C", "F") or device is not None:
        raise Refusal("no kernel takes these keywords")
    rank = len(shape := integers(shape))
    return _allocate(trace, dtype, shape, range(rank) if order == "C" else rules.fortran(rank))


@captures(np.empty_like)
def _empty_like(
    trace: Trace,
    site: Site,
    prototype: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    like, shape = layout_of(array(prototype)).view(), prototype.shape if shape is None else integers(shape)
    if device is not None or len(shape) != prototype.ndim or not like.size:
        raise Refusal("no kernel takes these keywords")
    result = _allocate(trace, like.dtype if dtype is None else dtype, shape, rules.like_order(like, order))
    return _like(trace, site, result, prototype) if subok else result


@captures(np.zeros)
def _zeros(trace: Trace, site: Site, shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    dtype = dtype_of(dtype)[0]
    if dtype.kind not in "biufc" or new_array(dtype, integers(shape)).size * dtype.itemsize >= _FRESH_PAGES_FROM:
        raise Refusal("fresh pages hold zeros already")
    assign(trace, site, result := _empty(trace, site, shape, dtype, order), 0, "unsafe")
    return result


def _counting(start: int, step: int, length: int, dtype: DType, scalar_type: type, operands: Any, out: None) -> Op:
    return movement.arange(start, step, length, dtype)


@captures(np.arange)
def _arange(trace: Trace, site: Site, /, *bounds: Any, dtype: Any = np.int64) -> Any:
    if any(type(each) is not int for each in bounds):
        raise Refusal("a kernel counts only in Python's integers")
    numbers = range(*bounds)
    return trace.record(site, _counting, (numbers.start, numbers.step, len(numbers), *dtype_of(dtype or np.int64)), ())


def _reordered(trace: Trace, site: Site, a: Array, shape: Shape) -> Array:
    """A copy in C order, with another shape."""
    if type(a) is not np.ndarray:
        raise Refusal("NumPy decides the class of the copy")
    result = _allocate(trace, a.dtype, shape, range(len(shape)))
    assign(trace, site, trace.view(site, np.ndarray.reshape, result, a.shape), a, "no")
    return result


@captures(np.ndarray.reshape)
def _reshape(trace: Trace, site: Site, a: Any, /, *shape: Any, order: Any = "C") -> Any:
    shape = integers(shape[0] if len(shape) == 1 else shape or None)
    if order != "C":
        raise Refusal("no kernel takes an order")
    if a.flags.c_contiguous:
        return trace.view(site, np.ndarray.reshape, a, shape)
    np.broadcast_to(0, a.shape).reshape(shape, copy=None)  # A shape that does not fit raises here, as does NumPy 2.0.
    try:
        return trace.view(site, np.ndarray.reshape, a, shape, copy=False)
    except Refusal:
        return trace.view(site, np.ndarray.reshape, _reordered(trace, site, a, a.shape), shape)


@captures(np.ndarray.flatten)
def _flatten(trace: Trace, site: Site, a: Any, order: Any = "C") -> Any:
    if order != "C":
        raise Refusal("no kernel takes an order")
    return _reordered(trace, site, a, (a.size,))


@captures(np.ndarray.ravel)
def _ravel(trace: Trace, site: Site, a: Any, order: Any = "C") -> Any:
    if a.flags.c_contiguous and order in ("C", "K", "A"):
        return trace.view(site, np.ndarray.ravel, a)
    return _flatten(trace, site, a, order)


# Joins and gathers


def _join(axis: int | None, dtype: Any, casting: str, operands: Any, out: None) -> Op:
    return movement.join(views(operands), axis, None, dtype and dtype[0], casting)


@captures(np.concatenate, joining.concatenate)
def _concatenate(
    trace: Trace,
    site: Site,
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if out is not None or type(arrays) not in (list, tuple) or not arrays:
        raise Refusal("a fused kernel takes a list of arrays, and no out")
    pieces, dtype = [operand(trace, site, each) for each in arrays], None if dtype is None else dtype_of(dtype)
    parameters = (None if axis is None else integer(axis), dtype, casting)
    if axis is None or len(pieces) > _MOST_PIECES or all(map(trace.is_constant, map(array, pieces))):
        return trace.record(site, _join, parameters, pieces)
    layout = trace.resolve(_join, parameters, pieces).output
    result, start = trace.allocate(layout), 0
    for piece in pieces:
        section = (*[slice(None)] * (axis % result.ndim), slice(start, start := start + piece.shape[axis]))
        if piece.size:
            trace.record(site, _assignment, ("unsafe",), (piece,), trace.view(site, operator.getitem, result, section))
    return result


def _taken(axis: int, mode: str, operands: Any, out: View | None) -> Op:
    table, indices, *fill = operands

    def compute(items: Any, places: Any, fill_value: Any = None) -> Any:
        return gathering.TAKE.reference(items, places, axis, None, mode, fill_value)

    return _with_axes(indexing.take(rules.array(table), indices, axis, mode, compute, *fill), out)


@captures(gathering.take)
def _take_or_fill(
    trace: Trace,
    site: Site,
    a: Any,
    indices: Any,
    axis: Any = None,
    out: Any = None,
    mode: Any = "raise",
    *,
    fill_value: Any = None,
) -> Any:
    if out is not None or type(indices) in NUMBERS:
        raise Refusal("a fused kernel takes an array of indices, and no out")
    table = array(a) if axis is not None or array(a).ndim == 1 else _ravel(trace, site, a)
    operands = [operand(trace, site, each) for each in (table, indices, fill_value) if each is not None]
    return _like(trace, site, trace.record(site, _taken, (0 if axis is None else integer(axis), mode), operands), a)


@captures(np.ndarray.take)
def _take(
    trace: Trace, site: Site, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Any:
    return _take_or_fill(trace, site, a, indices, axis, out, mode)


def _taken_along(axis: int, operands: Any, out: None) -> Op:
    table, indices = views(operands)
    return indexing.take_along_axis(table, indices, axis)


@captures(np.take_along_axis)
def _take_along_axis(trace: Trace, site: Site, arr: Any, indices: Any, axis: Any) -> Any:
    return trace.record(site, _taken_along, (integer(axis),), (array(arr), array(indices)))


CAPTURES[gathering.take_along_axis] = lambda trace, site, arr, indices, axis=-1: _take_along_axis(
    trace, site, arr, indices, axis
)
