"""A ufunc on single numbers or on vectors of them: the kernels' own arithmetic, or else NumPy's inner loop."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from onepass.backends.jit.kernels.numbers import Numbers, as_mask
from onepass.backends.jit.kernels.operations import emitter
from onepass.codegen.target import host
from onepass.codegen.values import I32, POINTER, Value
from onepass.fusion.native import allocation, conversions, heap, memos
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.floats import Check
from onepass.fusion.native.items import NUMPY_DTYPES, PYTHON_DTYPES, Scalar, register_of
from onepass.fusion.native.translator import Translator
from onepass.graph import ufunc_loops
from onepass.graph.elementwise import clip_opcode
from onepass.ir.opcodes import OPCODES, serves
from onepass.ir.problem import DType, Number, Refusal
from onepass.runtime import replaced_loops
from onepass.runtime.kernel_abi import DIVIDE_BY_ZERO, OVERFLOW

_Typing = TypeVar("_Typing")
_PYTHON_TYPES = {dtype.kind: kind for kind, dtype in PYTHON_DTYPES.items()}
_COVERED = {"add": 2, "subtract": 2, "multiply": 2, "square": 1, "divide": 1, "sqrt": 1}
"""For so many of their first inputs, an infinity or a NaN makes the result one too."""
_CALL_COST = 20


class _Status(NamedTuple):
    """Turns the errors that a kernel would report into exits."""

    t: Translator
    watched: bool = False

    def flag(self, error: int, lanes: Value) -> None:
        with self.t.code.when(lanes.any(), rarely=True):
            self.t.require((self.t.ignored & error) != 0)


def numbers(t: Translator) -> Numbers:
    return Numbers(host(), cast(Any, _Status(t)))


def agreed(t: Translator, operands: Sequence[Scalar], typing: Callable[..., _Typing]) -> tuple[_Typing, list[Scalar]]:
    """What `typing(*types)` returns for the operands. Where that depends on whose numbers they are, the path forks."""
    types = [
        [_PYTHON_TYPES[each.dtype.kind] if bit else each.dtype.type for bit in heap.possible(each.is_python)]
        for each in operands
    ]
    first, *others = [typing(*each) for each in itertools.product(*types)]
    if all(each == first for each in others):
        return first, list(operands)
    return agreed(t, [settled(t, each) for each in operands], typing)


def settled(t: Translator, number: Scalar) -> Scalar:
    """The same number, on a path that knows whose it is."""
    return number._replace(is_python=t.code.bit(t.fork(number.is_python)))


@functools.lru_cache(4096)
def loop_types(ufunc: np.ufunc, *types: Any) -> tuple[type, ...] | None:
    """The scalar types of the loop's inputs and result. Python's `int`, `float` and `complex` are weak."""
    given = [each if each in (int, float, complex) else np.dtype(each) for each in types]
    if ufunc.nin == 1 or all(type(each) is type for each in given):
        given = [np.dtype(each) for each in given]
    try:
        found = tuple([each.type for each in ufunc.resolve_dtypes((*given, None))])
    except (TypeError, ValueError):
        return None
    return found if all(each in NUMPY_DTYPES for each in found) else None


def dtypes_of(ufunc: np.ufunc, types: Sequence[type] | None) -> list[DType]:
    if types is None:
        raise Unsupported(f"{ufunc.__name__} has no native form for these types")
    return [NUMPY_DTYPES[each] for each in types]


def on_scalars(t: Translator, ufunc: np.ufunc, operands: Sequence[Scalar]) -> Scalar:
    types, operands = agreed(t, operands, functools.partial(loop_types, ufunc))
    *inputs, result = dtypes = dtypes_of(ufunc, types)
    operands = [conversions.converted(t, each, dtype) for each, dtype in zip(operands, inputs, strict=True)]
    if is_generated(ufunc, dtypes):
        require_numpys_loop(t, ufunc, dtypes[0])
        return Scalar(result, generated(t, ufunc, dtypes, [each.value for each in operands]), t.code.bit(False))
    return by_inner_loop(t, ufunc, dtypes, operands)


def _number(dtype: DType) -> Number:
    return Number(dtype.kind, dtype.itemsize)


def is_generated(ufunc: np.ufunc, dtypes: Sequence[DType]) -> bool:
    is_numpys = getattr(np._core.umath, ufunc.__name__, None) is ufunc
    return is_numpys and all(each == dtypes[0] for each in dtypes[:-1]) and serves(ufunc.__name__, _number(dtypes[0]))


def require_numpys_loop(t: Translator, ufunc: np.ufunc, dtype: DType) -> None:
    """Another library may replace a ufunc's loop with one that has other bits."""
    try:
        slots = replaced_loops.slots(ufunc.__name__, _number(dtype))
    except Refusal as refusal:
        raise Unsupported(str(refusal)) from None

    def guard() -> None:
        for address, loop in slots:
            found = t.code.pointer_to(address).load(POINTER)
            t.require(found == (t.code.pointer_to(loop) if loop else t.code.null))

    t.source((ufunc, dtype), guard)


