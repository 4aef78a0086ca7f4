"""Runs several iterations of an innermost loop at once, if they do not depend on each other.

The body is translated a second time, on vectors. Each way through its branches is followed to the end, under a mask of
the lanes that take it. The stores wait until every check has passed and no two iterations are seen to touch the same
memory. Otherwise nothing has happened, and the loop goes on one iteration at a time for a while.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onepass.arrays.dispatching import UFUNCS
from onepass.backends.jit.kernels.masked import has_masked_store
from onepass.codegen.target import host
from onepass.codegen.values import I32, I64, U8, Type, Value
from onepass.fusion.bytecode.flow import Loop
from onepass.fusion.bytecode.steps import LOOP_SLOTS, Step
from onepass.fusion.native import conversions, floats, functions, heap, indexing, iterators, scalars
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.frames import Frame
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
    names_of,
    new_tuple,
    python_number,
    register_of,
    with_parts,
)
from onepass.fusion.native.totals import Sum, Total
from onepass.fusion.native.translator import Translator

_MOST_ITERATIONS = (1 << 14) - 1
"""Then the loop looks at the clock. With the single iteration that follows, the vectors keep their alignment."""
_LONGEST_WAIT = 1 << 12
"""In iterations. After each failure in a row, a loop waits twice as long before it tries vectors again."""
_MOST_WAYS, _MOST_STEPS = 6, 300
_AS_ON_SCALARS = frozenset(
    {"constant", "null", "pop", "copy", "swap", "load", "store", "global", "attribute", "tuple", "return", "jump"}
)
_FUNCTIONS = frozenset(map(id, (abs, min, max, float, math.sqrt, math.fabs, np.float32, np.float64)))
_ON_FLOATS = (np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute)
_ON_INTEGERS = (np.add, np.subtract, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


class _Access(NamedTuple):
    address: Value
    lanes: int
    dtype: Any
    spelling: tuple[str, ...]
    """The names of its array's data and of its indices. Accesses that are spelled alike have one address."""
    stored: Value | None = None
    mask: Value | None = None

    @property
    def size(self) -> int:
        return int(self.lanes * self.dtype.itemsize)


class _Way(NamedTuple):
    """A way through the body, from the start of an instruction."""

    frames: tuple[Frame, ...]
    mask: Value | None = None
    stores: tuple[_Access, ...] = ()
    """Those that it has made so far."""
    decisions: tuple[bool, ...] = ()
    """Those that it has taken in this instruction already."""


def run_ahead(t: Translator, loop: Loop, perform: Callable[[Translator, Step], Any]) -> Value | None:
    """At a loop's head. Returns how many iterations it has run, or None if the loop is not of that kind."""
    if not loop.slots or t.scope.region.flow.inner_loops(loop):
        return None
    vectors = _Vectors(t, loop, perform)
    with contextlib.suppress(Unsupported), t.attempt(vectors.decide, failed := t.code.label()):
        return vectors.write_loop(failed)
    return None


