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
from onepass.ir.problem import Access, DType, Refusal, View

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
    if isinstance(loop := _inner_loop(ufunc, *dtypes), str):
        raise Refusal(loop)


def errors_are_silent(ufunc: np.ufunc) -> bool:
    """False while `scipy.special` has been asked to warn or raise, which its loops cannot do from our threads."""
    actions = sys.modules["scipy.special"].geterr() if is_special(ufunc) else {}
    return all(action == "ignore" for error, action in actions.items() if error != "memory")  # Ours allocate nothing.


def is_special(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return name in _SPECIAL_FUNCTIONS and getattr(sys.modules.get("scipy.special"), name, None) is ufunc


@functools.lru_cache(1024, typed=True)
def _inner_loop(ufunc: np.ufunc, *dtypes: DType) -> InnerLoop | str:
    """The loop, or why it is left to NumPy."""
    name = ufunc.__name__
    if ufunc.signature or not (vars(np).get(name) is ufunc or is_special(ufunc)):
        return f"{name} is not known to be elementwise and safe without the GIL"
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
    return InnerLoop(info.function, info.context, info.data, not info.never_signals, capsule)


def loop_passes(
    ufunc: np.ufunc,
    dtypes: Sequence[DType],
    inputs: Sequence[View],
    outputs: Sequence[View],
    temporary: Temporary,
    buffer_size: int = buffering.BUFFER_SIZE,
) -> Phases:
    """A call that has passed `check`. The loop is given the strides that NumPy would give it."""
    loop = _inner_loop(ufunc, *dtypes)
    assert isinstance(loop, InnerLoop)
    if 0 in outputs[0].shape:
        return []
    given = _in_iterator_order([*inputs, *outputs], len(inputs))
    axes = _axes(given) or [_only_item([*inputs, *outputs], len(outputs))]
    buffered = buffering.buffered(axes, buffering.runs(axes, 0, buffer_size).axes)
    used, before, after = list(given), [], []
    for index, view in enumerate(given):
        is_like_a_buffer = axes[-1].strides[index] == view.dtype.itemsize and axes[-1].extent >= _SHORTEST_ROW
        if index >= len(inputs):
            if buffered[index] and not is_like_a_buffer:
                used[index] = temporary(view.dtype, view.shape)
                after.append(copy(used[index], view))
        elif buffered[index] and not is_like_a_buffer:
            used[index] = temporary(view.dtype, view.shape)
            before.append(copy(view, used[index]))
        elif any(_may_overwrite(output, view) for output in given[len(inputs) :]):
            distinct = tuple([extent if stride else 1 for extent, stride in zip(view.shape, view.strides, strict=True)])
            aside = temporary(view.dtype, distinct)
            used[index] = aside.broadcast(view.shape)
            before.append(copy(view._replace(shape=distinct), aside))
    call = _call(loop, used, _axes(used) or axes, len(inputs))
    return [phase for phase in (tuple(before), (call,), tuple(after)) if phase]


def _call(loop: InnerLoop, operands: Sequence[View], axes: Sequence[Axis], inputs: int) -> LoopCall:
    strides = zip(*(axis.strides for axis in axes), strict=True)
    accesses = [
        Access(view.buffer, view.offset, view.dtype.itemsize, along, role="load" if index < inputs else "store")
        for index, (view, along) in enumerate(zip(operands, strides, strict=True))
    ]
    return LoopCall(loop, tuple([axis.extent for axis in axes]), tuple(accesses))


def _in_iterator_order(operands: Sequence[View], inputs: int) -> list[View]:
    """The operands with one shape, their axes outermost first, and reversed wherever all of them run backward."""
    shape = operands[inputs].shape
    order = rules.iterator_order(shape, operands)
    views = [view.broadcast(shape).permuted(order) for view in operands]
    for axis in range(len(shape)) if len(shape) > 1 else ():  # Vectors bypass the iterator.
        if all(view.strides[axis] <= 0 for view in views):
            views = [_reversed(view, axis) for view in views]
    return views


def _reversed(view: View, axis: int) -> View:
    strides = (*view.strides[:axis], -view.strides[axis], *view.strides[axis + 1 :])
    return view._replace(strides=strides, offset=view.offset + (view.shape[axis] - 1) * view.strides[axis])


def _axes(operands: Sequence[View]) -> list[Axis]:
    return as_given(operands[0].shape, [view.strides for view in operands], ())


def _only_item(operands: Sequence[View], outputs: int) -> Axis:
    """The strides for a call on one item. They are 0 unless NumPy bypasses its iterator, and 0 for a scalar input."""
    bypasses = outputs == 1 and len({view.shape for view in operands} - {()}) <= 1
    has_stride = [bypasses and (bool(view.shape) or view is operands[-1]) for view in operands]
    return Axis(1, tuple([view.dtype.itemsize * has for view, has in zip(operands, has_stride, strict=True)]))


def _may_overwrite(output: View, source: View) -> bool:
    """Whether writing an item of `output` might change an item of `source` other than the matching one."""
    if output.buffer != source.buffer or output[2:] == source[2:]:
        return False
    (low, high), (source_low, source_high) = output.bounds, source.bounds
    return low < source_high and source_low < high
