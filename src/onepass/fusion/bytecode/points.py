"""The places between statements, where a replayed fragment may start or end.

At a *point* the stack holds only what the loops and `with` statements around it keep there. A point's *block* is the
code from there to the next points.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onepass.fusion.bytecode import versions
from onepass.fusion.bytecode.flow import SAVED, Flow, Loop
from onepass.fusion.bytecode.instructions import Handler

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_FILLS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_SHARE_THEIR_VARIABLES = frozenset({"locals", "vars", "exec", "eval"})
"""Before Python 3.13 these use the very dict through which a frame's variables are read."""


class Level(NamedTuple):
    """A frame can jump between two points of one level."""

    loop: Loop | None
    depth: int
    handler: Handler | None


@dataclass(eq=False)
class Point:
    place: int
    level: Level
    outputs: tuple[str, ...]
    """The variables that a fragment of its level may set."""
    reads: tuple[str, ...] = ()
    stores: tuple[str, ...] = ()
    globals: tuple[str, ...] = ()
    """Those that its block reads."""
    handlers: frozenset[Handler | None] = frozenset()
    following: list[Point] = field(default_factory=list)
    is_barrier: bool = False
    """Whether no fragment can hold its block, which may return, raise, delete a variable or set a shared one."""
    stores_early: bool = False
    """Whether its block may still fail after it has set a variable."""
    is_cut: bool = False
    """Whether the fragments of its level end here, and leave the block to the frame."""
    obstacle: str = ""
    """Why, unless the block leaves the level, by a jump, a `return` or a `raise`."""
    is_start: bool = False
    """Whether a fragment may start here."""
    item: str = ""
    """If it comes straight after a `for` loop has stored its item in a variable, the name of that."""
    head: Any = None
    """The rewriter's description of its loop."""
    state: Any = None
    """For the tracer's use."""

    def cut(self, obstacle: str = "") -> None:
        self.is_cut, self.obstacle = True, obstacle
        for each in self.following:
            each.is_start = True


def points_of(flow: Flow) -> dict[int, Point]:
    """By place."""
    code = flow.code
    if code.co_name in _COMPREHENSIONS or not _SHARE_THEIR_VARIABLES.isdisjoint(code.co_names):
        return {}
    shared = frozenset(code.co_freevars).union(_captured(code))
    points = {
        place: Point(place, level, tuple(each for each in _assigned(flow, level.loop) if each not in shared))
        for place, level in _levels(flow)
    }
    live = flow.live(None) if flow.is_function else {}
    for point in points.values():
        _describe(flow, point, points, shared, live.get(point.place, frozenset()))
        point.is_start |= point.place == flow.start or point.place in flow.loops
    for head, loop in flow.loops.items():
        if (first := points.get(head + 2)) and first.level.loop is loop:
            first.item = item if (item := item_of(flow, loop)) in first.outputs or not flow.is_function else ""
    return points


def item_of(flow: Flow, loop: Loop) -> str:
    """The variable of a `for` loop, if it has just one."""
    steps = flow.steps[loop.head + 1]
    return str(steps[0].argument) if loop.slots and len(steps) == 1 and steps[0].action == "store" else ""


def _assigned(flow: Flow, loop: Loop | None) -> tuple[str, ...]:
    """A module's variables are globals, whose stores a replay makes by itself."""
    return () if not flow.is_function else loop.assigned if loop else flow.named(flow.stacks, ("store",))


def _captured(code: types.CodeType) -> Iterator[str]:
    """The variables that a closure could read later. A comprehension is over by the end of its statement."""
    for each in code.co_consts:
        if type(each) is types.CodeType:
            is_brief = each.co_name in _COMPREHENSIONS and not each.co_flags & inspect.CO_COROUTINE
            yield from _captured(each) if is_brief else each.co_freevars


def _levels(flow: Flow) -> Iterator[tuple[int, Level]]:
    loops = sorted(flow.loops.values(), key=lambda each: len(each.body), reverse=True)
    innermost = {place: loop for loop in loops for place in loop.body}
    for place, stack in sorted(flow.stacks.items()):
        loop, handler = innermost.get(place), flow.handlers[place]
        depth = max(len(flow.stacks[loop.head]) if loop else 0, handler.depth if handler else 0)
        if place >= flow.start and len(stack) == depth and SAVED not in stack:
            if flow.instructions[place].name not in versions.INSEPARABLE:
                yield place, Level(loop, depth, handler)


def _describe(flow: Flow, point: Point, points: dict[int, Point], shared: frozenset[str], live: frozenset[str]) -> None:
    block, ends = [point.place], list[int]()
    seen = set(block)
    for place in block:
        for each in flow.onward(place):
            if each in points:
                ends.append(each)
            elif each not in seen:
                seen.add(each)
                block.append(each)
    instructions = [flow.instructions[place] for place in block]
    point.following = [points[each] for each in ends]
    point.handlers = frozenset(flow.handlers[place] for place in block)
    point.globals = versions.globals_read(instructions)
    if flow.is_function:
        # A comprehension restores with a store what it has saved, so that counts as read.
        reads = live.intersection(flow.named(block, ("load", "cell"))).union(flow.named(block, ("save",)))
        point.reads, point.stores = tuple(sorted(reads)), flow.named(block, ("store",))
        point.stores_early = any(_is_early_store(flow, place, points) for place in block)
    loop, depth, _ = point.level
    obstacle = _obstacle(flow, point, block, shared)
    point.is_barrier = bool(obstacle) or not all(map(flow.onward, block))
    leaves_its_level = any(len(flow.stacks[each]) < depth for each in (*block, *ends)) or bool(
        loop and (not loop.body.issuperset(ends) or (loop.slots and loop.head == point.place))
    )
    if point.is_barrier or leaves_its_level:
        point.cut(obstacle)


def _obstacle(flow: Flow, point: Point, block: list[int], shared: frozenset[str]) -> str:
    """Why no fragment can hold the block, if it does something that only the frame can do."""
    if "super" in point.globals:
        return "super reads the frame"
    if deleted := flow.named(block, ("delete",)):
        return f"it deletes the variable {deleted[0]}"
    if stored := shared.intersection(point.stores):
        return f"it sets the variable {min(stored)}, which a closure shares"
    if any(_is_obscure(flow, place, point.level.depth) for place in block):
        return "it fills a comprehension's result, or uses the frame's variables"
    return ""


def _is_early_store(flow: Flow, place: int, points: dict[int, Point]) -> bool:
    is_followed = place + 1 not in points and any(
        step.action != "store" for step in flow.steps[(place + 1) % len(flow.steps)]
    )
    return is_followed and bool(flow.named([place], ("store",)))


def _is_obscure(flow: Flow, place: int, depth: int) -> bool:
    """Whether it fills a container that lies under the point's own slots, or uses a variable that no step names."""
    instruction: Any = flow.instructions[place]
    if instruction.name in _FILLS:
        return bool(len(flow.stacks[place + 1]) - instruction.arg < depth)
    is_unknown = any(step.action == "unknown" for step in flow.steps[place])
    return is_unknown and any(word in instruction.name for word in ("FAST", "DEREF", "LOCALS"))
