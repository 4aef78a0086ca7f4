"""What rewritten code calls. Each hook gets its constants, and then the items of the stack in their order there."""

from __future__ import annotations

import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion import inert, iterators
from onepass.fusion.bytecode.origins import Instruction, Move, leaves
from onepass.fusion.bytecode.points import Point
from onepass.fusion.bytecode.rewriter import DECLINED, Head
from onepass.fusion.bytecode.versions import LAZY_IMPORT, NOTHING
from onepass.fusion.inert import CONTAINERS, VALUES, is_value
from onepass.fusion.lookup import ABSENT, find
from onepass.fusion.pending.buffers import HELD_ONCE
from onepass.fusion.replay.guards import twin_of
from onepass.fusion.trace.journal import IS_AN_IMPORT
from onepass.fusion.trace.shadows import Shadows
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.tracer import (
    attributes,
    builtin_calls,
    calls,
    containers,
    crossing,
    elision,
    fragments,
    imports,
    operators,
    subscripts,
)
from onepass.fusion.tracer.elision import LEAST_BYTES
from onepass.fusion.tracer.pauses import Pause
from onepass.support.frames import uncounted

_current = current.get
_count, _ARRAY = sys.getrefcount, np.ndarray

_ONLY_ON_THE_STACK = (lambda argument: _count(argument))(object()) + 1
"""The reference count that a hook sees for an operand that has no name."""


def _trace() -> Trace | None:
    """The trace, once any finaliser that is due has run."""
    if not (trace := _current()):
        return None
    if held := trace.keeper.held:
        # Nearly always all that is held has other references too, and this test is the quickest way to see that.
        if trace.iterators or trace.keeper.arrays or min(map(_count, held.values())) <= HELD_ONCE:
            trace.settle()
    return trace


settle = _trace
"""After an instruction that drops a reference. The next one may have no hook, and read what a finaliser sets."""


def binary(site: Instruction, function: Callable[..., Any], left: Any, right: Any) -> Any:
    if (trace := _trace()) is None:
        return DECLINED
    if trace.shadows:
        left, right = _numeric_operands(trace.shadows, site, left, right)
    if (type(left) is _ARRAY and left.nbytes >= LEAST_BYTES) or (type(right) is _ARRAY and right.nbytes >= LEAST_BYTES):
        names = _count(left) - _ONLY_ON_THE_STACK, _count(right) - _ONLY_ON_THE_STACK
        if in_place := elision.reuse(trace, function, left, right, names):
            return operators.operate(trace, site, in_place[0], in_place[1:], must_run=True)
        if function is operator.pow and elision.may_keep_byte_order(trace, left, names[0]):
            return _left_to_the_instruction(trace, site, function)
    return operators.operate(trace, site, function, (left, right))


def unary(site: Instruction, function: Callable[..., Any], operand: Any) -> Any:
    if (trace := _trace()) is None:
        return DECLINED
    if trace.shadows:
        (operand,) = _numeric_operands(trace.shadows, site, operand)
    names = _count(operand) - _ONLY_ON_THE_STACK
    if elision.may_keep_byte_order(trace, operand, names):
        return _left_to_the_instruction(trace, site, function)
    return operators.operate(trace, site, function, (operand,))


def _numeric_operands(shadows: Shadows, site: Instruction, *operands: Any) -> Sequence[Any]:
    """An operator's operands, with their twins if those can go no further than its arithmetic."""
    twins = shadows.operands(site, sys._getframe(2), *operands)
    if operators.NUMERIC.issuperset(map(type, operands)):
        return twins
    shadows.pin(twins)
    return operands


def _left_to_the_instruction(trace: Trace, site: Site, function: Callable[..., Any]) -> Any:
    trace.foreign(site, function.__name__, "NumPy may reuse its byte-swapped operand")
    return DECLINED


def observe(result: Any) -> None:
    if trace := _current():
        if trace.call_in_progress:
            if (shadows := trace.shadows) and shadows.follows(result):
                trace.observe(twin := twin_of(result))
                shadows.note_result(twin)
            else:
                trace.observe(result)
        elif trace.keeper.is_stale:
            trace.keeper.note_result(result)
        if trace.keeper.held:
            settle()


def foreign(site: Site, what: str) -> None:
    if trace := _trace():
        trace.foreign(site, what)


