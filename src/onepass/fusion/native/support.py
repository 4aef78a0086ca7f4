"""The generated code that all programs share: how one is run, and how it makes objects and arrays."""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import F64, I32, I64, POINTER, Value
from onepass.fusion.bytecode.exits import UNBOUND
from onepass.fusion.native import handover
from onepass.graph.buffering import BUFFER_SIZE
from onepass.ir.problem import Refusal
from onepass.runtime import abi, native, system
from onepass.runtime.executable import words
from onepass.support import locks

_pointer = ctypes.c_void_p
SLOTS_OF_A_SITE, MOST_SITES, MOST_ROOTS, MOST_NOTES = 3, 256, 256, 64


class Making(enum.IntEnum):
    """How `box` makes an object from a `Form` and the words at its offset."""

    CONSTANT = enum.auto()
    OBJECT = enum.auto()
    SCALAR = enum.auto()
    """From whether it is Python's, and then its bytes. If the form's count is 0 or 1, that replaces the first word."""
    VIEW = enum.auto()
    """From an array's owner, serial number, data, flags, shape and strides."""
    TUPLE = enum.auto()
    """From the real one, or if there is none from the parts."""
    CALL = enum.auto()
    ADVANCE = enum.auto()
    """The first part is an iterator, and the second is put in its field that has the offset's number."""
    CHANGED = enum.auto()
    """The first part, unless that is the second. Then it leaves the variable as it is."""
    SPILLED = enum.auto()
    """From the number of another form. 0 leaves the variable as it is."""


class Form(ctypes.Structure):
    """A program has one table of these. The parts of a form follow each other in it."""

    _fields_ = (("thing", _pointer), *words("making", "offset", "count", "first_part"))


class Header(ctypes.Structure):
    """What `run` knows of a program, and the counters that it keeps for it."""

    _fields_ = (
        ("body", _pointer),
        ("forms", _pointer),
        *words("sites", "roots", "calls_numpy"),
        *words("runs", "nanoseconds", "iterations", "work"),
        ("notes", ctypes.c_int64 * MOST_NOTES),  # How many runs have ended for each reason.
    )


class Run(ctypes.Structure):
    """The state of one run."""

    _fields_ = (
        ("header", ctypes.POINTER(Header)),
        ("kept", _pointer),  # A list of objects that have to outlive the run, since native code counts no references.
        ("locks", _pointer),  # A list of the random generators' locks that it holds.
        ("views", _pointer),  # A dict of the views that have been made, by serial number.
        *words("is_lasting"),  # Whether what is being boxed may outlive the instruction.
        *words("is_task"),  # Then it has no GIL, and its slots hold memory from `malloc`.
        *words("ignored", "started", "note", "iterations", "work"),
        ("roots", _pointer * MOST_ROOTS),  # The tuples and the owners of the arrays in spilled variables.
        ("slots", _pointer * (SLOTS_OF_A_SITE * MOST_SITES)),  # The latest arrays made at each site.
    )


class Support(NamedTuple):
    run: Callable[..., Any]
    """`run(programs, inputs, ignored, missed)` returns the exit of the first program whose guards hold.

    If there is none, it returns `missed(inputs)`. Each program is a tuple that starts with its header's address.
    `ignored` has NumPy's bits for the floating-point errors that need no exit.
    """
    address: Callable[[str], int]


@functools.cache
def support() -> Support:
    with locks.building:
        abi.check()
        _check_iterators()
        module = Module()
        _run(module.function("run", POINTER, POINTER, POINTER, I64))
        _box(module.function("box", POINTER, POINTER, I64, POINTER))
        _view(module.function("view", POINTER, POINTER, POINTER, I64))
        _keep(module.function("keep", POINTER, POINTER, POINTER))
        _lock(module.function("lock", POINTER, POINTER, POINTER))
        _free_slot(module.function("free_slot", POINTER, POINTER, I64, POINTER, I64))
        _claim(module.function("claim", POINTER, POINTER, POINTER, I64, POINTER, I64))
        (now := module.function("now", I64)).ret(system.nanoseconds(now))
        abi.keep_forever(compiled := engine.Code(module, optimised=("run", "box", "free_slot", "claim", "now")))
        return Support(native.builtin("run", compiled.address("run")), compiled.address)


