"""The state of one traced call: what is pending, and when it has to be computed so that it cannot go stale."""

from __future__ import annotations

import math
import mmap
import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from onepass.dispatch.signature import is_writeable
from onepass.fusion import errors, recipes, running, views
from onepass.fusion.graph import Array, Layout, Listing, Node, Recipe, Value, layout_of
from onepass.fusion.journal import Journal
from onepass.fusion.tape import Recorder
from onepass.fusion.watching import OnWrite
from onepass.ir.builder import BOOL, INT64
from onepass.ir.problem import Refusal

MOST_WEIGHT = 96
"""Operations and loads in one kernel. It keeps a compile short, and within the arrays that a kernel can take."""
_MOST_REPEATED_COST = 64
"""An operand that is broadcast gets a pass of its own if its cost, times its repeats, comes to this."""
_MOST_CHECKED_COST = 48
"""Indices that cost more are kept, rather than computed once for their check and again for their use."""
_SNAPSHOT_BYTES, _SNAPSHOT_SHARE = 32 << 10, 16
"""A copy is small if it is within so many bytes, or within this fraction of the result."""


class Cell:
    """What a stand-in stands for.

    That is an `array`; or a `node` that is to become one; or both, when the node is still to be written to the array;
    or a `window` on a `base` that is not computed yet.
    """

    __slots__ = ("__weakref__", "array", "base", "is_being_converted", "kind", "node", "trace", "window")

    def __init__(self, trace: Trace, array: Array | None, node: Node | None, kind: type[Array]) -> None:
        self.trace, self.array, self.node, self.kind = trace, array, node, kind
        self.base: Cell | None = None
        self.window: views.Window | None = None
        self.is_being_converted = False

    def settled(self) -> Array | None:
        """The array, if it exists by now."""
        if self.node is not None and (array := self.node.array) is not None:
            if self.array is None:
                self.array = array if self.kind is np.ndarray else array.view(self.kind)
            self.node = None
        elif self.base and self.window and (array := self.base.settled()) is not None:
            self.array, self.base, self.window = self.trace.viewed(array, self.window.on), None, None
        return self.array

    @property
    def form(self) -> Array | Layout:
        """Something with the dtype, shape and strides."""
        if self.array is not None:
            return self.array
        holder = self.node or self.window
        assert holder
        return holder.recipe.layout


class Holder:
    """The part of a stand-in that the tracer sees."""

    __slots__ = ("__weakref__", "cell")

    def __init__(self, cell: Cell) -> None:
        self.cell = cell


