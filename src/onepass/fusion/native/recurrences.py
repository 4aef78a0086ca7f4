"""Keeps the float that was stored last in a register, for `y[t] = a * y[t - 1] + x[t]` or `sums[i] += x[i, j]`.

Reading it back from memory would take longer than all the arithmetic, and each iteration waits for the one before.
The addresses are compared at run time, so what is guessed here decides only which loads make that comparison.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from onepass.codegen.values import POINTER, Value
from onepass.fusion.native import heap
from onepass.fusion.native.items import Array, Scalar
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType


def _slot(t: Translator, dtype: DType) -> Value:
    return t.source(("latest store", dtype.char), t.new_counter)  # type: ignore[no-any-return]


def _spelling(array: Array, indices: Sequence[Scalar]) -> tuple[str, ...]:
    return array.data.name, *[each.value.name for each in indices]


def _accumulator(t: Translator, array: Array, indices: Sequence[Scalar]) -> Hashable:
    """A flag for an item that is the same in every iteration of the present loop. None for any other."""
    loop = t.innermost_loop
    if loop and all(t.code.is_among_first(each.value, t.values_before.get(loop, 0)) for each in indices):
        return "accumulates", loop, next((name for name, item in t.variables.items() if item is array), None)
    return None


def note_store(t: Translator, array: Array, indices: Sequence[Scalar], address: Value, number: Scalar) -> None:
    """After the translator has committed, and so forgotten the store before."""
    dtype = array.dtype
    if dtype.kind == "f" and dtype.isnative and not t.scope.is_polyfill:
        t.latest_store.store(address.at(dtype.itemsize << 56))  # A float of another size there must not match.
        _slot(t, dtype).store(number.value)
        t.set_flag(("stores floats", t.innermost_loop, dtype.char))
        t.stored.add(_spelling(array, indices))
        if flag := _accumulator(t, array, indices):
            t.set_flag(flag)


def _may_be_latest(t: Translator, array: Array, indices: Sequence[Scalar]) -> bool:
    if _spelling(array, indices) in t.stored or t.has_flag(_accumulator(t, array, indices)):
        return True
    is_beside = bool(indices) and indices[-1].value.name in t.neighbours
    return is_beside and t.has_flag(("stores floats", t.innermost_loop, array.dtype.char))


def load(t: Translator, array: Array, indices: Sequence[Scalar], address: Value) -> Scalar:
    code, dtype = t.code, array.dtype
    if not (dtype.kind == "f" and dtype.isnative and _may_be_latest(t, array, indices)):
        return heap.load_scalar(address, dtype)
    latest = heap.load_scalar(_slot(t, dtype), dtype)
    value = code.variable(latest.value)
    with code.when(t.latest_store.load(POINTER) != address.at(dtype.itemsize << 56)):
        value.value = address.load(latest.value.type)
    return latest._replace(value=value.value)
