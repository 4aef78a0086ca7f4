"""Loads and stores of a block of rows and columns, as wide as what is known of the strides allows.

None touches a byte before its first item or after its last, and no store touches one between two items.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES, WIDEST_GAP
from onepass.codegen.values import Type, Value, join, unsigned

Stride = Value | int


@dataclass(frozen=True)
class Cursor:
    """A place in an array, with the strides in bytes that lead on from it."""

    pointer: Value
    item: Type
    row: Stride
    column: Stride
    shuffle_bytes: int = SHUFFLE_BYTES
    """Within so many bytes, the CPU can shuffle such items cheaply."""

    def moved(self, rows: Value | int, columns: Value | int) -> Cursor:
        pointer = self.pointer
        for count, stride in ((rows, self.row), (columns, self.column)):
            if not is_known(count, 0) and not is_known(stride, 0):
                pointer = pointer.at(count * stride)
        return replace(self, pointer=pointer)

    def shifted(self, offset: Value) -> Cursor:
        return replace(self, pointer=self.pointer.at(offset))

    def load(self, rows: int, columns: int) -> Value:
        """The block's items, row after row."""
        row, column = (0 if count == 1 else stride for count, stride in ((rows, self.row), (columns, self.column)))
        if isinstance(row, int) and isinstance(column, int):
            places = [
                (down * row + across * column) // self.item.size for down in range(rows) for across in range(columns)
            ]
            if max(places) - min(places) < WIDEST_GAP * len(places):
                return self._pick(places)
        if rows > 1 and columns > 1 and isinstance(row, int) and not isinstance(column, int):
            by_column = join([self.moved(0, across).load(rows, 1) for across in range(columns)])
            return by_column.shuffle(interleaved(columns, rows))
        if rows > 1:
            return load_rows([self.moved(down, 0) for down in range(rows)], columns)
        return join([self.moved(0, across).pointer.load(self.item) for across in range(columns)])

    def addresses(self, rows: int, columns: int) -> Value:
        """Where each of the block's items is, as an integer."""
        total = self.pointer.address.splat(rows * columns)
        places = [divmod(lane, columns) for lane in range(rows * columns)]
        for axis, (count, stride) in enumerate(((rows, self.row), (columns, self.column))):
            if count > 1:
                total += total.code.constant(total.type, [place[axis] for place in places]) * stride
        return total

    def _pick(self, places: Sequence[int]) -> Value:
        first, span = min(places), max(places) - min(places) + 1
        start = self.pointer.at(first * self.item.size)
        piece = (self.shuffle_bytes if span * self.item.size >= self.shuffle_bytes else SHUFFLE_BYTES) // self.item.size
        if span < piece or span % piece == 0:
            return start.load(self.item.times(span)).shuffle([place - first for place in places])
        # Whole vectors only: the last one overlaps its neighbour rather than run past the end.
        whole, overlap = span - span % piece, -span % piece
        starts = [*range(0, whole, piece), span - piece]
        loaded = join([start.at(each * self.item.size).load(self.item.times(piece)) for each in starts])
        return loaded.shuffle([place - first + (overlap if place - first >= whole else 0) for place in places])

    def store(self, items: Value, rows: int, columns: int) -> None:
        if self.is_dense(rows, columns):
            self.pointer.store(items)
        elif rows > 1:
            for down, row in enumerate(pieces(items, items.type.lanes // rows)):
                self.moved(down, 0).store(row, 1, columns)
        else:
            for across, item in enumerate(pieces(items, self.item.lanes)):
                self.moved(0, across).pointer.store(item)

    def is_dense(self, rows: int, columns: int) -> bool:
        size = self.item.size
        return (columns == 1 or is_known(self.column, size)) and (rows == 1 or is_known(self.row, columns * size))


def is_known(stride: Stride, expected: int) -> bool:
    return isinstance(stride, int) and stride == expected


def pieces(vector: Value, lanes: int) -> list[Value]:
    return [vector.shuffle(range(start, start + lanes)) for start in range(0, vector.type.lanes, lanes)]


def powers_of_two(vector: Value) -> list[Value]:
    """A vector in parts, the longest first: 12 lanes as 8 and 4."""
    lanes = vector.type.lanes
    lengths = [1 << bit for bit in reversed(range(lanes.bit_length())) if lanes >> bit & 1]
    return [vector.shuffle(range(lanes & -2 * length, lanes & -length)) for length in lengths]


def interleaved(parts: int, length: int) -> list[int]:
    """The shuffle that takes one lane from each of several joined parts in turn."""
    return [part * length + lane for lane in range(length) for part in range(parts)]


def load_rows(starts: Sequence[Cursor], columns: int) -> Value:
    """Short rows from different places, in one vector. They are inserted as whole words, which takes fewest steps."""
    item = starts[0].item
    size = columns * item.size
    if starts[0].is_dense(1, columns) and 8 < size < SHUFFLE_BYTES:  # Two words that overlap.
        words = join([start.pointer.at(at).load(unsigned(64)) for start in starts for at in (0, size - 8)])
        half, pitch = 8 // item.size, SHUFFLE_BYTES // item.size
        row_lanes = [lane if lane < half else lane + pitch - columns for lane in range(columns)]
        return words.bitcast(item).shuffle([index * pitch + lane for index in range(len(starts)) for lane in row_lanes])
    rows = [start.load(1, columns) for start in starts]
    row = rows[0].type
    if row.lanes > 1 and row.size <= 8:
        word = unsigned(8 << (row.size - 1).bit_length())
        padded = join([each.bitcast(unsigned(8 * row.size)).to(word) for each in rows]).bitcast(row.times(1))
        pitch = word.bits // row.bits
        return padded.shuffle([index * pitch + lane for index in range(len(rows)) for lane in range(row.lanes)])
    return join(rows)
