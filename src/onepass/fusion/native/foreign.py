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
from onepass.fusion.native.items import NONE, Array, Item, Object, Scalar, Slice, Tuple, leaves
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_CALL_COST = 100


def _sample(t: Translator, item: Item) -> Any:
    """A real object on which the function can be tried, to see what it returns."""
    match item:
        case Scalar():
            is_python = t.fork(item.is_python)
            number = known(item.value) if known(item.value) is not None and item.imaginary is None else 1
            return item.dtype.type(number).item() if is_python else item.dtype.type(number)
        case Array():
            if not item.is_plain:
                raise Unsupported("it computes on a mapped or unaligned array")
            ones = np.ones([1 if known(each) == 1 else 2 for each in item.shape], item.dtype)
            # A matrix can be inverted, integers can be indices, and a mask chooses all.
            return np.eye(2, dtype=item.dtype) if ones.shape == (2, 2) and item.dtype.kind in "fc" else ones
        case Tuple():
            return tuple.__new__(item.cls, [_sample(t, each) for each in item.parts])
        case Slice():
            return slice(*[None if type(each) is Scalar else _sample(t, each) for each in item])
    return heap.example_of(item)[0]


def _result(
    t: Translator, function: Callable[..., Any], arguments: Sequence[Item], keywords: Mapping[str, Item]
) -> tuple[Value, Any]:
    """A new reference to the result, and an example of it."""
    samples = [_sample(t, each) for each in (*arguments, *keywords.values())]
    named = dict(zip(keywords, samples[len(arguments) :], strict=True))
    try:
        with np.errstate(all="ignore"):
            example = function(*samples[: len(arguments)], **named)
    except Exception as error:
        raise Unsupported(f"it is not known what {getattr(function, '__name__', 'a call')} returns: {error}") from None
    t.flush_checks()
    t.charge(
        _CALL_COST
        + sum([allocation.size_of(t, each) for each in leaves(tuple(arguments), Array)], t.code.integer(0)) // 4
    )
    if keywords:
        if not all(type(each) is not Array for each in keywords.values()) or any(
            known(each) is None for each in leaves(tuple(keywords.values()), Value) if each.type.kind != "pointer"
        ):
            raise Unsupported("a keyword's value is not constant")
        for each in leaves(tuple(keywords.values()), Object):
            t.require((each.pointer == t.code.object(each.example.thing)) & t.code.bit(each.cls is str))
        function = functools.partial(function, **named)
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


def _unboxed(t: Translator, result: Value, example: Any) -> Item:
    if isinstance(example, np.ndarray):
        # Any strides will do. A small example may be contiguous by chance.
        general = (
            np.ones([1 + (each != 1) for each in (*example.shape, 0)], example.dtype)[..., 0]
            if example.ndim > 1
            else example
        )
        return heap.unbox(t, allocation.adopt(t, result), general)
    if example is None:
        abi.drop(t.code, result)
        return NONE
    if isinstance(example, tuple | list | str):
        return heap.unbox(t, heap.keep(t, result), example, may_vary=True)
    return heap.unbox(t, allocation.hold_briefly(t, result), example, may_vary=type(example) is bool)
