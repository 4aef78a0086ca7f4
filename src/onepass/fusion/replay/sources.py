"""Notes what a traced call reads, in the words of the Python function that will replay it.

Every object that comes from outside the call is a *source*: it gets a name, a line that reads it again, and a guard
on it. Arrays and floats vary freely within their guards. Using a float in any way that is not recorded *pins* it,
which makes its value a guard. An object without a name was made by the call, from things that are guarded.
"""

from __future__ import annotations

import functools
import keyword
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onepass.fusion import inert
from onepass.fusion.batches import errors
from onepass.fusion.batches.headers import ARRAY_TYPES, Array, address_of, layout_of, owner_of
from onepass.fusion.batches.sites import Site
from onepass.fusion.inert import INTEGERS, NUMBERS, VALUES
from onepass.fusion.replay.recording import (
    BatchEnd,
    DeferredPython,
    EagerPython,
    Name,
    RecordedOp,
    Recording,
    SourceArray,
)
from onepass.ir.problem import Shape

_MOST_ENTRIES, _MOST_GUARDS = 1 << 17, 1 << 14
_FIXED = (types.ModuleType, types.CodeType, types.WrapperDescriptorType, type, inert.DISPATCHER)
"""Guarded by identity."""


class _Holder(NamedTuple):
    name: Name
    is_attribute: bool


_ANY_KEY = object()


class Unreplayable(Exception):
    pass


def can_vary(thing: object) -> bool:
    """Whether a replay may take this number afresh. Not a bool or a small integer: those are shared objects."""
    kind = type(thing)
    return kind in NUMBERS and kind is not np.bool and not (kind is int and -1024 <= thing <= 1024)  # type: ignore[operator]


def aborts(method: Callable[..., Any]) -> Any:
    """A recording that cannot go on is dropped, and the call goes on without it."""

    def guarded(self: Sources, *arguments: Any) -> Any:
        try:
            return method(self, *arguments) if self.is_active else False
        except Unreplayable as reason:
            self.abort(str(reason), None)
            return False

    return guarded


