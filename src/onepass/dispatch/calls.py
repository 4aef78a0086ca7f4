"""Takes an operator's call to a back end. This is all of dispatch; the native entry is a short cut for warm calls."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from onepass import interop
from onepass.dispatch import cache, families, policy
from onepass.dispatch.signature import describe, sign
from onepass.interop import unwrapping
from onepass.ir.operators import Operator
from onepass.ir.problem import Refusal
from onepass.runtime import loader
from onepass.runtime.state import counters
from onepass.support import interrupts, locks, profiling, settings

_TOO_SMALL = "too small to plan until it has repeated"
_DECLINED = "an index or a scalar is out of range, or another library has replaced the ufunc's loop"


class Dispatcher:
    """The entry points of dispatch: Python functions at first, and the native entry's once that is compiled."""

    __slots__ = ("call", "call_unrecorded", "key", "work_so_far")

    def __init__(self) -> None:
        self.call: Callable[..., Any] = _call
        """`call(operator, *arguments)` is the body of every public operator."""
        self.call_unrecorded: Callable[..., Any] = _on_other_types
        """The same, without an event in the profiles."""
        self.key: Callable[..., bytes | None] | None = None
        """`key(backend, operator, *arguments)` is what the native entry would look up."""
        self.work_so_far = 0
        """The elements of all calls since the last plan, while there is no native entry."""

    def go_native(self) -> None:
        with locks.building, interrupts.in_imports():
            if not self.key:
                from onepass.dispatch import entry

                slow_paths = entry.SlowPaths(_call, _on_miss, _on_other_types)
                self.call, self.call_unrecorded, self.key = entry.load(slow_paths)


def _call(operator: Operator, *arguments: Any) -> Any:
    if not profiling.active:
        return dispatcher.call_unrecorded(operator, *arguments)
    inputs = [
        each for each, role in zip(arguments, operator.roles, strict=True) if not (role.is_output or role.is_parameter)
    ]
    return profiling.record(operator.name, inputs, dispatcher.call_unrecorded, operator, *arguments)


def _on_other_types(operator: Operator, *arguments: Any) -> Any:
    """A call whose operands may be more than arrays and numbers; and any call before there is a native entry."""
    try:
        return unwrapping.call_adapted(operator, arguments, dispatcher.call_unrecorded, _on_plain_types)
    except interop.NeedsGradient:
        pass
    with locks.building, interrupts.in_imports():
        from onepass import gradients
    return gradients.call(operator, arguments)


def _on_plain_types(operator: Operator, *arguments: Any) -> Any:
    """Until the native entry counts each signature's repeats, a call is planned when all together are worth it."""
    with contextlib.suppress(Exception):
        dispatcher.work_so_far += operator.size(*arguments) + policy.WORTH_OF_A_CALL
    if dispatcher.work_so_far < policy.WORTH_PLANNING and settings.backend() == "auto":
        return _to_numpy(_TOO_SMALL, operator, arguments)
    dispatcher.work_so_far = 0
    return _plan_and_run(operator, arguments)


def _on_miss(repeats: int, operator: Operator, *arguments: Any) -> Any:
    """A call on arrays and numbers that the native entry has no record of, and has now seen so many times."""
    try:
        size = operator.size(*arguments)
    except Exception:
        size = policy.ALWAYS_WORTH_PLANNING  # The planner will find out what is wrong.
    if not policy.is_worth_planning(size, repeats):
        return _to_numpy(_TOO_SMALL, operator, arguments)
    pieces = len(arguments[0]) if operator.roles[0].is_plural and type(arguments[0]) in (list, tuple) else 1
    is_for_a_family = repeats <= policy.REPEATS_FOR_A_PLAN and pieces <= families.MOST_PIECES
    if is_for_a_family and (result := families.run(operator, arguments)) is not None:
        profiling.note("jit")
        return result
    if not (budget := policy.budgets[operator.name]).allows(size, repeats, pieces):
        result = _to_numpy("new shapes are coming too quickly to plan each one", operator, arguments)
        budget.note_numpy_done()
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
    entry = cache.primitive(signature.key, lambda: operator.plan(*describe(operator, arguments)))
    entry.referents = entry.referents or signature.referents
    if loader.runtime and not dispatcher.key and policy.is_worth_a_native_entry(counters.hits, counters.misses):
        with contextlib.suppress(MemoryError):
            dispatcher.go_native()
    if dispatcher.key and (entry.backend == "numpy" or not entry.reason):
        if key := dispatcher.key(backend, operator, *arguments):
            cache.add_to_index(entry, key, _warm_action(entry), signature.referents)
    if entry.primitive is None:
        return _to_numpy(entry.reason, operator, arguments)
    if unsafe := entry.overlapping(signature.operands):
        copies = {id(array): array.copy(order="K") for array in unsafe}
        separate = operator.map(
            lambda thing, role: thing if role.is_output else copies.get(id(thing), thing), arguments
        )
        return _plan_and_run(operator, separate)
    profiling.note(entry.backend, entry.reason)
    result = entry.primitive.run(signature.operands)
    return _to_numpy(_DECLINED, operator, arguments) if result is None else result


def _warm_action(entry: cache.Entry) -> object:
    """What the native entry does with a call like this one: see `Record.action`."""
    if entry.primitive is None or entry.backend == "jit":
        return entry.primitive and entry.primitive.executable

    def run(operands: list[Any]) -> Any:
        if entry.primitive.hazards and entry.overlapping(operands):
            return None
        profiling.note(entry.backend)
        return entry.primitive.run(operands)

    return run


def _to_numpy(reason: str, operator: Operator, arguments: Sequence[Any]) -> Any:
    profiling.note("numpy", reason)
    return operator.reference(*arguments)


def fall_back(name: str, reason: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Give NumPy a form of call that no kernel serves, and tell the profiles why."""
    if not profiling.active:
        return function(*arguments, **keywords)

    def noted() -> Any:
        profiling.note("numpy", reason)
        return function(*arguments, **keywords)

    return profiling.record(name, arguments, noted)


dispatcher = Dispatcher()
