"""Keeps finalisers from running while statements are pending.

A `__del__`, a generator's `finally` or a weak reference's callback is foreign code, and no instruction announces it:
it runs wherever the last reference goes. So the trace holds a reference of its own to what the traced frames hold.
Once that is the only one left, it computes what is pending and lets go, before the next instruction that could tell.

Until foreign code has run there is nothing to hold. All that the frames have found is still held from outside, since
a store that overwrites an object with a finaliser counts as foreign code.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.fusion.inert import VALUES, parts_of
from onepass.fusion.pending.buffers import HELD_ONCE

_MOST_SEARCHED = 256
"""An object that holds more than this many others is assumed to hold a finaliser."""
_MOST_RESULTS = _LONGEST_SHORT_LIST = 16
_HAS_GC = 1 << 14
"""The flag of a class whose instances show the garbage collector what they hold."""
_HOLD_NOTHING = VALUES | {object, bytearray, types.CodeType, types.ModuleType, type(iter(range(0)))}
_base_of, _dtype_of = (vars(np.ndarray)[name].__get__ for name in ("base", "dtype"))
"""No subclass can override these."""


def _has_callback(thing: object) -> bool:
    return any(issubclass(type(each), weakref.ref) and each.__callback__ for each in weakref.getweakrefs(thing))


def _has_finaliser(thing: object) -> bool:
    return any("__del__" in vars(base) for base in type(thing).__mro__) or _has_callback(thing)


def _suspects(thing: Any) -> Iterator[object]:
    """The objects that `thing` holds, itself included, whose death may run code."""
    found, seen = [thing], {id(thing)}
    for each in found:
        kind = type(each)
        if kind in _HOLD_NOTHING or issubclass(kind, type):
            continue
        if issubclass(kind, np.ndarray):
            is_opaque, parts = _dtype_of(each).hasobject, [_base_of(each), *gc.get_referents(each)]
        elif kind is types.FunctionType:  # Its globals outlive it.
            is_opaque, parts = False, [each.__closure__, each.__defaults__, each.__kwdefaults__]
        else:
            is_opaque, parts = not kind.__flags__ & _HAS_GC, gc.get_referents(each)
        if is_opaque or _has_finaliser(each):
            yield each
        if len(parts) <= _MOST_SEARCHED:
            parts = [part for part in parts if type(part) not in _HOLD_NOTHING and id(part) not in seen]
        if len(found) + len(parts) > _MOST_SEARCHED:
            yield thing
            return
        found += parts
        seen.update(map(id, parts))


def dies_quietly(thing: Any, depth: int = 2) -> bool:
    """Whether dropping the last reference to it is sure to run no code.

    Replays ask too, so it is quick for arrays, and for short lists and tuples of them down to some `depth`.
    """
    if depth and (type(thing) is list or type(thing) is tuple) and len(thing) <= _LONGEST_SHORT_LIST:
        return all([dies_quietly(each, depth - 1) for each in thing])  # noqa: C419 (a generator is slower)
    if type(thing) is np.ndarray and not (weakref.getweakrefcount(thing) or thing.dtype.hasobject):
        return thing.base is None or dies_quietly(thing.base)
    return type(thing) in _HOLD_NOTHING or not any(True for _ in _suspects(thing))


def _is_worth_holding(thing: Any) -> bool:
    """Few arrays are. A pending statement keeps the memory of its own operands alive."""
    if (kind := type(thing)) not in ARRAY_TYPES:
        if kind in (tuple, list, dict) and len(thing) <= _LONGEST_SHORT_LIST:
            # Whatever is put in it later has been held, or is held from outside.
            return not _HOLD_NOTHING.issuperset(map(type, parts_of(thing)))
        return kind not in _HOLD_NOTHING and not issubclass(kind, type)
    while type(thing) in ARRAY_TYPES:
        if thing.dtype.hasobject or (weakref.getweakrefcount(thing) and _has_callback(thing)):
            return True
        thing = thing.base
    return thing is not None and _has_finaliser(thing.obj if type(thing) is memoryview else thing)


def variables_of(frame: types.FrameType) -> dict[str, Any]:
    """A copy of a function's variables. A module has none but its globals."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    variables = dict(frame.f_locals)
    if sys.version_info < (3, 13) and sys.getrefcount(frame.f_locals) == HELD_ONCE:
        frame.f_locals.clear()  # The dict stays with the frame, where it would keep every value alive.
    return variables


def _variables(frame: types.FrameType) -> Iterable[Any]:
    # `f_locals` refreshes the very dict that `locals()` has returned. Such a frame's objects are known as results.
    if sys.version_info < (3, 13) and not {"locals", "vars", "exec"}.isdisjoint(frame.f_code.co_names):
        return []
    return variables_of(frame).values()


class Keeper:
    """The trace's own references. It holds none while foreign code runs, which may count on an object's death."""

    def __init__(self) -> None:
        self.held: dict[int, Any] = {}
        """By `id`."""
        self.codes: set[int] = set()
        """The `id` of each rewritten code object whose frames have to be searched."""
        self.arguments: set[int] = set()
        """The `id` of each of the call's arguments. The caller holds them to the end."""
        self.is_stale = False
        """Whether foreign code has run since the frames were last searched."""
        self.arrays: list[int] = []
        """The keys of the arrays in `held`."""
        # No hook can see the whole operand stack. These are the objects that may be there and nowhere else.
        self._results: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=_MOST_RESULTS)
        self._loops: list[weakref.ref[Any]] = []

    def release(self) -> None:
        """Before foreign code, and at the end of the call. Nothing may be pending: finalisers run here."""
        self.is_stale = True
        self.arrays.clear()
        self.held.clear()

    def note_result(self, result: object) -> None:
        """Foreign code has returned it."""
        if _is_worth_holding(result) and id(result) not in self.arguments:
            try:
                self._results.append(weakref.ref(result))
            except TypeError:  # Such as a tuple.
                if not dies_quietly(result):
                    self._hold(result)
                    self.note_parts(result)

    def note_loop(self, iterator: object) -> None:
        """A loop over a foreign iterable begins."""
        self._loops = [*(each for each in self._loops if each() is not None), weakref.ref(iterator)]

    def hold_all(self) -> None:
        """Before the first statement that is put off after foreign code."""
        self.is_stale = False
        things = [sys.exception(), *[each() for each in (*self._results, *self._loops)]]
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if id(frame.f_code) in self.codes:
                things += _variables(frame)
        for thing in things:
            if type(thing) not in _HOLD_NOTHING and id(thing) not in self.arguments and _is_worth_holding(thing):
                self._hold(thing)

    def has_finaliser_due(self, pending_references: Callable[[Array], int]) -> bool:
        """Whether the plain function would have run a finaliser by now. What has died without one is dropped."""
        held = self.held
        for key in self.arrays:
            if pending_references(held[key]) + HELD_ONCE >= sys.getrefcount(held[key]):
                return True
        while held and min(map(sys.getrefcount, held.values())) <= HELD_ONCE:
            for key in [key for key in held if sys.getrefcount(held[key]) <= HELD_ONCE]:
                if key in self.arrays or not dies_quietly(held[key]):
                    self.note_parts(held[key])
                    return True
                del held[key]
        return False

    def _hold(self, thing: object) -> None:
        if type(thing) in ARRAY_TYPES and id(thing) not in self.held:
            self.arrays.append(id(thing))
        self.held[id(thing)] = thing

    def note_parts(self, thing: object) -> None:
        """The object, or what it holds, may live on through the operand stack alone."""
        for part in _suspects(thing):
            with contextlib.suppress(TypeError):
                self._results.append(weakref.ref(part))
