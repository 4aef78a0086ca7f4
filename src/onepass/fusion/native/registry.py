"""The functions and methods that have a native form."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Item

_Handler = TypeVar("_Handler", bound=Callable[..., Item])

HANDLERS: dict[Any, Callable[..., Item]] = {}
"""By the `id` of a function, or by a class and a method's name. Each takes the translator, and items as arguments."""
_signature = functools.cache(inspect.signature)


def native(*functions: Any) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        HANDLERS.update({each if type(each) is tuple else id(each): handler for each in functions})
        return handler

    return register


def of_arrays(name: str, *aliases: str) -> Callable[[_Handler], _Handler]:
    """For a method of arrays, and NumPy's functions that call it."""
    return native((np.ndarray, name), *[getattr(np, each) for each in (name, *aliases)])


def handle(handler: Callable[..., Item], name: str, arguments: Sequence[Any], keywords: Mapping[str, Item]) -> Item:
    try:
        _signature(handler).bind(*arguments, **keywords)
    except TypeError:
        raise Unsupported(f"{name} has no native form for these arguments") from None
    return handler(*arguments, **keywords)
