"""What a call's hook hands to the original instruction, in place of the function that the program has named."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.sites import Site
from onepass.fusion import inert
from onepass.fusion.base import FusedBase
from onepass.fusion.lookup import is_from_cython
from onepass.fusion.trace.state import Trace

Chosen = Callable[..., Any]
"""What the original instruction calls, with the original arguments."""

LISTED_TYPES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    DISPATCHER,
    type,
    type(np.dtype),
)
"""Callables that hash by identity, so that looking one up runs no code."""
_NO_OWNER = (types.ModuleType, types.NoneType)
_NATIVE_PACKAGES = ("numpy", "random", "_random", "math", "cmath", "numba", "_heapq", "_bisect")
_NATIVE_CONTAINERS = (list, dict, set, collections.deque, collections.defaultdict)


def returning(result: Any) -> Chosen:
    """For a call whose result the hook has made already."""
    return lambda *arguments, **keywords: result


def foreign(trace: Trace, site: Site, function: Any) -> Chosen:
    """The function itself, once the trace is ready for code that may do anything."""
    is_named = issubclass(type(function), (*LISTED_TYPES, np.ufunc)) or is_from_cython(function)
    trace.journal.opaque_calls += not _may_be_native(function)
    trace.foreign(site, function.__name__ if is_named else f"calling a {type(function).__name__}")
    return function  # type: ignore[no-any-return]


def is_compiled_method(function: Any) -> bool:
    """Whether it is written in C, and bound to an object."""
    return type(function) is types.BuiltinFunctionType and not issubclass(type(function.__self__), _NO_OWNER)


def _may_be_native(function: Any) -> bool:
    """A guess at whether native code could make a call that the tracer cannot follow, such as a random draw."""
    kind = type(function)
    if is_compiled_method(function):
        function = type(function.__self__)
    elif not (kind in LISTED_TYPES or is_from_cython(function)):
        return issubclass(kind, FusedBase)
    elif function in inert.FUNCTIONS:
        return True
    elif kind is types.MethodDescriptorType:  # Only its class has a module.
        function = function.__objclass__
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package in _NATIVE_PACKAGES or any(function is each for each in _NATIVE_CONTAINERS)
