"""New arrays in native code. Each site keeps its latest ones, and uses one again once no variable can reach it.

They are real arrays, so an exit has nothing to copy.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from onepass.codegen.memory import Memory
from onepass.codegen.values import POINTER, VOID, Value
from onepass.fusion.native.body import Known, Unsupported
from onepass.fusion.native.items import Array, Expression, owners_in
from onepass.fusion.native.support import MOST_SITES, SLOTS_OF_A_SITE, support
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType
from onepass.runtime import abi

_LENGTH, _CONTENT = object.__basicsize__, bytes.__basicsize__ - 1
"""Where a `bytes` has them."""
MOST_TEMPORARY_BYTES = 1 << 22
"""Larger arrays belong to kernels, and each site would keep as much until the run ends."""


def on_stack(t: Translator, words: Sequence[Value | int]) -> Value:
    """A C array."""
    memory = Memory.on_stack(t.code, ctypes.c_int64, max(len(words), 1))
    for place, word in enumerate(words):
        memory[place] = word
    return memory.pointer


def size_of(t: Translator, array: Array | Expression) -> Value:
    size = t.code.integer(1)
    for extent in array.shape:
        size = size * extent
    return size


def _new_site(t: Translator) -> int:
    if t.sites >= MOST_SITES:
        raise Unsupported("it makes arrays in too many places")
    t.sites += 1
    return t.sites - 1


def _free_slot(t: Translator) -> Value:
    owners = {each.name: each for each in owners_in(tuple(t.reachable()))}
    roots = [each for each in owners.values() if not t.code.is_invariant(each)]
    return t.code.call_without_gil(
        support().address("free_slot"), POINTER, t.run.pointer, _new_site(t), on_stack(t, roots), len(roots)
    )


def dense_strides(t: Translator, dtype: DType, shape: Sequence[Value], is_fortran: bool = False) -> tuple[Value, ...]:
    strides = [t.code.integer(dtype.itemsize)]
    for extent in shape[:-1] if is_fortran else shape[:0:-1]:
        strides.append(strides[-1] * extent)
    return tuple(strides if is_fortran else strides[::-1])


def new_array(t: Translator, dtype: DType, shape: Sequence[Value], is_fortran: bool = False) -> Array:
    """It is not filled. In a task it never has to become an object, and so is only memory."""
    code, slot = t.code, t.made(_free_slot(t))
    t.forget_latest_store()  # It may be given the same memory again.
    if t.is_task:
        for extent in shape:
            t.require(extent < 1 << 56 // len(shape))  # So their product cannot overflow.
        owner, made = _in_slot(t, slot, dtype, shape, is_fortran)
        return made._replace(owner=owner, serial=code.integer(0))
    owner = t.made(t.call_support("claim", slot, code.object(dtype), len(shape), on_stack(t, shape), int(is_fortran)))
    layout = Memory(owner, abi.Array).data, tuple(shape), dense_strides(t, dtype, shape, is_fortran)
    return Array(dtype, True, True, owner, code.integer(0), *layout, code.bit(not is_fortran))


def scratch(t: Translator, dtype: DType, shape: Sequence[Value], is_fortran: bool = False) -> Array:
    """An array that lasts until this place in the code is reached again."""
    return _in_slot(t, t.run.slots.skip(_new_site(t) * SLOTS_OF_A_SITE).pointer, dtype, shape, is_fortran)[1]


def _in_slot(t: Translator, slot: Value, dtype: DType, shape: Sequence[Value], is_fortran: bool) -> tuple[Value, Array]:
    """The slot's `bytes`, which only grows, and an array in it. A task has memory that is laid out like a `bytes`."""
    code, strides = t.code, dense_strides(t, dtype, shape, is_fortran)
    size = strides[-1] * shape[-1] if is_fortran else strides[0] * shape[0]
    held = code.variable(slot.load(POINTER))
    capacity = (held.value == 0).select(code.object(b""), held.value).at(_LENGTH).load(size.type)
    with code.when(capacity <= size, rarely=True):
        t.require(size < MOST_TEMPORARY_BYTES)
        capacity = size + size // 4 + 256
        if t.is_task:
            larger = t.made(code.call("malloc", POINTER, capacity + _CONTENT))
            code.call("free", VOID, held.value)
            larger.at(_LENGTH).store(capacity)
            slot.store(larger)
        else:
            larger = _put(t, slot, t.made(code.call("PyBytes_FromStringAndSize", POINTER, code.null, capacity)))
        held.value = larger
    layout = held.value.at(_CONTENT), tuple(shape), strides, code.bit(not is_fortran)
    return held.value, Array(dtype, True, True, Known(code, POINTER, 0), code.integer(1), *layout)


def adopt(t: Translator, thing: Value) -> Value:
    """Take over a new reference to an array or to a tuple of numbers, until no variable can reach it."""
    slot = _free_slot(t)
    with t.code.when(slot == 0, rarely=True):
        abi.drop(t.code, thing)
    return _put(t, t.made(slot), thing)


def hold_briefly(t: Translator, thing: Value) -> Value:
    """Take over a new reference to an object that is of no use once this instruction is done."""
    return _put(t, t.run.slots.skip(_new_site(t) * SLOTS_OF_A_SITE).pointer, thing)


def _put(t: Translator, slot: Value, thing: Value) -> Value:
    abi.drop(t.code, slot.load(POINTER))
    slot.store(thing)
    return thing
