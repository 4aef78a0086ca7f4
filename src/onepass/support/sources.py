"""Tells whether this process runs the same source as an earlier one did, without reading it."""

import os
import time
from collections.abc import Iterable, Iterator

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_COARSEST_TIMESTAMP = 2 * 10**9
_SETTLED_BEFORE = time.time_ns() - _COARSEST_TIMESTAMP
"""`import onepass` imports this module. So a file that last changed before this time was imported as it is now."""


def fingerprint(packages: Iterable[str], *other_files: str) -> str | None:
    """A text that changes with any source file in some of our packages.

    None if there is no source, as in a frozen program, or if a file has changed since it may have been imported.
    """
    try:
        sources = [list(_source_files(os.path.join(_PACKAGE, each))) for each in packages]
        statuses = {path: os.stat(path) for paths in (*sources, other_files) for path in sorted(paths)}
    except OSError:
        return None
    if not all(sources) or any(max(each.st_mtime_ns, each.st_ctime_ns) > _SETTLED_BEFORE for each in statuses.values()):
        return None
    return ascii([(path, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in statuses.items()])


def _source_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for each in entries:
            if each.name.endswith(".py"):
                yield each.path
            elif each.name != "__pycache__" and each.is_dir():
                yield from _source_files(each.path)
