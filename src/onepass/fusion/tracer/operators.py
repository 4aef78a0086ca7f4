"""Python's operators under a trace."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import IN_PLACE, UFUNCS
from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion import labelled
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.captures import operators
from onepass.fusion.inert import CONTAINERS, NUMBERS, PYTHON_NUMBERS, Call, Kind, arrays_in, is_plain_text
from onepass.fusion.lookup import find
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import attributes, containers
from onepass.ir.problem import Refusal

_LISTS_OWN = (operator.iadd, operator.imul, operator.pow, operator.ipow, operator.eq, operator.ne)
"""With these, an array beside a list is more than a ufunc of the two."""
NUMERIC = NUMBERS | ARRAY_TYPES | {bool}


def operate(
    trace: Trace, site: Site, function: Callable[..., Any], operands: Sequence[Any], must_run: bool = False
) -> Any:
    """The result, or `DECLINED`. With `must_run` it never declines, since no original instruction makes this call."""
    first, last, reason = type(operands[0]), type(operands[-1]), "no kernel has it"
    if first is list or last is list:
        trace.before_reading(operands[0])
        trace.before_reading(operands[-1])
    if first is str and last is str and function is not operator.mod and function is not operator.imod:
        if not trace.recorder.is_active:  # Holding the string would keep `+=` from growing it in place.
            return DECLINED
    has_arrays = first in ARRAY_TYPES or last in ARRAY_TYPES
    out = operands[0] if first in ARRAY_TYPES and function in IN_PLACE else None
    if (first in NUMERIC and last in NUMERIC) or (has_arrays and list in (first, last) and function not in _LISTS_OWN):
        if not has_arrays:
            if not (first in PYTHON_NUMBERS and last in PYTHON_NUMBERS) and trace.modes.calls_back:
                trace.expect(Call(site, function, operands, {}, [], Kind.ARITHMETIC))
            elif trace.recorder.is_active:
                trace.call_in_progress = Call(site, function, operands, {}, [], Kind.ARITHMETIC)
            return DECLINED
        try:
            return operators.apply(trace, site, UFUNCS[function], operands, out)
        except Refusal as refusal:
            reason = str(refusal)
    elif function not in IN_PLACE and (library := labelled.library_of(operands)):
        return labelled.call(trace, site, library, function, operands, {})
    elif function in (operator.eq, operator.ne) and _compares_by_identity(first) and _compares_by_identity(last):
        if trace.recorder.is_active:
            for name in ("__eq__", "__ne__"):
                attributes.guard(trace, first, name)
                attributes.guard(trace, last, name)
            trace.recorder.note_identity_test(*operands)
        return DECLINED
    elif first in (tuple, list) and not has_arrays and _is_shallow(trace, site, function, operands):
        return DECLINED
    formats = issubclass(first, str | bytes) and UFUNCS[function] is np.remainder and not is_plain_text(operands)
    if (arrays := arrays_in(operands)) is None or (first in CONTAINERS and function in IN_PLACE) or formats:
        if function in IN_PLACE:
            trace.journal.before_write(operands[0])
        trace.foreign(site, f"{function.__name__} of a {first.__name__} and a {last.__name__}")
        return function(*operands) if must_run else DECLINED
    kind = Kind.COMPUTES if has_arrays else Kind.INSPECTS
    call = Call(site, function, operands, {}, arrays, kind, () if out is None else (out,))
    if must_run:
        return trace.run(call, reason)
    trace.expect(call, reason)
    return DECLINED


def _compares_by_identity(kind: type) -> bool:
    """As the members of an enum do."""
    return find(kind, "__eq__") is object.__eq__ and find(kind, "__ne__") is object.__ne__


def _is_shallow(trace: Trace, site: Site, function: Callable[..., Any], operands: Sequence[Any]) -> bool:
    """Joining and repeating sequences does not look at their items."""
    sequence, other = operands[0], operands[-1]
    if function is operator.iadd and type(sequence) is list:
        containers.before_method(trace, site, sequence, "__iadd__", (other,))
        return True
    is_join = function in (operator.add, operator.iadd) and type(other) is type(sequence)
    if is_join or (function is operator.mul and type(other) is int):
        containers.look_into(trace, sequence)
        if is_join:
            containers.look_into(trace, other)
        else:
            trace.pin(other)
        return True
    return False
