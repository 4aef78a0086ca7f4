"""Turns items into real objects: their words are stored, and `support` follows a table of forms to box them."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, I64, POINTER, VOID, Value
from onepass.fusion.bytecode.exits import UNBOUND, Exit, Way
from onepass.fusion.native.body import Body, Unsupported, known
from onepass.fusion.native.frames import Checkpoint, Frame, Position
from onepass.fusion.native.handover import DICT_FIELDS, SET_FIELDS, RestOfIndices
from onepass.fusion.native.items import (
    NONE,
    NULL,
    Array,
    Character,
    Constant,
    Counter,
    Cursor,
    Entries,
    Enumerate,
    Example,
    Indices,
    Item,
    Method,
    Object,
    Range,
    Record,
    Scalar,
    Shared,
    Slice,
    Tuple,
    View,
    Zip,
    described,
    kind_of,
    new_tuple,
    owners_in,
    python_number,
)
from onepass.fusion.native.support import MOST_ROOTS, Form, Making, Run, support
from onepass.runtime import abi

Store = tuple[int, Value]
"""A word, and its offset in bytes among a run's words."""


class Made(NamedTuple):
    """The result of calling a compiled function, which runs no bytecode and so handles no signal."""

    function: Callable[..., Any]
    arguments: Sequence[Item]


class _Advanced(NamedTuple):
    iterator: Item
    state: Item
    field: Constant = Constant(0)


class _Changed(NamedTuple):
    new: Item
    old: Item


class _Form(NamedTuple):
    making: Making
    thing: Any = None
    offset: int = 0
    count: int = 0  # type: ignore[assignment]
    parts: Sequence[_Form] = ()


_DIRECT = (Constant, Scalar, Array, Object, Shared)


def _recipe(item: Item) -> Item:
    """An item that is built of others, as the calls that make it. None if it cannot be made."""
    match item:
        case Slice():
            return Made(slice, item)
        case Record(array, place):
            return Made(operator.getitem, (array, python_number(place)))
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
        case View(container, name):
            return Made(getattr(dict, name), [container]) if name else container
        case Entries(view):
            iterator: Item = Made(iter, [view])
            for field, number in zip(DICT_FIELDS if view.name else SET_FIELDS, item[1:], strict=True):
                iterator = _Advanced(iterator, python_number(number), Constant(field))
            return iterator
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


def _is_commonest(item: Item) -> bool:
    """One of Python's ints or floats, which is made without a form."""
    return type(item) is Scalar and bool(known(item.is_python)) and item.dtype.kind in "if"


def _implied(item: Any) -> Iterator[Any]:
    """What is known of the words that a form may imply, so that they need not be stored."""
    if type(item) is Scalar:
        yield known(item.is_python)
    elif type(item) in (Array, Tuple):
        yield known(item.serial if type(item) is Array else item.pointer) == 0
    for part in item if isinstance(item, tuple) and type(item) not in (Array, Scalar) else ():
        yield from _implied(part)


def returning(item: Item) -> Item:
    """A callable that returns the item, for an exit that is `Way.CALLING`."""
    return Made(functools.partial, (Constant(next), Made(itertools.repeat, (item,))))


class _Home(NamedTuple):
    """Where a variable of one kind is put, by a spill or an exit."""

    form: _Form
    number: int
    offset: int


