"""Copies a code object, with a hook before each instruction that could run code or touch an array.

A hook that does not do the work itself leaves it to the original instruction. So errors, warnings, `super()` and
NumPy's reuse of temporaries all see the user's own frame.

The same code object holds an unhooked copy of each loop, with entry points. The hook at a loop's head may send the
frame across to that, and the frame comes back when it leaves the loop.
"""

from __future__ import annotations

import operator
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from onepass.arrays.sites import Site
from onepass.fusion.bytecode import versions
from onepass.fusion.bytecode.entries import Entries, EntryPoint, Writer
from onepass.fusion.bytecode.flow import Flow, Loop
from onepass.fusion.bytecode.instructions import FreeVariable, Instr, Label
from onepass.fusion.bytecode.origins import Instruction, Origins
from onepass.fusion.bytecode.points import Level, Point, item_of, points_of
from onepass.fusion.bytecode.versions import call, name_of, replace

DECLINED = object()
"""What a hook returns in order to have the original instruction run."""

_ADDING = (operator.add, operator.iadd)
_UNRELATED_ERRORS = {"AttributeError", "ImportError", "KeyError", "NotImplementedError", "StopIteration", "TypeError"}
"""No operation that was put off can raise these, so a handler for them cannot tell that it was."""


class Rewritten(NamedTuple):
    code: types.CodeType
    globals: tuple[str, ...]
    """The names that it reads."""
    nonlocals: frozenset[str]
    """The variables of its closure that it sets or deletes."""
    has_handlers: bool
    """Whether a `try` in it could see a deferred error."""
    points: tuple[Point, ...]
    """The code holds them weakly, since the garbage collector does not look into it."""


@dataclass(frozen=True, eq=False)
class Head:
    """What the hook at a loop's head is told of that loop."""

    site: Site
    last_line: int
    place: int
    is_uniform: bool
    """Whether its iterations may be all alike: it is a `while` loop, or never reads the item that it takes."""
    outer: Head | None
    """The loop around it in the same frame."""
    entry: EntryPoint | None
    """In its unhooked copy, if it has one."""


_NO_ENTRIES = Entries({}, {})


def rewrite(flow: Flow, module: str, hooks: Any, entries: Entries | None = None) -> Rewritten:
    """Without `entries`, the loops get no unhooked copies, and the code no points for fragments."""
    instructions, has_handlers = flow.instructions, any(_handlers(flow))
    rewriter = _Rewriter(flow, entries, module, hooks)
    rewriter.write_hooked(has_handlers or any(each.name == "WITH_EXCEPT_START" for each in instructions))
    # A hook sits on top of what the instruction had on the stack, so the handlers' depths stay as they are.
    copy = rewriter.finish(max(2 * flow.code.co_stacksize + 10, rewriter.stack_size))
    names = versions.globals_read(instructions)
    changed = [each.arg for each in instructions if each.name in ("STORE_DEREF", "DELETE_DEREF")]
    nonlocals = frozenset(str(each) for each in changed if isinstance(each, FreeVariable))
    return Rewritten(copy, names, nonlocals, has_handlers, tuple(rewriter.points.values()))


def is_followed(module: str) -> bool:
    """Whether small integers are followed through a module's code. NumPy's would only pin them."""
    return not Site("", 0, module).is_from_numpy


def _handlers(flow: Flow) -> Iterator[bool]:
    """For each `except` and `finally`, whether it matters. A `with` is judged when it runs, by its manager."""
    for place, instruction in enumerate(flow.instructions):
        if instruction.name == "PUSH_EXC_INFO":
            yield _catches_deferred_errors(flow, place + 1)


def _catches_deferred_errors(flow: Flow, start: int) -> bool:
    """Follow a chain of `except` clauses, each of which jumps to the next if it does not match."""
    for place, instruction in enumerate(flow.instructions[start:], start):
        match instruction.name:
            case "WITH_EXCEPT_START" | "RERAISE":
                return False
            case "CHECK_EXC_MATCH":
                return _catches_deferred_errors(flow, flow.targets[place + 1])
            case "LOAD_GLOBAL" if versions.named_by(instruction) in _UNRELATED_ERRORS:
                continue
            case name if name != "BUILD_TUPLE":
                break
    return True


