"""`mx.np.random`: enough to make operands. The numbers are NumPy's, not MXNet's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onepass.mx.arrays import Array, or_float32, wrap

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_generator = np.random.default_rng()


def seed(seed_state: int) -> None:
    """Make what follows repeatable. NumPy's global generator is not affected."""
    global _generator
    _generator = np.random.default_rng(seed_state)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: DTypeLike | None = None) -> Array:
    """Samples from `[low, high)`, float32 by default."""
    dtype = np.dtype(or_float32(dtype))
    if dtype.kind != "f":
        raise TypeError(f"uniform returns floats, not {dtype}")
    samples = np.asarray(_generator.uniform(low, high, size), dtype)
    # Rounding can carry a sample up to `high`, which as an index would be one too many.
    last = np.nextafter(np.asarray(high, dtype), np.asarray(low, dtype))
    return wrap(np.minimum(samples, last))