class Boxes:
    def __init__(self, code: Body, resume: Callable[..., Any]) -> None:
        """`resume(function, exit)` runs the rest of a helper."""
        self._code, self._resume, self._run = code, resume, Memory(code.arguments[0], Run)
        with code.prologue():
            self.words = code.reserve(POINTER)
        self.size = 0
        self.roots: dict[tuple[int, int], int] = {}
        """For each array or tuple in a spilled form, its place among the run's roots."""
        self._forms: list[Form] = [Form()]
        self._next, self._stores = 0, list[Store]()
        self._tags: dict[tuple[Position, str], int] = {}
        self._homes: dict[Hashable, _Home] = {}

    def table(self) -> ctypes.Array[Form]:
        return (Form * len(self._forms))(*self._forms)

    def box(self, item: Item, is_lasting: bool = True) -> Value:
        """A new reference, or null if memory is out."""
        self._code.require_gil()
        if not can_box(item):
            raise Unsupported(f"{described(item)} would have to become an object")
        if _is_commonest(item):
            return self._number_object(item)
        is_new_tuple = type(item) is Tuple and item.cls is tuple and known(item.pointer) == 0
        if is_new_tuple and all(map(_is_commonest, item.parts)):
            return self._tuple_of_numbers(item.parts)
        form, stores = self.laid_out(item)
        self.store(stores)
        return self.call_box(self._code.integer(form), is_lasting)

    def _number_object(self, number: Scalar) -> Value:
        name = "PyFloat_FromDouble" if number.dtype.kind == "f" else "PyLong_FromLongLong"
        return self._code.call(name, POINTER, number.value)

    def _tuple_of_numbers(self, numbers: Sequence[Scalar]) -> Value:
        code = self._code
        made = code.variable(code.call("PyTuple_New", POINTER, len(numbers)))
        with code.when(made.value != 0):
            is_short = code.bit(False)
            for place, number in enumerate(numbers):
                Memory(made.value, abi.Tuple).items[place] = part = self._number_object(number)
                is_short |= part == 0
            with code.when(is_short, rarely=True):
                code.call("Py_DecRef", VOID, made.value)
                made.value = code.null
        return made.value

    def call_box(self, form: Value, is_lasting: bool = True) -> Value:
        self._run.is_lasting = int(is_lasting)
        return self._code.call_with("", "box", support().address("box"), POINTER, self._run.pointer, form, self.words)

    def laid_out(self, item: Item) -> tuple[int, list[Store]]:
        """The number of a form for it, and what has to be stored for that."""
        self._next = self.size
        form = self._write(item)
        stores, self._stores, self.size = self._stores, [], self._next
        return self._number([form]), stores

    def store(self, stores: Iterable[Store]) -> None:
        for offset, value in stores:
            self.words.at(offset).store(value.to(I64) if value.type == BIT else value)

    def _at_home(self, frame: Frame, name: str | int, item: Item) -> _Home:
        """For a variable, or for a slot of the stack."""
        key = frame.scope.call, name, kind_of(item), *_implied(item)
        home = self._homes.get(key)
        self._next = home.offset if home else self.size
        form = self._write(item)
        if not home:
            home = self._homes[key] = _Home(form, self._number([form]), self.size)
            self.size = self._next
        return home

    # Dead variables

    def _tag(self, frame: Frame, name: str) -> int:
        """The word that has the number of the form in which a variable has been spilled."""
        if (key := (frame.scope.call, name)) not in self._tags:
            self._tags[key], self.size = self.size, self.size + 1
        return self._tags[key]

    def forget_spills(self, frame: Frame) -> None:
        self.store((8 * self._tag(frame, name), self._code.integer(0)) for name in frame.scope.region.outputs)

    def spill(self, frame: Frame, name: str, item: Item) -> None:
        """Put a variable aside that native code will not read again, though Python may after an exit."""
        number = self._at_home(frame, name, item).number
        stores, self._stores = self._stores, []
        self.store([*stores, (8 * self._tag(frame, name), self._code.integer(number))])
        for place, owner in enumerate(owners_in(item)):
            if not self._code.is_invariant(owner):
                if (root := self.roots.setdefault((number, place), len(self.roots))) >= MOST_ROOTS:
                    raise Unsupported("it has too many variables")
                self._run.roots[root] = owner

    # Exits

    def exit_of(self, checkpoint: Checkpoint, keeps_dead: Callable[[Frame], bool]) -> tuple[int, list[Store]]:
        """As `laid_out`, for the outermost frame's tuple. Each helper is a callable on top of its caller's stack."""
        inner: Item = None
        for frame in reversed(checkpoint.frames):
            exit = checkpoint.exit if inner is None else Exit(frame.place, Way.CALLING)
            items: list[Any] = [*frame.variables.items(), *enumerate(frame.stack), (-1, frame.function or NULL)]
            forms = {name: self._at_home(frame, name, NONE if item is NULL else item).form for name, item in items}
            variables = [forms.get(name) or self._dead(frame, name, keeps_dead) for name in frame.scope.region.outputs]
            variables = [*map(functools.partial(self._if_changed, frame), frame.scope.region.outputs, variables)]
            slots = [*[inner] * (inner is not None), *map(forms.__getitem__, reversed(range(len(frame.stack))))]
            stack = new_tuple(self._code, slots) if frame.scope.region.loop or not slots else self._drained(slots)
            state = new_tuple(self._code, (Constant(exit.number), stack, *variables))
            inner = Made(functools.partial, (Constant(self._resume), forms[-1], state))
        return self.laid_out(state)

    def _if_changed(self, frame: Frame, name: str, form: Item) -> Item:
        """A thread or a signal handler may have set a shared flag meanwhile, and its old value must not return."""
        region = frame.scope.region
        if not (
            region.loop
            and name in region.live[region.start]
            and (name in region.flow.cells or not region.flow.is_function)
        ):
            return form
        with self._code.prologue():
            given = Memory(self._code.arguments[1], ctypes.c_void_p)[region.inputs.index(name)]
        return _Changed(form, Object(object, given, Example(None)))

    def _drained(self, slots: Sequence[Item]) -> Item:
        """A helper's exit outlives the start of its new frame, but must not share that frame's iterators."""
        listed = Made(list, [new_tuple(self._code, slots[::-1])])
        return Made(map, (Constant(list.pop), Made(itertools.repeat, (listed, Constant(len(slots))))))

    def _dead(self, frame: Frame, name: str, is_kept: Callable[[Frame], bool]) -> Item:
        return _Form(Making.SPILLED, None, self._tag(frame, name)) if is_kept(frame) else Constant(UNBOUND)

    # Forms

    def _put(self, *values: Value) -> int:
        self._stores += [(8 * word, value) for word, value in enumerate(values, self._next)]
        self._next += len(values)
        return self._next - len(values)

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
                whose = known(is_python)
                start = self._put(value) - 1 if whose is not None else self._put(is_python, value)
                if imaginary is not None:
                    self._stores.append((8 * start + 8 + value.type.size, imaginary))
                    self._next += 1
                return _Form(Making.SCALAR, [dtype], start, -1 if whose is None else int(whose))
            case _Form():
                return item
            case Tuple(cls, pointer, parts):
                maker = None if cls is tuple else [functools.partial(tuple.__new__, cls)]
                offset = self._put(pointer) if known(pointer) is None else -1
                return _Form(Making.TUPLE, maker, offset, len(parts), [*map(self._write, parts)])
            case Made(function, arguments):
                return _Form(Making.CALL, [function], 0, len(arguments), [*map(self._write, arguments)])
            case _Advanced(iterator, state, field):
                return _Form(Making.ADVANCE, None, field.thing, 2, [*map(self._write, (iterator, state))])
            case _Changed():
                return _Form(Making.CHANGED, None, 0, 2, [*map(self._write, item)])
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