class _Rewriter(Writer):
    def __init__(self, flow: Flow, entries: Entries | None, module: str, hooks: Any) -> None:
        super().__init__(flow, entries or _NO_ENTRIES)
        self._module, self._hooks, originals = module, hooks, flow.instructions
        self._simplified = [
            versions.simplified(each, originals[place + 1 : place + 3]) for place, each in enumerate(originals)
        ]
        self._instructions, self._place = [each for group in self._simplified for each in group], -1
        """The simplified ones, and the index of the present one among them."""
        self._origins = Origins(flow) if is_followed(module) else None
        self._keywords: Instr | None = None
        self._back_edges = {head: Label() for head in flow.loops}
        self._crossings = {head: Label() for head in self.entries.loops}
        self._described: dict[Loop, Head] = {}
        self.points = points_of(flow) if entries else {}
        self._landings = {point.level: Label() for point in self.points.values()}
        """Where the frame goes with the outcome of a fragment."""

    def write_hooked(self, is_protecting: bool) -> None:
        flow, line = self.flow, self.flow.code.co_firstlineno
        ends = {flow.targets[head] for head, loop in flow.loops.items() if loop.slots}
        for place, group in enumerate(self._simplified):
            self.mark(self.labels[place])
            self.at(place)
            line = self.location[0] or line
            site = self._site(place, line)
            if place == flow.start and self._origins:
                self.extend(_hook_before(self._hooks.begin, 0))
            if place in ends and versions.LOOP_ENDS_AT_ITS_HEAD and not site.is_from_numpy:
                self.extend(_hook_before(self._hooks.settle, 0))
            if loop := flow.loops.get(place):
                self._write_head(loop, site)
            if self.points:
                self._write_point(place)
            if self._origins and (moves := self._origins.moves.get(place)):
                self.extend(_hook_before(self._hooks.before_moves, 0, tuple(moves)))
            for instruction in group:
                self._write_hooked(instruction, place, site)
            handler, *following = flow.handlers[place : place + 2]
            if is_protecting and group and handler and [handler] != following and self._can_insert():
                self.extend(_hook_before(self._hooks.leave, 0))
        for level, landing in self._landings.items():
            self._write_landing(level, landing)
        hooked = dict(self.labels)
        for head, crossing in self._crossings.items():
            self._write_crossing(flow.loops[head], crossing, hooked)

    def _site(self, place: int, line: int) -> Instruction:
        code, origins = self.flow.code, self._origins
        site = Instruction(code.co_filename, line, self._module, code.co_qualname)
        if origins and place in origins.operands:
            site.operands, site.result = origins.operands[place], place if place in origins.followed else None
        return site

    def _write_hooked(self, instruction: Instr, place: int, site: Site) -> None:
        self._place += 1
        if (target := self.flow.targets.get(place)) is not None:
            is_back_edge = target <= place and target in self._back_edges and place in self.flow.loops[target].body
            instruction = Instr(instruction.name, (self._back_edges if is_back_edge else self.labels)[target])
        *before, last = self._hooked(instruction, site) or [None]
        self.extend(before)
        if instruction.name == "GET_ITER" and self._crossings:
            self.make_iterator()
        self.extend([last] if last else [])
        if instruction.name in versions.DROPS and not site.is_from_numpy and self._can_insert():
            self.extend(_hook_before(self._hooks.settle, 0))

    def _write_point(self, place: int) -> None:
        if point := self.points.get(place):
            self.extend(call(self._hooks.at_point, 0, weakref.ref(point)))
            if not point.is_cut:
                self.add("COPY", 1)
                self.jump_if("NOT_NONE", self._landings[point.level])
            self.pop()

    def _write_landing(self, level: Level, label: Label) -> None:
        """Set the variables from a fragment's outcome, and go on at the place that it names."""
        points = [each for each in self.points.values() if each.level == level]
        for each in points:
            each.head = level.loop and self._described[level.loop]
        if all(each.is_cut for each in points):
            return
        targets = {each.place: self.labels[each.place] for each in points}
        if level.loop and level.depth == len(self.flow.stacks[level.loop.head]):
            targets[level.loop.head] = self._back_edges[level.loop.head]
        self.mark(label)
        self.at(points[0].place)
        self.add("UNPACK_SEQUENCE", 1 + len(points[0].outputs))
        self.write_stores(points[0].outputs, 1)
        self.write_search(sorted(targets), lambda place: self.jump(targets[place]))

    def _write_head(self, loop: Loop, site: Site) -> None:
        """The hook is shown whether a back edge has led here, and then the iterator of a `for` loop."""
        outers = [each for each in self.flow.outer_loops(loop) if each in self._described]
        outer = self._described[outers[-1]] if outers else None
        item = item_of(self.flow, loop)
        is_uniform = not loop.slots or bool(item and item not in self.flow.named(loop.body, ("load", "cell")))
        last_line = max(self.flow.instructions[place].location[1] or 0 for place in loop.body)
        entry = self.entries.loops.get(loop.head)
        head = self._described[loop] = Head(site, last_line, loop.head, is_uniform, outer, entry)
        joined = Label()
        self.add("LOAD_CONST", False)
        self.jump(joined)
        self.mark(self._back_edges[loop.head])
        self.add("LOAD_CONST", True)
        self.mark(joined)
        self.add("LOAD_CONST", self._hooks.at_head)
        self.add("SWAP", 2)
        self.add("LOAD_CONST", head)
        if loop.slots:
            self.add("COPY", 3 + loop.slots)
        self.call(1 + bool(loop.slots))
        self.jump_if("TRUE", self._crossings[loop.head]) if head.entry else self.pop()

    def _write_crossing(self, loop: Loop, label: Label, hooked: dict[int, Label]) -> None:
        """The slots under the loop's own are not touched until the frame is back, so `NOTHING` can stay in them."""
        self.mark(label)
        self.at(loop.head)
        if loop.slots:
            swap = [Instr("SWAP", loop.slots)] if loop.slots > 1 else []
            self.extend(swap)
            self.apply(self._hooks.unwrapped)
            self.extend(swap)
        self.write_loop(loop, hooked | {each.head: self._back_edges[each.head] for each in self.flow.outer_loops(loop)})

    def _can_insert(self) -> bool:
        """Whether a hook can come between the present instruction and the next."""
        last, *following = self._instructions[self._place : self._place + 2]
        return not (last.is_final() or last.has_jump() or not following or following[0].name in versions.INSEPARABLE)

    def _hooked(self, instruction: Instr, site: Site) -> list[Any]:
        hooks, name = self._hooks, name_of(instruction)
        argument: Any = instruction.arg
        if name in versions.GLOBAL_LOADS and versions.LAZY_IMPORT and not site.is_from_numpy:
            return [*_hook_before(hooks.load_global, 0, site, versions.named_by(instruction)), instruction]
        if name in versions.HARMLESS or name == "PUSH_NULL":
            return [instruction]
        if function := versions.operator_of(instruction):
            is_binary = name in ("BINARY_OP", "COMPARE_OP")
            return self._hook_may_replace(
                instruction, hooks.binary if is_binary else hooks.unary, 1 + is_binary, site, function
            )
        if name in versions.TRUTH_TESTS:
            return [*_hook_before(hooks.test, 1, site), instruction]
        match name:
            case "BINARY_SUBSCR":
                return self._hook_may_replace(instruction, hooks.get_item, 2, site)
            case "STORE_SUBSCR":
                return self._hook_may_replace(instruction, hooks.set_item, 3, site, has_result=False)
            case "LOAD_ATTR":
                return self._hook_may_replace(instruction, hooks.get_attribute, 1, site, versions.named_by(instruction))
            case "STORE_ATTR":
                return [*_hook_before(hooks.set_attribute, 2, site, versions.named_by(instruction)), instruction]
            case "STORE_GLOBAL" | "STORE_NAME":
                return [*_hook_before(hooks.set_global, 1, site, argument), instruction]
            case "DELETE_SUBSCR":
                return [*_hook_before(hooks.delete_item, 2, site), instruction]
            case "DELETE_ATTR":
                return [*_hook_before(hooks.delete_attribute, 1, site, argument), instruction]
            case "DELETE_GLOBAL" | "DELETE_NAME":
                return [*_hook_before(hooks.delete_global, 0, site, argument), instruction]
            case "STORE_DEREF" if not isinstance(argument, FreeVariable):
                return [*_hook_before(hooks.set_cell, 1), instruction]
            case "KW_NAMES":
                self._keywords = instruction
                return []
            case "CALL" | "CALL_KW" | "CALL_FUNCTION_EX":
                return self._call(instruction, site)
            case "GET_ITER" if versions.repeats_get_iter(*[self._instructions[self._place - back] for back in (2, 1)]):
                return [instruction]
            case "GET_ITER" | "UNPACK_SEQUENCE" | "UNPACK_EX" | "LIST_EXTEND":
                return [*call(hooks.iterate, 1, site, name == "GET_ITER"), *replace(1), instruction]
            case "DICT_MERGE" | "DICT_UPDATE":
                return [*_hook_before(hooks.merge, 1, site), instruction]
            case "BUILD_MAP" | "MAP_ADD":
                return [
                    *_hook_before(hooks.hash_keys, 2 * (argument if name == "BUILD_MAP" else 1), site, 2),
                    instruction,
                ]
            case "BUILD_SET" | "SET_ADD" | "SET_UPDATE":
                return [*_hook_before(hooks.hash_keys, argument if name == "BUILD_SET" else 1, site, 1), instruction]
            case "LOAD_SUPER_ATTR":
                return self._hook_may_replace(instruction, hooks.get_inherited, 3, site, versions.named_by(instruction))
            case "IMPORT_NAME":
                return [*_hook_before(hooks.import_module, 2, site, versions.named_by(instruction)), instruction]
            case "IMPORT_FROM":
                return [*_hook_before(hooks.import_member, 1, site, argument), instruction]
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                has_spec = name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and bool(argument & 4))
                return [*_hook_before(hooks.format_value, 1 + has_spec, site), instruction]
            case "CONTAINS_OP":
                return [*_hook_before(hooks.contains, 2, site), instruction]
            case "IS_OP":
                return [*_hook_before(hooks.compare_identities, 2), instruction]
            case "BEFORE_WITH":
                return [*_hook_before(hooks.enter_context, 1, site), instruction]
            case "LOAD_SPECIAL":  # It may push a null, so it is given a manager whose methods are sure to be bound.
                return [
                    *call(hooks.special_methods, 1, site, versions.special_method(instruction)),
                    *replace(1),
                    instruction,
                ]
            case "PUSH_EXC_INFO":
                return [instruction, *_hook_before(hooks.caught, 0)]
            case "WITH_EXCEPT_START":
                return [*_hook_before(hooks.exit_context, 0, site), instruction]
        return [*_hook_before(hooks.foreign, 0, site, f"the instruction {name}"), instruction]

    def _hook_may_replace(
        self, instruction: Instr, hook: Callable[..., Any], shown: int, *constants: Any, has_result: bool = True
    ) -> list[Any]:
        """Let a hook do an instruction's work, or else decline it."""
        declined, done = Label(), Label()
        return [
            *call(hook, shown, *constants),
            *(Instr("COPY", 1), Instr("LOAD_CONST", DECLINED), Instr("IS_OP", 0), versions.jump_if_true(declined)),
            *([Instr("SWAP", shown + 1)] if has_result else [Instr("POP_TOP")]),
            *(Instr("POP_TOP") for _ in range(shown)),
            Instr("JUMP_FORWARD", done),
            declined,
            Instr("POP_TOP"),
            instruction,
            *self._early_store(instruction),
            *(_hook_before(self._hooks.observe, 1) if has_result else _hook_before(self._hooks.observe, 0, None)),
            done,
        ]

    def _early_store(self, instruction: Instr) -> list[Instr]:
        """CPython grows a string in place only if the very next instruction stores it in its variable."""
        following = self._instructions[self._place + 1]
        if following.name in ("STORE_FAST", "STORE_FAST_LOAD_FAST") and versions.operator_of(instruction) in _ADDING:
            name = following.arg if following.name == "STORE_FAST" else following.arg[0]
            return [Instr("STORE_FAST", name), Instr("LOAD_FAST", name)]
        return []

    def _call(self, instruction: Instr, site: Site) -> list[Any]:
        hooks, slots, names = self._hooks, versions.slots_of(instruction), self._keywords
        self._keywords = None
        following = self._instructions[self._place + 1]
        if instruction.name == "CALL_FUNCTION_EX":
            choice = call(hooks.call_unpacked, slots, site)
        elif instruction.name == "CALL_KW":
            choice = call(hooks.call_with_names, slots, site)
        elif instruction.arg == 0 and following.name == "CALL" and following.arg == 1:
            # This may make a generator, which is entered only if it goes straight to a known consumer.
            choice = [Instr("COPY", versions.callee_depth(following) + 1), *call(hooks.call_for, 3, site), *replace(1)]
        elif instruction.arg == 0 and following.name in ("FOR_ITER", "PUSH_NULL", "UNPACK_SEQUENCE"):
            choice = [Instr("LOAD_CONST", tuple), *call(hooks.call_for, 3, site), *replace(1)]
        elif instruction.arg == 0 and versions.unpacks_without_keywords(self._instructions[self._place + 1 :][:2]):
            choice = call(hooks.call_to_unpack, 2, site)
        else:
            choice = call(hooks.call, slots, site, names.arg if names else ())
        return [*choice, *versions.redirected(instruction, names), *_hook_before(hooks.observe, 1)]


def _hook_before(hook: Callable[..., Any], shown: int, *constants: Any) -> list[Instr]:
    return [*call(hook, shown, *constants), Instr("POP_TOP")]
