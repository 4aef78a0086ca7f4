"""Captures of ufuncs, and of the choices `where` and `select`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array, overlaps_in_part
from onepass.arrays.sites import Site
from onepass.fusion.captures import products
from onepass.fusion.captures.creation import converted, empty_like
from onepass.fusion.captures.registry import (
    CAPTURES,
    OPERANDS,
    array,
    captures,
    dtype_in,
    dtype_parameter,
    integer,
    operand,
    output,
    unless_scalar,
)
from onepass.fusion.captures.stores import assign_where, check_apart, masked_assignment
from onepass.fusion.inert import Call, Kind
from onepass.fusion.pending.operations import Rule
from onepass.fusion.trace.state import Trace
from onepass.graph import elementwise, masking, ufunc_loops
from onepass.graph.op import Op, Pointwise
from onepass.ir.builder import BOOL
from onepass.ir.problem import Refusal, View
from onepass.ops import arithmetic, selection

MOST_CHOICES = 24
_EXACT_IN_FLOAT32 = 1 << 24
_HIGHEST_MULTIPLIED_POWER = 16
_MOST_DECIMALS = 15
"""Up to here a power of ten is exact, however it is computed."""
_SQUARES_BY_MULTIPLYING = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def _ufunc(function: np.ufunc, dtype: Any, casting: str, exact: bool, buffer_size: int, operands: Any, out: Any) -> Op:
    options = {"dtype": dtype_in(dtype), "casting": casting, "exact": exact, "buffer_size": buffer_size}
    return unless_scalar(elementwise.ufunc(function, operands, out, **options), out)


def ufunc(
    trace: Trace,
    site: Site,
    function: np.ufunc,
    operands: Sequence[Any],
    out: Any,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if not OPERANDS.issuperset(map(type, operands)):
        operands = [operand(trace, site, each) for each in operands]
    if function.signature:
        return products.generalised(trace, site, function, operands, out, dtype, casting)
    if (
        function is np.power
        and dtype is None
        and type(operands[0]) in ARRAY_TYPES
        and type(operands[1]) in (int, float)
    ):
        if (result := _multiplied_power(trace, site, operands[0], operands[1], out, casting)) is not None:
            return result
    parameters, operands = _prepared(trace, site, function, operands, out, dtype, casting)
    result = trace.record(site, _ufunc, parameters, operands, out)
    if out is None and result.dtype is BOOL:
        trace.conditions.define(result, parameters, operands)
    return result


def _prepared(
    trace: Trace, site: Site, function: np.ufunc, operands: Sequence[Any], out: Any, dtype: Any, casting: str
) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """The parameters and the operands for the rule `_ufunc`."""
    if function is np.divide and dtype is None:
        operands = _as_float32_mean(trace, site, operands, out)
    return (function, dtype, casting, trace.exact, trace.modes.buffer_size), operands


def _as_float32_mean(trace: Trace, site: Site, operands: Sequence[Any], out: Any) -> Sequence[Any]:
    """`mean` divides in float64 and rounds. If the count is exact in float32, a float32 division has the same bits."""
    total, count = operands
    if not (total is out and type(count) is np.intp and out.dtype.char == "f" and 0 < int(count) <= _EXACT_IN_FLOAT32):
        return operands
    divisor = trace.run(Call(site, int, (count,), {}, [], Kind.ARITHMETIC))
    trace.recorder.note_operand(count)
    trace.recorder.note_range(divisor, 1, _EXACT_IN_FLOAT32)
    return out, divisor


def _multiplied_power(trace: Trace, site: Site, base: Array, exponent: float, out: Any, casting: str) -> Any:
    """A whole power by squaring and multiplying, or None if that might not give NumPy's result."""
    trace.pin(exponent)
    is_same_dtype = base.dtype.kind == "f" or (base.dtype.kind in "iu" and type(exponent) is int)
    most = 2 if trace.exact and base.dtype.kind == "f" else _HIGHEST_MULTIPLIED_POWER
    is_like_numpys = _SQUARES_BY_MULTIPLYING or base.dtype.kind != "f"
    if not (is_same_dtype and is_like_numpys and 2 <= exponent <= most and exponent % 1 == 0):
        return None
    steps: list[np.ufunc] = []
    for digit in f"{int(exponent):b}"[1:]:
        steps += (np.square, np.multiply) if digit == "1" else (np.square,)
    if len(steps) > 1 and out is not None and base.dtype.kind == "f" and trace.modes.raised:
        return None  # An early step would raise its floating-point error with `out` not yet written.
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
    target = None if out is ... else output(out)
    if len(arguments) != function.nin or ARRAY_TYPES.isdisjoint(map(type, (*arguments, target))):
        raise Refusal("it has no array to work on")
    if not ufunc_loops.errors_are_silent(function):
        raise Refusal("its library is set to report errors")
    if ufunc_loops.is_special(function):
        trace.recorder.note_condition(ufunc_loops.errors_are_silent, function)
    options["dtype"] = dtype_parameter(options.get("dtype"))
    operands = [operand(trace, site, each) for each in arguments]
    if where is not True and not (where is np._NoValue and out is not None):  # `nanvar` passes `_NoValue` for True.
        return _ufunc_where(trace, site, function, operands, array(output(out)), array(where), **options)
    return ufunc(trace, site, function, operands, target, **options)


