"""Skips a slow function if its arguments are what they were the last time, as in `x[j] * math.cos(y[i])`.

LLVM cannot hoist such a call out of the loop over `j`: it may not load `y[i]` before the index has been checked.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onepass.codegen.values import I64, Value
from onepass.fusion.native import floats
from onepass.fusion.native.translator import Translator


def remembered(t: Translator, arguments: Sequence[Value], function: Callable[[], Value]) -> Value:
    """For a function whose result has the type of its first argument."""
    with t.code.prologue():
        is_set, result, *keys = (t.new_counter() for _ in range(2 + len(arguments)))
    pairs = [*zip(keys, [each.bits for each in arguments], strict=True)]
    with t.code.when(floats.some([is_set.load(I64) == 0, *[key.load(bits.type) != bits for key, bits in pairs]])):
        result.store(function())
        for key, bits in pairs:
            key.store(bits)
        is_set.store(t.code.integer(1))
    return result.load(arguments[0].type)


def call_math(t: Translator, name: str, *arguments: Value) -> Value:
    """A function of the C library's. It is remembered only if the present loop seems not to change its arguments."""
    count = t.values_before.get(t.innermost_loop, 0)
    if all(t.code.derives_from_first(each, count) for each in arguments):
        return remembered(t, arguments, lambda: t.code.call_math(name, *arguments))
    return t.code.call_math(name, *arguments)
