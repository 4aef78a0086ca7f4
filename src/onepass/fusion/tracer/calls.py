"""Calls under a trace. Each is an operation of the graph, or inert, or entered, or else foreign."""

from __future__ import annotations

import abc
import functools
import itertools
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.arrays.sites import Site
from onepass.fusion import inert, labelled
from onepass.fusion.base import FusedBase
from onepass.fusion.bytecode.rewriter import DECLINED, is_followed
from onepass.fusion.captures import creation, joins, masks, reductions, registry, scattering, searches, stores, ufuncs
from onepass.fusion.inert import CONTAINERS, LARGEST_CONSTANT, Call, Kind, arrays_in, is_value
from onepass.fusion.lookup import ABSENT, find, is_plain_tuple
from onepass.fusion.tensors import has_tensors
from onepass.fusion.trace.journal import IS_A_SCALAR
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.tracer import (
    attributes,
    classes,
    containers,
    draws,
    elision,
    entering,
    instances,
    operators,
    polyfills,
)
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.support.frames import uncounted

_CAPTURING = (creation, joins, masks, reductions, scattering, searches, stores, ufuncs)
"""Loading these adds their captures to the registry. Naming them here loads them even if imports are lazy."""

Chosen = Callable[..., Any]
"""What the original instruction calls, with the original arguments."""
Arguments = tuple[Sequence[Any], dict[str, Any]]

_LISTED_TYPES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    DISPATCHER,
    type,
    type(np.dtype),
)
"""Callables that hash by identity, so that looking one up runs no code."""
_NO_OWNER = (types.ModuleType, types.NoneType)
_NATIVE_PACKAGES = ("numpy", "random", "_random", "math", "cmath", "numba")
_ERRSTATE = (np.errstate.__enter__, np.errstate.__exit__)
_STACKING = frozenset({np.stack, np.hstack, np.vstack, np.dstack, np.column_stack})
_BY_ROWS = frozenset(
    {np.where, np.array, np.asarray, np.asanyarray, np.ufunc.reduce, np.ufunc.accumulate, np.count_nonzero}
    | {np.empty_like, np.copyto}
    | {np.ndarray.astype, np.ndarray.copy, np.ndarray.argmin, np.ndarray.argmax, np.ndarray.cumsum, np.ndarray.take}
)
"""The captures of these never branch on an array's length, so a call that uses them can be replayed at any length."""
_INSPECTING = (sum, all, any, min, max, sorted, next)
_CONSUMERS = (tuple, list, *_INSPECTING)
"""The built-ins that a generator expression may be traced into. `tuple` and `list` do not look at the items."""


