"""Records NumPy's calls, and onepass's own, in a trace. Each capture takes the trace and then the call's arguments.

One that raises leaves the call to NumPy, which then raises its own error if the arguments are wrong.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy._core import umath
from numpy.lib.stride_tricks import sliding_window_view

from onepass.dispatch.calls import dispatcher
from onepass.fusion import breaks, recipes
from onepass.fusion.graph import Node
from onepass.fusion.trace import MOST_WEIGHT, Holder, Trace
from onepass.graph import rules
from onepass.ir.opcodes import MIXED, OPCODES
from onepass.ir.operators import Operator
from onepass.ir.problem import Refusal, View

Capture = Callable[..., Any]

_MOST_OPERANDS = MOST_WEIGHT // 2
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_ENDS = _INTEGERS | {NoneType}
_CLIP: np.ufunc = umath.clip  # type: ignore[attr-defined]


def attempt(
    trace: Trace,
    what: str,
    capture: Capture | None,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    only_reads: bool = False,
) -> Any:
    """Record a call of `function`, or else make it."""
    reason = "no kernel has it"
    trace.journal.steps += 1
    if trace.thread != threading.get_ident():
        reason = "it is called from another thread"
    elif capture:
        try:
            with trace.lock:
                return capture(trace, *arguments, **keywords)
        except (Refusal, ValueError, IndexError, OverflowError) as refusal:
            reason = str(refusal)
        except TypeError:
            reason = "no kernel takes these arguments"
    return breaks.run(trace, what, reason, function, arguments, keywords, only_reads)


def _ours(trace: Trace, thing: Any) -> Holder:
    if not (isinstance(thing, Holder) and thing.cell.trace is trace):
        raise Refusal("the array is not an argument, nor made from one")
    return thing


def _deliver(trace: Trace, node: Node, out: Any) -> Any:
    if out is None:
        return trace.result(node)
    trace.store(out, node, "same_kind")
    return out


# Elementwise


@functools.lru_cache(256)
def of_ufunc(ufunc: np.ufunc) -> Capture | None:
    name = ufunc.__name__
    if ufunc is np.power:
        return _power_ufunc
    if ufunc is np.fabs:
        return _fabs
    if name not in OPCODES or getattr(umath, name, None) is not ufunc:
        return None
    parameters = (ufunc,)

    def capture(trace: Trace, *inputs: Any, out: tuple[Any] = (None,)) -> Any:
        node = trace.record(recipes.ufunc, parameters, inputs)
        return trace.result(node) if out[0] is None else _deliver(trace, node, out[0])

    return functools.partial(_compare, ufunc, capture) if name + MIXED in OPCODES else capture


def _compare(ufunc: np.ufunc, capture: Capture, trace: Trace, left: Any, right: Any, out: tuple[Any] = (None,)) -> Any:
    """A Python integer beyond an array's range compares alike with every item.

    NumPy must not be left with it: before release 2.2.2 it may then crash, on a pointer that it never set.
    """
    array, number = (left, right) if type(right) is int else (right, left)
    if type(number) is int and isinstance(array, Holder) and (dtype := array.cell.form.dtype).kind in "iu":
        if not (limits := np.iinfo(dtype)).min <= number <= limits.max:
            side = 1 if number > 0 else -1
            outcome = ufunc(0, side) if number is right else ufunc(side, 0)
            test: Any = np.equal if outcome else np.not_equal
            return test(array, array, out=out)
    return capture(trace, left, right, out=out)


def _unary(trace: Trace, ufunc: np.ufunc, x: Any, out: Any) -> Any:
    return _deliver(trace, trace.record(recipes.ufunc, (ufunc,), (x,)), out)


def power(trace: Trace, x: Any, exponent: Any, out: tuple[Any] = (None,)) -> Any:
    kinds = {int: "iuf", float: "f"}.get(type(exponent), "")
    if not kinds or exponent != 2 or _ours(trace, x).cell.form.dtype.kind not in kinds:
        raise Refusal("NumPy's own bits vary by CPU, except for a square")
    return _unary(trace, np.square, x, out[0])


def _power_ufunc(trace: Trace, x: Any, exponent: Any, out: tuple[Any] = (None,)) -> Any:
    if _ours(trace, x).cell.form.dtype.kind == "f" and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        raise Refusal("in this release of NumPy only the operator squares by multiplying")
    return power(trace, x, exponent, out)


def _fabs(trace: Trace, x: Any, out: tuple[Any] = (None,)) -> Any:
    if _ours(trace, x).cell.form.dtype.kind != "f":
        raise Refusal("no kernel has it for integers")
    return _unary(trace, np.absolute, x, out[0])


def clip(trace: Trace, a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    bounds = [bound for bound in (min, max) if bound is not None]
    ufunc = _CLIP if len(bounds) == 2 else np.minimum if min is None else np.maximum
    return _deliver(trace, trace.record(recipes.ufunc, (ufunc,), (_ours(trace, a), *bounds)), out)


def _clip_function(trace: Trace, a: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The bounds are `a_min` and `a_max`, both of them; or else the method's keywords."""

    def with_both(a_min: Any, a_max: Any, out: Any = None) -> Any:
        return clip(trace, a, a_min, a_max, out)

    return with_both(*arguments, **keywords) if arguments or "a_min" in keywords else clip(trace, a, **keywords)


