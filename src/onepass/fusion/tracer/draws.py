"""Random draws of NumPy's generators. They run no foreign code, so a replay makes them again, in their order."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.sites import Site
from onepass.fusion.inert import CONTAINERS, IMMUTABLE_TYPE, Call, Kind, arrays_in
from onepass.fusion.lookup import is_from_cython
from onepass.fusion.trace.state import Trace

_FROM_AN_ARRAY = frozenset({"choice", "permutation"})
_WITH_OUT = frozenset({"random", "standard_normal", "standard_exponential"})
_NAMES = (
    _FROM_AN_ARRAY
    | _WITH_OUT
    | {"rand", "randn", "random_sample", "randint", "integers", "uniform", "normal", "lognormal", "exponential"}
    | {"beta", "binomial", "gamma", "laplace", "poisson"}
)
"""The shape of what each returns follows from its integers and the shapes of its arrays."""


def is_method(function: Any) -> bool:
    """Whether it is one of the methods that draw, unbound."""
    if not is_from_cython(function) or (name := function.__name__) not in _NAMES:
        return False
    return any(vars(each).get(name) is function for each in _classes())


def _classes() -> list[type]:
    """The classes of generators, if `numpy.random` has been loaded. This must not load it."""
    space = vars(sys.modules.get("numpy.random", sys))
    return [space[name] for name in ("Generator", "RandomState") if name in space]


def _has_numpys_bits(generator: Any, _: object = None) -> bool:
    """Another library's bit generator might call back into Python."""
    kind = type(generator._bit_generator)
    return bool(kind.__flags__ & IMMUTABLE_TYPE) and kind.__module__.startswith("numpy.random.")


def _has_objects(parameter: Any) -> bool:
    """Whether NumPy makes an array of objects of a container, as it does of `[None, 1]`."""
    try:
        return type(parameter) in CONTAINERS and np.asarray(parameter).dtype.hasobject
    except ValueError:  # It is ragged.
        return True


def expect(trace: Trace, site: Site, method: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Prepare the trace for a draw. Returns False if the call is of a kind that has to count as foreign."""
    if not (arguments and type(arguments[0]) in _classes() and _has_numpys_bits(arguments[0])):
        return False
    generator, *parameters = *arguments, *keywords.values()
    if (arrays := arrays_in(parameters)) is None or (arrays and method.__name__ in _WITH_OUT):
        return False
    population = arguments[1] if len(arguments) > 1 and method.__name__ in _FROM_AN_ARRAY else None
    if any(each.dtype.kind != "f" and not (each is population and each.ndim) for each in arrays):
        return False  # Its items may be a shape.
    if method.__name__ in _FROM_AN_ARRAY and any(map(_has_objects, parameters)):
        return False  # The type of the result depends on which is drawn.
    trace.recorder.note_identity(method)
    trace.recorder.note_check(_has_numpys_bits, generator, None)
    trace.before_draw(Call(site, method, arguments, keywords, arrays, Kind.DRAWS))
    return True
