"""Replaces a reduction that has been done already by a copy of its result, as `x.std()` after `x.mean()` allows."""

from collections.abc import Hashable, Sequence

from onepass.ir.passes import Fold, Pass, buffers_of
from onepass.ir.problem import Instruction, Region
from onepass.staging.cutting import simplified


def reuse_folds(phases: Sequence[Sequence[Pass]]) -> list[list[Pass]]:
    done: dict[Hashable, tuple[int, Fold]] = {}
    last_writes: dict[int, int] = {}
    changed = [list(phase) for phase in phases]
    for time, phase in enumerate(changed):
        last_writes |= dict.fromkeys(buffers_of(phase, "store"), time)
        for place, work in enumerate(phase):
            if isinstance(work, Fold) and _is_plain(work):
                key, fold = _key(work)
                then, first = done.get(key, (time, fold))
                *inputs, result = (last_writes.get(access.buffer, -1) for access in first.accesses)
                if max(inputs, default=-1) < result == then < time:  # Nothing has been written to either since.
                    phase[place] = _copy(first, fold)
                else:
                    done[key] = time, fold
    return changed


def _is_plain(fold: Fold) -> bool:
    """Whether it has one result, which is its last access."""
    return not fold.is_scan and [access.role for access in fold.accesses].index("store") == len(fold.accesses) - 1


def _key(work: Fold) -> tuple[Hashable, Fold]:
    fold = simplified(work)
    assert isinstance(fold, Fold)
    return fold._replace(accesses=fold.accesses[:-1]), fold


def _copy(first: Fold, second: Fold) -> Region:
    word, kept = first.formula[-1].result, len(first.shape) - first.folded
    source, result = (fold.accesses[-1]._replace(strides=fold.accesses[-1].strides[:kept]) for fold in (first, second))
    formula = (Instruction("load", word, word, access=0), Instruction("store", word, word, (0,), access=1))
    return Region(formula, first.shape[:kept], (source._replace(role="load"), result))