def test(site: Instruction, value: Any) -> None:
    """Before a value's truth is asked."""
    if type(value) is not bool and (trace := _trace()):
        kind = type(value)
        if kind is int and trace.shadows and len(site.operands) == 1:
            twins = trace.shadows.operands(site, sys._getframe(1), value)
            trace.run(inert.Call(site, bool, twins, {}, [], inert.Kind.ARITHMETIC))
        elif kind in VALUES:
            trace.pin(value)
        elif kind in CONTAINERS:
            containers.note_size(trace, value)
        elif kind in ARRAY_TYPES:
            calls.inspect(trace, site, value)
        elif not attributes.lacks(trace, kind, "__bool__", "__len__"):
            trace.foreign(site, f"the truth of a {kind.__name__}")


def compare_identities(left: Any, right: Any) -> None:
    if right is not None and (trace := _trace()):
        trace.recorder.note_identity_test(left, right)


def at_head(is_back_edge: bool, head: Head, *iterator: Any) -> bool:
    """Returns whether the frame goes on in the loop's unhooked copy."""
    frame = sys._getframe(1)
    if not (trace := _trace()):
        pause: Any = _current()
        return pause is None or crossing.at_paused_head(pause, head, is_back_edge, frame, iterator)
    if is_back_edge and trace.draft and trace.draft.frame is frame:
        trace.draft.reach_head(head.place)
    return crossing.at_head(trace, head, is_back_edge, frame, iterator)


@uncounted
def at_point(reference: Callable[[], Point | None]) -> tuple[Any, ...] | None:
    """Between two statements. Returns the outcome of a fragment, if one has run from here."""
    if (point := reference()) and (trace := _trace()):
        if trace.journal.timings.is_on:
            trace.journal.timings.reach(point)
        if trace.draft or (point.is_start and not point.is_cut):
            return fragments.at_point(trace, point, sys._getframe(1))
    elif point and isinstance(pause := _current(), Pause):
        pause.reach(point)
    return None


def begin() -> None:
    """At the start of a function."""
    if (trace := _current()) and trace.shadows:
        trace.shadows.begin(sys._getframe(1))


def before_moves(moves: tuple[Move, ...]) -> None:
    """Before variables are set, or their values go where a small integer cannot be followed."""
    if trace := _current():
        if trace.shadows:
            trace.shadows.move(sys._getframe(1), moves)
        if trace.draft and trace.draft.frame is sys._getframe(1):
            trace.draft.note_stores([name for name, _ in moves if name])


unwrapped = iterators.unwrapped


# Items and attributes


def _subscript_operands(shadows: Shadows, site: Instruction, *operands: Any) -> Sequence[Any]:
    """Only an array takes twins. It is the last operand but one, and the key is the last."""
    twins = shadows.operands(site, frame := sys._getframe(2), *operands)
    if type(operands[-2]) in ARRAY_TYPES:
        return twins
    shadows.move(frame, [(None, each) for each in leaves(site.operands)])
    return operands


def get_item(site: Instruction, container: Any, key: Any) -> Any:
    if (trace := _trace()) is None:
        return DECLINED
    if trace.shadows:
        container, key = _subscript_operands(trace.shadows, site, container, key)
    return (subscripts if type(container) in ARRAY_TYPES else containers).get_item(trace, site, container, key)


def set_item(site: Instruction, value: Any, container: Any, key: Any) -> Any:
    if (trace := _trace()) is None:
        return DECLINED
    if trace.shadows:
        value, container, key = _subscript_operands(trace.shadows, site, value, container, key)
    return (subscripts if type(container) in ARRAY_TYPES else containers).set_item(trace, site, container, key, value)


def delete_item(site: Site, container: Any, key: Any) -> None:
    if trace := _trace():
        trace.journal.before_write(container)
        trace.foreign(site, f"deleting from a {type(container).__name__}")


def contains(site: Site, item: Any, container: Any) -> None:
    if trace := _trace():
        containers.before_search(trace, site, container, item)


def iterate(site: Site, is_lazy: bool, iterable: Any) -> Any:
    return iterable if (trace := _trace()) is None else containers.iterable(trace, site, iterable, is_lazy)


def merge(site: Site, mapping: Any) -> None:
    if trace := _trace():
        if type(mapping) is dict and is_value(tuple(mapping)):  # Another key may have an `__eq__`.
            containers.look_into(trace, mapping)
        else:
            trace.foreign(site, f"unpacking a {type(mapping).__name__}")


def hash_keys(site: Site, step: int, *items: Any) -> None:
    if trace := _trace():
        if is_value(keys := items[::step]):
            trace.pin(keys)
        else:
            trace.foreign(site, "hashing a key")


