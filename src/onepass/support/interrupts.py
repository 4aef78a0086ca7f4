"""Keeps Ctrl-C and the garbage collector from spoiling the import of a module on first use."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def in_imports() -> Iterator[None]:
    """For importing, and for the planning and compiling that may import. The caller holds `locks.building`.

    These make many objects and little garbage. That would set off a full collection, which takes a tenth of a second
    in a process that has imported SciPy or PyTorch.
    """
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    except RuntimeError as error:  # Python 3.11 wraps what is raised in `__set_name__`, which dataclasses call.
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        raise error.__cause__ from None
    finally:
        if was_collecting:
            gc.enable()
