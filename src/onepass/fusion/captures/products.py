"""Captures of matrix products, `einsum`, and NumPy's linear algebra on stacks of small matrices."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from onepass.arrays.headers import Array, layout_of
from onepass.arrays.sites import Site
from onepass.fusion.captures.registry import CAPTURES, captures, integer, integers, silenced, views
from onepass.fusion.pending.operations import Rule
from onepass.fusion.trace.state import Trace
from onepass.graph import contractions, factorisations, stacks
from onepass.graph.op import Op, Operand
from onepass.ir.problem import Refusal, View


def _arrays(*things: Any) -> tuple[Array, ...]:
    if not all(type(each) is np.ndarray and each.ndim for each in things):
        raise Refusal("a kernel takes only plain arrays with axes")
    return things


# Generalised ufuncs


def _generalised(function: np.ufunc, exact: bool, operands: Sequence[Operand], out: None) -> Op:
    inputs = views(operands)
    if function is np.matmul:
        with contextlib.suppress(Refusal):
            return contractions.matmul(exact, *inputs)
    return stacks.generalised(function, inputs, function)


def generalised(
    trace: Trace, site: Site, function: np.ufunc, operands: Sequence[Any], out: Any, dtype: Any, casting: str
) -> Array:
    if out is not None or dtype is not None or casting != "same_kind":
        raise Refusal("no kernel takes these keywords")
    return _record_product(trace, site, np.matmul, _generalised, (function,), operands)


def _decomposition(function: Any, gufunc: np.ufunc, operands: Sequence[Operand], out: None) -> Op:
    """All but `det` raise `LinAlgError` for the invalid flag, and ignore the other flags."""
    with contextlib.suppress(Refusal):
        return factorisations.routine(gufunc, views(operands), function)
    return stacks.generalised(gufunc, views(operands), function, fails_if_invalid=gufunc is not _umath_linalg.det)


def _as_doubles(function: Any, gufunc: np.ufunc, operands: Sequence[Operand], out: None) -> Op:
    doubles = [View.dense(view.buffer, np.dtype(np.float64), view.shape) for view in views(operands)]
    return _decomposition(function, gufunc, doubles, out)


def _linear_algebra(function: Any, gufunc: np.ufunc, trace: Trace, site: Site, /, *operands: Any) -> Any:
    """NumPy computes in double precision, and rounds the result if every operand is single."""
    codes = {each.dtype.char for each in _arrays(*operands)}
    if len(operands) != gufunc.nin or not (codes <= set("fd") or codes == {"D"}):
        raise Refusal("a kernel takes only float32, float64 and complex128")
    if "f" in codes:  # Refuse before any conversion is recorded.
        trace.resolve(_as_doubles, (function, gufunc), operands)
    convert = functools.partial(CAPTURES[np.ndarray.astype], trace, site)
    wide = [convert(each, np.float64) if each.dtype.char == "f" else each for each in operands]
    signals = trace.resolve(_decomposition, (function, gufunc), wide).op.signals
    with silenced(trace) if signals and function is not np.linalg.det else contextlib.nullcontext():
        result = trace.record(site, _decomposition, (function, gufunc), wide)
    return convert(result, np.float32) if codes == {"f"} else result


@captures(np.linalg.solve)
def _solve(trace: Trace, site: Site, a: Any, b: Any) -> Any:
    gufunc = _umath_linalg.solve1 if _arrays(b)[0].ndim == 1 else _umath_linalg.solve
    return _linear_algebra(np.linalg.solve, gufunc, trace, site, a, b)


for _name, _loop in {"inv": "inv", "det": "det", "cholesky": "cholesky_lo", "eigvalsh": "eigvalsh_lo"}.items():
    _function = getattr(np.linalg, _name)
    captures(_function)(functools.partial(_linear_algebra, _function, getattr(_umath_linalg, _loop)))


# Short sums of products


def _record_product(trace: Trace, site: Site, function: Any, rule: Rule, parameters: Any, operands: Any) -> Array:
    trace.note_lengths(*_arrays(*operands))
    with contextlib.nullcontext() if _reports_errors(function) else silenced(trace):
        return trace.record(site, rule, (*parameters, trace.exact), operands)


@functools.cache
def _reports_errors(function: Any) -> bool:
    """`einsum` reports no floating-point error. For `dot` and `matmul` it depends on the release and on its BLAS."""
    if function is np.einsum:
        return False
    try:
        with np.errstate(invalid="raise"):
            function(np.full((2, 2), np.inf), np.zeros((2, 2)))
    except FloatingPointError:
        return True
    return False


def _paired(function: Any, axes: Any, exact: bool, operands: Sequence[Operand], out: None) -> Op:
    compute = functools.partial(function, axes=axes) if function is np.tensordot else function
    return contractions.tensordot(compute, axes, exact, *views(operands))


@captures(np.dot, np.ndarray.dot)
def _dot(trace: Trace, site: Site, a: Any, b: Any, /) -> Any:
    if _arrays(b)[0].ndim > 2:
        raise Refusal("newer NumPy warns of a second operand with more than two axes")
    return _record_product(trace, site, np.dot, _paired, (np.dot, ((-1,), (0,))), (a, b))


@captures(np.tensordot)
def _tensordot(trace: Trace, site: Site, a: Any, b: Any, axes: Any = 2) -> Any:
    if type(axes) in (tuple, list):
        first, second = map(integers, axes)
    else:
        first, second = tuple(range(-integer(axes), 0)), tuple(range(axes))
    result = _record_product(trace, site, np.dot, _paired, (np.tensordot, (first, second)), (a, b))
    return trace.view(site, np.ndarray.view, result)  # NumPy returns a view, which it never reuses as a temporary.


def _subscripted(text: str, exact: bool, operands: Sequence[Operand], out: None) -> Op:
    return contractions.einsum(text, exact, views(operands))


@captures(np.einsum)
def _einsum(trace: Trace, site: Site, text: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if type(text) is not str or optimize is not False:
        raise Refusal("a kernel takes subscripts as a string, without optimize")
    try:
        return _record_product(trace, site, np.einsum, _subscripted, (text,), operands)
    except Refusal as refusal:
        if refusal is trace.failure:
            raise
    unsummed, kept = contractions.products_of_einsum(text, [layout_of(each).view() for each in _arrays(*operands)])
    products = _record_product(trace, site, np.einsum, _subscripted, (unsummed,), operands)
    trace.temporary = weakref.ref(products)  # So that they are not written if the sum is a scalar.
    with silenced(trace):
        axes = tuple(range(kept, products.ndim))
        return CAPTURES[np.ufunc.reduce](trace, site, np.add, products, axes, products.dtype)