class _Vectors:
    def __init__(self, t: Translator, loop: Loop, perform: Callable[[Translator, Step], Any]) -> None:
        self.t, self._loop, self._perform, self.lanes = t, loop, perform, host().vector_bytes // 8
        self._firsts: dict[str, Value] = {}
        """For each vector of consecutive integers, its first lane."""
        self._shifted: set[str] = set()
        """Those of them that the body has made."""
        self._accesses: list[_Access] = []
        self._depth, self._steps_left, self._branches = len(t.callers), _MOST_STEPS, 0
        self._waiting: list[_Way] = []
        self._way = self._before = _Way(())
        """With the stores and decisions as they are now, and as they were at the start of the instruction."""
        stop = iterator.rest.stop if type(iterator := t.stack[-LOOP_SLOTS]) is Counter else t.code.null
        self._is_short = (known(stop) or t.examples_of_integers.get(stop.name, self.lanes)) < self.lanes
        """Then it is not worth the compile of branches and totals, as in a loop over three coordinates."""
        self._totals: dict[str, Total] = {}
        self._would_gain = False
        """Without a store, an exit, a branch or a slow operation, a loop only waits for its additions either way."""

    def write_loop(self, failed: str) -> Value:
        t, code, frames = self.t, self.t.code, self.t.frames
        with code.prologue():
            wait, penalty = t.new_counter(), t.new_counter()
        iterator, done = t.stack[-LOOP_SLOTS], code.stack(8)
        start, top, body, finish, end = (code.label() for _ in range(5))
        done.store(code.integer(0))
        carried = sorted(t.scope.region.live[self._loop.head].intersection(self._loop.assigned))
        if carried and self._is_short:
            raise Unsupported("")
        self._totals = {name: Total(t, name) for name in carried}
        t.variables = t.variables | {name: Sum(name) for name in carried}
        wait.store(turns := wait.load(I64) - 1)
        most = iterators.remaining(t, iterator).minimum(_MOST_ITERATIONS)
        code.branch((turns < 0) & (most >= self.lanes), start, end)
        code.begin_afresh(top)
        code.branch((count := done.load(I64)) <= most - self.lanes, body, finish)
        code.begin_afresh(body)
        t.stack.append(self._items(iterators.skipped(iterator, count)))
        t.place += 1
        ends = self._follow_all()
        sums = [
            (total, total.added([(each.mask, each.frames[-1].variables[name]) for each in ends], self.lanes))
            for name, total in self._totals.items()
        ]
        self._commit()
        for total, words in sums:
            total.commit(*words)
        latest = [self._remembered(each, count) for each in ends]
        done.store(count + self.lanes)
        code.jump(top)
        code.begin_afresh(start)
        for stamps, _ in latest:
            stamps.store(code.constant(I64.times(self.lanes), -1))
        code.jump(top)
        code.begin_afresh(failed)
        penalty.store((done.load(I64) > 0).select(0, 2 * penalty.load(I64)).minimum(_LONGEST_WAIT) + self.lanes)
        wait.store(penalty.load(I64))
        code.jump(finish)
        code.begin_afresh(finish)
        t.load(frames)
        self._spill(latest)
        code.jump(end)
        code.begin_afresh(end)
        t.variables = t.variables | {name: total.result() for name, total in self._totals.items()}
        t.stack[-LOOP_SLOTS] = iterators.skipped(iterator, count := done.load(I64))
        return count

    # Branches

    def _follow_all(self) -> list[_Way]:
        """Returns the ways that come round to the head. No lane may take any other."""
        t, ends = self.t, []
        self._waiting.append(_Way(t.frames))
        while self._waiting:
            self._way = self._waiting.pop()
            t.load(self._way.frames)
            t.mask, replayed = self._way.mask, self._way.decisions
            while len(t.callers) > self._depth or (t.place != self._loop.head and t.place in self._loop.body):
                self._before, self._way = (
                    self._way._replace(frames=t.frames, decisions=replayed),
                    self._way._replace(decisions=()),
                )
                if not any(map(self._step, t.scope.region.flow.steps[t.place])):
                    t.place += 1
                replayed = ()
            t.flush_checks()
            mask, t.mask = t.mask, None
            if t.place == self._loop.head:
                ends.append(_Way(t.frames, mask))
            else:
                t.require(t.code.bit(False) if mask is None else ~mask)
                self._would_gain = True
        return ends

    def decide(self, condition: Value) -> bool:
        t, taken = self.t, self._way.decisions
        if len(taken) < len(self._before.decisions):
            outcome = self._before.decisions[len(taken)]
        elif self._is_short or self._branches + 1 == _MOST_WAYS or not has_masked_store(host(), 8):
            raise Unsupported("")
        else:
            t.flush_checks()
            outcome, condition, self._branches = True, condition.splat(self.lanes), self._branches + 1
            t.mask, other = (each if t.mask is None else t.mask & each for each in (condition, ~condition))
            self._waiting.append(self._before._replace(mask=other, decisions=(*taken, False)))
        self._way = self._way._replace(decisions=(*taken, outcome))
        return outcome

    # Variables. Only totals are live at the head, but an exit may show Python the value that each was last given.

    def _remembered(self, way: _Way, count: Value) -> tuple[Value, dict[str, Item]]:
        """Slots that hold, for each lane, the latest iteration that has gone this way, and its variables."""
        code, slots = self.t.code, {}

        def remember(word: Value) -> Value:
            if code.is_invariant(word):
                return word
            slot = code.stack(word.type.lanes * 8, 64)
            slot.store(
                word if way.mask is None or word.type.lanes == 1 else way.mask.select(word, slot.load(word.type))
            )
            return _Slot(slot, word.type)

        for name, item in way.frames[-1].variables.items():
            if name in self._loop.assigned and name not in self._totals:
                slots[name] = with_parts(item, Value, remember)
        return remember(self._ramp(count)), slots

    def _spill(self, latest: list[tuple[Value, dict[str, Item]]]) -> None:
        t, code, of = self.t, self.t.code, I64.times(self.lanes)
        lasts = [code.call(f"llvm.vector.reduce.smax.{of.suffix}", I64, stamps.load(of)) for stamps, _ in latest]
        for last, (_, variables) in zip(lasts, latest, strict=True):

            def recalled(word: Value, lane: Value = last & self.lanes - 1) -> Value:
                if type(word) is not _Slot:
                    return word
                value = word.load(word.held)
                return (
                    value
                    if value.type.lanes == 1
                    else code.emit(value.type.times(1), f"extractelement {value}, {lane}")
                )

            for name, item in variables.items():
                rivals = [other <= last for other, (_, names) in zip(lasts, latest, strict=True) if name in names]
                with code.when(floats.every([last >= 0, *rivals])):
                    t.spill(name, with_parts(item, Value, recalled))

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
        if action != "store":  # That counts only once the variable is spilled.
            t.prepare_step(step)
        if self._steps_left == 0:
            raise Unsupported("")
        self._steps_left -= 1
        if (
            action == "store"
            and type(t.stack[-1]) is Sum
            and len(t.callers) == self._depth
            and argument in self._totals
        ):
            t.variables = t.variables | {argument: t.stack.pop()}
            return None
        if action == "binary" and Sum in map(type, t.stack[-2:]):
            return self._add(UFUNCS[argument], t.stack.pop(-2), t.stack.pop())
        if action in _AS_ON_SCALARS or (action == "unpack" and type(t.stack[-1]) is Tuple):
            return self._perform(t, step)
        if action in ("truth", "jump_if") and type(t.stack[-1]) is Scalar:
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
                self._would_gain |= callee.thing is math.sqrt or type(callee.thing) is np.ufunc
                return self._perform(t, step)
            if type(callee) is Object:
                return self._perform(t, step)
        raise Unsupported("")

    def _add(self, ufunc: np.ufunc, left: Item, right: Item) -> None:
        total, term = (left, right) if type(left) is Sum else (right, left)
        if ufunc is not np.add and not (ufunc is np.subtract and total is left):
            raise Unsupported("")
        self.t.stack.append(self._totals[total.name].with_term(total, term, ufunc is np.subtract))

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
            t.stack[-1] = t.stack[-1]._replace(value=self._ramp(t.stack[-1].value))
            return self._shifted.add(t.stack[-1].value.name)
        is_on_floats = ufunc is np.divide or "f" in (first.dtype.kind, last.dtype.kind)
        if ufunc not in (*(_ON_FLOATS if is_on_floats else _ON_INTEGERS), *scalars.COMPARISONS):
            raise Unsupported("")
        self._spread(count, "fiub")
        self._would_gain |= ufunc is np.divide
        return self._perform(t, step)

    # Memory

    def _address(self, array: Item, key: Item) -> _Access:
        """Only a contiguous axis may have a vector of indices. With a mask, the other lanes may be out of range."""
        t, lanes, mask = self.t, 1, None
        if type(array) is not Array or not (
            indexing.is_one_item(array, key) and array.dtype.isnative and array.dtype.kind != "c"
        ):
            raise Unsupported("")
        address = array.data
        for index, extent, stride in zip(indexing.parts_of(key), array.shape, array.strides, strict=True):
            if self._is_uniform(index):
                address = address.at(indexing.position(t, index, extent) * stride)
                continue
            if (
                lanes > 1
                or known(stride) != array.dtype.itemsize
                or (first := self._firsts.get(index.value.name)) is None
            ):
                raise Unsupported("")
            # A branch often keeps a shifted index in range, as in `if i > 0: x[i - 1]`.
            mask = t.mask if index.value.name in self._shifted else None
            t.require((first >= 0) & (first <= extent - self.lanes) if mask is None else index.value.bits < extent.bits)
            address, lanes = address.at(first * stride), self.lanes
        return _Access(address, lanes, array.dtype, names_of((array.data, array.strides, key)), None, mask)

    def _load(self, array: Item, key: Item) -> Scalar:
        self._accesses.append(access := self._address(array, key))
        address = access.address
        if access.mask is not None:
            of = (U8 if array.dtype.kind == "b" else register_of(array.dtype)).times(self.lanes)
            arguments = address, self.t.code.constant(I32, 1), access.mask, self.t.code.constant(of, 0)
            (address := self.t.code.stack(of.size, 64)).store(
                self.t.code.call(f"llvm.masked.load.{of.suffix}.p0", of, *arguments)
            )
        found = heap.load_scalar(address, array.dtype, access.lanes)
        for earlier in self._way.stores:
            if earlier.stored is not None and _are_alike(earlier, access):
                found = found._replace(value=(earlier.address == access.address).select(earlier.stored, found.value))
        return found

    def _store(self, item: Item, array: Item, key: Item) -> None:
        access, number = self._address(array, key), functions.number(self.t, item)
        if not array.is_writeable or access.lanes == 1 or number.dtype.kind == "c":
            raise Unsupported("")
        access = access._replace(mask=self.t.mask)
        if access.mask is not None and not has_masked_store(host(), array.dtype.itemsize):
            raise Unsupported("")
        access = access._replace(stored=conversions.converted(self.t, number, array.dtype).value.splat(self.lanes))
        self._accesses.append(access)
        self._way = self._way._replace(stores=(*self._way.stores, access))

    def _commit(self) -> None:
        """All the loads have come before all the stores. That must not change what any of them reads."""
        t, stores = self.t, [each for each in self._accesses if each.stored is not None]
        if not (stores or self._branches or self._would_gain):
            raise Unsupported("")
        tests = [t.code.bit(True)]
        for store in stores:
            for other in [each for each in self._accesses if each is not store]:
                gap = other.address.address - store.address.address
                tests.append((gap >= store.size) | (gap <= -other.size))
                if _are_alike(store, other):  # An iteration may use its own item again, and read those of later ones.
                    tests[-1] |= gap == 0 if other.stored is not None else (gap == 0) | (gap >= store.dtype.itemsize)
        t.require(floats.every(tests))
        t.forget_latest_store()
        for address, _, dtype, _, stored, mask in _joined(stores):
            assert stored is not None
            stored = stored.to(U8) if dtype.kind == "b" else stored
            address.store(stored) if mask is None else address.store_where(mask, stored)


class _Slot(Value):
    """A place on the stack, and the type of the word in it."""

    __slots__ = ("held",)

    def __init__(self, pointer: Value, held: Type) -> None:
        super().__init__(pointer.code, pointer.type, pointer.name)
        self.held = held


def _joined(stores: list[_Access]) -> Iterator[_Access]:
    """One store in place of each run that has one address, as from the arms of an `if`."""
    for _, (joined, *others) in itertools.groupby(stores, lambda each: (each.spelling, each.dtype)):
        for each in others:
            assert each.stored is not None and joined.stored is not None
            stored = each.stored if each.mask is None else each.mask.select(each.stored, joined.stored)
            joined = joined._replace(
                stored=stored, mask=None if each.mask is None or joined.mask is None else each.mask | joined.mask
            )
        yield joined


def _are_alike(first: _Access, second: _Access) -> bool:
    return bool(first.lanes == second.lanes and first.dtype == second.dtype)
