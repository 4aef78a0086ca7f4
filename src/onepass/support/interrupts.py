"""Lets a program go on after Ctrl-C has come while a module was being imported on first use."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def in_imports() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _forget_orphans()
        raise
    except RuntimeError as error:  # Python 3.11 wraps what is raised in `__set_name__`, which dataclasses call.
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        _forget_orphans()
        raise error.__cause__ from None


def _forget_orphans() -> None:
    """An interrupted import of `bytecode` leaves submodules that refer to the half-made package."""
    if "bytecode" not in sys.modules:
        for name in [each for each in list(sys.modules) if each.startswith("bytecode.")]:
            del sys.modules[name]
