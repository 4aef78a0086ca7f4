"""Takes a call to a back end. This is all of dispatch; the native entry is a short cut through it for warm calls.

Operators go through `dispatch.call(operator, *arguments)`. That name is rebound when the runtime loads and while
a profile is recording, so that neither costs a test on each call.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass import backends, interop
from onepass.dispatch import cache
from onepass.dispatch.policy import ALWAYS_WORTH_PLANNING
from onepass.dispatch.signature import Operator, describe, sign
from onepass.ir.problem import Problem, Refusal
from onepass.runtime import loader
from onepass.runtime.loader import WORTH_OF_A_CALL, WORTH_PLANNING
from onepass.runtime.state import counters
from onepass.support import profiling, settings

_worth_so_far = 0
_shortcut_for = interop.shortcuts.get


def _on_other_types(operator: Operator, *arguments: Any) -> Any:
    """A call whose operands may be more than arrays and numbers; and any call before the runtime is loaded."""
    try:
        if shortcut := _shortcut_for((operator.plan, *map(type, arguments))):
            if (result := shortcut(_enter, operator, arguments)) is not NotImplemented:
                return result
        unwrapped = interop.Unwrapped(operator, arguments)
    except interop.Diversion as diversion:
        profiling.note(profiling.NO_EVENT)
        return diversion.serve(operator, arguments)
    except Refusal as refusal:
        return _to_numpy(str(refusal), operator, arguments)
    if unwrapped.is_plain:
        return _on_miss(_repeats_before_loading(operator, arguments), operator, *arguments)
    if loader.runtime and not shortcut:  # A shortcut may compile code of its own.
        unwrapped.leave_shortcut()
    return unwrapped.run(_enter)


def _repeats_before_loading(operator: Operator, arguments: Sequence[Any]) -> int:
    """Until the native entry counts each signature's repeats, all calls count together."""
    global _worth_so_far
    with contextlib.suppress(Exception):
        _worth_so_far += operator.size(*arguments) + WORTH_OF_A_CALL
    return WORTH_PLANNING if _worth_so_far >= WORTH_PLANNING or settings.backend() != "auto" else 0


def _on_miss(repeats: int, operator: Operator, *arguments: Any) -> Any:
    """A call on arrays and numbers that the native entry has no record of, and has now seen so many times."""
    try:
        size = operator.size(*arguments)
    except Exception:
        size = ALWAYS_WORTH_PLANNING  # The planner will find out what is wrong, if it is worth loading.
    if (size + WORTH_OF_A_CALL) * repeats < WORTH_PLANNING:
        return _to_numpy("too small to plan until it has repeated", operator, arguments)
    if repeats == 1 and size < ALWAYS_WORTH_PLANNING and not (allowance := cache.allowances[operator.name]).take():
        result = _to_numpy("new shapes are coming too quickly to plan each one", operator, arguments)
        allowance.note_numpy_done()
        return result
    return _plan_and_run(operator, arguments)


def _plan_and_run(operator: Operator, arguments: Sequence[Any]) -> Any:
    backend = settings.backend()
    if backend == "numpy" or loader.failure or sys.is_finalizing():  # By then nothing can be imported.
        return _to_numpy(loader.failure, operator, arguments)
    try:
        signature = sign(operator, arguments)
    except Refusal as refusal:
        return _to_numpy(str(refusal), operator, arguments)
    entry = cache.primitive(
        (backend, signature.key), lambda: build(lambda: operator.plan(*describe(operator, arguments)), backend)
    )
    entry.referents = entry.referents or signature.referents
    if loader.runtime and (entry.backend == "numpy" or not entry.reason):
        if key := loader.runtime.key(backend, operator, *arguments):
            cache.file_natively(entry, key, _warm_form(entry), signature.referents)
    if entry.primitive is None:
        return _to_numpy(entry.reason, operator, arguments)
    if unsafe := overlapping(entry, signature.operands):
        copies = {id(array): array.copy(order="K") for array in unsafe}
        separate = operator.map(
            lambda thing, role: thing if role.is_output else copies.get(id(thing), thing), arguments
        )
        return _plan_and_run(operator, separate)
    profiling.note(entry.backend, entry.reason)
    result = entry.primitive.run(signature.operands)
    return _to_numpy("an index or a scalar is out of range", operator, arguments) if result is None else result


def _warm_form(entry: cache.Entry) -> object:
    """What the native entry runs: the jit's image, a function for any other primitive, or None for NumPy."""
    if entry.primitive is None or entry.backend == "jit":
        return entry.primitive and entry.primitive.image

    def run(operands: list[Any]) -> Any:
        if entry.primitive.hazards and overlapping(entry, operands):
            return None
        profiling.note(entry.backend)
        return entry.primitive.run(operands)

    return run


def build(plan: Callable[[], Problem], backend: settings.BackendName) -> cache.Entry:
    """Plan a call, and offer it to the back ends."""
    try:
        problem = plan()
    except (Refusal, TypeError, ValueError, IndexError, OverflowError) as error:  # Planners put questions to NumPy.
        return cache.Entry("numpy", str(error))
    name, primitive, reason = backends.build(problem, backend)
    return cache.Entry(name, reason, primitive, primitive.size if primitive else 0)


def overlapping(entry: cache.Entry, operands: Sequence[Any]) -> list[Any]:
    """The inputs that have to be copied before a primitive may write its outputs."""
    unsafe = []
    for hazard in entry.primitive.hazards:
        output, source = operands[hazard.output], operands[hazard.input]
        if type(source) is np.ndarray and np.may_share_memory(output, source):
            if not (hazard.may_coincide and (output is source or output.ctypes.data == source.ctypes.data)):
                unsafe.append(source)
    return unsafe


def _to_numpy(reason: str, operator: Operator, arguments: Sequence[Any]) -> Any:
    profiling.note("numpy", reason)
    return operator.reference(*arguments)


def hand_over(name: str, reason: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Give NumPy a form of call that no kernel serves."""
    if not profiling.active:
        return function(*arguments, **keywords)

    def noted() -> Any:
        profiling.note("numpy", reason)
        return function(*arguments, **keywords)

    return profiling.record(name, arguments, noted)


def _recorded(operator: Operator, *arguments: Any) -> Any:
    inputs = [
        each for each, role in zip(arguments, operator.roles, strict=True) if not (role.is_output or role.is_parameter)
    ]
    return profiling.record(operator.name, inputs, _enter, operator, *arguments)


_enter: Callable[..., Any] = _on_other_types
call: Callable[..., Any] = _enter


def rebind() -> None:
    global _enter, call
    _enter = loader.runtime.call if loader.runtime else _on_other_types
    counters.observed = len(profiling.active)
    call = _recorded if profiling.active else _enter


loader.hooks = loader.Hooks(cache.front, cache.lately, interop.routes, _on_miss, _on_other_types, rebind)
