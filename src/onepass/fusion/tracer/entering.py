"""Entering a Python function: calling a rewritten copy of it, with the same globals, cells and defaults."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import sys
import types
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion import helpers, labelled, loops
from onepass.fusion.bytecode.flow import Flow
from onepass.fusion.bytecode.rewriter import Rewritten, rewrite
from onepass.fusion.bytecode.versions import needs_borrowed_references
from onepass.fusion.lookup import find
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.trace import flags
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import crossing, spaces
from onepass.support import interrupts, locks

_NUMPYS_ARRAY_CODE = ("numpy._core.", "numpy.lib._", "numpy.linalg.", "numpy.fft._helper")
_NUMPYS_OTHER_CODE = ("numpy.lib._npyio", "numpy.lib._format", "numpy._core.arrayprint", "numpy._core.memmap")
_DATACLASS_CODE = [vars(dataclasses).get(name) for name in ("replace", "_replace", "_is_dataclass_instance")]
_MOST_ATTRIBUTES = 64
_ONLY_CONVERT = ("norm", "array_equal", "array_equiv")
"""The `try` statements in these functions of NumPy's do no more than convert or check an argument."""
_POLYFILLS = "onepass.fusion.tracer.polyfills"

_rewritten: dict[int, Rewritten] = {}
"""By the identity of the original: equal code objects may come from different files."""
_originals: dict[int, weakref.ref[types.CodeType]] = {}
"""Each removes its copy when it dies."""


class _Origin(enum.Enum):
    """Whose code a function is."""

    NUMPYS_ARRAY_CODE = enum.auto()
    """It is always entered, and never changes."""
    POLYFILL = enum.auto()
    CLOSED = enum.auto()
    """The standard library, onepass, and the rest of NumPy."""
    OTHER = enum.auto()


def module_of(function: types.FunctionType) -> str:
    return name if type(name := dict.get(function.__globals__, "__name__")) is str else ""


@functools.lru_cache(1024)
def _origin(module: str) -> _Origin:
    package = module.partition(".")[0]
    if package == "numpy" and ".tests." not in module:
        is_on_arrays = module.startswith(_NUMPYS_ARRAY_CODE) and not module.startswith(_NUMPYS_OTHER_CODE)
        return _Origin.NUMPYS_ARRAY_CODE if is_on_arrays else _Origin.CLOSED
    if module == _POLYFILLS:
        return _Origin.POLYFILL
    is_closed = package in sys.stdlib_module_names or (package == "onepass" and module != "onepass.gradients")
    return _Origin.CLOSED if is_closed else _Origin.OTHER


def is_from_numpy(function: types.FunctionType) -> bool:
    return _origin(module_of(function)) is _Origin.NUMPYS_ARRAY_CODE


def is_from_a_known_library(function: types.FunctionType) -> bool:
    """Whether the tracer may know it by its identity, rather than by guarding its code and all that it reads."""
    return _is_known_library(module_of(function))


@functools.lru_cache(1024)
def _is_known_library(module: str) -> bool:
    return module.partition(".")[0] in ("numpy", "collections") or module.startswith(("onepass.ops.", _POLYFILLS))


@functools.lru_cache(1024)
def is_in_no_table(module: str) -> bool:
    """Whether the tracer has neither a capture nor a rule for any function of the module."""
    return _origin(module) is _Origin.OTHER and module.partition(".")[0] not in labelled.PACKAGES


def should_enter(trace: Trace, site: Site, function: Any, arguments: Collection[Any] = ()) -> bool:
    """The user's own code, NumPy's code on arrays, and what else is handed an array or is a method of its holder.

    Of the standard library it is only `dataclasses.replace`.
    """
    code, origin = function.__code__, _origin(module := module_of(function))
    if not helpers.can_be_copied(function) or needs_borrowed_references(code):
        return False
    if origin is not _Origin.OTHER:
        return origin is not _Origin.CLOSED or bool(trace.recorder.is_active and function in _DATACLASS_CODE)
    if "-packages" not in code.co_filename or (package := module.partition(".")[0]) in (trace.home, "onepass"):
        return True
    if trace.recorder.is_active and package == site.module.partition(".")[0]:
        return True  # Calling it as it is would end the recording.
    if not ARRAY_TYPES.isdisjoint(map(type, arguments)) or labelled.is_handed_to(function, arguments):
        return True
    return any(map(_holds_an_array, itertools.islice(arguments, 1))) and is_in_no_table(module)


def _holds_an_array(thing: object) -> bool:
    """Whether a method's `self` has one among its attributes, as a simulation's grid does."""
    kind = type(thing)
    if not kind.__dictoffset__ or type(find(kind, "__dict__")) is not types.GetSetDescriptorType:
        return False
    attributes = object.__getattribute__(thing, "__dict__")
    is_short = type(attributes) is dict and len(attributes) <= _MOST_ATTRIBUTES
    return is_short and np.ndarray in map(type, attributes.values())


