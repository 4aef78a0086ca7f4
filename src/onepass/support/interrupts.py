"""Keeps Ctrl-C and the garbage collector from spoiling the import of a module on first use."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def in_imports() -> Iterator[None]:
    """For importing, and for the planning and compiling that may import. The caller holds `locks.building`.

    These make many objects and little garbage. That would set off a full collection, which takes a tenth of a second
    in a process that has imported SciPy or PyTorch.
    """
    was_collecting, imported = gc.isenabled(), len(sys.modules)
    try:
        gc.disable()
        yield
    except BaseException as error:
        _forget_orphans(list(sys.modules)[imported:])
        # Python 3.11 wraps what is raised in `__set_name__`, which dataclasses call.
        if isinstance(error, RuntimeError) and isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    finally:
        if was_collecting:
            gc.enable()


def _forget_orphans(names: list[str]) -> None:
    """Python forgets a package whose import is cut short, but keeps those of its modules that were complete.

    A second import would not make them attributes of the package, which `pathlib`, for one, relies on.
    Compiled modules stay, since few can be loaded twice.
    """
    for name in sorted(names):  # A package comes before its modules.
        is_orphan = "." in name and name.rpartition(".")[0] not in sys.modules
        if is_orphan and (getattr(sys.modules[name], "__file__", None) or "").endswith(".py"):
            del sys.modules[name]
