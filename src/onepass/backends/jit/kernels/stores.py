"""Writes a block's results: aligned where that pays, and past the caches when they would not stay there."""

from __future__ import annotations

from onepass.backends.jit.kernels import masked
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.numbers import as_bits
from onepass.backends.jit.kernels.transfer import Cursor, interleaved, pieces
from onepass.codegen.values import Value, join
from onepass.ir.problem import stores
from onepass.support.hardware import CACHE_LINE

_STREAM_RAGGED_FROM = 32 << 10
"""A run that is not aligned to cache lines streams only from this many bytes on, to repay its half-streamed ends."""
_ALIGN_FROM_BLOCKS = 8
"""Aligning a row's stores costs one more block, which only a row of this many repays."""


class Stores:
    """For one tile, whose outputs are written in runs of `run` items: a row, or all of its short rows."""

    def __init__(self, kernel: Kernel, run: Value, is_one_run: bool, streams: Value) -> None:
        self.kernel, self.run = kernel, run
        self.instructions = stores(kernel.formula)
        self._masks = [
            self._stream_mask(kernel.access(instruction).cursor, is_one_run, streams)
            for instruction in self.instructions
        ]

    def _stream_mask(self, cursor: Cursor, is_one_run: bool, streams: Value) -> Value:
        """0 if this output is to be streamed, else -1. Only whole cache lines or very long runs are."""
        length = self.run * cursor.item.size
        edges = cursor.pointer.address | length | (0 if is_one_run else cursor.row)
        return (streams & ((edges & CACHE_LINE - 1 == 0) | (length >= _STREAM_RAGGED_FROM))).select(0, -1)

    def step_to_alignment(self, start: Block, width: int, may_repeat: Value) -> Value | None:
        """How far it is from a row's first block to the next one that is aligned in the first output."""
        if not self.instructions:
            return None
        cursor = start.cursor(self.instructions[0])
        size = cursor.item.size
        if not cursor.is_dense(1, width) or size & size - 1:
            return None
        head = ((0 - cursor.pointer.address) & min(width * size, CACHE_LINE) - 1) >> size.bit_length() - 1
        return (may_repeat & (self.run >= _ALIGN_FROM_BLOCKS * width) & (head != 0)).select(head, width)

    def write(self, block: Block, may_stream: bool) -> None:
        block.evaluate(range(len(self.kernel.formula)))
        for instruction in self.kernel.formula:
            if instruction.mask is not None:
                masked.write(block, instruction)
        for instruction, mask in zip(self.instructions, self._masks, strict=True):
            channels = [as_bits(block.spread(argument, ROWS | COLUMNS)) for argument in instruction.arguments]
            cursor = block.cursor(instruction)
            items = join(channels).shuffle(interleaved(len(channels), block.rows * block.columns))
            alignment = min(items.type.size & -items.type.size, self.kernel.numbers.target.vector_bytes)
            if may_stream and alignment >= 16 and cursor.is_dense(block.rows, block.columns):
                self._stream_or_store(cursor.pointer, items, alignment, mask)
            else:
                cursor.store(items, block.rows, block.columns)

    def _stream_or_store(self, pointer: Value, items: Value, alignment: int, mask: Value) -> None:
        vectors = pieces(items, 8 * alignment // items.type.bits)
        # One test checks the alignment and `mask` too: a mask of -1 lets only the null address pass.
        streams = pointer.address & (mask | alignment - 1) == 0
        for streamed in self.kernel.code.either(streams, rarely=True):  # Streaming is too slow to notice a jump.
            for index, vector in enumerate(vectors):
                if streamed:
                    pointer.at(index * alignment).stream(vector, alignment)
                else:
                    pointer.at(index * alignment).store(vector)