def is_skipped(trace: Trace, function: types.FunctionType) -> bool:
    """Whether it has never put anything off, and calling it as foreign code would cut no batch short."""
    if not trace.limits.findings.is_idle.get(id(function.__code__)):
        return False
    return trace.limits.is_thrifty and not (trace.buffers.all or trace.draft or trace.tensors)


def objection(trace: Trace, function: types.FunctionType) -> str:
    """Why a function that could be entered is better called as it is, if so."""
    rewritten, limits = _copies(trace, function).get(id(function.__code__)), trace.limits
    if not (rewritten or trace.tensors or limits.allows_rewriting(trace.journal.counts(), trace.recorder.is_active)):
        if trace.draft:
            trace.draft.close()  # The statement is not at fault, so it is not cut.
        return "tracing has taken its share of the time"
    hooked = rewritten and rewritten.code
    if not is_from_numpy(function) and crossing.is_hopeless_recursion(trace, function.__code__, hooked):
        return "its recursive calls are too small to trace"
    return ""


def _unit(trace: Trace, function: types.FunctionType) -> loops.Unit | None:
    """The states of the function's loops and fragments, if it is to have any."""
    code = function.__code__
    may_start_fragments = trace.limits.wants_fragments and not (trace.recorder.is_active or trace.draft)
    if not (may_start_fragments and trace.survey.is_busy(code)):
        if id(code) in _rewritten or not helpers.has_loop(code):
            return None
    if code.co_flags & helpers.RUNS_LATER or is_from_a_known_library(function):
        return None
    return loops.unit_of(function, trace.owner)


def _copies(trace: Trace, function: types.FunctionType) -> dict[int, Rewritten]:
    """Where the function's hooked copy is kept. One that has entry points or fragments belongs with their states."""
    return unit.hooked if (unit := _unit(trace, function)) else _rewritten


def _hooked(trace: Trace, function: types.FunctionType) -> Rewritten:
    code, copies = function.__code__, _copies(trace, function)
    if not (rewritten := copies.get(id(code))):
        with trace.limits.ledger.spending(), locks.building, interrupts.in_imports():
            if unit := _unit(trace, function):
                rewritten = rewrite(unit.region.flow, module_of(function), trace.hooks, unit.entries)
            else:
                rewritten = rewrite(Flow(code), module_of(function), trace.hooks)
                _originals[id(code)] = weakref.ref(code, functools.partial(_forget, id(code), _rewritten, _originals))
        copies[id(code)] = rewritten
    return rewritten


def _forget(key: int, rewritten: dict[int, Any], originals: dict[int, Any], _: object) -> None:
    rewritten.pop(key, None)
    originals.pop(key, None)


def enter(trace: Trace, site: Site, function: types.FunctionType) -> types.FunctionType:
    code, rewritten = function.__code__, _hooked(trace, function)
    if not is_from_numpy(function):
        trace.keeper.codes.add(id(rewritten.code))
        trace.survey.note_entered(code, rewritten.code)
    if trace.shadows:
        trace.shadows.hand_over(None)
    for name in rewritten.nonlocals:
        cells = function.__closure__ or ()
        trace.journal.before_write(cells[code.co_freevars.index(name)])
    if rewritten.has_handlers:
        trace.before_handlers(rewritten.code, site, not (code.co_name in _ONLY_CONVERT and is_from_numpy(function)))
    if trace.recorder.is_first_visit(function):
        _guard_globals_and_cells(trace, trace.recorder, function, rewritten)
    return helpers.with_code(function, rewritten.code)


def _guard_globals_and_cells(trace: Trace, recorder: Recorder, function: Any, rewritten: Rewritten) -> None:
    """Whatever the function can read without a hook is a source from the start: globals, cells and defaults."""
    space = function.__globals__
    recorder.note_literal(function.__code__.co_consts)
    if _origin(module_of(function)) is not _Origin.OTHER and function not in _DATACLASS_CODE:  # These do not change.
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        recorder.note_literal((*defaults, *map(space.get, rewritten.globals)))
        return
    if recorder.name_of(function):
        for part in ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "__closure__"):
            if (value := getattr(function, part)) is not None:
                recorder.note_read(function, part, value, True)
                if part in ("__defaults__", "__kwdefaults__", "__closure__"):
                    recorder.open(value)
        for cell in function.__closure__ or ():
            try:
                recorder.note_read(cell, "cell_contents", cell.cell_contents, True)
                trace.note_place(flags.attribute, cell, "cell_contents", cell.cell_contents)
            except ValueError:
                recorder.abort(f"a variable of {function.__qualname__} has no value", None)
    elif not recorder.name_of(space):
        recorder.abort(f"{function.__qualname__} comes from where the trace cannot follow", None)
    spaces.note_globals(trace, recorder, space, function.__builtins__, rewritten.globals)
