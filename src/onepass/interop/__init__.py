"""How types other than `ndarray` get to the kernels: one table, by exact type, for operators and fusion alike."""

from onepass.interop.adapters import ADAPTERS, Adapter, Diversion, is_tensor, route, routes
from onepass.interop.calls import Unwrapped, call_numpy, shortcuts

__all__ = ["ADAPTERS", "Adapter", "Diversion", "Unwrapped", "call_numpy", "is_tensor", "route", "routes", "shortcuts"]
