"""Reductions and scans as ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.graph import reductions
from onepass.graph.op import Bind, Routine, assigning, casts_signal
from onepass.ir.passes import Temporary
from onepass.ir.problem import DType, View


def _routine(name: str, fold: Any, inputs: Sequence[View], bind: Bind, signals: bool) -> Routine:
    def lower(output: View, sources: Sequence[View], temporary: Temporary) -> Any:
        return fold.lower(sources[0], output, temporary, *sources[1:])

    return Routine(
        name=name,
        inputs=tuple(inputs),
        result=fold.result,
        bind=bind,
        signals=signals,
        needs_alignment=True,
        works_by_rows=0 not in fold.axes,
        lower=lower,
    )


def _signals(ufunc: np.ufunc, source: View, result: View) -> bool:
    return (ufunc in (np.add, np.multiply) and result.dtype.kind not in "biu") or casts_signal(
        (source.dtype, result.dtype)
    )


def reduction(
    ufunc: np.ufunc,
    source: View,
    axes: Any,
    where: View | None,
    out: View | None,
    *,
    exact: bool,
    buffer_size: int,
    **keywords: Any,
) -> Routine:
    """`ufunc.reduce`, with NumPy's `dtype`, `keepdims` and `initial`."""
    fold = reductions.reduction(
        ufunc, source, axes, where=where, out=out, exact=exact, buffer_size=buffer_size, **keywords
    )

    def reduce(array: Any, mask: Any = True, **into: Any) -> Any:
        return functools.partial(ufunc.reduce, array, axes, where=mask, **keywords, **into)

    # The order of summing depends on whether there is an `out`.
    bind = (
        (lambda target, *arrays: reduce(*arrays, out=target)) if out else assigning(lambda *arrays: reduce(*arrays)())
    )
    return _routine("reduce", fold, [source, where] if where else [source], bind, _signals(ufunc, source, fold.result))


def position(name: str, source: View, axis: int | None, keepdims: bool, out: View | None) -> Routine:
    """`argmin` or `argmax`."""
    fold = reductions.position(name, source, axis, keepdims=keepdims, out=out)
    return _routine(
        name, fold, [source], assigning(functools.partial(getattr(np, name), axis=axis, keepdims=keepdims)), False
    )


def count_nonzero(source: View, axes: Any, keepdims: bool) -> Routine:
    fold = reductions.count_nonzero(source, axes, keepdims=keepdims)
    bind = assigning(functools.partial(np.count_nonzero, axis=axes, keepdims=keepdims))
    return _routine("count_nonzero", fold, [source], bind, False)


def accumulation(ufunc: np.ufunc, source: View, axis: int, dtype: DType | None, out: View | None) -> Routine:
    fold = reductions.accumulation(ufunc, source, axis, dtype=dtype, out=out)

    def bind(target: Any, array: Any) -> Any:
        return functools.partial(ufunc.accumulate, array, axis, dtype, target)

    return _routine("accumulate", fold, [source], bind, _signals(ufunc, source, fold.result))
