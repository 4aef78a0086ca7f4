"""Finds the objects that must stay distinct at a replay.

A replay reads all its sources at entry, before it stores anything. So a place that the call reads must not be one that
it stores in by another route. Two routes can meet only under the same key or attribute name.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from onepass.fusion.replay import ir

ALL_KEYS = object()
"""The key for a read of a dict's length or keys, which any store in that dict may change."""
LENGTH = object()
"""The key for a read of a list's length, which an append changes."""

_Holders = dict[Hashable, dict[ir.Expression, None]]


@dataclass(eq=False)
class Aliases:
    """A *holder* is the expression for what a key is looked up in: a list, a dict, or an object's `__dict__`."""

    _reads: _Holders = field(default_factory=dict)
    _stores: _Holders = field(default_factory=dict)

    def note_read(self, holder: ir.Expression, key: Hashable) -> list[ir.Expression]:
        """Returns the other holders that this one must not be, unless an earlier call has returned them."""
        return _add(holder, key, self._reads, self._stores)

    def note_store(self, holder: ir.Expression, key: Hashable) -> list[ir.Expression]:
        """As `note_read`."""
        return _add(holder, key, self._stores, self._reads)

    def is_stored_in(self, holder: ir.Expression, key: Hashable) -> bool:
        return holder in self._stores.get(key, ())


def _add(holder: ir.Expression, key: Hashable, ours: _Holders, theirs: _Holders) -> list[ir.Expression]:
    if holder in (holders := ours.setdefault(key, {})):
        return []
    holders[holder] = None
    return [other for other in theirs[key] if other != holder] if key in theirs else []
