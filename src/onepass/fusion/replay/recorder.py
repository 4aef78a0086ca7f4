"""Notes what a traced call does: its statements, its inert calls, its stores and its result."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onepass.fusion import inert
from onepass.fusion.batches import errors
from onepass.fusion.batches.headers import ARRAY_TYPES, Array, Layout, address_of, owner_of
from onepass.fusion.batches.operations import Operation
from onepass.fusion.batches.sites import Site, caller
from onepass.fusion.inert import INTEGERS, NUMBERS, Call, Kind
from onepass.fusion.replay import escapes
from onepass.fusion.replay.recording import BatchEnd, DeferredPython, EagerPython, Name, RecordedOp
from onepass.fusion.replay.sources import Sources, Unreplayable, aborts, can_vary

_LONGEST_VIEW = 400
"""In characters of the expression that makes it."""


@dataclass(eq=False)
class Recorder(Sources):
    _computed: dict[str, str] = field(default_factory=dict)
    """The variables that hold arithmetic on sources, by its text."""
    _operands: set[int] = field(default_factory=set)
    """The numbers that the present capture has made operands of kernels, by identity."""
    _spaces: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    # Statements

    @aborts
    def pin_parameters(self, arguments: Iterable[Any]) -> None:
        """Pin the numbers among a captured call's arguments, except the floats that became operands of kernels."""
        for number, _ in list(self._numbers(arguments)):
            if type(number) in INTEGERS or id(number) not in self._operands:
                self._pin(number)

    def forget_operands(self) -> None:
        self._operands.clear()

    def _new_space(self) -> int:
        return next(self._spaces) << 64

    @aborts
    def note_allocation(self, array: Array, layout: Layout) -> None:
        name = self._name(array, Name(self.recording.variable(), space=self._new_space()))
        self._log(RecordedOp(None, None, None, [(name, name.space + address_of(array), layout)]))

    @aborts
    def note_statement(self, found: Operation, site: Site, modes: errors.Modes | None, things: Sequence[Any]) -> None:
        operands = []
        for thing, layout in zip(things, (found.output, *found.operands), strict=True):
            if type(thing) in ARRAY_TYPES:
                name = self._array_name(thing)
                operands.append((name, name.space + address_of(thing), layout))
            else:
                self._operands.add(id(thing))
                operands.append((self.name_of(thing) or Name(self.recording.constant(thing), is_early=True), 0, layout))
        self.note_write(things[0])
        self._guard_ranges(found, things[1:])
        self._log(RecordedOp(found, site, modes, operands))

    def _guard_ranges(self, found: Operation, operands: Sequence[Any]) -> None:
        """An integer that is out of its dtype's range raises, and a replay does not expect that of the statement."""
        for place, low, high in found.limits:
            if type(operands[place]) is int and (name := self.name_of(operands[place])) and name.is_early:
                self._guard(f"{low!r} <= {name.text} <= {high!r}")

    @aborts
    def before_writing_call(self, call: Call, has_only_constant_arrays: bool) -> None:
        """A constant that is about to get values which vary has to be copied while it is still a constant."""
        if not has_only_constant_arrays or self.varies((*call.arguments, *call.keywords.values())):
            for array in call.writes:
                self._array_name(array)

    @aborts
    def note_caught(self) -> None:
        """The call has caught an exception. If the last entry is a store, that store may never have happened."""
        if self.recording.entries and isinstance(self.recording.entries[-1], DeferredPython):
            raise Unreplayable("it catches an error after a store")

    @aborts
    def note_batch_end(self) -> None:
        self._log(BatchEnd())

    # Inert calls

    def _text(self, thing: Any, uses: list[Name]) -> str:
        """An expression for an argument."""
        kind = type(thing)
        if name := self._array_name(thing) if kind in ARRAY_TYPES else kind in NUMBERS and self.name_of(thing):
            uses.append(name.root)
            return name.text
        if kind not in (tuple, list, slice):
            if kind in inert.CONTAINERS:
                raise Unreplayable(f"it passes a {kind.__name__} to NumPy")
            return self.recording.constant(thing)
        self._open(thing)
        if kind is not list and not self.varies((thing,)) and inert.is_value(thing):
            return self.recording.constant(_frozen(thing))
        items = "".join(f"{self._text(each, uses)}, " for each in inert.parts_of(thing))
        return f"[{items}]" if kind is list else f"{'slice' * (kind is slice)}({items})"

    def _arguments(self, call: Call, uses: list[Name]) -> str:
        texts = [self._text(each, uses) for each in call.arguments]
        named = (f"{self.recording.constant(key)}: {self._text(each, uses)}" for key, each in call.keywords.items())
        return ", ".join([*texts, f"**{{{', '.join(named)}}}"] if call.keywords else texts)

    @aborts
    def note_subscript(self, array: Array, key: Any, view: Array) -> bool:
        """The commonest call, made quicker than by `note_call`, for a key that has no source in it."""
        items = key if type(key) is tuple else (key,)
        if not (parent := self.name_of(array)) or len(parent.text) > _LONGEST_VIEW or self.name_of(key):
            return False
        if id(key) in self._shapes or _is_aligned_by_chance(view, array):
            return False
        for item in items:
            for part in (item.start, item.stop, item.step) if type(item) is slice else (item,):
                if id(part) in self._names:
                    return False
        if not _keeps_every_row(items, array.ndim):
            self.recording.seen_lengths.update(array.shape[:1], view.shape[:1])
        text = f"{parent.text}[{self.recording.constant(key)}]"
        self._name(view, Name(text, viewed=parent.root, space=parent.space))
        return True

    @aborts
    def note_call(self, call: Call, result: Any, has_only_constant_arrays: bool) -> bool:
        """Note an inert call that has been made. Gives whether its result is a constant."""
        arguments = (*call.arguments, *call.keywords.values())
        if call.function not in inert.BLIND_TO_LENGTHS:
            self._see_lengths(call.arrays)
            self.recording.seen_lengths.update(result.shape[:1] if type(result) in ARRAY_TYPES else ())
        if _asks_the_time(arguments):
            raise Unreplayable("it asks for the time of day")
        is_arithmetic = call.kind in (Kind.ARITHMETIC, Kind.COMPUTES) and type(result) in NUMBERS | {bool}
        for number, _ in list(self._numbers(arguments)):
            can_shape_the_result = call.kind is not Kind.COMPUTES or type(number) in INTEGERS
            if can_shape_the_result and not (is_arithmetic and not call.arrays):
                self._pin(number)
        if inert.is_named_tuple(type(result)):  # As `np.linalg` gives.
            self.classes[id(type(result))] = type(result)
        if (made := inert.arrays_in(result if self.has_made(result) else (result,))) is None:
            if call.function is not np.errstate:
                raise Unreplayable(f"{call.name} gives a {type(result).__name__}")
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
            raise Unreplayable(f"what {call.name} gives depends on an array's values ({call.site})")
        else:
            self._note_line(call, result)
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
            self._name(result, Name(self.recording.variable(), is_constant=True, space=self._new_space()))
        elif self._is_view(call, result) and len(call.arrays) == 1:
            self._note_view(call, result)
        else:
            raise Unreplayable(f"{call.name} gives a view that the trace cannot follow")

    def _note_view(self, call: Call, result: Array) -> None:
        """A view has no line of its own: it is spelled out wherever it is needed."""
        if self.name_of(result):
            return
        if not (parent := self.name_of(call.arguments[0])) or len(parent.text) > _LONGEST_VIEW:
            raise Unreplayable("a view comes from where the trace cannot follow")
        if _is_aligned_by_chance(result, call.arguments[0]):
            raise Unreplayable(f"a view as floats may not be aligned the next time ({call.site})")
        rest = [self.recording.constant(_frozen(each)) for each in call.arguments[1:]]
        if call.function is operator.getitem:
            text = f"{parent.text}[{rest[0]}]"
        else:
            named = [f"**{self.recording.constant(_frozen(dict(call.keywords)))}"] if call.keywords else []
            text = f"{self.recording.constant(call.function)}({', '.join([parent.text, *rest, *named])})"
        self._name(result, Name(text, viewed=parent.root, space=parent.space))

    def _note_literals(self, arguments: Iterable[Any]) -> None:
        """`max(x, 0.5)` may return the literal itself. Noting it keeps later uses of 0.5 from following the result."""
        for each in arguments:
            if type(each) in (tuple, list):
                self._note_literals(each)
            elif can_vary(each) and not self.name_of(each):
                self._literals[id(each)] = each

    def _note_line(self, call: Call, result: Any) -> None:
        uses: list[Name] = []
        self._note_literals((*call.arguments, *call.keywords.values()))
        arguments, modes = self._arguments(call, uses), errors.current()
        function, variable = self.recording.constant(call.function), self.recording.variable()
        is_python = not call.arrays and inert.PYTHON_NUMBERS.issuperset(map(type, (*call.arguments, result)))
        text = (
            f"{function}({arguments})"
            if is_python
            else f"{self.recording.constant(caller(call.site))}({function}, {arguments})"
        )
        name = Name(
            variable,
            is_early=all(each.is_early for each in uses) and not call.arrays and inert.is_value(result),
        )
        if not is_python and type(result) is not bool and (modes is not self.recording.modes or modes.raised):
            name.is_early = False
        for array in call.writes:
            self.note_write(array)
        if name.is_early:
            name.text = self._computed.setdefault(text, variable)  # A loop may compute the same on every turn.
            self.recording.guards[f"{name.text} = {text}"] = None
        else:
            size = max([array.size for array in (*call.arrays, *(inert.arrays_in((result,)) or ()))], default=0)
            self._log(EagerPython(f"{variable} = {text}", (name, *uses), modes, writes=bool(call.writes), size=size))
        self._note_result(call, result, name)

    def _note_result(self, call: Call, result: Any, name: Name) -> None:
        kind = type(result)
        if known := self.name_of(result):
            if kind not in ARRAY_TYPES:  # As `max` gives one of its arguments.
                self._guard(f"{name.text} is {known.text}", name.is_early and known.is_early, (name, known))
        elif kind in ARRAY_TYPES or can_vary(result):
            self._name(result, name)
            if kind in ARRAY_TYPES:
                viewed = (self.name_of(each) for each in call.arrays if owner_of(each) is owner_of(result))
                name.space = next((each.space for each in viewed if each), self._new_space())
            if name.is_early or call.name in ("pow", "ipow", "min", "max"):  # These may give another type.
                self._guard(f"type({name.text}) is {self.recording.constant(kind)}", name.is_early, (name,))
            if id(result) in self._literals:
                self._pin(result)
        elif issubclass(kind, tuple | list):
            for place, item in enumerate(result):
                self._note_result(call, item, dataclasses.replace(name, text=f"{name.text}[{place}]", viewed=name.root))
        elif result is not None or call.name == "item":  # It gives None for NaT.
            same = f"type({name.text}) is {self.recording.constant(kind)} and {name.text} =="
            self._guard(f"{same} {self.recording.constant(result)}", name.is_early, (name,))

    # What leaves the call

    @aborts
    def note_store(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        uses: list[Name] = []
        name = self.name_of(owner)
        if not name or (target := self._spelled(name, key, is_attribute)).startswith("getattr"):
            raise Unreplayable("it stores in an object that the trace cannot follow")
        self._guard_store(owner, name, key, is_attribute)
        self._log(DeferredPython(f"{target} = {escapes.stored(self, value, uses)}", tuple(uses)))
        self._has_effects = True

    @aborts
    def finish(self, result: object) -> None:
        uses: list[Name] = []
        self._log(DeferredPython(f"return {escapes.returned(self, result, uses)}", tuple(uses)))


def _keeps_every_row(items: Sequence[Any], rank: int) -> bool:
    """Whether a basic subscript leaves the first axis alone."""
    if items and items[0] is Ellipsis:
        return sum([item is not None for item in items[1:]]) < rank
    return bool(items) and items[0] == slice(None)


def _is_aligned_by_chance(view: Array, parent: Array) -> bool:
    """NumPy sums unaligned floats in another order, and a guard sees only the parent's alignment."""
    is_assured = parent.flags.aligned and parent.dtype.alignment >= view.dtype.alignment
    return view.dtype.kind in "fc" and view.flags.aligned and not is_assured


def _asks_the_time(arguments: Iterable[Any]) -> bool:
    """NumPy reads the clock when it makes a date of one of two words."""
    return any(
        _asks_the_time(each) if type(each) in (tuple, list) else type(each) is str and each.lower() in ("now", "today")
        for each in arguments
    )


def _may_have_warned(call: Call, result: Any) -> bool:
    """Arithmetic of NumPy's that gave an infinity or a NaN has to warn at a replay too, even on constants."""
    is_arithmetic = type(call.function) is np.ufunc or call.name in ("truediv", "mul", "pow", "add", "sub")
    is_float = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fc"
    return is_arithmetic and is_float and not call.writes and not np.isfinite(result).all()


def _is_shaped_by_values(call: Call, made: Sequence[Array]) -> bool:
    """Whether other values in the call's arrays could give a result of another form, or another of those arrays."""
    is_choice = call.kind is Kind.ARITHMETIC and call.name in ("min", "max") and bool(made)
    parses_dates = any(each.dtype.kind == "M" for each in made) and any(
        each.dtype.kind in "SUT" for each in call.arrays
    )
    return call.kind is Kind.INSPECTS or is_choice or parses_dates


def _frozen(thing: Any) -> Any:
    """A parameter, safe from what the call does to it later."""
    if type(thing) is dict:
        return {key: _frozen(each) for key, each in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(map(_frozen, thing))
    return thing.copy() if type(thing) in ARRAY_TYPES else thing
