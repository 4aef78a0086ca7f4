"""The operators under PyTorch's autograd. Each backward pass is a NumPy function, fused.

Dispatch imports this module when an operator first meets a tensor that requires grad.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from onepass.dispatch.calls import dispatcher
from onepass.fusion.function import fuse
from onepass.interop import tensors
from onepass.ir.operators import Operator, Role


def call(operator: Operator, arguments: Sequence[Any]) -> Any:
    """Run an operator, and record it for `backward`."""
    if any(role.is_output and each is not None for each, role in zip(arguments, operator.roles, strict=True)):
        raise RuntimeError(f"{operator.name}() has no gradient with out=, and one of its tensors requires grad")
    if operator.roles[0] is Role.INPUTS:
        operands, parameters = list(arguments[0]), arguments[1:]
    else:
        operands, parameters = list(arguments), ()
    result = _Recorded.apply(operator, parameters, *operands)
    return list(result) if type(result) is tuple else result


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Autograd sees only tensors that are arguments themselves, so a list of operands comes spread out."""

    @staticmethod
    def forward(context: Any, operator: Operator, parameters: Sequence[Any], *operands: Any) -> Any:
        result = dispatcher.call_unrecorded(operator, *((operands, *parameters) if parameters else operands))
        if not all(map(torch.is_tensor, result if type(result) is list else [result])):
            raise TypeError(f"{operator.name}() has no gradient here, since its result is a {type(result).__name__}")
        context.rule = rule = _RULES[operator.name]
        wanted = context.needs_input_grad[2:]
        read = {place for position, want in enumerate(wanted) if want for place in rule.reads(position)}
        kept = [each if place in read else None for place, each in enumerate(operands)]
        context.save_for_backward(*[each if torch.is_tensor(each) else None for each in kept])
        context.others, context.parameters = [_snapshot(each) for each in kept], parameters
        context.shapes = tuple([() if isinstance(each, type) else tuple(np.shape(each)) for each in operands])
        context.is_real = tuple([want and not each.is_complex() for each, want in zip(operands, wanted, strict=True)])
        return tuple(result) if type(result) is list else result

    @staticmethod
    def backward(context: Any, *incoming: Any) -> Any:
        dense = [each if each.layout is torch.strided else each.to_dense() for each in incoming]
        # Gradients are enabled here only under `create_graph=True`.
        compute = _Backward.apply if torch.is_grad_enabled() else _gradients
        return None, None, *compute(context, *context.saved_tensors, *dense)


class _Backward(torch.autograd.Function):  # type: ignore[misc]
    """The backward pass as a node of the graph, so that every second derivative that depends on it raises.

    PyTorch's `once_differentiable` cuts the graph instead, and `autograd.grad` then takes the missing term for zero.
    """

    @staticmethod
    def forward(context: Any, recorded: Any, *saved_and_incoming: Any) -> Any:
        return _gradients(recorded, *saved_and_incoming)

    @staticmethod
    def backward(context: Any, *incoming: Any) -> Any:
        raise RuntimeError("onepass's operators have no second derivatives: use PyTorch's own to differentiate twice")


def _gradients(context: Any, *saved_and_incoming: Any) -> tuple[Any, ...]:
    """The operands' gradients, from a saved tensor or None for each operand, and then the results' gradients."""
    count = len(context.others)
    kept, incoming = zip(saved_and_incoming[:count], context.others, strict=True), saved_and_incoming[count:]
    arguments = [*(other if saved is None else tensors.unwrap(saved) for saved, other in kept), *context.parameters]
    arrays, wanted = [tensors.unwrap(each) for each in incoming], context.needs_input_grad[2:]
    with np.errstate(all="ignore"):  # PyTorch reports no floating-point errors.
        found = context.rule.backward(arrays, wanted, context.shapes, context.is_real, *arguments)
    return tuple([_as_tensor(each, arrays[0], incoming[0]) for each in found])


