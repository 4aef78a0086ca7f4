"""Shares a loop's iterations among the thread team, if they are independent.

They are if no variable carries a value from one to the next, and each has its own part of every array that the loop
writes: the array is only ever subscripted with the loop's index, on one axis. The body is translated a second time, as
a function that does not need the GIL and has a single way to fail. See `batches` for what happens then.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, Value
from onepass.fusion.bytecode.exits import Exit, Way
from onepass.fusion.bytecode.flow import Loop
from onepass.fusion.bytecode.steps import LOOP_SLOTS, Step
from onepass.fusion.native import allocation, batches, expressions, floats, indexing, iterators
from onepass.fusion.native.batches import FAILED, FEWEST_ITERATIONS, MOST_ITERATIONS, MOST_WRITTEN, Batch, Pace
from onepass.fusion.native.body import NeedsOrder, Unsupported
from onepass.fusion.native.frames import Frame
from onepass.fusion.native.items import (
    NULL,
    Array,
    Constant,
    Counter,
    Enumerate,
    Item,
    Scalar,
    Shared,
    Slice,
    leaves,
    names_of,
    with_parts,
)
from onepass.fusion.native.translator import Translator

_DEADLINE_NANOSECONDS = 250_000_000
"""Then a batch is given up, for the sake of signals. It may have run on past a `break` into an endless iteration."""
_LAYOUT = frozenset({"shape", "size", "ndim", "dtype", "itemsize"})


def run_ahead(t: Translator, loop: Loop) -> Value | None:
    """At a loop's head. Returns how many iterations the team has run, or None if the loop is not of that kind."""
    flow, here = t.scope.region.flow, (t.scope.call, loop)
    is_inside_another = any(
        frame.scope.call == call and frame.place in other.body and (call, other) != here
        for frame in t.frames
        for call, other in t.shared_loops
    )
    if is_inside_another or not (loop.slots and type(t.stack[-LOOP_SLOTS]) in (Counter, Enumerate)):
        return None
    has_few_variables = 1 << len(loop.assigned) < FAILED and not flow.named(loop.body, ("save",))
    if not (has_few_variables and t.scope.region.live[loop.head].isdisjoint(loop.assigned)):
        return None
    mark, written = t.code.mark(), dict[str, int | None]()
    try:
        remaining = iterators.remaining(t, t.stack[-LOOP_SLOTS])
        while not (task := _Task(t, loop, written)).write():
            pass
    except Unsupported:
        t.code.rewind(mark)
        return None
    t.sites = task.sites
    t.shared_loops.add(here)
    return _launch(t, task, remaining.minimum(MOST_ITERATIONS))


def _index_of(iterator: Item) -> Value:
    return iterator.rest.start if type(iterator) is Counter else iterator.number


