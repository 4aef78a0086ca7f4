"""What the translator has in place of objects.

An item is a record of *words*, which are values of the IR, and of facts that are fixed at compile time: its *kind*.
Items are never compared with `==`, which on a word would write an instruction.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.codegen.values import BIT, Type, Value
from onepass.fusion.native.body import Body, Known, Unsupported, known
from onepass.ir.problem import DType

Item: TypeAlias = Any

BOOL, INT, FLOAT, COMPLEX = map(np.dtype, (bool, np.int64, float, complex))
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
NUMPY_DTYPES: dict[type, DType] = {np.dtype(code).type: np.dtype(code) for code in "?bBhHiIlLqQfdFD"}
NANS = (np.nan, math.nan)
"""Programs test for these with `is`, so they stay constants."""
LONGEST_TUPLE = 32


class Constant:
    """One object, known at compile time."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any) -> None:
        self.thing = thing


class Example:
    """An object that an item has stood for. It tells what types to expect inside, and is no part of a kind."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any) -> None:
        self.thing = thing


NONE, NULL = Constant(None), Constant(object())


class Scalar(NamedTuple):
    """A number. One of Python's has the dtype in `PYTHON_DTYPES`; a larger `int` is an exit.

    `total = 0.0` becomes a `np.float64` at its first `+= x[i]`, so whose number it is may be left to run time.
    """

    dtype: DType
    value: Value
    is_python: Value
    imaginary: Value | None = None


class Array(NamedTuple):
    dtype: DType
    is_writeable: bool
    is_plain: bool
    """If not, it is a mapped file or is unaligned, and is only read and written item by item."""
    owner: Value
    """A real array that keeps the memory alive. It is null for scratch memory, which cannot become an object."""
    serial: Value
    """0 if this is the owner itself. Else it is a view, which has no object yet, and this tells it from other views."""
    data: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    is_dense: Value
    """If it is set, the array is contiguous in C order."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Shared(NamedTuple):
    """An array that the iterations of a batch write to, each in its own part."""

    array: Array


class Expression(NamedTuple):
    """An array that has not been computed. It is before any merge or effect, and before it gets a name."""

    dtype: DType
    shape: tuple[Value, ...]
    compute: Constant
    """A function of the operands' items, or a ufunc whose inner loop does the work."""
    operands: tuple[Item, ...]
    table: Array | None = None
    """What it gathers from."""


class Display(NamedTuple):
    """A list such as `[x, y]` that has not been made, since it may only be meant for `np.array`."""

    parts: tuple[Item, ...]


class Tuple(NamedTuple):
    cls: type
    pointer: Value
    """The real tuple, or null if there is none yet."""
    parts: tuple[Item, ...]


class Object(NamedTuple):
    """A list, a string, a function, an instance: any real object that is reached through the C API."""

    cls: type
    pointer: Value
    example: Example


class Record(NamedTuple):
    """An item of a structured array of one axis. Like NumPy's, it is a view."""

    array: Object
    place: Value


class Character(NamedTuple):
    """A string of length 1."""

    code_point: Value


class Slice(NamedTuple):
    start: Item
    stop: Item
    step: Item


class Range(NamedTuple):
    start: Value
    stop: Value
    step: Value


class View(NamedTuple):
    """What a dict's method "keys", "values" or "items" returns. With no name it is a set itself."""

    container: Object
    name: str


class Method(NamedTuple):
    """An attribute that is a method, by its name if it is built in."""

    function: Item | str
    owner: Item


class Closure(NamedTuple):
    """The function of a comprehension or a lambda, which reads its maker's variables."""

    code: Constant


class Generated(NamedTuple):
    """A generator expression, which has been run already. Only a built-in that consumes it may have it."""

    items: Item
    """For `any` or `all`, just the item that decides, if there is one. For `sum`, `min` or `max`, it is `Folded`."""


class Folded(NamedTuple):
    """The state of a fold, and the polyfill that takes it and an item and returns the next."""

    state: Item
    step: Constant


class Inlined(NamedTuple):
    """What a function's native form returns in order to have a polyfill called in its place."""

    polyfill: Callable[..., Any]
    arguments: list[Item]


class Saved(NamedTuple):
    """The value, if any, of a variable that an inlined comprehension hides."""

    name: str
    item: Item | None


# Iterators. Each step replaces the item on the stack, so one that has a name is left to Python.


class Counter(NamedTuple):
    """What is left of a range."""

    rest: Range


class Cursor(NamedTuple):
    """Goes through an array, a list, a tuple or a string."""

    sequence: Item
    place: Value
    is_reversed: bool


class Enumerate(NamedTuple):
    inner: Item
    number: Value


class Zip(NamedTuple):
    inners: tuple[Item, ...]
    is_strict: bool


class Indices(NamedTuple):
    """`np.ndindex`."""

    shape: tuple[Value, ...]
    following: tuple[Value, ...]