def _check_iterators() -> None:
    for sequence in ([0] * 7, (0,) * 7, b"a" * 7, "a" * 7, "€" * 7, np.zeros(7)):
        for iterator, index in ((iter(sequence), 2), (reversed(sequence), 4)):
            next(iterator), next(iterator)
            if handover.fields_of(iterator, [0]) != [index]:
                raise Refusal("this Python's iterators have an unknown layout")
    del (table := dict.fromkeys(range(8)))[0]
    for iterator, fields in ((iter(table), handover.DICT_FIELDS), (iter({*table}), handover.SET_FIELDS)):
        next(iterator), next(iterator)
        if handover.fields_of(iterator, fields) != [7, 3, 5]:
            raise Refusal("this Python's iterators have an unknown layout")


def _run(code: Function) -> None:
    arguments, run = Memory(code.arguments[1], _pointer), Memory.on_stack(code, Run)
    programs, inputs, none = Memory(arguments[0], abi.Tuple), Memory(arguments[1], abi.Tuple), abi.constant(code, None)
    run.ignored, run.started = code.call("PyLong_AsLongLong", I64, arguments[2]), system.nanoseconds(code)
    with code.count(programs.length) as index:
        address = code.call("PyLong_AsVoidPtr", POINTER, Memory(programs.items[index], abi.Tuple).items[0])
        run.header = header = Memory(address, Header)
        run.kept = run.locks = run.views = code.null
        run.note = run.is_task = 0
        with code.count(header.sites * SLOTS_OF_A_SITE) as slot:
            run.slots[slot] = code.null
        with code.count(header.roots) as root:
            run.roots[root] = code.null
        result = _call_body(code, run, inputs.items.pointer)
        with code.count(header.sites * SLOTS_OF_A_SITE) as slot:
            abi.drop(code, run.slots[slot])
        _release_locks(code, run)
        abi.drop(code, run.views)
        abi.drop(code, run.kept)
        with code.when(result != none):
            header.runs += 1
            header.notes[run.note] += 1
            header.iterations += run.iterations
            header.work += run.work
            header.nanoseconds += code.call("now", I64) - run.started
            code.ret(result)
    code.ret(code.call("PyObject_CallOneArg", POINTER, arguments[3], arguments[1]))


def _lock(code: Function) -> None:
    """`lock(run, lock)` holds it until the run ends. It returns null, perhaps with an exception, if that would wait."""
    run, lock = Memory(code.arguments[0], Run), code.arguments[1]
    with code.when(run.locks == 0):
        run.locks = code.call("PyList_New", POINTER, 0)
        code.ret_if(run.locks == 0, code.null)
    held = Memory(run.locks, abi.List)
    with code.count(held.length) as place:
        code.ret_if(held.items[place] == lock, lock)
    code.ret_if(code.call("PyList_Append", I32, run.locks, lock) < 0, code.null)
    arguments = Memory.on_stack(code, _pointer, 2)
    arguments[0], arguments[1] = lock, abi.constant(code, False)
    outcome = code.call(
        "PyObject_VectorcallMethod", POINTER, abi.constant(code, "acquire"), arguments.pointer, 2, code.null
    )
    abi.drop(code, outcome)
    code.ret_if(outcome == abi.constant(code, True), lock)
    code.call("PyList_SetSlice", I32, run.locks, held.length - 1, held.length, code.null)
    code.ret(code.null)


def _release_locks(code: Function, run: Memory) -> None:
    with code.when(run.locks != 0):
        held, name = Memory(run.locks, abi.List), abi.constant(code, "release")
        with code.count(held.length) as place:
            abi.drop(
                code,
                code.call("PyObject_VectorcallMethod", POINTER, name, held.items.skip(place).pointer, 1, code.null),
            )
        abi.drop(code, run.locks)


