"""Puts the thread count under `threadpoolctl`, whether the program imports that before onepass or after it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from onepass.support import settings

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_LIBRARY = "threadpoolctl"


def install(version: str) -> None:
    if library := sys.modules.get(_LIBRARY):
        _register(library, version)
    else:
        sys.meta_path.insert(0, _Watcher(version))


def _register(threadpoolctl: Any, version: str) -> None:
    if not hasattr(threadpoolctl, "register"):
        return  # Releases before 3.2 cannot be extended.
    importlib.import_module("numpy")

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "onepass"
        # It finds thread pools by their shared libraries. onepass has none, so it names NumPy's.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return int(settings.defaults.threads)

        def set_num_threads(self, count: int) -> None:
            settings.defaults.threads = min(max(count, 1), settings.MOST_THREADS)

        def get_version(self) -> str:
            return version

    threadpoolctl.register(Controller)


class _Watcher:
    """An import finder that lets the others find the library, and registers with it once it has been executed."""

    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _LIBRARY:
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._version)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, version: str) -> None:
        self._loader, self._version = loader, version

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module, self._version)
