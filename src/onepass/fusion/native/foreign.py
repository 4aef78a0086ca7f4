"""Calls a compiled function that changes nothing, with real objects, and without leaving native code.

If it raises, Python makes the call again. So this serves whatever has no native form, for some tens of nanoseconds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onepass.codegen.values import Value
from onepass.fusion.native import allocation, heap
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.boxes import Made
from onepass.fusion.native.items import NONE, Array, Constant, Item, Object, Scalar, Slice, Tuple, leaves
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_CALL_COST = 100


def _sample(t: Translator, item: Item, number: int | None) -> Any:
    """A real object on which the function can be tried. With a `number`, that takes the place of constants too."""
    match item:
        case Scalar():
            constant = known(item.value) if item.imaginary is None else None
            made = item.dtype.type(next(each for each in (number, constant, 1) if each is not None))
            return made.item() if t.fork(item.is_python) else made
        case Array():
            if not item.is_plain:
                raise Unsupported("it computes on a mapped or unaligned array")
            shape = [1 if known(each) == 1 else 2 for each in item.shape]
            if item.dtype.kind in "iu":
                return np.zeros(shape, item.dtype)  # They may be indices.
            # A matrix can be inverted, and a mask chooses all.
            is_matrix = shape == [2, 2] and item.dtype.kind != "b"
            return np.eye(2, dtype=item.dtype) if is_matrix else np.ones(shape, item.dtype)
        case Tuple():
            return tuple.__new__(item.cls, [_sample(t, each, number) for each in item.parts])
        case Slice():
            return slice(*[None if type(each) is Scalar else _sample(t, each, number) for each in item])
    return heap.example_of(item)[0]


def _example(t: Translator, function: Callable[..., Any], arguments: Sequence[Item]) -> Any:
    """What the function returns for samples. It is only a guess, since each real result is guarded."""
    for number in (None, 0, 2):  # A constant index may be too large for a sample, and 1 is no base for a logarithm.
        samples = [_sample(t, each, number) for each in arguments]
        try:
            with np.errstate(all="ignore"):
                return function(*samples)
        except Exception as error:
            reason = f"it is not known what {getattr(function, '__name__', 'a call')} returns: {error}"
    raise Unsupported(reason)


def _constant(t: Translator, item: Item) -> Any:
    """The value of a keyword."""
    if type(item) is Object and item.cls is str:
        t.require(item.pointer == t.code.object(item.example.thing))
    elif type(item) is not Constant and (type(item) is not Scalar or None in map(known, leaves(item, Value))):
        raise Unsupported("a keyword's value is not constant")
    return _sample(t, item, None)


def _result(
    t: Translator, function: Callable[..., Any], arguments: Sequence[Item], keywords: Mapping[str, Item]
) -> tuple[Value, Any]:
    """A new reference to the result, and an example of it."""
    if keywords:
        function = functools.partial(function, **{name: _constant(t, each) for name, each in keywords.items()})
    example = _example(t, function, arguments)
    sizes = [allocation.size_of(t, each) for each in leaves(tuple(arguments), Array)]
    t.flush_checks()
    t.charge(_CALL_COST + sum(sizes, t.code.integer(0)) // 4)
    return t.made(t.boxes.box(Made(function, arguments), is_lasting=False)), example


def call_on_numbers(t: Translator, function: Callable[..., Any], arguments: Sequence[Item]) -> Item:
    """For a function that neither warns nor lets go of the GIL, and returns numbers."""
    return _unboxed(t, *_result(t, function, arguments, {}))


def call_numpy(
    t: Translator, function: Callable[..., Any], arguments: Sequence[Item], keywords: Mapping[str, Item] = {}
) -> Item:
    """For a compiled function of NumPy's that writes to nothing, and returns numbers and new arrays."""
    t.set_flag("calls numpy")
    t.forget_latest_store()
    return _unboxed(t, *_result(t, function, arguments, keywords))


def update(t: Translator, function: Callable[..., Any], arguments: Sequence[Item]) -> None:
    """For a compiled function of NumPy's that writes to an array, and has written nothing if it raises."""
    t.set_flag("calls numpy")
    t.prepare_effect()
    t.charge(_CALL_COST)
    abi.drop(t.code, t.made(t.boxes.box(Made(function, arguments), is_lasting=False)))
    t.commit()


def change(t: Translator, function: Callable[..., Any], *arguments: Item) -> Item:
    """For a compiled function that changes a container, and is known to free nothing that has a finaliser."""
    t.prepare_effect()
    t.commit()
    t.charge(5)
    t.fail_if((result := t.boxes.box(Made(function, arguments))) == 0)
    abi.drop(t.code, result)
    return NONE


def _array(t: Translator, result: Value, example: Any) -> Item:
    """Any strides will do for several axes, since a small example may be contiguous by chance."""
    if example.ndim < 2:
        return heap.unbox(t, result, example)
    found = heap.unbox(t, result, np.ones([1 + (each != 1) for each in (*example.shape, 0)], example.dtype)[..., 0])
    if type(found) is Array and example.ndim == 2 and example.flags.fnc:  # As `table[:, indices]` always is.
        t.require((found.strides[0] == example.itemsize) | (allocation.size_of(t, found) == 0))
        return found._replace(strides=(t.code.integer(example.itemsize), found.strides[1]))
    return found


def _unboxed(t: Translator, result: Value, example: Any) -> Item:
    if isinstance(example, np.ndarray):
        return _array(t, allocation.adopt(t, result), example)
    if example is None:
        abi.drop(t.code, result)
        return NONE
    if isinstance(example, tuple | list | str):
        return heap.unbox(t, heap.keep(t, result), example, may_vary=True)
    return heap.unbox(t, allocation.hold_briefly(t, result), example, may_vary=type(example) is bool)
