"""The machine code of a translated region, which is improved as it goes on running.

A *draft* takes a tenth of the time to compile that optimised code does, and runs at about a fifth of its speed. Most
loops are over before the difference would be repaid. For the others, another thread optimises while the draft runs.
"""

from __future__ import annotations

import ctypes
import enum

from onepass.codegen import engine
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
_SHORTEST_TRIAL, _BETWEEN_LOOKS = 30_000_000, 1_000_000
_NEVER = 1 << 62


class Tier(enum.IntEnum):
    DRAFT = enum.auto()
    OPTIMISED = enum.auto()
    SHARED = enum.auto()
    """It runs independent iterations on the thread team."""


class Program:
    """It has guards on the kinds of its inputs. `Support.run` runs it."""

    def __init__(self, t: Translator) -> None:
        """It has no machine code until `start` or `optimise`."""
        self.obstacles = t.obstacles
        """What it leaves to Python, each with the note that a run ends with there."""
        self.conditions, self.paces, self._module, forms = t.conditions, t.paces, t.code.module, t.boxes.table()
        self.header = Header(None, ctypes.addressof(forms), t.sites, len(t.boxes.roots), "calls numpy" in t.facts.flags)
        self._referents: list[object] = [forms, t.code.referents]
        self._optimised = engine.Optimised(self._module)
        self._cost, self._reviewed = _OPTIMISING_A_LINE * len(t.code.lines), (0, 0)
        self._serial_rate, self._is_sharing = 0.0, False
        self.tier = Tier.DRAFT
        self.due = _NEVER
        """Once it has run for so many nanoseconds, its runner sees whether it can be improved."""
        self.successor: Program | None = None
        """Its translation for the thread team, while that is being compiled."""

    def start(self, tier: Tier) -> None:
        """Compile it in about this tier, and wait for that."""
        is_draft = (tier is Tier.DRAFT or self._cost > _LONGEST_AT_ONCE) and not self._optimised.is_on_disk
        try:
            self._load(is_draft)
        except Refusal:  # LLVM may have chosen an instruction that it is known to get wrong.
            self._load(not is_draft)

    def optimise(self) -> bool:
        """Have another thread compile it fully, or take up what that has compiled. Returns whether that is done."""
        with locks.building:
            if is_done := self.tier is Tier.DRAFT and self._optimised.prepare():
                self._load(is_draft=False)
        return is_done

    def _load(self, is_draft: bool) -> None:
        with locks.building:
            code = engine.Code(self._module, ()) if is_draft else self._optimised.load()
        self._referents.append(code)  # Another thread may still be in the draft.
        self.header.body = code.address("body")
        self.due = self.header.nanoseconds + (self._cost // 4 if is_draft else self._cost)
        self.rate()
        if not is_draft:
            self.tier = Tier.SHARED if self.paces else Tier.OPTIMISED
            del self._module, self._optimised

    def wait(self) -> None:
        """Another thread is compiling its improvement."""
        self.due = self.header.nanoseconds + _BETWEEN_LOOKS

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
        loader.load().threads.start(settings.threads())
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