class _Task(Translator):
    """Translates one loop's body into a function. It shares the prologue, and so the guards, of the code around it.

    An array from outside is read-only. One that the body turns out to write is `Shared` on the next try.
    """

    def __init__(self, outer: Translator, loop: Loop, written: dict[str, int | None]) -> None:
        """`written` has the name of each such array's owner, with the axis that is shared out once that is known."""
        vars(self).update(vars(outer))
        self._start_afresh()
        self.is_task, self._loop, self._call, self.written = True, loop, outer.scope.call, written
        self.arrays: dict[tuple[str, ...], Array] = {}
        """Those from outside, by `names_of` their words."""
        self.rows: dict[str, Sequence[Scalar]] = {}
        """For an array that is only subscripted as in `out[i, j]`, with `i` from outside: those first indices."""
        self.copies: dict[tuple[str, ...], Array] = {}
        """For each of `arrays` that is written, what the body has in its place. See `_locate_copies`."""
        self._repeats, self._values_outside = False, self.code.values

    def write(self) -> bool:
        """Returns False if it has to be tried again."""
        code, known, (*callers, top) = self.code, len(self.written), self.frames
        with code.outlined(self.counters) as self.function_written:
            start, stop, batch = self.function_written.arguments[2:]
            self._fail, self._next, setup, head, body, end = (code.label() for _ in range(6))
            number, self._assigned, every = (self.new_counter() for _ in range(3))
            number.store(start)
            assigned_by_each = Memory(batch, Batch).assigned
            code.jump(setup)
            code.begin_afresh(head)
            code.branch((count := number.load(I64)) < stop, body, end)
            code.begin_afresh(body)
            self._assigned.store(code.integer(0))
            self.load((*[each._replace(stack=(), variables={}) for each in callers], top))
            self._begin_iteration(count)
            self._follow_all()
            self._write_phis()
            code.begin_afresh(self._next)
            assigned_by_each[count] = assigned = self._assigned.load(I64)
            every.store(every.load(I64) | assigned)
            number.store(count + 1)
            code.jump(head)
            code.begin_afresh(end)
            self.run.work = self.work_done()
            code.ret(every.load(I64))
            code.jump(self._fail)
            code.begin_afresh(self._fail)
            code.ret(code.integer(FAILED))
            code.jump(setup)
            code.begin_afresh(setup)
            self._locate_copies(Memory(batch, Batch))
            code.jump(head)
            if len(self.written) > known:
                self.function_written.is_wanted = False
            elif not (self._repeats and 0 < len(self.copies) <= MOST_WRITTEN and None not in self.written.values()):
                raise NeedsOrder
        return len(self.written) == known

    def _begin_iteration(self, count: Value) -> None:
        read = self.scope.region.flow.named(self._loop.body, ("load", "cell"))
        self.variables = {name: self._from_outside(item) for name, item in self.variables.items() if name in read}
        iterator = iterators.skipped(self._from_outside(self.stack[-LOOP_SLOTS]), count)
        if any(leaves(iterator, Shared)):
            raise NeedsOrder
        self._index = _index_of(iterator)
        self._pause_if_due(self._cost_of(self._loop), _DEADLINE_NANOSECONDS)
        self.stack = [*[NULL] * len(self.stack), iterators.advance(self, iterator)[0]]
        self.place += 1
        self._merge()

    def _from_outside(self, item: Any) -> Any:
        def guarded(array: Array) -> Item:
            self.arrays[names_of(array)] = array
            is_written = array.is_writeable and array.owner.name in self.written
            return Shared(array) if is_written else array._replace(is_writeable=False)

        return with_parts(item, Array, guarded)

    # Arrays

    def source(self, key: Hashable, read: Callable[[], Any]) -> Any:
        found = super().source(key, read)
        return found if self.code.is_in_prologue else self._from_outside(found)

    def require_writeable(self, array: Array) -> None:
        if array.is_writeable:
            return
        if not any(each.is_writeable and each.owner.name == array.owner.name for each in self.arrays.values()):
            raise NeedsOrder
        if self.written.get(array.owner.name) is not None:
            raise NeedsOrder
        self.written[array.owner.name] = None

    def prepare_effect(self, is_on_an_array: bool = False) -> None:
        if not is_on_an_array:
            raise NeedsOrder
        super().prepare_effect()

    def prepare_step(self, step: Step) -> None:
        """A `Shared` array is of no use to any step, so this hands out the array for those that are harmless."""
        (action, argument), stack = step, self.stack
        if action == "store":
            self.spill(argument, None)
        elif action in ("item", "set_item") and type(stack[-2]) is Shared:
            self._claim(stack[-2].array, indexing.parts_of(stack[-1]))
            stack[-2] = self._copy_of(stack[-2].array)
        elif action in ("attribute", "call") and type(stack[-1]) is Shared:
            is_len = argument == (1, ()) and any(type(each) is Constant and each.thing is len for each in stack[-3:-1])
            if is_len or argument in _LAYOUT:
                stack[-1] = stack[-1].array

    def spill(self, name: str, item: Item) -> None:
        """A task only notes which of the loop's variables each iteration has set."""
        if self.scope.call == self._call:
            self._assigned.store(self._assigned.load(I64) | 1 << self._loop.assigned.index(name))

    def _claim(self, array: Array, key: Sequence[Item]) -> None:
        """Raise unless the subscript stays within the present iteration's own part of the array."""
        if not all(indexing.is_integer(each) or type(each) is Slice for each in key):
            raise NeedsOrder
        axes = [axis for axis, each in enumerate(key) if type(each) is Scalar and each.value.name == self._index.name]
        if self.written[array.owner.name] is None and axes:
            self.written[array.owner.name] = axes[0]
        if len(key) > array.ndim or self.written[array.owner.name] not in axes:
            raise NeedsOrder
        row = key[: self.written[array.owner.name]]
        is_fixed = all(
            type(each) is Scalar and self.code.is_among_first(each.value, self._values_outside) for each in row
        )
        is_as_before = names_of(tuple(row)) == names_of(tuple(self.rows.get(array.owner.name, row)))
        self.rows[array.owner.name] = row if is_fixed and is_as_before else ()

    def _copy_of(self, array: Array) -> Array:
        """It takes the same indices as the array, but has only the batch's part of the axis that is shared out."""
        if (key := names_of(array)) not in self.copies:
            code, axis = self.code, self.written[array.owner.name] or 0
            self.copies[key] = array._replace(
                data=code.reserve(POINTER),
                strides=(*[code.reserve(I64) for _ in range(axis)], *array.strides[axis:]),
                is_dense=code.bit(False) if axis else array.is_dense,
            )
        return self.copies[key]

    def _locate_copies(self, batch: Memory) -> None:
        """Define the words that `_copy_of` has reserved. Only now is it known which arrays have fixed `rows`."""
        for number, copy in enumerate(self.copies.values()):
            record = batch.written[number]
            self.code.define(copy.data, record.copy.at(0 - batch.index * record.size))
            stride = self.code.integer(0) if self.rows[copy.owner.name] else batch.count * record.size
            for axis in reversed(range(self.written[copy.owner.name] or 0)):
                self.code.define(copy.strides[axis], stride)
                stride = stride * copy.shape[axis]

    # Control. There are no checkpoints, since every exit is a failure.

    def _way_out(self, note: int) -> str:
        return "miss" if self.code.is_in_prologue else self._failed or self._fail

    def _can_resume(self, exit: Exit, frames: Sequence[Frame]) -> bool:
        return True

    def _take_checkpoint(self, way: Way) -> bool:
        return True

    def _keeps_dead(self, frame: Frame) -> bool:
        return False

    def _has_left(self) -> bool:
        return self.scope.call == self._call and self.place not in self._loop.body

    def _give_way(self, reason: Unsupported) -> None:
        if type(reason) is NeedsOrder or any(type(each) is Shared for each in self.stack[-2:]):
            raise NeedsOrder
        self._leave(0)

    def _merge(self) -> None:
        if self.scope.call != self._call or self.place != self._loop.head:
            return super()._merge()
        self.flush_checks()
        self._repeats = True
        return self.code.jump(self._next)

    def _poll(self, loop: Loop) -> None:
        self._pause_if_due(cost := self._cost_of(loop), _DEADLINE_NANOSECONDS)
        self._run_on_vectors(loop, cost)

    def exit_if_raised(self, has_raised: Value) -> None:
        """Only `malloc` can fail in a task, but the prologue may have an exception to clear."""
        super().exit_if_raised(has_raised) if self.code.is_in_prologue else self.require(~has_raised)


