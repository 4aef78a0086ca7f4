"""Reads real objects into items, with guards on their types; and reads and sets globals and attributes.

Native code holds the GIL, so what it does not store itself cannot change during a run, and is read in the prologue.
"""

from __future__ import annotations

import collections
import ctypes
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, U8, VOID, Value
from onepass.fusion.base import FusedBase
from onepass.fusion.lookup import find, is_named_tuple
from onepass.fusion.native import fields, floats
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import (
    BOOL,
    FLOAT,
    INT,
    LONGEST_TUPLE,
    NANS,
    NUMPY_DTYPES,
    PYTHON_DTYPES,
    Array,
    Character,
    Constant,
    Example,
    Item,
    Method,
    Object,
    Range,
    Scalar,
    Slice,
    Tuple,
    described,
    item_of,
    leaves,
    register_of,
)
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_FIXED = (type, types.ModuleType, types.CodeType, np.ufunc, np.dtype, DISPATCHER, types.NoneType, types.EllipsisType)
"""Their instances are guarded by identity."""
_FIRST_FIELD, _WORD = object.__basicsize__, 8
"""Where a number's value lies; a bound method's function and `self`; a cell's content."""
_C_CONTIGUOUS, _ALIGNED = 0x1, 0x100
_FLAGS = _ALIGNED | abi.WRITEABLE | abi.WARNS_ON_WRITE
_IMMUTABLE_TYPE = 1 << 8
_COMMONEST_NUMBERS = (float, int, np.float64, np.int64)
_WITHOUT_FINALISERS = frozenset({*PYTHON_DTYPES, *NUMPY_DTYPES, str, np.ndarray, list, tuple})
_STANDARD = (object, types.SimpleNamespace, list, dict, set, str, collections.deque, collections.defaultdict)
"""Their ways of getting and setting an attribute are Python's own."""
_DEEPEST = 4
_SAMPLES = 64
"""So many of an array's items are looked at, to save a second compile if they are not all finite."""
MISSING = object()


def is_constant(thing: object) -> bool:
    """Whether native code is specialised to this very object."""
    if (kind := type(thing)) is types.FunctionType:
        return str(thing.__module__).partition(".")[0] == "numpy" and ".tests." not in thing.__module__
    if kind is types.BuiltinFunctionType:
        return isinstance(thing.__self__, types.ModuleType | types.NoneType)  # type: ignore[attr-defined]
    return issubclass(kind, _FIXED) or any(thing is each for each in NANS)


def _is_compiled(method: object) -> bool:
    return type(method) is types.MethodDescriptorType or type(method).__name__ == "cython_function_or_method"


def kind_of_example(thing: Any) -> Any:
    """Objects of one kind can be told from all others by `_is_like`."""
    return id(thing) if is_constant(thing) else type(thing)


def _is_like(t: Translator, pointer: Value, example: Any) -> Value:
    if is_constant(example):
        return pointer == t.code.object(example)
    return abi.type_of(pointer) == t.code.object(type(example))


def unbox_one_of(t: Translator, pointer: Value, examples: Sequence[Any]) -> Item:
    """For an object that is read again and again, and may be like any of the examples."""
    examples = examples or [0]  # A guess, for a container that is empty as yet.
    if t.has_flag("calls numpy"):  # That may let in another thread, which could drop the object.
        if not all(type(each) in PYTHON_DTYPES or type(each) in NUMPY_DTYPES for each in examples):
            keep(t, abi.hold(pointer))
    *others, last = sorted(
        {kind_of_example(each): each for each in examples}.values(), key=lambda each: not is_constant(each)
    )
    example = next((each for each in others if t.fork(_is_like(t, pointer, each))), last)
    item = unbox(t, pointer, example, may_vary=type(example) in (bool, tuple))
    _require_no_nan(t, item)
    return item


def _require_no_nan(t: Translator, item: Item) -> None:
    """A container tells NaNs apart by their identity, which an item lacks."""
    for each in leaves(item, Scalar):
        for part in (each.value, each.imaginary) if each.dtype.kind in "fc" else ():
            if part is not None:
                t.require(~floats.is_nan(part))


