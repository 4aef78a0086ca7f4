"""The machine code of a translated region, which is improved as it goes on running.

A *draft* takes a tenth of the time to compile that optimised code does, and runs at about a fifth of its speed. Most
loops are over before the difference would be repaid.
"""

from __future__ import annotations

import ctypes
import enum

from onepass.codegen import disk_cache, engine
from onepass.fusion.native.support import Header
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import Refusal
from onepass.runtime import loader
from onepass.support import locks, settings

# In nanoseconds, set by the benchmarks' list N.
_OPTIMISING_A_LINE = 50_000
_LONGEST_AT_ONCE = 100_000_000
"""A program that is asked for in optimised form begins as a draft all the same, if that would take longer."""
_LEAST_BATCH, _USUAL_BATCH = 60_000, 8_000_000
"""How long the iterations that remain have to take on one thread to be shared, and how long a batch should take."""
_SHORTEST_TRIAL = 30_000_000
_NEVER = 1 << 62


class Tier(enum.IntEnum):
    DRAFT = enum.auto()
    OPTIMISED = enum.auto()
    SHARED = enum.auto()
    """It runs independent iterations on the thread team."""


class Program:
    """It has guards on the kinds of its inputs. `Support.run` runs it."""

    def __init__(self, t: Translator, tier: Tier) -> None:
        self.obstacles = t.obstacles
        """What it leaves to Python, each with the note that a run ends with there."""
        self.conditions, self.paces, self._module, forms = t.conditions, t.paces, t.code.module, t.boxes.table()
        self.header = Header(None, ctypes.addressof(forms), t.sites, len(t.boxes.roots), "calls numpy" in t.facts.flags)
        self._referents: list[object] = [forms, t.code.referents]
        self._cost, self._reviewed = _OPTIMISING_A_LINE * len(t.code.lines), (0, 0)
        self._serial_rate, self._is_sharing = 0.0, False
        self.due = _NEVER
        """Once it has run for so many nanoseconds, its runner sees whether it can be improved."""
        if tier is Tier.DRAFT or (tier is Tier.OPTIMISED and self._cost > _LONGEST_AT_ONCE):
            tier = Tier.OPTIMISED if self._has_been_optimised() else Tier.DRAFT
        try:
            self._load(tier)
        except Refusal:  # LLVM may have chosen an instruction that it is known to get wrong.
            if tier is Tier.SHARED:
                raise
            self._load(Tier.OPTIMISED if tier is Tier.DRAFT else Tier.DRAFT)

    def _load(self, tier: Tier) -> None:
        with locks.building:
            code = engine.Code(self._module, ()) if tier is Tier.DRAFT else engine.Code(self._module, passes=True)
        self._referents.append(code)  # Another thread may still be in the draft.
        self.header.body, self.tier = code.address("body"), tier
        self.due = self.header.nanoseconds + (self._cost // 4 if tier is Tier.DRAFT else self._cost)
        self.rate()
        if tier is not Tier.DRAFT:
            del self._module

    @property
    def _mark(self) -> str:
        """The recipe of an entry in the cache on disk, which says that the optimised code should be there too."""
        return f"optimised\n{self._module}"

    def _has_been_optimised(self) -> bool:
        return bool(disk_cache.read(self._mark))

    def optimise(self) -> None:
        with locks.building:
            if self.tier is Tier.DRAFT:
                mark = self._mark
                self._load(Tier.OPTIMISED)
                disk_cache.write(mark, b"yes")

    def retire(self) -> None:
        """It will not be improved any further."""
        self.due = _NEVER

    def rate(self) -> float:
        """The nanoseconds for each unit of work, since this was last asked."""
        before, self._reviewed = self._reviewed, (self.header.nanoseconds, self.header.work)
        return max(self._reviewed[0] - before[0], 1) / max(self._reviewed[1] - before[1], 1)

    def share(self, serial_rate: float) -> None:
        self._serial_rate, self._is_sharing = serial_rate, True
        self.due = 2 * self.header.nanoseconds + _SHORTEST_TRIAL
        loader.load()._threads.start(settings.threads())
        for pace in self.paces:
            pace.least_work, pace.work_per_thread = (int(each / serial_rate) for each in (_LEAST_BATCH, _USUAL_BATCH))
            pace.failures = 0

    def review_sharing(self) -> None:
        """Stop for a while if the team is no quicker. It may be short of cores, or memory may be the limit."""
        rate = self.rate()
        if not self._is_sharing:
            self.share(rate)
            self.due = self.header.nanoseconds * 5 // 4
        elif rate < self._serial_rate:
            self.share(self._serial_rate)
        else:
            self._is_sharing, self.due = False, 3 * self.header.nanoseconds
            for pace in self.paces:
                pace.least_work = _NEVER