class Trace:
    def __init__(self, standin: type[Holder], journal: Journal, least: int) -> None:
        self.standin, self.journal = standin, journal
        self.least = least
        """An operation on fewer elements is left to NumPy, if its operands exist."""
        self.thread: int | None = threading.get_ident()
        """The only one that records. None once the call has returned."""
        self.lock = threading.RLock()
        self.defers_writes = False
        """Whether it is certain that the function cannot see an array except through a stand-in, or as exposed."""
        self.on_write: OnWrite = None
        self._pending: list[weakref.ref[Cell]] = []
        self._writes: list[Cell] = []
        self._exposed: list[weakref.ref[Array]] = []
        self._checked: dict[tuple[int, int], Value] = {}
        self._weight = 0
        self._filters = list(warnings.filters)
        self._adopt_error_state()

    def wrap(self, array: Array) -> Any:
        """A stand-in for an array that nothing else refers to, unless it has been exposed."""
        if self.thread is None or array.dtype.hasobject:
            return array
        return self.standin(Cell(self, array, None, type(array)))

    # Arrays that can change unseen

    def expose(self, array: Array) -> None:
        """From now on, this memory may be read and written without the trace's knowledge."""
        if self.on_write:
            self.on_write(array, False)
        array = _owner(array)  # Views that are made of it will keep only its owner alive.
        if self.thread is not None:
            self._exposed = [each for each in self._exposed if (other := each()) is not None and other is not array]
            self._exposed.append(weakref.ref(array))

    def _is_exposed(self, array: Array) -> bool:
        return bool(self._exposed) and _overlaps(array, [each() for each in self._exposed])

    def is_stale(self, array: Array) -> bool:
        """Whether a write to this memory is still to be made."""
        return bool(self._writes) and _overlaps(array, [cell.array for cell in self._writes])

    # Recording

    def record(self, rule: Callable[..., Recipe], parameters: tuple[Any, ...], things: Sequence[Any]) -> Node:
        """The node for `rule(*parameters, *layouts)`. It is for the caller to make it a `result`, or to `store` it."""
        if errors.state() is not self._error_state:
            if self._writes or self._live():
                self.flush()
                self.journal.note_break("np.errstate", "the error state has changed")
            self._adopt_error_state()
        if self._weight + len(things) >= MOST_WEIGHT:
            self.flush()
        values: list[Any] = []
        layouts: list[Layout | type] = []
        value: Any
        layout: Layout | type
        unguarded = []
        for thing in things:
            if (kind := type(thing)) is float or kind is int:
                value, layout = thing, kind
            elif kind is self.standin and (cell := thing.cell).trace is self:
                value = cell.array
                if value is None or cell.node is not None or self._writes:
                    value = self._fetch(cell)
                if type(value) is Node:
                    layout = value.recipe.layout
                else:
                    layout = layout_of(value)
                    if self._exposed and self._is_exposed(value):
                        unguarded.append(len(values))
            else:
                layout = layout_of(value := _as_array(thing))
                if isinstance(thing, np.ndarray):
                    unguarded.append(len(values))
                    if self.is_stale(value):
                        self.flush()
            values.append(value)
            layouts.append(layout)
        recipe = rule(*parameters, *layouts)
        if (self._is_strict or warnings.filters != self._filters) and recipe.kind in ("ufunc", "copy"):
            raise Refusal("its floating-point errors have to be reported at once")
        node = self._node(recipe, values)
        for place in unguarded:
            array = values[place]
            if array.nbytes <= _SNAPSHOT_BYTES or array.size * _SNAPSHOT_SHARE <= min(recipe.layout.size, 1 << 24):
                values[place] = array.copy("K")
            else:
                node.is_urgent = True
        if self.journal.recorder:
            self._tape_constants(self.journal.recorder, things, node)
        if recipe.mode == "raise":
            self._check_indices(values[1], values[0].shape[recipe.axis])
            if isinstance(values[1], Node) and values[1].array is not None:
                node.cost = recipe.cost
            if 1 in unguarded:
                self._checked.clear()
        return node

    def _tape_constants(self, recorder: Recorder, things: Sequence[Any], node: Node) -> None:
        for thing, value in zip(things, node.arguments, strict=True):
            if type(thing) is not self.standin and isinstance(value, np.ndarray):
                recorder.keep(value)
                overflows = type(thing) in (int, float) and abs(value.item()) == math.inf != abs(thing)
                if overflows or node.is_urgent:  # The one has to warn on every call, and the other is no copy.
                    recorder.spoil()

    def _node(self, recipe: Recipe, values: list[Any]) -> Node:
        size, cost, weight, is_lazy = recipe.layout.size, recipe.cost, 1 + recipe.cost // 4, False
        for place, value in enumerate(values):
            if (kind := type(value)) is Node:
                is_lazy, repeats = True, size // value.recipe.layout.size
                if repeats > 1 and repeats * value.cost >= _MOST_REPEATED_COST and _recomputes(recipe):
                    self.compute(value)
                cost += value.cost if value.array is None else 0
                continue
            weight += 1
            if kind is float or kind is int:
                # One that is out of range raises, or warns. On its way to a bool, an integer has to fit in 64 bits.
                dtype = recipe.reads[place]
                values[place] = np.array(value, INT64 if dtype is BOOL and kind is int else dtype)
        if size < self.least and not is_lazy:
            raise Refusal("it is too small to gain from a kernel")
        self._weight += weight
        self.journal.work += size
        return Node(recipe, values, cost)

    def result(self, node: Node, kind: type[Array] = np.ndarray) -> Any:
        """The stand-in for a node that has just been recorded."""
        if node.is_urgent:
            self.compute(node)
            self.journal.note_break(node.recipe.name, "it reads a large array that could change unseen")
        cell = Cell(self, None, node, kind)
        self._pending.append(weakref.ref(cell))
        return self.standin(cell)

    def _fetch(self, cell: Cell) -> Value:
        array = cell.settled()
        if cell.node is not None:
            return cell.node if cell.node.recipe.kind != "join" else self.solid(cell)
        if array is not None:
            if self._writes and self.is_stale(array):
                self.flush()
            return array
        assert cell.base and cell.base.node and cell.window
        node = cell.base.node
        weight = min(2 * node.cost, self._weight)  # Each view computes its base anew.
        if (
            node.recipe.kind == "join"
            or self._weight + weight >= MOST_WEIGHT
            or not all(views.walks_as_one(node, *pair, set()) for pair in cell.window.merged)
        ):
            return self.solid(cell)
        self._weight += weight
        return Node(cell.window.recipe, (node,), node.cost)

    def _check_indices(self, indices: Value, extent: int) -> None:
        """Now, and not when they are used, so that an error comes from the statement that indexes."""
        dtype = indices.recipe.layout.dtype if isinstance(indices, Node) else indices.dtype
        if (id(indices), extent) in self._checked or (dtype.kind == "u" and extent >> 8 * dtype.itemsize):
            return
        if isinstance(indices, Node) and indices.cost > _MOST_CHECKED_COST:
            self.compute(indices)
        running.check_indices(indices, extent, self.journal)
        self._checked[id(indices), extent] = indices

    def _adopt_error_state(self) -> None:
        self._error_state = errors.state()
        self.journal.warned, self._is_strict = errors.modes(self._error_state)

    def view(self, standin: Holder, change: views.Change, reshapes: bool = False) -> Any:
        """`change` applied to a stand-in. Only a reshape may copy."""
        cell = standin.cell
        if cell.settled() is None:
            base = cell.base or cell
            assert isinstance(base.form, Layout)
            try:
                window = views.window(base.form, cell.window, change, reshapes)
            except Refusal:
                pass
            else:
                view = Cell(self, None, None, base.kind)
                view.base, view.window = base, window
                self._pending.append(weakref.ref(view))
                return self.standin(view)
        array = self.solid(cell)
        changed = self.viewed(array, change)
        if isinstance(changed, np.void):  # A record is a view.
            self.flush()
            self.expose(array)
        return standin if changed is array else self.wrap(changed) if isinstance(changed, np.ndarray) else changed

    def viewed(self, array: Array, change: views.Change) -> Any:
        changed = change(array)
        if self.journal.recorder:
            self.journal.recorder.note_view(change, array, changed)
        return changed

    def store(self, target: Any, node: Node, casting: str) -> None:
        """Write a node to all of a stand-in or an array."""
        is_ours = type(target) is self.standin and target.cell.trace is self
        cell = target.cell if is_ours else Cell(self, _as_array(target), None, np.ndarray)
        if not isinstance(target, np.ndarray):
            raise Refusal("out is not an array")
        if cell.settled() is None and cell.base:
            self.solid(cell)
        if cell.array is not None and not is_writeable(cell.array):
            raise Refusal("the array is read-only")
        recipe = recipes.assigned(layout_of(cell.form), casting, node.recipe.layout)
        if self._is_strict and recipe.layout.dtype != node.recipe.layout.dtype:
            raise Refusal("its floating-point errors have to be reported at once")
        stored = Node(recipe, (node,), node.cost)
        self._weight += 2
        if cell.array is None:
            cell.node = stored
            if node.is_urgent:
                self.compute(stored)
            return
        if cell.node is None and self.is_stale(cell.array):
            self.flush()
        if self.on_write:
            self.on_write(cell.array, True)
        is_private = is_ours and self.defers_writes and not (is_mapped(cell.array) or self._is_exposed(cell.array))
        if is_private or cell.node is not None:
            if cell.node is None:
                self._writes.append(cell)
            cell.node = stored
            if node.is_urgent:
                self.flush()
        else:
            self._write_now(stored, cell.array)

    # Computing

    def solid(self, cell: Cell) -> Array:
        """A cell's array, up to date. Whatever else is pending may stay so."""
        if (array := cell.settled()) is None:
            node = (cell.base or cell).node
            assert node
            self.compute(node)
            array = cell.settled()
            assert array is not None
        elif self.is_stale(array):
            self.flush()
        return array

    def compute(self, node: Node) -> None:
        if any(cell.node is node for cell in self._writes):
            self.flush()
        elif node.array is None:
            running.compute([node, *self._worth_keeping(node)], (), self.journal)

    def _write_now(self, stored: Node, array: Array) -> None:
        if self._writes:
            self.flush()
        (value,) = stored.arguments
        assert isinstance(value, Node)
        inputs = {node: _listing(node).arrays for node in self._live()}
        if is_mapped(array):
            readers = [node for node, arrays in inputs.items() if any(map(is_mapped, arrays))]
        else:
            readers = [node for node, arrays in inputs.items() if _overlaps(array, arrays)]
        nodes = dict.fromkeys([*readers, *self._worth_keeping(value)])
        self._checked.clear()
        running.compute(list(nodes), [(stored, array)], self.journal)

    def _worth_keeping(self, node: Node) -> list[Node]:
        """The live values that go into a node. Its own operands are most likely temporaries, the first time."""
        if not (live := [each for each in self._live() if each is not node]):
            return []
        listing = _listing(node)
        kept = [each for each in live if each in listing and (each.was_inlined or each not in _nodes(node.arguments))]
        for each in _nodes(node.arguments):
            each.was_inlined = True
        return kept

    def _live(self) -> list[Node]:
        cells = filter(None, map(operator.call, self._pending))
        return [cell.node for cell in cells if cell.array is None and cell.node and cell.node.array is None]

    def flush(self) -> None:
        """Compute every value that can still be used, and make every write."""
        if self._pending or self._writes:
            nodes, stores = self._live(), [(cell.node, cell.array) for cell in self._writes] if self._writes else ()
            try:
                if nodes or stores:
                    running.compute(nodes, stores, self.journal)  # type: ignore[arg-type]
            except BaseException as error:
                if not isinstance(error, MemoryError):  # An interrupt comes after the kernel, whose writes are made.
                    self._forget_pending()
                raise
            self._forget_pending()
        self._checked.clear()
        self._weight = 0

    def _forget_pending(self) -> None:
        for cell in self._writes:
            cell.node = None
        for cell in filter(None, map(operator.call, self._pending)):
            cell.settled()  # A view has to be made before its base can be given another shape.
        self._pending, self._writes = [], []

    def close(self) -> None:
        with self.lock:
            self.thread = self.on_write = None
            self.flush()


def _recomputes(recipe: Recipe) -> bool:
    """Whether an operand that is smaller than the result is computed for each element. A row's index is not."""
    return recipe.kind != "join" and not (recipe.kind == "gather" and recipe.axis == 0)


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(array: Array) -> bool:
    """A file can be seen at other addresses too."""
    return isinstance(_owner(array).base, mmap.mmap)


def _as_array(thing: Any) -> Array:
    kind = type(thing)
    if kind is np.ndarray or kind is np.memmap or kind is bool or issubclass(kind, (Holder, np.generic)):
        return np.asarray(thing)
    if kind in (list, tuple) and (array := np.array(thing)).dtype.kind in "bif":
        return array
    raise Refusal(f"no fused kernel takes a {kind.__name__}")


def _overlaps(array: Array, others: Iterable[Array | None]) -> bool:
    return any(other is not None and np.may_share_memory(array, other) for other in others)


def _nodes(values: Sequence[Value]) -> list[Node]:
    return [value for value in values if isinstance(value, Node)]


def _listing(node: Node) -> Listing:
    listing = Listing()
    listing.place(node)
    return listing
