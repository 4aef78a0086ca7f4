"""Runs several iterations of a loop at once, if its body is a straight line and they do not depend on each other.

The body is translated a second time, on vectors. Its stores wait until every check has passed and no two iterations
are seen to touch the same memory. Otherwise nothing has happened, and the loop goes on one iteration at a time.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.arrays.dispatching import UFUNCS
from onepass.codegen.target import host
from onepass.codegen.values import I64, Value
from onepass.fusion.bytecode.flow import Loop
from onepass.fusion.bytecode.steps import LOOP_SLOTS, Step
from onepass.fusion.native import conversions, functions, heap, indexing, iterators
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import (
    INT,
    NULL,
    Array,
    Constant,
    Counter,
    Cursor,
    Enumerate,
    Item,
    Object,
    Scalar,
    Tuple,
    leaves,
    new_tuple,
    python_number,
)
from onepass.fusion.native.translator import Translator
from onepass.support.records import NamedTuple

_MOST_ITERATIONS = (1 << 14) - 1
"""Then the loop looks at the clock. With the single iteration that follows, the vectors keep their alignment."""
_AS_ON_SCALARS = frozenset(
    {"constant", "null", "pop", "copy", "swap", "load", "store", "global", "attribute", "tuple", "return", "jump"}
)
_FUNCTIONS = frozenset(map(id, (abs, min, max, float, math.sqrt, math.fabs, np.float32, np.float64)))
_ON_FLOATS = (np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute)
_ON_INTEGERS = (np.add, np.subtract, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


class _Access(NamedTuple):
    address: Value
    size: int
    """In bytes, over all the lanes."""
    stored: Scalar | None = None
    dtype: Any = None


def flag_of(t: Translator, head: int) -> Value:
    """A word that is set once vectors have failed, until the loop starts again."""
    return t.source(("vectors have failed", *t.scope.call, head), t.new_counter)  # type: ignore[no-any-return]


def run_ahead(t: Translator, loop: Loop, perform: Callable[[Translator, Step], Any]) -> Value | None:
    """At a loop's head. Returns how many iterations it has run, or None if the loop is not of that kind."""
    flow, live = t.scope.region.flow, t.scope.region.live[loop.head]
    is_straight = sum(place in flow.targets for place in loop.body) == 2  # The head's jump, and the back edge.
    if not (loop.slots and is_straight and live.isdisjoint(loop.assigned)):
        return None
    with contextlib.suppress(Unsupported), t.attempt() as failed:
        return _Vectors(t, perform).write_loop(loop, failed)
    return None


