"""Machine code kept on disk between runs: one file for each object, named by a hash of all that went into it.

There is no index and no lock. A file appears whole, by a rename, and whatever goes wrong with one is only a miss.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import platformdirs

from onepass.support import platform

MOST_BYTES = 64 << 20
_SHARDS = 16
"""Files are spread over folders by their first digit. Each has its share of the cap, so a write lists only a few."""
_BLOCK = 4096
"""What the smallest file takes of a disk."""
_DIGEST_BYTES = 32
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+)?")
"""An entry, or what a killed process left of one. No other file is ever deleted."""


@functools.cache
def folder() -> Path | None:
    """None if the cache is off, cannot be made, or could be written by another user."""
    if (chosen := os.environ.get("ONEPASS_CACHE_DIR")) == "":
        return None
    try:
        base = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("onepass", False)
        found = base / "onepass-code"
        if found.is_absolute():  # For a user with no home, it may still begin with "~".
            found.mkdir(0o700, parents=True, exist_ok=True)
            return found if platform.is_private(found.stat()) else None
    except (OSError, RuntimeError):
        pass
    return None


def cached(recipe: str, compile_it: Callable[[], bytes]) -> bytes:
    """The result of `compile_it`, from this process or an earlier one. `recipe` holds all that it depends on."""
    if (root := folder()) is None:
        return compile_it()
    name = hashlib.sha256(recipe.encode()).hexdigest()
    path = root / name[0] / name
    if (code := _read(path)) is None:
        code = compile_it()
        with contextlib.suppress(OSError):
            _write(path, code)
            _trim(path.parent)
    return code


def _digest(path: Path, code: bytes) -> bytes:
    """Each file begins with this. LLVM would crash on a damaged object, and run one under another's name."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            if not platform.is_private(os.fstat(file.fileno())):
                return None
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A cache that has become read-only still serves.
        os.utime(path)
    return code if digest == _digest(path, code) else None


def _write(path: Path, code: bytes) -> None:
    for each in (path.parent.parent, path.parent):  # The user may have deleted the cache meanwhile.
        each.mkdir(0o700, parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        with open(unfinished, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_digest(path, code) + code)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _trim(shard: Path) -> None:
    """Delete the least recently used files beyond the shard's share of the cap."""
    files = []
    for path in shard.iterdir():
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            if _OUR_FILE.fullmatch(path.name):
                files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
        total += status.st_size + -status.st_size % _BLOCK
        if total > MOST_BYTES // _SHARDS:
            with contextlib.suppress(OSError):
                path.unlink()
