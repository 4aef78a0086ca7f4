"""Notes what a traced call does: its statements, its inert calls, its stores and its result."""

from __future__ import annotations

import contextvars
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from onepass.arrays import errors
from onepass.arrays.dispatching import UFUNCS
from onepass.arrays.headers import ARRAY_TYPES, Array, Layout, address_of, layout_of, owner_of
from onepass.arrays.sites import Site, caller
from onepass.fusion import inert
from onepass.fusion.inert import INTEGERS, NUMBERS, Call, Kind
from onepass.fusion.lookup import is_named_tuple
from onepass.fusion.pending.operations import Operation
from onepass.fusion.replay import escapes, ir
from onepass.fusion.replay.aliases import LENGTH
from onepass.fusion.replay.guards import can_vary, is_twin
from onepass.fusion.replay.ir import Test, Variable
from onepass.fusion.replay.names import Name, aborts
from onepass.fusion.replay.recording import Unreplayable
from onepass.fusion.replay.sources import Sources

_BEYOND_THE_END, _EVERYTHING = slice(sys.maxsize, None), slice(None)
_MOST_TRIMMED = 8
_DEEPEST_VIEW = 64
"""A view of a view is one nested expression, which is evaluated at each use."""


@dataclass(eq=False)
class Recorder(Sources):
    _computed: dict[tuple[ir.Expression, Site | None], Variable] = field(default_factory=dict)
    """The variables that hold the prologue's arithmetic and views. A loop may compute the same in every iteration."""
    _operands: set[int] = field(default_factory=set)
    """By `id`, the numbers that the present capture has made operands of kernels."""
    _changed: dict[int, None] = field(default_factory=dict)
    """By `id`, the published lists that have changed since the last instruction."""
    _spaces: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    # Statements

    @aborts
    def pin_parameters(self, arguments: Iterable[Any], may_take_integers: bool) -> None:
        """Pin the numbers among a captured call's arguments, except those that only became operands of kernels.

        If the function takes axes or shapes, an integer may have served as one of those too.
        """
        for number, _ in list(self._numbers(arguments)):
            if (may_take_integers and type(number) in INTEGERS) or id(number) not in self._operands:
                self._pin(number)

    def note_operand(self, number: object) -> None:
        """The present capture follows this number into a kernel by way of recorded arithmetic."""
        self._operands.add(id(number))

    def forget_operands(self) -> None:
        self._operands.clear()

    def _new_space(self) -> int:
        return next(self._spaces) << 64

    @aborts
    def note_allocation(self, array: Array, layout: Layout) -> None:
        name = self._name(array, variable := Variable("array"), self._new_space())
        self._add_to_body(ir.Allocate(variable, name.space + address_of(array), layout))

    @aborts
    def note_statement(self, found: Operation, site: Site, modes: errors.Modes | None, things: Sequence[Any]) -> None:
        operands: list[ir.Operand] = []
        for thing, layout in zip(things, (found.output, *found.operands), strict=True):
            if type(thing) in ARRAY_TYPES:
                name = self._array_name(thing)
                operands.append((name.value, name.space + address_of(thing), layout))
            else:
                self._operands.add(id(thing))
                known = self.name_of(thing)
                operands.append((known.value if known else self.recording.operand(thing), 0, layout))
        self.note_write(things[0])
        can_fail = not self._guard_ranges(found, things[1:]) or found.can_fail(bool(modes and modes.raised))
        self._add_to_body(ir.Statement(found, site, modes, operands, can_fail))

    def _guard_ranges(self, found: Operation, operands: Sequence[Any]) -> bool:
        """An integer outside its dtype's range raises. Returns whether the guards at entry rule that out."""
        are_all_guarded = True
        for place, low, high in found.limits:
            if type(operands[place]) is int and (name := self.name_of(operands[place])):
                if name.is_known_at_entry:
                    self.note_range(operands[place], low, high)
                else:
                    are_all_guarded = False
        return are_all_guarded

    @aborts
    def note_range(self, number: int, low: int, high: int) -> None:
        """A replay has to find the number within these bounds."""
        if name := self.name_of(number):
            bounds = map(self.recording.constant, (low, high))
            self._guard(Test.IS_WITHIN, name.value, *bounds, at_entry=name.is_known_at_entry)

    @aborts
    def before_writing_call(self, call: Call, has_only_constant_arrays: bool) -> None:
        """If the call will write varying values to a constant array, save what that array holds beforehand."""
        if not has_only_constant_arrays or self.varies((*call.arguments, *call.keywords.values())):
            for array in call.writes:
                self._array_name(array)

    @aborts
    def note_caught(self) -> None:
        """The call has caught an exception. If the last instruction is a store, that may never have happened."""
        if self.recording.body and type(self.recording.body[-1]) is ir.Store:
            raise Unreplayable("it catches an error after a store")

    @aborts
    def note_batch_end(self) -> None:
        self._add_to_body(ir.BatchEnd())

    def fixed_indices(self, mask: Array) -> list[Array]:
        """Indices that stand for a mask, under a guard on its bytes. A whole call's masks are expected to change."""
        return []

    # Inert calls

    def _argument(self, thing: Any) -> ir.Expression:
        kind = type(thing)
        if name := self._array_name(thing) if kind in ARRAY_TYPES else kind in NUMBERS and self.name_of(thing):
            return name.value
        if kind not in (tuple, list, slice):
            if kind not in inert.VALUES and kind not in inert.CONTAINERS and (name := self.name_of(thing)):
                return name.value  # A random generator.
            if kind in inert.CONTAINERS:
                raise Unreplayable(f"it passes a {kind.__name__} to NumPy")
            return self.recording.operand(thing)
        self._open(thing)
        if kind is not list and not self.varies((thing,)) and inert.is_value(thing):
            return self._parameter(thing)
        items = tuple(map(self._argument, inert.parts_of(thing)))
        return self._apply(slice, *items) if kind is slice else ir.Display(kind, items)

    def _parameter(self, thing: Any) -> ir.Constant:
        return self.recording.constant(_frozen(thing))

    def _expression(self, call: Call, convert: Callable[[Any], ir.Expression]) -> ir.Apply:
        arguments = tuple(map(convert, call.arguments))
        keywords = tuple([(word, convert(each)) for word, each in call.keywords.items()])
        return ir.Apply(self.recording.constant(call.function), arguments, keywords)

    @aborts
    def note_subscript(self, array: Array, key: Any, view: Array) -> bool:
        """For a basic subscript whose key is constant or may vary. Returns False if `note_call` has to pin the key."""
        items = key if type(key) is tuple else (key,)
        if not (parent := self.name_of(array)) or ir.depth_of(parent.value) > _DEEPEST_VIEW:
            return False
        if (
            (type(key) not in INTEGERS and self.name_of(key))
            or id(key) in self._shapes
            or _is_aligned_by_chance(view, array)
        ):
            return False
        for item in items:
            for part in (item.start, item.stop, item.step) if type(item) is slice else (item,):
                if id(part) in self._names:
                    return self.varies_views and self._note_varying_view(parent, array, key, view)
        if _trims_rows(items, array) and not _keeps_every_row(items, array.ndim):
            self.recording.trims.add((len(array), len(view)))
        elif not _keeps_every_row(items, array.ndim):
            self.recording.seen_lengths.update(array.shape[:1], view.shape[:1])
        self._name(view, ir.view_of(parent.value, ir.Item(parent.value, ir.Constant(key, "key"))), parent.space)
        return True

    def _note_varying_view(self, parent: Name, array: Array, key: Any, view: Array) -> bool:
        """The prologue makes such a view of a source, and guards its header and its overlaps as a source's."""
        root = parent.value.root
        if not (self._varies_at_entry(key) and type(root) is Variable and root.is_known_at_entry):
            return False
        self.recording.seen_lengths.update(array.shape[:1], view.shape[:1])
        self.recording.parents.add(root)
        if same := self._computed.get((expression := ir.Item(parent.value, self._argument(key)), None)):
            # It is the same memory, and needs no guard of its own, but it has to be another object.
            self._name(view, ir.view_of(same, ir.Item(same, ir.Constant(...))), parent.space)
            return True
        self._computed[expression, None] = variable = Variable("view", True)
        self._add_to_prologue(read := ir.Read(variable, expression, self.recording.constant(type(view))))
        self._add_array(view, variable, (*parent.path, read))
        self._name(view, variable, parent.space)
        return True

    def _varies_at_entry(self, key: Any) -> bool:
        names = [name for _, name in self._numbers((key,))]
        return all(name.is_known_at_entry for name in names) and not all(name.is_pinned for name in names)

    def _guards_item(self, call: Call) -> bool:
        """If the call reads or writes one item, at an index that may vary, guard only that the index is in range."""
        if call.function not in (operator.getitem, operator.setitem) or len(call.arrays) != 1:
            return False
        array, key = call.arguments[:2]
        items = key if type(key) is tuple else (key,)
        is_item = array is call.arrays[0] and len(items) == array.ndim and INTEGERS.issuperset(map(type, items))
        if not (is_item and self._varies_at_entry(key)):
            return False
        for item, length in zip(items, array.shape, strict=True):
            self.note_range(item, -length, length - 1)
        return True

    @aborts
    def note_call(self, call: Call, result: Any, has_only_constant_arrays: bool) -> bool:
        """Note an inert call that has been made. Returns whether its result is a constant."""
        arguments = (*call.arguments, *call.keywords.values())
        if call.function not in inert.BLIND_TO_LENGTHS:
            self._see_lengths(call.arrays)
            self.recording.seen_lengths.update(result.shape[:1] if type(result) in ARRAY_TYPES else ())
        if _asks_the_time(arguments):
            raise Unreplayable("it asks for the time of day")
        is_arithmetic = call.kind in (Kind.ARITHMETIC, Kind.COMPUTES) and type(result) in NUMBERS | {bool}
        for number, _ in [] if self._guards_item(call) else list(self._numbers(arguments)):
            can_shape_the_result = call.kind not in (Kind.COMPUTES, Kind.DRAWS) or type(number) in INTEGERS
            if can_shape_the_result and not (is_arithmetic and not call.arrays):
                self._pin(number)
        if is_named_tuple(type(result)):  # As `np.linalg` returns.
            self.classes[id(type(result))] = type(result)
        if (made := inert.arrays_in(result if self.has_made(result) else (result,))) is None:
            if call.function is not np.errstate:
                raise Unreplayable(f"{call.name} returns a {type(result).__name__}")
            return False
        is_constant = has_only_constant_arrays and not (self.varies(arguments) or _may_have_warned(call, result))
        if is_constant and all(map(self._is_constant_result, made)) and len(made) <= (type(result) in ARRAY_TYPES):
            self._note_constant(call, result)
            return True
        if call.kind is Kind.HEADERS and not made:
            self.note_literal(result)
        elif call.kind is Kind.HEADERS and len(made) == 1 and self._is_view(call, result):
            self._note_view(call, result)
        elif _is_shaped_by_values(call, made) and not has_only_constant_arrays:
            raise Unreplayable(f"what {call.name} returns depends on an array's values ({call.site})")
        elif not _computes_nothing(call, result):
            self._note_computation(call, result)
        elif not self.name_of(result):
            make = self._apply(layout_of(result).empty)
            self._add_to_body(ir.Call(variable := Variable("nothing"), make, is_independent=True))
            self._name(result, variable, self._new_space())
        return False

    def _is_constant_result(self, array: Array) -> bool:
        return inert.can_be_constant(array) or id(owner_of(array)) in self.constants

    def _is_view(self, call: Call, result: Any) -> bool:
        first = call.arguments[0]
        return type(result) in ARRAY_TYPES and type(first) in ARRAY_TYPES and owner_of(result) is owner_of(first)

    def _note_constant(self, call: Call, result: Any) -> None:
        if type(result) not in ARRAY_TYPES:
            self.note_literal(tuple(result) if type(result) is list else result)
        elif self.name_of(result):
            pass
        elif id(owner_of(result)) not in self.constants:
            self._unassigned.add(self._name(result, Variable(call.name), self._new_space()).value)
        elif self._is_view(call, result) and len(call.arrays) == 1:
            self._note_view(call, result)
        else:
            raise Unreplayable(f"{call.name} returns a view that the trace cannot follow")

    def _note_view(self, call: Call, result: Array) -> None:
        if self.name_of(result):
            return
        if not (parent := self.name_of(call.arguments[0])) or ir.depth_of(parent.value) > _DEEPEST_VIEW:
            raise Unreplayable("a view comes from where the trace cannot follow")
        if _is_aligned_by_chance(result, call.arguments[0]):
            raise Unreplayable(f"a view as floats may not be aligned the next time ({call.site})")
        array, source = call.arguments[0], parent.value
        made = self._expression(call, lambda each: source if each is array else self._parameter(each))
        expression = ir.Item(*made.arguments) if call.function is operator.getitem else made
        self._name(result, ir.view_of(source, expression), parent.space)

    def _note_literals(self, arguments: Iterable[Any]) -> None:
        """`max(x, 0.5)` may return the literal itself. Noting it keeps later uses of 0.5 from following the result."""
        for each in arguments:
            if type(each) in (tuple, list):
                self._note_literals(each)
            elif can_vary(each) and not self.name_of(each):
                self._literals[id(each)] = each

    def _note_computation(self, call: Call, result: Any) -> None:
        """Arithmetic on numbers that are known at entry joins the prologue. Any other call is made in its turn."""
        self._note_literals((*call.arguments, *call.keywords.values()))
        expression, modes = self._expression(call, self._argument), errors.current()
        is_python = not call.arrays and inert.PYTHON_NUMBERS.issuperset(map(type, (*call.arguments, result)))
        site = None if is_python else call.site
        other_modes = None if modes is self.recording.modes else modes
        must_keep_its_place = not is_python and type(result) is not bool and (other_modes or modes.raised)
        at_entry = (
            not (call.arrays or must_keep_its_place or call.kind is Kind.DRAWS)
            and all(each.is_known_at_entry for each in ir.variables(expression))
            and inert.is_value(result)
            and (is_python or not _warns(call, modes))
        )
        for array in call.writes:
            self.note_write(array)
        if call.kind is Kind.DRAWS:
            if not self.name_of(call.arguments[0]):
                raise Unreplayable("its random generator comes from where the trace cannot follow")
            self._has_effects = True
        variable = Variable(call.name, at_entry)
        if at_entry:
            variable = self._computed.setdefault((expression, site), variable)
            self._add_to_prologue(ir.Call(variable, self._strictly(expression, site, modes) if site else expression))
        else:
            is_subscript = call.function in (operator.getitem, operator.setitem) and len(call.arrays) == 1
            arrays = (*call.arrays[is_subscript:], *(inert.arrays_in((result,)) or ()))
            size = max([array.size for array in arrays], default=0)
            step = ir.Call(variable, expression, site, other_modes, bool(call.writes), size)
            self._add_to_body(step._replace(draws=call.kind is Kind.DRAWS))
        self._note_result(call, result, variable)

    def _strictly(self, call: ir.Apply, site: Site, modes: errors.Modes) -> ir.Apply:
        """NumPy's arithmetic in a prologue misses rather than warns, since a later guard may yet fail."""
        run = ir.Attribute(self._apply(_strict_contexts(modes)), "run")
        return ir.Apply(run, (self.recording.constant(caller(site)), call.function, *call.arguments), call.keywords)

    def _note_result(self, call: Call, result: Any, value: ir.Value) -> None:
        kind, constant, at_entry = type(result), self.recording.constant, value.is_known_at_entry
        if known := self.name_of(result):
            if kind not in ARRAY_TYPES:  # As when `max` returns one of its arguments.
                self._guard(Test.IS, value, known.value, at_entry=at_entry and known.value.is_known_at_entry)
        elif kind in ARRAY_TYPES or can_vary(result):
            name = self._name(result, value)
            if kind in ARRAY_TYPES:
                viewed = (self.name_of(each) for each in call.arrays if owner_of(each) is owner_of(result))
                name.space = next((each.space for each in viewed if each), self._new_space())
            if at_entry or _may_return_another_type(call, result):
                self._guard(Test.HAS_TYPE, value, constant(kind), at_entry=at_entry)
            if id(result) in self._literals:
                self._pin(result)
        elif issubclass(kind, tuple | list):
            for place, item in enumerate(result):
                self._note_result(call, item, ir.view_of(value, ir.Item(value, constant(place)), at_entry))
        elif kind is bool or kind is np.bool:
            self._guard(Test.IS, value, constant(result), at_entry=at_entry)
        elif result is not None or _may_return_another_type(call, result):
            self._guard(Test.HAS_TYPE, value, constant(kind), at_entry=at_entry)
            self._guard(Test.EQUALS, value, constant(result), at_entry=at_entry)

    # What leaves the call

    @aborts
    def note_store(self, owner: object, key: Any, old: object, value: object, is_attribute: bool) -> None:
        if not (name := self.name_of(owner)):
            raise Unreplayable("it stores in an object that the trace cannot follow")
        place = id(owner), is_attribute, key
        is_redundant = place in self._seen and old is value and type(old) is np.ndarray
        self._guard_store(name, key, is_attribute)
        self._twins.pop(place, None)
        if id(owner) in self._opened:  # Its items may be read again with no notice.
            self._pin(value if is_twin(value) else None)
        elif type(value) is int and is_twin(value):
            self._twins[place] = value
        self._add_to_body(
            ir.Store(self._place(name.value, key, is_attribute), escapes.stored(self, value), is_redundant)
        )
        self._has_effects = True

    @aborts
    def note_append(self, items: list[Any], value: object) -> None:
        """The list is a source. A store in a slice beyond its end appends."""
        name = self._names[id(items)]
        self._guard_no_alias(name.value, self._aliases.note_store(name.value, LENGTH))
        stored = ir.Display(tuple, (escapes.stored(self, value),))
        self._add_to_body(ir.Store(self._place(name.value, _BEYOND_THE_END, False), stored))
        self._has_effects = True

    @aborts
    def note_change(self, items: list[Any]) -> None:
        """Before a published list is changed. Its new contents are noted ahead of the next instruction."""
        self._note_changes()
        self._changed[id(items)], self._has_effects = None, True

    def _note_changes(self) -> None:
        changed, self._changed = self._changed, {}
        for items, variable in map(self._published.__getitem__, changed):
            self._add_to_body(ir.Store(self._place(variable, _EVERYTHING, False), escapes.contents(self, items)))

    def _add_to_body(self, step: ir.Recorded) -> None:
        if self._changed:
            self._note_changes()
        super()._add_to_body(step)

    def close(self) -> None:
        super().close()
        self._published.clear()

    @aborts
    def finish(self, result: object) -> None:
        self._add_to_body(ir.Return(escapes.returned(self, result)))