class _Vectors:
    def __init__(self, t: Translator, perform: Callable[[Translator, Step], Any]) -> None:
        self.t, self._perform, self.lanes = t, perform, host().vector_bytes // 8
        self._firsts: dict[str, Value] = {}
        """For each vector of consecutive integers, its first lane."""
        self._accesses: list[_Access] = []

    def write_loop(self, loop: Loop, failed: str) -> Value:
        t, code, frames = self.t, self.t.code, self.t.frames
        iterator, flag, done = t.stack[-LOOP_SLOTS], flag_of(t, loop.head), code.stack(8)
        top, end = code.label(), code.label()
        done.store(code.integer(0))
        most = (flag.load(I64) == 0).select(iterators.remaining(t, iterator).minimum(_MOST_ITERATIONS), 0)
        code.jump(top)
        code.begin_afresh(top)
        count = done.load(I64)
        code.branch(count <= most - self.lanes, body := code.label(), end)
        code.begin_afresh(body)
        t.stack.append(self._items(iterators.skipped(iterator, count)))
        t.place += 1
        while len(t.callers) >= len(frames) or t.place != loop.head:
            if not any(map(self._step, t.scope.region.flow.steps[t.place])):
                t.place += 1
        self._commit()
        t.spill_dead(lambda word: word.lane(word.type.lanes - 1))
        done.store(count + self.lanes)
        code.jump(top)
        code.begin_afresh(failed)
        flag.store(code.integer(1))
        code.jump(end)
        code.begin_afresh(end)
        t.load(frames)
        t.stack[-LOOP_SLOTS] = iterators.skipped(iterator, count := done.load(I64))
        return count

    # The iterator

    def _items(self, iterator: Item) -> Item:
        match iterator:
            case Counter(rest):
                return python_number(self._ramp(rest.start))
            case Cursor(array, place):
                return self._load(array, python_number(self._ramp(place)))
            case Enumerate(inner, number):
                return new_tuple(self.t.code, (python_number(self._ramp(number)), self._items(inner)))
        return new_tuple(self.t.code, map(self._items, iterator.inners))

    def _ramp(self, first: Value) -> Value:
        ramp = first.splat(self.lanes) + self.t.code.constant(I64.times(self.lanes), range(self.lanes))
        self._firsts[ramp.name] = first
        return ramp

    # The body

    def _step(self, step: Step) -> Any:
        t, (action, argument) = self.t, step
        t.prepare_step(step)
        if action in _AS_ON_SCALARS or (action == "unpack" and type(t.stack[-1]) is Tuple):
            return self._perform(t, step)
        if action == "item" and type(t.stack[-2]) is Tuple and self._is_uniform(t.stack[-1]):
            return self._perform(t, step)
        if action == "item":
            key, array = t.stack.pop(), t.stack.pop()
            is_view = type(array) is Array and indexing.is_basic(key) and not indexing.is_one_item(array, key)
            return t.stack.append(
                indexing.get(t, array, key) if is_view and self._is_uniform(key) else self._load(array, key)
            )
        if action == "set_item":
            return self._store(*[t.stack.pop() for _ in range(3)][::-1])
        if action in ("binary", "unary"):
            return self._operate(step, 1 + (action == "binary"))
        if action == "call" and argument[0] >= 0 and not argument[1]:
            callee = next(each for each in t.stack[-2 - argument[0] :] if each is not NULL)
            if type(callee) is Constant and (id(callee.thing) in _FUNCTIONS or type(callee.thing) is np.ufunc):
                self._spread(argument[0], "f")
                return self._perform(t, step)
            if type(callee) is Object:
                return self._perform(t, step)
        raise Unsupported("")

    def _is_uniform(self, item: Item) -> bool:
        return all(word.type.lanes == 1 for word in leaves(item, Value))

    def _spread(self, count: int, kinds: str) -> None:
        """Make vectors of all the operands on the stack if one is. That one has to be of one of the `kinds`."""
        stack = self.t.stack
        numbers = [functions.number(self.t, each) for each in stack[len(stack) - count :]]
        if not self._is_uniform(tuple(numbers)):
            if any(each.dtype.kind == "c" for each in numbers) or not any(each.dtype.kind in kinds for each in numbers):
                raise Unsupported("")
            stack[-count:] = [each._replace(value=each.value.splat(self.lanes)) for each in numbers]

    def _operate(self, step: Step, count: int) -> Any:
        t, ufunc = self.t, UFUNCS[step.argument]
        first, last = (functions.number(t, each) for each in (t.stack[-count], t.stack[-1]))
        if self._is_uniform((first, last)):
            return self._perform(t, step)
        is_shift = count == 2 and first.dtype == last.dtype == INT and ufunc in (np.add, np.subtract)
        ramp, other = (last, first) if ufunc is np.add and self._is_uniform(first) else (first, last)
        if is_shift and ramp.value.name in self._firsts and self._is_uniform(other):  # As in `x[i + 1]`.
            t.stack[-2:] = ramp._replace(value=self._firsts[ramp.value.name]), other
            self._perform(t, step)
            t.require(t.stack[-1].value < 2**62)
            return t.stack.append((shifted := t.stack.pop())._replace(value=self._ramp(shifted.value)))
        is_on_floats = ufunc is np.divide or "f" in (first.dtype.kind, last.dtype.kind)
        if ufunc not in (_ON_FLOATS if is_on_floats else _ON_INTEGERS):
            raise Unsupported("")
        self._spread(count, "fiu")
        return self._perform(t, step)

    # Memory

    def _address(self, array: Item, key: Item) -> _Access:
        """Only a contiguous axis may have a vector of indices."""
        t, size = self.t, 0
        if type(array) is not Array or not (
            indexing.is_one_item(array, key) and array.dtype.isnative and array.dtype.kind != "c"
        ):
            raise Unsupported("")
        address = array.data
        for index, extent, stride in zip(indexing.parts_of(key), array.shape, array.strides, strict=True):
            if self._is_uniform(index):
                address = address.at(indexing.position(t, index, extent) * stride)
                continue
            if size or known(stride) != array.dtype.itemsize or (first := self._firsts.get(index.value.name)) is None:
                raise Unsupported("")
            t.require((first >= 0) & (first <= extent - self.lanes))
            address, size = address.at(first * stride), self.lanes * array.dtype.itemsize
        return _Access(address, size or array.dtype.itemsize, None, array.dtype)

    def _load(self, array: Item, key: Item) -> Scalar:
        self._accesses.append(access := self._address(array, key))
        return heap.load_scalar(access.address, array.dtype, access.size // array.dtype.itemsize)

    def _store(self, item: Item, array: Item, key: Item) -> None:
        access, number = self._address(array, key), functions.number(self.t, item)
        if not array.is_writeable or access.size == array.dtype.itemsize or number.dtype.kind == "c":
            raise Unsupported("")
        number = conversions.converted(self.t, number, array.dtype)
        self._accesses.append(access._replace(stored=number._replace(value=number.value.splat(self.lanes))))

    def _commit(self) -> None:
        """All the loads have come before all the stores. That must not change what any of them reads."""
        t, stores = self.t, [each for each in self._accesses if each.stored]
        if not stores:
            raise Unsupported("")
        for place, first in enumerate(self._accesses):
            for second in self._accesses[place + 1 :]:
                if first.stored or second.stored:
                    gap = first.address.address - second.address.address
                    is_safe = (gap >= second.size) | (gap <= -first.size)
                    if second.stored and first.size == second.size and first.dtype.itemsize == second.dtype.itemsize:
                        # An iteration may read ahead of its store, or store twice in one place.
                        is_safe |= gap == 0 if first.stored else gap >= 0
                    t.require(is_safe)
        t.flush_checks()
        t.forget_latest_store()
        for each in stores:
            assert each.stored
            conversions.store(t, each.address, each.stored, each.dtype)
