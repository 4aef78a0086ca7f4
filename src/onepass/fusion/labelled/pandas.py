"""Captures of pandas' operations, where the labels are identical and the dtypes are NumPy's.

The values follow the rules below. The rest of a result is what pandas itself returns when it makes the same call on
stand-ins of one row: its dtype, name and attributes, and whose index it has.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame, Index, RangeIndex, Series, __version__, options
from pandas.core.computation import expressions

from onepass.arrays.dispatching import IN_PLACE, UFUNCS
from onepass.arrays.headers import Array
from onepass.arrays.sites import Site
from onepass.fusion.captures import operators, ufuncs
from onepass.fusion.captures.registry import CAPTURES, silenced
from onepass.fusion.inert import INTEGERS, NUMPY_NUMBERS, is_value
from onepass.fusion.lookup import find
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import DType, Refusal

_IS_PANDAS_2 = int(__version__.partition(".")[0]) < 3
_LABELLED = (Series, DataFrame)
_SCALARS = {bool, int, float} | {kind for kind in NUMPY_NUMBERS if np.dtype(kind).char not in "gFDG"}
_DTYPES = frozenset(type(np.dtype(kind)) for kind in _SCALARS)
_PLAIN_NAMES = frozenset({str, int, type(None)})
_HEADERS = frozenset({"shape", "size", "ndim", "index", "columns", "name", "dtype"})

_COMPARISONS = frozenset({np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal})
_LOGICAL = frozenset({np.bitwise_and, np.bitwise_or, np.bitwise_xor})
_FLOORING = frozenset({np.floor_divide, np.remainder})
_ARITHMETIC = frozenset({np.add, np.subtract, np.multiply, np.divide, np.power}) | _FLOORING
_OPERATORS = {function: ufunc for function, ufunc in UFUNCS.items() if function not in IN_PLACE}
_METHOD_NAMES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
_METHODS = {getattr(kind, name): ufunc for kind in _LABELLED for name, ufunc in _METHOD_NAMES.items()}
_AS_IN_NUMEXPR = frozenset(map(np.dtype, (np.float64, np.int64, np.bool)))
_NUMEXPR_DIFFERS = "pandas would use numexpr, whose result may differ"


def apply(trace: Trace, site: Site, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if capture := FUNCTIONS.get(function):
        return capture(trace, site, *arguments, **keywords)
    if keywords:
        raise Refusal("no kernel takes these keywords")
    return _elementwise(function, trace, site, *arguments)


def attribute(owner: Any, name: str) -> Any:
    if (found := find(type(owner), name)) is None and name not in vars(owner):
        if name.startswith("_") or name in owner._internal_names_set:
            raise Refusal("pandas looks it up")
        return item(owner, name)
    if name == "values":
        return _values(owner)
    if found is not None and name in _HEADERS:
        return getattr(owner, name)
    raise Refusal("it could read or write any array")


def item(frame: Any, key: Any) -> Any:
    """A column, which is a view."""
    if type(frame) is not DataFrame or type(key) not in (str, int) or not is_value(frame.attrs):
        raise Refusal("only reading a column is captured")
    columns = frame.columns
    if type(columns) not in (Index, RangeIndex) or not compares_natively(columns) or not columns.is_unique:
        raise Refusal("its columns are no unique strings or numbers")
    if key not in columns:
        raise Refusal("it is no column")
    return frame[key]


# Arrays, and their labels


def _values(thing: Any) -> Array:
    if type(thing) is DataFrame and not thing._mgr.is_single_block:
        raise Refusal("its columns do not lie in one array")
    dtype = thing.dtype if type(thing) is Series else thing._mgr.blocks[0].dtype
    if type(dtype) not in _DTYPES or not dtype.isnative or type(values := thing.values) is not np.ndarray:
        raise Refusal("its dtype is none of NumPy's real numbers")
    return values


def compares_natively(index: Any) -> bool:
    """Whether comparing its labels runs no foreign code."""
    if type(index.dtype).__module__.partition(".")[0] not in ("numpy", "pandas"):
        return False
    if index.nlevels > 1:
        return all(map(compares_natively, index.levels))
    return bool(index.dtype.kind != "O" or index.inferred_type == "string")


def _are_identical(index: Any, other: Any) -> bool:
    if index is other:
        return True
    is_inert = index.is_(other) or (compares_natively(index) and compares_natively(other))
    return bool(is_inert and is_value((*index.names, *other.names)) and index.identical(other))


class _Form(NamedTuple):
    """All that an operand's stand-in has in common with it."""

    kind: type
    dtype: DType | None = None
    axes: tuple[int, ...] = ()
    """Its indexes, as places in a list that has each of the operands' index objects once."""
    name: Any = None
    attrs: Any = None

    def stand_in(self, indexes: Sequence[Any]) -> Any:
        if self.dtype is None:
            return self.kind(1)
        ones = np.ones((1,) * max(len(self.axes), 1), self.dtype)
        if self.kind is np.ndarray:
            return ones
        return _labelled(ones, [indexes[place] for place in self.axes], self.name, self.attrs)


