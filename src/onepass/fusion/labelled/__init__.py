"""Series, DataFrames and DataArrays under a trace.

An operation on them is recorded on their arrays, and its result is a real labelled object around an array that is not
filled yet. The tracer never enters pandas or xarray: whatever is not captured here is foreign code.

Each library has a module with the same four names: `FUNCTIONS`, `apply`, `attribute` and `item`. The last three
return a result or refuse.
"""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import IN_PLACE, UFUNCS
from onepass.arrays.sites import Site
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.inert import is_inert_ufunc
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import REFUSALS, Refusal
from onepass.support import interrupts, locks

_PACKAGES = {"Series": "pandas", "DataFrame": "pandas", "DataArray": "xarray", "Dataset": "xarray"}
PACKAGES = frozenset(_PACKAGES.values())
_OPERATORS = UFUNCS.keys() - IN_PLACE.keys()


def library_of(things: Iterable[Any]) -> Any:
    """The module for the first labelled object among these, or None. A subclass may have rules of its own."""
    for kind in map(type, things):
        if (package := _PACKAGES.get(kind.__name__)) and getattr(sys.modules.get(package), kind.__name__, None) is kind:
            return _module(package)
    return None


@functools.cache
def _module(package: str) -> types.ModuleType:
    with locks.building, interrupts.in_imports():
        return importlib.import_module(f"{__name__}.{package}")


def is_handed_to(function: types.FunctionType, arguments: Iterable[Any]) -> bool:
    """Whether a function is given a labelled object, and is no part of the libraries themselves."""
    return bool(library_of(arguments)) and str(function.__module__).partition(".")[0] not in PACKAGES


def is_captured(library: Any, function: Any) -> bool:
    if type(function) is np.ufunc:
        return is_inert_ufunc(function) and not function.signature
    return function in _OPERATORS or function in library.FUNCTIONS


def call(
    trace: Trace, site: Site, library: Any, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """The result of an operator or a function; or `DECLINED`, once the trace is ready for the library's own code."""
    what = f"{function.__name__} of a labelled array"
    return _attempt(trace, site, what, library.apply, trace, site, function, arguments, keywords)


def attribute(trace: Trace, site: Site, library: Any, owner: Any, name: str) -> Any:
    return _attempt(trace, site, f"the attribute {name} of a {type(owner).__name__}", library.attribute, owner, name)


def item(trace: Trace, site: Site, library: Any, container: Any, key: Any) -> Any:
    return _attempt(trace, site, f"indexing a {type(container).__name__}", library.item, container, key)


def _attempt(trace: Trace, site: Site, what: str, capture: Callable[..., Any], *arguments: Any) -> Any:
    trace.prevent_replay(site, "no guard can follow labels")
    if trace.buffers.written:  # The library reads labels and attributes, which may lie in the memory that is written.
        trace.flush()
    try:
        return capture(*arguments)
    except (*REFUSALS, AttributeError, KeyError, NotImplementedError) as error:
        if error is trace.failure:
            raise
        reason = str(error) if type(error) is Refusal else "no kernel takes these arguments"
    trace.foreign(site, what, reason)
    return DECLINED
