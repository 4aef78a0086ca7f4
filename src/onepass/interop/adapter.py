"""What onepass has to know about a type in order to treat it as an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray


class NeedsGradient(RuntimeError):
    """Raised by `unwrap` for a tensor whose gradient would be lost. An operator catches it, and records its call."""


class Adapter(NamedTuple):
    unwrap: Callable[[Any], NDArray[Any]]
    """Returns an `ndarray` that shares the object's memory and keeps it alive. If the memory does not hold the values
    as they are, as in a lazily conjugated tensor, it returns a read-only copy."""
    wrap: Callable[[Any, str, Sequence[Any]], Any] | None = None
    """Returns what the caller gets, from a result, the operator's name and the original arguments."""
    written: Callable[[Any], None] | None = None
    """Is told of each object whose memory a call writes to. It raises if the object's library forbids that."""
    is_array: bool = True
    """False for lists and the like, which `unwrap` converts to a new array. They cannot be outputs."""
    assign: Callable[[Any, NDArray[Any]], None] | None = None
    """Stores values in an output that was unwrapped to a copy."""
    check: Callable[[Any], None] | None = None
    """Raises what `unwrap` would, but for `NeedsGradient`, at less cost."""
