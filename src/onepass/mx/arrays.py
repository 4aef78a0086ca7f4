"""The array type of `mx`, and the ways to make one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from onepass import interop

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


class Array(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array with MXNet's two ways to get at a result."""

    __slots__ = ()

    def wait_to_read(self) -> None:
        """Return at once: an operator has finished by the time that it returns."""

    def asnumpy(self) -> NDArray[Any]:
        """A copy, as a plain NumPy array."""
        return np.array(self, order="C")


def plain(thing: Any) -> Any:
    """An `Array` as an `ndarray`, which the native entry takes without a detour through Python. All else as it is."""
    return np.asarray(thing) if type(thing) is Array else thing


def wrap(result: Any) -> Array:
    """MXNet has no scalars: a result with no axes is an array too."""
    return (result if type(result) is np.ndarray else np.asarray(result)).view(Array)


def or_float32(dtype: DTypeLike | None) -> DTypeLike:
    return np.float32 if dtype is None else dtype


def array(object: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """A copy of `object`: float32 unless `dtype` is given, or `object` is an `mx` array."""
    return np.array(object, dtype if isinstance(object, Array) else or_float32(dtype), order="C").view(Array)


def zeros(shape: int | Sequence[int], dtype: DTypeLike | None = None, order: Literal["C", "F"] = "C") -> Array:
    """As NumPy's, but float32 by default."""
    return np.zeros(shape, or_float32(dtype), order).view(Array)


def ones(shape: int | Sequence[int], dtype: DTypeLike | None = None, order: Literal["C", "F"] = "C") -> Array:
    """As NumPy's, but float32 by default."""
    return np.ones(shape, or_float32(dtype), order).view(Array)


def _wrap_as_numpy_does(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    """For `op.*` on `mx` arrays. Selecting from an array keeps its class, as ufuncs do; joining does not."""
    if name in ("where", "concatenate", "stack", "ascontiguousarray"):
        return result
    if name.startswith("take") or name.endswith("split"):
        return result.view(Array) if type(arguments[0]) is Array and type(result) is np.ndarray else result
    return wrap(result) if isinstance(result, np.ndarray | np.generic) else result


interop.register(Array, interop.Adapter(np.asarray, _wrap_as_numpy_does))
