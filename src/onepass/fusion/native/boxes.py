"""Turns items into real objects: their words are stored, and `support` follows a table of forms to box them."""

from __future__ import annotations

import ctypes
import functools
import itertools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, I64, POINTER, U8, Value
from onepass.fusion.bytecode.exits import UNBOUND, Exit, Way
from onepass.fusion.native.body import Body, Unsupported, known
from onepass.fusion.native.frames import Checkpoint, Frame, Position
from onepass.fusion.native.handover import RestOfIndices
from onepass.fusion.native.items import (
    NULL,
    Array,
    Character,
    Constant,
    Counter,
    Cursor,
    Enumerate,
    Indices,
    Item,
    Method,
    Object,
    Range,
    Scalar,
    Slice,
    Tuple,
    Zip,
    described,
    kind_of,
    leaves,
    new_tuple,
    python_number,
)
from onepass.fusion.native.support import MOST_ROOTS, Form, Making, Run, support
from onepass.runtime import abi

_SCRATCH_WORDS = 2048
"""The first words are for whatever is being boxed. Spilled variables lie after them."""


class Made(NamedTuple):
    """The result of calling a compiled function, which runs no bytecode and so handles no signal."""

    function: Callable[..., Any]
    arguments: Sequence[Item]


class _Advanced(NamedTuple):
    iterator: Item
    state: Item


class _Spilled(NamedTuple):
    tag: int


class _Form(NamedTuple):
    making: Making
    thing: Any = None
    offset: int = 0
    count: int = 0  # type: ignore[assignment]
    parts: Sequence[_Form] = ()


_DIRECT = (Constant, Scalar, Array, Object, _Spilled)


def _recipe(item: Item) -> Item:
    """An item that is built of others, as the calls that make it. None if it cannot be made."""
    match item:
        case Slice():
            return Made(slice, item)
        case Character(code_point):
            return Made(chr, [python_number(code_point)])
        case Range():
            return Made(range, [*map(python_number, item)])
        case Method(str() as name, owner):
            return Made(getattr, (owner, Constant(name)))
        case Method(function, owner):
            return Made(types.MethodType, (function, owner))
        case Counter(rest):
            return Made(iter, [rest])
        case Cursor(sequence, index, is_reversed):
            return _Advanced(Made(reversed if is_reversed else iter, [sequence]), python_number(index))
        case Enumerate(inner, count):
            return Made(enumerate, (inner, python_number(count)))
        case Zip(inners, is_strict):
            return Made(functools.partial(zip, strict=is_strict), inners)
        case Indices(shape, following):
            return Made(RestOfIndices, [Made(tuple, [new_tuple(shape[0].code, map(_listed, (shape, following)))])])  # type: ignore[arg-type]
    return None


def _listed(numbers: Sequence[Value]) -> Tuple:
    code: Any = numbers[0].code
    return new_tuple(code, map(python_number, numbers))


def can_box(item: Item) -> bool:
    if type(item) in _DIRECT:
        return type(item) is not Array or known(item.owner) is None
    parts = item.parts if type(item) is Tuple else item.arguments if type(item) is Made else item
    if type(item) in (Tuple, Made, _Advanced):
        return all(map(can_box, parts))
    return (recipe := _recipe(item)) is not None and can_box(recipe)


def returning(item: Item) -> Item:
    """A callable that returns the item, for an exit that is `Way.CALLING`."""
    return Made(functools.partial, (Constant(next), Made(itertools.repeat, [item])))


