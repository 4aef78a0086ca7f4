"""Keeps the float that was stored last in a register, for a loop such as `y[t] = a * y[t - 1] + x[t]`.

Reading it back from memory would take longer than all the arithmetic, and each iteration waits for the one before.
"""

from __future__ import annotations

from typing import Any

from onepass.codegen.values import POINTER, Value
from onepass.fusion.native import heap
from onepass.fusion.native.items import Scalar
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType


def _slot(t: Translator, dtype: DType) -> Value:
    return t.source(("latest store", dtype.char), t.new_counter)  # type: ignore[no-any-return]


def _loop(t: Translator) -> Any:
    """The innermost one around the present place."""
    loops = [each for each in t.scope.region.flow.loops.values() if t.place in each.body]
    return min(loops, key=lambda each: len(each.body), default=None)


def note_store(t: Translator, address: Value, number: Scalar, dtype: DType) -> None:
    """After the translator has committed, and so forgotten the store before."""
    if dtype.kind == "f" and dtype.isnative and not t.scope.is_polyfill:
        t.latest_store.store(address.at(dtype.itemsize << 56))  # A float of another size there must not match.
        _slot(t, dtype).store(number.value)
        t.set_flag(("stores floats", _loop(t), dtype.char))


def load(t: Translator, address: Value, dtype: DType, indices: list[Scalar]) -> Scalar:
    is_beside = bool(indices) and indices[-1].value.name in t.neighbours
    if not (is_beside and dtype.isnative and t.has_flag(("stores floats", _loop(t), dtype.char))):
        return heap.load_scalar(address, dtype)
    code = t.code
    latest = heap.load_scalar(_slot(t, dtype), dtype)
    value = code.variable(latest.value)
    with code.when(t.latest_store.load(POINTER) != address.at(dtype.itemsize << 56)):
        value.value = address.load(latest.value.type)
    return latest._replace(value=value.value)
