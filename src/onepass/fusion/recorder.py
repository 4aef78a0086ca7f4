"""Notes what a traced call reads and does, in the words of the Python function that will replay it.

Every object that comes from outside the call is a *source*: it gets a name, a line that reads it again, and a guard
on it. Arrays and floats vary freely within their guards. Using a float in any way that is not recorded *pins* it,
which makes its value a guard. An object without a name was made by the call, from things that are guarded.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import keyword
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onepass.fusion import errors, inert
from onepass.fusion.headers import ARRAY_TYPES, Array, Layout, address_of, layout_of, owner_of
from onepass.fusion.inert import INTEGERS, NUMBERS, VALUES, Kind
from onepass.fusion.operations import Operation
from onepass.fusion.recording import Cut, Line, Name, Recording, Source, Step, Store
from onepass.fusion.sites import Site, caller

_MOST_ENTRIES, _MOST_GUARDS, _LONGEST_VIEW, _DEEPEST = 1 << 17, 1 << 14, 400, 32
_FIXED = (types.ModuleType, types.CodeType, types.WrapperDescriptorType, type, type(np.pad))
"""Guarded by identity."""


class Call(NamedTuple):
    """An inert call."""

    site: Site
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    arrays: list[Array]
    kind: Kind
    writes: Sequence[Array] = ()

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "a call"))


class _Holder(NamedTuple):
    name: Name
    is_attribute: bool


_ANY_KEY = object()


class Unreplayable(Exception):
    pass


def _can_vary(thing: object) -> bool:
    """Bools and small integers are shared objects, so their identity does not tell where one came from."""
    kind = type(thing)
    return kind in NUMBERS and kind is not np.bool and not (kind is int and -1024 <= thing <= 1024)  # type: ignore[operator]


def _aborts(method: Callable[..., Any]) -> Any:
    """A recording that cannot go on is dropped, and the call goes on without it."""

    def guarded(self: Recorder, *arguments: Any) -> Any:
        try:
            return method(self, *arguments) if self.is_active else False
        except Unreplayable as reason:
            self.abort(str(reason), None)
            return False

    return guarded


@dataclass(eq=False)
class Recorder:
    on_abort: Callable[[], object] = tuple
    recording: Recording = field(default_factory=lambda: Recording(errors.current()))
    constants: dict[int, Array] = field(default_factory=dict)
    classes: dict[int, type] = field(default_factory=dict)
    """Those of which the call has made instances, by identity."""
    is_active: bool = True
    _names: dict[int, Name] = field(default_factory=dict)
    _literals: dict[int, object] = field(default_factory=dict)
    """Numbers that the code holds itself. A source that is the same object cannot be told from them."""
    _seen: set[tuple[int, bool, Any]] = field(default_factory=set)
    _reads: dict[Any, list[_Holder]] = field(default_factory=dict)
    _stores: dict[Any, list[_Holder]] = field(default_factory=dict)
    """By key or attribute, the objects that it was read from or stored in. `_ANY_KEY` is for whole dicts."""
    _sources_by_owner: dict[int, list[Source]] = field(default_factory=dict)
    _computed: dict[str, str] = field(default_factory=dict)
    """The variables that hold arithmetic on sources, by its text."""
    _operands: set[int] = field(default_factory=set)
    _spaces: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _has_effects: bool = False

    def abort(self, reason: str, site: Site | None) -> None:
        if self.is_active:
            self.is_active, self.recording.obstacle = False, f"{reason} ({site})" if site else reason
            self.recording.entries.clear()
            self.on_abort()
            self.close()

    def name_of(self, thing: object) -> Name | None:
        if name := self._names.get(id(thing)):
            return name if name.held is thing or (name.is_array and name.held() is thing) else None
        return None

    def _name(self, thing: object, name: Name) -> Name:
        name.is_array = type(thing) in ARRAY_TYPES
        name.held = weakref.ref(thing) if name.is_array else thing
        self._names[id(thing)] = name
        return name

    # Sources and guards

    def _guard(self, condition: str, is_early: bool = True, uses: Iterable[Name] = ()) -> None:
        if len(self.recording.guards) > _MOST_GUARDS:
            raise Unreplayable("it reads too many objects")
        if is_early:
            self.recording.guards[f"if not ({condition}): return MISS"] = None
        elif self._has_effects:
            raise Unreplayable("it branches on an array's values after it has written something")
        else:
            self._log(Line(f"if not ({condition}): return MISS", tuple([name.root for name in uses])))

    def _log(self, entry: Line | Step | Store | Cut) -> None:
        self.recording.entries.append(entry)
        if len(self.recording.entries) > _MOST_ENTRIES:
            raise Unreplayable("it has too many steps")

    @_aborts
    def note_source(self, text: str, value: object) -> None:
        self._source(text, value, ())

    @_aborts
    def note_builtin(self, builtins: dict[str, Any], name: str) -> None:
        if not self.name_of(builtins):
            self._name(builtins, Name(self.recording.constant(builtins), is_early=True))
        self._read(builtins, name, builtins[name], False)

    @_aborts
    def note_condition(self, test: Callable[[Any], bool], argument: object) -> None:
        self._guard(f"{self.recording.constant(test)}({self.recording.constant(argument)})")

    @_aborts
    def note_check(self, test: Callable[[Any, Any], bool], owner: object, key: object) -> None:
        """A replay needs `test(owner, key)` to hold."""
        if name := self._owner_name(owner):
            self._guard(f"{self.recording.constant(test)}({name.text}, {self.recording.constant(key)})")

    @_aborts
    def note_identity(self, thing: object) -> None:
        """A replay has to find this very object."""
        if name := self.name_of(thing):
            self._guard(f"{name.text} is {self.recording.constant(thing)}")

    @_aborts
    def note_lookup(self, find: Callable[..., object], *keys: object) -> None:
        """What `find(*keys)` gives is a source. The keys are classes and strings."""
        constant = self.recording.constant
        if (seen := (id(find), True, (*[each if type(each) is str else id(each) for each in keys],))) not in self._seen:
            self._seen.add(seen)
            self._source(f"{constant(find)}({', '.join(map(constant, keys))})", find(*keys), ())

    def has_made(self, thing: object) -> bool:
        """Whether it is an instance that the call has made, which no code outside the traced frames has seen."""
        return id(type(thing)) in self.classes and not self.name_of(thing)

    def is_first_visit(self, function: types.FunctionType) -> bool:
        """Functions that the call makes from one code object have the same surroundings."""
        key = function if self.name_of(function) else function.__code__
        return (id(key), True, type) not in self._seen and not self._seen.add((id(key), True, type))  # type: ignore[func-returns-value]

    def _source(self, text: str, value: Any, path: tuple[str, ...]) -> None:
        """`path` has the lines that lead safely to the object which `text` reads from."""
        recording, kind, constant = self.recording, type(value), self.recording.constant
        if len(recording.guards) > _MOST_GUARDS:
            raise Unreplayable("it reads too many objects")
        if known := self.name_of(value):
            if not known.is_early:
                raise Unreplayable("it finds one of its own results by another route")
            return self._guard(f"{text} is {known.text}")
        if kind in VALUES and not _can_vary(value):
            is_by_value = kind in (int, str, bytes, range)
            same = f"type(v := {text}) is {constant(kind)} and v ==" if is_by_value else f"{text} is"
            return self._guard(f"{same} {constant(value)}")
        if issubclass(kind, _FIXED):
            self._name(value, Name(constant(value), is_early=True))
            return self._guard(f"{text} is {constant(value)}")
        if kind is types.BuiltinFunctionType and isinstance(value.__self__, (*_FIXED, np.ufunc, types.NoneType)):
            return self._guard(f"type(v := {text}) is {constant(kind)} and v == {constant(value)}")
        name = self._name(value, Name(variable := recording.variable(), is_early=True))
        recording.guards[line := f"if type({variable} := {text}) is not {constant(kind)}: return MISS"] = None
        name.path = (*path, line)
        if kind in (np.datetime64, np.timedelta64):  # The unit is no part of the type.
            self._guard(f"{variable}.dtype == {constant(value.dtype)}")
        if kind in ARRAY_TYPES:
            recording.sources.append(
                source := Source(name, layout_of(value), address_of(value), value.flags.num, kind is np.memmap)
            )
            self._sources_by_owner.setdefault(id(owner_of(value)), []).append(source)
        elif id(value) in self._literals:
            self._pin(value)
        elif kind is types.MethodType or kind is slice:
            for part in ("start", "stop", "step") if kind is slice else ("__func__", "__self__"):
                self._read(value, part, getattr(value, part), True)
        elif issubclass(kind, functools.partial):
            for part in ("func", "args", "keywords"):
                self._read(value, part, getattr(value, part), True)
            self._open(value.args)
            self._open(value.keywords)
        elif kind in (types.BuiltinFunctionType, types.MethodDescriptorType):
            self._guard(f"{variable}.__qualname__ == {constant(value.__qualname__)}")
            if kind is types.BuiltinFunctionType:
                self._read(value, "__self__", value.__self__, True)
        return None

    def _owner_name(self, thing: object) -> Name | None:
        """The name of an object that is read from or stored in. Classes and modules are never the call's own."""
        if isinstance(thing, _FIXED) and not self.name_of(thing):
            self._name(thing, Name(self.recording.constant(thing), is_early=True))
        return self.name_of(thing)

    def _spelled(self, name: Name, key: Any, is_attribute: bool) -> str:
        if not is_attribute:
            return f"{name.text}[{self.recording.constant(key)}]"
        # The name goes into source code, so only a plain one is spelled out.
        is_plain = key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
        return f"{name.text}.{key}" if is_plain else f"getattr({name.text}, {self.recording.constant(key)})"

    def _is_new_read(self, owner: object, name: Name, key: Any, is_attribute: bool) -> bool:
        """A replay reads all its sources first, so none of them may be a place that the call has stored in."""
        if (id(owner), is_attribute, key) in self._seen:
            return False
        self._seen.add((id(owner), is_attribute, key))
        self._meet(_Holder(name, is_attribute), key, self._reads, self._stores)
        return True

    def _meet(
        self, holder: _Holder, key: Any, ours: dict[Any, list[_Holder]], theirs: dict[Any, list[_Holder]]
    ) -> None:
        """Add a read or a store. No object that is stored in may turn out to be another that is read under that key."""
        if holder in (holders := ours.setdefault(key, [])):
            return
        holders.append(holder)
        for other in theirs.get(key, ()):
            if other.is_attribute != holder.is_attribute:
                mapping, owner = sorted((holder, other), key=lambda each: each.is_attribute)
                self._guard(f"{mapping.name.text} is not getattr({owner.name.text}, '__dict__', None)")
            elif other.name is not holder.name and type(other.name.held) is type(holder.name.held):
                self._guard(f"{holder.name.text} is not {other.name.text}")

    @_aborts
    def note_read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        self._read(owner, key, value, is_attribute)

    def _read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        if name := self._owner_name(owner):
            if self._is_new_read(owner, name, key, is_attribute):
                self._source(self._spelled(name, key, is_attribute), value, name.path)
        elif is_attribute:
            raise Unreplayable(f"it reads the attribute {key!r} of an object that it has made")

    @_aborts
    def note_absence(self, owner: object, key: Any, is_attribute: bool) -> None:
        if (name := self._owner_name(owner)) and self._is_new_read(owner, name, key, is_attribute):
            constant = self.recording.constant(key)
            self._guard(f"not hasattr({name.text}, {constant})" if is_attribute else f"{constant} not in {name.text}")

    @_aborts
    def open(self, container: Any) -> None:
        """Guard a container's length and each of its items."""
        self._open(container)

    def _open(self, container: Any) -> None:
        kind = type(container)
        if kind is slice or not (name := self.name_of(container)) or (id(container), True, len) in self._seen:
            return
        self._seen.add((id(container), True, len))
        if kind is dict:
            if (holder := _Holder(name, False)) in self._stores.get(_ANY_KEY, ()):
                raise Unreplayable("it goes through a dict after storing in it")
            self._meet(holder, _ANY_KEY, self._reads, self._stores)
        if kind is dict and container and all(map(inert.is_value, container)):
            self.note_literal(tuple(container))
            keys = [(type(key), key) for key in container]
            self._guard(f"[(type(key), key) for key in {name.text}] == {self.recording.constant(keys)}")
        elif kind is list or issubclass(kind, tuple) or not container:
            self._guard(f"len({name.text}) == {len(container)}")
        else:
            raise Unreplayable(f"it goes through a {kind.__name__}")
        for key, item in container.items() if kind is dict else enumerate(container):
            self._read(container, key, item, False)

    @_aborts
    def note_identity_test(self, left: object, right: object) -> None:
        first, second = self.name_of(left), self.name_of(right)
        if first and second and first is not second and first.is_early and second.is_early:
            self._guard(f"{first.text} is not {second.text}")
        elif first is not second and type(left) is type(right) and (first or second):
            name, other = (first, right) if first else (second, left)
            if name and name.is_early and not (first and second):  # Such as `x is np.nan`, or a sentinel of NumPy's.
                if type(other) not in ARRAY_TYPES:
                    self._guard(f"{name.text} is not {self.recording.constant(other)}")
        if _can_vary(left) and (first or second):
            self._pin(left)
            self._pin(right)

    # Numbers

    def varies(self, things: Iterable[Any]) -> bool:
        """Whether there is a number among them that may be another one at a replay."""
        return any(not name.is_pinned for _, name in self._numbers(things))

    def _numbers(self, things: Iterable[Any]) -> Iterable[tuple[Any, Name]]:
        for thing in things:
            if (kind := type(thing)) in NUMBERS:
                if name := self.name_of(thing):
                    yield thing, name
            elif kind is slice or kind in inert.CONTAINERS:
                self.open(thing)
                yield from self._numbers(inert.parts_of(thing))

    @_aborts
    def pin(self, thing: object) -> None:
        self._pin(thing)

    def _pin(self, thing: object) -> None:
        for number, name in self._numbers((thing,)):
            if not name.is_pinned:
                name.is_pinned = True
                self._guard(self._equality(name.text, number), name.is_early, (name,))

    def _equality(self, text: str, value: Any) -> str:
        if type(value) in INTEGERS or (type(value) is float and value and value == value):
            return f"{text} == {self.recording.constant(value)}"
        return f"bits({text}) == {self.recording.constant(np.array(value).tobytes())}"  # Zeros have signs, NaNs differ.

    @_aborts
    def note_literal(self, thing: object) -> None:
        """A value that will be the same at a replay."""
        if _can_vary(thing):
            self._literals[id(thing)] = thing
            self._pin(thing)
        elif type(thing) in (tuple, frozenset):
            for each in thing:  # type: ignore[attr-defined]
                self.note_literal(each)

    @_aborts
    def pin_parameters(self, arguments: Iterable[Any]) -> None:
        """After a call has been captured. Only its floats that became operands may vary."""
        for number, _ in list(self._numbers(arguments)):
            if type(number) in INTEGERS or id(number) not in self._operands:
                self._pin(number)

    def forget_operands(self) -> None:
        self._operands.clear()

    # What the call does

    def _array_name(self, array: Array) -> Name:
        """The name of an array that is about to be used. A constant then becomes a variable like any other."""
        if not (name := self.name_of(array)):
            raise Unreplayable("an array comes from where the trace cannot follow")
        if name.root.is_constant:
            name.root.is_constant = False
            copy = self.recording.constant(self.constants.pop(id(owner_of(array))).copy("K"))
            self._log(Line(f"{name.root.text} = {copy}.copy('K')", (name.root,), is_independent=True))
        return name

    def _new_space(self) -> int:
        return next(self._spaces) << 64

    def note_write(self, array: Array) -> None:
        for source in self._sources_by_owner.get(id(owner_of(array)), ()):
            source.is_written = self._has_effects = True

    @_aborts
    def note_allocation(self, array: Array, layout: Layout) -> None:
        name = self._name(array, Name(self.recording.variable(), space=self._new_space()))
        self._log(Step(None, None, None, [(name, name.space + address_of(array), layout)]))

    @_aborts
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
        self._log(Step(found, site, modes, operands))

    def _guard_ranges(self, found: Operation, operands: Sequence[Any]) -> None:
        """An integer that is out of its dtype's range raises, and a replay does not expect that of the statement."""
        for place, low, high in found.limits:
            if type(operands[place]) is int and (name := self.name_of(operands[place])) and name.is_early:
                self._guard(f"{low!r} <= {name.text} <= {high!r}")

    @_aborts
    def before_writing_call(self, call: Call, has_only_constant_arrays: bool) -> None:
        """A constant that is about to get values which vary has to be copied while it is still a constant."""
        if not has_only_constant_arrays or self.varies((*call.arguments, *call.keywords.values())):
            for array in call.writes:
                self._array_name(array)

    @_aborts
    def note_caught(self) -> None:
        """A store is noted before it is made, so it may be what has failed."""
        if self.recording.entries and isinstance(self.recording.entries[-1], Store):
            raise Unreplayable("it catches an error after a store")

    @_aborts
    def note_cut(self) -> None:
        self._log(Cut())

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

    def _arguments(self, call: Call, uses: list[Name], first: int = 0) -> str:
        texts = [self._text(each, uses) for each in call.arguments[first:]]
        named = (f"{self.recording.constant(key)}: {self._text(each, uses)}" for key, each in call.keywords.items())
        return ", ".join([*texts, f"**{{{', '.join(named)}}}"] if call.keywords else texts)

    @_aborts
    def note_subscript(self, array: Array, key: Any, view: Array) -> bool:
        """The commonest call, made quicker than by `note_call`, for a key that has no source in it."""
        items = key if type(key) is tuple else (key,)
        if not (parent := self.name_of(array)) or len(parent.text) > _LONGEST_VIEW or self.name_of(key):
            return False
        for item in items:
            for part in (item.start, item.stop, item.step) if type(item) is slice else (item,):
                if id(part) in self._names:
                    return False
        text = f"{parent.text}[{self.recording.constant(key)}]"
        self._name(view, Name(text, viewed=parent.root, space=parent.space))
        return True

    @_aborts
    def note_call(self, call: Call, result: Any, has_only_constant_arrays: bool) -> bool:
        """Note an inert call that has been made. Gives whether its result is a constant."""
        arguments = (*call.arguments, *call.keywords.values())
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
        is_constant = has_only_constant_arrays and not self.varies(arguments)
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
        rest = [self.recording.constant(_frozen(each)) for each in call.arguments[1:]]
        if call.function is operator.getitem:
            text = f"{parent.text}[{rest[0]}]"
        else:
            named = [f"**{self.recording.constant(_frozen(dict(call.keywords)))}"] if call.keywords else []
            text = f"{self.recording.constant(call.function)}({', '.join([parent.text, *rest, *named])})"
        self._name(result, Name(text, viewed=parent.root, space=parent.space))

    def _note_literals(self, arguments: Iterable[Any]) -> None:
        """A call may give back an argument, as `max` does. If that has no name, it must not pass for the result."""
        for each in arguments:
            if type(each) in (tuple, list):
                self._note_literals(each)
            elif _can_vary(each) and not self.name_of(each):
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
            self._log(Line(f"{variable} = {text}", (name, *uses), modes, writes=bool(call.writes), size=size))
        self._note_result(call, result, name)

    def _note_result(self, call: Call, result: Any, name: Name) -> None:
        kind = type(result)
        if known := self.name_of(result):
            if kind not in ARRAY_TYPES:  # As `max` gives one of its arguments.
                self._guard(f"{name.text} is {known.text}", name.is_early and known.is_early, (name, known))
        elif kind in ARRAY_TYPES or _can_vary(result):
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

    def _escaping(self, thing: Any, uses: list[Name], containers: set[int] | None, depth: int = 0) -> str:
        """An expression for the very object. Only a result may have lists and dicts in it, each of them once."""
        kind = type(thing)
        if (depth := depth + 1) > _DEEPEST:
            raise Unreplayable("what leaves the call is nested too deeply")
        if name := self._array_name(thing) if kind in ARRAY_TYPES else self.name_of(thing):
            if name.viewed and kind in ARRAY_TYPES:
                view, name = name, self._name(thing, Name(self.recording.variable(), space=name.space))
                self._log(Store(f"{name.text} = {view.text}", (name, view.root), defines=name))
            uses.append(name.root)
            return name.text
        if kind in VALUES or inert.is_builtin_class(thing):
            return self.recording.constant(thing)
        if self.has_made(thing) and issubclass(kind, tuple):
            items = self._escaping(tuple(thing), uses, None, depth)
            return f"tuple.__new__({self.recording.constant(kind)}, {items})"
        is_mutable = kind in (list, dict) or self.has_made(thing)
        if kind is not tuple and (not is_mutable or containers is None or id(thing) in containers):
            raise Unreplayable(f"a {kind.__name__} that it has made leaves the call")
        if containers is not None:
            containers.add(id(thing))
        if self.has_made(thing):
            fields = [
                f"({self.recording.constant(key)}, {self._escaping(each, uses, containers, depth)})"
                for key, each in _fields(thing)
            ]
            return f"{self.recording.constant(_instance)}({self.recording.constant(kind)}, {', '.join(fields)})"
        if kind is dict:
            pairs = (
                f"{self._escaping(key, uses, None)}: {self._escaping(each, uses, containers, depth)}"
                for key, each in thing.items()
            )
            return f"{{{', '.join(pairs)}}}"
        items = "".join(f"{self._escaping(each, uses, containers, depth)}, " for each in thing)
        return f"[{items}]" if kind is list else f"({items})"

    @_aborts
    def note_store(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        uses: list[Name] = []
        if not (name := self.name_of(owner)) or (target := self._spelled(name, key, is_attribute)).startswith(
            "getattr"
        ):
            raise Unreplayable("it stores in an object that the trace cannot follow")
        self._is_new_read(owner, name, key, is_attribute)  # The call may read the value back.
        self._meet(holder := _Holder(name, is_attribute), key, self._stores, self._reads)
        if type(owner) is dict:
            if (id(owner), True, len) in self._seen and key not in owner:
                raise Unreplayable("it adds to a dict that it has gone through")
            self._meet(holder, _ANY_KEY, self._stores, self._reads)
        self._log(Store(f"{target} = {self._escaping(value, uses, None)}", tuple(uses)))
        self._has_effects = True

    @_aborts
    def finish(self, result: object) -> None:
        uses: list[Name] = []
        self._log(Store(f"return {self._escaping(result, uses, set())}", tuple(uses)))

    def close(self) -> None:
        """Let go of all that the call has touched."""
        for name in self._names.values():
            name.held = None
        self.is_active, self.on_abort = False, tuple
        self._names.clear()
        self.classes.clear()


def _fields(thing: object) -> Iterator[tuple[str, Any]]:
    """What an instance holds, in its dict and in its slots."""
    if type(thing).__dictoffset__:
        yield from object.__getattribute__(thing, "__dict__").items()
    for base in type(thing).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is empty.
                    yield name, slot.__get__(thing)


def _instance(cls: type, *fields: tuple[str, Any]) -> object:
    made: object = object.__new__(cls)
    for name, value in fields:
        object.__setattr__(made, name, value)
    return made


def _asks_the_time(arguments: Iterable[Any]) -> bool:
    """NumPy reads the clock when it makes a date of one of two words."""
    return any(
        _asks_the_time(each) if type(each) in (tuple, list) else type(each) is str and each.lower() in ("now", "today")
        for each in arguments
    )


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
