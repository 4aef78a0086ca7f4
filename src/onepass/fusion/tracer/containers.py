"""Tuples, lists and dicts under a trace. They only hold references, so most of their uses need nothing computed."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.arrays.sites import Site
from onepass.fusion import inert, labelled
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.inert import CONTAINERS, INTEGERS, VALUES, Call, Kind, is_value
from onepass.fusion.iterators import Watched
from onepass.fusion.lookup import is_named_tuple
from onepass.fusion.trace import flags
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.tracer import attributes, subscripts
from onepass.support.frames import uncounted

_ORDERS = ("C_CONTIGUOUS", "F_CONTIGUOUS", "C", "F")
_GRIDS = {type(np.mgrid): "sparse", type(np.ogrid): "sparse", type(np.s_): "maketuple"}
"""NumPy's objects whose subscripts are pure functions, each with its one setting."""
_READING = ("get", "copy", "items", "keys", "values", "index", "count")
_MOST_ROWS = 1024
"""A loop over a longer array is not worth following."""
_MOST_ITERATORS = 16


def look_into(trace: Trace, container: Any) -> None:
    trace.before_reading(container)
    trace.recorder.open(container)


def note_size(trace: Trace, container: Any) -> None:
    trace.before_reading(container)
    trace.recorder.note_size(container)


def _is_named_tuple(trace: Trace, kind: type) -> bool:
    if is_named := is_named_tuple(kind):
        attributes.guard_entries(trace, kind, "__getitem__", "__iter__", "__len__")
    return is_named


def is_own(trace: Trace, container: object) -> bool:
    """Whether the traced frames made it, and no foreign code has run since. Only a recorder can tell."""
    return trace.recorder.is_active and not trace.recorder.name_of(container)


def _before_changing_own(trace: Trace, container: Any, value: object) -> None:
    """A list that the traced frames have made may have been stored, where other threads can find it."""
    if trace.recorder.is_published(container):
        trace.before_store(value)
        trace.recorder.note_change(container)


def _key(trace: Trace, container: Any, key: Any) -> Any:
    """A key as the recorder knows it. For a slice, all the items are guarded."""
    trace.pin(key)
    if type(container) is dict:
        return key
    if type(key) not in INTEGERS:
        look_into(trace, container)
    elif key < 0:
        trace.recorder.note_size(container)
    return int(key) % max(len(container), 1) if type(key) in INTEGERS else None


def get_item(trace: Trace, site: Site, container: Any, key: Any) -> Any:
    kind = type(container)
    trace.before_reading(container)
    if (
        kind is attributes.ARRAY_FLAGS
        and type(key) is str
        and key in _ORDERS
        and attributes.is_from_within(trace, container)
    ):
        return DECLINED
    if kind in _GRIDS and is_value(key):
        trace.recorder.note_read(container, _GRIDS[kind], getattr(container, _GRIDS[kind]), True)
        trace.expect(Call(site, operator.getitem, (container, key), {}, [], Kind.INSPECTS))
    elif not (kind in (tuple, list, dict) or kind in VALUES or _is_named_tuple(trace, kind)) or not is_value(key):
        if library := labelled.library_of((container,)):
            return labelled.item(trace, site, library, container, key)
        trace.foreign(site, f"indexing a {kind.__name__}")
    elif kind in VALUES:
        trace.pin((container, key))
    elif (recorder := trace.recorder).is_active:
        known = _key(trace, container, key)
        try:
            value = container[key]
        except KeyError:
            recorder.note_absence(container, known, False)
        except (IndexError, TypeError, ValueError):
            note_size(trace, container)
        else:
            if known is not None or kind is dict:
                recorder.note_read(container, known, value, False)
                trace.note_place(flags.item, container, known, value)
    return DECLINED


def set_item(trace: Trace, site: Site, container: Any, key: Any, value: Any) -> Any:
    kind = type(container)
    if not (kind is dict or (kind is list and type(key) in INTEGERS)) or not is_value(key):
        trace.journal.before_write(container)
        trace.foreign(site, f"storing in a {kind.__name__}")
        return DECLINED
    known = _key(trace, container, key)
    if is_own(trace, container):
        _before_changing_own(trace, container, value)
    else:
        if kind is list:
            note_size(trace, container)
        if kind is dict or -len(container) <= key < len(container):
            trace.journal.before_store(container, key, False)
            trace.before_overwriting(site, flags.item, container, known, value)
            trace.recorder.note_store(container, known, flags.item(container, known), value, False)
    return DECLINED


def before_search(trace: Trace, site: Site, container: Any, item: Any) -> None:
    """`item in container`."""
    trace.before_reading(container)
    if type(container) in (dict, set, frozenset) and is_value(item):
        trace.recorder.note_membership(container, item)
    elif is_value((container, item)):
        trace.pin((container, item))
    else:
        trace.foreign(site, f"searching a {type(container).__name__}")


