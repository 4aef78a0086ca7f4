"""Follows the small integers that may differ at a replay, such as a counter, through the traced frames.

Each has a *twin*: an equal `int` with an identity of its own, which the recorder can name as it does any other number.
The program never sees one. A frame's *shadow* holds the twins of its variables and of its latest results, by their
origins, and a hook puts them in the place of its operands. Where a value cannot be followed, its twin is pinned.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onepass.fusion.bytecode.origins import Global, Instruction, Move, Origin
from onepass.fusion.inert import parts_of
from onepass.fusion.replay.guards import is_shared, is_twin, twin_of
from onepass.fusion.replay.recorder import Recorder

Shadow = dict[Origin, int]


class Shadows:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._frames: dict[int, Shadow] = {}
        """By the `id` of each frame."""
        self._outermost = 0
        self._offered: tuple[list[Any], dict[str, Any]] = [], {}
        self._handed: Shadow = {}
        """The shadow of the frame that is about to start."""
        self._result: tuple[Shadow, int] | None = None
        """Where the result of the present instruction goes, if it is followed."""

    def begin(self, frame: types.FrameType) -> Shadow:
        self._outermost = self._outermost or id(frame)
        shadow = self._frames[id(frame)] = self._handed
        self._handed = {}
        return shadow

    def move(self, frame: types.FrameType, moves: Iterable[Move]) -> None:
        shadow = self._frames.setdefault(id(frame), {})
        for variable, origin in moves:
            twin = self._find(frame, origin)
            if variable is None:
                self._recorder.pin(twin)
            elif twin is None:
                shadow.pop(variable, None)
            else:
                shadow[variable] = twin

    def _find(self, frame: types.FrameType, origin: Origin) -> int | None:
        if type(origin) is Global:
            return self._recorder.twin_at(frame.f_globals, str(origin), False)
        return self._frames.setdefault(id(frame), {}).get(origin)

    # Operands and results

    def operands(self, site: Instruction, frame: types.FrameType, *things: Any) -> list[Any]:
        """At the start of an instruction: its operands, with twins in the place of those that have one."""
        origins = site.operands or (None,) * len(things)
        found = [self._twinned(frame, origin, thing) for origin, thing in zip(origins, things, strict=True)]
        self._result = None
        if site.result is not None:
            (shadow := self._frames.setdefault(id(frame), {})).pop(site.result, None)
            self._result = shadow, site.result
        return found

    def _twinned(self, frame: types.FrameType, origin: Origin, thing: Any) -> Any:
        if type(origin) is tuple:
            parts = parts_of(thing)
            twins = [self._twinned(frame, *pair) for pair in zip((*origin, None), parts, strict=False)]
            return tuple(twins) if type(thing) is tuple else slice(*twins)
        return thing if type(thing) is not int or (twin := self._find(frame, origin)) is None else twin

    def pin(self, twins: Iterable[Any]) -> None:
        """These, which `operands` has returned, are used in a way that is not followed."""
        for each in twins:
            if is_twin(each):
                self._recorder.pin(each)

    def follows(self, result: object) -> bool:
        """Whether the present instruction's result needs a twin, and can be followed."""
        return self._result is not None and is_shared(result)

    def note_result(self, twin: int | None) -> None:
        if self._result and twin is not None and self._recorder.name_of(twin):
            self._result[0][self._result[1]] = twin
        self._result = None

    def before_setting_global(self, frame: types.FrameType, name: str, value: Any) -> None:
        """A caller may have the old value on its stack, where it would be taken for the new one."""
        if id(frame) != self._outermost:
            self.pin((value, self._recorder.twin_at(frame.f_globals, name, False)))

    # Calls

    def offer(self, arguments: Iterable[Any], keywords: Mapping[str, Any]) -> None:
        """Before a call with these twins among its arguments. `withdraw` must follow."""
        self._offered = list(arguments), dict(keywords)

    def hand_over(self, code: types.CodeType | None, arguments: Sequence[Any] = ()) -> None:
        """A function is entered, with arguments whose last ones are those on offer. With no code, it takes no twins."""
        (positional, keywords), self._handed = self._offered, {}
        if code is None or code.co_flags & inspect.CO_GENERATOR:
            return
        first, count = len(arguments) - len(positional), code.co_argcount
        for place, name in enumerate(code.co_varnames[first:count]):
            if place < len(positional) and is_twin(positional[place]) and name not in code.co_cellvars:
                self._handed[name], positional[place] = positional[place], None
        for name in code.co_varnames[code.co_posonlyargcount : count + code.co_kwonlyargcount]:
            if is_twin(keywords.get(name)) and name not in code.co_cellvars:
                self._handed[name] = keywords.pop(name)

    def withdraw(self) -> None:
        """Pin the twins that no function has taken."""
        (positional, keywords), self._offered = self._offered, ([], {})
        self.pin((*positional, *keywords.values()))


def with_twins(things: Iterable[Any]) -> list[Any]:
    return [twin_of(each) if is_shared(each) else each for each in things]
