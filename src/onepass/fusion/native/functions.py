"""The built-in functions, `math`, and NumPy's scalar types, each as a function of items."""

from __future__ import annotations

import cmath
import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from onepass.codegen.values import I64, Value
from onepass.fusion.native import (
    conversions,
    floats,
    foreign,
    heap,
    iterators,
    memos,
    polyfills,
    scalars,
    sequences,
    ufuncs,
)
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.expressions import computed
from onepass.fusion.native.floats import Check
from onepass.fusion.native.items import (
    COMPLEX,
    INT,
    NONE,
    NUMPY_DTYPES,
    Array,
    Character,
    Closure,
    Constant,
    Enumerate,
    Folded,
    Generated,
    Inlined,
    Item,
    Method,
    Object,
    Range,
    Scalar,
    Slice,
    Tuple,
    Zip,
    as_scalar,
    described,
    is_none,
    item_of,
    new_tuple,
    python_number,
)
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

_function: Any

_OF_THE_C_LIBRARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"),
)
"""`math` calls these for any finite argument. It computes its other functions itself, or has special cases in them."""


def number(t: Translator, item: Item) -> Scalar:
    if (found := as_scalar(t.code, item)) is None:
        raise Unsupported(f"it takes {described(item)} for a number")
    return found


def real(t: Translator, item: Item) -> Value:
    return scalars.as_float(t, number(t, item))


def truth(t: Translator, item: Item) -> Value:
    if scalar := as_scalar(t.code, item):
        return conversions.truth(scalar)
    if type(item) is Array and item.ndim == 1:
        t.require(item.shape[0] == 1)
        return truth(t, heap.load_scalar(item.data, item.dtype))
    if type(item) is Constant and item.thing is None:
        return t.code.bit(False)
    if type(item) is Tuple:
        heap.require_tuples_own(t, item.cls, "__bool__")
    if type(item) in (Tuple, Range) or sequences.is_a(item, list, tuple, str, dict, set, frozenset, collections.deque):
        return sequences.length(t, item) != 0
    if type(item) is Object and not any(heap.class_entry(t, item.cls, name) for name in ("__bool__", "__len__")):
        return t.code.bit(True)
    raise Unsupported(f"it asks for the truth of {described(item)}")


def class_of(t: Translator, item: Item) -> type:
    if scalar := as_scalar(t.code, item):
        return type(heap.example_of(ufuncs.settled(t, scalar))[0])
    if type(item) in (Object, Tuple):
        return item.cls  # type: ignore[no-any-return]
    if type(item) is Constant:
        return type(item.thing)
    if (type(item) is Array and item.is_plain) or type(item) in (Range, Slice, Character):
        return {Array: np.ndarray, Range: range, Slice: slice, Character: str}[type(item)]
    raise Unsupported(f"it asks for the type of {described(item)}")


# Loops


@native(range)
def range_of(t: Translator, first: Item, stop: Item = None, step: Item = None, /) -> Range:
    given = [conversions.index(t, each, "a range's bound") for each in (first, stop, step) if each is not None]
    start, end, stride = (
        (t.code.integer(0), *given, t.code.integer(1)) if stop is None else (*given, t.code.integer(1))[:3]
    )
    t.require(stride != 0)
    return Range(start, end, stride)


@native(enumerate)
def _enumerate(t: Translator, iterable: Item, start: Item = None) -> Item:
    count = t.code.integer(0) if start is None else conversions.index(t, start, "the start of a count")
    return Enumerate(iterators.iterate(t, computed(t, iterable)), count)


@native(zip)
def _zip(t: Translator, first: Item, /, *others: Item, strict: Item = None) -> Item:
    is_strict = strict is not None and t.fork(truth(t, strict))
    return Zip(tuple([iterators.iterate(t, computed(t, each)) for each in (first, *others)]), is_strict)


native(reversed)(lambda t, item, /: iterators.backward(t, computed(t, item)))
native(np.ndindex)(iterators.indices)


@native(itertools.product)
def _product(t: Translator, *ranges: Item) -> Item:
    if not all(type(each) is Range and (known(each.start), known(each.step)) == (0, 1) for each in ranges):
        raise Unsupported("product has a native form only for ranges from 0")
    return iterators.indices(t, *[python_number(each.stop.maximum(0)) for each in ranges])


def _consumed(item: Item) -> Item:
    return item.items if type(item) is Generated else item


def _consuming(polyfill: Callable[..., Any]) -> Callable[..., Item]:
    return lambda t, items, /: Inlined(polyfill, [_consumed(items)])


native(any)(_consuming(polyfills.any_of))
native(all)(_consuming(polyfills.all_of))


@native(list)
def _list(t: Translator, items: Item, /) -> Item:
    if sequences.is_a(items := _consumed(items), list):
        return sequences.get(t, items, item_of(t.code, slice(None)))
    return Inlined(polyfills.listed, [items])