def before_method(trace: Trace, site: Site, container: Any, name: str, arguments: Sequence[Any]) -> None:
    trace.before_reading(container)
    if name not in _READING and not is_own(trace, container):
        trace.journal.before_write(container)
    if name == "get" and type(container) is dict and arguments:
        get_item(trace, site, container, arguments[0])
    elif (
        name in ("pop", "setdefault")
        and type(container) is dict
        and is_own(trace, container)
        and is_value(arguments[:1])
    ):
        trace.pin(arguments[:1])
    elif name in ("copy", "items", "keys", "values") and type(container) in (list, dict):
        look_into(trace, container)
    elif name in ("index", "count") and is_value((container, arguments)):
        trace.pin((container, arguments))
    elif type(container) is list and name in ("append", "insert", "pop", "reverse", "extend", "__iadd__"):
        is_bulk = name in ("extend", "__iadd__")
        if is_bulk and not CONTAINERS.issuperset(map(type, arguments)):
            return trace.foreign(site, f"list.{name}")
        if name in ("insert", "pop") and not is_value(arguments[:1]):
            return trace.foreign(site, f"list.{name}")
        if is_bulk and arguments:
            look_into(trace, arguments[0])
        elif name != "append":
            trace.pin(arguments[:1])
        if is_own(trace, container):
            _before_changing_own(trace, container, arguments)
        else:
            trace.before_store(arguments)
            if trace.recorder.is_active and name == "append" and len(arguments) == 1:
                trace.recorder.note_append(container, arguments[0])
            else:
                trace.prevent_replay(site, f"it calls {name} on a list from outside")
            if name == "pop":
                with contextlib.suppress(IndexError, TypeError):  # The method raises its own.
                    trace.before_dropping(site, container[arguments[0] if arguments else -1])
    else:
        trace.foreign(site, f"{type(container).__name__}.{name}")
    return None


def iterable(trace: Trace, site: Site, thing: Any, is_lazy: bool) -> Any:
    """`thing`, or an equal iterable whose steps keep the invariant. Unless it `is_lazy`, it is used up at once."""
    kind = type(thing)
    if kind in CONTAINERS or _is_named_tuple(trace, kind):
        look_into(trace, thing)
    elif kind in ARRAY_TYPES and thing.ndim and len(thing) <= _MOST_ROWS and not thing.dtype.hasobject:
        trace.note_lengths(thing)
        return _rows(site, thing)
    elif not (
        kind in VALUES or trace.iterators.pop(id(thing), None) or (kind in inert.ITERATORS and is_own(trace, thing))
    ):
        what = f"iterating over a {kind.__name__}"
        trace.foreign(site, what)
        if is_lazy:
            # It is compiled code alone, so that the iterable's own frames follow the user's.
            pairs: Any = zip(iter(functools.partial(_before_next, site, what), 0), thing, strict=False)
            steps = Watched(operator.itemgetter(1), pairs)
            steps.inner = pairs.__reduce__()[1][1]
            trace.keeper.note_loop(steps)
            return steps
    return thing


def _before_next(site: Site, what: str) -> None:
    if trace := current.get():
        trace.foreign(site, what)


def _rows(site: Site, array: Array) -> Iterator[Any]:
    """The array's own iterator keeps the position. What it yields may not be filled yet, so that is read again."""
    inner: Any = iter(array)

    def row(unfilled: Any) -> Any:
        trace, index = current.get(), inner.__reduce__()[2] - 1
        return subscripts.get_item(trace, site, array, index, must_run=True) if trace else unfilled

    rows = Watched(row, inner)
    rows.inner = inner
    return rows


def shallow(trace: Trace, site: Site, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
    """The callable for one of `len`, `zip`, `list` and their kin."""
    if function in (len, slice, reversed):
        for each in arguments if function is not slice else ():
            if type(each) in CONTAINERS:
                (note_size if function is len else look_into)(trace, each)
            elif function is len and type(each) in ARRAY_TYPES:
                if each.ndim and len(arguments) == 1:
                    trace.recorder.note_length(each, length := len(each))
                    return lambda *_, **keywords: len(each, **keywords) if keywords else length
            elif type(each) not in VALUES:
                trace.foreign(site, f"{function.__name__} of a {type(each).__name__}")
                return function
        given: Iterable[Any] = arguments
    else:
        count = 1 if function is enumerate else len(arguments)
        if not is_value(arguments[count:]):
            trace.foreign(site, function.__name__)
        trace.pin(arguments[count:])
        given = [
            *(iterable(trace, site, each, function not in (list, tuple)) for each in arguments[:count]),
            *arguments[count:],
        ]
    return trusting(trace, function, given)


@uncounted
def trusting(trace: Trace, function: Callable[..., Any], arguments: Iterable[Any]) -> Callable[..., Any]:
    """Calls `function` on these arguments in place of the original ones, and trusts the iterator that it returns."""

    def call(*_: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if hasattr(type(result), "__next__"):
            trust(trace, result)
        return result

    return call


def trust(trace: Trace, iterator: object) -> None:
    if len(trace.iterators) >= _MOST_ITERATORS:
        trace.iterators.clear()
    trace.iterators[id(iterator)] = iterator
