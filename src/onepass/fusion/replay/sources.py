"""Notes what a traced call reads, as the prologue of its replay.

Every object that comes from outside the call is a *source*: the prologue reads it again and guards it. Arrays and
floats vary freely within their guards. Using a float in any way that is not recorded *pins* it, which makes its value
a guard.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES
from onepass.fusion import inert
from onepass.fusion.inert import NUMBERS, VALUES
from onepass.fusion.replay import guards, ir
from onepass.fusion.replay.aliases import ALL_KEYS, LENGTH, Aliases
from onepass.fusion.replay.guards import can_vary
from onepass.fusion.replay.ir import Attribute, Test, Variable
from onepass.fusion.replay.names import Name, Names, aborts
from onepass.fusion.replay.recording import Unreplayable


@dataclass(eq=False)
class Sources(Names):
    """The part of the recorder that guards what the call finds."""

    _literals: dict[int, object] = field(default_factory=dict)
    """Numbers are tracked by `id`. A source that is also one of these literals cannot be told from it, so is pinned."""
    _equal_sources: dict[int, list[Variable]] = field(default_factory=dict)
    """By `id`, the sources that are guarded by equality. They have no names, since one object may be many sources."""
    _seen: set[tuple[int, bool, Any]] = field(default_factory=set)
    """The places that have been read or stored in: an object's `id`, whether by attribute, and the key."""
    _opened: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    """By `id`, the containers whose length and items are all guarded. A dict has its keys here."""
    _visited: set[int] = field(default_factory=set)
    """By `id`, the functions whose globals, cells and defaults are all guarded."""
    _class_dicts: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """By the `id` of each class. `vars` makes a new proxy each time, so that equal guards would not look equal."""
    _twins: dict[tuple[int, bool, Any], int] = field(default_factory=dict)
    """By place, the twins of the small integers that may differ there at a replay."""
    _published: dict[int, tuple[list[Any], Variable]] = field(default_factory=dict)
    """By `id`, the lists that the call has made and then stored outside its frames. They still have no names."""
    _aliases: Aliases = field(default_factory=Aliases)

    # Sources

    @aborts
    def note_given(self, function: object, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if type(function) is types.FunctionType:
            self._name(function, self.recording.constant(function))
            parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        else:
            self._source(self.recording.constant(function), function, (), "function")
            parameters = ()
        by_position, by_word = Variable("arguments", True), Variable("keywords", True)
        self.recording.inputs += by_position, by_word
        self._guard(Test.HAS_LENGTH, by_position, self.recording.constant(len(arguments)))
        self._guard_keys(by_word, tuple(keywords))
        for place, each in enumerate(arguments):
            label = parameters[place] if place < len(parameters) else "argument"
            self._source(self._place(by_position, place, False), each, (), label)
        for word, each in keywords.items():
            self._source(self._place(by_word, word, False), each, (), word)

    def _source(self, place: ir.Expression, thing: Any, path: tuple[ir.Check, ...], label: str) -> None:
        """`thing` was found at `place`. `path` is the part of the prologue that makes that place safe to read."""
        kind, constant = type(thing), self.recording.constant
        if known := self.name_of(thing):
            if not known.value.is_known_at_entry:
                raise Unreplayable("it finds one of its own results by another route")
            self._guard(Test.IS, place, known.value)
        elif guards.is_guarded_by_equality(thing):
            self._add_to_prologue(ir.Read(variable := Variable(label, True), place, constant(kind)))
            self._guard_value(variable, thing)
            self._equal_sources.setdefault(id(thing), []).append(variable)
        elif kind in VALUES and not can_vary(thing):
            self._guard(Test.IS, place, constant(thing))
            if issubclass(kind, np.dtype):
                self._guard_field_names(thing)
        elif guards.is_static(thing):
            self._guard(Test.IS, place, self._name(thing, constant(thing)).value)
        else:
            self._add_to_prologue(read := ir.Read(Variable(label, True), place, constant(kind)))
            self._name(thing, read.target).path = path = (*path, read)
            if kind in ARRAY_TYPES:
                self._add_array(thing, read.target, path)
                self._guard_field_names(thing.dtype)
            else:
                self._guard_parts(thing, read.target)

    def _guard_field_names(self, dtype: np.dtype[Any]) -> None:
        """A structured dtype is guarded by identity, but its fields can be renamed."""
        if dtype.base.names:
            constant = self.recording.constant
            self._guard(
                Test.EQUALS, self._apply(guards.field_names, constant(dtype)), constant(guards.field_names(dtype))
            )

    def _guard_parts(self, thing: Any, variable: Variable) -> None:
        """Guard what the tracer takes for granted about a source of this type."""
        is_partial = issubclass(kind := type(thing), functools.partial)
        if part := guards.FIXED_PARTS.get(kind):
            self._guard(Test.EQUALS, Attribute(variable, part), self.recording.constant(getattr(thing, part)))
        if id(thing) in self._literals:
            self._pin(thing)
        for part in guards.PARTS.get(functools.partial if is_partial else kind, ()):
            self._read(thing, part, getattr(thing, part), True)
        if is_partial:
            self._open(thing.args)
            self._open(thing.keywords)

    @aborts
    def note_builtin(self, builtins: dict[str, Any], name: str) -> None:
        if not self.name_of(builtins):
            self._name(builtins, ir.Constant(builtins, "builtins"))
        self._read(builtins, name, builtins[name], False)

    @aborts
    def note_lookup(self, find: Callable[..., object], *keys: object) -> None:
        """What `find(*keys)` returns is a source. The keys are classes and strings."""
        if (seen := (id(find), True, (*[each if type(each) is str else id(each) for each in keys],))) not in self._seen:
            self._seen.add(seen)
            self._source(self._apply(find, *map(self.recording.constant, keys)), find(*keys), (), "found")

    @aborts
    def note_condition(self, test: Callable[[Any], bool], argument: object) -> None:
        """A replay has to find `test(argument)` true."""
        self._guard(Test.IS_TRUE, self._apply(test, self.recording.constant(argument)))

    @aborts
    def note_check(self, test: Callable[[Any, Any], bool], owner: object, key: object) -> None:
        """What is read from `owner` from now on is safe to read only if `test(owner, key)` holds."""
        if name := self._owner_name(owner):
            self._guard_path(name, Test.IS_TRUE, self._apply(test, name.value, self.recording.constant(key)))

    @aborts
    def note_check_of_read(self, test: Callable[[Any], bool], place: tuple[int, bool, Any], value: object) -> bool:
        """Guard `test(value)` if the prologue has read that from the place already. Returns whether it has."""
        if place not in self._seen or not (name := self.name_of(value)) or not name.is_known_at_entry:
            return False
        self._guard(Test.IS_TRUE, self._apply(test, name.value))
        return True

    @aborts
    def note_class_entry(self, owner: object, base: type, key: str) -> None:
        """As `note_check`: the class `base` must still have the same type of thing under `key`, or nothing."""
        if name := self._owner_name(owner):
            space = self._class_dicts.setdefault(id(base), vars(base))
            mapping, word, kind = map(self.recording.constant, (space, key, type(space.get(key))))
            if key in space:
                self._guard_path(name, Test.HAS_TYPE, ir.Item(mapping, word), kind)
            else:
                self._guard_path(name, Test.IS_NOT_IN, word, mapping)

    def _guard_path(self, name: Name, test: Test, *operands: ir.Expression) -> None:
        if (guard := ir.Guard(test, operands)) not in name.path:
            self._add_to_prologue(guard)
            name.path += (guard,)

    def is_first_visit(self, function: types.FunctionType) -> bool:
        """Functions that the call makes from one code object share their globals, so one visit serves them all."""
        key = function if self.name_of(function) else function.__code__
        is_first = id(key) not in self._visited
        self._visited.add(id(key))
        return is_first

    def escaping_value(self, thing: Any) -> ir.Value | None:
        """The value for an object that leaves the call. A view gets a variable, so that it is only one object."""
        if published := self._published.get(id(thing)):
            return published[1]
        if type(thing) not in ARRAY_TYPES:
            name = self.name_of(thing)
            return name.value if name else next(iter(self._equal_sources.get(id(thing), ())), None)
        if type((name := self._array_name(thing, is_read=False)).value) is not ir.View:
            return name.value
        return self.assign(thing, name.value, name.space)

    def assign(self, thing: object, expression: ir.Expression, space: int = 0) -> ir.Value:
        """Give a variable to an object that the body builds."""
        self._add_to_body(read := ir.Read(Variable("built"), expression))
        return self._name(thing, read.target, space).value

    def publish(self, items: list[Any], expression: ir.Expression) -> Variable:
        self._add_to_body(read := ir.Read(Variable("list"), expression))
        self._published[id(items)] = items, read.target
        return read.target

    def is_published(self, thing: object) -> bool:
        return id(thing) in self._published

    # Attributes and items

    def _place(self, owner: ir.Value, key: Any, is_attribute: bool) -> Attribute | ir.Item:
        return Attribute(owner, key) if is_attribute else ir.Item(owner, self.recording.constant(key))

    def _holder(self, name: Name, is_attribute: bool) -> ir.Expression:
        """Where an object keeps its attributes or items. Two objects may share a `__dict__`, or one be another's."""
        return Attribute(name.value, "__dict__") if is_attribute and type(name.held).__dictoffset__ else name.value

    def _guard_no_alias(self, holder: ir.Expression, others: Iterable[ir.Expression]) -> None:
        for other in others:
            self._guard(Test.IS_NOT, holder, other)

    def _is_first_access(self, name: Name, key: Any, is_attribute: bool) -> bool:
        """Whether the call has neither read this place nor stored in it. From now on, it has."""
        if (place := (id(name.held), is_attribute, key)) in self._seen:
            return False
        self._seen.add(place)
        if type(name.held) is not tuple:
            holder = self._holder(name, is_attribute)
            self._guard_no_alias(holder, self._aliases.note_read(holder, key))
        return True

    def _guard_store(self, name: Name, key: Any, is_attribute: bool) -> None:
        self._is_first_access(name, key, is_attribute)  # The call may read the value back.
        owner, holder = name.held, self._holder(name, is_attribute)
        self._guard_no_alias(holder, self._aliases.note_store(holder, key))
        if type(owner) is dict and id(owner) in self._opened and key not in owner:
            raise Unreplayable("it adds to a dict that it has gone through")
        if type(owner) is not list:
            self._guard_no_alias(holder, self._aliases.note_store(holder, ALL_KEYS))

    @aborts
    def note_read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        self._read(owner, key, value, is_attribute)

    @aborts
    def note_followed_read(self, owner: object, key: Any, value: int, is_attribute: bool) -> None:
        """As `note_read`, for a small integer whose every use the trace will follow. `twin_at` returns its twin."""
        if (place := (id(owner), is_attribute, key)) not in self._seen and self._owner_name(owner):
            self._read(owner, key, twin := guards.twin_of(value), is_attribute)
            self._twins[place] = twin
        elif place not in self._twins:
            self._read(owner, key, value, is_attribute)

    def twin_at(self, owner: object, key: Any, is_attribute: bool) -> int | None:
        return self._twins.get((id(owner), is_attribute, key))

    def _read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        if self._twins:
            self._pin(self.twin_at(owner, key, is_attribute))
        if id(owner) in self._shapes and key == 0:
            self._open(owner)
        if name := self._owner_name(owner):
            if self._is_first_access(name, key, is_attribute):
                label = key if type(key) is str else "item"
                self._source(self._place(name.value, key, is_attribute), value, name.path, label)
        elif is_attribute:
            raise Unreplayable(f"it reads the attribute {key!r} of an object that it has made")

    @aborts
    def note_absence(self, owner: object, key: Any, is_attribute: bool) -> None:
        if (name := self._owner_name(owner)) and self._is_first_access(name, key, is_attribute):
            if is_attribute:
                self._guard(Test.IS_FALSE, self._apply(hasattr, name.value, self.recording.constant(key)))
            else:
                self._guard(Test.IS_NOT_IN, self.recording.constant(key), name.value)

    # Containers

    @aborts
    def note_size(self, container: Collection[Any]) -> None:
        """Guard the length of a list, tuple, dict or set, and none of its items."""
        if (name := self.name_of(container)) and id(container) not in self._opened:
            self._before_reading_all(name)
            self._guard(Test.HAS_LENGTH, name.value, self.recording.constant(len(container)))

    @aborts
    def note_membership(self, container: Collection[Any], item: Any) -> None:
        """Guard whether a set or dict has `item`, which holds only values, and nothing else about it."""
        self._pin(item)
        if not (name := self.name_of(container)):
            return
        try:
            test = Test.IS_IN if item in container else Test.IS_NOT_IN
        except TypeError:  # The item cannot be hashed, whatever the container holds.
            return
        if type(container) is dict:
            if (id(container), False, item) in self._seen:  # Guarded already, or stored by the call.
                return
            self._guard_no_alias(name.value, self._aliases.note_read(name.value, item))
        self._guard(test, self.recording.constant(frozenset(item) if type(item) is set else item), name.value)

    @aborts
    def open(self, container: Any) -> None:
        """Guard a container's length and each of its items."""
        self._open(container)

    def _open(self, container: Any) -> None:
        kind = type(container)
        if id(container) in self._shapes:
            self.recording.seen_lengths.update(container[:1])
        if kind is slice or not (name := self.name_of(container)) or id(container) in self._opened:
            return
        if len(container) > inert.LARGEST_CONTAINER:
            raise Unreplayable("it reads too many objects")
        self._before_reading_all(name)
        self._opened[id(container)] = keys = tuple(container) if kind is dict else ()
        if kind is dict and inert.is_value(keys):
            self._guard_keys(name.value, keys)
        elif kind is list or issubclass(kind, tuple) or not container:
            self._guard(Test.HAS_LENGTH, name.value, self.recording.constant(len(container)))
        else:
            raise Unreplayable(f"it goes through a {kind.__name__}")
        for key, item in container.items() if kind is dict else enumerate(container):
            self._read(container, key, item, False)

    def _before_reading_all(self, name: Name) -> None:
        """A container's length is guarded at entry, so no store of the call's may have changed it."""
        kind = type(name.held)
        if kind is dict or kind is list:
            if self._aliases.is_stored_in(name.value, key := ALL_KEYS if kind is dict else LENGTH):
                raise Unreplayable(f"it goes through a {kind.__name__} after storing in it")
            self._guard_no_alias(name.value, self._aliases.note_read(name.value, key))
        elif not issubclass(kind, list | tuple | set | frozenset):  # A view of a dict that may be stored in.
            raise Unreplayable(f"it goes through a {kind.__name__}")

    def _guard_keys(self, mapping: ir.Value, keys: tuple[Any, ...]) -> None:
        if keys:
            self.note_literal(keys)
            self._guard(Test.IS_TRUE, self._apply(guards.has_keys, mapping, self.recording.constant(keys)))
        else:
            self._guard(Test.IS_FALSE, mapping)

    # Identity

    @aborts
    def note_identity(self, thing: object) -> None:
        """A replay has to find this very object."""
        if name := self.name_of(thing):
            self._guard(Test.IS, name.value, self.recording.constant(thing))

    @aborts
    def note_identity_test(self, left: Any, right: Any) -> None:
        """`left is right` has to come out the same at a replay."""
        if (kind := type(left)) is not type(right):
            return
        if (guards.is_guarded_by_equality(left) or issubclass(kind, np.dtype)) and left == right:
            self._guard_same_copy(left)
            self._guard_same_copy(right)
        first, second = self.name_of(left), self.name_of(right)
        known = [name.value for name in (first, second) if name and name.value.is_known_at_entry]
        if first is second:
            if known and id(left) in self._literals:
                self._guard(Test.IS, known[0], self.recording.constant(left))
        elif len(known) == 2:
            self._guard(Test.IS_NOT, *known)
        elif known and not (first and second) and kind not in ARRAY_TYPES:
            # The other may be a literal, or a sentinel of NumPy's.
            self._guard(Test.IS_NOT, known[0], self.recording.constant(right if first else left))
        if kind in NUMBERS:
            self._pin((left, right))

    def _guard_same_copy(self, thing: Any) -> None:
        """Wherever the call found `thing` and an equal object would pass the guards, require `thing` itself."""
        constant = self.recording.constant
        for variable in self._equal_sources.get(id(thing), ()):
            self._guard(Test.IS, variable, constant(thing))
        for key, keys in self._opened.items():
            if any(each is thing for each in keys):
                mapping = self._names[key].value
                self._guard(Test.IS_TRUE, self._apply(guards.has_identical_keys, mapping, constant(keys)))
        for source in self.recording.arrays if isinstance(thing, np.dtype) else ():
            if source.dtype == thing:
                self._guard(Test.IS, Attribute(source.variable, "dtype"), constant(source.dtype))

    # Numbers

    @aborts
    def varies(self, things: Iterable[Any]) -> bool:
        """Whether there is a number among them that may be another one at a replay."""
        return any(not name.is_pinned for _, name in self._numbers(things))

    def _numbers(self, things: Iterable[Any]) -> Iterator[tuple[Any, Name]]:
        """The named numbers among `things`, at any depth."""
        for thing in things:
            if (kind := type(thing)) in NUMBERS:
                if name := self.name_of(thing):
                    yield thing, name
            elif kind is slice or kind in inert.CONTAINERS:
                self._open(thing)
                yield from self._numbers(inert.parts_of(thing))

    @aborts
    def pin(self, thing: object) -> None:
        """Guard the value of each number in `thing`."""
        self._pin(thing)

    def _pin(self, thing: object) -> None:
        for number, name in self._numbers((thing,)):
            if name.is_pinned:
                continue
            name.is_pinned = True
            if name.path and number != number:  # Containers find and compare a NaN by its identity.
                self._guard(Test.IS, name.value, self.recording.constant(number))
            else:
                self._guard_value(name.value, number)

    @aborts
    def note_literal(self, thing: Any) -> None:
        """A value that will be the same at a replay."""
        if can_vary(thing):
            self._literals[id(thing)] = thing
            self._pin(thing)
        elif type(thing) in (tuple, frozenset):
            for each in thing:
                self.note_literal(each)
