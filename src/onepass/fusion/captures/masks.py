"""Boolean masks under a trace.

`a[m]` has to be a real array of the right length, so the mask is counted at that statement. But it is filled only if
something reads it. Beside it the trace keeps its *unpacked* form: an array of the full shape, of use only where the
mask is true. Arithmetic on packed arrays is recorded on their unpacked forms, with the mask as a predicate. So
`c[m] = a[m] + b[m]` ends as one masked store, and the packed arrays die unwritten.

Only the unpacked forms are recorded for replay. So a call that makes no other use of its packed arrays, nor looks at
their length, is replayed with no count at all.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array, is_same_view, layout_of, owner_of
from onepass.arrays.sites import Site
from onepass.fusion.captures import registry, stores, ufuncs
from onepass.fusion.captures.registry import CAPTURES, array, integer, plain_array, views
from onepass.fusion.inert import INTEGERS
from onepass.fusion.pending.operations import Rule
from onepass.fusion.trace.state import Trace
from onepass.graph import masking, rules
from onepass.graph.compress import MaskChunking
from onepass.graph.op import Op
from onepass.ir.problem import DType, Refusal, View

_FEWEST_COUNTED = 1 << 16
"""NumPy is done with a smaller mask in the time that it takes to launch the count and then the move."""
_SPARSE = 4
"""An inner loop runs on every element if one in so many is chosen. Packing them would take as long."""


class Selection:
    """A mask that has been counted. It lasts until the next flush, or until the mask is written."""

    def __init__(self, trace: Trace, site: Site, mask: Array, row: int, repeats: bool = False) -> None:
        is_small = trace.skips_small_work and mask.size * row < _FEWEST_COUNTED
        if not mask.size or not mask.ndim or is_small:
            raise Refusal("it is too small to gain from a kernel")
        self._trace: Trace = weakref.proxy(trace)
        self._mask, self._repeats = mask, repeats
        self._chunking = MaskChunking.of(mask.shape, row)
        if trace.recorder.is_active:
            trace.recorder.unfollowed = f"the length of a result depends on a mask ({site})"
        with trace.unreplayed(mask):
            self._offsets = trace.record(site, _offsets, (self._chunking, repeats), (mask,))
        trace.flush_for(self._offsets)
        trace.journal.note_break(site, "a mask", "the length of its result depends on the data")
        self.length: int = self._offsets.item(-1)
        self._unpacked: dict[int, tuple[weakref.ref[Array], Array]] = {}

    def is_of(self, mask: Array) -> bool:
        trace = self._trace
        is_same = is_same_view(mask, self._mask) and (
            not trace.recorder.is_active or trace.recorder.have_same_root(mask, self._mask)
        )
        return (is_same and not trace.buffers.is_stale(mask)) or trace.conditions.are_equal(mask, self._mask)

    def unpacked(self, thing: Any) -> Array | None:
        found = self._unpacked.get(id(thing))
        return found[1] if found and found[0]() is thing and self.is_of(self._mask) else None

    def note_write(self, target: Array) -> None:
        self._unpacked.pop(id(owner_of(target)), None)

    def pack(self, site: Site, values: Array) -> Array:
        """`values[mask]`. Its unpacked form is a copy, which is made only if `values` changes while that is needed."""
        packed = self.packed(site, _pack, (self._repeats,), values)
        if not self._repeats and self._trace.selection is self:
            try:
                unpacked = CAPTURES[np.array](self._trace, site, values)
            except Refusal:
                return packed
            self._unpacked[id(packed)] = weakref.ref(packed), unpacked
        return packed

    def packed(
        self, site: Site, rule: Rule, parameters: tuple[Hashable, ...], *values: Array, out: Any = None
    ) -> Array:
        if not self.length:
            raise Refusal("the result is empty")
        operands = (*values, self._mask, self._offsets)
        with self._trace.unreplayed(*values):
            return self._trace.record_packed(site, rule, (self._chunking, *parameters), operands, self.length, out)

    def unpack(self, site: Site, target: Array, values: Array) -> None:
        self._trace.record(site, _unpack, (self._chunking,), (values, self._mask, self._offsets), target)

    def instead(
        self, site: Site, rule: Rule, parameters: tuple[Hashable, ...], operands: Sequence[Any], out: Array | None
    ) -> Array | None:
        """Record an elementwise operation on the unpacked forms of its arrays, if they all have one."""
        if rule not in ufuncs.ELEMENTWISE:
            return None
        things: Sequence[Any] = (*operands, out)
        arrays = [each for each in things if type(each) in ARRAY_TYPES and each.ndim]
        forms = {id(each): form for each in arrays if (form := self.unpacked(each)) is not None}
        if not arrays or any(id(each) not in forms or each.shape != arrays[0].shape for each in arrays):
            return None
        try:
            found = self._trace.resolve(rule, parameters, operands, out)
            if not rules.is_contiguous(found.output.view()):
                return None
            given, like = [forms.get(id(each), each) for each in operands], forms[id(arrays[-1])]
            mask = _over_rows(self._trace, site, self._mask, like)
            if found.op.is_inner_loop:
                unpacked = self._inner_loop(site, rule, parameters, given, mask, out)
            else:
                target = None if out is None else self._trace.allocate(layout_of(like))
                unpacked = self._trace.record(site, _predicated, (rule, parameters), (*given, mask), target)
        except Refusal:
            return None
        packed = self.packed(site, _pack_in_c_order, (), unpacked, out=out)
        self._unpacked[id(packed)] = weakref.ref(packed), unpacked
        return packed

    def _inner_loop(
        self, site: Site, rule: Rule, parameters: tuple[Any, ...], operands: Sequence[Any], mask: Array, out: Any
    ) -> Array:
        """NumPy's own loop takes no mask. It runs on every element, with a 1 in place of those that are not chosen."""
        (first, *others), (function, dtype, *_) = operands, parameters
        if self.length * _SPARSE < self._mask.size or dtype or np.ndim(first) == 0 or any(map(np.ndim, others)):
            raise Refusal("the chosen elements are few, or are not those of the first operand alone")
        # The mask may choose just one element, and then NumPy's in-place complex loops give other bits.
        if first.dtype.char not in ("fdFD" if out is None else "fd") or not _is_quiet_on_one(function, first.dtype):
            raise Refusal("the elements that are not chosen might raise an error")
        harmless = CAPTURES[np.where](self._trace, site, mask, first, 1)
        if out is not None and self._trace.resolve(rule, parameters, (harmless, *others)).output.dtype != out.dtype:
            raise Refusal("the result would be cast")
        return self._trace.record(site, rule, parameters, (harmless, *others))