def unbox(t: Translator, pointer: Value, example: Any, may_vary: bool = False, depth: int = 0) -> Item:
    """If it `may_vary`, a bool is not taken for a constant, and a float or an int may be NumPy's or Python's."""
    code, kind = t.code, type(example)
    if is_constant(example) or (kind is bool and not may_vary):
        t.require(pointer == code.object(example))
        return item_of(code, example)
    if (kind in PYTHON_DTYPES or kind in NUMPY_DTYPES) and not (kind is int and example.bit_length() > 63):
        if (number := _number(t, pointer, kind, may_vary)).dtype.kind in "iu" and code.is_in_prologue and not may_vary:
            t.examples_of_integers[number.value.name] = int(example)
        return number
    if kind is int and not code.is_in_prologue:  # `replace` takes any int for one that has been read into a register.
        raise Unsupported("it reads an int beyond 64 bits")
    if find(kind, "__del__") is not None and not code.is_in_prologue:  # It would be kept until the run ends.
        raise Unsupported(f"a {kind.__name__} has a finaliser")
    t.require(_is_like(t, pointer, example))
    if kind in (np.ndarray, np.memmap) and example.dtype.type in NUMPY_DTYPES and example.dtype.metadata is None:
        if not ctypes.c_int(example.flags.num).value & abi.WARNS_ON_WRITE:
            return array(t, pointer, example)

    def field(offset: int, part: Any) -> Item:
        return unbox(t, pointer.at(offset).load(POINTER), part, may_vary, depth + 1)

    if (kind is tuple or is_named_tuple(kind)) and len(example) <= LONGEST_TUPLE and depth < _DEEPEST:
        require_tuples_own(t, kind, "__getitem__", "__iter__", "__len__", "__getattribute__")
        t.require(Memory(pointer, abi.Tuple).length == len(example))
        first = abi.Tuple.items.offset
        return Tuple(kind, pointer, tuple([field(first + _WORD * place, each) for place, each in enumerate(example)]))
    if kind in (range, slice):
        parts = [
            field(_FIRST_FIELD + _WORD * place, getattr(example, name)) for place, name in enumerate(Slice._fields)
        ]
        return (
            Slice(*parts)
            if kind is slice
            else _range(t, parts, example.step) or Object(kind, pointer, Example(example))
        )
    if kind is types.MethodType and _is_compiled(function := example.__func__):
        if find(type(example.__self__), function.__name__) is not function:
            return Object(kind, pointer, Example(example))
        t.require(pointer.at(_FIRST_FIELD).load(POINTER) == code.object(function))
        return Method(function.__name__, field(_FIRST_FIELD + _WORD, example.__self__))
    if kind is types.MethodType and depth < _DEEPEST:
        return Method(field(_FIRST_FIELD, example.__func__), field(_FIRST_FIELD + _WORD, example.__self__))
    if kind is types.BuiltinFunctionType and _is_found_by_name(t, example):
        definition = ctypes.c_size_t.from_address(id(example) + _FIRST_FIELD).value
        t.require(pointer.at(_FIRST_FIELD).load(POINTER) == code.pointer_to(definition))
        return Method(example.__name__, field(_FIRST_FIELD + _WORD, example.__self__))
    return Object(kind, pointer, Example(example))


def _is_found_by_name(t: Translator, method: Any) -> bool:
    """Whether a built-in method is what its object's attribute of that name gives."""
    owner, name = method.__self__, method.__name__
    if type(descriptor := class_entry(t, type(owner), name)) is not types.MethodDescriptorType:
        return False
    return bool(descriptor.__get__(owner) == method) and inspect.getattr_static(owner, name) is descriptor


def _range(t: Translator, parts: Sequence[Item], step: int) -> Range | None:
    if not all(type(each) is Scalar for each in parts):
        return None
    start, stop, found = (each.value for each in parts)
    if is_unit := abs(step) == 1:
        t.require(found == step)
    return Range(start, stop, t.code.integer(step) if is_unit else found)


