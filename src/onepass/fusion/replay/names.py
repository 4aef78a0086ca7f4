"""Maps the objects of a traced call to values of the IR.

An object that a replay can get at has a *name*. One without a name was made by the call, from things that are guarded.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onepass.arrays import errors
from onepass.arrays.headers import ARRAY_TYPES, Array, address_of, layout_of, owner_of
from onepass.arrays.sites import Site
from onepass.fusion.replay import guards, ir
from onepass.fusion.replay.ir import Apply, Attribute, Test, Variable
from onepass.fusion.replay.recording import Recording, SourceArray, Unreplayable
from onepass.ir.problem import Shape

_LONGEST_BODY, _LONGEST_PROLOGUE = 1 << 17, 1 << 14
_BRANCHES = "it branches on an array's values or on a random draw"
_NEEDS_A_VALUE = "an index, a size or a choice depends on an array's values or on a random draw"


@dataclass(eq=False, slots=True)
class Name:
    """What the recorder knows of an object that a replay can get at."""

    value: ir.Value
    held: Any
    """The object, so that its `id` is not reused. For an array it is a weak reference."""
    is_array: bool
    space: int = 0
    """Added to an array's address to make it unique: a new array may get the address of one that has died."""
    path: tuple[ir.Check, ...] = ()
    """For a source, the part of the prologue that reads it and makes it safe to read from."""
    is_pinned: bool = False

    @property
    def is_known_at_entry(self) -> bool:
        return self.value.is_known_at_entry


def aborts(method: Callable[..., Any]) -> Any:
    """Makes `Unreplayable` abort the recording. The call goes on, and such methods then do nothing and return False."""

    def guarded(self: Names, *arguments: Any) -> Any:
        try:
            return method(self, *arguments) if self.is_active else False
        except Unreplayable as reason:
            self.abort(str(reason), None)
            return False

    return guarded


