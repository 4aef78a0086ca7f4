"""The blocks in which a run ends. Most exits store the same words, so they share those stores as a tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onepass.fusion.native.body import Body
from onepass.fusion.native.boxes import Boxes, Store


class Ending(NamedTuple):
    label: str
    stores: Sequence[Store]


def write(code: Body, boxes: Boxes, endings: Sequence[Ending], end: str) -> None:
    """From each ending's label, make its stores and jump to `end`. The commonest stores come last, in shared blocks."""
    counts = Counter((offset, value.name) for ending in endings for offset, value in ending.stores)

    def rank(store: Store) -> tuple[int, int, str]:
        return -counts[store[0], store[1].name], store[0], store[1].name

    _write_shared(code, boxes, [each._replace(stores=sorted(each.stores, key=rank)) for each in endings], 0, end)


def _write_shared(code: Body, boxes: Boxes, endings: Sequence[Ending], done: int, end: str) -> None:
    """The endings have their first `done` stores in common, and `end` makes those."""
    for group in _groups(endings, done):
        shared = done
        while all(len(each.stores) > shared for each in group) and len([*_groups(group, shared)]) == 1:
            shared += 1
        code.begin_afresh(label := group[0].label if len(group) == 1 else code.label())
        boxes.store(group[0].stores[done:shared])
        code.jump(end)
        if len(group) > 1:
            _write_shared(code, boxes, group, shared, label)


def _groups(endings: Sequence[Ending], place: int) -> Iterator[list[Ending]]:
    """By the store that each has at a place. One that has none there is a group by itself."""
    groups: dict[object, list[Ending]] = {}
    for each in endings:
        key = (each.stores[place][0], each.stores[place][1].name) if place < len(each.stores) else each.label
        groups.setdefault(key, []).append(each)
    yield from groups.values()