def _labelled(values: Array, axes: Sequence[Any], name: Any, attrs: Any) -> Any:
    result = Series(values, *axes, name=name, copy=False) if len(axes) == 1 else DataFrame(values, *axes, copy=False)
    if attrs:
        result.attrs = attrs
    return result


@functools.lru_cache(1024)
def _sample(function: Callable[..., Any], is_copy_on_write: bool, *forms: _Form) -> tuple[_Form, tuple[bool, ...]]:
    """The form of pandas' result, and for each axis whether its index is a view rather than the operand's own.

    That depends on copy-on-write, which is an option in pandas 2, so the cache is keyed by it.
    """
    indexes = [Index([0]) for _ in range(1 + max([place for form in forms for place in form.axes]))]
    result = function(*[form.stand_in(indexes) for form in forms])
    places = tuple([[axis.is_(index) for index in indexes].index(True) for axis in result.axes])
    are_views = tuple([axis is not indexes[place] for axis, place in zip(result.axes, places, strict=True)])
    name = result.name if type(result) is Series else None
    return _Form(type(result), _values(result).dtype, places, name, result.attrs), are_views


class _Operands:
    """The arguments of one operation. It refuses those that pandas would have to align or convert."""

    def __init__(self, things: Sequence[Any]) -> None:
        self._first = next(each for each in things if type(each) in _LABELLED)
        self._indexes: list[Any] = []
        self._forms: list[_Form] = []
        self.values = list(map(self._add, things))
        """An array or a scalar for each."""
        self.arrays = [each for each in self.values if type(each) is np.ndarray]
        if len({each.shape for each in self.arrays}) > 1:
            raise Refusal("the shapes differ")
        # pandas computes on a frame's transpose. The result has the same layout only if the order of axes is clear.
        if type(self._first) is DataFrame:
            orders = {np.sign(abs(each.strides[0]) - abs(each.strides[1])) for each in self.arrays}
            if len(orders) > 1 or any(0 in each.strides for each in self.arrays):
                raise Refusal("the frames lie in memory in different orders")

    def _add(self, thing: Any) -> Any:
        if (kind := type(thing)) in _SCALARS:
            self._forms.append(_Form(kind))
            return thing
        if kind is np.ndarray and type(self._first) is Series and type(thing.dtype) in _DTYPES and thing.dtype.isnative:
            self._forms.append(_Form(kind, thing.dtype))
            return thing
        if kind is not type(self._first):
            raise Refusal(f"pandas has to align or convert a {kind.__name__}")
        values, axes, name = _values(thing), thing.axes, thing.name if kind is Series else None
        if thing is not self._first and not all(map(_are_identical, self._first.axes, axes)):
            raise Refusal("the labels are not identical")
        attrs = thing.attrs or None
        if not (is_value(name) and is_value(attrs) and thing.flags.allows_duplicate_labels):
            raise Refusal("its name, attributes or flags need pandas' own code")
        self._forms.append(_Form(kind, values.dtype, tuple(map(self._place, axes)), name, attrs))
        return values

    def _place(self, index: Any) -> int:
        for place, known in enumerate(self._indexes):
            if known is index:
                return place
        self._indexes.append(index)
        return len(self._indexes) - 1

    def check_copies(self) -> None:
        """Without copy-on-write pandas copies frames for some operations, and lays the copies out by columns."""
        first = self.arrays[0]
        if first.ndim > 1 and abs(first.strides[0]) >= abs(first.strides[1]) and not _is_copy_on_write():
            raise Refusal("pandas would copy the frame into another order")

    def labelled(self, function: Callable[..., Any], values: Array, dtype: DType | None = None) -> Any:
        """`values` with the labels of `function`'s result. Its dtype has to be pandas' own, unless that is given."""
        is_plain = all(form.attrs is None and type(form.name) in _PLAIN_NAMES for form in self._forms)
        form, are_views = (_sample if is_plain else _sample.__wrapped__)(function, _is_copy_on_write(), *self._forms)
        if values.dtype.char != (form.dtype if dtype is None else dtype).char:  # type: ignore[union-attr]
            raise Refusal("pandas returns another dtype than NumPy")
        axes = [self._indexes[place] for place in form.axes]
        axes = [axis.view() if is_view else axis for axis, is_view in zip(axes, are_views, strict=True)]
        return _labelled(values, axes, form.name, form.attrs)


