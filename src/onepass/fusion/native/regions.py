"""Translates a region for the objects that its frame has now."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onepass.codegen.memory import Memory
from onepass.fusion.bytecode.exits import UNBOUND, Region
from onepass.fusion.native import actions, calls, heap, iterators
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.frames import Frame, Scope
from onepass.fusion.native.items import NULL, Item
from onepass.fusion.native.translator import Facts, TooLarge, Translator
from onepass.ir.problem import Refusal
from onepass.runtime import abi
from onepass.support import locks

_MOST_TRANSLATIONS = 12
FAULT = "onepass has met a fault of its own"

Resume = Callable[[types.FunctionType, tuple[Any, ...]], Any]


def for_loop(
    region: Region,
    space: dict[str, Any],
    builtins: dict[str, Any],
    values: Sequence[Any],
    flags: Iterable[str],
    resume: Resume,
) -> Translator:
    """`values` are what the entry point is shown, with the state of the loop's iterator in place of that."""

    def first_frame(t: Translator) -> Frame:
        assert region.loop
        changes = [name in region.outputs if name in region.live[region.start] else None for name in region.inputs]
        items = _inputs(t, values, [*changes, *[False] * len(region.shown)])
        variables = {name: item for name, item in zip(region.inputs, items, strict=False) if item is not None}
        slots = dict(zip(region.shown, items[len(region.inputs) :], strict=True))
        stack = (
            (iterators.taken_over(t, slots.pop(region.base)), NULL)[: region.loop.slots] if region.loop.slots else ()
        )
        t.outer_slots = {slot - region.base: item for slot, item in slots.items()}
        return Frame(Scope(region, space, builtins), region.start, None, stack, variables)

    return _translate(first_frame, flags, resume)


def for_call(values: Sequence[Any], names: Sequence[str], flags: Iterable[str], resume: Resume) -> Translator:
    """`values` are a function and its arguments, the last of which have `names`.

    A run returns a tuple of just the result, or else an exit's tuple for `resume`.
    """

    def first_frame(t: Translator) -> Frame:
        t.require(Memory(t.code.arguments[1].at(-abi.Tuple.items.offset), abi.Tuple).length == len(values))
        function, *arguments = _inputs(t, values, [False] * len(values))
        positional = len(arguments) - len(names)
        return calls.frame_of(
            t, function, arguments[:positional], dict(zip(names, arguments[positional:], strict=True)), ()
        )

    return _translate(first_frame, flags, resume)


def _inputs(t: Translator, values: Sequence[Any], changes: Sequence[bool | None]) -> list[Item]:
    """`changes` says whether the code sets each, or is None for one that it never reads."""
    pointers, unbound = Memory(t.code.arguments[1], ctypes.c_void_p), t.code.object(UNBOUND)
    items: list[Item] = []
    for place, (value, may_vary) in enumerate(zip(values, changes, strict=True)):
        if may_vary is None:
            items.append(None)
            continue
        if value is UNBOUND:
            t.require(pointers[place] == unbound)
        items.append(None if value is UNBOUND else heap.unbox(t, pointers[place], value, may_vary))
    return items


def _translate(first_frame: Callable[[Translator], Frame], flags: Iterable[str], resume: Resume) -> Translator:
    """It raises `Unsupported` if that is not possible."""
    try:
        return _translated(first_frame, flags, resume)
    except (Unsupported, Refusal, MemoryError):
        raise
    except Exception as error:  # Nothing has run yet, so the user's program need not suffer for it.
        raise Unsupported(f"{FAULT}: {error!r}") from error


def _translated(first_frame: Callable[[Translator], Frame], flags: Iterable[str], resume: Resume) -> Translator:
    facts = Facts(flags=set(flags))
    with locks.building:
        for _ in range(_MOST_TRANSLATIONS):
            t = Translator(facts, actions, resume)
            with t.code.prologue():
                frame = first_frame(t)
            try:
                t.translate(frame)
            except TooLarge:
                break
            if not facts.are_new:
                return t
    raise Unsupported("it is too large, or its variables have too many combinations of types")
