"""Decides when a loop, or a recursive function, leaves the trace. To the trace it is foreign code from there on."""

from __future__ import annotations

import sys
import traceback
import types
from typing import Any

from onepass.fusion import iterators, loops
from onepass.fusion.bytecode.rewriter import Head
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.trace.tallies import Tally
from onepass.policy import costs, limits
from onepass.policy.ledger import State

_FRAMES_TO_THE_LOOP = 2
_FEWEST_JUDGED = 16
"""A loop with no unhooked copy is simply traced if it has fewer iterations left. NumPy has many such, over axes."""
_LEAST_RECURSION = 4
"""Frames of one code object. A decorator's wrapper may well have two or three, each for another function."""
_COUNTER = type(iter(range(0)))


def at_head(trace: Trace, head: Head, is_back_edge: bool, iterator: tuple[Any, ...]) -> bool:
    """Returns whether the frame crosses to the unhooked copy. A `while` loop has no `iterator`."""
    remaining = iterators.remaining(iterator[0]) if iterator else None
    if not head.entry and remaining is not None and remaining < _FEWEST_JUDGED:
        trace.counter = None
        if is_back_edge:
            trace.on_back_edge(not head.site.is_from_numpy)
        else:
            trace.tallies.pop(head, None)
        return False
    tally, journal = trace.tallies.get(head), trace.journal
    trace.counter = iterator[0] if iterator and type(iterator[0]) is _COUNTER else None
    if is_back_edge and tally and tally.was_replayed(journal):
        tally.remaining = remaining
        tally.iterations += 1
        return False
    if is_back_edge:
        trace.on_back_edge(not head.site.is_from_numpy)
    if loop := loops.behind(head.entry):
        loop.remaining = remaining
    if head in trace.limits.findings.untraced and not trace.draft:
        return _leave(trace, head, "", iterator)
    # A loop with no unhooked copy can only end the whole trace, so it is judged on each run by itself.
    # So is one that a fragment unrolls.
    if not tally or not (is_back_edge or (loop and not trace.draft)):
        outer = trace.tallies.get(head.outer) if loop and not trace.draft else None
        tally = trace.tallies[head] = Tally(outer, trace.journal.counts())
    if not is_back_edge:
        tally.begin(journal.counts(), remaining)
    tally.was_replayed(journal)  # The next iteration starts here.
    if not is_back_edge:
        return False
    reason = trace.objection(tally, remaining)
    if loop:
        loop.is_hopeful = limits.suits_native_code(tally.counts, tally.iterations)
    if loop and _is_left_to_fragments(trace, head, tally, bool(reason)):
        return False
    has_large_arrays = tally.counts.work + tally.counts.work_in_numpy >= tally.counts.steps * costs.WORTH_OF_A_STEP
    if loop and has_large_arrays and loop.state is not State.NATIVE:
        loop.go_plain("its time goes on large arrays")
    if not reason or remaining == 0:
        return False
    if loop:
        trace.limits.findings.untraced.add(head)
        if not has_large_arrays:
            loop.reopen()
        frame = sys._getframe(_FRAMES_TO_THE_LOOP)
        trace.journal.note_loop(head.site, lambda: f"{reason}, so {loop.describe(frame.f_locals, iterator)}")
        return _leave(trace, head, reason, iterator)
    if tally.counts.steps > limits.PATIENCE and not trace.journal.undoes:
        trace.foreign(head.site, "a loop", f"{reason}, so the rest of the call is plain")
        current.set(None)
    return False


def _is_left_to_fragments(trace: Trace, head: Head, tally: Tally, is_objected_to: bool) -> bool:
    """Whether the loop stays in the trace for the sake of fragments. It is judged again once those are in place."""
    counts, total = tally.counts, tally.iterations + tally.ahead
    if trace.draft:
        if not limits.is_too_long_to_unroll(counts.steps * (1 + tally.further), total):
            return True
        trace.prevent_replay(head.site, "its loop is long")
    elif trace.recorder:
        is_long = head.is_uniform and limits.is_too_long_to_unroll(counts.steps * (1 + tally.further), total)
        if not (trace.limits.is_thrifty and (is_objected_to or is_long) and limits.suits_fragments(counts)):
            return False
        if trace.tensors or trace.journal.undoes:
            return False
        trace.prevent_replay(head.site, "its loop is replayed an iteration at a time")
    elif tally.drafts == trace.journal.drafts:
        return False
    tally.drafts = trace.journal.drafts
    tally.forget()
    return True


def _leave(trace: Trace, head: Head, reason: str, iterator: tuple[Any, ...]) -> bool:
    trace.note_busy()
    trace.counter = None  # Native code takes over only an iterator that nothing else holds.
    trace.foreign(head.site, "a loop", "" if trace.journal.undoes else reason and f"{reason}, so it is not traced")
    return trace.journal.lets_loop_leave(sys._getframe(_FRAMES_TO_THE_LOOP + 1), iterator)


def is_hopeless_recursion(trace: Trace, code: types.CodeType, hooked: types.CodeType | None) -> bool:
    """Count a call of a function as an iteration. Calls that are not recursive are left to their loop's verdict."""
    if trace.journal.undoes:
        return False
    if (key := id(code)) in trace.limits.findings.untraced:
        return True
    trace.journal.steps += 1
    if not (tally := trace.tallies.get(key)):
        trace.tallies[key] = Tally(None, trace.journal.counts())
    elif trace.objection(tally, None):
        if sum(frame.f_code is hooked for frame, _ in traceback.walk_stack(sys._getframe())) >= _LEAST_RECURSION:
            trace.limits.findings.untraced.add(key)
            return True
        del trace.tallies[key]
    return False