# Operators and ufuncs


def _elementwise(function: Any, trace: Trace, site: Site, *arguments: Any) -> Any:
    """pandas turns the ufuncs that have an operator into that operator."""
    arguments = tuple([_from_zero_axes(trace, each) for each in arguments])
    ufunc, operands = _OPERATORS.get(function, function), _Operands(arguments)
    if len(arguments) != ufunc.nin:
        raise Refusal("no kernel takes an out")
    if ufunc in _ARITHMETIC:
        values = _arithmetic(trace, site, ufunc, operands)
    else:
        if ufunc in _COMPARISONS:
            _check_comparison(operands)
        elif ufunc in _LOGICAL:
            _check_logical(operands)
        elif function is not ufunc and ufunc.nin > 1:
            raise Refusal("pandas has its own rules for this operator")
        elif len(operands.arrays) > 1:
            operands.check_copies()
        values = ufuncs.ufunc_call(trace, site, ufunc, *operands.values)
    return operands.labelled(function, values)


def _arithmetic_method(method: Any, trace: Trace, site: Site, source: Any, /, other: Any) -> Any:
    operands = _Operands((source, other))
    if type(source) not in _LABELLED:
        raise Refusal("it is not called on its own class")
    return operands.labelled(method, _arithmetic(trace, site, _METHODS[method], operands))


def _from_zero_axes(trace: Trace, thing: Any) -> Any:
    """pandas takes an array with no axes as the scalar in it."""
    is_scalar = type(thing) is np.ndarray and not thing.ndim and type(thing.dtype) in _DTYPES
    return thing[()] if is_scalar and not trace.buffers.is_stale(thing) else thing


def _arithmetic(trace: Trace, site: Site, ufunc: np.ufunc, operands: _Operands) -> Any:
    """pandas ignores floating-point errors here, and takes NumPy's scalars as Python's."""
    values = [each.item() if isinstance(each, np.number) else each for each in operands.values]
    if ufunc in _FLOORING:
        if type(values[1]) is np.ndarray or not values[1]:
            raise Refusal("pandas has its own results for a division by zero")
    elif _goes_to_numexpr(operands):
        is_double = ufunc is np.divide or np.result_type(*values) == np.float64
        if ufunc is np.power or not (is_double and _is_alike_in_numexpr(operands)):
            raise Refusal(_NUMEXPR_DIFFERS)
    with silenced(trace):
        return operators.apply(trace, site, ufunc, values)


