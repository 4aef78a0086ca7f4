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
    padding lane. Otherwise the rest is left for a narrower sweep. A `first_step` other than 0, which
    needs `may_repeat` and room for a second block, leads on from the first block to an aligned one.
    """
    if width == 1:
        with code.count(extent, position.value) as start:
            yield start
        return
    last = extent - width
    with code.when(position.value <= last):
        # The aligning block, the bulk and the last block are up to three runs of one tight loop.
        head = code.variable(0 if first_step is None else first_step)
        with code.loop() as runs:
            stop = (head.value != 0).select(0, last)
            with code.loop() as blocks:
                start = position.value
                yield start
                position.value = start + width
                blocks.leave_if(position.value > stop)
            runs.leave_if((position.value >= extent) | ~may_repeat)
            position.value = (head.value != 0).select(head.value, last)
            head.value = 0
