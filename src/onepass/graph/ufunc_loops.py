"""Lowers a ufunc that has no generated code to calls of its own inner loop, which keeps NumPy's bits on any CPU."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence

import numpy as np

from onepass.graph import buffering, rules
from onepass.ir.axes import Axis, as_given
from onepass.ir.builder import copy
from onepass.ir.passes import InnerLoop, LoopCall, Phases, Temporary
from onepass.ir.problem import Access, DType, Number, Refusal, View
from onepass.runtime import replaced_loops

_SPECIAL_FUNCTIONS = (
    *("erf", "erfc", "erfcx", "erfi", "erfinv", "erfcinv", "dawsn", "ndtr", "ndtri", "log_ndtr"),
    *("expit", "logit", "log_expit", "exprel", "expm1", "log1p", "exp2", "exp10", "cbrt"),
    *("cosm1", "sindg", "cosdg", "tandg", "cotdg", "i0", "i0e", "i1", "i1e", "j0", "j1", "y0", "y1"),
    *("gamma", "gammaln", "gammasgn", "loggamma", "rgamma", "psi", "beta", "betaln", "gammainc", "gammaincc"),
    *("xlogy", "xlog1py", "entr", "rel_entr", "kl_div", "huber", "pseudo_huber", "boxcox", "inv_boxcox"),
)
"""Those of `scipy.special` that keep no state, and report errors only as `scipy.special.errstate` asks."""

_SHORTEST_ROW = 64
"""Shorter rows are copied together, since each would be a call of its own."""


class _CallInfo(ctypes.Structure):
    """What `ufunc._get_strided_loop` fills in."""

    CAPSULE = b"numpy_1.24_ufunc_call_info"
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("function", "context", "data")),
        *((name, ctypes.c_bool) for name in ("needs_python", "never_signals")),
    )


def check(ufunc: np.ufunc, dtypes: Sequence[DType]) -> None:
    """Refuse unless the loop for these dtypes, the inputs' and then the outputs', may run on any thread."""
    if ufunc.signature:
        raise Refusal(f"{ufunc.__name__} is not elementwise")
    required(ufunc, dtypes)


def required(ufunc: np.ufunc, dtypes: Sequence[DType]) -> InnerLoop:
    if isinstance(loop := inner_loop(ufunc, *dtypes), str):
        raise Refusal(loop)
    return loop


def errors_are_silent(ufunc: np.ufunc) -> bool:
    """False while `scipy.special` has been asked to warn or raise, which its loops cannot do from our threads."""
    actions = sys.modules["scipy.special"].geterr() if is_special(ufunc) else {}
    return all(action == "ignore" for error, action in actions.items() if error != "memory")  # Ours allocate nothing.


def is_special(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return name in _SPECIAL_FUNCTIONS and getattr(sys.modules.get("scipy.special"), name, None) is ufunc


def inner_loop(ufunc: np.ufunc, *dtypes: DType) -> InnerLoop | str:
    """The loop, or why it is left to NumPy."""
    try:
        replaced_loops.slots(ufunc.__name__, _reads(dtypes))
    except Refusal as refusal:
        return str(refusal)
    return _original_loop(ufunc, *dtypes)


def _reads(dtypes: Sequence[DType]) -> Number:
    return Number(dtypes[0].kind, dtypes[0].itemsize)


@functools.lru_cache(1024, typed=True)
def _original_loop(ufunc: np.ufunc, *dtypes: DType) -> InnerLoop | str:
    name = ufunc.__name__
    if not (any(vars(space).get(name) is ufunc for space in (np, np.linalg._umath_linalg)) or is_special(ufunc)):
        return f"{name} is not known to be safe without the GIL"
    if not all(dtype.kind in "biufc" and dtype.isbuiltin != 2 and dtype.isnative for dtype in dtypes):
        return f"{name}'s loops are called only on NumPy's own numbers"
    if ufunc is np.power and dtypes[1].kind == "i":
        return "an integer power raises an exception for a negative exponent"
    try:
        resolved, capsule = ufunc._resolve_dtypes_and_context(dtypes, signature=dtypes)  # type: ignore[attr-defined]
        ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        info = _CallInfo.from_address(contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CallInfo.CAPSULE))
    except (AttributeError, TypeError, ValueError) as error:
        return f"NumPy does not hand out this loop of {name}: {error}"
    if info.needs_python or resolved != dtypes:
        return f"this loop of {name} needs the GIL or a cast"
    return InnerLoop(info.function, info.context, info.data, not info.never_signals, capsule, name, _reads(dtypes))


def check_layouts(
    ufunc: np.ufunc, dtypes: Sequence[DType], inputs: Sequence[View], result: View, is_given: bool
) -> None:
    """Refuse where NumPy's iterator may turn strides round, set them to 0 or replace them, and so change bits."""
    if result.size == 1:
        raise Refusal("NumPy's loop may take another way for a single item")
    if is_given and any(min(view.strides_in(view.shape), default=0) < 0 for view in (*inputs, result)):
        raise Refusal("given an out, NumPy may go through a reversed axis from its other end")
    given = _in_iterator_order(inputs, result)
    *outer, inner = _axes(given)
    has_cast = any(view.dtype != dtype and view.size > 1 for view, dtype in zip((*inputs, result), dtypes, strict=True))
    if not has_cast and (buffering.KEEPS_ROWS_WHOLE or not outer):
        return
    for view, dtype, stride in zip(given, dtypes, inner.strides, strict=True):
        if stride:
            is_safe = stride == view.dtype.itemsize or view.dtype != dtype
        else:  # Only a power has short cuts for a stride of 0, which newer NumPy keeps for a scalar.
            is_safe = ufunc is not np.power or (buffering.KEEPS_ROWS_WHOLE and not any(view.strides))
        if not is_safe:
            raise Refusal("it is not known which operands NumPy would take through a buffer")