@dataclass(eq=False)
class Names:
    """The part of the recorder that keeps the names, and adds instructions to the recording."""

    on_abort: Callable[[], object] | None = None
    recording: Recording = field(default_factory=lambda: Recording(errors.current()))
    constants: dict[int, Array] = field(default_factory=dict)
    """Small arrays that the call made from constants alone, by the `id` of their owners. The trace fills it."""
    classes: dict[int, type] = field(default_factory=dict)
    """By `id`, the classes of which the call has made instances."""
    varies_views: bool = False
    """Whether a view's offset may differ at a replay. That takes more guards, so a first recording does without."""
    varies_lengths: bool = False
    """Whether a length that the code reads is followed as a number, for the sake of a replay at any length."""
    is_active: bool = True
    unfollowed: str = "an array comes from where the trace cannot follow"
    """Why the call cannot be replayed if it uses an array that has no name."""
    _names: dict[int, Name] = field(default_factory=dict)
    _arrays_by_owner: dict[int, list[SourceArray]] = field(default_factory=dict)
    _unassigned: set[ir.Value] = field(default_factory=set)
    """The variables of arrays in `constants`. A replay makes such an array only if something uses it."""
    _shapes: dict[int, Shape] = field(default_factory=dict)
    """The tuples that `shape` has returned, by `id`. The code has not seen a length until it takes it out of one."""
    _lengths: dict[int, Variable] = field(default_factory=dict)
    _has_effects: bool = False

    def abort(self, reason: str, site: Site | None) -> None:
        if self.is_active:
            self.is_active, self.recording.obstacle = False, f"{reason} ({site})" if site else reason
            self.recording.body.clear()
            if self.on_abort:
                self.on_abort()
            self.close()

    def close(self) -> None:
        """Let go of all that the call has touched."""
        self.is_active, self.on_abort = False, None
        self._names.clear()
        self.classes.clear()

    # Names, instructions and guards

    def name_of(self, thing: object) -> Name | None:
        if name := self._names.get(id(thing)):
            return name if name.held is thing or (name.is_array and name.held() is thing) else None
        return None

    def has_made(self, thing: object) -> bool:
        """Whether it is an instance that the call has made, which no code outside the traced frames has seen."""
        return id(type(thing)) in self.classes and not self.name_of(thing)

    def _name(self, thing: object, value: ir.Value, space: int = 0) -> Name:
        is_array = type(thing) in ARRAY_TYPES
        name = self._names[id(thing)] = Name(value, weakref.ref(thing) if is_array else thing, is_array, space)
        return name

    def _owner_name(self, thing: object) -> Name | None:
        """The name of an object that is read from. Classes and modules are never the call's own, so they get one."""
        name = self.name_of(thing)
        return self._name(thing, self.recording.constant(thing)) if not name and guards.is_static(thing) else name

    def _add_to_prologue(self, check: ir.Check) -> None:
        self.recording.prologue[check] = None
        if len(self.recording.prologue) > _LONGEST_PROLOGUE:
            raise Unreplayable("it reads too many objects")

    def _add_to_body(self, step: ir.Recorded) -> None:
        self.recording.body.append(step)
        if len(self.recording.body) > _LONGEST_BODY:
            raise Unreplayable("it has too many steps")

    def _guard(self, test: Test, *operands: ir.Expression, at_entry: bool = True) -> None:
        """A guard that cannot come at entry has to come before any effect, since a miss undoes nothing."""
        if at_entry:
            self._add_to_prologue(ir.Guard(test, operands))
        elif self._has_effects:
            raise Unreplayable(_BRANCHES if test is Test.IS else _NEEDS_A_VALUE)
        else:
            self.recording.is_speculative = True
            self._add_to_body(ir.Guard(test, operands))

    def _guard_value(self, value: ir.Value, thing: object) -> None:
        """Its type is guarded already."""
        expected, at_entry = self.recording.constant(thing), value.is_known_at_entry
        if guards.equality_suffices(thing):
            self._guard(Test.EQUALS, value, expected, at_entry=at_entry)
        else:
            self._guard(Test.IS_TRUE, self._apply(guards.is_same, value, expected), at_entry=at_entry)

    def _apply(self, function: Callable[..., Any], *arguments: ir.Expression) -> Apply:
        return Apply(self.recording.constant(function), arguments)

    # Arrays

    def _add_array(self, array: Array, variable: Variable, path: tuple[ir.Check, ...]) -> None:
        header = layout_of(array), array.dtype, address_of(array), array.flags.num
        source = SourceArray(variable, path, *header, is_mapped=type(array) is np.memmap)
        self.recording.arrays.append(source)
        self._arrays_by_owner.setdefault(id(owner_of(array)), []).append(source)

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
        if not (shape and self._names_length(shape[0])):
            self._shapes[id(shape)] = shape

    @aborts
    def note_length(self, array: Array, length: int) -> None:
        """`len` has returned this very object."""
        self._followed(array)
        if not self._names_length(length):
            self.recording.seen_lengths.add(length)

    def _names_length(self, length: int) -> bool:
        if is_named := self.varies_lengths and guards.can_vary(length):
            if not (variable := self._lengths.get(length)):
                variable = self._lengths[length] = Variable("length", True)
                self.recording.lengths[variable] = length
                self._add_to_prologue(ir.Read(variable, ir.Constant(length)))
            self._name(length, variable)
        return is_named

    def have_same_root(self, first: Array, second: Array) -> bool:
        """Whether two views have the same root. Two sources that coincide now may not at a replay."""
        one, other = self.name_of(first), self.name_of(second)
        return bool(one and other and one.value.root is other.value.root)

    @aborts
    def note_use(self, array: Array) -> None:
        self._array_name(array)

    def _array_name(self, array: Array, is_read: bool = True) -> Name:
        """The name of an array that is about to be used. A constant array is copied into its variable first."""
        name = self._followed(array)
        if is_read:
            self.recording.used.add(name.value.root)
        if self._unassigned and (root := name.value.root) in self._unassigned:
            assert type(root) is Variable
            self._unassigned.remove(root)
            original = ir.Constant(self.constants.pop(id(owner_of(array))).copy("K"), "constant")
            copy = Apply(Attribute(original, "copy"), (self.recording.constant("K"),))
            self._add_to_body(ir.Call(root, copy, is_independent=True))
        return name

    def note_write(self, array: Array) -> None:
        for source in self._arrays_by_owner.get(id(owner_of(array)), ()):
            source.is_written = self._has_effects = True