class _NoRecorder:
    """Ignores every note and answers every question with a false value, as a recorder does once it has aborted."""

    is_active = False

    def __getattr__(self, name: str) -> Any:
        # This takes any arguments and returns "". Being compiled, it is several times as quick as a method would be.
        setattr(self, name, ignore := "".format)
        return ignore


NO_RECORDER = cast(Recorder, _NoRecorder())
"""For a trace that is not being recorded."""


def _keeps_every_row(items: Sequence[Any], rank: int) -> bool:
    """Whether a basic subscript leaves the first axis alone."""
    if items and items[0] is Ellipsis:
        return sum([item is not None for item in items[1:]]) < rank
    return bool(items) and items[0] == slice(None)


def _trims_rows(items: Sequence[Any], array: Array) -> bool:
    """Whether a basic subscript leaves out a few rows at either end, as a stencil's do."""
    if not (items and type(rows := items[0]) is slice and rows.step in (None, 1) and len(array) > 2 * _MOST_TRIMMED):
        return False
    return 0 <= (rows.start or 0) <= _MOST_TRIMMED and (rows.stop is None or -_MOST_TRIMMED <= rows.stop < 0)


def _is_aligned_by_chance(view: Array, parent: Array) -> bool:
    """NumPy sums unaligned floats in another order, and a guard sees only the parent's alignment."""
    is_assured = parent.flags.aligned and parent.dtype.alignment >= view.dtype.alignment
    return view.dtype.kind in "fc" and view.flags.aligned and not is_assured


