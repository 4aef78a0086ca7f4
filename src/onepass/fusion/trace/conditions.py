"""Tells that two masks are equal because the same comparisons made both, as in `a[a > 0] = f(a[a > 0])`."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from onepass.arrays.headers import ARRAY_TYPES, Array, owner_of

_MOST_DEFINITIONS, _MOST_LEAVES = 32, 16


class _Definition(NamedTuple):
    mask: weakref.ref[Array]
    formula: Hashable
    """The functions that made it, nested as they were called, around the identities of the leaves."""
    leaves: list[Any]
    """Numbers, and weak references to arrays."""

    @property
    def arrays(self) -> list[Array | None]:
        return [each() for each in (self.mask, *self.leaves) if type(each) is weakref.ref]


class Conditions(dict[int, _Definition]):
    """By the identity of each mask, for as long as neither it nor an array that it came from has been written."""

    def define(self, mask: Array, function: Hashable, operands: Sequence[Any]) -> None:
        parts, leaves = [function], list[Any]()
        for each in operands:
            inner = self._of(each)
            parts.append(inner.formula if inner else id(each))
            leaves += inner.leaves if inner else [weakref.ref(each) if type(each) in ARRAY_TYPES else each]
        if len(self) >= _MOST_DEFINITIONS:
            self.clear()
        if len(leaves) <= _MOST_LEAVES:
            self[id(mask)] = _Definition(weakref.ref(mask), tuple(parts), leaves)

    def are_equal(self, first: Array, second: Array) -> bool:
        one, other = self._of(first), self._of(second)
        return bool(one and other and one.formula == other.formula)

    def forget_uses_of(self, owner: Array) -> None:
        for key, definition in list(self.items()):
            if any(each is None or owner_of(each) is owner for each in definition.arrays):
                del self[key]

    def _of(self, thing: Any) -> _Definition | None:
        """An identity means nothing once its array has died."""
        found = self.get(id(thing))
        return found if found and all(each is not None for each in found.arrays) else None