def _predicated_ufunc(parameters: tuple[Any, ...], operands: Any, out: View) -> Op:
    return masking.predicated(_ufunc(*parameters, operands[:-1], out), operands[-1], masking.where_keyword)  # type: ignore[call-arg]


def _storing_on_error(rule: Rule, parameters: tuple[Any, ...], operands: Any, out: View) -> Op:
    return masking.storing_on_error(rule(*parameters, operands[:-2], out))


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
    parameters, operands = _prepared(trace, site, function, operands, out, dtype, casting)
    check_apart(out, mask)
    found = trace.resolve(_ufunc, parameters, operands, out)
    trace.resolve(masked_assignment, ("no",), (out, mask), out)
    may_raise = found.op.signals and trace.modes.raised
    if may_raise and overlaps_in_part(out, operands):
        raise Refusal("an operand overlaps the array that is written")  # On an error NumPy may drop its copy of it.
    values = empty_like(trace, site, out, subok=False)

    def compute(rule: Rule, parameters: tuple[Any, ...], *operands: Any) -> None:
        if may_raise:
            rule, parameters, operands = _storing_on_error, (rule, parameters), (*operands, mask, out)
        trace.record(site, rule, parameters, operands, values)

    if isinstance(found.op, Pointwise):
        compute(_predicated_ufunc, (parameters,), *operands, mask)
    else:  # NumPy's own loop runs on every element, so those that are left out become NaN, which raises nothing.
        if (
            not all(view.dtype == out.dtype and view.shape in ((), out.shape) for view in found.op.inputs)
            or out.dtype.kind != "f"
        ):
            raise Refusal("no kernel takes where for these operands")
        quiet = [_where_into(trace, site, mask, each, np.nan) if np.ndim(each) else each for each in operands]
        compute(_ufunc, parameters, *quiet)
    assign_where(trace, site, out, values, mask, "no")
    return out


@captures(np.ufunc.outer)
def _outer(trace: Trace, site: Site, function: np.ufunc, a: Any, b: Any, /) -> Any:
    if function.nin != 2 or not (array(a).ndim and array(b).ndim):
        raise Refusal("it has no two arrays to work on")
    return ufunc_call(trace, site, function, trace.view(site, operator.getitem, a, (..., *[None] * b.ndim)), b)


def _as_ufunc(function: np.ufunc, trace: Trace, site: Site, /, *arguments: Any, **keywords: Any) -> Any:
    return ufunc_call(trace, site, function, *arguments, **keywords)


for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum"):
    captures(getattr(arithmetic, _name))(functools.partial(_as_ufunc, getattr(np, _name)))


@captures(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(trace: Trace, site: Site, a: Any) -> Any:
    if a.dtype.kind in "biuf":
        return a
    return ufunc(trace, site, np.conjugate, (a,), None)


@captures(np.ndarray.round)
def _round(trace: Trace, site: Site, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    """NumPy scales by a power of ten, rounds to an integer, and scales back."""
    if type(a) is not np.ndarray or a.dtype.char not in "fd" or not a.dtype.isnative or out is not None:
        raise Refusal("a kernel rounds only floats, with no out")
    if not integer(decimals):
        return ufunc(trace, site, np.rint, (a,), None)
    if abs(decimals) > _MOST_DECIMALS or not a.flags.forc:
        raise Refusal("a kernel rounds only dense arrays, to a few decimals")
    scale, unscale = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    result = CAPTURES[np.empty](trace, site, a.shape, a.dtype, "F" if a.flags.fnc else "C")
    factor = 10.0 ** abs(int(decimals))
    ufunc(trace, site, scale, (a, factor), result)
    ufunc(trace, site, np.rint, (result,), result)
    return ufunc(trace, site, unscale, (result, factor), result)


# Choices


def _choice(operands: Any, out: View | None) -> Op:
    condition, x, y = operands
    return elementwise.where(condition, x, y, out)


@captures(np.where)
def _where(trace: Trace, site: Site, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return CAPTURES[np.ndarray.nonzero](trace, site, condition)
    return _where_into(trace, site, condition, *choices)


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


ELEMENTWISE = (_ufunc, _choice, _first_choice, converted)
"""The rules whose result has an element for each element of their operands."""
