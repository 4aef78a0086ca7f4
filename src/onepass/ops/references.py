"""What the operators' NumPy references have in common."""

from typing import Any

import numpy as np


def is_duck_array(thing: object) -> bool:
    """Whether it is another library's array that NumPy's functions hand their work to, as they do to Dask's."""
    return hasattr(type(thing), "__array_function__") and not isinstance(thing, np.ndarray)


def changed(**keywords: tuple[Any, Any]) -> dict[str, Any]:
    """Of pairs of a value and its default, the values that differ: other libraries' arrays may not know the rest."""
    return {
        name: value
        for name, (value, default) in keywords.items()
        if type(value) is not type(default) or value != default
    }


def deliver(result: Any, out: Any) -> Any:
    """For the NumPy back end, where NumPy has no `out`: store a finished result in it, by a ufunc's rules."""
    if out is None:
        return result
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if np.ndim(result) > out.ndim:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {np.shape(result)}")
    np.copyto(out, result, casting="same_kind")
    return out
