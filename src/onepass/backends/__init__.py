"""The back ends, in the order in which they are tried. Each accepts a Problem or refuses with a reason.

A back end is a module with `build(problem) -> Primitive`. NumPy comes after them all, and needs no Problem.
"""

import importlib
from typing import TYPE_CHECKING, Any, Protocol

from onepass.ir.problem import Problem, Refusal
from onepass.support.settings import BackendName

if TYPE_CHECKING:
    from onepass.backends.jit.planning.hazards import Hazard

ORDER: dict[BackendName, tuple[str, ...]] = {
    "auto": ("jit",),
    "jit": ("jit",),
    "onednn": ("onednn", "jit"),
    "numpy": (),
}
_MODULES = {"jit": "onepass.backends.jit.primitive", "onednn": "onepass.backends.onednn"}


class Primitive(Protocol):
    size: int
    """Bytes that it keeps."""
    hazards: "list[Hazard]"

    def run(self, operands: list[Any]) -> Any:
        """The result, for operands that share no memory unsafely; or None to leave this call to NumPy."""


def build(problem: Problem, choice: BackendName) -> tuple[str, Primitive | None, str]:
    """The first back end that accepts, its primitive, and the reasons of those that did not."""
    reasons: list[str] = []
    for name in ORDER[choice]:
        try:
            return name, importlib.import_module(_MODULES[name]).build(problem), "; ".join(reasons)
        except Refusal as refusal:
            reasons.append(f"{name}: {refusal}")
    return "numpy", None, "; ".join(reasons)