def _number(t: Translator, pointer: Value, kind: type, may_vary: bool) -> Scalar:
    code, found = t.code, abi.type_of(pointer)
    dtype, is_python = PYTHON_DTYPES.get(kind) or NUMPY_DTYPES[kind], code.bit(kind in PYTHON_DTYPES)
    if may_vary and dtype.type in (FLOAT.type, INT.type):
        is_python = found == code.object(float if dtype == FLOAT else int)
        t.require(is_python | (found == code.object(dtype.type)))
    else:
        t.require(found == code.object(kind))
    if dtype == FLOAT and known(is_python) is not False:
        t.require(floats.every(pointer != code.object(each) for each in NANS))
    if kind is bool:
        return Scalar(BOOL, pointer == code.object(True), is_python)
    if dtype.kind == "i" and known(is_python) is not False:
        overflow = code.stack(4)
        value = code.call("PyLong_AsLongLongAndOverflow", I64, pointer, overflow)
        t.require(overflow.load(I32) == 0)
        return Scalar(dtype, value, is_python)
    return load_scalar(pointer.at(_FIRST_FIELD), dtype)._replace(is_python=is_python)


def load_scalar(address: Value, dtype: np.dtype[Any], lanes: int = 1) -> Scalar:
    """One of NumPy's scalars, or a vector of them, from memory in any byte order."""
    code: Any = address.code
    of = register_of(dtype).times(lanes)

    def part(offset: int) -> Value:
        if dtype.kind == "b":
            return address.load(U8.times(lanes)) != 0
        value = address.at(offset).load(of)
        return value if dtype.isnative else value.bits.intrinsic("bswap").bitcast(of.times(1))

    return Scalar(NUMPY_DTYPES[dtype.type], part(0), code.bit(False), part(of.size) if dtype.kind == "c" else None)


