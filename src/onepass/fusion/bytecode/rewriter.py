"""Copies a code object, with a hook before each instruction that could run code or touch an array.

A hook that does not do the work itself leaves it to the original instruction. So errors, warnings, `super()` and
NumPy's reuse of temporaries all see the user's own frame.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.instr import FreeVar, Instr, Label, TryEnd

from onepass.arrays.sites import Site
from onepass.fusion.bytecode import versions
from onepass.fusion.bytecode.versions import call, name_of, replace

DECLINED = object()
"""What a hook gives in order to have the original instruction run."""

_MANY_OPERATORS = 24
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
    is_long: bool
    """Whether it has a loop, or many operators."""


def rewrite(code: types.CodeType, module: str, hooks: Any) -> Rewritten:
    listing = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    items = list(versions.simplified(list(listing)))
    instructions = [each for each in items if isinstance(each, Instr)]
    rewriter = _Rewriter(code, module, hooks, instructions)
    has_handlers = any(_handlers(items))
    is_protecting = has_handlers or any(each.name == "WITH_EXCEPT_START" for each in instructions)
    loop_exits = versions.loop_exits(instructions)
    listing.clear()
    for before, item in itertools.pairwise([None, *items]):
        if is_protecting and isinstance(item, TryEnd) and isinstance(before, Instr):
            listing.extend(rewriter.leaving())
        listing.extend(rewriter.next(id(before) in loop_exits) if isinstance(item, Instr) else [item])
    # A hook sits on top of what the instruction had on the stack, so the handlers' depths stay as they are.
    copy = listing.to_code(stacksize=2 * code.co_stacksize + 10, compute_exception_stack_depths=False)
    names = {versions.named_by(each): None for each in instructions if each.name == "LOAD_GLOBAL"}
    operators = sum(each.name == "BINARY_OP" for each in instructions)
    is_long = operators >= _MANY_OPERATORS or (operators > 1 and any("BACKWARD" in each.name for each in instructions))
    changed = [each.arg for each in instructions if each.name in ("STORE_DEREF", "DELETE_DEREF")]
    nonlocals = frozenset(each.name for each in changed if isinstance(each, FreeVar))
    return Rewritten(copy, tuple(names), nonlocals, has_handlers, is_long)


def _handlers(items: Sequence[Any]) -> Iterator[bool]:
    """For each `except` and `finally`, whether it matters. A `with` is judged when it runs, by its manager."""
    for place, item in enumerate(items):
        if isinstance(item, Instr) and item.name == "PUSH_EXC_INFO":
            yield _catches_deferred_errors(items, place + 1)


def _catches_deferred_errors(items: Sequence[Any], start: int) -> bool:
    """Follow a chain of `except` clauses, each of which jumps to the next if it does not match."""
    code = (each for each in items[start:] if isinstance(each, Instr))
    for instruction in code:
        match instruction.name:
            case "WITH_EXCEPT_START" | "RERAISE":
                return False
            case "CHECK_EXC_MATCH":
                return _catches_deferred_errors(items, items.index(next(code).arg))
            case "LOAD_GLOBAL" if versions.named_by(instruction) in _UNRELATED_ERRORS:
                continue
            case name if name != "BUILD_TUPLE":
                break
    return True


class _Rewriter:
    def __init__(self, code: types.CodeType, module: str, hooks: Any, instructions: Sequence[Instr]) -> None:
        self._code, self._module, self._hooks = code, module, hooks
        self._instructions, self._place = instructions, -1
        self._names: Instr | None = None
        self._line = code.co_firstlineno

    def next(self, follows_a_loop: bool) -> list[Any]:
        """What takes the place of the next instruction."""
        self._place += 1
        instruction = self._instructions[self._place]
        self._line = (instruction.location and instruction.location.lineno) or self._line
        new = self._hooked(instruction, site := Site(self._code.co_filename, self._line, self._module))
        if follows_a_loop and not site.is_from_numpy:
            new[:0] = _hook_before(self._hooks.settle, 0)
        if instruction.name in versions.DROPS and not site.is_from_numpy and self._can_insert():
            new += _hook_before(self._hooks.settle, 0)
        for each in new:
            if isinstance(each, Instr):
                each.location = instruction.location
        return new

    def _can_insert(self) -> bool:
        """Whether a hook can come between the present instruction and the next."""
        last, *following = self._instructions[self._place : self._place + 2]
        return not (last.is_final() or last.has_jump() or not following or following[0].name in versions.INSEPARABLE)

    def leaving(self) -> list[Instr]:
        """What comes last in a protected range."""
        new = _hook_before(self._hooks.leave, 0) if self._can_insert() else []
        for each in new:
            each.location = self._instructions[self._place].location
        return new

    def _hooked(self, instruction: Instr, site: Site) -> list[Any]:
        hooks, name = self._hooks, name_of(instruction)
        argument: Any = instruction.arg
        if name == "LOAD_GLOBAL" and versions.LAZY_IMPORT and not site.is_from_numpy:
            return [*_hook_before(hooks.load_global, 0, site, versions.named_by(instruction)), instruction]
        if name in versions.HARMLESS or name == "PUSH_NULL":
            return [instruction]
        if function := versions.operator_of(instruction):
            is_binary = name in ("BINARY_OP", "COMPARE_OP")
            return self._hook_may_replace(
                instruction, hooks.binary if is_binary else hooks.unary, 1 + is_binary, site, function
            )
        if name in versions.TRUTH_TESTS:
            return [
                *(_hook_before(hooks.repeat, 0, site.is_from_numpy) if "BACKWARD" in name else ()),
                *_hook_before(hooks.test, 1, site),
                instruction,
            ]
        match name:
            case "BINARY_SUBSCR":
                return self._hook_may_replace(instruction, hooks.get_item, 2, site)
            case "STORE_SUBSCR":
                return self._hook_may_replace(instruction, hooks.set_item, 3, site, has_result=False)
            case "LOAD_ATTR":
                return self._hook_may_replace(instruction, hooks.get_attribute, 1, site, versions.named_by(instruction))
            case "STORE_ATTR":
                return [*_hook_before(hooks.set_attribute, 2, site, versions.named_by(instruction)), instruction]
            case "STORE_GLOBAL":
                return [*_hook_before(hooks.set_global, 1, site, argument), instruction]
            case "DELETE_SUBSCR":
                return [*_hook_before(hooks.delete_item, 2, site), instruction]
            case "DELETE_ATTR":
                return [*_hook_before(hooks.delete_attribute, 1, site, argument), instruction]
            case "DELETE_GLOBAL":
                return [*_hook_before(hooks.delete_global, 0, site, argument), instruction]
            case "STORE_DEREF" if not isinstance(argument, FreeVar):
                return [*_hook_before(hooks.set_cell, 1), instruction]
            case "KW_NAMES":
                self._names = instruction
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
            case "JUMP_BACKWARD":
                return [*_hook_before(hooks.repeat, 0, site.is_from_numpy), instruction]
            case "BEFORE_WITH":
                return [*_hook_before(hooks.enter_context, 1, site), instruction]
            case "LOAD_SPECIAL":  # It may push a null, so it is given a manager whose methods are sure to be bound.
                return [*call(hooks.special_methods, 1, site, f"__{argument.name.lower()}__"), *replace(1), instruction]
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
            *(_hook_before(self._hooks.observe, 1) if has_result else _hook_before(self._hooks.observe, 0, None)),
            done,
        ]

    def _call(self, instruction: Instr, site: Site) -> list[Any]:
        hooks, slots, names = self._hooks, versions.slots_of(instruction), self._names
        self._names = None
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
