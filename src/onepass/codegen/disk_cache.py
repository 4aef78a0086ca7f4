"""Machine code kept on disk between runs: one file for each object, named by a hash of all that went into it.

There is no index and no lock. A file appears whole, by a rename, and whatever goes wrong with one is only a miss.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from _blake2 import blake2b  # `hashlib` would load OpenSSL first.

import platformdirs

from onepass.support import platform

MOST_BYTES = 64 << 20
_SHARDS = 16
"""Files are spread over folders by their first digit. Each has its share of the cap, so trimming lists only a few."""
_TRIMS_PER_SHARE = 16
"""Listing a full folder takes as long as a compile, so it is done only so often while a share's worth is written."""
_BLOCK = 4096
"""What the smallest file takes of a disk."""
_DIGEST_BYTES = 32
_OUR_FILE = r"[0-9a-f]{64}(\.[0-9a-f]+)?"
"""An entry, or what a killed process left of one. No other file is ever deleted."""


@functools.cache
def folder() -> str | None:
    """None if the cache is off, cannot be made, or could be written by another user."""
    base = os.path.expanduser(
        os.environ.get("ONEPASS_CACHE_DIR", platformdirs.user_cache_dir("onepass", appauthor=False))
    )
    if not base or base.startswith("~"):  # The user may have no home.
        return None
    try:
        os.makedirs(found := os.path.abspath(os.path.join(base, "onepass-code")), 0o700, exist_ok=True)
        return found if platform.is_private(os.stat(found)) else None
    except OSError:
        return None


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).hexdigest()


def _path(recipe: str) -> str | None:
    return (root := folder()) and os.path.join(root, (name := digest(recipe))[0], name)


def _checksum(path: str, code: bytes) -> bytes:
    """Each file begins with this. LLVM would crash on a damaged object, and run one under another's name."""
    return blake2b(os.path.basename(path).encode() + code, digest_size=_DIGEST_BYTES).digest()


def read(recipe: str) -> bytes:
    """What this process or an earlier one wrote, or else nothing. `recipe` holds all that it depends on."""
    if not (path := _path(recipe)):
        return b""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read() if platform.is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return b""
    with contextlib.suppress(OSError):  # A cache that has become read-only still serves.
        os.utime(path)
    code = data[_DIGEST_BYTES:]
    return code if data[:_DIGEST_BYTES] == _checksum(path, code) else b""


def write(recipe: str, code: bytes) -> None:
    if not (path := _path(recipe)):
        return
    shard, unfinished = os.path.dirname(path), f"{path}.{os.urandom(8).hex()}"
    with contextlib.suppress(OSError):
        for each in (os.path.dirname(shard), shard):  # The user may have deleted the cache meanwhile.
            os.makedirs(each, 0o700, exist_ok=True)
        try:
            with open(unfinished, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_checksum(path, code) + code)
            os.replace(unfinished, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(unfinished)
            raise
        # The name's last digits serve as a random number.
        if int(path[-8:], 16) % (MOST_BYTES // _SHARDS // _TRIMS_PER_SHARE) < max(len(code), _BLOCK):
            _trim(shard)


def _trim(shard: str) -> None:
    """Delete the least recently used files beyond the shard's share of the cap."""
    files = []
    for name in os.listdir(shard):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            if re.fullmatch(_OUR_FILE, name):
                files.append((os.stat(path := os.path.join(shard, name)), path))
    total = 0
    for status, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
        total += status.st_size + -status.st_size % _BLOCK
        if total > MOST_BYTES // _SHARDS:
            with contextlib.suppress(OSError):
                os.unlink(path)