def ignores_length(inputs: Sequence[View], result: View) -> bool:
    """Whether the bits of a row are the same for any number of rows.

    NumPy buffers long arrays unless they are dense, and swaps a complex product's factors to reuse a large temporary.
    """
    are_dense = all(not view.shape or (view.shape == result.shape and rules.is_contiguous(view)) for view in inputs)
    return are_dense and (len(inputs) == 1 or result.dtype.kind != "c")


def loop_passes(
    ufunc: np.ufunc,
    dtypes: Sequence[DType],
    inputs: Sequence[View],
    output: View,
    temporary: Temporary,
    buffer_size: int = buffering.BUFFER_SIZE,
) -> Phases:
    """A call that has passed both checks. The loop is given the strides that NumPy would give it.

    An input either is the output or lies apart from it. What NumPy would buffer goes through a temporary.
    """
    loop = required(ufunc, dtypes)  # It may have been replaced since the check.
    given = _in_iterator_order(inputs, output)
    axes, used, before, after = _axes(given), list(given), [], []
    buffered = buffering.buffered(axes, buffering.runs(axes, 0, buffer_size).axes)
    for index, (view, dtype) in enumerate(zip(given, dtypes, strict=True)):
        is_like_a_buffer = axes[-1].strides[index] == view.dtype.itemsize and axes[-1].extent >= _SHORTEST_ROW
        if view.dtype == dtype and (is_like_a_buffer or not buffered[index]):
            continue
        source = view if buffered[index] else _unbroadcast(view)
        aside = temporary(dtype, source.shape)
        used[index] = aside.broadcast(view.shape)
        if index < len(inputs):
            before.append(copy(source, aside))
        else:
            after.append(copy(aside, view))
    return [phase for phase in (tuple(before), (call(loop, used),), tuple(after)) if phase]


def call(loop: InnerLoop, operands: Sequence[View]) -> LoopCall:
    """The operands have one shape, and the last is written."""
    axes = _axes(operands)
    strides = zip(*(axis.strides for axis in axes), strict=True)
    *loads, store = [
        Access(view.buffer, view.offset, view.dtype.itemsize, along)
        for view, along in zip(operands, strides, strict=True)
    ]
    return LoopCall(loop, tuple([axis.extent for axis in axes]), (*loads, store._replace(role="store")))


def _in_iterator_order(inputs: Sequence[View], output: View) -> list[View]:
    order = rules.iterator_order(output.shape, [*inputs, output])
    return [view.broadcast(output.shape).permuted(order) for view in (*inputs, output)]


def _unbroadcast(view: View) -> View:
    return view._replace(shape=tuple([n if stride else 1 for n, stride in zip(view.shape, view.strides, strict=True)]))


def _axes(operands: Sequence[View]) -> list[Axis]:
    return as_given(operands[0].shape, [view.strides for view in operands], ())
