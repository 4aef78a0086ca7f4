"""Keeps Ctrl-C a KeyboardInterrupt while a module is imported on first use."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """Python 3.11 wraps in a RuntimeError what is raised in `__set_name__`, which dataclasses and enums call."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