@dataclass(eq=False)
class Sources:
    """The half of the recorder that knows objects: their names, and the guards on them."""

    on_abort: Callable[[], object] | None = None
    recording: Recording = field(default_factory=lambda: Recording(errors.current()))
    constants: dict[int, Array] = field(default_factory=dict)
    classes: dict[int, type] = field(default_factory=dict)
    """By `id`, the classes of which the call has made instances."""
    is_active: bool = True
    _names: dict[int, Name] = field(default_factory=dict)
    _literals: dict[int, object] = field(default_factory=dict)
    """The constants of the traced code. A source that is the same object looks just like one, so it is pinned."""
    _seen: set[tuple[int, bool, Any]] = field(default_factory=set)
    """The places that have been read: an object's identity, whether by attribute, and the key."""
    _opened: set[int] = field(default_factory=set)
    """By `id`, the containers whose length and items are all guarded."""
    _visited: set[int] = field(default_factory=set)
    """By `id`, the functions whose globals, cells and defaults are all guarded."""
    _reads: dict[Any, list[_Holder]] = field(default_factory=dict)
    _stores: dict[Any, list[_Holder]] = field(default_factory=dict)
    """By key or attribute, the objects that it was read from or stored in. `_ANY_KEY` is for whole dicts."""
    _sources_by_owner: dict[int, list[SourceArray]] = field(default_factory=dict)
    _shapes: dict[int, Shape] = field(default_factory=dict)
    """The tuples that `shape` has given, by identity. The code has not seen a length until it takes it out of one."""
    _has_effects: bool = False
    unfollowed: str = "an array comes from where the trace cannot follow"
    """Why the call cannot be replayed if it uses an array that has no name."""

    def abort(self, reason: str, site: Site | None) -> None:
        if self.is_active:
            self.is_active, self.recording.obstacle = False, f"{reason} ({site})" if site else reason
            self.recording.entries.clear()
            if self.on_abort:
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
            self.recording.is_speculative = True
            self._log(EagerPython(f"if not ({condition}): return MISS", tuple([name.root for name in uses])))

    def _log(self, entry: EagerPython | RecordedOp | DeferredPython | BatchEnd) -> None:
        self.recording.entries.append(entry)
        if len(self.recording.entries) > _MOST_ENTRIES:
            raise Unreplayable("it has too many steps")

    @aborts
    def note_given(self, function: object, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if type(function) is types.FunctionType:
            self._name(function, Name(self.recording.constant(function), is_early=True))
        else:
            self._source(self.recording.constant(function), function, ())
        for text, container in (("arguments", arguments), ("keywords", keywords)):
            self._name(container, Name(text, is_early=True))
            self._open(container)

    @aborts
    def note_builtin(self, builtins: dict[str, Any], name: str) -> None:
        if not self.name_of(builtins):
            self._name(builtins, Name(self.recording.constant(builtins), is_early=True))
        self._read(builtins, name, builtins[name], False)

    @aborts
    def note_condition(self, test: Callable[[Any], bool], argument: object) -> None:
        self._guard(f"{self.recording.constant(test)}({self.recording.constant(argument)})")

    @aborts
    def note_check(self, test: Callable[[Any, Any], bool], owner: object, key: object) -> None:
        """What is read from `owner` from now on is safe to read only if `test(owner, key)` holds."""
        if name := self._owner_name(owner):
            constant = self.recording.constant
            self._guard_path(name, f"{constant(test)}({name.text}, {constant(key)})")

    @aborts
    def note_class_entry(self, owner: object, space: Mapping[str, Any], key: str) -> None:
        """As `note_check`: the class dict `space` must still have the same type of thing under `key`, or nothing."""
        if name := self._owner_name(owner):
            mapping, word, kind = map(self.recording.constant, (space, key, type(space.get(key))))
            self._guard_path(
                name, f"type({mapping}.get({word})) is {kind}" if key in space else f"{word} not in {mapping}"
            )

    def _guard_path(self, name: Name, condition: str) -> None:
        if (line := f"if not {condition}: return MISS") not in name.path:
            self.recording.guards[line], name.path = None, (*name.path, line)

    @aborts
    def note_identity(self, thing: object) -> None:
        """A replay has to find this very object."""
        if name := self.name_of(thing):
            self._guard(f"{name.text} is {self.recording.constant(thing)}")

    @aborts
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
        """Functions that the call makes from one code object share their globals, so one visit serves them all."""
        key = function if self.name_of(function) else function.__code__
        is_first = id(key) not in self._visited
        self._visited.add(id(key))
        return is_first

    def _source(self, text: str, value: Any, path: tuple[str, ...]) -> None:
        """`path` has the lines that lead safely to the object which `text` reads from."""
        recording, kind, constant = self.recording, type(value), self.recording.constant
        if len(recording.guards) > _MOST_GUARDS:
            raise Unreplayable("it reads too many objects")
        if known := self.name_of(value):
            if not known.is_early:
                raise Unreplayable("it finds one of its own results by another route")
            return self._guard(f"{text} is {known.text}")
        if kind in VALUES and not can_vary(value):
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
                source := SourceArray(name, layout_of(value), address_of(value), value.flags.num, kind is np.memmap)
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
        """Add a read or a store to `ours`, and guard that its object is none of those in `theirs` under that key."""
        if holder in (holders := ours.setdefault(key, [])):
            return
        holders.append(holder)
        for other in theirs.get(key, ()):
            if other.is_attribute != holder.is_attribute:
                mapping, owner = sorted((holder, other), key=lambda each: each.is_attribute)
                self._guard(f"{mapping.name.text} is not getattr({owner.name.text}, '__dict__', None)")
            elif other.name is not holder.name and type(other.name.held) is type(holder.name.held):
                self._guard(f"{holder.name.text} is not {other.name.text}")

    def _guard_store(self, owner: Any, name: Name, key: Any, is_attribute: bool) -> None:
        self._is_new_read(owner, name, key, is_attribute)  # The call may read the value back.
        self._meet(holder := _Holder(name, is_attribute), key, self._stores, self._reads)
        if type(owner) is dict:
            if id(owner) in self._opened and key not in owner:
                raise Unreplayable("it adds to a dict that it has gone through")
            self._meet(holder, _ANY_KEY, self._stores, self._reads)

    @aborts
    def note_read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        self._read(owner, key, value, is_attribute)

    def _read(self, owner: object, key: Any, value: object, is_attribute: bool) -> None:
        if id(owner) in self._shapes and key == 0:
            self._open(owner)
        if name := self._owner_name(owner):
            if self._is_new_read(owner, name, key, is_attribute):
                self._source(self._spelled(name, key, is_attribute), value, name.path)
        elif is_attribute:
            raise Unreplayable(f"it reads the attribute {key!r} of an object that it has made")

    @aborts
    def note_absence(self, owner: object, key: Any, is_attribute: bool) -> None:
        if (name := self._owner_name(owner)) and self._is_new_read(owner, name, key, is_attribute):
            constant = self.recording.constant(key)
            self._guard(f"not hasattr({name.text}, {constant})" if is_attribute else f"{constant} not in {name.text}")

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
        self._opened.add(id(container))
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

    @aborts
    def note_size(self, sequence: Sequence[Any]) -> None:
        """Guard how many items a list or a tuple has."""
        if name := self.name_of(sequence):
            self._guard(f"len({name.text}) == {len(sequence)}")

    @aborts
    def note_identity_test(self, left: object, right: object) -> None:
        first, second = self.name_of(left), self.name_of(right)
        if first and second and first is not second and first.is_early and second.is_early:
            self._guard(f"{first.text} is not {second.text}")
        elif bool(first) != bool(second) and type(left) is type(right) and type(left) not in ARRAY_TYPES:
            name, other = (first, right) if first else (second, left)
            if name and name.is_early:  # Such as `x is np.nan`, or a sentinel of NumPy's.
                self._guard(f"{name.text} is not {self.recording.constant(other)}")
        if can_vary(left) and (first or second):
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

    @aborts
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

    @aborts
    def note_literal(self, thing: object) -> None:
        """A value that will be the same at a replay."""
        if can_vary(thing):
            self._literals[id(thing)] = thing
            self._pin(thing)
        elif type(thing) in (tuple, frozenset):
            for each in thing:  # type: ignore[attr-defined]
                self.note_literal(each)

    # Arrays

    def _followed(self, array: Array) -> Name:
        if not (name := self.name_of(array)):
            raise Unreplayable(self.unfollowed)
        return name

    @aborts
    def note_lengths(self, arrays: Iterable[Array]) -> None:
        """What happens next may depend on how long these are."""
        self._see_lengths(arrays)

    def _see_lengths(self, arrays: Iterable[Array]) -> None:
        for array in arrays:
            self._followed(array)
            self.recording.seen_lengths.update(array.shape[:1])

    @aborts
    def note_shape(self, array: Array, shape: Shape) -> None:
        self._followed(array)
        self._shapes[id(shape)] = shape

    def are_one(self, first: Array, second: Array) -> bool:
        """For equal views: whether they are of one array. Two sources that coincide now may not at a replay."""
        one, other = self.name_of(first), self.name_of(second)
        return bool(one and other and one.root is other.root)

    @aborts
    def note_use(self, array: Array) -> None:
        self._array_name(array)

    def _array_name(self, array: Array) -> Name:
        """The name of an array that is about to be used. A constant then becomes a variable like any other."""
        if (name := self._followed(array)).root.is_constant:
            name.root.is_constant = False
            copy = self.recording.constant(self.constants.pop(id(owner_of(array))).copy("K"))
            self._log(EagerPython(f"{name.root.text} = {copy}.copy('K')", (name.root,), is_independent=True))
        return name

    def lasting_name(self, array: Array) -> Name:
        """The name of an array that leaves the call. A view gets a variable, so that it is one object."""
        if not (view := self._array_name(array)).viewed:
            return view
        name = self._name(array, Name(self.recording.variable(), space=view.space))
        self._log(DeferredPython(f"{name.text} = {view.text}", (name, view.root), defines=name))
        return name

    def note_write(self, array: Array) -> None:
        for source in self._sources_by_owner.get(id(owner_of(array)), ()):
            source.is_written = self._has_effects = True

    def close(self) -> None:
        """Let go of all that the call has touched."""
        for name in self._names.values():
            name.held = None
        self.is_active, self.on_abort = False, None
        self._names.clear()
        self.classes.clear()