def _check_comparison(operands: _Operands) -> None:
    if any(type(each) is not np.ndarray and math.isnan(each) for each in operands.values):
        raise Refusal("pandas compares with NaN by itself")
    if _goes_to_numexpr(operands) and not _is_alike_in_numexpr(operands):
        raise Refusal(_NUMEXPR_DIFFERS)


def _check_logical(operands: _Operands) -> None:
    kinds = {each.dtype.kind if type(each) is np.ndarray else type(each) for each in operands.values}
    if not (kinds <= {"b", bool} or kinds <= {"i", "u", int}):
        raise Refusal("pandas converts these operands to bool")


def _goes_to_numexpr(operands: _Operands) -> bool:
    """pandas hands large operations to numexpr, if that is installed."""
    return bool(expressions.USE_NUMEXPR and operands.arrays[0].size > expressions._MIN_ELEMENTS)


def _is_alike_in_numexpr(operands: _Operands) -> bool:
    """It computes with Python's numbers as doubles and int32, so only the widest dtypes give NumPy's results."""
    dtypes = {each.dtype for each in operands.values if isinstance(each, np.ndarray | np.generic)}
    return dtypes <= _AS_IN_NUMEXPR and any(each.dtype.kind != "b" for each in operands.arrays)


# Replacing some of the values


def _where(method: Any, trace: Trace, site: Site, source: Any, /, cond: Any, other: Any = math.nan) -> Any:
    """`where`, and `mask`, which replaces the others."""
    operands = _Operands((source, cond, other))
    values, condition, replacement = operands.values
    if type(source) not in _LABELLED or type(condition) is not np.ndarray or condition.dtype.kind != "b":
        raise Refusal("the condition is no array of bools")
    _check_choice(operands)
    dtype = values.dtype
    if type(replacement) is np.ndarray:
        if replacement.dtype != dtype:
            raise Refusal("the dtype of the result depends on the values")
    elif type(source) is Series and dtype.kind in "iu" and type(replacement) is float and math.isnan(replacement):
        dtype = np.dtype(np.float64)
    else:
        replacement = _held(dtype, replacement)
    if method.__name__ == "mask":
        condition = ufuncs.ufunc(trace, site, np.logical_not, (condition,), None)
    if (_is_copy_on_write() or dtype != values.dtype) and _is_all_true(trace, site, condition):
        return _unchanged(source)
    return operands.labelled(method, CAPTURES[np.where](trace, site, condition, values, replacement), dtype)


def _fillna(trace: Trace, site: Site, source: Any, /, value: Any) -> Any:
    operands = _Operands((source, value))
    if type(source) not in _LABELLED or len(operands.arrays) > 1:
        raise Refusal("a kernel fills in only a number")
    _check_choice(operands)
    (values,), is_present = operands.arrays, _compared_with_itself(trace, site, operands, np.equal)
    replacement = _held(values.dtype, value)
    if _is_copy_on_write() and _is_all_true(trace, site, is_present):
        return _unchanged(source)
    return operands.labelled(type(source).fillna, CAPTURES[np.where](trace, site, is_present, values, replacement))


def _isna(method: Any, test: np.ufunc, trace: Trace, site: Site, source: Any, /) -> Any:
    """`isna`, and `notna`."""
    operands = _Operands((source,))
    return operands.labelled(method, _compared_with_itself(trace, site, operands, test))


def _compared_with_itself(trace: Trace, site: Site, operands: _Operands, test: np.ufunc) -> Any:
    """Only a missing value is not equal to itself."""
    if (values := operands.arrays[0]).dtype.kind != "f":
        raise Refusal("only floats can be missing")
    return ufuncs.ufunc(trace, site, test, (values, values), None)