def _asks_the_time(arguments: Iterable[Any]) -> bool:
    """NumPy reads the clock when it parses "now" or "today" as a date."""
    return any(
        _asks_the_time(each)
        if type(each) in (tuple, list)
        else type(each) is str and each[:6].lower() in ("now", "today")
        for each in arguments
    )


def _may_have_warned(call: Call, result: Any) -> bool:
    """Arithmetic of NumPy's that gave an infinity or a NaN has to warn at a replay too, even on constants."""
    is_arithmetic = type(call.function) is np.ufunc or call.name in ("truediv", "mul", "pow", "add", "sub")
    is_float = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fc"
    return is_arithmetic and is_float and not call.writes and not np.isfinite(result).all()


@functools.lru_cache(256)
def _strict_contexts(modes: errors.Modes) -> Callable[[], contextvars.Context]:
    """Makes contexts in which each floating-point error raises, unless it is ignored. `np.errstate` is far slower."""
    actions: dict[str, Any] = {kind: "ignore" if each == "ignore" else "raise" for kind, each in modes.actions.items()}
    (context := contextvars.Context()).run(np.seterr, **actions)
    return context.copy


def _warns(call: Call, modes: errors.Modes) -> bool:
    """For arithmetic on numbers, which is safe to repeat. Converting a complex one may give a `ComplexWarning`."""
    is_conversion = type(call.function) is not np.ufunc and call.function not in UFUNCS
    if is_conversion and any(isinstance(each, np.complexfloating) for each in call.arguments):
        return True
    try:
        _strict_contexts(modes)().run(caller(call.site), call.function, *call.arguments, **call.keywords)
    except FloatingPointError:
        return True
    return False


