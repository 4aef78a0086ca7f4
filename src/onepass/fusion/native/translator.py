"""Runs a region's bytecode on items, along every path, and writes the IR of each.

Where paths meet there is one *version* of the following code for each combination of kinds that arrives. A version
takes a word for granted until a back edge brings another; then the whole translation starts again, with
that noted in its `Facts`.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, VOID, Value
from onepass.fusion.bytecode.exits import Exit, Way
from onepass.fusion.bytecode.flow import Loop
from onepass.fusion.bytecode.steps import Step
from onepass.fusion.native import endings, floats
from onepass.fusion.native.body import Body, Unsupported, known
from onepass.fusion.native.boxes import Boxes, can_box, returning
from onepass.fusion.native.endings import Ending
from onepass.fusion.native.floats import Check
from onepass.fusion.native.frames import Checkpoint, Frame, Position, Scope
from onepass.fusion.native.items import Array, Counter, Cursor, Item, Saved, Scalar, kind_of, leaves, with_parts
from onepass.fusion.native.support import MOST_NOTES, Run, support

IRREGULAR, FINISHED, PAUSED, NEGATIVE_INDEX, NOT_FINITE, FIRST_OBSTACLE = range(6)
"""The notes that say why a run has ended. Each obstacle has one of its own."""

_MOST_VERSIONS, _MOST_INSTRUCTIONS = 12, 12_000
_WORK_BETWEEN_POLLS = 1 << 16
"""In instructions of bytecode. Native code takes from 5 microseconds to a millisecond over so many."""
_PAUSE_NANOSECONDS, _INNER_PAUSE_NANOSECONDS = 4_000_000, 20_000_000
"""When to let signals and other threads in. A pause in an inner loop leaves the outer iteration to Python."""


class TooLarge(Exception):
    """The translation is given up."""


@dataclass(eq=False)
class Facts:
    """What a translation has found out that it should have known from its start."""

    varying: dict[Hashable, set[int]] = field(default_factory=lambda: defaultdict(set))
    """For each version, which of its words need a phi."""
    examples: dict[Hashable, dict[Hashable, Any]] = field(default_factory=lambda: defaultdict(dict))
    """For a list, an attribute or a global: an object of each type that the code stores there."""
    flags: set[Hashable] = field(default_factory=set)
    are_new: bool = False
    """Whether the present translation has to start again."""


class Obstacle(NamedTuple):
    file: str
    line: int
    reason: str


class _Path(NamedTuple):
    """Code that is still to be written, from the start of an instruction."""

    label: str
    frames: tuple[Frame, ...]
    checks: tuple[Check, ...]
    checkpoint: Checkpoint | None
    decisions: tuple[bool, ...] = ()
    version: _Version | None = None


@dataclass(eq=False)
class _Version:
    label: str
    words: list[Value]
    """As the first path brought them; and once its code is begun, with the phis."""
    varying: set[int]
    edges: list[tuple[str, list[Value]]] = field(default_factory=list)
    phis: list[int] | None = None
    line: int = 0
    """Where the phis go."""


def _bound_to_change(items: Any, words: Sequence[Value]) -> Iterator[int]:
    """The places among `words` of those that a loop which sets these items is sure to change. It saves a restart."""
    changing = [each.value for each in leaves(items, Scalar)]
    changing += [each.rest.start for each in leaves(items, Counter)] + [each.place for each in leaves(items, Cursor)]
    identities = set(map(id, changing))
    return (place for place, word in enumerate(words) if id(word) in identities)


class Translator:
    """One translation. It is given the module `actions`, which in turn needs this one."""

    scope: Scope
    place: int
    function: Item | None
    stack: list[Item]
    variables: dict[str, Item]

    def __init__(self, facts: Facts, actions: Any, resume: Callable[..., Any]) -> None:
        self.facts, self._actions, self.code = facts, actions, Body()
        self.boxes, self.run = Boxes(self.code, resume), Memory(self.code.arguments[0], Run)
        facts.are_new = False
        self.obstacles: dict[Obstacle, int] = {}
        self.conditions: list[Callable[[], bool]] = []
        """What has to hold for the program to run, and only Python can test."""
        self.sites = 0
        self.neighbours: set[str] = set()
        """The integers that were made by adding or subtracting 1."""
        self.examples_of_integers: dict[str, int] = {}
        """By name: the value that an extent or an integer from outside had when the translation was begun."""
        self.stored: set[tuple[str, ...]] = set()
        """The names of the data and the indices of each item that has been stored."""
        self.values_before: dict[Loop | None, int] = {}
        """How many values had been named when the latest version of each loop was begun."""
        self._failed = ""
        """In an attempt, the label that takes the place of every exit."""
        self._decide_in_attempt: Callable[[Value], bool] | None = None
        self.mask: Value | None = None
        """In an attempt, whether the code really runs: a bit, or one for each lane. Checks count only where it does."""
        self.checked: set[Hashable] = set()
        """The names of the indices and lengths that have been checked since the present path began."""
        self.outer_slots: dict[int, Item] = {}
        """What the frame has shown of its stack below the loop's own slots, by negative index."""
        self.callers: tuple[Frame, ...] = ()
        self.checks: tuple[Check, ...] = ()
        self.checkpoint: Checkpoint | None = None
        self._sources: dict[Hashable, Any] = {}
        self._asked: set[Hashable] = set()
        self.is_task = False
        """Whether the code is for the thread team. See `sharing`."""
        self.shared_loops: set[tuple[Position, Loop]] = set()
        self.paces: list[Any] = []
        self.counters: list[Value] = []
        self._order = itertools.count()
        self._start_afresh()
        self._checkpoints: list[Checkpoint] = []
        self._endings: list[Ending] = []
        self._instructions, self._has_effect, self._has_forked = 0, False, False
        with self.code.prologue():
            self._budget, self._elapsed, self._iterations, self._serial, self._outcome = (
                self.new_counter() for _ in range(5)
            )
            self._on_team = self.new_counter()
            """The time up to the end of the outermost loop's latest batch. No inner loop pauses on account of that."""
            self._budget.store(self.code.integer(_WORK_BETWEEN_POLLS))
            self.run.work = _WORK_BETWEEN_POLLS
            self.latest_store = self.new_counter()
            """The address of the float that was stored last, if nothing has been written since."""
            self.ignored: Value = self.run.ignored

    def _start_afresh(self) -> None:
        self._queue: list[tuple[Position, int, _Path]] = []
        self._versions: dict[Hashable, _Version] = {}
        self._version_counts: dict[Hashable, int] = defaultdict(int)

    def new_counter(self) -> Value:
        (slot := self.code.stack(8)).store(self.code.integer(0))
        self.counters.append(slot)
        return slot

    def translate(self, frame: Frame) -> None:
        """`frame` holds the items for the inputs."""
        self.load((frame,))
        if self._keeps_dead(frame):
            self.boxes.forget_spills(frame)
        self._take_checkpoint(Way.AT)
        self._merge()
        self._follow_all()
        if not self.facts.are_new:
            self._finish()

    def _follow_all(self) -> None:
        while self._queue:
            self._follow(heapq.heappop(self._queue)[2])

    # The present state

    @property
    def frames(self) -> tuple[Frame, ...]:
        return *self.callers, Frame(self.scope, self.place, self.function, tuple(self.stack), self.variables)

    @property
    def position(self) -> Position:
        return *self.scope.call, self.place

    @property
    def innermost_loop(self) -> Loop | None:
        """Around the present place, within its frame."""
        loops = [each for each in self.scope.region.flow.loops.values() if self.place in each.body]
        return min(loops, key=lambda each: len(each.body), default=None)

    def load(self, frames: Sequence[Frame]) -> None:
        self.callers = tuple(frames[:-1])
        self.scope, self.place, self.function, stack, self.variables = frames[-1]
        self.stack = list(stack)

    def reachable(self) -> Iterator[Any]:
        """All that the present instruction can reach, and that an exit from it can."""
        assert self.checkpoint
        return (frame.items for frame in (*self._before.frames, *self.frames, *self.checkpoint.frames))

    # Facts

    def has_flag(self, flag: Hashable) -> bool:
        self._asked.add(flag)
        return flag in self.facts.flags

    def set_flag(self, flag: Hashable) -> None:
        self.facts.are_new |= flag in self._asked and flag not in self.facts.flags
        self.facts.flags.add(flag)

    def examples(self, holder: Hashable) -> list[Any]:
        self._asked.add(holder)
        return [*self.facts.examples[holder].values()]

    def add_example(self, holder: Hashable, kind: Hashable, example: Any) -> None:
        self.facts.are_new |= holder in self._asked and kind not in self.facts.examples[holder]
        self.facts.examples[holder].setdefault(kind, example)

    def source(self, key: Hashable, read: Callable[[], Any]) -> Any:
        """Something that is the same throughout a run. `read` writes the prologue's code for it, once."""
        if key not in self._sources:
            with self.code.prologue():
                self._sources[key] = read()
        return self._sources[key]

    # Exits

    def require(self, condition: Value, note: int = IRREGULAR) -> None:
        """Leave the rest to Python unless the condition holds."""
        if (holds := known(condition)) is None:
            if self.mask is not None and self.mask.type == condition.type and not self.code.is_in_prologue:
                condition |= ~self.mask
            every = condition if condition.type.lanes == 1 else ~(~condition).any()
            self.code.leave_unless(every, self._way_out(note))
        elif not holds:
            raise Unsupported("it is sure to meet an error, or a value that only Python can handle")

    def _way_out(self, note: int) -> str:
        if self.code.is_in_prologue:
            return "miss"
        if self._failed:
            return self._failed
        assert self.checkpoint and not self._has_effect
        return self.checkpoint.labels.setdefault(note, self.code.label())

    def _leave(self, note: int) -> None:
        self.code.jump(self._way_out(note))
        self.code.begin(self.code.label())

    def made(self, pointer: Value) -> Value:
        """For a call of the C API that returns null if it raises."""
        self.exit_if_raised(pointer == 0)
        return pointer

    def exit_if_raised(self, has_raised: Value) -> None:
        """Python will make the call again."""
        with self.code.when(has_raised, rarely=True):
            self.code.call("PyErr_Clear", VOID)
            self._leave(IRREGULAR)

    def fail_if(self, condition: Value) -> None:
        """For an exception that comes after an effect. Only a lack of memory can."""
        self.code.leave_unless(~condition, "failure")

    def call_support(self, name: str, *arguments: Value | int) -> Value:
        return self.code.call(self.code.pointer_to(support().address(name)), POINTER, *arguments)

    def _read_clock(self) -> Value:
        attributes = "cold memory(inaccessiblemem: readwrite)"
        now = self.code.call_with(attributes, "now", support().address("now"), I64)
        return now - self.run.started  # type: ignore[no-any-return]

    def check(self, check: Check) -> Value:
        self.checks += (check,)
        return check.result

    def flush_checks(self) -> None:
        """An infinity or a NaN is an exit, until the code has been seen to compute with those."""
        checks, self.checks = self.checks, ()
        if checks and not self.has_flag("infinities and NaNs"):
            self.require(~floats.is_suspect(checks, self.mask), NOT_FINITE)
        elif checks:
            with self.code.when(floats.is_suspect(checks, self.mask), rarely=True):
                self.require(~floats.has_error(checks, self.mask, self.ignored))

    def _can_resume(self, exit: Exit, frames: Sequence[Frame]) -> bool:
        exits = [*(Exit(each.place, Way.CALLING) for each in frames[:-1]), exit]
        return all(
            not frame.scope.is_hidden and each in frame.scope.region.exits and all(map(can_box, frame.stack))
            for frame, each in zip(frames, exits, strict=True)
        )

    def _take_checkpoint(self, way: Way) -> bool:
        """With `Way.CALLING`, for the call before the present place, whose result is on the stack."""
        *callers, top = self.frames
        if way is Way.CALLING:
            top = top._replace(place=top.place - 1, stack=(*top.stack[:-1], returning(top.stack[-1])))
        if can := self._can_resume(Exit(top.place, way), frames := (*callers, top)):
            self.checkpoint = Checkpoint(frames, way)
            self._checkpoints.append(self.checkpoint)
        return can

    def _checkpoint_here(self) -> bool:
        return self._take_checkpoint(Way.AT) or (bool(self.stack) and self._take_checkpoint(Way.CALLING))

    @property
    def can_have_effects(self) -> bool:
        """Whether there will be an exit after the present instruction."""
        return any(
            self._can_resume(each, self.frames) for each in (Exit(self.place + 1), Exit(self.place, Way.CALLING))
        )

    def require_writeable(self, array: Array) -> None:
        if not array.is_writeable:
            raise Unsupported("an array is read-only")

    def prepare_step(self, step: Step) -> None:
        pass

    def prepare_effect(self, is_on_an_array: bool = False) -> None:
        """Before the last checks of a step that changes something. It must have popped its operands."""
        self._actions.settle(self)
        self.flush_checks()
        if not (self.scope.is_polyfill or self.can_have_effects):
            raise Unsupported("it changes something inside a comprehension, a property or a helper's try statement")

    def commit(self) -> None:
        """The effect follows. There can be no more exits in this instruction."""
        self._has_effect = not self.scope.is_polyfill
        self.forget_latest_store()

    def forget_latest_store(self) -> None:
        self.latest_store.store(self.code.integer(0))

    def finish_function(self, result: Item) -> None:
        """The region is a whole function, and returns."""
        self.flush_checks()
        form, stores = self.boxes.laid_out(result)
        self._endings.append(Ending(self.code.label(), stores))
        self._end(self._endings[-1], form, FINISHED)
        self.code.begin(self.code.label())
        self.has_ended = True

    def _end(self, ending: Ending, form: int, note: int) -> None:
        self._outcome.store(self.code.integer(form * MOST_NOTES + note))
        self.code.jump(ending.label)

    # Paths

    def decide(self, condition: Value) -> bool:
        """Branch. The instruction goes on with one outcome now, and is translated again later for the other."""
        if (outcome := known(condition)) is not None:
            return bool(outcome)
        assert not self.code.is_in_prologue
        if self._decide_in_attempt:
            return self._decide_in_attempt(condition)
        if len(self._decisions) < len(self._before.decisions):
            outcome = self._before.decisions[len(self._decisions)]
            self.checks = ()
        else:
            self.flush_checks()
            self.code.branch(condition, taken := self.code.label(), other := self.code.label())
            self._push(self._before._replace(label=other, decisions=(*self._decisions, False), version=None))
            self.code.begin(taken)
            self._mark, outcome = self.code.mark(), True
        self._decisions += (outcome,)
        return bool(outcome)

    def fork(self, condition: Value) -> bool:
        """As `decide`, where the outcome picks a kind of item. The paths meet again after the instruction."""
        self._has_forked |= known(condition) is None
        return self.decide(condition)

    @contextmanager
    def attempt(self, decide: Callable[[Value], bool], failed: str = "") -> Iterator[None]:
        """For code without jumps that may turn out to be `Unsupported`. It may have a label in place of its exits."""
        frames, mark, checks = self.frames, self.code.mark(), self.checks
        self._failed, self._decide_in_attempt = failed, decide
        try:
            yield
        except Unsupported:
            self.code.rewind(mark)
            self.load(frames)
            self.checks = checks
            raise
        finally:
            self._failed, self._decide_in_attempt, self.mask = "", None, None

    @property
    def is_attempting(self) -> bool:
        return self._decide_in_attempt is not None

    def enter(self, frame: Frame) -> None:
        """Go on in a helper. The caller has popped the call's slots."""
        self._actions.settle(self)
        self.load((*self.frames, frame))
        if self._keeps_dead(frame):
            self.boxes.forget_spills(frame)

    def leave(self, result: Item) -> None:
        """Return to the caller. A helper with branches may return in several places, which meet there."""
        self._has_forked |= bool(self.scope.region.flow.targets)
        self.load(self.callers)
        self.stack.append(result)
        self.place += 1

    def _push(self, path: _Path) -> None:
        top = path.frames[-1]
        heapq.heappush(self._queue, ((*top.scope.call, top.place), next(self._order), path))

    def _follow(self, path: _Path) -> None:
        self.code.begin_afresh(path.label)
        self.load(path.frames)
        self.checks, self.checkpoint, self.checked = path.checks, path.checkpoint, set()
        if path.version:
            self._before = path
            self._begin_version(path.version)
        decisions = path.decisions
        while self._translate_instruction(decisions):
            decisions, region = (), self.scope.region
            if self._has_effect:
                self._has_effect = not self._checkpoint_here()
            if self._has_left():
                self._actions.settle(self)
                self.flush_checks()
                self._take_checkpoint(Way.AT)
                self._leave(FINISHED)
                break
            if self._has_forked or self.place in region.flow.merges:
                self._merge()
                return
        self.code.lines.append("unreachable")

    def _has_left(self) -> bool:
        return self.place not in self.scope.region.places

    def _translate_instruction(self, decisions: tuple[bool, ...]) -> bool:
        """Returns whether the path goes on."""
        if (count := self._instructions + 1) > _MOST_INSTRUCTIONS:
            raise TooLarge
        flow, self._instructions = self.scope.region.flow, count
        self._before = _Path("", self.frames, self.checks, self.checkpoint, decisions)
        self._decisions: tuple[bool, ...] = ()
        self._mark, self._has_forked, self.has_ended = self.code.mark(), False, False
        try:
            for step in flow.steps[self.place]:
                self.prepare_step(step)
                if self._actions.perform(self, step):
                    break
            else:
                self.place += 1
        except Unsupported as reason:
            self.code.rewind(self._mark)
            self.load(self._before.frames)
            self._give_way(reason)
            return False
        self.code.current = {}
        return not self.has_ended

    def _give_way(self, reason: Unsupported) -> None:
        """Python goes on, and may then run code that looks at any frame's variables."""
        frames = self.frames
        for frame in frames:
            self.set_flag(("keeps dead variables", frame.scope.call))
        shown = next(frame for frame in reversed(frames) if not frame.scope.is_polyfill)
        flow = shown.scope.region.flow
        obstacle = Obstacle(flow.code.co_filename, flow.line(shown.place), str(reason))
        self._leave(self.obstacles.setdefault(obstacle, min(FIRST_OBSTACLE + len(self.obstacles), MOST_NOTES - 1)))

    def finish_loop(self) -> None:
        """The loop that was entered has run out. Its frame finds that out again, at the checkpoint at its head."""
        self._leave(FINISHED)
        self.has_ended = True

    # Merges

    def _keeps_dead(self, frame: Frame) -> bool:
        scope = frame.scope
        return bool(scope.region.loop) or (not scope.is_hidden and self.has_flag(("keeps dead variables", scope.call)))

    def _without_dead(self, frame: Frame, place: int) -> Frame:
        region, hidden = frame.scope.region, [each.name for each in frame.stack if type(each) is Saved]
        live = region.live.get(place, ())
        for name, item in frame.variables.items():
            if name not in live and name in region.outputs and name not in hidden and self._keeps_dead(frame):
                self.boxes.spill(frame, name, item)
        return frame._replace(
            variables={name: frame.variables[name] for name in sorted(frame.variables) if name in live}
        )

    def spill(self, name: str, item: Item) -> None:
        """For a dead variable of the present frame."""
        self._without_dead(self.frames[-1]._replace(variables={name: item}), self.place)

    def _merge(self) -> None:
        """End the present path with a jump to the version of the code for its kinds."""
        self._mark = self.code.mark()
        try:
            self._actions.settle(self)
            self.flush_checks()
            *callers, top = self.frames
            frames = (
                *[self._without_dead(each, each.place + 1) for each in callers],
                self._without_dead(top, top.place),
            )
            version = self._version_for(frames)
        except Unsupported as reason:
            self.code.rewind(self._mark)
            self._give_way(reason)
            self.code.lines.append("unreachable")
            return
        words = [*leaves(tuple([frame.items for frame in frames]), Value)]
        for number, (word, first) in enumerate(zip(words, version.words, strict=True)):
            if word.name != first.name:
                self.facts.are_new |= version.phis is not None and number not in version.phis
                version.varying.add(number)
        version.edges.append((self.code.block, words))
        self.code.jump(version.label)

    def _version_for(self, frames: tuple[Frame, ...]) -> _Version:
        position, top = self.position, frames[-1]
        kinds = position, *[(frame.scope.region, kind_of(frame.items), *frame.variables) for frame in frames]
        can_resume = any(self._can_resume(each, frames) for each in (Exit(top.place), Exit(top.place - 1, Way.CALLING)))
        # Without a checkpoint of its own it goes back to an earlier one, which all its paths must share.
        pinned = None if can_resume else self.checkpoint
        if not (version := self._versions.get(key := (kinds, pinned))):
            if self._version_counts[position, pinned] >= _MOST_VERSIONS:
                raise Unsupported("its variables have too many combinations of types")
            self._version_counts[position, pinned] += 1
            words = [*leaves(tuple([frame.items for frame in frames]), Value)]
            version = self._versions[key] = _Version(self.code.label(), words, self.facts.varying[kinds])
            if loop := top.scope.region.flow.loops.get(top.place):  # These are bound to change, so save a restart.
                changing = (top.stack[-loop.slots :] if loop.slots else ()), *map(top.variables.get, loop.assigned)
                version.varying.update(_bound_to_change(changing, words))
            self._push(_Path(version.label, frames, (), self.checkpoint, (), version))
        return version

    def _begin_version(self, version: _Version) -> None:
        code, version.phis = self.code, sorted(version.varying)
        if loop := self.scope.region.flow.loops.get(self.place):
            self.values_before[loop] = code.values
        version.words = [
            code.reserve(each.type) if number in version.varying else each for number, each in enumerate(version.words)
        ]
        version.line = len(code.lines)
        code.lines.append("")
        words, frames = iter(version.words), []
        for frame in self.frames:
            function, stack, values = with_parts(frame.items, Value, lambda _: next(words))
            frames.append(
                Frame(frame.scope, frame.place, function, stack, dict(zip(frame.variables, values, strict=True)))
            )
        self.load(frames)
        if loop:
            self._poll(loop)
        self._checkpoint_here()

    def charge(self, work: Value | int) -> None:
        """Count work towards the next look at the clock."""
        self._budget.store(self._budget.load(I64) - work)

    def new_serial(self) -> Value:
        self._serial.store(serial := self._serial.load(I64) + 1)
        return serial

    def work_done(self) -> Value:
        return self.run.work - self._budget.load(I64)  # type: ignore[no-any-return]

    def _cost_of(self, loop: Loop) -> int:
        """Of one iteration, without the loops inside it. A polyfill's loop stands for one of compiled code."""
        inner = [each.body for each in self.scope.region.flow.inner_loops(loop)]
        return 1 if self.scope.is_polyfill else len(loop.body.difference(*inner))

    def _pause_if_due(self, cost: int, nanoseconds: Value | int) -> None:
        self.charge(cost)
        if not self.scope.is_polyfill:
            with self.code.when(self._budget.load(I64) < 0, rarely=True):
                self.run.work = self.work_done() + _WORK_BETWEEN_POLLS
                self._budget.store(self.code.integer(_WORK_BETWEEN_POLLS))
                self._elapsed.store(elapsed := self._read_clock())
                self.require(elapsed < nanoseconds, PAUSED)

    def _run_on_vectors(self, loop: Loop, cost: int) -> Value | None:
        count: Value | None = None if self.scope.is_polyfill else self._actions.run_on_vectors(self, loop)
        if count is not None:
            self.charge(count * cost)
        return count

    def _poll(self, loop: Loop) -> None:
        """At a loop's head, pause if it is time to let signals and other threads in. Then try to run ahead."""
        region, cost = self.scope.region, self._cost_of(loop)
        is_outermost = not self.callers and (loop is region.loop or not (region.loop or region.flow.outer_loops(loop)))
        can_resume = not self.scope.is_polyfill and self._take_checkpoint(Way.AGAIN)
        self._pause_if_due(
            cost, _PAUSE_NANOSECONDS if is_outermost else self._on_team.load(I64) + _INNER_PAUSE_NANOSECONDS
        )
        if self.callers and not self.scope.is_polyfill:
            self.set_flag("a helper has a loop")
        if is_outermost and (region.flow.inner_loops(loop) or self.has_flag("a helper has a loop")):
            self.require(self._elapsed.load(I64) < _PAUSE_NANOSECONDS, PAUSED)
        count = self._run_on_vectors(loop, cost) if can_resume else None
        if can_resume and count is None and self.has_flag("shares iterations"):
            count = self._actions.run_on_team(self, loop)
            if is_outermost and count is not None:
                with self.code.when(count > 0, rarely=True):
                    self._on_team.store(self._read_clock())
        if is_outermost:
            self._iterations.store(self._iterations.load(I64) + (1 if count is None else count + 1))

    # The end

    def _write_phis(self) -> None:
        for version in self._versions.values():
            self.code.lines[version.line] = "\n".join(
                f"{version.words[number].name} = phi {version.words[number].type} "
                + ", ".join(f"[{words[number].name}, %{block}]" for block, words in version.edges)
                for number in version.phis or ()
            )

    def _finish(self) -> None:
        code = self.code
        self._write_phis()
        for checkpoint in [each for each in self._checkpoints if each.labels]:
            form, stores = self.boxes.exit_of(checkpoint, self._keeps_dead)
            self._endings.append(Ending(code.label(), stores))
            for note, label in checkpoint.labels.items():
                code.begin_afresh(label)
                self._end(self._endings[-1], form, note)
        endings.write(code, self.boxes, self._endings, "end")
        code.begin_afresh("end")
        outcome = self._outcome.load(I64)
        self.run.note, self.run.iterations = outcome & MOST_NOTES - 1, self._iterations.load(I64)
        self.run.work = self.work_done()
        code.ret(self.boxes.call_box(outcome // MOST_NOTES))
        code.jump("failure")
        code.begin_afresh("failure")
        code.ret(code.null)
        code.jump("miss")
        code.begin_afresh("miss")
        code.ret(code.object(None))
        code.finish(self.boxes.words, self.boxes.size)

    @contextmanager
    def hoisted_if(self, is_invariant: bool) -> Iterator[None]:
        """Write in the prologue if the code depends on nothing that changes."""
        if is_invariant:
            with self.code.prologue():
                yield
        else:
            yield
