"""What an array's header says: its layout, its address, and whose memory it lies in."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib._stride_tricks_impl import DummyArray
from numpy.typing import NDArray

from onepass import interop
from onepass.dispatch.signature import dtype_key, is_writeable
from onepass.ir.geometry import raw_array
from onepass.ir.problem import DType, Shape, View

Array: TypeAlias = NDArray[Any]

ARRAY_TYPES = frozenset({np.ndarray, np.memmap})
"""Any other subclass has code of its own, and is foreign."""
_NEW_ARRAY: Any = np.ndarray
_MOST_LAYOUTS = 1 << 14

_read_word, _DATA_OFFSET = ctypes.c_ssize_t.from_address, object.__basicsize__


class Layout:
    """A dtype, shape and strides. Equal layouts are one object, so they are quick to compare and to hash."""

    __slots__ = ("dtype", "empty", "high", "low", "nbytes", "shape", "size", "strides")

    def __init__(self, dtype: DType, shape: Shape, strides: Shape) -> None:
        self.dtype, self.shape, self.strides, self.size = dtype, shape, strides, math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.low, self.high = self.view().bounds if self.size else (0, 0)
        self.empty: Callable[[], Array] = functools.partial(_NEW_ARRAY, shape, dtype, None, 0, strides)

    def view(self, buffer: int = 0, offset: int = 0) -> View:
        return View(buffer, self.dtype, self.shape, self.strides, offset)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


_by_address: dict[tuple[int, Shape, Shape], tuple[Layout, DType]] = {}
"""Holds the dtype too, so that its address is not reused."""
_by_value: dict[tuple[Hashable, Shape, Shape], Layout] = {}


def layout_of(thing: Array | np.generic | View) -> Layout:
    dtype = thing.dtype
    if found := _by_address.get(key := (id(dtype), thing.shape, thing.strides)):
        return found[0]
    if len(_by_address) >= _MOST_LAYOUTS:
        _by_address.clear()
        _by_value.clear()
    layout = _by_value.setdefault((dtype_key(dtype), *key[1:]), Layout(dtype, *key[1:]))
    _by_address[key] = layout, dtype
    return layout


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a tenth of the time. The pointer is the first field after the object's head."""
    return _read_word(id(array) + _DATA_OFFSET).value


def owner_of(array: Array) -> Array:
    """The array that this is a view of, or else itself."""
    base: Any
    while (base := array.base) is not None:
        if isinstance(base, DummyArray):  # It stands between a sliding window and its array.
            base = base.base
        if not isinstance(base, np.ndarray):
            break
        array = base
    return array


def is_same_view(first: Array, second: Array) -> bool:
    return address_of(first) == address_of(second) and layout_of(first) is layout_of(second)


def overlaps_in_part(array: Array, things: Iterable[Any]) -> bool:
    """Whether one of the `things` is another view whose span meets the array's."""
    arrays = [each for each in things if type(each) in ARRAY_TYPES]
    return any(not is_same_view(array, each) and np.may_share_memory(array, each) for each in arrays)


def is_private(array: Array) -> bool:
    """Whether the memory is known to have no second address, as a file that is mapped twice has."""
    base: Any = (owner := owner_of(array)).base
    return owner.flags.owndata or type(base) is bytearray or (interop.is_tensor(base) and not base.is_shared())


def is_borrowed(array: Array) -> bool:
    """Whether it was made from a bare address, so that holding it does not keep its memory alive."""
    base: Any = (owner := owner_of(array)).base
    base = base.obj if type(base) is memoryview else base
    if issubclass(type(base), ctypes.Array):  # One that `from_buffer` has made holds its buffer in `_objects`.
        return not base._b_needsfree_ and (base._b_base_ is not None or base._objects is None)
    return base is None and not owner.flags.owndata


def window(array: Array, offset: int, layout: Layout) -> Array:
    """Another array over the same memory, starting `offset` bytes on. It may reach beyond `array`.

    It is writeable even if `array` is not: of several views that overlap, a batch keeps only one.
    """
    if not offset and layout_of(array) is layout and is_writeable(array):
        return array
    address = address_of(array) + offset
    return raw_array(address, layout.dtype.itemsize, layout.shape, layout.strides, holds=array).view(layout.dtype)