def _call_body(code: Function, run: Memory, inputs: Value) -> Value:
    """No finaliser may run meanwhile. And NumPy must raise rather than warn, since Python would then warn again."""
    variable, token = abi.constant(code, _extobj_contextvar), code.variable(code.null)
    with np.errstate(all="raise", under="ignore"):
        np.setbufsize(BUFFER_SIZE)
        strict = abi.constant(code, _extobj_contextvar.get())
    was_collecting = code.call("PyGC_Disable", I32)
    with code.when(run.header.calls_numpy != 0):
        token.value = code.call("PyContextVar_Set", POINTER, variable, strict)
    result = code.variable(code.null)
    with code.when((run.header.calls_numpy == 0) | (token.value != 0)):
        result.value = code.call(run.header.body, POINTER, run.pointer, inputs)
    with code.when(token.value != 0):
        code.call("PyContextVar_Reset", I32, variable, token.value)
        abi.drop(code, token.value)
    with code.when(was_collecting != 0):
        code.call("PyGC_Enable", I32)
    return result.value


def _keep(code: Function) -> None:
    """`keep(run, thing)` takes over a new reference until the run ends. It returns the object, or null."""
    run, thing = Memory(code.arguments[0], Run), code.arguments[1]
    code.ret_if(thing == 0, code.null)
    with code.when(run.kept == 0):
        run.kept = code.call("PyList_New", POINTER, 0)
    status = code.variable(-1, I32)
    with code.when(run.kept != 0):
        status.value = code.call("PyList_Append", I32, run.kept, thing)
    abi.drop(code, thing)
    code.ret((status.value < 0).select(code.null, thing))


def _box(code: Function) -> None:
    """`box(run, form, words)` returns a new reference, or null if memory is out."""
    run, number, start = code.arguments
    form = Memory(Memory(run, Run).header.forms, Form)[number]
    place = start.at(8 * form.offset)
    making, first = form.making, Memory(place, _pointer)
    with code.when(making == Making.CONSTANT):
        code.ret(abi.hold(form.thing))
    with code.when(making == Making.OBJECT):
        code.ret(abi.hold(first[0]))
    with code.when(making == Making.SCALAR):
        _box_scalar(code, form, place)
    with code.when(making == Making.VIEW):
        code.ret(code.call("view", POINTER, run, place, form.count))
    with code.when(making == Making.SPILLED):
        with code.when(first[0] == 0):
            code.ret(abi.hold(abi.constant(code, UNBOUND)))
        code.ret(code.call("box", POINTER, run, place.load(I64), start))
    with code.when((making == Making.TUPLE) & (form.offset >= 0)), code.when(first[0] != 0):
        code.ret(abi.hold(first[0]))
    parts = code.call("PyTuple_New", POINTER, form.count)
    code.ret_if(parts == 0, code.null)
    items = Memory(parts, abi.Tuple).items
    with code.count(form.count) as index:
        items[index] = part = code.call("box", POINTER, run, form.first_part + index, start)
        with code.when(part == 0):
            abi.drop(code, parts)
            code.ret(code.null)
    code.ret_if((making == Making.TUPLE) & (form.thing == 0), parts)
    result = code.variable(code.null)
    with code.when(making == Making.TUPLE):  # `thing` makes a named tuple of a plain one.
        result.value = code.call("PyObject_CallOneArg", POINTER, form.thing, parts)
    with code.when(making == Making.CALL):
        result.value = code.call("PyObject_Call", POINTER, form.thing, parts, code.null)
    with code.when(making == Making.CHANGED):
        result.value = abi.hold((items[0] == items[1]).select(abi.constant(code, UNBOUND), items[0]))
    with code.when(making == Making.ADVANCE):
        # Its `__setstate__` would move an index that lies beyond the end of a list which has shrunk.
        items[0].at(8 * form.offset + object.__basicsize__).store(code.call("PyLong_AsLongLong", I64, items[1]))
        result.value = abi.hold(items[0])
    abi.drop(code, parts)
    code.ret(result.value)