def _clip(trace: Trace, site: Site, source: Any, /, lower: Any = None, upper: Any = None) -> Any:
    """Unlike NumPy, pandas sorts the bounds, and keeps a zero that has the other sign than its bound."""
    if type(source) not in _LABELLED or (lower is None and upper is None):
        raise Refusal("there is nothing to clip")
    operands = _Operands((source, *[bound for bound in (lower, upper) if bound is not None]))
    values, *bounds = operands.values
    if len(operands.arrays) > 1 or not all(map(math.isfinite, bounds)):
        raise Refusal("a kernel takes only finite numbers as bounds")
    _check_choice(operands)
    bounds = [_held(values.dtype, bound) for bound in (min(bounds), max(bounds))[: len(bounds)]]
    tests = [test for test, bound in ((np.less, lower), (np.greater, upper)) if bound is not None]

    def beyond(test: np.ufunc, bound: Any) -> Any:
        return ufuncs.ufunc(trace, site, test, (values, bound), None)

    if _is_copy_on_write():
        outside = functools.reduce(
            lambda *both: ufuncs.ufunc(trace, site, np.logical_or, both, None), map(beyond, tests, bounds)
        )
        within = ufuncs.ufunc(trace, site, np.logical_not, (outside,), None)
        del outside
        if _is_all_true(trace, site, within):
            return _unchanged(source)
    clipped = values
    for test, bound in zip(tests, bounds, strict=True):
        clipped = CAPTURES[np.where](trace, site, beyond(test, bound), bound, clipped)
    return operands.labelled(type(source).clip, clipped)


def _numpys_clip(trace: Trace, site: Site, a: Any, a_min: Any, a_max: Any) -> Any:
    return _clip(trace, site, a, a_min, a_max)


def _check_choice(operands: _Operands) -> None:
    operands.check_copies()
    if _goes_to_numexpr(operands) and operands.arrays[0].dtype == np.int64:  # It returns long long for long.
        raise Refusal(_NUMEXPR_DIFFERS)


def _held(dtype: DType, number: Any) -> Any:
    """The number in that dtype. It refuses one for which pandas would choose another dtype."""
    is_integer = type(number) in INTEGERS
    if (dtype.kind in "iu" and is_integer) or (dtype.kind == "f" and (is_integer or isinstance(number, float))):
        exact = int(number) if is_integer else float(number)
        with np.errstate(all="ignore"):
            held = dtype.type(exact)
        if held.item() == exact or math.isnan(exact):
            return held
    raise Refusal(f"pandas may choose another dtype than {dtype} for {number}")


def _unchanged(source: Any) -> Any:
    """The result if nothing is replaced."""
    if _IS_PANDAS_2:
        raise Refusal("it replaces nothing")
    return source.copy(deep=False)


def _is_copy_on_write() -> bool:
    """If so, `where` and `clip` return a view when they replace nothing."""
    return not _IS_PANDAS_2 or options.mode.copy_on_write is True


def _is_all_true(trace: Trace, site: Site, condition: Array) -> bool:
    """This is a break, since the answer is needed now."""
    if trace.buffers.is_stale(condition):
        return bool(CAPTURES[np.ufunc.reduce](trace, site, np.logical_and, condition, None))
    return bool(condition.all())


def _numpys_where(trace: Trace, site: Site, condition: Any, x: Any, y: Any, /) -> Any:
    """NumPy takes the values, whatever their labels are, and returns an array."""
    things = [_values(each) if type(each) in _LABELLED else each for each in (condition, x, y)]
    return CAPTURES[np.where](trace, site, *things)


def _to_numpy(trace: Trace, site: Site, source: Any, /) -> Any:
    _values(source)  # Of one array of numbers, it is a view.
    return source.to_numpy()


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _numpys_where,
    np.clip: _numpys_clip,
    **{kind.to_numpy: _to_numpy for kind in _LABELLED},
    **{kind.abs: functools.partial(_elementwise, abs) for kind in _LABELLED},
    **{method: functools.partial(_arithmetic_method, method) for method in _METHODS},
    **{kind.clip: _clip for kind in _LABELLED},
    **{kind.fillna: _fillna for kind in _LABELLED},
    **{kind.isna: functools.partial(_isna, kind.isna, np.not_equal) for kind in _LABELLED},
    **{kind.notna: functools.partial(_isna, kind.notna, np.equal) for kind in _LABELLED},
    **{method: functools.partial(_where, method) for kind in _LABELLED for method in (kind.where, kind.mask)},
}