@functools.lru_cache(256)
def _is_quiet_on_one(function: np.ufunc, dtype: DType) -> bool:
    if function.nin > 1:
        return function is np.power and dtype.kind == "f"  # Any power of 1 is 1, even with a NaN for the exponent.
    try:
        with np.errstate(all="raise"):
            function(np.ones(2, dtype))
    except FloatingPointError:
        return False
    return True


def _over_rows(trace: Trace, site: Site, mask: Array, like: Array) -> Array:
    """A mask of the first axes, as one that broadcasts."""
    key = (..., *[None] * (like.ndim - mask.ndim))
    return mask if like.ndim == mask.ndim else trace.view(site, operator.getitem, mask, key)


def _offsets(chunking: MaskChunking, repeats: bool, operands: Any, out: None) -> Op:
    return masking.offsets(chunking, operands[0], repeats)


def _pack(length: int, chunking: MaskChunking, repeats: bool, operands: Any, out: None) -> Op:
    values, mask, offsets = views(operands)
    row = [axis for axis in rules.by_stride(values.strides) if axis >= len(mask.shape) and values.shape[axis] > 1]
    if row != sorted(row):
        raise Refusal("NumPy keeps the order of the rows' axes, which is not C order")
    return masking.pack(length, chunking, values, mask, offsets, repeats)


def _pack_in_c_order(length: int, chunking: MaskChunking, operands: Any, out: None) -> Op:
    values, mask, offsets = views(operands)
    return masking.pack(length, chunking, values, mask, offsets, repeats=False)


def _unpack(chunking: MaskChunking, operands: Any, out: View) -> Op:
    values, mask, offsets = views(operands)
    return masking.unpack(chunking, values, mask, offsets, out)


