"""Index modes. Each turns any integer into one in `[0, extent)`, so a gather cannot leave its table."""

from collections.abc import Callable

from onepass.backends.jit.kernels.status import Status
from onepass.codegen.function import Function
from onepass.codegen.values import Value
from onepass.runtime.kernel_abi import BAD_INDEX


def _from_end(index: Value, extent: Value) -> Value:
    return (index < 0).select(index + extent, index)


def _outside(index: Value, extent: Value) -> Value:
    return index.bits >= extent.bits


def _strict(code: Function, status: Status, index: Value, extent: Value) -> Value:
    outside = _outside(index, extent)
    if index.type.lanes == 1:  # A branch is the cheapest check of a scalar. Among vectors it would split their code.
        with code.when(outside, rarely=True):
            code.ret(BAD_INDEX)
        return index
    status.flag(BAD_INDEX, outside)
    return outside.select(0, index)


def _wrap(code: Function, status: Status, index: Value, extent: Value) -> Value:
    near = (index >= extent).select(index - extent, _from_end(index, extent))
    wrapped = code.variable(near)
    with code.when(_outside(near, extent).any()):  # Division is slow, and seldom needed.
        wrapped.value = _from_end(index % extent, extent)
    return wrapped.value


INDEX_MODES: dict[str, Callable[[Function, Status, Value, Value], Value]] = {
    "index_strict": _strict,
    "index_raise": lambda code, status, index, extent: _strict(code, status, _from_end(index, extent), extent),
    "index_wrap": _wrap,
    "index_clip": lambda code, status, index, extent: index.maximum(0).minimum(extent - 1),
    "index_fill": lambda code, status, index, extent: _outside(index, extent).select(0, index),
    "index_inside": lambda code, status, index, extent: ~_outside(index, extent),
}
