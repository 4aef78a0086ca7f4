"""NumPy's functions that make, view and rearrange small arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.codegen.values import Value
from onepass.fusion.native import (
    allocation,
    conversions,
    elementwise,
    expressions,
    floats,
    foreign,
    functions,
    indexing,
    sequences,
    ufuncs,
)
from onepass.fusion.native import array_polyfills as polyfills
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.expressions import computed, in_memory, is_array
from onepass.fusion.native.items import (
    FLOAT,
    INT,
    NONE,
    NUMPY_DTYPES,
    Array,
    Constant,
    Display,
    Inlined,
    Item,
    Scalar,
    Tuple,
    as_scalar,
    described,
    expect,
    is_none,
    item_of,
    new_tuple,
    python_number,
)
from onepass.fusion.native.registry import native, of_arrays
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType

_function: Any
_CLIP = vars(np._core.umath)["clip"]


def text_of(t: Translator, item: Item) -> str:
    if not sequences.is_a(item, str):
        raise Unsupported(f"it takes {described(item)} for a string")
    t.require(sequences.are_equal_texts(t, item, item_of(t.code, item.example.thing)))
    return str(item.example.thing)


def dtype_of(t: Translator, item: Item | None, default: DType | None) -> DType:
    if (item is None or is_none(item)) and default is not None:
        return default
    given = item.thing if type(item) is Constant else text_of(t, item)
    is_plain = type(given) is str or isinstance(given, np.dtype) or given in (bool, int, float, complex, *NUMPY_DTYPES)
    try:
        dtype = np.dtype(given if is_plain else object)
    except TypeError as error:
        raise Unsupported(str(error)) from None
    if dtype.type not in NUMPY_DTYPES or not dtype.isnative or dtype.metadata is not None:
        raise Unsupported(f"it makes an array of {dtype}")
    return dtype


def shape_of(t: Translator, item: Item) -> list[Value]:
    parts = item.parts if type(item) in (Tuple, Display) else [item]
    if not (parts and all(map(indexing.is_integer, parts))):
        raise Unsupported("a shape has no axes, or an extent that is no integer")
    return [conversions.index(t, each, "an extent") for each in parts]


def array(t: Translator, item: Item) -> Array:
    return expect(Array, computed(t, item), "an argument")  # type: ignore[no-any-return]


def _rows(t: Translator, *items: Item) -> list[Array]:
    if not all(is_array(each) and len(each.shape) == 1 for each in items):
        raise Unsupported("it has a native form only for arrays of one axis")
    return [in_memory(t, expressions.operand(t, each)) for each in items]  # type: ignore[arg-type]


# New arrays


def _new(t: Translator, shape: Sequence[Value], dtype: DType, value: Item | None, is_fortran: bool = False) -> Array:
    t.require(floats.every(each >= 0 for each in shape))
    number = None if value is None else conversions.converted(t, functions.number(t, value), dtype)
    made = allocation.new_array(t, dtype, shape, is_fortran)
    return made if number is None else elementwise.fill(t, made, number)


def _maker(name: str, value: int | None) -> None:
    @native(getattr(np, name))
    def make(t: Translator, shape: Item, dtype: Item = None) -> Item:
        return _new(t, shape_of(t, shape), dtype_of(t, dtype, FLOAT), None if value is None else item_of(t.code, value))

    @native(getattr(np, f"{name}_like"))
    def make_like(t: Translator, a: Item, /, dtype: Item = None) -> Item:
        return _full_like(t, a, None if value is None else item_of(t.code, value), dtype)


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    _maker(_name, _value)


@native(np.full)
def _full(t: Translator, shape: Item, fill_value: Item, dtype: Item = None) -> Item:
    return _new(t, shape_of(t, shape), dtype_of(t, dtype, functions.number(t, fill_value).dtype), fill_value)


@native(np.full_like)
def _full_like(t: Translator, a: Item, fill_value: Item, dtype: Item = None) -> Item:
    a = expressions.operand(t, array(t, a))
    return _new(t, a.shape, dtype_of(t, dtype, a.dtype), fill_value, expressions.is_in_fortran_order(t, a))


def _nested(t: Translator, item: Item) -> tuple[tuple[int, ...], list[Scalar]]:
    """The shape and the numbers of a literal such as `[[1, x], [0, 1]]`."""
    if type(item) not in (Display, Tuple):
        return (), [functions.number(t, item)]
    shapes, numbers = zip(*[_nested(t, each) for each in item.parts], strict=True) if item.parts else ((), ())
    if len(set(shapes)) != 1:
        raise Unsupported("it makes an empty or a ragged array")
    return (len(shapes), *shapes[0]), [each for row in numbers for each in row]


@native(np.array)
def array_of(t: Translator, object: Item, dtype: Item = None) -> Item:
    if is_array(object):
        return expressions.copy(t, object, dtype_of(t, dtype, object.dtype))
    if sequences.is_a(object, list):
        return Inlined(polyfills.array_of_list, [object, NONE if dtype is None else dtype])
    if type(object) not in (Display, Tuple):
        raise Unsupported(f"it makes an array of {described(object)}")
    if dtype is None and object.parts and all(type(each) is Array for each in object.parts):
        return foreign.call_numpy(t, np.array, [new_tuple(t.code, object.parts)])
    shape, numbers = _nested(t, object)
    kind = dtype_of(t, dtype, functools.reduce(np.promote_types, [each.dtype for each in numbers]))
    numbers = [conversions.converted(t, each, kind) for each in numbers]
    made = allocation.new_array(t, kind, [*map(t.code.integer, shape)])
    for place, number in enumerate(numbers):
        conversions.store(t, made.data.at(place * kind.itemsize), number, kind)
    return made


@native(np.asarray, np.asanyarray)
def _as_array(t: Translator, a: Item, dtype: Item = None) -> Item:
    if is_array(a) and dtype_of(t, dtype, a.dtype).type is expressions.operand(t, a).dtype.type:
        return a
    if is_array(a) and dtype_of(t, dtype, a.dtype) == a.dtype:
        raise Unsupported("it converts an array to an equivalent dtype")
    return array_of(t, a, dtype)


native(np.copy)(lambda t, a, /: expressions.copy(t, a))
native((np.ndarray, "astype"))(lambda t, a, dtype: expressions.copy(t, a, dtype_of(t, dtype, None)))


@native(np.where)
def _where(t: Translator, condition: Item, /, *choices: Item) -> Item:
    if len(choices) == 2:
        return expressions.where(t, condition, *choices)
    return foreign.call_numpy(t, np.ndarray.nonzero, [array(t, condition), *choices])


@native(np.ascontiguousarray)
def _contiguous(t: Translator, a: Item) -> Item:
    a = expressions.operand(t, array(t, a))
    t.require(allocation.size_of(t, a) > 0)
    return a if t.fork(expressions.is_dense(t, a)) else _copy(t, a)


@native(np.copyto)
def _copy_to(t: Translator, dst: Item, src: Item) -> Item:
    expressions.update(t, array(t, dst), array(t, src))
    return NONE


@native((np.ndarray, "copy"))
def _copy(t: Translator, a: Item, /) -> Item:
    a = in_memory(t, expressions.operand(t, a))  # type: ignore[arg-type]
    return elementwise.fill(t, allocation.new_array(t, a.dtype, a.shape), a)


@native(np.arange)
def _arange(t: Translator, *bounds: Item) -> Item:
    numbers = [functions.number(t, each) for each in bounds]
    if not (numbers and len(numbers) <= 3 and all(each.dtype.type is INT.type for each in numbers)):
        return foreign.call_numpy(t, np.arange, numbers)
    t.require(floats.every((each.value < 2**50) & (each.value > -(2**50)) for each in numbers))
    return Inlined(polyfills.counting, [*map(python_number, functions.range_of(t, *numbers))])


native(np.eye, np.identity)(
    lambda t, n, /: Inlined(polyfills.identity, [python_number(conversions.index(t, n, "an extent"))])
)


@native(np.clip)
def _clip(t: Translator, a: Item, a_min: Item, a_max: Item) -> Item:
    bounds = [each for each in (a_min, a_max) if not is_none(each)]
    if not bounds or (not is_array(a) and any(map(is_array, bounds))):
        raise Unsupported("clip has no native form for these arguments")
    ufunc = np.minimum if is_none(a_min) else np.maximum if is_none(a_max) else _CLIP
    if is_array(a):
        return expressions.ufunc(t, ufunc, [a, *bounds])
    # NumPy makes an array of it, so it is not weak.
    first = functions.number(t, a)._replace(is_python=t.code.bit(False))
    return ufuncs.on_scalars(t, ufunc, [first, *[functions.number(t, each) for each in bounds]])


native((np.ndarray, "clip"))(lambda t, a, /, min=NONE, max=NONE: _clip(t, a, min, max))


@native((np.ndarray, "fill"))
def _fill(t: Translator, a: Item, value: Item, /) -> Item:
    expressions.assign(t, array(t, a), functions.number(t, value))
    return NONE


# Views


@of_arrays("transpose")
def transposed(t: Translator, a: Item, /) -> Item:
    a = array(t, a)
    return indexing.view(t, a, a.data, a.shape[::-1], a.strides[::-1])


@of_arrays("diagonal")
def _diagonal(t: Translator, v: Item, k: Item = None, /) -> Item:
    if (v := array(t, v)).ndim != 2:
        raise Unsupported("a diagonal has a native form only for a matrix")
    offset = t.code.integer(0) if k is None else conversions.index(t, k, "an offset")
    t.require((offset > t.code.integer(0) - v.shape[0]) & (offset < v.shape[1]) & (allocation.size_of(t, v) > 0))
    down, across = (t.code.integer(0) - offset).maximum(0), offset.maximum(0)
    data, length = (
        v.data.at(down * v.strides[0] + across * v.strides[1]),
        (v.shape[0] - down).minimum(v.shape[1] - across),
    )
    return indexing.view(t, v, data, [length], [v.strides[0] + v.strides[1]])._replace(is_writeable=False)


native(np.diag)(_diagonal)


@native(np.flip)
def _flip(t: Translator, m: Item) -> Item:
    m = array(t, m)
    return indexing.get(t, m, item_of(t.code, (slice(None, None, -1),) * m.ndim))


@native(np.atleast_1d)
def _at_least_one_axis(t: Translator, a: Item, /) -> Item:
    return expressions.operand(t, array(t, a))


@native(np.atleast_2d)
def _at_least_two_axes(t: Translator, a: Item, /) -> Item:
    a = _at_least_one_axis(t, a)
    return a if a.ndim > 1 else indexing.get(t, a, NONE)


@native((np.ndarray, "reshape"))
def _reshape(t: Translator, a: Item, first: Item, /, *others: Item) -> Item:
    a, code = array(t, a), t.code
    shape, size = shape_of(t, new_tuple(code, (first, *others)) if others else first), allocation.size_of(t, a)
    given = [each for each in shape if known(each) != -1]
    t.require(floats.every([expressions.is_dense(t, a), size > 0, *[(each > 0) & (each < 2**20) for each in given]]))
    product = functools.reduce(Value.__mul__, given, code.integer(1))
    if len(shape) - len(given) > 1 or len(shape) > 3:
        raise Unsupported("reshape has no native form for these arguments")
    t.require(size == product if len(given) == len(shape) else size % product == 0)
    shape = [size // product if known(each) == -1 else each for each in shape]
    return indexing.view(t, a, a.data, shape, allocation.dense_strides(t, a.dtype, shape), code.bit(True))


native(np.reshape)(lambda t, a, shape, /: _reshape(t, a, shape))


@of_arrays("ravel")
def _ravel(t: Translator, a: Item, /) -> Item:
    return _reshape(t, a, item_of(t.code, -1))


native(np.shape)(lambda t, a: new_tuple(t.code, map(python_number, array(t, a).shape)))
native(np.size)(lambda t, a: python_number(allocation.size_of(t, array(t, a))))
native(np.ndim)(lambda t, a: item_of(t.code, 0 if as_scalar(t.code, a) else array(t, a).ndim))


# Searching and rearranging


@of_arrays("searchsorted")
def _search(t: Translator, a: Item, v: Item, side: Item = None) -> Item:
    word, key = "left" if side is None else text_of(t, side), as_scalar(t.code, v)
    if (
        key
        and is_array(a)
        and word in ("left", "right")
        and np.result_type(a.dtype, key.dtype) == a.dtype
        and a.dtype.kind in "iuf"
    ):
        return Inlined(
            polyfills.place_among,
            [*_rows(t, a), conversions.converted(t, key, a.dtype), item_of(t.code, word == "right")],
        )
    return foreign.call_numpy(t, np.ndarray.searchsorted, [array(t, a), computed(t, v), item_of(t.code, word)])


def _of_numbers(t: Translator, *items: Item) -> list[Array]:
    """Rows of one dtype of floats, on whose items Python's operators are NumPy's ufuncs."""
    rows = _rows(t, *items)
    if any(each.dtype.kind != "f" or each.dtype != rows[0].dtype for each in rows):
        raise Unsupported("it has a native form only for floats of one dtype")
    return rows


@native(np.digitize)
def _digitize(t: Translator, x: Item, bins: Item, right: Item = None) -> Item:
    if expressions.operand(t, x).dtype.kind == "c" or (edges := array(t, bins)).dtype.kind == "c":
        raise Unsupported("it sorts complex numbers into bins")
    _rows(t, edges)
    return Inlined(
        polyfills.bin_of, [x, edges, item_of(t.code, right is not None and t.fork(functions.truth(t, right)))]
    )


@native(np.linspace)
def _evenly_spaced(t: Translator, start: Item, stop: Item, num: Item = None) -> Item:
    if not all(functions.number(t, each).dtype in (INT, FLOAT) for each in (start, stop)):
        raise Unsupported("linspace has a native form only for 64-bit numbers")
    count = t.code.integer(50) if num is None else conversions.index(t, num, "a count")
    return Inlined(
        polyfills.evenly_spaced, [*map(python_number, (functions.real(t, start), functions.real(t, stop), count))]
    )


native(np.nansum)(lambda t, a: Inlined(polyfills.sum_without_nans, _of_numbers(t, a)))
native(np.nanmean)(lambda t, a: Inlined(polyfills.mean_without_nans, _of_numbers(t, a)))
native(np.diff)(lambda t, a: Inlined(polyfills.differences, _of_numbers(t, a)))
native(np.outer)(lambda t, a, b: Inlined(polyfills.outer, _of_numbers(t, a, b)))
native(np.cross)(lambda t, a, b: Inlined(polyfills.cross, _of_numbers(t, a, b)))


@native(np.roll)
def _roll(t: Translator, a: Item, shift: Item, axis: Item = NONE) -> Item:
    places = python_number(conversions.index(t, shift, "a shift"))
    if is_none(axis):
        return Inlined(polyfills.rolled_flat, [*_rows(t, a), places])
    a, number = array(t, a), conversions.index(t, axis, "an axis")
    if a.ndim > 2:
        raise Unsupported("roll has a native form only for one or two axes")
    t.require((number >= -a.ndim) & (number < a.ndim))
    return Inlined(polyfills.rolled, [a, places, item_of(t.code, a.ndim == 2 and t.fork(number & 1 == 1))])


@native(np.unravel_index)
def _unravel_index(t: Translator, indices: Item, shape: Item) -> Item:
    rest, extents, parts = conversions.index(t, indices, "an index"), shape_of(t, shape), list[Item]()
    t.require(floats.every([rest >= 0, *[(each > 0) & (each < 1 << 62 // len(extents)) for each in extents]]))
    for extent in reversed(extents):
        parts.insert(0, Scalar(np.dtype(np.intp), rest % extent, t.code.bit(False)))
        rest //= extent
    t.require(rest == 0)
    return new_tuple(t.code, parts)


def _by_method(name: str, most: int, *keywords: str) -> None:
    """It takes so many further arguments, which stops short of its `out`."""

    def call(t: Translator, a: Item, /, *arguments: Item, **named: Item) -> Item:
        if len(arguments) > most or not named.keys() <= set(keywords):
            raise Unsupported(f"{name} has no native form for these arguments")
        given = [array(t, a), *[computed(t, each) for each in arguments]]
        return foreign.call_numpy(t, getattr(np.ndarray, name), given, named)

    (of_arrays(name) if hasattr(np, name) else native((np.ndarray, name)))(call)


for _arguments in (
    ("argsort", 1, "axis", "kind"),
    ("cumsum", 1, "axis"),
    ("cumprod", 1, "axis"),
    ("nonzero", 0),
    ("take", 2, "axis"),
    ("repeat", 2, "axis"),
    ("trace", 0),
    ("flatten", 0),
    ("tolist", 0),
):
    _by_method(*_arguments)


@native(np.unique)
def _unique(t: Translator, ar: Item, *, return_counts: Item = None) -> Item:
    if (row := _rows(t, ar)[0]).dtype.kind not in "iu":
        raise Unsupported("unique has a native form only for integers")
    has_counts = return_counts is not None and t.fork(functions.truth(t, return_counts))
    return Inlined(polyfills.distinct, [row, item_of(t.code, has_counts)])


@native(np.pad)
def _pad(t: Translator, array: Item, pad_width: Item, mode: Item = None) -> Item:
    word, a = "constant" if mode is None else text_of(t, mode), expressions.operand(t, computed(t, array))
    if word not in polyfills.PADDINGS or type(a) is not Array or a.ndim > 2 or not indexing.is_integer(pad_width):
        raise Unsupported("pad has no native form for these arguments")
    width = conversions.converted(t, pad_width, INT).value
    # A width of more than the extent is filled in several steps. An array in Fortran order gives a result that is too.
    t.require(
        floats.every([(width > 0) & t.code.bit(pad_width.dtype.kind == "i"), *[width < each for each in a.shape]])
    )
    if a.ndim == 2:
        t.require(a.strides[0] != a.dtype.itemsize)
    return Inlined(polyfills.padded, [a, python_number(width), Constant(polyfills.PADDINGS[word])])


def _as_float64(t: Translator, item: Item) -> Scalar:
    if (number := functions.number(t, item)).dtype != FLOAT:
        raise Unsupported("it has a native form only for a single float64")
    return number._replace(is_python=t.code.bit(False))


native(np.isclose)(lambda t, a, b: Inlined(polyfills.is_close, [_as_float64(t, a), _as_float64(t, b)]))
native(np.flatnonzero)(lambda t, a: Inlined(polyfills.places_of_nonzero, _rows(t, a)))
native(np.ptp)(lambda t, a: Inlined(polyfills.spread, [array(t, a)]))
native(np.array_equal)(lambda t, a1, a2: Inlined(polyfills.are_equal, [array(t, a1), array(t, a2)]))


@of_arrays("round", "around")
def _round(t: Translator, a: Item, decimals: Item = None) -> Item:
    if is_array(a) and a.dtype.kind == "f":
        return foreign.call_numpy(t, np.ndarray.round, [array(t, a), *filter(None, [decimals])])
    return foreign.call_numpy(t, np.float64.round, [_as_float64(t, a), *filter(None, [decimals])])


@native(np.bincount)
def _count_values(t: Translator, x: Item, /, weights: Item = NONE, minlength: Item = None) -> Item:
    least = python_number(t.code.integer(0) if minlength is None else conversions.index(t, minlength, "a length"))
    if (x := array(t, x)).dtype.kind not in "iu":
        raise Unsupported("bincount has a native form only for integers")
    given = [x, weights if is_none(weights) else array(t, weights), least]
    return foreign.call_numpy(t, np.bincount._implementation, given)  # type: ignore[attr-defined]


for _function in (np.inner, np.vdot):
    native(_function)(
        lambda t, a, b, /, *, _call=_function._implementation: foreign.call_numpy(t, _call, [array(t, a), array(t, b)])
    )


@native(np.convolve)
def _convolve(t: Translator, a: Item, v: Item, mode: Item = None) -> Item:
    if (word := "full" if mode is None else text_of(t, mode)) not in ("full", "same", "valid"):
        raise Unsupported(f"convolve has no mode {word!r}")
    a, v = array(t, a), array(t, v)
    _rows(t, a, v)
    a, v = (v, a) if t.fork(v.shape[0] > a.shape[0]) else (a, v)
    return foreign.call_numpy(t, vars(np._core.multiarray)["correlate"], [a, _flip(t, v), item_of(t.code, word)])


@native(np.interp)
def _interpolate(t: Translator, x: Item, xp: Item, fp: Item) -> Item:
    if (values := array(t, fp)).dtype.kind == "c":
        raise Unsupported("it interpolates complex numbers")
    return foreign.call_numpy(
        t, vars(np._core.multiarray)["interp"], [expressions.operand(t, computed(t, x)), array(t, xp), values]
    )


@native((np.ndarray, "sort"))
def _sort(t: Translator, a: Item, /) -> Item:
    foreign.update(t, np.ndarray.sort, [expressions.operand(t, array(t, a))])
    return NONE


@native(np.sort)
def _sorted(t: Translator, a: Item) -> Item:
    made = computed(t, expressions.copy(t, a))
    foreign.call_numpy(t, np.ndarray.sort, [made])
    return made


def _linear_algebra(function: Any, choose: Callable[..., str]) -> None:
    @native(function)
    def call(t: Translator, /, *items: Item) -> Item:
        arrays = [array(t, each) for each in items]
        gufunc = getattr(np.linalg._umath_linalg, choose(*arrays) if arrays else "", None)
        if (
            not gufunc
            or len(arrays) != gufunc.nin
            or arrays[0].ndim != 2
            or any(each.dtype != FLOAT or each.ndim > 2 for each in arrays)
        ):
            raise Unsupported(f"{function.__name__} has a native form only for matrices of float64")
        return foreign.call_numpy(t, gufunc, arrays)  # A singular matrix is an invalid value, and so an exit.


_linear_algebra(np.linalg.solve, lambda *arrays: "solve1" if arrays[-1].ndim == 1 else "solve")
for _function, _name in ((np.linalg.inv, "inv"), (np.linalg.det, "det"), (np.linalg.cholesky, "cholesky_lo")):
    _linear_algebra(_function, lambda *arrays, name=_name: name)
