"""Turns a sequential program over whole arrays into the stages of a Problem.

Consecutive passes that share an axis become one stage, which runs them all on one chunk after another. A temporary
that no other stage uses shrinks to a chunk of scratch memory. So softmax reads each row once, and writes it once.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from onepass.ir.opcodes import can_fail
from onepass.ir.passes import LoopCall, Pass, Stage, buffers_of, passes_of
from onepass.ir.problem import Form, Place, Problem, Region, View
from onepass.staging import chunking, contraction
from onepass.staging.allocation import Lifetime, allocate, fit_inside
from onepass.staging.chunking import Chunking
from onepass.staging.cutting import Cut, cuts, simplified
from onepass.staging.forwarding import inline
from onepass.staging.reuse import reuse_folds
from onepass.staging.widening import widened

_MOST_PASSES = 24
"""Adding a pass takes longer with each one that the stage has, and saves ever less."""
_MOST_APART = 4
"""The regions of a phase may join stages one by one if there are no more than this."""


def assemble(
    name: str,
    operands: Sequence[View],
    results: Sequence[View],
    temporaries: Sequence[View],
    phases: Sequence[Sequence[Pass]],
    returns: Sequence[int],
    form: Form = "batch",
    unfilled: Sequence[int] = (),
) -> Problem:
    """Buffers are numbered through the operands, the results and the temporaries.

    The `unfilled` operands are dense and hold nothing yet, so temporaries may lie in them until they are written.
    """
    first = len(operands) + len(results)
    phases = [[work for work in phase if 0 not in work.shape] for phase in phases]
    phases = reuse_folds(inline(phases, first)) if len(phases) > 1 else phases
    sizes = {first + index: view.nbytes for index, view in enumerate(temporaries)}
    stager = _Stager(len(operands), first, sizes, phases, may_widen=form == "batch")
    places = stager.places({buffer: operands[buffer].nbytes for buffer in unfilled})
    return Problem(name, tuple(operands), tuple(results), tuple(stager.stages), tuple(returns), form, places)


class _Stager:
    """Goes through the program, adding each pass to the open stage until one does not fit."""

    def __init__(
        self, operands: int, first: int, sizes: dict[int, int], phases: Sequence[Sequence[Pass]], may_widen: bool
    ) -> None:
        self._may_widen = may_widen  # An operator's plan has to stretch to other lengths, so it takes no temporary.
        self.stages: list[tuple[Region, ...] | Stage] = []
        self._operands, self._first, self._sizes = operands, first, sizes
        self._scratch: dict[int, Place] = {}
        self._users = _users(work for phase in phases for work in phase) if sizes else Counter[int]()
        self._open: list[Pass] = []
        self._chunking: Chunking | None = None  # How the open stage is cut, once it has two passes.
        for phase in filter(None, phases):
            regions = tuple([work for work in phase if isinstance(work, Region)])
            if regions and self._stay_together(regions):
                if len(regions) > _MOST_APART or not self._are_independent(regions):
                    self._close()
                self.stages.append(regions)
                phase = [work for work in phase if not isinstance(work, Region)]
            for work in phase:
                self._add(work)
        self._close()

    def places(self, unfilled: dict[int, int]) -> dict[int, Place]:
        """Where each temporary lies. `unfilled` has the sizes of the operands that hold nothing yet."""
        lifetimes: dict[int, Lifetime] = {}
        sizes, places = self._sizes | unfilled, dict(self._scratch)
        for time, stage in enumerate(self.stages if self._sizes else ()):
            for buffer in _users(passes_of(stage)).keys() & sizes.keys() - places.keys():
                lifetimes[buffer] = lifetimes.get(buffer, Lifetime(sizes[buffer], time, time))._replace(last=time)
        for operand, lifetime in [(each, lifetimes.pop(each)) for each in unfilled if each in lifetimes]:
            for buffer in fit_inside(lifetime, lifetimes):
                places[buffer] = Place(0, lifetimes.pop(buffer).size, reuses_operand=operand)
        return places | {buffer: Place(at, sizes[buffer]) for buffer, at in allocate(lifetimes).items()}

    def _stay_together(self, regions: Sequence[Region]) -> bool:
        """Whether these cannot be cut, or are pieces of one array, which are best planned as a whole."""
        if len(regions) > _MOST_APART or any(each.ordered or _is_check(each) for each in regions):
            return True
        written = [buffer for each in regions for buffer in buffers_of([each], "store")]
        return len(regions) > 1 and (not self._sizes or len(set(written)) < len(written))

    def _add(self, work: Pass) -> None:
        if self._open and not self._joins(work):
            if math.prod(work.shape) < math.prod(self._open[-1].shape) and self._are_independent([work]):
                self._emit([work], None)  # It goes first, and later passes can still join the open stage.
                return
            self._close()
        self._open.append(work)

    def _joins(self, work: Pass) -> bool:
        passes = [*self._open, work]
        if len(passes) > _MOST_PASSES or self._must_wait(self._open, [work]):
            return False
        if all(isinstance(each, Region) for each in passes):
            if max(buffers_of([work], "load") & buffers_of(self._open, "store"), default=-1) < self._first:
                return False  # Regions gain only if a temporary between them shrinks.
        cut = self._chunking and self._chunking.cut.extended(simplified(work))
        found = self._best([cut] if cut else []) or self._best(cuts([simplified(each) for each in passes]))
        self._chunking = found or self._chunking
        return found is not None

    def _best(self, candidates: Iterable[Cut]) -> Chunking | None:
        options = [chunking.chunking(cut, self._private) for cut in candidates]
        options = [each for each in options if each.is_worthwhile or len(each.cut.members) == 1]
        return min(options, key=lambda each: each.least_bytes, default=None)

    def _private(self, cut: Cut) -> set[int]:
        """The temporaries that can shrink to scratch."""
        passes = [member.work for member in cut.members]
        written = buffers_of(passes, "store")
        local = [each for each, users in _users(passes).items() if each in written and users == self._users[each]]
        return {buffer for buffer in local if buffer >= self._first and contraction.can_shrink(cut, buffer)}

    def _are_independent(self, passes: Sequence[Pass]) -> bool:
        """Whether passes may run before those of the open stage."""
        for first, second in ((passes, self._open), (self._open, passes)):
            if self._must_wait(first, second) or buffers_of(first, "store") & _users(second).keys():
                return False
        return not any(map(_is_check, passes))

    def _must_wait(self, earlier: Sequence[Pass], later: Sequence[Pass]) -> bool:
        """An operand is not written until every earlier index has been found good."""
        writes_operand = min(buffers_of(later, "store"), default=self._operands) < self._operands
        return writes_operand and any(
            each.fails_if_invalid if isinstance(each, LoopCall) else any(map(can_fail, each.formula))
            for each in earlier
        )

    def _close(self) -> None:
        self._emit(self._open, self._chunking)
        self._open, self._chunking = [], None

    def _emit(self, passes: Sequence[Pass], found: Chunking | None, may_split: bool = True) -> None:
        regions = [work for work in passes if isinstance(work, Region)]
        if len(regions) == len(passes) and not (found and self._private(found.cut)):
            for region in regions:
                self.stages += widened(region, self._new_temporary) if self._may_widen else [(region,)]
            return
        if found is None:
            work = simplified(passes[0])
            found = self._best(cut for cut in cuts([work]) if may_split or not cut.members[0].is_split)
            if found is None:
                self.stages.append(contraction.whole(work))
                return
        staged = contraction.stage(found, self._private(found.cut), self._sizes, self._new_temporary)
        self.stages.append(staged.stage)
        self._scratch |= staged.scratch
        for fold in staged.finishing:
            self._emit([fold], None, may_split=False)

    def _new_temporary(self, size: int) -> int:
        buffer = self._first + len(self._sizes)
        self._sizes[buffer] = size
        return buffer


def _users(passes: Iterable[Pass]) -> Counter[int]:
    """For each buffer, how many passes touch it."""
    return Counter([buffer for work in passes for buffer in {access.buffer for access in work.accesses}])


def _is_check(work: Pass) -> bool:
    return not buffers_of([work], "store")
