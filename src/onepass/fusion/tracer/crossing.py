"""Decides when a loop, or a recursive function, leaves the trace. To the trace it is foreign code from there on."""

from __future__ import annotations

import math
import sys
import traceback
import types
from typing import Any

from onepass.fusion import iterators, loops
from onepass.fusion.bytecode.rewriter import Head
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.trace.tallies import Tally, of_a_caller
from onepass.fusion.tracer.pauses import Pause
from onepass.policy import costs, limits
from onepass.policy.ledger import State
from onepass.policy.trials import LoopSchedule, Progress

_FEWEST_JUDGED = 16
"""A loop with no unhooked copy is simply traced if it has fewer iterations left. NumPy has many such, over axes."""
_LEAST_RECURSION = 4
"""Frames of one code object. A decorator's wrapper may well have two or three, each for another function."""
_COUNTER = type(iter(range(0)))


def at_head(trace: Trace, head: Head, is_back_edge: bool, frame: types.FrameType, iterator: tuple[Any, ...]) -> bool:
    """Returns whether the frame crosses to the unhooked copy. A `while` loop has no `iterator`."""
    remaining = iterators.remaining(iterator[0]) if iterator else None
    trace.counter = iterator[0] if iterator and type(iterator[0]) is _COUNTER else None
    if not (loop := loops.behind(head.entry)) and remaining is not None and remaining < _FEWEST_JUDGED:
        if is_back_edge:
            trace.on_back_edge(not head.site.is_from_numpy)
        else:
            trace.tallies.pop(head, None)
        return False
    if loop:
        _note_first_iteration(trace, head, is_back_edge, remaining)
    tally, journal, is_timed = trace.tallies.get(head), trace.journal, False
    if is_back_edge and tally:
        steps, plays, _ = progress = tally.progress(journal)
        tally.run_length += 1
        tally.has_played |= plays > 0
        if loop and plays and max(tally.run_length, remaining or 0) > limits.MOST_UNROLLED_ITERATIONS:
            loop.is_long = True
        if loop and trace.limits.is_timed and not (trace.draft or trace.recorder.is_active):
            is_timed = plays > 0
            if _pauses_for_trial(trace, head, loop, tally, progress, remaining):
                return False
        if plays and not steps:
            tally.drafts = journal.drafts
            tally.remaining = remaining
            tally.iterations += 1
            return False
    if is_back_edge:
        trace.on_back_edge(not head.site.is_from_numpy)
    if loop:
        loop.remaining = remaining
        if loop.is_long and trace.draft and not is_back_edge:
            trace.prevent_replay(head.site, "its loop is long")
    if head in trace.limits.findings.untraced and not trace.draft:
        return _leave(trace, head, "", frame, iterator)
    # A loop with no unhooked copy can only end the whole trace, so it is judged on each run by itself.
    # So is one that a fragment unrolls.
    if not tally or not (is_back_edge or (loop and not trace.draft)):
        outer = None
        if loop and not trace.draft:
            outer = trace.tallies.get(head.outer) or of_a_caller(trace.tallies, frame)
        tally = trace.tallies[head] = Tally(outer, journal.counts())
    tally.progress(journal)  # The next iteration starts here.
    if not is_back_edge:
        tally.begin(journal.counts(), remaining)
        return False
    reason = trace.objection(tally, remaining)
    if loop:  # Where fragments have played, trials take the place of the counts.
        return _judge(trace, head, loop, tally, "" if is_timed else reason, frame, iterator)
    if reason and remaining != 0 and tally.counts.steps > limits.PATIENCE and not journal.undoes:
        trace.foreign(head.site, "a loop", f"{reason}, so the rest of the call is plain")
        current.set(None)
    return False


def _note_first_iteration(trace: Trace, head: Head, is_back_edge: bool, remaining: int | None) -> None:
    if is_back_edge and trace.beginning is head:
        trace.flush()
        trace.beginning = None
    elif head not in trace.tallies and (remaining or 0) > limits.MOST_UNROLLED_ITERATIONS and trace.limits.is_timed:
        if not (trace.beginning or head in trace.limits.findings.untraced):
            trace.beginning = head


