"""Transposes a tile in registers, and stores it in a buffer on the stack or straight in the output."""

from onepass.backends.jit.kernels.loops import sweep
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES, buffer_pitch
from onepass.codegen.function import Function
from onepass.codegen.values import BIT, Type, Value, join
from onepass.support.hardware import CACHE_LINE


def new_buffer(code: Function, item: Type, columns: Value, space: int) -> Cursor:
    return Cursor(code.stack(space, CACHE_LINE), item, buffer_pitch(columns, item.size), item.size)


def transpose(
    code: Function, source: Cursor, copy: Cursor, rows: Value, columns: Value, vector_bytes: int, prefetches: Value
) -> None:
    """Copy a tile from `source`, which is contiguous down its columns, to `copy`, which is so along its rows."""
    size = source.item.size
    side, width = SHUFFLE_BYTES // size, vector_bytes // size
    always = code.constant(BIT, 1)
    for fits in code.either((rows >= side) & (columns >= width)):
        with sweep(code, code.variable(0), columns, width if fits else 1, always) as column:
            with sweep(code, code.variable(0), rows, side if fits else 1, always) as row:
                corner = source.moved(row, column)
                with code.when(prefetches & (row * size & CACHE_LINE - 1 == 0), rarely=True):
                    for across in range(2 * width, 3 * width) if fits else ():
                        corner.moved(0, across).pointer.prefetch()
                lines = _transposed(corner, side, width) if fits else [corner.load(1, 1)]
                for down, line in enumerate(lines):
                    copy.moved(row, column).moved(down, 0).pointer.store(line)


def _transposed(corner: Cursor, side: int, width: int) -> list[Value]:
    squares = range(0, width, side)  # A wide vector holds several side by side.
    lines = [join([corner.moved(0, square + across).load(side, 1) for square in squares]) for across in range(side)]
    low = [square + lane + second for square in squares for lane in range(side // 2) for second in (0, width)]
    high = [lane + side // 2 for lane in low]
    for _ in range(side.bit_length() - 1):  # So many perfect shuffles of a square transpose it.
        pairs = zip(lines[: side // 2], lines[side // 2 :], strict=True)
        lines = [first.shuffle(half, second) for first, second in pairs for half in (low, high)]
    return lines
