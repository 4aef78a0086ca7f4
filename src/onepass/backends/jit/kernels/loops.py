"""The loops that kernels are made of."""

from collections.abc import Iterator
from contextlib import contextmanager

from onepass.codegen.function import Function, Variable
from onepass.codegen.values import BIT, I64, Value


@contextmanager
def span(
    code: Function, position: Variable, extent: Value, width: int, may_repeat: Value
) -> Iterator[tuple[Value, Value]]:
    """If a block of `width` fits between `position` and `extent`, yield where the first and the last one start.

    Where elements `may_repeat`, the last block steps back to end at `extent`: there is no tail, no mask and no
    padding lane. Otherwise `position` is left short of `extent`, for narrower blocks.
    """
    first = position.value
    with code.when(extent - first >= width):
        end = extent if width == 1 else may_repeat.select(extent, extent - (extent - first & width - 1))
        yield first, end - width
        position.value = end


@contextmanager
def blocks(code: Function, first: Value, last: Value, width: int, first_step: Value | None = None) -> Iterator[Value]:
    """Yield where each block starts. A shorter `first_step` leads on from the first block to an aligned one."""
    start, following = code.variable(first), code.variable(first + (width if first_step is None else first_step))
    with code.loop() as loop:
        yield start.value
        loop.leave_if(start.value == last)
        start.value = following.value if width == 1 else following.value.minimum(last)
        following.value += width


@contextmanager
def sweep(code: Function, position: Variable, extent: Value, width: int, may_repeat: Value) -> Iterator[Value]:
    """The `blocks` of a `span`."""
    with span(code, position, extent, width, may_repeat) as ends, blocks(code, *ends, width) as start:
        yield start


@contextmanager
def set_bits(code: Function, word: Value) -> Iterator[Value]:
    """Yield the place of each bit that is set in a word, lowest first."""
    left = code.variable(word)
    with code.when(word != 0), code.loop() as loop:
        yield code.call("llvm.cttz.i64", I64, left.value, code.constant(BIT, 1))
        left.value &= left.value - 1
        loop.leave_if(left.value == 0)