def _judge(
    trace: Trace,
    head: Head,
    loop: loops.Loop,
    tally: Tally,
    reason: str,
    frame: types.FrameType,
    iterator: tuple[Any, ...],
) -> bool:
    """As `at_head`, for a loop that has an unhooked copy. `reason` is the policy's objection to tracing it further."""
    counts = tally.counts
    if not tally.has_played:  # A fragment takes no steps, so it would make the arrays seem large.
        loop.is_hopeful = limits.suits_native_code(counts, tally.iterations)
        loop.steps = counts.steps / tally.iterations if counts.elements > counts.items else math.inf
    if _is_left_to_fragments(trace, head, tally, bool(reason)):
        return False
    has_large_arrays = not loop.is_hopeful and counts.elements >= counts.steps * costs.WORTH_OF_A_STEP
    if has_large_arrays and loop.state is not State.NATIVE:
        loop.go_plain("its time goes on large arrays")
    if not reason or tally.remaining == 0:
        return False
    trace.limits.findings.untraced.add(head)
    if not has_large_arrays:
        loop.reopen()
    trace.journal.note_loop(head.site, lambda: f"{reason}, so {loop.describe(frame.f_locals, iterator)}")
    return _leave(trace, head, reason, frame, iterator)


def _pauses_for_trial(
    trace: Trace, head: Head, loop: loops.Loop, tally: Tally, progress: Progress, remaining: int | None
) -> bool:
    """After an iteration, or after several if one fragment has repeated by itself."""
    iterations = max(tally.remaining - remaining, 1) if tally.remaining and remaining is not None else 1
    if tally.drafts != trace.journal.drafts and loop.schedule.postpones(progress.plays > 0):
        tally.trial = None
    if not (trial := tally.trial):
        tally.trial = loop.schedule.note(iterations, trace.limits.ledger.spent)
    elif trial.note_traced(iterations, progress):
        tally.trial = None
        loop.schedule.goes_plain(0.0, trace.limits.ledger.spent)
    elif trial.turn is State.PLAIN:
        Pause(trace, head)
        trial.restart()
        return True
    return False


def at_paused_head(
    pause: Pause, head: Head, is_back_edge: bool, frame: types.FrameType, iterator: tuple[Any, ...]
) -> bool:
    """As `at_head`. Other loops run in their unhooked copies until the pause is over."""
    if head is not pause.head or not is_back_edge:
        return True
    tally = pause.trace.tallies[head]
    assert tally.trial
    if (slowness := tally.trial.note_plain(pause.overhead())) is None:
        return False
    trace, tally.trial, tally.remaining = pause.resume(), None, None
    if not ((loop := loops.behind(head.entry)) and loop.schedule.goes_plain(slowness, trace.limits.ledger.spent)):
        return False
    trace.limits.findings.untraced.add(head)
    loop.schedule = LoopSchedule()
    loop.reopen()
    return _leave(trace, head, "its plain iterations have proved quicker", frame, iterator)


def _is_left_to_fragments(trace: Trace, head: Head, tally: Tally, is_objected_to: bool) -> bool:
    """Whether the loop stays in the trace for the sake of fragments. It is judged again once those are in place."""
    counts, total = tally.counts, tally.iterations + tally.ahead
    steps = counts.steps * (1 + tally.further)
    if trace.draft:
        if not limits.is_too_long_to_unroll(steps, total):
            return True
        trace.prevent_replay(head.site, "its loop is long")
    elif trace.recorder.is_active:
        is_long = limits.is_too_long_to_record(steps, math.inf if tally.remaining is None else total, head.is_uniform)
        if not (trace.limits.is_thrifty and (is_objected_to or is_long) and limits.suits_fragments(counts)):
            return False
        if trace.tensors or trace.journal.undoes:
            return False
        trace.flush()  # While the recording lasts, no plan is made for a batch that will not come again.
        trace.prevent_replay(head.site, "its loop is replayed an iteration at a time")
    elif tally.drafts == trace.journal.drafts:
        if not (is_objected_to and limits.suits_fragments(counts)):
            return False
        if tally.run_length > 1 and not tally.waits_for_outer:  # No fragment starts in a first iteration.
            if trace.limits.wants_fragments or not limits.has_small_statements(counts):
                return False
            trace.limits.wants_fragments = True  # The statements may lie in a helper, beside foreign code.
    tally.drafts = trace.journal.drafts
    tally.forget()
    return True


def _leave(trace: Trace, head: Head, reason: str, frame: types.FrameType, iterator: tuple[Any, ...]) -> bool:
    trace.survey.note_busy()
    trace.counter = None  # Native code takes over only an iterator that nothing else holds.
    trace.foreign(head.site, "a loop", "" if trace.journal.undoes else reason and f"{reason}, so it is not traced")
    if trace.journal.timings.is_on and not reason:  # A profile lists the break once, but the report needs its time.
        trace.journal.timings.begin_break(head.site, "a loop", "it is not traced")
    return trace.journal.lets_loop_leave(frame, iterator)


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