class Entries(NamedTuple):
    """Goes through a dict or a set. Its words are those of CPython's own iterator."""

    view: View
    size: Value
    """What the container's length was at the start."""
    place: Value
    left: Value


ITERATORS = (Counter, Cursor, Enumerate, Zip, Indices, Entries)


def register_of(dtype: DType) -> Type:
    """The type of a number's value, or of each part of a complex one."""
    if dtype.kind == "b":
        return BIT
    return Type(
        {"i": "signed", "u": "unsigned"}.get(dtype.kind, "float"), 8 * dtype.itemsize // (1 + (dtype.kind == "c"))
    )


def python_number(value: Value) -> Scalar:
    """The `bool`, `int` or `float` that a word of that type holds."""
    dtype = BOOL if value.type.bits == 1 else FLOAT if value.type.kind == "float" else INT
    return Scalar(dtype, value, Known(value.code, BIT, True))


def new_tuple(code: Body, parts: Any, cls: type = tuple) -> Tuple:
    return Tuple(cls, Known(code, code.null.type, 0), tuple(parts))


def item_of(code: Body, thing: Any) -> Item:
    """The item for an immutable object that is known now."""
    kind = type(thing)
    if kind is tuple and len(thing) <= LONGEST_TUPLE:
        return Tuple(tuple, code.object(thing), tuple([item_of(code, each) for each in thing]))
    if kind is slice:
        return Slice(*[item_of(code, each) for each in (thing.start, thing.stop, thing.step)])
    if kind in (str, bytes, tuple):
        return Object(kind, code.object(thing), Example(thing))
    if (kind is int and not -(2**63) <= thing < 2**63) or any(thing is each for each in NANS):
        return Constant(thing)
    return _known_scalar(code, thing) if kind in PYTHON_DTYPES or kind in NUMPY_DTYPES else Constant(thing)


def _known_scalar(code: Body, number: Any) -> Scalar:
    is_python = type(number) in PYTHON_DTYPES
    dtype = (PYTHON_DTYPES if is_python else NUMPY_DTYPES)[type(number)]
    of, number = register_of(dtype), number if is_python else number.item()
    imaginary = Known(code, of, number.imag) if dtype.kind == "c" else None
    return Scalar(dtype, Known(code, of, number.real), code.bit(is_python), imaginary)


def as_scalar(code: Body, item: Item) -> Scalar | None:
    if type(item) is Constant and type(item.thing) is float:
        return _known_scalar(code, item.thing)
    return item if type(item) is Scalar else None


def known_integer(item: Item) -> int | None:
    return known(item.value) if type(item) is Scalar and item.dtype.kind in "iu" else None


def is_none(item: Item) -> bool:
    return type(item) is Constant and item.thing is None


def described(item: Item) -> str:
    """For a message."""
    if type(item) is Constant:
        named = isinstance(item.thing, type | types.BuiltinFunctionType | np.ufunc | type(np.sum))
        return str(item.thing.__name__) if named else f"a {type(item.thing).__name__}"
    if type(item) in (Object, Tuple):
        return "an int beyond 64 bits" if item.cls is int else f"a {item.cls.__name__}"
    return (
        "a number"
        if type(item) is Scalar
        else "an array"
        if type(item) in (Array, Expression)
        else f"a {type(item).__name__.lower()}"
    )


def expect(kind: type, item: Item, role: str) -> Any:
    if type(item) is not kind:
        raise Unsupported(f"{role} is {described(item)}")
    return item


# Walks through any item, or any tuple of items


def kind_of(item: Any) -> Hashable:
    """Items of one kind can flow into the same version of the code."""
    kind = type(item)
    if issubclass(kind, tuple):
        return kind, *map(kind_of, item)
    if issubclass(kind, Value) or kind is Example:
        return None
    if issubclass(kind, np.dtype):
        return kind, item.isnative  # Equal dtypes may have different scalar types.
    return id(item.thing) if kind is Constant else item


def leaves(item: Any, kind: type) -> Iterator[Any]:
    """What it has of a class, however deep."""
    if isinstance(item, kind):
        yield item
    elif isinstance(item, tuple):
        for part in item:
            yield from leaves(part, kind)


def owners_in(item: Any) -> Iterator[Value]:
    """The objects that a site must not free while the item can be reached: tuples, and the owners of arrays."""
    if type(item) in (Array, Tuple):
        yield item.owner if type(item) is Array else item.pointer
    for part in item if isinstance(item, tuple) and type(item) not in (Array, Scalar) else ():
        yield from owners_in(part)


def names_of(item: Any) -> tuple[str, ...]:
    """The names of its words. Items of one kind that have the same names are equal."""
    return tuple([word.name for word in leaves(item, Value)])


def with_parts(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The item with its `leaves` of a class changed, in their order."""
    if isinstance(item, kind):
        return change(item)
    return (
        tuple.__new__(type(item), [with_parts(each, kind, change) for each in item])
        if isinstance(item, tuple)
        else item
    )
