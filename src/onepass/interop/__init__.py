"""How types other than `ndarray` get to the kernels: one table of adapters, for operators and fusion alike."""

from onepass.interop.adapter import Adapter, NeedsGradient
from onepass.interop.routing import is_tensor, register, route, routes

__all__ = [
    "Adapter",
    "NeedsGradient",
    "is_tensor",
    "register",
    "route",
    "routes",
]
