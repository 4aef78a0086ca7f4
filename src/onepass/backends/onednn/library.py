"""Finds the oneDNN library, and declares the part of its C API that the back end calls."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import sys
import weakref
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from onepass.ir.problem import Refusal
from onepass.support import locks, platform, settings

_VARIABLE = "ONEPASS_ONEDNN_LIBRARY"
_FILE = "libdnnl.3.dylib" if sys.platform == "darwin" else "libdnnl.so.3"
_ADVICE = (
    'Install it with `pip install "onepass[onednn]"` (Linux on x86-64) or `conda install -c conda-forge onednn`, '
    f"or set {_VARIABLE} to the path of {_FILE}."
)

_CPU, _OPENMP = 1, 2
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's `PF_FORKNOEXEC`."""

ISAS = {"sse4": 0x1, "avx": 0x3, "avx2": 0x7, "avx512": 0x27}

_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "binary_primitive_desc_create": (c_void_p, c_void_p, c_int, *[c_void_p] * 4),
    "binary_primitive_desc_create_v2": (c_void_p, c_void_p, c_int, *[c_void_p] * 5),
    "engine_create": (c_void_p, c_int, c_size_t),
    "memory_create": (c_void_p,) * 4,
    "memory_desc_create_with_strides": (c_void_p, c_int, c_void_p, c_int, c_void_p),
    "post_ops_append_binary": (c_void_p, c_int, c_void_p),
    "post_ops_create": (c_void_p,),
    "primitive_attr_create": (c_void_p,),
    "primitive_attr_set_post_ops": (c_void_p,) * 2,
    "primitive_create": (c_void_p,) * 2,
    "primitive_desc_query": (c_void_p, c_int, c_int, c_void_p),
    "reorder_primitive_desc_create": (c_void_p,) * 6,
    "stream_create": (c_void_p, c_void_p, c_uint),
    "sum_primitive_desc_create": (c_void_p, c_void_p, c_void_p, c_int, *[c_void_p] * 3),
}


class _Version(ctypes.Structure):
    _fields_ = (("major", c_int), ("minor", c_int), ("patch", c_int), ("hash", c_char_p), ("cpu_runtime", c_uint))


class Library:
    """oneDNN and the OpenMP runtime that it is linked with. It stays loaded until the process ends."""

    def __init__(self, path: str) -> None:
        self.is_inherited = _has_inherited_openmp()
        """OpenMP came to this process through a fork, and would wait for ever for its parent's threads."""
        self._library = ctypes.CDLL(path)
        self._library.dnnl_version.restype = POINTER(_Version)
        found = self._library.dnnl_version().contents
        self.version = (found.major, found.minor, found.patch)
        if found.major != 3:
            raise OSError(f"{path} is oneDNN {found.major}.{found.minor}")
        if found.cpu_runtime != _OPENMP:
            raise OSError(f"{path} is not an OpenMP build, so its threads cannot be controlled")
        self._library.dnnl_status2str.restype = c_char_p
        if settings.MAX_ISA in ISAS:
            self._library.dnnl_set_max_cpu_isa(ISAS[settings.MAX_ISA])
        self.engine = self.create("engine_create", _CPU, 0)
        platform.register_at_fork(after_in_child=lambda: setattr(self, "is_inherited", True))

    def address(self, symbol: str) -> int:
        """Where a function of oneDNN, or of its OpenMP runtime, is."""
        return ctypes.cast(self._library[symbol], c_void_p).value or 0

    @contextlib.contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        before = self._library.omp_get_max_threads()
        try:
            self._library.omp_set_num_threads(count)
            yield
        finally:
            self._library.omp_set_num_threads(before)

    def explain(self, name: str, status: int) -> str:
        return f"dnnl_{name} answered {self._library.dnnl_status2str(status).decode()}"

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, f"dnnl_{name}")
        function.argtypes = _PARAMETERS[name]
        if status := function(*arguments):
            raise Refusal(self.explain(name, status))

    def create(self, name: str, *arguments: Any) -> c_void_p:
        self.call(name, byref(handle := c_void_p()), *arguments)
        return handle

    def destroy(self, handles: list[tuple[str, c_void_p]]) -> None:
        """Free handles by their kinds, the newest first. After a fork, oneDNN's locks may never be released."""
        while handles and not self.is_inherited:
            kind, handle = handles.pop()
            getattr(self._library, f"dnnl_{kind}_destroy")(handle)


class Handles:
    """Makes oneDNN's objects, and destroys them when it is itself dropped."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._made: list[tuple[str, c_void_p]] = []
        weakref.finalize(self, library.destroy, self._made).atexit = False  # A daemon thread may still be running.

    def create(self, name: str, *arguments: Any) -> c_void_p:
        handle = self.library.create(name, *arguments)
        self._made.append(("primitive_desc" if "primitive_desc" in name else name.partition("_create")[0], handle))
        return handle


def _has_inherited_openmp() -> bool:
    """Whether GNU's runtime is loaded already, by PyTorch for instance, in a process that forked and did not exec."""
    if sys.platform != "linux":
        return False
    try:
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _path() -> str:
    """The user's choice, else Intel's wheel, else the environment's own library, else the system's."""
    if chosen := os.environ.get(_VARIABLE):
        return chosen
    places = [Path(sys.prefix, "lib", _FILE)]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("onednn-cpu-gomp") or []
        places[:0] = [Path(str(file.locate())) for file in files if file.name == _FILE]
    return next((str(place) for place in places if place.exists()), _FILE)


@functools.cache
def _load() -> Library:
    try:
        return Library(_path())
    except (OSError, AttributeError, Refusal) as error:
        raise ImportError(f'The "onednn" back end needs oneDNN 3, which did not load: {error}. {_ADVICE}') from error


def load() -> Library:
    """The library, or an ImportError that says how to install it."""
    with locks.building:
        return _load()