def _as_tensor(gradient: Any, incoming_array: Any, incoming: Any) -> Any:
    """Autograd adopts a tensor that nobody else holds, and adds to it in place. So a new one must share no memory."""
    if gradient is incoming_array:
        return incoming
    is_view = isinstance(gradient, np.ndarray) and np.may_share_memory(gradient, incoming_array)
    return tensors.wrap(gradient.copy() if is_view else gradient, "", ())


def _snapshot(thing: Any) -> Any:
    """Autograd notices if a saved tensor changes before `backward`. An array or a list has to be copied."""
    if torch.is_tensor(thing):
        return None
    return np.array(thing) if isinstance(thing, np.ndarray | list | tuple | range) else thing


class _Rule(NamedTuple):
    backward: Callable[..., list[Any]]
    reads: Callable[[int], Sequence[int]]
    """The arguments whose values the gradient of each operand depends on."""


def _rule(
    derive: Callable[..., Any], reads: Callable[[int], Sequence[int]] = lambda position: (), has_pieces: bool = False
) -> _Rule:
    """`derive(gradient, wanted, shapes, *arguments)` returns the leading operands' gradients, perhaps still broadcast.

    It gets None for each argument that it does not read, and a list of gradients if the result is a list of pieces.
    """

    def backward(incoming: list[Any], wanted: Any, shapes: Any, is_real: Any, *arguments: Any) -> list[Any]:
        derived = derive(incoming if has_pieces else incoming[0], wanted, shapes, *arguments)
        found = [None] * len(wanted)
        for position, gradient in enumerate(derived):
            if wanted[position] and gradient is not None:
                found[position] = _summed(gradient.real if is_real[position] else gradient, shapes[position])
        return found

    return _Rule(fuse(backward), reads)


