"""Captures of xarray's operations.

xarray computes with any array that has NumPy's protocols. So it makes each call itself, on a `_Recording` in place of
each array, and the labels, names, attributes and error modes are its own. Whatever else it asks of one is refused, such
as the gather that aligns it. Operands with the very same labels skip the aligning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray
from numpy._core import _methods
from numpy.lib.mixins import NDArrayOperatorsMixin
from xarray import DataArray, Dataset
from xarray.indexes import PandasIndex, PandasMultiIndex

from onepass.arrays.dispatching import UFUNCS
from onepass.arrays.headers import Array
from onepass.arrays.sites import Site
from onepass.fusion.captures import operators, ufuncs
from onepass.fusion.captures.registry import CAPTURES
from onepass.fusion.inert import NUMBERS, arrays_in, is_value
from onepass.fusion.labelled.pandas import compares_natively
from onepass.fusion.lookup import find
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import Refusal

FUNCTIONS = frozenset({np.where, xarray.where, DataArray.where, DataArray.clip})

_PLAIN_NAMES = frozenset({str, type(None)})
_HEADERS = frozenset({"shape", "size", "ndim", "dims", "name", "dtype", "values", "data"})


def apply(trace: Trace, site: Site, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if function is np.where:  # NumPy takes the values, whatever their labels are, and returns an array.
        condition, x, y = [_values(each) if type(each) is DataArray else each for each in arguments]
        return CAPTURES[np.where](trace, site, condition, x, y, **keywords)
    if not keywords.keys() <= {"cond", "other", "x", "y", "min", "max", "keep_attrs"}:
        raise Refusal("no kernel takes these keywords")
    if len(arguments) > (function.nin if type(function) is np.ufunc else 3):
        raise Refusal("no kernel takes these arguments")

    def stand_in(thing: Any) -> Any:
        if type(thing) is DataArray:
            _check_labels(thing)
            data = _values(thing)
            return thing._replace(thing.variable._replace(data=_Recording(trace, site, data))) if data.ndim else thing
        if type(thing) is np.ndarray and thing.dtype.kind in "biufc":
            return _Recording(trace, site, thing)
        if type(thing) in NUMBERS or type(thing) is bool or thing is None:
            return thing
        raise Refusal(f"xarray has to convert a {type(thing).__name__}")

    stand_ins = list(map(stand_in, arguments))
    if function in UFUNCS and len(arguments) == 2 and not keywords and _need_no_aligning(*arguments):
        # Aligning would take most of the time, and only make a shallow copy of each operand.
        left, right = stand_ins
        result = function(left.copy(deep=False), right.variable)
        result.name = left.name if left.name == right.name else None
    else:
        result = function(*stand_ins, **{name: stand_in(each) for name, each in keywords.items()})
    if type(result) is not DataArray or type(result.data) is not _Recording:
        raise Refusal("it has no array to work on")
    result.data = result.data._array
    return result


def attribute(owner: Any, name: str) -> Any:
    if find(type(owner), name) is None:
        return item(owner, name)
    if type(owner) is not DataArray or name not in _HEADERS:
        raise Refusal("it could read or write any array")
    _values(owner)
    return getattr(owner, name)


def item(dataset: Any, key: Any) -> Any:
    """A variable of a Dataset, which shares its array."""
    if type(dataset) is not Dataset or type(key) is not str or key not in dataset.data_vars:
        raise Refusal("only reading a variable of a Dataset is captured")
    _check_indexes(dataset)
    return dataset[key]


def _values(labelled: Any) -> Array:
    data = labelled.variable._data  # The public attribute would load a file's array.
    if type(data) is not np.ndarray or data.dtype.kind not in "biufc":
        raise Refusal("its data is no array of numbers in memory")
    return data


def _check_indexes(labelled: Any) -> None:
    if not all(type(index) in (PandasIndex, PandasMultiIndex) for index in labelled._indexes.values()):
        raise Refusal("an index has code of its own")


def _check_labels(labelled: Any) -> None:
    """Refuse unless xarray can compare and copy the labels and attributes without running foreign code."""
    _check_indexes(labelled)
    is_inert = is_value((labelled.name, labelled.dims)) and arrays_in((labelled.attrs,)) is not None
    for name, coordinate in labelled._coords.items():
        if name in labelled._indexes:
            is_inert = is_inert and compares_natively(labelled._indexes[name].index)
        else:
            is_inert = is_inert and type(coordinate._data) is np.ndarray and not coordinate.dtype.hasobject
        is_inert = is_inert and arrays_in((coordinate.attrs,)) is not None
    if not is_inert:
        raise Refusal("its labels or attributes are lazy, or have code of their own")


def _need_no_aligning(left: Any, right: Any) -> bool:
    """Whether an operator's operands have the very same labels, as two variables of one Dataset have."""
    if not (type(left) is type(right) is DataArray and xarray.get_options()["arithmetic_join"] == "inner"):
        return False
    if (left.dims, left.shape) != (right.dims, right.shape) or {type(left.name), type(right.name)} - _PLAIN_NAMES:
        return False
    if list(left._coords) != list(right._coords) or left._indexes.keys() != right._indexes.keys():
        return False
    for name, own in left._coords.items():
        other = right._coords[name]
        if name in left._indexes:
            is_same = left._indexes[name].index.is_(right._indexes[name].index)
        else:
            is_same = own._data is other._data
        if not (is_same and own.dims == other.dims and is_value((own.attrs, other.attrs)) and own.attrs == other.attrs):
            return False
    return True