def _nonzero(length: int, chunking: MaskChunking, operands: Any, out: None) -> Op:
    mask, offsets = views(operands)
    return masking.nonzero(length, chunking, mask, offsets)


def _predicated(rule: Rule, parameters: tuple[Any, ...], operands: Any, out: View | None) -> Op:
    return masking.predicated(rule(*parameters, operands[:-1], out), operands[-1], masking.on_chosen)


def selection(trace: Trace, site: Site, mask: Array, like: Array) -> Selection:
    """The mask, counted. It covers the first axes of `like`."""
    if not (isinstance(found := trace.selection, Selection) and found.is_of(mask)):
        trace.selection = found = Selection(trace, site, mask, like.size // max(mask.size, 1) or 1)
    return found


def assign(trace: Trace, site: Site, target: Array, mask: Array, value: Any) -> None:
    """`target[mask] = value`."""
    rank = target.ndim - mask.ndim + 1
    value = stores.stored(trace, site, target, value, "unsafe")
    stores.check_apart(target, value, mask)
    if np.ndim(value) > rank:
        raise Refusal("the value has too many axes")
    if np.ndim(value) == rank and len(value) != 1:
        counted = selection(trace, site, mask, target)
        if len(value) != counted.length:
            raise Refusal("there is not a value for each chosen element")
        if (unpacked := counted.unpacked(value)) is None:
            return counted.unpack(site, target, value)
        value = unpacked
    return stores.assign_where(trace, site, target, value, _over_rows(trace, site, mask, target), "unsafe")


@registry.captures(np.ndarray.nonzero)
def nonzero(trace: Trace, site: Site, a: Any) -> tuple[Array, ...]:
    """NumPy's results are the columns of one array, too."""
    plain_array(a)
    trace.prevent_replay(site, "the length of a result depends on a mask")
    places = selection(trace, site, a, a).packed(site, _nonzero, ())
    return tuple([trace.view(site, operator.getitem, places, (slice(None), axis)) for axis in range(a.ndim)])


@registry.captures(np.putmask)
def _putmask(trace: Trace, site: Site, a: Any, mask: Any, values: Any) -> None:
    is_regular = type(values) not in (list, tuple) and np.shape(values) in ((), array(a).shape)
    if (
        not is_regular
        or array(mask).shape != a.shape
        or (type(values) in ARRAY_TYPES and not np.can_cast(values.dtype, a.dtype))
    ):
        raise Refusal("NumPy repeats such values, or refuses them")
    stores.assign_where(trace, site, a, values, mask, "unsafe")


@registry.captures(np.ndarray.compress)
def _compress(trace: Trace, site: Site, a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    a = CAPTURES[np.ndarray.ravel](trace, site, a) if axis is None else a
    if (
        type(a) is not np.ndarray
        or out is not None
        or integer(axis or 0)
        or array(condition).shape != a.shape[:1]
        or condition.dtype.kind != "b"
    ):
        raise Refusal("a kernel takes a mask of the first axis")
    return selection(trace, site, condition, a).pack(site, a)


@registry.captures(np.ndarray.repeat)
def _repeat(trace: Trace, site: Site, a: Any, repeats: Any, axis: Any = None) -> Any:
    plain_array(a)
    if axis is None:
        a, axis = CAPTURES[np.ndarray.ravel](trace, site, a), 0
    axis = rules.axis_of(integer(axis), a.ndim)
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) in INTEGERS:
        result = CAPTURES[np.empty](trace, site, (*before, extent * int(repeats), *after), a.dtype)
        copies = trace.view(site, np.ndarray.reshape, result, (*before, extent, int(repeats), *after))
        stores.assign(
            trace, site, copies, trace.view(site, operator.getitem, a, (*[slice(None)] * (axis + 1), None)), "no"
        )
        return result
    if array(repeats).shape != (extent,):
        raise Refusal("the counts have another shape than the axis")
    trace.prevent_replay(site, "the length of a result depends on the counts")
    counted = Selection(trace, site, repeats, a.size // max(extent, 1) or 1, repeats=True)
    if a.ndim == 1 and masking.is_one_word(a.dtype):
        return counted.pack(site, a)
    return CAPTURES[np.ndarray.take](trace, site, a, counted.pack(site, CAPTURES[np.arange](trace, site, extent)), axis)