def _launch(t: Translator, task: _Task, remaining: Value) -> Value:
    """Now and then, see whether what remains is worth a batch. If not, measure an iteration and look again."""
    code, done = t.code, t.code.variable(0)
    t.paces.append(own := Pace())
    with code.prologue():
        wait, mark = t.new_counter(), t.new_counter()
    wait.store(turns := wait.load(I64) - 1)
    with code.when(turns < 0, rarely=True):
        pace, has_measured = Memory(code.pointer_to(ctypes.addressof(own)), Pace), mark.load(I64) != 0
        pace.cost = cost = has_measured.select(t.work_done() - mark.load(I64), pace.cost)
        is_long = remaining >= FEWEST_ITERATIONS
        for is_worth_it in code.either(is_long & (cost * remaining >= pace.least_work)):
            if not is_worth_it:
                mark.store((is_long & ~has_measured).select(t.work_done(), 0))
                wait.store(has_measured.select(remaining // 4 + 16, 0))
                continue
            batch = Memory.on_stack(code, Batch)
            batch.count = remaining
            with code.when(_describe(t, task, batch, remaining)):
                batch.run, batch.pace = t.run, pace
                batch.function, batch.captures = task.function_written.closure()
                done.value = code.call(code.pointer_to(batches.share_address()), I64, batch.pointer)
            mark.store(code.integer(0))
            wait.store(batch.count - done.value - 1)
            t.charge(done.value * pace.cost)
            t.forget_latest_store()
    t.stack[-LOOP_SLOTS] = iterators.skipped(t.stack[-LOOP_SLOTS], done.value)
    return done.value


def _describe(t: Translator, task: _Task, batch: Memory, remaining: Value) -> Value:
    """Fill in the arrays that are written. Returns whether each is dense, and apart from all the other arrays."""
    batch.index = index = _index_of(t.stack[-LOOP_SLOTS])
    bounds, tests = {key: _bounds(array) for key, array in task.arrays.items()}, [index >= 0]
    for number, key in enumerate(task.copies):
        array, record, (low, high) = task.arrays[key], batch.written[number], bounds[key]
        axis: Any = task.written[array.owner.name]
        tests.append(expressions.is_dense(t, array))
        for fixed in task.rows[array.owner.name]:
            tests.append((position := fixed.value.to(I64)).bits < array.shape[0].bits)
            data = array.data.at(position * array.strides[0])
            array, axis = array._replace(data=data, shape=array.shape[1:], strides=array.strides[1:]), axis - 1
        size = allocation.dense_strides(t, array.dtype, array.shape)[axis]
        record.data, record.size, record.stride = array.data.at(index * size), size, size * array.shape[axis]
        record.runs = allocation.size_of(t, array._replace(shape=array.shape[:axis]))
        record.itemsize = array.dtype.itemsize
        remaining = remaining.minimum(array.shape[axis] - index)
        tests += [(high <= other[0]) | (other[1] <= low) for each, other in bounds.items() if each != key]
    batch.remaining, batch.written_count = remaining, len(task.copies)
    return floats.every(tests)


def _bounds(array: Array) -> tuple[Value, Value]:
    """The lowest address of its memory, and the first beyond it."""
    low = array.data.address
    high = low + array.dtype.itemsize
    for extent, stride in zip(array.shape, array.strides, strict=True):
        span = (extent - 1).maximum(0) * stride
        low, high = low + span.minimum(0), high + span.maximum(0)
    return low, high
