"""Maps over the arrays in a function's result, however they are nested."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

_SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
_is_dataclass: Callable[[type], bool] = functools.lru_cache(64)(dataclasses.is_dataclass)


def replaced(thing: Any, change: Callable[[Any], Any], seen: dict[int, Any] | None = None) -> Any:
    """`thing` with `change` applied to each leaf of its tuples, lists, dicts, dataclasses and namespaces.

    A container is copied only if something in it changes.
    """
    kind = type(thing)
    is_record = kind is types.SimpleNamespace or _is_dataclass(kind)
    if not (is_record or issubclass(kind, (tuple, list, dict))):
        return change(thing)
    seen = {} if seen is None else seen
    if id(thing) in seen:
        return seen[id(thing)]
    seen[id(thing)] = thing
    if is_record:
        names = vars(thing) if kind is types.SimpleNamespace else [each.name for each in dataclasses.fields(thing)]
        keys: Any = [name for name in names if hasattr(thing, name)]
        items = [getattr(thing, name) for name in keys]
    else:
        keys, items = (list(thing), [*thing.values()]) if isinstance(thing, dict) else (range(len(thing)), thing)
    if _SCALARS.issuperset(map(type, items)):
        return thing
    new_items = [replaced(item, change, seen) for item in items]
    if all(map(operator.is_, items, new_items)):
        return thing
    if isinstance(thing, tuple):
        result = tuple.__new__(kind, new_items) if kind is tuple or hasattr(kind, "_make") else thing
    else:
        result = copy.copy(thing)
        for key, item in zip(keys, new_items, strict=True):
            (object.__setattr__ if is_record else operator.setitem)(result, key, item)
    seen[id(thing)] = result
    return result
