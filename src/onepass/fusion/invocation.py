"""One call of a fused function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import ndarray

from onepass.fusion.base import FusedBase

if TYPE_CHECKING:
    from onepass.fusion.tensors import Tensors


class Invocation(NamedTuple):
    fused: FusedBase
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    tensors: Tensors | None = None

    @property
    def arrays(self) -> list[Any]:
        return [each for each in (*self.arguments, *self.keywords.values()) if type(each) is ndarray]

    @property
    def shapes(self) -> tuple[Any, ...]:
        return tuple([each.shape for each in self.arrays])

    @property
    def size(self) -> int:
        """The items of the arrays among the arguments, and at least 1."""
        return sum([each.size for each in self.arrays]) or 1
