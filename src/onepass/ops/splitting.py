"""The five splits."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from onepass import interop
from onepass.dispatch.calls import dispatcher, fall_back
from onepass.graph import rules
from onepass.interop import unwrapping
from onepass.ir.builder import copy as copy_region
from onepass.ir.operators import Operator, Role
from onepass.ir.problem import Problem, Refusal, View
from onepass.ops import references

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Cuts: TypeAlias = "SupportsIndex | Sequence[SupportsIndex] | np.ndarray[Any, Any]"
Outputs: TypeAlias = "Sequence[Any] | None"


def split(
    ary: ArrayLike, indices_or_sections: Cuts, axis: SupportsIndex = 0, *, copy: bool = False, out: Outputs = None
) -> list[Any]:
    """Cut `ary` into equal sections, or at the given indices, as `np.split`.

    The pieces are views. With `copy=True` they are new C-contiguous arrays, all written in one pass;
    with `out=[...]` they are written into those arrays.

    >>> split(np.arange(6), [1, 4], copy=True)
    [array([0]), array([1, 2, 3]), array([4, 5])]
    """
    return _split(SPLIT, ary, indices_or_sections, axis, copy, out)


def array_split(
    ary: ArrayLike, indices_or_sections: Cuts, axis: SupportsIndex = 0, *, copy: bool = False, out: Outputs = None
) -> list[Any]:
    """As `split`, but the sections need not be equal: the first ones are one longer."""
    return _split(ARRAY_SPLIT, ary, indices_or_sections, axis, copy, out)


def hsplit(ary: ArrayLike, indices_or_sections: Cuts, *, copy: bool = False, out: Outputs = None) -> list[Any]:
    """`split` along the second axis, or the only one."""
    return _split(HSPLIT, ary, indices_or_sections, None, copy, out)


def vsplit(ary: ArrayLike, indices_or_sections: Cuts, *, copy: bool = False, out: Outputs = None) -> list[Any]:
    """`split` along the first of two or more axes."""
    return _split(VSPLIT, ary, indices_or_sections, None, copy, out)


def dsplit(ary: ArrayLike, indices_or_sections: Cuts, *, copy: bool = False, out: Outputs = None) -> list[Any]:
    """`split` along the third axis."""
    return _split(DSPLIT, ary, indices_or_sections, None, copy, out)


def _split(operator: Operator, ary: Any, cuts: Any, axis: Any, copy: bool, out: Outputs) -> list[Any]:
    if type(cuts) is not int and isinstance(cuts, np.ndarray | range) and np.ndim(cuts) == 1:
        cuts = np.asarray(cuts).tolist()  # A plan depends on the values.
    if copy or out is not None:
        return dispatcher.call(operator, ary, cuts, axis, out)  # type: ignore[no-any-return]
    return fall_back(operator.name, "views move no data", _views, ary, operator.name, cuts, axis)  # type: ignore[no-any-return]


def _cut_axis(name: str, shape: tuple[int, ...], cuts: Any, axis: Any) -> int:
    """The axis that is cut, if the cuts are regular."""
    if name in _FIXED_AXES:
        least_rank, axis = _FIXED_AXES[name]
        axis = min(axis, len(shape) - 1) if len(shape) >= least_rank else None
    cut = rules.axis_of(axis, len(shape))
    if type(cuts) is int and cuts > 0 and (name == "array_split" or shape[cut] % cuts == 0):
        return cut
    if type(cuts) in (list, tuple) and all(type(each) is int for each in cuts):
        return cut
    raise Refusal(f"{cuts} does not cut an axis of {shape[cut]}")


def _spans(extent: int, cuts: Any) -> Iterable[tuple[int, int]]:
    """Where each piece starts and stops."""
    if type(cuts) is int:
        each, longer = divmod(extent, cuts)
        return itertools.pairwise([piece * each + min(piece, longer) for piece in range(cuts + 1)])
    return [slice(*ends).indices(extent)[:2] for ends in itertools.pairwise([0, *cuts, extent])]


_FIXED_AXES = {"hsplit": (1, 1), "vsplit": (2, 0), "dsplit": (3, 2)}
"""The least rank, and the axis."""


def _views(ary: Any, name: str, cuts: Any, axis: Any) -> list[Any]:
    if type(ary) is np.ndarray:  # Several times as quick as NumPy's, which swaps axes for every piece.
        try:
            cut = _cut_axis(name, ary.shape, cuts, axis)
        except Refusal:
            pass
        else:
            before = (slice(None),) * cut
            return [ary[(*before, slice(start, stop))] for start, stop in _spans(ary.shape[cut], cuts)]
    elif interop.is_tensor(ary):
        return _tensor_views(ary, name, cuts, axis)
    return getattr(np, name)(ary, cuts, *([] if name in _FIXED_AXES else [axis]))  # type: ignore[no-any-return]


def _tensor_views(tensor: Any, name: str, cuts: Any, axis: Any) -> list[Any]:
    """PyTorch makes its own views several times as quickly as they could be wrapped, and cuts as NumPy does."""
    interop.route(type(tensor)).check(tensor)
    cuts = cuts if type(cuts) is int else np.asarray(cuts).tolist()  # Only PyTorch's own views have a gradient.
    try:
        return list(tensor.tensor_split(cuts, _cut_axis(name, tensor.shape, cuts, axis)))
    except Refusal:
        return list(unwrapping.call_numpy(name, lambda array: _views(array, name, cuts, axis), tensor))


def _plan(name: str, ary: View, cuts: Any, axis: Any, out: tuple[View, ...] | None) -> Problem:
    axis = _cut_axis(name, rules.array(ary).shape, cuts, axis)
    pieces = [ary.section(axis, start, max(stop - start, 0)) for start, stop in _spans(ary.shape[axis], cuts)]
    if not ary.size or (out is not None and (type(out) is not tuple or len(out) != len(pieces))):
        raise Refusal("the array is empty, or out does not list one array for each piece")
    if out is None:
        outputs = tuple([View.dense(1 + index, ary.dtype, piece.shape) for index, piece in enumerate(pieces)])
    else:
        outputs = tuple([rules.writable(each, piece.shape, ary.dtype) for each, piece in zip(out, pieces, strict=True)])
    regions = tuple(
        [copy_region(piece, each) for piece, each in zip(pieces, outputs, strict=True) if piece.shape[axis]]
    )
    operands, results = ((ary,), outputs) if out is None else ((ary, *outputs), ())
    return Problem("cast", operands, results, (regions,), tuple(range(1, 1 + len(pieces))), "list")


def _reference(name: str, ary: Any, cuts: Any, axis: Any, out: Any) -> list[Any]:
    pieces = _views(ary, name, cuts, axis)
    if out is None:
        return [piece.copy() for piece in pieces]
    if not isinstance(out, list | tuple) or not all(isinstance(each, np.ndarray) for each in out):
        raise TypeError("out must be a list of arrays")
    if len(out) != len(pieces):
        raise ValueError(f"out has {len(out)} arrays for {len(pieces)} pieces")
    for index, (each, piece) in enumerate(zip(out, pieces, strict=True)):
        if each.shape != piece.shape:
            raise ValueError(f"out[{index}] has shape {each.shape}, but its piece has shape {piece.shape}")
        if not each.flags.writeable:
            raise ValueError(f"out[{index}] is read-only")
        if not np.can_cast(piece.dtype, each.dtype, "same_kind"):
            raise TypeError(f"out[{index}] is {each.dtype}, which cannot hold {piece.dtype}")
    if any(np.may_share_memory(each, ary) for each in out):
        pieces = [piece.copy() for piece in pieces]
    return [references.deliver(piece, each) for piece, each in zip(pieces, out, strict=True)]


def _size(ary: Any, cuts: Any, axis: Any, out: Any) -> int:
    """Planning takes longer with every piece."""
    return ary.size // (1 + (len(cuts) if hasattr(cuts, "__len__") else int(cuts)) // 16)  # type: ignore[no-any-return]


def _operator(name: str) -> Operator:
    return Operator.of(
        name,
        (Role.ARRAY, Role.PARAMETERS, Role.PARAMETER, Role.OUTPUTS),
        lambda *arguments: _plan(name, *arguments),
        lambda *arguments: _reference(name, *arguments),
        _size,
    )


SPLIT, ARRAY_SPLIT, HSPLIT, VSPLIT, DSPLIT = map(_operator, ("split", "array_split", *_FIXED_AXES))