@uncounted
def get_attribute(site: Instruction, name: str, owner: Any) -> Any:
    if (trace := _trace()) is None:
        return DECLINED
    if trace.shadows:
        trace.shadows.pin(trace.shadows.operands(site, sys._getframe(1), owner))
    value = attributes.get(trace, site, owner, name, is_result=True)
    if type(value) is attributes.Getter:
        return calls.choose(trace, site, value.function, (owner,), {})(owner)
    return DECLINED if value is ABSENT else value


@uncounted
def get_inherited(site: Instruction, name: str, function: Any, cls: Any, instance: Any) -> Any:
    """`super().name`, which is one instruction from Python 3.12."""
    if trace := _trace():
        if function is super and calls.is_instance_of(cls, instance):
            return get_attribute(site, name, super(cls, instance))
        trace.foreign(site, "super")
    return DECLINED


def import_module(site: Site, name: str, level: int, members: Any) -> None:
    if trace := _trace():
        imports.before_import(trace, site, sys._getframe(1), name, level, members)


def import_member(site: Site, name: str, module: Any) -> None:
    if trace := _trace():
        if type(module) is types.ModuleType:
            attributes.get(trace, site, module, name)
        else:
            trace.foreign(site, f"importing {name}")


def format_value(site: Site, *value_and_spec: Any) -> None:
    if trace := _trace():
        trace.journal.opaque_calls += 1
        if inert.is_plain_text(value_and_spec) and not any(spec.endswith("n") for spec in value_and_spec[1:]):
            trace.pin(value_and_spec)
        else:
            trace.foreign(site, "formatting a string")


def set_attribute(site: Instruction, name: str, value: Any, owner: Any) -> None:
    if trace := _trace():
        if trace.shadows:
            value, _ = trace.shadows.operands(site, sys._getframe(1), value, owner)
        attributes.before_store(trace, site, owner, name, value)


def delete_attribute(site: Site, name: str, owner: Any) -> None:
    if trace := _trace():
        trace.journal.before_store(owner, name, True)
        trace.foreign(site, f"deleting the attribute {name}")


def load_global(site: Site, name: str) -> None:
    if (trace := _trace()) and type(sys._getframe(1).f_globals.get(name)) is LAZY_IMPORT:
        trace.foreign(site, f"the lazy import of {name}", IS_AN_IMPORT)


def delete_global(site: Site, name: str) -> None:
    if trace := _trace():
        trace.journal.before_store(sys._getframe(1).f_globals, name, False)
        trace.foreign(site, f"deleting the global {name}")


def set_global(site: Instruction, name: str, value: Any) -> None:
    if trace := _trace():
        space = (frame := sys._getframe(1)).f_globals
        if trace.shadows:
            (value,) = trace.shadows.operands(site, frame, value)
            trace.shadows.before_setting_global(frame, name, value)
        if trace.recorder.is_active and not trace.recorder.name_of(space):
            trace.prevent_replay(site, f"it sets the global {name}")
        containers.set_item(trace, site, space, name, value)


def set_cell(value: Any) -> None:
    """A closure that shares the cell may be held by foreign code."""
    if (trace := _trace()) and trace.has_escapes and not trace.recorder.is_active:
        trace.before_store(value)


# Calls


def _chosen(site: Instruction, first: Any, second: Any, arguments: Any, keywords: Any) -> Any:
    """The callable to be called with the original arguments. The two first slots may hold a `self`."""
    function = first if second is NOTHING else second if first is NOTHING else functools.partial(first, second)
    if not (trace := _trace()):
        return function
    if not trace.shadows:
        return calls.choose(trace, site, function, arguments, keywords)
    frame = sys._getframe(2)
    while frame.f_globals is globals():
        frame = frame.f_back  # type: ignore[assignment]
    twins = trace.shadows.operands(site, frame, *arguments, *keywords.values())
    named = dict(zip(keywords, twins[len(arguments) :], strict=True))
    return calls.choose_with_twins(trace, site, function, (arguments, keywords), (twins[: len(arguments)], named))


def _references(first: Any, second: Any, values: tuple[Any, ...]) -> tuple[int, int, int]:
    return _count(first), _count(second), _count(values[0]) if values else 0


