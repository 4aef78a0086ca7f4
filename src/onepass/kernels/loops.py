"""The one loop that kernels are made of."""

from collections.abc import Iterator
from contextlib import contextmanager

from onepass.codegen.function import Function, Variable
from onepass.codegen.values import Value


@contextmanager
def sweep(
    code: Function, position: Variable, extent: Value, width: int, may_repeat: Value, first_step: Value | None = None
) -> Iterator[Value]:
    """Advance `position` towards `extent` in blocks of `width`, yielding where each starts.

    Where elements `may_repeat`, the last block steps back to end at `extent`: there is no tail, no mask and no
    padding lane. Otherwise the rest is left for a narrower sweep. A short `first_step` aligns the later blocks.
    """
    if width == 1:
        with code.count(extent, position.value) as start:
            yield start
        return
    last = extent - width
    with code.when(position.value <= last):
        stop = may_repeat.select(last, last - (width - 1))
        step = code.variable(width if first_step is None else first_step)
        with code.loop() as loop:
            start = position.value
            yield start
            loop.leave_if(start >= stop)
            position.value = (start + step.value).minimum(last)
            step.value = width
        position.value += width
