"""Gathers by shuffles, from tables small enough to sit in registers. The scalar gather is their portable twin."""

import functools
import operator

from onepass.backends.jit.kernels.transfer import Cursor, Stride, pieces
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function
from onepass.codegen.target import Target
from onepass.codegen.values import U8, U32, Type, Value, join, signed

Permutation = list[list[tuple[int, Value]]]
"""For each 16 bytes of a block's result: where the windows that they come from start, and the mask for each."""

_HALF = 128
"""A shuffle returns zero for an index with the top bit set, so 256 entries are looked up as two halves."""
_WIDE, _WORDS = 64, 16
"""The bytes, and the 4-byte items, in a register of AVX-512."""


def can_shuffle(target: Target) -> bool:
    return not target.is_x86 or "ssse3" in target.features


def shuffle(target: Target, table: Value, indices: Value) -> Value:
    """For each index: zero if it is negative, else the one of 16 bytes that its low four bits name."""
    code, lanes = table.code, indices.type.lanes
    if not target.is_x86:
        return code.call("llvm.aarch64.neon.tbl1.v16i8", indices.type, table, indices & 0x8F)
    name = "llvm.x86.avx2.pshuf.b" if lanes == 32 else "llvm.x86.ssse3.pshuf.b.128"
    return code.call(name, indices.type, table.shuffle([lane % SHUFFLE_BYTES for lane in range(lanes)]), indices)


def _wide_shuffle(low: Value, high: Value, indices: Value) -> Value:
    """For each of 64 indices, the one of 128 bytes that its low seven bits name."""
    return low.code.call("llvm.x86.avx512.vpermi2var.qi.512", indices.type, low, indices, high)


def load_table(
    code: Function, target: Target, start: Value, extent: Value, stride: Stride, entries: int
) -> list[Value]:
    """A table of bytes as the registers that `look_up` takes.

    A shuffle reaches 16 entries, so a look-up shuffles every piece of 16 and XORs the results. Pieces past the index
    give zero. Each piece is stored XORed with the one before it in its half, so the earlier ones cancel out.
    AVX-512's shuffle reaches 128 entries, and takes plain pieces of 64. NEON's takes plain pieces of 16.
    """
    copy = _padded(code, start, extent, stride, entries, U8)
    if "avx512vbmi" in target.features and entries >= _WIDE:
        return [copy.at(at).load(U8.times(_WIDE)) for at in range(0, entries, _WIDE)]
    parts = {at: copy.at(at).load(U8.times(SHUFFLE_BYTES)) for at in range(0, entries, SHUFFLE_BYTES)}
    return [part ^ parts[at - SHUFFLE_BYTES] if at % _HALF and target.is_x86 else part for at, part in parts.items()]


def load_words(code: Function, start: Value, extent: Value, stride: Stride, entries: int) -> list[Value]:
    """A table of 4-byte items, in AVX-512's registers."""
    copy = _padded(code, start, extent, stride, entries, U32)
    return [copy.at(at).load(U32.times(_WORDS)) for at in range(0, entries * U32.size, _WIDE)]


def _padded(code: Function, start: Value, extent: Value, stride: Stride, entries: int, item: Type) -> Value:
    """A dense copy of a table on the stack, in which its last item repeats."""
    copy = code.stack(entries * item.size)
    with code.count(entries) as index:
        copy.at(index * item.size).store(start.at(index.minimum(extent - 1) * stride).load(item))
    return copy


def look_up(target: Target, table: list[Value], indices: Value) -> Value:
    if table[0].type.bits == U32.bits:
        return join([_look_up_words(table, index) for index in pieces(indices.to(U32), _WORDS)])
    if table[0].type.lanes == _WIDE:
        return join([_look_up_wide(table, index) for index in pieces(indices.to(U8), min(_WIDE, indices.type.lanes))])
    if not target.is_x86:
        return join([_look_up_neon(table, index) for index in pieces(indices.to(U8), SHUFFLE_BYTES)])
    found, per_half = [], _HALF // SHUFFLE_BYTES
    for index in pieces(indices.to(U8), min(target.vector_bytes, 32, indices.type.lanes)):
        within = [(index & _HALF - 1) - SHUFFLE_BYTES * part for part in range(min(len(table), per_half))]
        parts = [shuffle(target, part, within[at % per_half]) for at, part in enumerate(table)]
        low, *high = (
            functools.reduce(operator.xor, parts[at : at + per_half]) for at in range(0, len(parts), per_half)
        )
        found.append((index.to(signed(8)) < 0).select(high[0], low) if high else low)
    return join(found)


def _look_up_words(table: list[Value], indices: Value) -> Value:
    """A shuffle reaches the 32 items of two registers. Each higher bit of an index then chooses between two results."""
    shuffle_pair = functools.partial(indices.code.call, "llvm.x86.avx512.vpermi2var.d.512", indices.type)
    found, bit = (
        [shuffle_pair(low, indices, high) for low, high in zip(table[::2], table[1::2], strict=True)],
        2 * _WORDS,
    )
    while len(found) > 1:
        is_set = indices & bit != 0
        found, bit = [is_set.select(high, low) for low, high in zip(found[::2], found[1::2], strict=True)], 2 * bit
    return found[0]


def _look_up_neon(table: list[Value], indices: Value) -> Value:
    """`tbx` looks in up to four registers at once, and leaves alone the lanes whose indices lie past them."""
    found = indices
    for first in range(0, len(table), 4):
        registers, within = table[first : first + 4], indices - first * SHUFFLE_BYTES
        found = found.code.call(f"llvm.aarch64.neon.tbx{len(registers)}.v16i8", found.type, found, *registers, within)
    return found


def _look_up_wide(table: list[Value], indices: Value) -> Value:
    lanes = indices.type.lanes
    filled = indices.shuffle([lane % lanes for lane in range(_WIDE)])
    found = _wide_shuffle(table[0], table[1 % len(table)], filled)
    if len(table) > 2:
        found = (filled.to(signed(8)) < 0).select(_wide_shuffle(table[2], table[3], filled), found)
    return found.shuffle(range(lanes))


def permutation(indices: Value, rows: Cursor, entries: int, columns: int) -> Permutation:
    """The shuffles that gather within each of a block's short rows, which are tables of `entries`."""
    assert isinstance(rows.row, int)
    size, code = rows.item.size, indices.code
    row_of = [byte // (columns * size) for byte in range(indices.type.lanes * size)]
    within_row = (indices.to(U8) * size).shuffle([byte // size for byte in range(len(row_of))])
    last_window, result = row_of[-1] * rows.row + entries * size - SHUFFLE_BYTES, []
    for number, places in enumerate(pieces(within_row, SHUFFLE_BYTES)):
        span = range(number * SHUFFLE_BYTES, (number + 1) * SHUFFLE_BYTES)
        offsets, windows = [row_of[byte] * rows.row + byte % size for byte in span], []
        for window in range(row_of[span[0]] * rows.row, row_of[span[-1]] * rows.row + entries * size, SHUFFLE_BYTES):
            start = min(window, last_window)
            mask = places + code.constant(places.type, [offset - start for offset in offsets])
            # The saturating sum turns every place outside the window negative.
            windows.append((start, mask.intrinsic("uadd.sat", _HALF - SHUFFLE_BYTES)))
        result.append(windows)
    return result


def permute(target: Target, rows: Cursor, shuffles: Permutation) -> Value:
    parts = (
        [shuffle(target, rows.pointer.at(start).load(mask.type), mask) for start, mask in windows]
        for windows in shuffles
    )
    return join([functools.reduce(operator.or_, each) for each in parts]).bitcast(rows.item)
