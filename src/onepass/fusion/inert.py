"""What is known to run no foreign code. Whatever is not listed here, nor entered, is foreign."""

from __future__ import annotations

import builtins
import enum
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.headers import ARRAY_TYPES, Array, owner_of
from onepass.arrays.sites import Site
from onepass.ops import arithmetic, gathering, joining, selection

PYTHON_NUMBERS = frozenset({int, float, complex})
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
NUMBERS = PYTHON_NUMBERS | NUMPY_NUMBERS | {np.datetime64, np.timedelta64}
INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_DTYPES = frozenset(type(np.dtype(code)) for code in np.typecodes["All"])

VALUES = NUMBERS | {
    *(bool, str, bytes, range, types.NoneType, types.EllipsisType, types.NotImplementedType, type(np._NoValue)),
    *_DTYPES,
    *(np.ufunc, np.finfo, np.iinfo, np.str_, np.bytes_, np._CopyMode, types.UnionType),
}
"""The types of *values*: immutable objects that refer to no foreign code and to no array.

NumPy's and Python's own classes are values too. `is_builtin_class` tells those, since their type is `type`.
"""

CONTAINERS = frozenset({tuple, list, dict, set, frozenset, type({}.keys()), type({}.values()), type({}.items())})
ITERATORS = frozenset(map(type, map(iter, ((), [], range(0), {}, {}.values(), {}.items()))))
_PLAIN_TEXT = _DTYPES | {str, int, float, bool, types.NoneType}
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9
"""The flags of a class whose attributes cannot be set, and of one that was made at run time."""
_DEEPEST = 8
"""Containers that are nested more deeply count as foreign."""
LARGEST_CONTAINER = 1 << 11
"""No hook looks at more items than this. A use of all the items of a larger container counts as foreign code."""
LARGEST_CONSTANT = 64
"""Items in an array that is computed at once from constants, so that code can branch on it, as `np.pad` does."""


def arrays_in(things: Iterable[Any]) -> list[Array] | None:
    """The arrays among values, arrays and built-in containers of them. None if there is anything else, or too much."""
    found: list[Array] = []
    return found if _collect(things, found, _DEEPEST, LARGEST_CONTAINER) >= 0 else None


def _collect(things: Iterable[Any], found: list[Array], depth: int, room: int) -> int:
    """Returns how many more items may be looked at, or a negative number if it has failed."""
    for thing in things:
        if (kind := type(thing)) in VALUES:
            continue
        if kind in ARRAY_TYPES and not thing.dtype.hasobject:
            found.append(thing)
        elif kind is slice or kind in CONTAINERS:
            if kind is not slice and (room := room - len(thing)) < 0:
                return -1
            if not VALUES.issuperset(map(type, parts := parts_of(thing))):
                if not depth or (room := _collect(parts, found, depth - 1, room)) < 0:
                    return -1
        elif not is_builtin_class(thing):
            return -1
    return room


def can_be_constant(result: Any) -> bool:
    """Whether a result computed from constants is a constant too: it is small, and a replay's copy has its layout."""
    is_small = type(result) is np.ndarray and owner_of(result).size <= LARGEST_CONSTANT
    return is_small and result.flags.writeable and result.copy("K").strides == result.strides


def parts_of(container: Any) -> Any:
    kind = type(container)
    if kind is slice:
        return container.start, container.stop, container.step
    return (*container, *container.values()) if kind is dict else container


def is_builtin_class(thing: object) -> bool:
    if type(thing) is not type:
        return False
    if thing.__module__ == "builtins":  # A class that `exec` has made may claim that module too.
        return bool(thing.__flags__ & IMMUTABLE_TYPE)
    return thing.__module__ in ("numpy", "ml_dtypes")


def is_plain_text(things: Iterable[Any]) -> bool:
    """Whether writing them as text reads no setting. NumPy's arrays and scalars follow `np.set_printoptions`."""
    return all(is_plain_text(each) if type(each) is tuple else type(each) in _PLAIN_TEXT for each in things)


