"""Computes both arms of a short branch, and selects between their results.

A branch on data is mispredicted half the time. LLVM would remove it, but not once an arm has a check.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from onepass.arrays.dispatching import UFUNCS
from onepass.codegen.values import Value
from onepass.fusion.bytecode.steps import Step
from onepass.fusion.native import indexing, scalars
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.frames import Frame
from onepass.fusion.native.items import Array, Display, Expression, Method, Scalar, kind_of, leaves, with_parts
from onepass.fusion.native.translator import Translator

_MOST_STEPS = 16
"""In one arm."""
_MOVES = frozenset({"constant", "load", "store", "pop", "copy", "swap", "tuple", "jump"})
_CHEAP = frozenset(
    {np.add, np.subtract, np.multiply, np.negative, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert}
    | {np.left_shift, np.right_shift, *scalars.COMPARISONS}
)

Perform = Callable[[Translator, Step], Any]


def merge_both_arms(t: Translator, jumps: Value, perform: Perform) -> bool:
    """For a conditional jump whose operand has been popped. If it returns True, the path is where the arms meet."""
    flow, frames = t.scope.region.flow, t.frames
    is_last_step = flow.steps[t.place][-1].action == "jump_if"
    if (
        known(jumps) is not None
        or t.is_attempting
        or not is_last_step
        or any(type(each) in (Expression, Display, Method) for each in t.stack)
    ):
        return False
    starts = flow.targets[t.place], t.place + 1
    routes = [_route(t, each) for each in starts]
    if not (routes[0] and routes[1] and routes[0][-1] == routes[1][-1]):
        return False
    with contextlib.suppress(Unsupported), t.attempt(_refuse):
        t.flush_checks()
        ends = []
        for mask, route in zip((jumps, ~jumps), routes, strict=True):
            t.load(frames)
            t.mask = mask
            ends.append(_after(t, route, perform))
        if kind_of(ends[0].items) != kind_of(ends[1].items) or ends[0].variables.keys() != ends[1].variables.keys():
            raise Unsupported("")
        others = leaves(ends[1].items, Value)

        def selected(word: Value) -> Value:
            return word if (other := next(others)).name == word.name else jumps.select(word, other)

        function, stack, values = with_parts(ends[0].items, Value, selected)
        t.load(
            (*t.callers, Frame(t.scope, t.place, function, stack, dict(zip(ends[0].variables, values, strict=True))))
        )
        return True
    return False


def _refuse(condition: Value) -> NoReturn:
    raise Unsupported("")


def _route(t: Translator, place: int) -> list[int]:
    """The places from this one to the next merge, inclusive. Empty if they are too many, or are not all simple."""
    flow, route = t.scope.region.flow, [place]
    while place in t.scope.region.places and len(route) <= _MOST_STEPS:
        if place in flow.merges:
            return route
        if not all(action in _MOVES or action in ("binary", "unary", "item") for action, _ in flow.steps[place]):
            break
        route.append(place := flow.targets.get(place, place + 1))
    return []


def _after(t: Translator, route: list[int], perform: Perform) -> Frame:
    for t.place in route[:-1]:
        for step in t.scope.region.flow.steps[t.place]:
            if not _is_cheap(t, step):
                raise Unsupported("")
            t.prepare_step(step)
            perform(t, step)
    t.flush_checks()
    t.place = route[-1]
    return t.frames[-1]._replace(variables=dict(sorted(t.variables.items())))


def _is_cheap(t: Translator, step: Step) -> bool:
    if step.action in _MOVES:
        return True
    operands = t.stack[-1 if step.action == "unary" else -2 :]
    if step.action == "item":
        return type(operands[0]) is Array and indexing.is_one_item(*operands)
    if not all(type(each) is Scalar and each.dtype.kind != "c" for each in operands):
        return False
    divisor = known(operands[-1].value) if all(each.dtype.kind in "iu" for each in operands) else None
    return UFUNCS[step.argument] in _CHEAP or (
        UFUNCS[step.argument] in (np.floor_divide, np.remainder) and bool(divisor)
    )