def _may_return_another_type(call: Call, result: Any) -> bool:
    """Whether the type of its result depends on the values of its arguments."""
    if call.name == "item":  # It returns None for NaT.
        return any(each.dtype.kind in "mM" for each in call.arrays)
    if type(call.function) is np.ufunc:  # Python's integers become int64, uint64 or objects, by their size.
        return type(result) in INTEGERS and all(type(each) is int for each in call.arguments)
    return call.name in ("pow", "ipow", "min", "max")


def _computes_nothing(call: Call, result: Any) -> bool:
    """Whether it is an operator on empty arrays, as along the flat axis of a grid. A replay need not make the call."""
    is_empty = type(result) is np.ndarray and not result.size and call.function in UFUNCS and bool(call.arrays)
    if not is_empty or errors.current().raised or result.dtype.kind not in "fc":
        return False
    return bool(call.writes) or (result.flags.owndata and layout_of(result).empty().strides == result.strides)


def _is_shaped_by_values(call: Call, made: Sequence[Array]) -> bool:
    """Whether other values in the call's arrays could give a result of another form, or another of those arrays."""
    is_choice = call.kind is Kind.ARITHMETIC and call.name in ("min", "max") and bool(made)
    parses_dates = any(each.dtype.kind == "M" for each in made) and any(
        each.dtype.kind in "SUT" for each in call.arrays
    )
    return call.kind is Kind.INSPECTS or is_choice or parses_dates


def _frozen(thing: Any) -> Any:
    """A deep copy of an argument, so that what the call does to it later does not change the recording."""
    if type(thing) is dict:
        return {key: _frozen(each) for key, each in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(map(_frozen, thing))
    return thing.copy() if type(thing) in ARRAY_TYPES else thing
