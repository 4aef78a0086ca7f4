"""Variables in native code.

The frame that entered keeps its variables in registers, even those of a module and those in cells. So a helper that
would reach one of them by another way gets the register, or is left to Python.
"""

from __future__ import annotations

from typing import Any

from onepass.fusion.native import heap
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Closure, Generated, Item, Saved, item_of
from onepass.fusion.native.translator import Translator


def load(t: Translator, name: str) -> Item:
    frames = list(t.frames)
    while name in frames[-1].scope.region.flow.code.co_freevars and type(frames[-1].function) is Closure:
        frames.pop()
        while frames[-1].scope.is_polyfill:  # It has called a lambda.
            frames.pop()
    frame, entered = frames[-1], frames[0].scope.region
    if frame.function is not None and name in frame.scope.region.flow.code.co_freevars:
        if entered.loop and name in entered.flow.cells and name in entered.outputs:
            raise Unsupported(f"a helper reads {name}, which the loop sets")
        return heap.cell_of(t, frame.function, name)
    if name not in frame.variables:
        raise Unsupported(f"{name} has no value yet")
    return frame.variables[name]


def store(t: Translator, name: str, item: Item) -> None:
    if t.function is not None and name in t.scope.region.flow.code.co_freevars:
        raise Unsupported(f"a helper sets {name}, which is not its own")
    if any(type(each) is Generated for each in t.stack):
        raise Unsupported(f"it sets {name} between making a generator and using it")
    t.variables = {**t.variables, name: item}


def save(t: Translator, name: str) -> Saved:
    saved = Saved(name, t.variables.get(name))
    t.variables = {other: item for other, item in t.variables.items() if other != name}
    return saved


def restore(t: Translator, saved: Saved) -> None:
    save(t, saved.name)
    if saved.item is not None:
        store(t, saved.name, saved.item)


def _is_in_a_register(t: Translator, space: dict[str, Any], names: Any) -> bool:
    scope = t.frames[0].scope
    return not scope.region.flow.is_function and space is scope.globals and bool(names(scope.region))


def global_of(t: Translator, space: dict[str, Any], name: str, builtins: dict[str, Any] | None = None) -> Item:
    if t.scope.is_polyfill and builtins is not None:
        return item_of(t.code, space[name] if name in space else builtins[name])
    if not _is_in_a_register(t, space, lambda region: name in region.outputs):
        return heap.global_of(t, space, name, builtins)
    if name not in (variables := t.frames[0].variables):
        raise Unsupported(f"a helper reads {name}, which the loop sets")
    return variables[name]


def set_global(t: Translator, name: str, item: Item) -> None:
    if _is_in_a_register(t, t.scope.globals, lambda region: name in region.outputs + region.inputs):
        raise Unsupported(f"a helper sets {name}, which the loop uses")
    heap.set_global(t, t.scope.globals, name, item)