def fold_for(t: Translator, function: Any, start: Item = None) -> Folded | None:
    """The first state of `sum`, `min` or `max`. None for any other function."""
    if function is sum:
        state = item_of(t.code, 0) if start is None else number(t, start), item_of(t.code, 0.0), item_of(t.code, True)
        return Folded(new_tuple(t.code, state), Constant(polyfills.added))
    is_extreme = function is min or function is max
    return Folded(NONE, Constant(polyfills.larger if function is max else polyfills.smaller)) if is_extreme else None


def _fold(fold: Any, items: Item, finish: Callable[..., Any]) -> Item:
    if type(items := _consumed(items)) is Folded:
        return Inlined(finish, [items.state])
    return Inlined(polyfills.folded, [fold.step, fold.state, items, Constant(finish)])


native(sum)(lambda t, items, /, start=None: _fold(fold_for(t, sum, start), items, polyfills.total_found))


@native(tuple)
def _tuple(t: Translator, items: Item, /) -> Item:
    if type(items) is not Tuple or items.cls is not tuple:
        raise Unsupported(f"it makes a tuple of {described(items)}")
    return items


@native(len)
def _len(t: Translator, item: Item, /) -> Item:
    return python_number(sequences.length(t, computed(t, item)))


@native(slice)
def _slice(t: Translator, first: Item, stop: Item = None, step: Item = None, /) -> Item:
    none = Constant(None)
    return Slice(none, first, none) if stop is None else Slice(first, stop, none if step is None else step)


@native(type)
def _type(t: Translator, item: Item, /) -> Item:
    return Constant(class_of(t, item))


@native(isinstance)
def _isinstance(t: Translator, item: Item, classes: Item, /) -> Item:
    listed, cls = classes.parts if type(classes) is Tuple else [classes], class_of(t, item)
    if not all(type(each) is Constant and type(each.thing) is type for each in listed) or (
        type(item) is Object and cls.__module__ != "builtins"
    ):
        raise Unsupported("isinstance of these may run code")
    return item_of(t.code, issubclass(cls, tuple([each.thing for each in listed])))


@native(ord)
def _ord(t: Translator, text: Item, /) -> Item:
    if type(text) is not Character:
        return foreign.call_on_numbers(t, ord, [text]) if sequences.is_text(text) else number(t, Constant(None))
    return python_number(text.code_point)


# Numbers


def _changes_nothing(key: Item) -> bool:
    """A polyfill's own effects are taken for harmless, so it may not call just any compiled function."""
    if type(key) is Method:
        return type(key.function) is str and key.function == "get"
    return (
        key.thing in (None, abs, len)
        if type(key) is Constant
        else type(key) is Closure or sequences.is_a(key, FunctionType)
    )


def _extreme(function: Any, beats: Callable[..., Any]) -> None:
    @native(function)
    def extreme(t: Translator, first: Item, /, *others: Item, key: Item = NONE, default: Item = None) -> Item:
        if not is_none(key) or default is not None:
            if others or not _changes_nothing(key):
                raise Unsupported(f"{function.__name__} has no native form for these arguments")
            defaults = new_tuple(t.code, [] if default is None else [computed(t, default)])
            return Inlined(polyfills.best_by, [_consumed(first), key, item_of(t.code, function is max), defaults])
        if not others:
            return _fold(fold_for(t, function), first, polyfills.best_found)
        best = first
        for other in others:
            one, two = number(t, other), number(t, best)
            is_better = scalars.operate(t, beats, one, two).value
            is_one_owner = one.is_python.name == two.is_python.name or is_better.type.lanes == 1
            if type(best) is type(other) is Scalar and one.dtype.type is two.dtype.type and is_one_owner:
                whose = (
                    one.is_python
                    if one.is_python.name == two.is_python.name
                    else is_better.select(one.is_python, two.is_python)
                )
                best = Scalar(one.dtype, is_better.select(one.value, two.value), whose)
            else:
                best = other if t.fork(is_better) else best
        return best


_extreme(max, operator.gt)
_extreme(min, operator.lt)


@native(bool)
def _bool(t: Translator, item: Item, /) -> Item:
    return python_number(truth(t, item))


@native(float)
def _float(t: Translator, item: Item, /) -> Item:
    if sequences.is_a(item, str) and item.example.thing.lstrip("+-") in ("inf", "nan"):
        t.require(item.pointer == t.code.object(item.example.thing))
        return item_of(t.code, float(item.example.thing))
    return item if type(item) is Constant and type(item.thing) is float else python_number(real(t, item))


@native(int)
def _int(t: Translator, item: Item, /) -> Item:
    return python_number(conversions.converted(t, number(t, item), INT).value)


native(operator.index)(lambda t, item, /: python_number(conversions.index(t, item, "an index")))


@native(complex)
def _complex(t: Translator, first: Item, second: Item = None, /) -> Item:
    if second is None:
        return conversions.converted(t, number(t, first), COMPLEX)._replace(is_python=t.code.bit(True))
    return Scalar(COMPLEX, real(t, first), t.code.bit(True), real(t, second))


@native(divmod)
def _divmod(t: Translator, dividend: Item, divisor: Item, /) -> Item:
    return Inlined(polyfills.divided, [number(t, dividend), number(t, divisor)])