def _note_temporary(first: Any, second: Any, values: tuple[Any, ...], counts: tuple[int, int, int]) -> None:
    """An unnamed array that is handed to `sum` or its kin dies with the call, so it need never be written."""
    slot, function = (0, first) if second is NOTHING else (1, second if first is NOTHING else None)
    if type(function) is types.BuiltinFunctionType and type(function.__self__) is _ARRAY:
        is_unnamed = counts[slot] == _UNNAMED[slot] + 1 and _count(function.__self__) == HELD_ONCE
        array, function = function.__self__, getattr(_ARRAY, function.__name__, None)
    elif type(function) is DISPATCHER and values and type(values[0]) is _ARRAY:
        is_unnamed, array = counts[2] == _UNNAMED[2] + 1, values[0]
    else:
        return
    if is_unnamed and function in inert.READ_ONCE and (trace := _trace()):
        trace.temporary = weakref.ref(array)


_UNNAMED = (lambda first, second, *values: _references(first, second, values))(object(), object(), object())
"""What `_references` returns to a hook for objects that are nowhere else. The caller's stack adds one to each."""


def call(site: Instruction, names: tuple[str, ...], first: Any, second: Any, *values: Any) -> Any:
    counts = _references(first, second, values)
    _note_temporary(first, second, values, counts)
    if not names:
        return _chosen(site, first, second, values, {})
    return _chosen(site, first, second, values[: -len(names)], dict(zip(names, values[-len(names) :], strict=True)))


def call_with_names(site: Instruction, first: Any, second: Any, *values: Any) -> Any:
    counts = _references(first, second, values)
    _note_temporary(first, second, values, counts)
    return call(site, values[-1], first, second, *values[:-1])


def call_unpacked(site: Instruction, first: Any, second: Any, arguments: Any, keywords: Any = NOTHING) -> Any:
    if trace := _trace():
        if type(arguments) in (tuple, list):
            containers.look_into(trace, arguments)
            return _chosen(site, first, second, tuple(arguments), {} if keywords is NOTHING else keywords)
        trace.foreign(site, f"unpacking a {type(arguments).__name__}")
    return first if second is NOTHING else second


def _is_generator_expression(function: object) -> bool:
    return type(function) is types.FunctionType and function.__code__.co_name == "<genexpr>"


def call_for(site: Instruction, first: Any, second: Any, consumer: Any) -> Any:
    """A call with no arguments but perhaps `self`, whose result goes straight to `consumer`."""
    if (trace := _trace()) and _is_generator_expression(first):
        if (
            builtin_calls.consumes_generators(consumer)
            and (iterators.remaining(second) or 0) <= inert.LARGEST_CONTAINER
        ):
            return builtin_calls.generator(trace, site, first, second)
    counts = _references(first, second, ())
    _note_temporary(first, second, (), counts)
    return _chosen(site, first, second, (), {})


@uncounted
def call_to_unpack(site: Instruction, first: Any, second: Any) -> Any:
    """As `call_for`, where the result becomes the arguments of the next call, which would make a tuple of it."""
    chosen = call_for(site, first, second, tuple)
    return (lambda: tuple(chosen())) if _is_generator_expression(first) else chosen


# Exceptions


def enter_context(site: Site, manager: Any) -> None:
    if trace := _trace():
        if type(manager) is not np.errstate:
            trace.foreign(site, f"entering a {type(manager).__name__}")
            trace.is_in_unknown_context = True
        trace.forget_modes()


def special_methods(site: Site, name: str, manager: Any) -> Any:
    enter_context(site, manager)
    method = find(type(manager), name)
    if method is None or type(method) in (types.FunctionType, types.MethodDescriptorType):
        return manager
    bound = method.__get__(manager, type(manager)) if hasattr(type(method), "__get__") else method
    return _Bound(bound)


class _Bound:
    """Stands in for a context manager whose `__enter__` or `__exit__` is no ordinary method, and calls that."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    @uncounted
    def __enter__(self, *arguments: Any) -> Any:
        return self._method(*arguments)

    __exit__ = __enter__


def leave() -> None:
    """At the end of a protected block. An interrupt during its kernels has to find the handler still in place."""
    if (trace := _trace()) and trace.is_protected():
        trace.flush()


def exit_context(site: Site) -> None:
    if trace := _trace():
        if trace.is_in_unknown_context:
            trace.foreign(site, "leaving a with statement")
        trace.forget_modes()


def caught() -> None:
    if not (trace := _trace()):
        return
    if trace.draft:
        trace.prevent_replay(None, "it catches an error")
    trace.recorder.note_caught()
    if trace.call_in_progress:
        call, trace.call_in_progress = trace.call_in_progress, None
        if call.arrays or trace.recorder.varies(call.arguments):
            trace.prevent_replay(call.site, f"it catches an error of {call.name}")
