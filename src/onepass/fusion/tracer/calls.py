"""Calls under a trace. Each is an operation of the graph, or inert, or entered, or else foreign."""

from __future__ import annotations

import abc
import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.arrays.sites import Site
from onepass.fusion import inert, labelled
from onepass.fusion.base import FusedBase
from onepass.fusion.bytecode.rewriter import DECLINED, is_followed
from onepass.fusion.captures import (
    creation,
    joins,
    masks,
    products,
    reductions,
    registry,
    scattering,
    searches,
    stores,
    ufuncs,
)
from onepass.fusion.inert import CONTAINERS, LARGEST_CONSTANT, Call, Kind, arrays_in, is_value
from onepass.fusion.lookup import find, is_plain_tuple
from onepass.fusion.tensors import has_tensors
from onepass.fusion.trace.journal import IS_A_SCALAR
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import (
    attributes,
    builtin_calls,
    containers,
    draws,
    entering,
    instances,
    operators,
    polyfills,
)
from onepass.fusion.tracer.callees import LISTED_TYPES, Chosen, foreign, is_compiled_method, returning
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.support.frames import uncounted

_CAPTURING = (creation, joins, masks, products, reductions, scattering, searches, stores, ufuncs)
"""Loading these adds their captures to the registry. Naming them here loads them even if imports are lazy."""

Arguments = tuple[Sequence[Any], dict[str, Any]]

_ERRSTATE = (np.errstate.__enter__, np.errstate.__exit__)
_STACKING = frozenset({np.stack, np.hstack, np.vstack, np.dstack, np.column_stack})
_BY_ROWS = frozenset(
    {np.where, np.array, np.asarray, np.asanyarray, np.ufunc.reduce, np.ufunc.accumulate, np.count_nonzero}
    | {np.empty_like, np.copyto}
    | {np.ndarray.astype, np.ndarray.copy, np.ndarray.argmin, np.ndarray.argmax, np.ndarray.cumsum, np.ndarray.take}
)
"""The captures of these never branch on an array's length, so a call that uses them can be replayed at any length."""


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
    if is_compiled_method(function):
        return _method(trace, site, function, function.__self__, arguments, keywords)
    if kind in (type, abc.ABCMeta) and (maker := _making(trace, site, function, arguments)):
        return maker
    if kind in LISTED_TYPES:
        return _listed(trace, site, function, arguments, keywords)
    if kind is builtin_calls.Unhooked:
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
    return foreign(trace, site, function)


def choose_with_twins(trace: Trace, site: Site, function: Any, given: Arguments, twins: Arguments) -> Chosen:
    """As `choose`, where arguments may have twins. Only arithmetic and the functions that are entered take those."""
    shadows, kind = trace.shadows, type(function)
    assert shadows
    if kind is np.ufunc or (kind in LISTED_TYPES and inert.FUNCTIONS.get(function) is Kind.ARITHMETIC):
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
        return foreign(trace, site, function)
    if trace.tensors and not site.is_from_numpy:
        trace.tensors.check_method(owner, name, arguments, keywords)
    chosen = _listed(trace, site, unbound, (owner, *arguments), keywords)
    return function if chosen is unbound else types.MethodType(chosen, owner)


def _listed(trace: Trace, site: Site, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Chosen:
    kind = inert.FUNCTIONS.get(function)
    if trace.recorder.is_active and type(function) is types.FunctionType:
        if function in builtin_calls.HANDLERS or entering.is_from_a_known_library(function):
            trace.recorder.note_identity(function)
    if function in inert.READ_ONCE and not keywords and _is_one_small_array(trace, arguments):
        trace.expect(Call(site, function, arguments, {}, [*arguments], Kind.COMPUTES), IS_A_SCALAR)
        return function  # type: ignore[no-any-return]
    if function in _ERRSTATE:
        if trace.recorder.name_of(arguments[0]):
            trace.prevent_replay(site, "its np.errstate comes from outside")
        trace.forget_modes()
        return function  # type: ignore[no-any-return]
    if special := builtin_calls.HANDLERS.get(function) or builtin_calls.HANDLERS.get(kind):
        are_known = keywords.keys() <= {"strict", "start"} and (function is sum or is_value(tuple(keywords.values())))
        if chosen := are_known and special(trace, site, function, arguments):
            if keywords and function is not sum:
                trace.pin(keywords)
            return chosen
    arrays = arrays_in((*arguments, *keywords.values()) if keywords else arguments)
    if arrays is not None:
        is_ufunc = type(function) is np.ufunc
        if inert.may_run_code(function, arguments, keywords):
            return foreign(trace, site, function)
        for each in arguments:
            trace.before_reading(each)
        if trace.tensors and (untainted := trace.tensors.as_array(trace, site, function, arguments)):
            return functools.partial(_with_first, _listed(trace, site, function, untainted, keywords), untainted[0])
        reason = "no kernel has it"
        if capture := ufuncs.ufunc_call if is_ufunc else registry.CAPTURES.get(function):
            if not (is_ufunc or function in _BY_ROWS):
                trace.note_lengths(*arrays)
            try:
                return returning(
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
        return function if result is DECLINED else returning(result)
    if type(function) is types.FunctionType:
        return _entered(trace, site, function, function, arguments, keywords)
    return foreign(trace, site, function)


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
        return foreign(trace, site, function)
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
