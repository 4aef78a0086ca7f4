"""Entering a Python function: calling a rewritten copy of it, with the same globals, cells and defaults."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from onepass.arrays.sites import Site
from onepass.fusion.bytecode.rewriter import Rewritten, rewrite
from onepass.fusion.bytecode.versions import needs_borrowed_references
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.trace import flags
from onepass.fusion.trace.state import Trace

_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NUMPYS_ARRAY_CODE = ("numpy._core.", "numpy.lib._", "numpy.linalg.", "numpy.fft._helper")
_NUMPYS_OTHER_CODE = ("numpy.lib._npyio", "numpy.lib._format", "numpy._core.arrayprint", "numpy._core.memmap")
_DATACLASS_CODE = [vars(dataclasses).get(name) for name in ("replace", "_replace", "_is_dataclass_instance")]
_VISITS_BEFORE_REPLAY = 2
_ONLY_CONVERT = ("norm", "array_equal", "array_equiv")
"""The `try` statements in these functions of NumPy's do no more than convert or check an argument."""
_OURS = "onepass.fusion.tracer.polyfills"

_rewritten: dict[int, tuple[weakref.ref[types.CodeType], Rewritten]] = {}
"""By the identity of the original: equal code objects may come from different files."""


def module_of(function: types.FunctionType) -> str:
    return name if type(name := dict.get(function.__globals__, "__name__")) is str else ""


def is_from_numpy(function: types.FunctionType) -> bool:
    module = module_of(function)
    return (
        module.startswith(_NUMPYS_ARRAY_CODE) and not module.startswith(_NUMPYS_OTHER_CODE) and ".tests." not in module
    )


def is_from_a_known_library(function: types.FunctionType) -> bool:
    """Whether the tracer may know it by its identity, rather than by guarding its code and all that it reads."""
    module = module_of(function)
    return module.partition(".")[0] in ("numpy", "collections") or module.startswith(("onepass.ops.", _OURS))


def should_enter(trace: Trace, function: Any, is_handed_an_array: bool) -> bool:
    """The user's own code, NumPy's code on arrays, and what else is handed an array.

    Of the standard library it is only `dataclasses.replace`.
    """
    code, module = function.__code__, module_of(function)
    spaces = function.__globals__, function.__builtins__
    if code.co_flags & _RUNS_LATER or any(type(space) is not dict for space in spaces):
        return False
    if needs_borrowed_references(code):
        return False
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "onepass":
        return module in (_OURS, "onepass.gradients") or bool(trace.recorder and function in _DATACLASS_CODE)
    if package == "numpy" and ".tests." not in module:
        return is_from_numpy(function)
    return is_handed_an_array or package == trace.home or "-packages" not in code.co_filename


def fused_by_itself(trace: Trace, function: types.FunctionType) -> Callable[..., Any] | None:
    """A long helper that keeps being called from code which cannot be replayed gains more from a replay of its own."""
    found = _rewritten.get(id(function.__code__))
    if trace.tensors or trace.journal.undoes:
        return None
    if not (found and found[1].is_long) or function.__closure__ or is_from_numpy(function):
        return None
    trace.visits[function] += 1
    if trace.recorder or trace.visits[function] <= _VISITS_BEFORE_REPLAY:
        return None
    trace.journal.helpers += 1
    return trace.fuse_helper(function)


def enter(trace: Trace, site: Site, function: types.FunctionType) -> types.FunctionType:
    code = function.__code__
    found = _rewritten.get(id(code))
    if not found or found[0]() is not code:
        hooks = importlib.import_module("onepass.fusion.tracer.hooks")  # They enter functions in their turn.
        forget = functools.partial(_rewritten.pop, id(code))
        found = _rewritten[id(code)] = weakref.ref(code, forget), rewrite(code, module_of(function), hooks)
    rewritten = found[1]
    if survey := trace.journal.survey:
        survey.entered[id(rewritten.code)] = id(code)
    if not is_from_numpy(function):
        trace.keeper.codes.add(id(rewritten.code))
    for name in rewritten.nonlocals:
        cells = function.__closure__ or ()
        trace.journal.before_write(cells[code.co_freevars.index(name)])
    if rewritten.has_handlers:
        trace.before_handlers(rewritten.code, site, not (code.co_name in _ONLY_CONVERT and is_from_numpy(function)))
    if trace.recorder and trace.recorder.is_first_visit(function):
        _guard_globals_and_cells(trace, trace.recorder, function, rewritten)
    copy = types.FunctionType(rewritten.code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _guard_globals_and_cells(trace: Trace, recorder: Recorder, function: Any, rewritten: Rewritten) -> None:
    """Whatever the function can read without a hook is a source from the start: globals, cells and defaults."""
    space = function.__globals__
    recorder.note_literal(function.__code__.co_consts)
    if is_from_numpy(function) or module_of(function) == _OURS:  # These do not change.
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
    for name in rewritten.globals:
        if name in space:
            recorder.note_read(space, name, space[name], False)
            trace.note_place(flags.item, space, name, space[name])
            continue
        recorder.note_absence(space, name, False)
        if name in function.__builtins__:
            recorder.note_builtin(function.__builtins__, name)