def _rounding(function: Callable[..., Any], direction: str) -> None:
    @native(function)
    def rounded(t: Translator, item: Item, /, *digits: Item) -> Item:
        if (given := number(t, item)).dtype.kind in "bc":
            raise Unsupported(f"{function.__name__} of this type has no native form")
        if digits:
            given = ufuncs.settled(t, given)
            call = foreign.call_on_numbers if known(given.is_python) else foreign.call_numpy
            return call(t, function, [given, *[number(t, each) for each in digits]])
        if ufuncs.agreed(t, [given], functools.partial(scalars.sample_result, function))[0] is not int:
            raise Unsupported(f"{function.__name__} of this type has no native form")
        if given.dtype.kind != "f":  # One of NumPy's integers may go through a float.
            t.require(given.is_python | conversions.is_exact_as_float(given.value))
            return _int(t, given)
        return _int(t, given._replace(value=ufuncs.numbers(t).round(given.value, direction)))


for _function, _direction in ((round, "rint"), (math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
    _rounding(_function, _direction)


def _cast(t: Translator, dtype: np.dtype[Any], item: Item, /) -> Item:
    return conversions.converted(t, number(t, item), dtype, wraps=True)


for _kind, _dtype in NUMPY_DTYPES.items():
    native(_kind)(lambda t, item, /, *, _dtype=_dtype: _cast(t, _dtype, item))


# The module `math`


def _checked(t: Translator, result: Value, *inputs: Value) -> Scalar:
    return python_number(t.check(Check(result, inputs, raises=t.code.bit(True))))


def _of_the_c_library(name: str) -> None:
    @native(getattr(math, name))
    def call(t: Translator, item: Item, /, *base: Item) -> Item:
        if base:
            return _on_numbers(getattr(math, name), t, item, *base)
        return _checked(t, memos.call_math(t, name, value := real(t, item)), value)


def _on_numbers(function: Callable[..., Any], t: Translator, /, *items: Item) -> Item:
    numbers = [number(t, each) for each in items]
    if function.__module__ == "math" and any(each.dtype.kind == "c" for each in numbers):
        raise Unsupported("it makes a complex number real")
    return foreign.call_on_numbers(t, function, numbers)


for _module in (math, cmath):
    for _name, _function in vars(_module).items():
        if callable(_function) and _name[0] != "_" and _name not in ("floor", "ceil", "trunc"):
            native(_function)(functools.partial(_on_numbers, _function))
for _name in _OF_THE_C_LIBRARY:
    _of_the_c_library(_name)


@native(math.sqrt)
def _sqrt(t: Translator, item: Item, /) -> Item:
    t.require(~((value := real(t, item)) < 0.0))
    return python_number(value.intrinsic("sqrt"))


@native(math.fabs)
def _fabs(t: Translator, item: Item, /) -> Item:
    return python_number(real(t, item).intrinsic("fabs"))


@native(math.copysign)
def _copysign(t: Translator, size: Item, sign: Item, /) -> Item:
    t.require(~floats.is_nan(signed := real(t, sign)))  # The sign of a NaN is left open.
    return python_number(real(t, size).intrinsic("copysign", signed))


native(math.radians)(lambda t, item, /: python_number(real(t, item) * math.radians(1.0)))
native(math.degrees)(lambda t, item, /: python_number(real(t, item) * math.degrees(1.0)))


@native(math.gcd)
def _gcd(t: Translator, *items: Item) -> Item:
    code, result = t.code, t.code.integer(0)
    for item in items:
        size = scalars.operate(t, abs, python_number(conversions.index(t, item, "an argument of gcd"))).value
        larger, smaller = code.variable(size.bits), code.variable(result.bits)
        with code.loop() as steps:
            steps.leave_if(smaller.value == 0)
            larger.value, smaller.value = smaller.value, larger.value % smaller.value
        result = larger.value.to(I64)
    return python_number(result)


@native(math.pow)
def _pow(t: Translator, base: Item, exponent: Item, /) -> Item:
    return scalars.operate(t, operator.pow, python_number(real(t, base)), python_number(real(t, exponent)))


@native(math.atan2)
def _atan2(t: Translator, y: Item, x: Item, /) -> Item:
    values = real(t, y), real(t, x)
    t.require(floats.every(map(floats.is_finite, values)))
    return python_number(memos.call_math(t, "atan2", *values))


for _function, _test in (
    (math.isnan, floats.is_nan),
    (math.isfinite, floats.is_finite),
    (math.isinf, lambda value: value.intrinsic("fabs") == math.inf),
):
    native(_function)(lambda t, item, /, *, _test=_test: python_number(_test(real(t, item))))


def _described_dtype(function: Callable[[Any], Any]) -> None:
    @native(function)
    def describe(t: Translator, item: Item, /) -> Item:
        if type(item) is not Constant or not (
            item.thing in NUMPY_DTYPES or item.thing is float or isinstance(item.thing, np.dtype)
        ):
            raise Unsupported(f"it asks for the limits of {described(item)}")
        try:
            return t.source((function, id(item.thing)), lambda: Constant(function(item.thing)))
        except ValueError as error:
            raise Unsupported(str(error)) from None


for _function in (np.finfo, np.iinfo, np.dtype):
    _described_dtype(_function)
