"""New arrays in native code. Each site keeps its latest ones, and uses one again once no variable can reach it.

They are real arrays, so an exit has nothing to copy.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from onepass.codegen.memory import Memory
from onepass.codegen.values import POINTER, Value
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Array, leaves
from onepass.fusion.native.support import MOST_SITES, SLOTS_OF_A_SITE
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType
from onepass.runtime import abi


def on_stack(t: Translator, words: Sequence[Value | int]) -> Value:
    """A C array."""
    memory = Memory.on_stack(t.code, ctypes.c_int64, max(len(words), 1))
    for place, word in enumerate(words):
        memory[place] = word
    return memory.pointer


def size_of(t: Translator, array: Array) -> Value:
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
    owners = {each.owner.name: each.owner for each in leaves(tuple(t.reachable()), Array)}
    roots = [each for each in owners.values() if not t.code.is_invariant(each)]
    return t.call_support("free_slot", t.run.pointer, _new_site(t), on_stack(t, roots), len(roots))


def new_array(t: Translator, dtype: DType, shape: Sequence[Value]) -> Array:
    """It is in C order, and not filled."""
    code, slot = t.code, t.made(_free_slot(t))
    owner = t.made(t.call_support("claim", slot, code.object(dtype), len(shape), on_stack(t, shape)))
    header = Memory(owner, abi.Array)
    # NumPy gives an empty array other strides, but only an exit could tell, and that takes the real one.
    strides = [code.integer(dtype.itemsize)]
    for extent in shape[:0:-1]:
        strides.insert(0, strides[0] * extent)
    return Array(dtype, True, True, owner, code.integer(0), header.data, tuple(shape), tuple(strides[: len(shape)]))


def adopt(t: Translator, array: Value) -> Value:
    """Take over a new reference to an array."""
    slot = _free_slot(t)
    with t.code.when(slot == 0, rarely=True):
        abi.drop(t.code, array)
    return _put(t, t.made(slot), array)


def hold_briefly(t: Translator, thing: Value) -> Value:
    """Take over a new reference to an object that is of no use once this instruction is done."""
    return _put(t, t.run.slots.skip(_new_site(t) * SLOTS_OF_A_SITE).pointer, thing)


def _put(t: Translator, slot: Value, thing: Value) -> Value:
    abi.drop(t.code, slot.load(POINTER))
    slot.store(thing)
    return thing