def choose(trace: Trace, site: Site, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Chosen:
    kind = type(function)
    if kind is np.ufunc:
        return _listed(trace, site, function, arguments, keywords)
    if kind is types.FunctionType:
        if entering.is_skipped(trace, function):
            trace.foreign(site, function.__name__, "")
            return function  # type: ignore[no-any-return]
        if entering.is_in_no_table(entering.module_of(function)):
            return _entered(trace, site, function, function, arguments, keywords)
    if kind is types.MethodType:
        chosen = choose(trace, site, function.__func__, (function.__self__, *arguments), keywords)
        return function if chosen is function.__func__ else types.MethodType(chosen, function.__self__)
    if kind is types.BuiltinFunctionType and not issubclass(type(owner := function.__self__), _NO_OWNER):
        return _method(trace, site, function, owner, arguments, keywords)
    if kind in (type, abc.ABCMeta) and (maker := _making(trace, site, function, arguments)):
        return maker
    if kind in _LISTED_TYPES:
        return _listed(trace, site, function, arguments, keywords)
    if kind is _Unhooked:
        return function  # type: ignore[no-any-return]
    if function is object.__setattr__ and len(arguments) == 3 and type(arguments[1]) is str:
        owner, name, value = arguments  # A frozen dataclass sets its fields in this way.
        attributes.before_store(trace, site, owner, name, value, is_direct=True)
        return function
    if kind is types.MethodWrapperType and function.__objclass__ is object and function.__name__ == "__init__":
        if attributes.is_from_within(trace, function):
            return function  # type: ignore[no-any-return]
    if draws.is_method(function) and draws.expect(trace, site, function, arguments, keywords):
        return function  # type: ignore[no-any-return]
    call = find(kind, "__call__")
    if call is functools.partial.__call__:
        attributes.guard_entries(trace, kind, "__call__")
        chosen = choose(trace, site, function.func, (*function.args, *arguments), function.keywords | keywords)
        return function if chosen is function.func else functools.partial(chosen, *function.args, **function.keywords)
    if issubclass(kind, FusedBase):
        if function._exact != trace.exact and trace.journal.undoes:
            trace.foreign(site, function.__name__, "it is fused with another value of exact")
        is_alike = function._exact == trace.exact or trace.journal.undoes
        if is_alike and not _hands_over_tensors(trace, (*arguments, *keywords.values())):
            trace.recorder.note_read(function, "__wrapped__", function.__wrapped__, True)
            trace.recorder.note_read(function, "_exact", function._exact, True)
            return choose(trace, site, function.__wrapped__, arguments, keywords)
    elif type(call) is types.FunctionType and not issubclass(kind, type):
        trace.recorder.note_read(kind, "__call__", call, True)
        return types.MethodType(choose(trace, site, call, (function, *arguments), keywords), function)
    return _foreign(trace, site, function)


def choose_with_twins(trace: Trace, site: Site, function: Any, given: Arguments, twins: Arguments) -> Chosen:
    """As `choose`, where arguments may have twins. Only arithmetic and the functions that are entered take those."""
    shadows, kind = trace.shadows, type(function)
    assert shadows
    if kind is np.ufunc or (kind in _LISTED_TYPES and inert.FUNCTIONS.get(function) is Kind.ARITHMETIC):
        if operators.NUMERIC.issuperset(map(type, given[0])) and not given[1]:
            return choose(trace, site, function, *twins)
    shadows.offer(*twins)
    try:
        return choose(trace, site, function, *given)
    finally:
        shadows.withdraw()


def _hands_over_tensors(trace: Trace, things: Sequence[Any]) -> bool:
    """A fused function converts its tensors and its result, which entering it would leave out."""
    for each in things:
        if type(each) is tuple:
            containers.look_into(trace, each)
            _hands_over_tensors(trace, each)
    return has_tensors(things)


def _making(trace: Trace, site: Site, cls: Any, arguments: Sequence[Any]) -> Chosen | None:
    """A class whose instances can be made under the trace."""
    if (cls in (dict, super) and not arguments) or (cls is super and is_instance_of(*arguments)):
        return cls  # type: ignore[no-any-return]
    if is_plain_tuple(cls):
        instances.note_making(trace, cls)
        return cls  # type: ignore[no-any-return]
    # Only a recorder can tell that the instance stays private.
    if trace.recorder.is_active and instances.is_plain(cls):
        initialise = find(cls, "__init__")
        if entering.should_enter(trace, site, initialise) and not entering.is_from_numpy(initialise):
            instances.note_making(trace, cls)
            return instances.constructor(cls, entering.enter(trace, site, initialise))
    return None


def is_instance_of(cls: Any, *things: Any) -> bool:
    return len(things) == 1 and any(base is cls for base in type(things[0]).__mro__)


def _foreign(trace: Trace, site: Site, function: Any) -> Chosen:
    is_named = issubclass(type(function), (*_LISTED_TYPES, np.ufunc))
    trace.journal.opaque_calls += not _may_be_native(function)
    trace.foreign(site, function.__name__ if is_named else f"calling a {type(function).__name__}")
    return function  # type: ignore[no-any-return]


def _may_be_native(function: Any) -> bool:
    """A guess at whether native code could make a call that the tracer cannot follow, such as a random draw."""
    kind = type(function)
    if kind is types.BuiltinFunctionType and not issubclass(type(function.__self__), _NO_OWNER):
        function = type(function.__self__)
    elif not (kind in _LISTED_TYPES or kind.__name__ == "cython_function_or_method"):
        return issubclass(kind, FusedBase)
    elif function in inert.FUNCTIONS:
        return True
    return str(getattr(function, "__module__", "")).partition(".")[0] in _NATIVE_PACKAGES


def _returning(result: Any) -> Chosen:
    return lambda *arguments, **keywords: result


def _method(
    trace: Trace, site: Site, function: Chosen, owner: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Chosen:
    """A compiled method, bound to `owner`."""
    kind, name = type(owner), function.__name__
    if kind in CONTAINERS and not keywords:
        containers.before_method(trace, site, owner, name, arguments)
        return function
    if kind not in ARRAY_TYPES:
        trace.journal.before_write(owner)
    if owner is dict and name == "fromkeys" and is_value(arguments):
        trace.pin(arguments)
        return function
    unbound = find(kind, name)
    if type(unbound) is not types.MethodDescriptorType:
        return _foreign(trace, site, function)
    if trace.tensors and not site.is_from_numpy:
        trace.tensors.check_method(owner, name, arguments, keywords)
    chosen = _listed(trace, site, unbound, (owner, *arguments), keywords)
    return function if chosen is unbound else types.MethodType(chosen, owner)


def _listed(trace: Trace, site: Site, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Chosen:
    kind = inert.FUNCTIONS.get(function)
    if trace.recorder.is_active and type(function) is types.FunctionType:
        if function in _SPECIAL or entering.is_from_a_known_library(function):
            trace.recorder.note_identity(function)
    if function in inert.READ_ONCE and not keywords and _is_one_small_array(trace, arguments):
        trace.expect(Call(site, function, arguments, {}, [*arguments], Kind.COMPUTES), IS_A_SCALAR)
        return function  # type: ignore[no-any-return]
    if function in _ERRSTATE:
        if trace.recorder.name_of(arguments[0]):
            trace.prevent_replay(site, "its np.errstate comes from outside")
        trace.forget_modes()
        return function  # type: ignore[no-any-return]
    if special := _SPECIAL.get(function) or _SPECIAL.get(kind):
        are_known = keywords.keys() <= {"strict", "start"} and (function is sum or is_value(tuple(keywords.values())))
        if chosen := are_known and special(trace, site, function, arguments):
            if keywords and function is not sum:
                trace.pin(keywords)
            return chosen
    arrays = arrays_in((*arguments, *keywords.values()) if keywords else arguments)
    if arrays is not None:
        is_ufunc = type(function) is np.ufunc
        if inert.may_run_code(function, arguments, keywords):
            return _foreign(trace, site, function)
        for each in arguments:
            trace.before_reading(each)
        if trace.tensors and (untainted := trace.tensors.as_array(trace, site, function, arguments)):
            return functools.partial(_with_first, _listed(trace, site, function, untainted, keywords), untainted[0])
        reason = "no kernel has it"
        if capture := ufuncs.ufunc_call if is_ufunc else registry.CAPTURES.get(function):
            if not (is_ufunc or function in _BY_ROWS):
                trace.note_lengths(*arrays)
            try:
                return _returning(
                    _capture(trace, site, capture, (function, *arguments) if is_ufunc else arguments, keywords)
                )
            except (Refusal, TypeError, ValueError, OverflowError) as refusal:
                if refusal is trace.failure:
                    raise
                reason = "no kernel takes these arguments" if isinstance(refusal, TypeError) else str(refusal)
        if polyfill := polyfills.METHODS.get(function) or polyfills.of_function(function, arguments, keywords):
            return entering.enter(trace, site, polyfill)  # type: ignore[arg-type]
        if kind := Kind.INSPECTS if function is polyfills.FORWARDER else kind or inert.kind_of(function, arguments):
            trace.expect(_inert_call(trace, site, function, arguments, keywords, arrays, kind), reason)
            return function  # type: ignore[no-any-return]
        python = getattr(function, "_implementation", None) if type(function) is DISPATCHER else None
        if function in _STACKING and not (arguments and hasattr(arguments[0], "__getitem__")):
            python = None  # It is their dispatchers that refuse a set or a number.
        # A dispatcher for `like=` takes other arguments than its function does.
        if type(python) is types.FunctionType and "like" not in (python.__kwdefaults__ or ()):
            return _entered(trace, site, function, python, arguments, keywords)
    elif (library := labelled.library_of(arguments)) and labelled.is_captured(library, function):
        result = labelled.call(trace, site, library, function, arguments, keywords)
        return function if result is DECLINED else _returning(result)
    if type(function) is types.FunctionType:
        return _entered(trace, site, function, function, arguments, keywords)
    return _foreign(trace, site, function)


def _is_one_small_array(trace: Trace, arguments: Sequence[Any]) -> bool:
    """Such a reduction is left to NumPy, which is done sooner than a trace, and needs no plan for each length."""
    if not trace.skips_small_work or trace.tensors or len(arguments) != 1:
        return False
    return type(array := arguments[0]) is np.ndarray and array.size < costs.SMALL and not array.dtype.hasobject


@uncounted
def _with_first(function: Chosen, first: Any, _: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(first, *arguments, **keywords)


def _entered(
    trace: Trace, site: Site, function: Any, python: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Chosen:
    if instances.is_replacement(python, arguments):
        containers.look_into(trace, arguments[0])
        instances.note_making(trace, type(arguments[0]))
        return function  # type: ignore[no-any-return]
    if not entering.should_enter(trace, site, python, (*arguments, *keywords.values()) if keywords else arguments):
        return _foreign(trace, site, function)
    if reason := entering.objection(trace, python):
        trace.foreign(site, python.__name__, reason)
        return function  # type: ignore[no-any-return]
    entered = entering.enter(trace, site, python)
    if trace.shadows and is_followed(entering.module_of(python)):
        trace.shadows.hand_over(python.__code__, arguments)
    return entered


def _capture(trace: Trace, site: Site, capture: Chosen, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    trace.recorder.forget_operands()
    result = capture(trace, site, *arguments, **keywords)
    trace.recorder.pin_parameters((*arguments, *keywords.values()), capture is not ufuncs.ufunc_call)
    return result


def _overwrites_input(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    place = inert.OVERWRITE_PLACES.get(function, len(arguments))
    return bool(arguments[place] if place < len(arguments) else keywords.get("overwrite_input"))


def _inert_call(
    trace: Trace,
    site: Site,
    function: Any,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    arrays: list[Array],
    kind: Kind,
) -> Call:
    is_ufunc = type(function) is np.ufunc
    out_place = inert.out_place(function) or len(arguments)
    writes = arrays_in((*arguments[out_place:], keywords.get("out"))) or []
    if kind is Kind.UPDATES or _overwrites_input(function, arguments, keywords):
        first = arguments[1:2] if function is np.ufunc.at else arguments[:1]
        writes += arrays_in(first or map(keywords.get, ("dst", "a", "arr"))) or []
        kind = Kind.COMPUTES if kind is Kind.UPDATES else kind
    # A small array of integers may be a shape or a list of axes, and so decide the form of the result.
    variables = [each for each in arrays if not trace.is_constant(each) and (not arguments or each is not arguments[0])]
    may_be_a_shape = any(each.size <= LARGEST_CONSTANT and each.dtype.kind in "iub" for each in variables)
    if may_be_a_shape and not (is_ufunc or writes):
        kind = Kind.INSPECTS
    converts_first = kind is Kind.HEADERS and not ARRAY_TYPES.issuperset(map(type, arguments[:1]))
    if (converts_first and variables) or (arrays and function in inert.SHAPED_BY_FIRST):
        kind = Kind.INSPECTS
    if len(arguments) == 1 and function.__name__ == "where":
        kind = Kind.INSPECTS
    return Call(site, function, arguments, keywords, arrays, kind, writes)


def inspect(trace: Trace, site: Site, array: Array) -> None:
    """Before an array's truth is asked."""
    if arrays_in((array,)) is None:
        trace.foreign(site, "the truth of an array of objects")
    elif array.size == 1:
        trace.run(Call(site, bool, (array,), {}, [array], Kind.COMPUTES), "the code branches on it")


# Built-ins that take any object. Each returns None if it has nothing special to do.


def _types(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) != (1 if function in (type, callable) else 2):
        return None
    if function is callable:
        attributes.guard_entries(trace, type(arguments[0]), "__call__")
    elif function is not type and not classes.is_inert_test(trace, function, *arguments):
        return _foreign(trace, site, function)
    return function  # type: ignore[no-any-return]


def _attribute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) < 2 or type(arguments[1]) is not str:
        return None
    value = attributes.get(trace, site, *arguments[:2])
    if type(value) is attributes.Getter:
        return _foreign(trace, site, function)
    return function if function is hasattr or value is DECLINED or value is ABSENT else _returning(value)


def _changing_attribute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> None:
    """`setattr` and `delattr` are foreign, but what they change can be undone."""
    if len(arguments) > 1 and type(arguments[1]) is str:
        trace.journal.before_store(arguments[0], arguments[1], True)


def _absolute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) == 1 and type(arguments[0]) in ARRAY_TYPES:
        if elision.may_keep_byte_order(trace, arguments[0], names=0):
            return _foreign(trace, site, function)
        return _returning(operators.operate(trace, site, abs, arguments, must_run=True))
    return None


def _converting(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """`map(float, numbers)` and its kin. Each of its steps is a call that is left to Python."""
    if len(arguments) != 2 or not any(arguments[0] is each for each in (float, int, abs, round)):
        return None
    convert, numbers = arguments
    if type(numbers) is not tuple or not inert.NUMBERS.issuperset(map(type, numbers)):
        return None
    containers.look_into(trace, numbers)

    def step(number: Any) -> Any:
        call = Call(site, convert, (number,), {}, [], Kind.ARITHMETIC)
        return running.run(call) if (running := current.get()) else convert(number)

    return containers.trusting(trace, function, (step, numbers))


def _broadcast(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """`np.broadcast`, with which `np.roll` pairs shifts and axes. If it is given arrays, only its shape is inert."""
    if not is_value(arguments):
        if not ARRAY_TYPES.issuperset(map(type, arguments)):
            return None
        trace.note_lengths(*arguments)
        return function  # type: ignore[no-any-return]
    trace.pin(arguments)
    return containers.trusting(trace, function, arguments)


@uncounted
def _consumer(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """For `sum`, `max` and their kin on a generator expression that is being traced; and for `sum` of arrays."""
    if not arguments:
        return None
    items, inspected = arguments[0], functools.partial(_inspected, trace, site, function.__name__)
    is_entered = type(items) is types.GeneratorType and trace.iterators.pop(id(items), None)
    if function is sum and (is_entered or (type(items) in (list, tuple) and np.ndarray in map(type, items))):
        if not is_entered:
            containers.look_into(trace, items)
        containers.trust(trace, rest := iter(items))

        def finish(item: Any, start: Any) -> Any:
            return _as_literal(trace, sum(map(inspected, itertools.chain([item], rest)), inspected(start)))

        reuses = elision.is_reused_by_sum()
        adding = entering.enter(trace, site, polyfills.add_up)  # type: ignore[arg-type]
        return lambda _, /, *start, **named: adding(_Unhooked(finish), reuses, rest, *start, **named)
    if function is next:
        return function if is_entered else None
    return (lambda _: _as_literal(trace, function(map(inspected, items)))) if is_entered else None


class _Unhooked(functools.partial[Any]):
    """A function of the tracer's own, which traced code calls."""


def _inspected(trace: Trace, site: Site, consumer: str, item: Any) -> Any:
    if is_value(item):
        trace.pin(item)
    else:
        trace.foreign(site, f"{consumer} of a {type(item).__name__}")
    return item


def _as_literal(trace: Trace, result: Any) -> Any:
    trace.recorder.note_literal(result)
    return result


_SPECIAL: dict[Any, Callable[..., Chosen | None]] = {
    Kind.TYPES: _types,
    Kind.SHALLOW: containers.shallow,
    **dict.fromkeys((getattr, hasattr), _attribute),
    **dict.fromkeys((setattr, delattr), _changing_attribute),
    **dict.fromkeys(_INSPECTING, _consumer),
    abs: _absolute,
    map: _converting,
    typing.cast: lambda trace, site, function, arguments: function,
    np.broadcast: _broadcast,
}
if silencer := getattr(np._core._ufunc_config, "_no_nep50_warning", None):
    # Before NumPy 2.2 `mean` and `var` divide within this context, which only hushes a warning that is off by default.
    _SPECIAL[silencer] = lambda trace, site, function, arguments: np.errstate


def consumes_generators(function: Any) -> bool:
    return any(function is each for each in _CONSUMERS)


def generator(trace: Trace, site: Site, function: types.FunctionType, items: Any) -> Chosen:
    """Enter a generator expression. It is used up by an inert consumer, so foreign code never resumes it."""
    entered = entering.enter(trace, site, function)

    def start() -> Iterator[Any]:
        containers.trust(trace, made := entered(items))
        return made  # type: ignore[no-any-return]

    return start