class _Recording(NDArrayOperatorsMixin):
    """Stands in for an array, which may be unfilled, and records what xarray computes with it."""

    __slots__ = ("_array", "_site", "_trace", "dtype", "ndim", "shape")

    def __init__(self, trace: Trace, site: Site, array: Array) -> None:
        self._trace, self._site, self._array = trace, site, array
        self.dtype, self.ndim, self.shape = array.dtype, array.ndim, array.shape

    def _record(self, capture: Callable[..., Any], *arguments: Any, **keywords: Any) -> _Recording:
        self._trace.forget_modes()  # xarray may have changed `np.errstate`.
        try:
            return self._like(capture(self._trace, self._site, *map(_unwrapped, arguments), **keywords))
        finally:
            self._trace.forget_modes()

    def _like(self, array: Array) -> _Recording:
        return _Recording(self._trace, self._site, array)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(each, DataArray | xarray.Variable) for each in inputs):
            return NotImplemented
        if method != "__call__" or keywords:
            raise Refusal("no kernel takes these keywords")
        return self._record(ufuncs.ufunc_call, ufunc, *inputs)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, DataArray):
            raise Refusal("the base has no labels")
        return self._record(operators.apply, np.power, (self._array, _unwrapped(exponent)))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.where:
            return self._record(CAPTURES[np.where], *arguments)
        if function is np.clip:
            return _methods._clip(*arguments, **keywords)  # type: ignore[attr-defined]
        if function is np.transpose:
            return self.transpose(*arguments[1:], **keywords)
        if function is np.result_type:
            return np.result_type(*map(_unwrapped, arguments))
        raise Refusal(f"xarray calls {function.__name__}")

    def astype(self, dtype: Any, **keywords: Any) -> _Recording:
        return self._record(CAPTURES[np.ndarray.astype], self, dtype, **keywords)

    def transpose(self, axes: Any) -> _Recording:
        return self._like(self._array.transpose(axes))

    def __getitem__(self, key: Any) -> _Recording:
        if type(key) is not tuple or not all(each is None or each is ... or type(each) is slice for each in key):
            raise Refusal("the labels are not identical")
        return self._like(self._array[key])

    def __array__(self, *arguments: Any, **keywords: Any) -> Array:
        raise Refusal("xarray reads the values")

    def __bool__(self) -> bool:
        raise Refusal("xarray reads the values")


def _unwrapped(thing: Any) -> Any:
    return thing._array if type(thing) is _Recording else thing