def _summed(gradient: Any, shape: tuple[int, ...]) -> Any:
    """Undo broadcasting."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple([axis for axis, extent in enumerate(padded) if extent == 1])
    return gradient.sum(axes, _accumulator(gradient)).reshape(shape)


def _accumulator(gradient: Any) -> Any:
    """A running sum of 16-bit floats would soon stop growing. Autograd casts the result back."""
    return np.float32 if gradient.itemsize == 2 else gradient.dtype


def _conjugate(x: Any) -> Any:
    return np.conj(x) if np.iscomplexobj(x) else x


def _where(gradient: Any, wanted: Any, shapes: Any, condition: Any, *unread: Any) -> Any:
    return None, wanted[1] and np.where(condition, gradient, 0), wanted[2] and np.where(condition, 0, gradient)


def _sum(gradient: Any, wanted: Any, shapes: Any, *unread: Any) -> Any:
    return [gradient] * len(wanted)


def _subtract(gradient: Any, wanted: Any, shapes: Any, *unread: Any) -> Any:
    return gradient, wanted[1] and -gradient


def _multiply(gradient: Any, wanted: Any, shapes: Any, x: Any, y: Any, out: None) -> Any:
    return wanted[0] and gradient * _conjugate(y), wanted[1] and gradient * _conjugate(x)


def _divide(gradient: Any, wanted: Any, shapes: Any, x: Any, y: Any, out: None) -> Any:
    return wanted[0] and gradient / _conjugate(y), wanted[1] and -gradient * _conjugate(x / y / y)


def _extreme(loses: np.ufunc, gradient: Any, wanted: Any, shapes: Any, x: Any, y: Any, out: None) -> Any:
    """As in PyTorch, equal operands share the gradient, and beside a NaN both get all of it."""
    shared = np.where(x == y, gradient / 2, gradient)
    return wanted[0] and np.where(loses(x, y), 0, shared), wanted[1] and np.where(loses(y, x), 0, shared)


def _scattered(gradient: Any, shape: tuple[int, ...], index: tuple[Any, ...]) -> Any:
    """The gradient of `table[index]`."""
    total = np.zeros(shape, _accumulator(gradient))
    np.add.at(total, index, gradient)
    return total


def _take(
    gradient: Any, wanted: Any, shapes: Any, a: None, indices: Any, axis: Any, out: None, mode: Any, fill: None
) -> Any:
    shape = (math.prod(shapes[0]),) if axis is None or not shapes[0] else shapes[0]
    axis = int(axis or 0) % len(shape)
    extent, indices, of_fill = shape[axis], np.asarray(indices).astype(np.intp, copy=False), None
    if mode == "fill":
        inside = ((indices >= 0) & (indices < extent)).reshape(indices.shape + (1,) * (len(shape) - axis - 1))
        gradient, of_fill = np.where(inside, gradient, 0), wanted[5] and np.where(inside, 0, gradient)
    if mode in ("wrap", 1):
        indices = indices % extent
    elif mode in ("clip", 0, "fill"):
        indices = np.clip(indices, 0, extent - 1)
    if not (wanted[0] and extent):
        return None, None, None, None, None, of_fill
    of_table = _scattered(gradient, shape, (*[slice(None)] * axis, indices)).reshape(shapes[0])
    return of_table, None, None, None, None, of_fill


def _take_along_axis(gradient: Any, wanted: Any, shapes: Any, arr: None, indices: Any, axis: Any) -> Any:
    shape = (math.prod(shapes[0]),) if axis is None else shapes[0]
    index = list(np.indices(shape, sparse=True))
    index[axis or 0] = indices
    return [_scattered(gradient, shape, tuple(index)).reshape(shapes[0])]


def _concatenate(gradient: Any, wanted: Any, shapes: Any, *arguments: Any) -> Any:
    axis = arguments[len(shapes)]
    ends = list(itertools.accumulate([math.prod(shape) if axis is None else shape[axis] for shape in shapes]))
    pieces = np.split(gradient, ends[:-1], axis or 0)
    return [want and piece.reshape(shape).copy() for want, piece, shape in zip(wanted, pieces, shapes, strict=True)]


def _stack(gradient: Any, wanted: Any, shapes: Any, *arguments: Any) -> Any:
    pieces = np.moveaxis(gradient, arguments[len(shapes)], 0)
    return [want and pieces[place].copy() for place, want in enumerate(wanted)]


def _split(
    fixed_axis: Any, gradients: Any, wanted: Any, shapes: Any, ary: None, cuts: Any, axis: Any, out: None
) -> Any:
    shape = shapes[0]
    axis = int(axis) % len(shape) if fixed_axis is None else min(fixed_axis, len(shape) - 1)
    joined = np.concatenate(gradients, axis)
    if joined.shape == shape:
        return [joined]
    positions = np.concatenate(np.array_split(np.arange(shape[axis]), cuts))  # Cuts out of order make pieces overlap.
    return [_scattered(joined, shape, (*[slice(None)] * axis, positions))]


_SPLIT_AXES = {"split": None, "array_split": None, "vsplit": 0, "hsplit": 1, "dsplit": 2}
_RULES = {
    "where": _rule(_where, lambda position: [0]),
    **dict.fromkeys(("add", "add_n", "ascontiguousarray"), _rule(_sum)),
    "subtract": _rule(_subtract),
    "multiply": _rule(_multiply, lambda position: [1 - position]),
    "divide": _rule(_divide, lambda position: [0, 1] if position else [1]),
    "maximum": _rule(functools.partial(_extreme, np.less), lambda position: [0, 1]),
    "minimum": _rule(functools.partial(_extreme, np.greater), lambda position: [0, 1]),
    "take": _rule(_take, lambda position: [1, 2, 4]),
    "take_along_axis": _rule(_take_along_axis, lambda position: [1, 2]),
    "concatenate": _rule(_concatenate),
    "stack": _rule(_stack),
    **{
        name: _rule(functools.partial(_split, axis), lambda position: [1, 2], has_pieces=True)
        for name, axis in _SPLIT_AXES.items()
    },
}