def may_run_code(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether a call on nothing but values and arrays can still reach foreign code, or settings that have no guard."""
    things = (*arguments, *keywords.values()) if keywords else arguments
    for each in (function, *things):  # A ufunc may also be `self` or a `key`.
        if type(each) is np.ufunc and not is_inert_ufunc(each):
            return True
    if function is str or function is repr:
        return len(things) > 1 or not is_plain_text(things)
    if function is str.format:  # The type "n" follows the locale.
        return not is_plain_text(things) or (bool(arguments) and "n}" in str(arguments[0]))
    return function in _WITH_FOREIGN_CODE


def is_value(thing: object) -> bool:
    """Whether it is a value, or a built-in container of nothing else."""
    return type(thing) in VALUES or arrays_in((thing,)) == []


class Kind(enum.Enum):
    """What a listed function does with its arguments."""

    TYPES = enum.auto()
    """Looks only at the class, of any object."""
    SHALLOW = enum.auto()
    """Goes through containers without looking at their items."""
    HEADERS = enum.auto()
    """Looks only at the headers of arrays, and may return views."""
    ARITHMETIC = enum.auto()
    """Returns a number, of a type that does not depend on the values."""
    COMPUTES = enum.auto()
    """Reads arrays, and returns new ones whose layouts do not depend on the values. It may write to its `out`."""
    UPDATES = enum.auto()
    """Writes to its first argument."""
    INSPECTS = enum.auto()
    """Reads arrays, and returns something whose form may depend on their values."""
    DRAWS = enum.auto()
    """As `COMPUTES`, but it advances the random generator that is its first argument."""


class Call(NamedTuple):
    """An inert call."""

    site: Site
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    arrays: list[Array]
    kind: Kind
    writes: Sequence[Array] = ()

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "a call"))


def _named(space: Any, names: str) -> list[Any]:
    return [getattr(space, name) for name in names.split() if hasattr(space, name)]


_MATH = [each for name, each in vars(math).items() if callable(each) and not name.startswith("_")]

FUNCTIONS: dict[Any, Kind] = {
    **dict.fromkeys(_named(builtins, "isinstance issubclass type callable"), Kind.TYPES),
    **dict.fromkeys(
        [*_named(builtins, "len tuple list zip enumerate reversed slice"), itertools.product], Kind.SHALLOW
    ),
    **dict.fromkeys(
        [
            *_named(np, "result_type can_cast promote_types dtype finfo iinfo issubdtype isdtype isscalar iterable"),
            *_named(np, "shape ndim size iscomplexobj isrealobj broadcast_shapes errstate"),
            *_named(np, "transpose swapaxes moveaxis rollaxis squeeze expand_dims flip fliplr flipud diagonal"),
            *_named(np, "broadcast_to matrix_transpose"),
            *_named(np.ndarray, "transpose swapaxes squeeze view diagonal"),
            *_named(np.lib.array_utils, "normalize_axis_index normalize_axis_tuple"),
            sliding_window_view,
        ],
        Kind.HEADERS,
    ),
    **dict.fromkeys(
        [*_MATH, *_named(builtins, "float int complex bool abs round divmod pow min max")], Kind.ARITHMETIC
    ),
    **dict.fromkeys(NUMPY_NUMBERS, Kind.ARITHMETIC),
    **dict.fromkeys(
        [
            *_named(np, "array asarray asanyarray ascontiguousarray asfortranarray empty zeros empty_like"),
            *_named(np, "dot vdot inner tensordot einsum sort argsort lexsort where concatenate interp count_nonzero"),
            *_named(np, "convolve correlate searchsorted broadcast_arrays take_along_axis select unravel_index"),
            *_named(np, "ndarray diag median"),
            *_named(np.linalg, "solve inv cholesky det slogdet eigh eigvalsh qr svd"),
            *_named(np.ndarray, "astype copy take reshape ravel flatten dot argsort argmin argmax cumsum cumprod"),
            *_named(np.ndarray, "argpartition round conj conjugate trace searchsorted choose item"),
            *_named(np.ufunc, "reduce accumulate outer reduceat"),
            *_named(np._core.multiarray, "_monotonicity"),
        ],
        Kind.COMPUTES,
    ),
    **dict.fromkeys(
        [
            *_named(np, "copyto putmask put put_along_axis fill_diagonal"),
            *_named(np.ndarray, "fill sort put partition"),
            np.ufunc.at,
        ],
        Kind.UPDATES,
    ),
    **dict.fromkeys(
        [
            *_named(builtins, "range str repr sorted sum all any set frozenset dict"),
            *_named(np, "arange linspace logspace eye identity tri bincount unique histogram percentile"),
            *_named(np, "quantile datetime64 timedelta64 datetime_data min_scalar_type may_share_memory"),
            *_named(np.ndarray, "nonzero repeat compress tolist tobytes"),
            operator.index,
        ],
        Kind.INSPECTS,
    ),
}

_OPERATORS = {
    *_named(arithmetic, "add subtract multiply divide maximum minimum add_n"),
    *_named(gathering, "take take_along_axis"),
    *_named(joining, "concatenate stack ascontiguousarray"),
    selection.where,
}

_TRANSFORMS = {kind + axes for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")}

_OUT_POSITIONS: dict[Any, int] = {
    **dict.fromkeys(_named(np.ndarray, "dot argmin argmax round choose"), 2),
    **dict.fromkeys(_named(np, "dot concatenate median"), 2),
    **dict.fromkeys([*_named(np.ndarray, "take cumsum cumprod compress"), np.percentile, np.quantile], 3),
    **dict.fromkeys(_named(np.ufunc, "reduce accumulate"), 4),
    **dict.fromkeys([np.ndarray.trace, np.ufunc.reduceat], 5),
    **dict.fromkeys(_named(np.ndarray, "conj conjugate"), 1),
    **dict.fromkeys(
        _named(arithmetic, "add subtract multiply divide maximum minimum") + _named(joining, "concatenate stack"), 2
    ),
    gathering.take: 3,
}

_WITH_FOREIGN_CODE = frozenset({str.format_map, str.encode, bytes.decode, np.generic.tofile, np.generic.dump})
"""Methods of values that format any object, look up a codec or write a file."""

OVERWRITE_PLACES: dict[Any, int] = {np.median: 3, np.percentile: 4, np.quantile: 4}
"""Where `overwrite_input` stands when it is given by position."""

SHAPED_BY_FIRST = frozenset({np.empty, np.zeros, np.ndarray})
"""The shape of their result is the value of their first argument."""

BLIND_TO_LENGTHS = frozenset(_named(np, "result_type can_cast ndim isscalar iscomplexobj isrealobj"))
"""Their result does not depend on the lengths of their arrays."""

READ_ONCE = frozenset(each for space in (np, np.ndarray) for each in _named(space, "sum prod mean min max any all"))
"""Reductions that go through their array once, and do not look at its values afterwards."""


def _is_transform(function: Any) -> bool:
    """Whether it is one of `np.fft`'s. By name, since an interrupted import of that module cannot be repeated."""
    is_dispatcher = type(function) is DISPATCHER
    return is_dispatcher and function.__name__ in _TRANSFORMS and function.__module__ == "numpy.fft"


def out_place(function: Any) -> int | None:
    """Where `out` stands when it is given by position."""
    if type(function) is np.ufunc:
        return function.nin
    return 4 if _is_transform(function) else _OUT_POSITIONS.get(function)


def kind_of(function: Any, arguments: Sequence[Any]) -> Kind | None:
    """For what `FUNCTIONS` does not list: ufuncs, transforms, onepass's operators, and the methods of values."""
    if type(function) is np.ufunc or function in _OPERATORS or _is_transform(function):
        return Kind.COMPUTES
    is_method = type(function) is types.MethodDescriptorType and arguments and type(arguments[0]) in VALUES
    return Kind.INSPECTS if is_method else None


@functools.lru_cache(256)
def is_inert_ufunc(ufunc: np.ufunc) -> bool:
    """Whether it is NumPy's or SciPy's own. One that `np.frompyfunc` or Numba has made may do anything."""
    spaces = np._core.umath, np.linalg._umath_linalg, sys.modules.get("scipy.special")
    return any(getattr(space, ufunc.__name__, None) is ufunc for space in spaces)
