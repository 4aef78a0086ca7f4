"""`for` loops: the iterator for each kind of item, and its next step."""

from __future__ import annotations

import functools

from onepass.codegen.values import I64, Value
from onepass.fusion.native import conversions, floats, handover, heap, mappings, sequences
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import (
    ITERATORS,
    Array,
    Counter,
    Cursor,
    Entries,
    Enumerate,
    Indices,
    Item,
    Range,
    Scalar,
    Tuple,
    View,
    Zip,
    described,
    expect,
    new_tuple,
    python_number,
)
from onepass.fusion.native.translator import Translator


def _is_sequence(item: Item) -> bool:
    return (
        type(item) is Tuple or (type(item) is Array and item.ndim > 0) or sequences.is_a(item, list, tuple, str, bytes)
    )


def iterate(t: Translator, item: Item) -> Item:
    if type(item) in ITERATORS:
        return item
    if type(item) is Range:
        return Counter(item)
    if view := mappings.view_of(t, item):
        return Entries(view, size := sequences.length(t, view.container), t.code.integer(0), size)
    if not _is_sequence(item):
        raise Unsupported(f"it loops over {described(item)}")
    return Cursor(item, t.code.integer(0), False)


def backward(t: Translator, item: Item, /) -> Item:
    if type(item) is Tuple:
        heap.require_tuples_own(t, item.cls, "__reversed__")
    last = sequences.length(t, item) - 1
    if type(item) is not Range:
        return expect(Cursor, iterate(t, item), "what it reverses")._replace(place=last, is_reversed=True)
    t.require((item.start > -(2**62)) & (item.start < 2**62) & (item.step < 2**62))
    return Counter(Range(item.start + last * item.step, item.start - item.step, t.code.integer(0) - item.step))


def indices(t: Translator, *extents: Item) -> Indices:
    shape = [
        conversions.index(t, each, "an extent")
        for each in (extents[0].parts if len(extents) == 1 and type(extents[0]) is Tuple else extents)
    ]
    if not shape:
        raise Unsupported("np.ndindex has no axes")
    t.require(floats.every(each >= 0 for each in shape))
    is_empty = floats.some(each == 0 for each in shape)
    return Indices(tuple(shape), (is_empty.select(shape[0], 0), *[t.code.integer(0)] * (len(shape) - 1)))


def taken_over(t: Translator, state: Item) -> Item:
    """The iterator for the item of what `handover.state_of` has returned."""
    tag, *parts = state.parts
    match tag.thing:
        case handover.COUNTER:
            return Counter(expect(Range, parts[0], "a range"))
        case handover.CURSOR if _is_sequence(parts[0]):
            return Cursor(parts[0], parts[1].value, bool(known(parts[2].value)))
        case handover.ENUMERATE if type(parts[1]) is Scalar:
            return Enumerate(taken_over(t, parts[0]), parts[1].value)
        case handover.ZIP:
            return Zip(tuple([taken_over(t, each) for each in parts[1:]]), bool(known(parts[0].value)))
        case handover.INDICES:
            return Indices(*[tuple([each.value for each in part.parts]) for part in parts])
        case cls if cls in handover.ENTRIES.values() and mappings.view_of(t, parts[0]):
            return Entries(View(parts[0], cls.name), *[each.value for each in parts[1:]])
    raise Unsupported(f"it loops over {described(parts[0])}")


def has_next(t: Translator, iterator: Item) -> Value:
    match iterator:
        case Counter(Range(start, stop, step)):
            return (step > 0).select(start < stop, start > stop)
        case Cursor(Tuple(parts=())):
            return t.code.bit(False)
        case Cursor(sequence, index, is_reversed):
            length = sequences.length(t, sequence)
            return (index >= 0) & (index < length) if is_reversed else index < length
        case Entries():
            return mappings.has_next(t, iterator)
        case Enumerate(inner):
            return has_next(t, inner)
        case Zip(inners, is_strict):
            each = [has_next(t, inner) for inner in inners]
            if is_strict:
                t.require(floats.every(each) | ~floats.some(each))
            return floats.every(each)
    return iterator.following[0] < iterator.shape[0]  # type: ignore[no-any-return]


def _stepped(t: Translator, index: Value, step: int) -> Value:
    """For an index that is short of its bound, and so cannot overflow. LLVM can drop many checks if it knows that."""
    return index + step if known(index) is not None else t.code.emit(I64, f"add nsw {index}, {step}")


def advance(t: Translator, iterator: Item) -> tuple[Item, Item]:
    """The next item of an iterator that has one, and the iterator after it."""
    match iterator:
        case Counter(rest):
            if known(rest.step) in (1, -1):
                following = _stepped(t, rest.start, known(rest.step))
            else:
                following, overflows = t.code.with_overflow("add", rest.start, rest.step)
                t.require(~overflows)
            return python_number(rest.start), Counter(rest._replace(start=following))
        case Cursor(sequence, index, is_reversed):
            return sequences.item_at(t, sequence, index), iterator._replace(
                place=_stepped(t, index, -1 if is_reversed else 1)
            )
        case Entries():
            return mappings.advance(t, iterator)
        case Enumerate(inner, count):
            item, inner = advance(t, inner)
            following, overflows = t.code.with_overflow("add", count, count.like(1))
            t.require(~overflows)
            return new_tuple(t.code, (python_number(count), item)), Enumerate(inner, following)
        case Zip(inners):
            items, later = zip(*[advance(t, inner) for inner in inners], strict=True)
            return new_tuple(t.code, items), iterator._replace(inners=later)
    later_index, carries = list(iterator.following), t.code.bit(True)
    for axis in reversed(range(len(later_index))):
        later_index[axis] = carries.select(later_index[axis] + 1, later_index[axis])
        if axis:
            carries = later_index[axis] == iterator.shape[axis]
            later_index[axis] = carries.select(0, later_index[axis])
    return new_tuple(t.code, map(python_number, iterator.following)), iterator._replace(following=tuple(later_index))


# Running ahead


def remaining(t: Translator, iterator: Item) -> Value:
    """How many items may be `skipped`."""
    match iterator:
        case Counter(rest) if known(rest.step) == 1:
            span, overflows = t.code.with_overflow("sub", rest.stop, rest.start)
            return (overflows | (span < 0)).select(0, span)
        case Cursor(Array() as array, place, False):
            return array.shape[0] - place
        case Enumerate(inner, number):
            return (number < 2**62).select(remaining(t, inner), 0)
        case Zip(inners):
            return functools.reduce(Value.minimum, [remaining(t, each) for each in inners])
    raise Unsupported("its iterator cannot skip items")


def skipped(iterator: Item, count: Value) -> Item:
    match iterator:
        case Counter(rest):
            return Counter(rest._replace(start=rest.start + count))
        case Cursor():
            return iterator._replace(place=iterator.place + count)
        case Enumerate(inner, number):
            return Enumerate(skipped(inner, count), number + count)
    return iterator._replace(inners=tuple([skipped(each, count) for each in iterator.inners]))
