"""The programs of one region, one for each set of kinds that it has been entered with."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onepass.arrays import errors
from onepass.fusion.bytecode.exits import Region
from onepass.fusion.lookup import find
from onepass.fusion.native import regions
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import NUMPY_DTYPES, PYTHON_DTYPES
from onepass.fusion.native.program import Program, Tier
from onepass.fusion.native.regions import Resume
from onepass.fusion.native.support import support
from onepass.fusion.native.translator import (
    FINISHED,
    IRREGULAR,
    NEGATIVE_INDEX,
    NOT_FINITE,
    PAUSED,
    Obstacle,
    Translator,
)
from onepass.graph.buffering import BUFFER_SIZE
from onepass.ir.problem import Refusal
from onepass.policy.challenges import Totals
from onepass.policy.ledger import Ledger
from onepass.runtime.kernel_abi import OVERFLOW, UNDERFLOW
from onepass.support import settings

_MOST_PROGRAMS = 8
_NUMBERS = frozenset({*PYTHON_DTYPES, *NUMPY_DTYPES})
_LESSONS = {NEGATIVE_INDEX: "negative indices", NOT_FINITE: "infinities and NaNs"}
"""For each kind of exit, the flag with which a compile handles it in native code."""

Values = tuple[Any, ...]


def _has_finaliser(thing: object) -> bool:
    has_callback = any(isinstance(each, weakref.ref) and each.__callback__ for each in weakref.getweakrefs(thing))
    return has_callback or find(type(thing), "__del__") is not None


class Runner:
    """For a loop, the values are what its entry point is shown. For a whole function, they are it and its arguments."""

    def __init__(
        self, region: Region, space: dict[str, Any], builtins: dict[str, Any], resume: Resume, names: Sequence[str] = ()
    ) -> None:
        """`names` are the keywords of a function's last arguments."""
        self._region, self._globals, self._builtins, self._resume, self._names = region, space, builtins, resume, names
        self.programs: tuple[Program, ...] = ()
        self._headers: tuple[tuple[int, Program], ...] = ()
        """The programs, as `Support.run` takes them."""
        self.ledger = Ledger()
        """It is charged for the compiles that improve a program."""
        self._is_due = False
        self.failure = ""
        """Why the latest compile came to nothing."""
        self._flags: set[str] = set()
        self._replaced = [place for place, name in enumerate(region.inputs) if name in region.outputs]
        self._conditions: list[Callable[[], bool]] = []
        self._latest: tuple[object, int | None] = None, None

    def compile(self, values: Values) -> bool:
        """Add a program for values that have missed the others. Returns whether that was possible."""
        try:
            if len(self.programs) >= _MOST_PROGRAMS:
                raise Unsupported("it is entered with too many combinations of types")
            program = Program(self._translated(values))
            # A function's program has to win a trial, which a draft might lose.
            program.start(Tier.DRAFT if self._region.loop else Tier.OPTIMISED)
            self._add(program)
        except (Unsupported, Refusal, MemoryError) as reason:
            self.failure = str(reason)
            return False
        return True

    def _translated(self, values: Values, *flags: str) -> Translator:
        flags = (*self._flags, *flags)
        if self._region.loop:
            return regions.for_loop(self._region, self._globals, self._builtins, values, flags, self._resume)
        return regions.for_call(values, self._names, flags, self._resume)

    def _add(self, made: Program) -> None:
        self._conditions += made.conditions
        self.programs = (made, *self.programs)
        self._headers = ((ctypes.addressof(made.header), made), *self._headers)

    def _due(self) -> Program | None:
        for each in self.programs:
            if each.header.nanoseconds > each.due:
                return each
        return None

    def _improve(self, program: Program, values: Values) -> None:
        """Take a program to its next tier. If that fails, it stays as it is."""
        program.due = 2 * program.header.nanoseconds  # In case this is interrupted.
        try:
            with self.ledger.spending():
                if program.tier is Tier.DRAFT:
                    if not program.optimise():
                        program.wait()
                elif program.tier is Tier.SHARED:
                    program.review_sharing()
                else:
                    self._add_shared(program, values)
        except (Unsupported, Refusal, MemoryError):
            program.retire()

    def _add_shared(self, program: Program, values: Values) -> None:
        if settings.threads() == 1:
            return None
        if not program.successor and (t := self._translated(values, "shares iterations")).paces:
            program.successor = Program(t)
        if shared := program.successor:
            if not shared.optimise():
                return program.wait()
            shared.share(program.rate())
            self._add(shared)
        return program.retire()

    def _ignored(self) -> int | None:
        """The floating-point errors that need no exit. None if native code cannot run at present."""
        state, latest = errors.state(), self._latest
        if state is not latest[0]:
            modes = errors.current()
            ignored = sum(1 << bit for bit, action in enumerate(modes.actions.values()) if action == "ignore")
            latest = self._latest = state, ignored if ignored & UNDERFLOW and modes.buffer_size == BUFFER_SIZE else None
        return latest[1] if not self._conditions or all(each() for each in self._conditions) else None

    def lazily(self, values: Values, missed: Callable[[Values], None]) -> Iterator[Values | None] | None:
        """What `EntryPoint.enter` returns. If no program's guards hold, `missed` is called."""
        if (ignored := self._ignored()) is None:
            return None
        for place in self._replaced:  # The frame would keep the old value until the exit.
            if type(values[place]) not in _NUMBERS and _has_finaliser(values[place]):
                return None
        if program := self._due():
            self._improve(program, values)
        return itertools.starmap(support().run, ((self._headers, values, ignored, missed),))

    def call(self, values: Values, missed: Callable[[Values], None]) -> Values | None:
        """For a whole function: a tuple of its result, an exit's tuple for `resume`, or None if nothing has run."""
        if self._is_due and (program := self._due()):
            self._is_due = False
            self._improve(program, values)
        return None if (ignored := self._ignored()) is None else support().run(self._headers, values, ignored, missed)

    def learn(self) -> bool:
        """Drop the programs if their exits show that they took too much for granted. Returns whether it has."""
        flags = {flag for note, flag in _LESSONS.items() if self._ended(note) > 1}
        if self._ended(IRREGULAR) > 1 and (self._latest[1] or 0) & OVERFLOW:
            flags.add("wraps")
        if has_learnt := not flags <= self._flags:
            self._flags, self.programs, self._headers = self._flags | flags, (), ()
        self._is_due = bool(self._due())
        return has_learnt

    # Counters, over all the programs

    def _ended(self, note: int) -> int:
        return sum(each.header.notes[note] for each in self.programs)

    @property
    def is_draft(self) -> bool:
        """Whether the latest program will run about four times as fast, once it has run for long enough."""
        return bool(self.programs) and self.programs[0].tier is Tier.DRAFT

    @property
    def runs(self) -> int:
        return sum(each.header.runs for each in self.programs)

    @property
    def early_exits(self) -> int:
        """The runs that have left the rest of an iteration to Python."""
        return self.runs - self._ended(FINISHED) - self._ended(PAUSED)

    @property
    def iterations(self) -> int:
        """Of the outermost loop."""
        return sum(each.header.iterations for each in self.programs)

    @property
    def work(self) -> int:
        """About how many instructions Python would have run in the loops, in the time that they would have taken."""
        return sum(each.header.work for each in self.programs)

    @property
    def seconds(self) -> float:
        return sum(each.header.nanoseconds for each in self.programs) / 1e9

    @property
    def totals(self) -> Totals:
        return Totals(self.runs, self.early_exits, self.iterations, self.work, self.seconds)

    @property
    def obstacles(self) -> Counter[Obstacle]:
        """How many runs each has ended."""
        found = Counter[Obstacle]()
        for each in self.programs:
            found.update({obstacle: each.header.notes[note] for obstacle, note in each.obstacles.items()})
        return found