def _box_scalar(code: Function, form: Memory, place: Value) -> None:
    dtype, is_python = form.thing, code.variable(form.count)
    data, kind = place.at(8), Memory(dtype, abi.Descriptor).kind
    with code.when(is_python.value < 0):
        is_python.value = place.load(I64)
    with code.when(is_python.value == 0):
        code.ret(abi.call_numpy(code, "PyArray_Scalar", POINTER, data, dtype, code.null))
    with code.when(kind == ord("f")):
        code.ret(code.call("PyFloat_FromDouble", POINTER, data.load(F64)))
    with code.when(kind == ord("i")):
        code.ret(code.call("PyLong_FromLongLong", POINTER, data.load(I64)))
    with code.when(kind == ord("c")):
        code.ret(code.call("PyComplex_FromDoubles", POINTER, data.load(F64), data.at(8).load(F64)))
    code.ret(abi.hold((data.load(kind.type) != 0).select(abi.constant(code, True), abi.constant(code, False))))


def _view(code: Function) -> None:
    """`view(run, words, rank)`. A view that several variables or containers hold becomes one object."""
    run, rank = Memory(code.arguments[0], Run), code.arguments[2]
    pointers, numbers = Memory(code.arguments[1], _pointer), Memory(code.arguments[1], ctypes.c_int64)
    owner, serial, data, flags, shape = pointers[0], numbers[1], pointers[2], numbers[3], numbers.skip(4)
    with code.when(serial == 0):
        code.ret(abi.hold(owner))
    layout = (abi.hold(Memory(owner, abi.Array).dtype), rank.to(I32), shape.pointer, shape.skip(rank).pointer)
    kind = abi.constant(code, np.ndarray)
    view = abi.call_numpy(code, "PyArray_NewFromDescr", POINTER, kind, *layout, data, flags.to(I32), code.null)
    code.ret_if(view == 0, code.null)
    abi.call_numpy(code, "PyArray_SetBaseObject", I32, view, abi.hold(owner))
    code.ret_if(run.is_lasting == 0, view)
    with code.when(run.views == 0):
        run.views = code.call("PyDict_New", POINTER)
    key, earliest = code.call("PyLong_FromLongLong", POINTER, serial), code.variable(code.null)
    with code.when((key != 0) & (run.views != 0)):
        earliest.value = code.call("PyDict_SetDefault", POINTER, run.views, key, view)
    with code.when(earliest.value != 0):
        abi.hold(earliest.value)
    abi.drop(code, key)
    abi.drop(code, view)
    code.ret(earliest.value)


def _free_slot(code: Function) -> None:
    """`free_slot(run, site, roots, count)` returns a slot of the site whose array no variable can reach, or null.

    `roots` are the tuples and the owners of the arrays in the variables that have not been spilled.
    """
    run, site, count = Memory(code.arguments[0], Run), code.arguments[1], code.arguments[3]
    slots = run.slots.skip(site * SLOTS_OF_A_SITE)
    with code.count(SLOTS_OF_A_SITE) as slot:
        held, is_reached = slots[slot], code.variable(slot != slot)
        code.ret_if(held == 0, slots.skip(slot).pointer)
        for roots, total in ((Memory(code.arguments[2], _pointer), count), (run.roots, run.header.roots)):
            with code.count(total) as root:
                is_reached.value |= roots[root] == held
        code.ret_if(~is_reached.value, slots.skip(slot).pointer)
    code.ret_if(run.is_task != 0, code.null)
    held, slots[0] = slots[0], code.null
    code.ret((code.call("keep", POINTER, run.pointer, held) == 0).select(code.null, slots.pointer))


def _claim(code: Function) -> None:
    """`claim(slot, dtype, rank, shape, is_fortran)` returns an unfilled array, the slot's if that fits; or null."""
    slot, dtype, rank, shape, is_fortran = Memory(code.arguments[0], _pointer), *code.arguments[1:]
    with code.when(slot[0] != 0):
        old = Memory(slot[0], abi.Array)
        fits = code.variable(old.references == 1)
        with code.count(rank) as axis:
            fits.value &= old.shape[axis] == Memory(shape, ctypes.c_int64)[axis]
        code.ret_if(fits.value, old.pointer)
        abi.drop(code, old.pointer)
    layout = (abi.hold(dtype), rank.to(I32), shape, code.null, code.null, is_fortran.to(I32), code.null)
    slot[0] = abi.call_numpy(code, "PyArray_NewFromDescr", POINTER, abi.constant(code, np.ndarray), *layout)
    code.ret(slot[0])