def generated(
    t: Translator, ufunc: np.ufunc, dtypes: Sequence[DType], values: Sequence[Value], others_are_scalars: bool = True
) -> Value:
    """One item of the result. `others_are_scalars` is whether no operand after the first is an array."""
    name, number = ufunc.__name__, _number(dtypes[0])
    if name == "clip":
        name = clip_opcode(dtypes[0], others_are_scalars)
    item = emitter(name, number)(numbers(t), number, *[each.bits for each in values])
    result = as_mask(item) if dtypes[-1].kind == "b" else item.bitcast(register_of(dtypes[-1]))
    if number.kind == "f" and "f" in OPCODES[name].signals and name not in ("floor", "ceil", "trunc", "rint"):
        may_divide = name not in _COVERED or name == "divide"
        t.check(
            Check(result, tuple(values), tuple(values[: _COVERED.get(name, 0)]), OVERFLOW | DIVIDE_BY_ZERO * may_divide)
        )
    elif name in ("absolute", "negative", "fabs") and any(each.result.name == values[0].name for each in t.checks):
        t.check(Check(result, (values[0],), (values[0],)))  # It lengthens the chain, of which only the end is tested.
    return result


def call_loop(
    t: Translator,
    ufunc: np.ufunc,
    dtypes: Sequence[DType],
    pointers: Sequence[Value],
    sizes: Sequence[Any],
    steps: Sequence[Any],
) -> None:
    """Call a ufunc's inner loop. The caller looks for floating-point errors in what it has written."""
    if isinstance(loop := ufunc_loops.inner_loop(ufunc, *dtypes), str):
        raise Unsupported(loop)
    require_numpys_loop(t, ufunc, dtypes[0])
    if ufunc_loops.is_special(ufunc):
        t.conditions.append(functools.partial(ufunc_loops.errors_are_silent, ufunc))
    code = t.code
    code.referents.append(loop)
    arguments = [allocation.on_stack(t, each) for each in (pointers, sizes, steps)]
    context, data = (code.pointer_to(each) if each else code.null for each in (loop.context, loop.data))
    t.charge(_CALL_COST)
    code.call_without_gil(loop.function, I32, context, *arguments, data)


def by_inner_loop(t: Translator, ufunc: np.ufunc, dtypes: Sequence[DType], operands: Sequence[Scalar]) -> Scalar:
    """With the strides that NumPy gives it for scalars."""
    if dtypes[-1].kind in "iu" and ufunc not in (np.gcd, np.bitwise_count):
        raise Unsupported(f"{ufunc.__name__} of integers has no native form")
    code, first = t.code, operands[0].value
    if (lanes := first.type.lanes) > 1 and len(operands) > 1:
        raise Unsupported(f"{ufunc.__name__} may have short cuts for a scalar")

    def call() -> Scalar:
        slots = [code.stack(128, 64) for _ in dtypes]  # They are a vector apart, since some loops test for overlap.
        for slot, operand in zip(slots, operands, strict=False):
            if lanes == 1 and operand.dtype.kind == "f":  # The loop's load of a vector would wait for a narrower store.
                operand = operand._replace(value=operand.value.splat(host().vector_bytes // operand.dtype.itemsize))
            conversions.store(t, slot, operand, operand.dtype)
        # A stride of 0 takes some loops of one operand through a slow gather, with the same result.
        steps = [*[dtypes[0].itemsize * (len(operands) == 1)] * len(operands), dtypes[-1].itemsize]
        call_loop(t, ufunc, dtypes, slots, [lanes], steps)
        return heap.load_scalar(slots[-1], dtypes[-1], lanes)

    if lanes == len(operands) == 1 and dtypes[0] == dtypes[-1] and dtypes[0].kind == "f":  # LLVM cannot hoist it.
        result = Scalar(dtypes[-1], memos.remembered(t, [first], lambda: call().value), code.bit(False))
    else:
        result = call()
    check_result(t, ufunc, result, operands)
    return result


@functools.cache
def _takes_nan_in_silence(ufunc: np.ufunc, *dtypes: DType) -> bool:
    """Some, such as `logaddexp`, compare it with something, and then warn of an invalid value."""
    rows = [
        row for row in itertools.product((np.nan, 0.0, -1.0, 2.0, np.inf), repeat=len(dtypes)) if np.isnan(row).any()
    ]
    try:
        with np.errstate(all="ignore", invalid="raise"):
            ufunc(*[column.astype(dtype) for column, dtype in zip(np.array(rows).T, dtypes, strict=True)])
    except FloatingPointError:
        return False
    return True


def check_result(t: Translator, ufunc: np.ufunc, result: Scalar, operands: Sequence[Scalar]) -> None:
    if result.dtype.kind not in "fc":
        return
    are_floats = result.imaginary is None and all(each.dtype.kind == "f" for each in operands)
    if are_floats and _takes_nan_in_silence(ufunc, *[each.dtype for each in operands]):
        t.check(Check(result.value, tuple([each.value for each in operands])))
    else:
        require_finite(t, result)


def require_finite(t: Translator, number: Scalar) -> None:
    for part in (number.value, number.imaginary):
        if part is not None:
            t.check(Check(part, (part.like(0.0),), raises=t.code.bit(True)))
