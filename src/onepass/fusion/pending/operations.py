"""The graph's ops for the layouts that a trace meets, remembered so that recording one is a look-up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onepass.arrays.headers import Layout, layout_of
from onepass.dispatch.signature import dtype_key
from onepass.graph.op import Op, Operand, Pointwise, Statement
from onepass.graph.scheduler import lone_region
from onepass.ir.operators import Weak
from onepass.ir.problem import REFUSALS, DType, Refusal

Rule: TypeAlias = Callable[..., Op]
"""Takes its parameters, a list of operands, and the view that is written or None."""
OperandForm: TypeAlias = Layout | type
"""An operand's layout, or the type of a Python number."""

_REMEMBERED = 1 << 14
_EXACT_INTEGERS = 2**53

_lowered: set[Hashable] = set()
"""The ops, by rule and dtypes, that are known to lower to a kernel."""


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    op: Op
    output: Layout
    operands: tuple[Layout, ...]
    """A Python number has the layout of the scalar that it is converted to."""
    limits: tuple[tuple[int, Any, Any], ...]
    """The position of each Python number, with the range in which converting it neither fails nor warns."""
    work: int
    """In elements."""
    request: tuple[Any, ...]
    """The arguments with which `operation` made it."""
    promotes: bool = False
    """Whether it combines an array of float32 with something else into a new one of float64."""

    def can_fail(self, is_strict: bool) -> bool:
        """Whether the values in its arrays can make it raise. If `is_strict`, so can a floating-point error."""
        op = self.op
        return bool(op.checks or op.may_fail or (is_strict and op.signals))

    def on_layouts(self, change: Callable[[Layout], Layout]) -> Operation:
        """The same operation with each of its layouts changed. It refuses if the result's would change otherwise."""
        rule, parameters, *forms = self.request
        found = operation(rule, parameters, *[change(form) if isinstance(form, Layout) else form for form in forms])
        if not isinstance(found, Operation) or found.output is not change(self.output):
            raise Refusal("the result would have another layout")
        return found


@functools.lru_cache(_REMEMBERED)
def operation(rule: Rule, parameters: tuple[Hashable, ...], out: Layout | None, *forms: OperandForm) -> Operation | str:
    """The operation, or the reason why it is left to NumPy."""
    operands: list[Operand] = [
        Weak(place, form) if isinstance(form, type) else form.view(place) for place, form in enumerate(forms)
    ]
    try:
        for layout in (*forms, out):
            if isinstance(layout, Layout) and (layout.dtype.metadata is not None or layout.dtype.hasobject):
                raise Refusal(f"no kernel takes {layout.dtype} with what it carries")
        op = rule(*parameters, operands, out and out.view(len(forms)))
        kinds = rule, op.name, *[dtype_key(view.dtype) for view in (op.result, *op.inputs)]
        if isinstance(op, Pointwise) and kinds not in _lowered:
            lone_region(Statement.of(op, op.result))  # Refuse now, or the whole batch would go to NumPy later.
            if len(_lowered) >= _REMEMBERED:
                _lowered.clear()
            _lowered.add(kinds)
    except REFUSALS as error:
        return str(error)
    typed = {view.buffer: layout_of(view) for view in op.inputs}
    layouts = tuple([form if isinstance(form, Layout) else typed[place] for place, form in enumerate(forms)])
    limits = [
        (place, *_range(form, layouts[place].dtype)) for place, form in enumerate(forms) if isinstance(form, type)
    ]
    work = max([op.result.size, *[view.size for view in op.inputs[getattr(op, "addressed", 0) :]]])
    has_float32 = any(each.dtype == np.float32 and each.size > 1 for each in layouts)
    promotes = has_float32 and len(forms) > 1 and out is None and op.result.dtype == np.float64
    request = rule, parameters, out, *forms
    return Operation(op, out or layout_of(op.result), layouts, tuple(limits), work, request, promotes)


def _range(kind: type, dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    most = float(np.finfo(dtype).max) if dtype.char in "efF" else np.inf
    most = min(most, _EXACT_INTEGERS) if kind is int else most
    return -most, most
