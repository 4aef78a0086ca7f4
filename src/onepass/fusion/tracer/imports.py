"""An `import` inside a traced function runs no code if the module has been loaded already."""

from __future__ import annotations

import importlib.util
import sys
import types
from typing import Any

from onepass.arrays.sites import Site
from onepass.fusion.trace.state import Trace


def before_import(trace: Trace, site: Site, frame: types.FrameType, name: str, level: int, members: Any) -> None:
    """`members` are the names after `from ... import`, or None."""
    if level and type(package := frame.f_globals.get("__package__")) is str and package.count(".") >= level - 1:
        name, level = importlib.util.resolve_name("." * level + name, package) if package else "", 0
    modules = {each: sys.modules.get(each) for each in (name, name.partition(".")[0])}
    is_standard = type(frame.f_builtins.get("__import__")) is types.BuiltinFunctionType
    if level or not (is_standard and all(map(_is_loaded, modules.values()))):
        trace.foreign(site, f"importing {name}")
    elif not all(each in vars(modules[name]) for each in members or ()):
        trace.foreign(site, f"importing from {name}")
    elif trace.recorder.is_active:
        trace.recorder.note_builtin(frame.f_builtins, "__import__")
        for each in modules:
            trace.recorder.note_lookup(_module, each)


def _module(name: str) -> Any:
    return sys.modules.get(name)


def _is_loaded(module: Any) -> bool:
    return type(module) is types.ModuleType and not getattr(vars(module).get("__spec__"), "_initializing", False)