def array(t: Translator, pointer: Value, example: Any) -> Array:
    """For an object that is known to be an array. An outer axis that is contiguous in the example has to be so."""
    code, header, dtype = t.code, Memory(pointer, abi.Array), example.dtype
    code.require_gil()  # A batch has to know all its arrays before it starts.
    if dtype.kind == "f" and not np.isfinite(example.flat[:: example.size // _SAMPLES + 1]).all():
        t.set_flag("infinities and NaNs")
    given = Memory(header.dtype, abi.Descriptor)
    is_swapped = given.byteorder == ord(np.dtype("f").newbyteorder().byteorder)
    t.require((given.number == dtype.num) & (given.metadata == 0) & (~is_swapped if dtype.isnative else is_swapped))
    t.require((header.rank == example.ndim) & (header.flags & _FLAGS == example.flags.num & _FLAGS))
    shape, strides = ([field[axis] for axis in range(example.ndim)] for field in (header.shape, header.strides))
    for axis in (-1, 0)[: example.ndim]:
        if example.strides[axis] == dtype.itemsize and (example.shape[axis] > 1 or example.ndim == 1):
            t.require(strides[axis] == dtype.itemsize)
            strides[axis] = code.integer(dtype.itemsize)
            break
    for axis in [axis for axis, extent in enumerate(example.shape) if extent == 1 and example.ndim > 1]:
        t.require(shape[axis] == 1)  # It may be meant to broadcast.
        shape[axis] = code.integer(1)
    if is_dense := example.ndim > 1 and example.flags.c_contiguous:
        t.require(header.flags & _C_CONTIGUOUS != 0)
    for extent, given_extent in zip(shape, example.shape, strict=True):
        code.call("llvm.assume", VOID, extent >= 0)
        t.examples_of_integers[extent.name] = given_extent
    # NumPy sums unaligned floats in another order, so like a mapped file's they are only read and written by the item.
    is_plain = type(example) is np.ndarray and example.flags.aligned
    return Array(
        dtype,
        example.flags.writeable,
        is_plain,
        pointer,
        code.integer(0),
        header.data,
        (*shape,),
        (*strides,),
        code.bit(is_dense),
    )


def example_of(item: Item) -> list[Any]:
    """Real objects of the kinds that an item may become."""
    match item:
        case Constant():
            return [item.thing]
        case Scalar(dtype, _, is_python):
            return [dtype.type(1).item() if each else dtype.type(1) for each in possible(is_python)]
        case Object():
            return [item.example.thing]
        case Character():
            return ["a"]
        case Array():
            made = np.ones((2,) * item.ndim + (2,), item.dtype)[..., 0]
            made.flags.writeable = item.is_writeable
            return [made]
        case Tuple(cls, _, parts):
            return [tuple.__new__(cls, [example_of(each)[0] for each in parts])]
    raise Unsupported(f"it stores {described(item)}")


def possible(bit: Value) -> tuple[bool, ...]:
    return (True, False) if known(bit) is None else (known(bit),)


def note_stored(t: Translator, holder: Hashable, item: Item) -> None:
    _require_no_nan(t, item)
    for example in example_of(item):
        t.add_example(holder, kind_of_example(example), example)


def keep(t: Translator, new: Value) -> Value:
    """Take over a new reference, or null, until the run ends."""
    return t.made(t.call_support("keep", t.run.pointer, new))


def replace(t: Translator, old: Value, item: Item, store: Callable[[Value], Value | None]) -> None:
    """Put an item in an object's place, as an effect. `store` takes a new reference, and may return a status."""
    code, kind = t.code, abi.type_of(old)
    is_uncommon = floats.every(kind != code.object(each) for each in _COMMONEST_NUMBERS)
    # The only other reference to a string or a tuple may be that of a key which is being held briefly.
    may_die = (Memory(old, abi.Object).references == 1) | (kind == code.object(str)) | (kind == code.object(tuple))
    with code.when(is_uncommon & may_die, rarely=True):
        t.require(code.call("PySet_Contains", I32, code.object(_WITHOUT_FINALISERS), kind) > 0)
        keep(t, abi.hold(old))  # A variable may still have it.
    new = t.made(t.boxes.box(item))
    t.commit()
    if (status := store(new)) is not None:
        abi.drop(code, new)
        t.fail_if(status < 0)


def update(t: Translator, old: Value, item: Item, store: Callable[[Value], Value | None]) -> None:
    """As `replace`. A float that nothing else refers to is given the new value, which spares making another."""
    if type(item) is not Scalar or item.dtype != FLOAT:
        return replace(t, old, item, store)
    kind = item.is_python.select(t.code.object(float), t.code.object(np.float64))
    for needs_another in t.code.either((abi.type_of(old) != kind) | (Memory(old, abi.Object).references != 1)):
        if needs_another:
            replace(t, old, item, store)
        else:
            old.at(_FIRST_FIELD).store(item.value)
    return None


# Globals


def _read(t: Translator, key: Hashable, name: str, example: Any, get: Callable[[], Value], is_invariant: bool) -> Item:
    """`get` returns a borrowed reference, or null."""

    def found() -> Value:
        t.require((pointer := get()) != 0)
        return pointer

    if is_invariant and not (t.has_flag(("stores", name)) or t.has_flag("stores under strings")):
        return t.source(key, lambda: unbox(t, kept_if_shared(t, found()), example))
    return unbox_one_of(t, found(), [example, *t.examples(("name", name))])


def kept_if_shared(t: Translator, pointer: Value) -> Value:
    return keep(t, abi.hold(pointer)) if t.has_flag("calls numpy") else pointer


def _entry(t: Translator, space: dict[str, Any], name: str) -> Value:
    return t.code.call("PyDict_GetItem", POINTER, t.code.object(space), t.code.object(name))


def global_of(t: Translator, space: dict[str, Any], name: str, builtins: dict[str, Any] | None = None) -> Item:
    if type(space) is not dict:
        raise Unsupported("its globals are no plain dict")
    if name not in space and builtins is not None:
        t.source((id(space), name, None), lambda: t.require(_entry(t, space, name) == 0))
        return global_of(t, builtins, name)
    if (example := space.get(name, MISSING)) is MISSING or type(example).__name__ == "lazy_import":
        raise Unsupported(f"{name} has no value yet")
    return _read(t, (id(space), name), name, example, lambda: _entry(t, space, name), True)


def set_global(t: Translator, space: dict[str, Any], name: str, item: Item) -> None:
    code = t.code
    if type(space) is not dict or name not in space:
        raise Unsupported(f"{name} has no value yet")
    _prepare_store(t, name, item)
    t.require((old := _entry(t, space, name)) != 0)
    replace(t, old, item, lambda new: code.call("PyDict_SetItem", I32, code.object(space), code.object(name), new))


def _prepare_store(t: Translator, name: str, item: Item) -> None:
    t.prepare_effect()
    t.set_flag(("stores", name))
    note_stored(t, ("name", name), item)


def cell_of(t: Translator, function: Object, name: str) -> Item:
    """A variable of the function around a helper."""
    example = function.example.thing
    place = example.__code__.co_freevars.index(name)
    try:
        content = example.__closure__[place].cell_contents
    except ValueError:
        raise Unsupported(f"{name} has no value yet") from None

    def get() -> Value:
        cells = t.code.call("PyFunction_GetClosure", POINTER, function.pointer)
        return Memory(cells, abi.Tuple).items[place].at(_FIRST_FIELD).load(POINTER)  # type: ignore[no-any-return]

    return _read(t, ("cell", function.pointer.name, place), "", content, get, t.code.is_invariant(function.pointer))


def default_of(t: Translator, function: Object, name: str, place: int) -> Item | None:
    """`place` counts from the end of the positional parameters, so it is negative for those."""
    code, example = t.code, function.example.thing
    positional, named = example.__defaults__ or (), example.__kwdefaults__ or {}
    if -place > len(positional) or (place >= 0 and name not in named):
        return None

    def get() -> Value:
        t.require(
            (defaults := code.call(f"PyFunction_Get{'Kw' * (place >= 0)}Defaults", POINTER, function.pointer)) != 0
        )
        if place >= 0:
            return code.call("PyDict_GetItem", POINTER, defaults, code.object(name))
        t.require(Memory(defaults, abi.Tuple).length == len(positional))
        return Memory(defaults, abi.Tuple).items[len(positional) + place]  # type: ignore[no-any-return]

    found = named[name] if place >= 0 else positional[place]
    return _read(t, ("default", function.pointer.name, name), "", found, get, code.is_invariant(function.pointer))


# Attributes


def _has_entry(cls: type, name: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__)


def class_entry(t: Translator, cls: type, name: str) -> Any:
    """What a class or its bases have under a name, or None. It is guarded."""
    found, code = find(cls, name), t.code

    def guard() -> None:
        expected = code.object(found) if _has_entry(cls, name) else code.null
        t.require(code.call("_PyType_Lookup", POINTER, code.object(cls), code.object(name)) == expected)

    if not all(base.__flags__ & _IMMUTABLE_TYPE for base in cls.__mro__):
        t.source((id(cls), name), guard)
    return found


def require_tuples_own(t: Translator, cls: type, *methods: str) -> None:
    for name in methods:
        if class_entry(t, cls, name) is not find(tuple, name):
            raise Unsupported(f"a {cls.__name__} has its own {name}")


def is_standard(t: Translator, cls: type, method: str) -> bool:
    found = class_entry(t, cls, method)
    return type(found) is types.WrapperDescriptorType and found.__objclass__ in _STANDARD


def _is_field(descriptor: Any) -> bool:
    return type(descriptor) is types.MemberDescriptorType or find(type(descriptor), "__get__") is None


def _can_hide(owner: Object, descriptor: Any) -> bool:
    """Whether an entry in the instance's dict would take the place of the class's."""
    is_binding = any(find(type(descriptor), each) for each in ("__set__", "__delete__"))
    return bool(owner.cls.__dictoffset__) and not is_binding


def _field(t: Translator, owner: Object, name: str) -> Value:
    """A borrowed reference, to a value that the object holds too. It may be null."""
    if fields.is_slot(owner, descriptor := class_entry(t, owner.cls, name)):
        return fields.in_slot(owner, descriptor)
    if _can_hide(owner, descriptor) and not (t.code.is_in_prologue and _is_field(descriptor)):
        own = fields.in_dict(t, owner, name)
        has_default = _has_entry(owner.cls, name) and _is_field(descriptor)
        return (own == 0).select(t.code.object(descriptor), own) if has_default else own
    value = t.made(t.code.call("PyObject_GenericGetAttr", POINTER, owner.pointer, t.code.object(name)))
    is_held = Memory(value, abi.Object).references != 1
    abi.drop(t.code, value)
    t.require(is_held)
    return value


def field_of(t: Translator, owner: Object, name: str) -> Item:
    """An attribute that getting runs no code for."""
    try:
        example = object.__getattribute__(owner.example.thing, name)
    except AttributeError:
        raise Unsupported(f"{described(owner)} has no attribute {name} yet") from None
    is_invariant = t.code.is_invariant(owner.pointer)
    return _read(
        t, ("attribute", owner.pointer.name, name), name, example, lambda: _field(t, owner, name), is_invariant
    )


def _is_method(descriptor: Any) -> bool:
    is_function = type(descriptor) in (types.FunctionType, staticmethod, classmethod) or _is_compiled(descriptor)
    return is_function or (isinstance(descriptor, FusedBase) and descriptor._binds)  # type: ignore[attr-defined]


def attribute_of_instance(t: Translator, owner: Object, name: str) -> Item:
    descriptor = class_entry(t, owner.cls, name)
    if not is_standard(t, owner.cls, "__getattribute__"):
        raise Unsupported(f"{described(owner)} has its own way of getting attributes")
    if _is_field(descriptor) or (_can_hide(owner, descriptor) and name in fields.dict_of(owner.example.thing, None)):
        return field_of(t, owner, name)
    if not _is_method(descriptor):
        raise Unsupported(f"the attribute {name} of {described(owner)} runs code")
    if owner.cls.__dictoffset__:  # The instance must not hide it.
        with t.hoisted_if(t.code.is_invariant(owner.pointer)):
            t.require(fields.in_dict(t, owner, name) == 0)
    return bound(t, descriptor, owner, Constant(owner.cls))


def bound(t: Translator, descriptor: Any, instance: Item | None, cls: Item) -> Item:
    """What a class's entry becomes when it is got from an instance, or from the class."""
    if type(descriptor) in (staticmethod, classmethod):
        function = fixed(t, descriptor.__func__)
        return function if type(descriptor) is staticmethod else Method(function, cls)
    if instance is None or _is_field(descriptor):
        return fixed(t, descriptor)
    return Method(descriptor.__name__ if _is_compiled(descriptor) else fixed(t, descriptor), instance)


def fixed(t: Translator, thing: object) -> Item:
    """The item for an object that has been guarded by identity."""
    return t.source(id(thing), lambda: unbox(t, t.code.object(thing), thing))


def set_attribute(t: Translator, owner: Item, name: str, item: Item) -> None:
    code = t.code
    if not (type(owner) is Object and is_standard(t, owner.cls, "__setattr__")):
        raise Unsupported(f"it sets an attribute of {described(owner)}")
    descriptor = class_entry(t, owner.cls, name)
    if not (fields.is_slot(owner, descriptor) or (_can_hide(owner, descriptor) and _is_field(descriptor))):
        raise Unsupported(f"setting the attribute {name} of {described(owner)} runs code")
    _prepare_store(t, name, item)
    t.require((old := _field(t, owner, name)) != 0)
    update(t, old, item, lambda new: code.call("PyObject_GenericSetAttr", I32, owner.pointer, code.object(name), new))
