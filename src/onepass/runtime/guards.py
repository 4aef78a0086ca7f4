"""Generated code that checks a replay's arrays: that they have the headers and the overlaps that were recorded."""

from __future__ import annotations

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, Value
from onepass.ir.problem import View
from onepass.runtime import abi, loader, native
from onepass.runtime.executable import words
from onepass.support import locks

_ALIGNED = 0x100
_FLAGS = _ALIGNED | abi.WRITEABLE | abi.WARNS_ON_WRITE


class Header(NamedTuple):
    layout: View
    flags: int
    is_written: bool
    leader: int
    """The place of the first of the arrays that it overlaps, or else its own."""
    apart: int
    """How many bytes after the leader it starts."""


class _Row(ctypes.Structure):
    """A table starts with one for each array. `axes` is the offset of its extents, each followed by its stride."""

    _fields_ = (
        ("dtype", ctypes.c_void_p),
        *words("rank", "axes", "flags", "low", "high", "is_written", "leader", "apart"),
    )


def table(headers: Sequence[Header]) -> NDArray[np.uint8]:
    """The table that `matches` compares arrays with. It holds the dtypes' addresses, so the caller must keep them."""
    rows, axes = bytearray(), array("q")
    for view, flags, *overlap in headers:
        start, bounds = len(headers) * ctypes.sizeof(_Row) + 8 * len(axes), view.bounds if view.size else (0, 0)
        rows += bytes(
            _Row(id(view.dtype), len(view.shape), start, ctypes.c_int(flags).value & _FLAGS, *bounds, *overlap)
        )
        axes.extend(word for pair in zip(view.shape, view.strides, strict=True) for word in pair)
    return np.frombuffer(rows + axes.tobytes(), np.uint8)


def emit(module: Module) -> None:
    code = module.function("matches", POINTER, POINTER, POINTER, I64)
    arguments, count = Memory(code.arguments[1], ctypes.c_void_p), code.arguments[2] - 1
    start, arrays = Memory(arguments[0], abi.Array).data, arguments.skip(1)
    rows = Memory(start, _Row)

    def require(condition: Value) -> None:
        with code.when(~condition):
            code.ret(abi.hold(abi.constant(code, False)))

    def address(place: Value) -> Value:
        return Memory(arrays[place], abi.Array).data.address  # type: ignore[no-any-return]

    with code.count(count) as place:
        row, given = rows[place], Memory(arrays[place], abi.Array)
        require((given.rank.to(I64) == row.rank) & (given.flags.to(I64) & _FLAGS == row.flags))
        with code.when(given.dtype != row.dtype):
            require(_is_same_number(code, Memory(given.dtype, abi.Descriptor), Memory(row.dtype, abi.Descriptor)))
        axes = Memory(start.at(row.axes), ctypes.c_int64)
        with code.count(row.rank) as axis:
            require((given.shape[axis] == axes[2 * axis]) & (given.strides[axis] == axes[2 * axis + 1]))
        require(address(place) - address(row.leader) == row.apart)
        with code.when(row.is_written != 0), code.count(count) as other:
            gap = address(other) - address(place)
            require(
                (rows[other].leader == row.leader)
                | (gap + rows[other].low >= row.high)
                | (gap + rows[other].high <= row.low)
            )
    code.ret(abi.hold(abi.constant(code, True)))


def _is_same_number(code: Function, given: Memory, expected: Memory) -> Value:
    """Unpickling makes a new dtype object for every array, so plain numbers are compared by value."""
    is_swapped, was_swapped = (each.byteorder == ord(">") for each in (given, expected))
    is_alike: Value = (given.number == expected.number) & (is_swapped == was_swapped)
    return abi.is_plain_number(given) & abi.is_plain_number(expected) & is_alike


@functools.cache
def matches() -> Callable[..., bool]:
    """`matches(table, *arrays)`, for arguments that are known to be arrays."""
    loader.load()
    with locks.building:
        emit(module := Module())
        abi.keep_forever(compiled := engine.Code(module))
        return native.builtin("matches", compiled.address("matches"))