def astype(
    trace: Trace, a: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    cell, dtype = _ours(trace, a).cell, np.dtype(dtype)
    if order not in ("K", "C", "F", "A") or not np.can_cast(cell.form.dtype, dtype, casting):
        raise Refusal("the order or the cast is not allowed")
    if copy is not True and dtype == cell.form.dtype:
        if copy is not False or order != "K" or type(dtype) is not type(cell.form.dtype) or cell.kind is not np.ndarray:
            raise Refusal("NumPy decides whether to copy")
        return a
    node = trace.record(recipes.converted, (dtype, dtype.type, order), (a,))
    return trace.result(node, cell.kind if subok else np.ndarray)


def copy(trace: Trace, a: Any, order: str = "C") -> Any:
    return astype(trace, a, _ours(trace, a).cell.form.dtype, order)


def _ascontiguousarray(trace: Trace, a: Any, dtype: Any = None) -> Any:
    form = _ours(trace, a).cell.form
    dtype = form.dtype if dtype is None else np.dtype(dtype)
    if dtype != form.dtype or not rules.is_contiguous(View(0, dtype, form.shape, form.strides)):
        return astype(trace, a, dtype, "C", subok=False)
    if not form.shape or a.cell.kind is not np.ndarray or type(dtype) is not type(form.dtype):
        raise Refusal("there is nothing to reorder")
    return a


def _where(trace: Trace, condition: Any, x: Any, y: Any, out: Any = None, /) -> Any:
    return _deliver(trace, trace.record(recipes.where, (), (condition, x, y)), out)


def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = zip(_few(condlist, 2), _few(choicelist, 2), strict=True)
    return trace.result(trace.record(recipes.select, (), [*(each for pair in pairs for each in pair), default]))


def _few(things: Any, share: int = 1) -> Sequence[Any]:
    if type(things) not in (list, tuple) or not 0 < len(things) * share <= _MOST_OPERANDS:
        raise Refusal(f"a kernel takes a list of up to {_MOST_OPERANDS // share} arrays")
    return things  # type: ignore[no-any-return]


def _add_n(trace: Trace, arrays: Sequence[Any], out: Any) -> Any:
    if len(arrays) < 2:
        raise Refusal("there is nothing to add")
    total = arrays[0]
    for array in arrays[1:-1]:
        total = np.add(total, array)
    return _deliver(trace, trace.record(recipes.ufunc, (np.add,), (total, arrays[-1])), out)


def _join(function: Callable[..., Any]) -> Capture:
    def capture(
        trace: Trace, arrays: Any, axis: Any = 0, out: Any = None, dtype: Any = None, casting: Any = None
    ) -> Any:
        if out is not None or dtype is not None or casting not in (None, "same_kind"):
            raise Refusal("no fused kernel takes its keywords")
        return trace.result(trace.record(recipes.join, (function, _integer(axis)), _few(arrays)))

    return capture


def _integer(thing: Any) -> int:
    if not _is_integer(thing):
        raise Refusal("the axis is not an integer")
    return int(thing)


# Gathers


def _table(trace: Trace, thing: Any) -> Any:
    """A gather reads from memory, so its table has to exist."""
    if isinstance(thing, Holder) and thing.cell.trace is trace:
        trace.solid(thing.cell)
    elif not isinstance(thing, np.ndarray):
        raise Refusal("the table is not an array")
    return thing


def take(
    trace: Trace, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise", *fill_value: Any
) -> Any:
    fill = [each for each in fill_value if each is not None]
    if out is not None or mode not in (("fill",) if fill else ("raise", "wrap", "clip")):
        raise Refusal("no fused kernel takes its keywords")
    if type(indices) in (int, float) or any(np.ndim(each) for each in fill):
        raise Refusal("the index is a scalar, or fill_value is not")
    table = _table(trace, a)
    if axis is None and table.ndim != 1:
        table = table.reshape(-1)
    parameters = (0 if axis is None else _integer(axis), mode, False)
    return trace.result(trace.record(recipes.take, parameters, (table, indices, *fill)), a.__class__)


def _take_method(trace: Trace, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    return take(trace, a, indices, axis, out, mode)


def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: Any) -> Any:
    if not isinstance(indices, np.ndarray):
        raise Refusal("the indices are not an array")
    return trace.result(trace.record(recipes.take_along_axis, (_integer(axis),), (_table(trace, arr), indices)))


# Subscripts and views


def _is_integer(thing: Any) -> bool:
    return type(thing) in _INTEGERS


def _is_basic(item: Any) -> bool:
    if (kind := type(item)) is slice:
        return {type(item.start), type(item.stop), type(item.step)} <= _ENDS
    return kind is NoneType or kind is EllipsisType or _is_integer(item)


def getitem(trace: Trace, a: Any, key: Any) -> Any:
    items = key if type(key) is tuple else (key,)
    if all(map(_is_basic, items)):
        return trace.view(a, operator.itemgetter(key))
    if len(items) == 1:
        return _pick(trace, _table(trace, a), 0, items[0])
    advanced = [place for place, item in enumerate(items) if not _is_basic(item)]
    # Beside an array, integers count as arrays too; and unless all are adjacent, NumPy moves their axes to the front.
    group = [place for place, item in enumerate(items) if place in advanced or _is_integer(item)]
    place = advanced[0]
    if len(advanced) > 1 or group[-1] - group[0] >= len(group):
        raise Refusal("a kernel takes one array of indices")
    table = trace.view(_table(trace, a), operator.itemgetter((*items[:place], slice(None), *items[place + 1 :])))
    before, after = ([item for item in part if not _is_integer(item)] for part in (items[:place], items[place + 1 :]))
    return _pick(trace, table, -1 - len(after) if Ellipsis in before else len(before), items[place])


def _pick(trace: Trace, table: Any, axis: int, indices: Any) -> Any:
    if not (type(indices) is list or (isinstance(indices, np.ndarray) and indices.ndim)):
        raise Refusal("the index is not an array")
    return trace.result(trace.record(recipes.take, (axis, "raise", True), (table, indices)))


def setitem(trace: Trace, a: Any, key: Any, value: Any) -> None:
    items = key if type(key) is tuple else (key,)
    if not all(map(_is_basic, items)):
        raise Refusal("no kernel stores through an array of indices")
    if not isinstance(value, Holder) or (value.cell.settled() is not None and value.cell.node is None):
        raise Refusal("the value exists already")
    is_whole = len(items) == 1 and (items[0] is Ellipsis or (items[0] == slice(None) and a.ndim))
    _copyto(trace, a if is_whole else trace.view(a, operator.itemgetter(key)), value, "unsafe")


def _copyto(trace: Trace, dst: Any, src: Any, casting: str = "same_kind") -> None:
    dtype = _ours(trace, src).cell.form.dtype
    trace.store(dst, trace.record(recipes.converted, (dtype, dtype.type, "K"), (src,)), casting)


def _frozen(thing: Any) -> Any:
    """A view's parameter, in a form that cannot change before the view is made."""
    if type(thing) in (list, tuple, range):
        return tuple([_frozen(each) for each in thing])
    if not (thing is None or type(thing) in (bool, str) or _is_integer(thing)):
        raise Refusal(f"no kernel takes a {type(thing).__name__} as a parameter")
    return thing


def _view(function: Callable[..., Any], reshapes: bool = False) -> Capture:
    def capture(trace: Trace, a: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given, named = _frozen(arguments), {name: _frozen(each) for name, each in keywords.items()}
        if reshapes and (str in map(type, given) or not named.keys() <= {"shape"}):
            raise Refusal("no kernel takes an order")
        return trace.view(_ours(trace, a), lambda array: function(array, *given, **named), reshapes)

    return capture


def _through_subscripts(function: Any) -> Capture:
    """For a function that NumPy has written in Python, with nothing but attributes and views."""
    return lambda trace, a, *arguments, **keywords: function.__wrapped__(_ours(trace, a), *arguments, **keywords)


METHODS: dict[str, Capture] = {
    "astype": astype,
    "clip": clip,
    "copy": copy,
    "take": _take_method,
    **{name: _view(getattr(np.ndarray, name)) for name in ("transpose", "swapaxes", "squeeze")},
    **{name: _view(getattr(np.ndarray, name), reshapes=True) for name in ("reshape", "ravel")},
}

FUNCTIONS: dict[Callable[..., Any], Capture] = {
    np.where: lambda trace, condition, x, y, /: _where(trace, condition, x, y),
    np.select: _select,
    np.clip: _clip_function,
    np.take: _take_method,
    np.take_along_axis: _take_along_axis,
    np.concatenate: _join(np.concatenate),
    np.stack: _join(np.stack),
    np.copyto: _copyto,
    np.copy: lambda trace, a, order="K": astype(trace, a, a.dtype, order, subok=False),
    np.astype: lambda trace, x, dtype, /, *, copy=True: astype(trace, x, dtype, copy=copy),
    np.reshape: _view(np.reshape, reshapes=True),
    np.ravel: _view(np.ravel, reshapes=True),
    **{
        function: _view(function)
        for function in (
            *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.flip, np.fliplr, np.flipud),
            *(np.broadcast_to, sliding_window_view),
        )
    },
    **{
        function: _through_subscripts(function)
        for function in (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.shape, np.ndim, np.size)
    },
}

_OPERATORS: dict[str, Capture] = {
    "where": _where,
    "take": take,
    "take_along_axis": _take_along_axis,
    "add_n": _add_n,
    "ascontiguousarray": _ascontiguousarray,
    "concatenate": FUNCTIONS[np.concatenate],
    "stack": FUNCTIONS[np.stack],
}


def operator_call(trace: Trace, called: Operator, arguments: Sequence[Any]) -> Any:
    """One of onepass's own operators, with a stand-in among its arguments."""

    def capture(trace: Trace, *given: Any) -> Any:
        if called.name in _OPERATORS:
            return _OPERATORS[called.name](trace, *given)
        if called.name in OPCODES:
            return _deliver(trace, trace.record(recipes.ufunc, (getattr(np, called.name),), given[:2]), given[2])
        if given[-1] is not None:
            raise Refusal("no fused kernel takes its out")
        return called.reference(*given)  # A split, which copies views.

    only_reads = all(each is None for each, role in zip(arguments, called.roles, strict=True) if role.is_output)
    return attempt(trace, called.name, capture, functools.partial(dispatcher.call, called), arguments, {}, only_reads)
