"""Items and views of arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onepass.codegen.values import I64, Value
from onepass.fusion.native import conversions, heap, recurrences
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import Array, Constant, Item, Scalar, Slice, Tuple, is_none
from onepass.fusion.native.translator import NEGATIVE_INDEX, Translator


def position(t: Translator, index: Scalar, length: Value) -> Value:
    """An index that has been checked. Counting from the end is an exit, until the code has been seen to do so."""
    value, is_signed = conversions.cast(t, index.value, I64), index.dtype.kind == "i"
    if is_signed and known(value) is not None:
        value = value + length if known(value) < 0 else value
    elif is_signed and t.has_flag("negative indices"):
        value = (value < 0).select(value + length, value)
    if known(value) is not None and known(length) is not None:
        t.require(t.code.bit(0 <= known(value) < known(length)))
    else:
        if (names := (index.value.name, index.dtype, length.name)) not in t.checked:
            if t.mask is not None and t.mask.type.lanes == 1:
                raise Unsupported("an index may be out of range on a branch that is not taken")
            t.require(value.bits < length.bits, NEGATIVE_INDEX)
            if not t.is_attempting:
                t.checked.add(names)
    return value


def cut(t: Translator, part: Slice, length: Value) -> tuple[Value, Value, Value]:
    """A slice's first index, its step and its length, as `slice.indices` has them."""
    code = t.code
    step = code.integer(1) if is_none(part.step) else conversions.index(t, part.step, "a slice's step")
    t.require((step != 0) & (step > -(2**62)))
    is_backward = step < 0
    low, high = is_backward.select(-1, 0), is_backward.select(length - 1, length)

    def bound(item: Item, default: Value) -> Value:
        if is_none(item):
            return default
        value = conversions.index(t, item, "a slice's bound")
        return (value < 0).select((value + length).maximum(low), value.minimum(high))

    start, stop = bound(part.start, is_backward.select(high, low)), bound(part.stop, is_backward.select(low, high))
    if known(step) == 1:
        return start, step, length if stop is length and known(start) == 0 else (stop - start).maximum(0)
    span, stride = is_backward.select(start - stop, stop - start), is_backward.select(code.integer(0) - step, step)
    return start, step, (span > 0).select((span - 1) // stride + 1, 0)


def is_integer(item: Item) -> bool:
    return type(item) is Scalar and item.dtype.kind in "iu"


def is_ellipsis(item: Item) -> bool:
    return type(item) is Constant and item.thing is ...


def parts_of(key: Item) -> Sequence[Item]:
    return key.parts if type(key) is Tuple else (key,)


def is_basic(key: Item) -> bool:
    return all(is_integer(each) or type(each) is Slice or is_none(each) or is_ellipsis(each) for each in parts_of(key))


def is_one_item(array: Array, key: Item) -> bool:
    return len(parts_of(key)) == array.ndim and all(map(is_integer, parts_of(key)))


def address_of(t: Translator, array: Array, key: Item) -> Value:
    address = array.data
    for index, extent, stride in zip(parts_of(key), array.shape, array.strides, strict=True):
        address = address.at(position(t, index, extent) * stride)
    return address


def get(t: Translator, array: Array, key: Item) -> Item:
    """For a basic key."""
    if is_one_item(array, key):
        return recurrences.load(t, array, parts_of(key), address_of(t, array, key))
    parts, code = list(parts_of(key)), t.code
    spare = array.ndim - sum(not (is_none(each) or is_ellipsis(each)) for each in parts)
    ellipses = [place for place, each in enumerate(parts) if is_ellipsis(each)]
    if spare < 0 or len(ellipses) > 1:
        raise Unsupported("an array has too many indices")
    place = ellipses[0] if ellipses else len(parts)
    parts[place : place + 1] = [Ellipsis] * spare
    data, shape, strides, axes = array.data, [], [], zip(array.shape, array.strides, strict=True)
    for part in parts:
        extent, stride = (code.integer(1), code.integer(0)) if is_none(part) else next(axes)
        if type(part) is Scalar:
            data = data.at(position(t, part, extent) * stride)
            continue
        if type(part) is Slice:
            start, step, extent = cut(t, part, extent)
            if known(start) != 0:  # NumPy starts an empty slice at 0, and gives it a step of 1.
                data = data.at((extent == 0).select(0, start) * stride)
            stride = stride if known(step) == 1 else (extent == 0).select(1, step) * stride
        shape.append(extent)
        strides.append(stride)
    is_whole = [each is Ellipsis for each in itertools.dropwhile(is_integer, parts)]
    return view(t, array, data, shape, strides, array.is_dense if all(is_whole) else None)


def view(
    t: Translator,
    array: Array,
    data: Value,
    shape: Sequence[Value],
    strides: Sequence[Value],
    is_dense: Value | None = None,
) -> Array:
    if not array.is_plain:
        raise Unsupported("it takes a view of a mapped or unaligned array")
    return array._replace(
        serial=t.new_serial(),
        data=data,
        shape=tuple(shape),
        strides=tuple(strides),
        is_dense=t.code.bit(False) if is_dense is None else is_dense,
    )


def row(t: Translator, array: Array, index: Value) -> Item:
    """For an index that is known to be in range."""
    data = array.data.at(index * array.strides[0])
    return (
        heap.load_scalar(data, array.dtype)
        if array.ndim == 1
        else view(t, array, data, array.shape[1:], array.strides[1:], array.is_dense)
    )


def set_item(t: Translator, array: Array, key: Item, number: Scalar) -> None:
    t.require_writeable(array)
    address, number = address_of(t, array, key), conversions.converted(t, number, array.dtype)
    t.prepare_effect(is_on_an_array=True)
    t.commit()
    conversions.store(t, address, number, array.dtype)
    recurrences.note_store(t, array, parts_of(key), address, number)