class Boxes:
    def __init__(self, code: Body, resume: Callable[..., Any]) -> None:
        """`resume(function, exit)` runs the rest of a helper."""
        self._code, self._resume, self._run = code, resume, Memory(code.arguments[0], Run)
        with code.prologue():
            self.words = code.reserve(POINTER)
        self.size, self.roots = _SCRATCH_WORDS, 0
        self._forms: list[Form] = [Form()]
        self._next = 0
        self._tags: dict[tuple[Position, str], int] = {}
        self._spills: dict[Hashable, tuple[int, int, int]] = {}
        """For a variable and a kind: the number of its form, its first word, and its first root."""

    def table(self) -> ctypes.Array[Form]:
        return (Form * len(self._forms))(*self._forms)

    def box(self, item: Item, is_lasting: bool = True) -> Value:
        """A new reference, or null if memory is out."""
        if not can_box(item):
            raise Unsupported(f"{described(item)} would have to become an object")
        return self.call_box(self._code.integer(self.store(item)), is_lasting)

    def call_box(self, form: Value, is_lasting: bool = True) -> Value:
        self._run.is_lasting = int(is_lasting)
        return self._code.call(
            self._code.pointer_to(support().address("box")), POINTER, self._run.pointer, form, self.words
        )

    def store(self, item: Item) -> int:
        """Store its words in the scratch area. Returns the number of its form."""
        self._next = 0
        form = self._write(item)
        if self._next > _SCRATCH_WORDS:
            raise Unsupported("it has too many variables")
        return self._number([form])

    # Dead variables

    def _tag(self, frame: Frame, name: str) -> int:
        if (key := (frame.scope.call, name)) not in self._tags:
            self._tags[key], self.size = self.size, self.size + 1
        return self._tags[key]

    def forget_spills(self, frame: Frame) -> None:
        for name in frame.scope.region.outputs:
            self.words.at(8 * self._tag(frame, name)).store(self._code.integer(0))

    def spill(self, frame: Frame, name: str, item: Item) -> None:
        """Put a variable aside that native code will not read again, though Python may after an exit."""
        tag, arrays = self._tag(frame, name), [*leaves(item, Array)]
        key = tag, kind_of(item), *[known(each.serial) == 0 for each in arrays]
        number, self._next, root = self._spills.get(key) or (0, self.size, self.roots)
        start, form = self._next, self._write(item)
        if not number:
            self._spills[key] = (number := self._number([form])), start, root
            self.size, self.roots = self._next, root + len(arrays)
        if self.roots > MOST_ROOTS:
            raise Unsupported("it has too many variables")
        self.words.at(8 * tag).store(self._code.integer(number))
        for place, array in enumerate(arrays, root):
            if not self._code.is_invariant(array.owner):
                self._run.roots[place] = array.owner

    # Exits

    def exit_of(self, checkpoint: Checkpoint, keeps_dead: Callable[[Frame], bool]) -> Item:
        """The tuple that the outermost frame is given. Each helper is a callable on top of its caller's stack."""
        inner: Item = None
        for frame in reversed(checkpoint.frames):
            exit, stack = checkpoint.exit, frame.stack
            if inner is not None:
                exit, stack = Exit(frame.place, Way.CALLING), (*stack, inner)
            variables = [
                frame.variables[name] if name in frame.variables else self._dead(frame, name, keeps_dead(frame))
                for name in frame.scope.region.outputs
            ]
            slots = new_tuple(self._code, [Constant(None) if each is NULL else each for each in reversed(stack)])
            state = new_tuple(self._code, (Constant(exit.number), slots, *variables))
            inner = Made(functools.partial, (Constant(self._resume), frame.function, state))
        return state

    def _dead(self, frame: Frame, name: str, is_kept: bool) -> Item:
        return _Spilled(self._tag(frame, name)) if is_kept else Constant(UNBOUND)

    # Forms

    def _put(self, *values: Value) -> int:
        start = self._next
        for value in values:
            self.words.at(8 * self._next).store(value.to(I64) if value.type == BIT else value)
            self._next += 1
        return start

    def _write(self, item: Item) -> _Form:
        code = self._code
        match item:
            case Constant():
                return _Form(Making.CONSTANT, [item.thing])
            case Object():
                return _Form(Making.OBJECT, None, self._put(item.pointer))
            case Array() if known(item.serial) == 0:
                return _Form(Making.OBJECT, None, self._put(item.owner))
            case Array():
                flags = code.integer(abi.WRITEABLE * item.is_writeable)
                start = self._put(item.owner, item.serial, item.data, flags, *item.shape, *item.strides)
                return _Form(Making.VIEW, None, start, item.ndim)
            case Scalar(dtype, value, is_python, imaginary):
                start = self._put(is_python, value.to(U8) if value.type == BIT else value)
                if imaginary is not None:
                    self.words.at(8 * start + 8 + value.type.size).store(imaginary)
                    self._next += 1
                return _Form(Making.SCALAR, [dtype], start)
            case _Spilled(tag):
                return _Form(Making.SPILLED, None, tag)
            case Tuple(cls, pointer, parts):
                maker = None if cls is tuple else [functools.partial(tuple.__new__, cls)]
                return _Form(Making.TUPLE, maker, self._put(pointer), len(parts), [*map(self._write, parts)])
            case Made(function, arguments):
                return _Form(Making.CALL, [function], 0, len(arguments), [*map(self._write, arguments)])
            case _Advanced():
                return _Form(Making.ADVANCE, None, 0, 2, [*map(self._write, item)])
        return self._write(_recipe(item))

    def _number(self, forms: Sequence[_Form]) -> int:
        """Add forms to the table, one after another. A `thing` is in a list, so that it can be None."""
        start = len(self._forms)
        self._forms += [Form()] * len(forms)
        for number, form in enumerate(forms, start):
            self._code.referents.append(form.thing)
            thing = form.thing and id(form.thing[0])
            self._forms[number] = Form(thing, form.making, form.offset, form.count, self._number(form.parts))
        return start
