"""Turns the IR into Python. No other module writes source code for a replay."""

from __future__ import annotations

import functools
import keyword
import types
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.arrays.headers import is_private
from onepass.arrays.sites import caller
from onepass.fusion import inert
from onepass.fusion.pending.execution import Execution
from onepass.fusion.replay import ir
from onepass.fusion.replay.ir import Test
from onepass.runtime import loader
from onepass.runtime.state import POOLED_FROM

Timed: TypeAlias = ir.Call | ir.Launch | ir.LaunchBlocks
Timer: TypeAlias = Callable[[Timed], AbstractContextManager[object]]
"""Returns a context in which to run one instruction."""

_FAILS = {
    Test.IS_TRUE: "not {}",
    Test.IS_FALSE: "{}",
    Test.IS: "{} is not {}",
    Test.IS_NOT: "{} is {}",
    Test.EQUALS: "{} != {}",
    Test.HAS_TYPE: "type({}) is not {}",
    Test.HAS_LENGTH: "len({}) != {}",
    Test.IS_IN: "{} not in {}",
    Test.IS_NOT_IN: "{} in {}",
    Test.IS_AT_LEAST: "{} < {}",
    Test.IS_WITHIN: "not {1} <= {0} <= {2}",
    Test.IS_PRIVATE: "{0}.base is not None and not is_private({0})",
}
"""The condition under which each test fails."""
_GLOBALS = {
    "is_private": is_private,
    "CLEAN": [0],  # The outcome of a launch that met no error.
    "MISS_ERRORS": (ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
}
_RESERVED = frozenset(
    {*keyword.kwlist, *_GLOBALS, "replay", "instructions", "operands", "outcome", "type", "len", "getattr"}
)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc, DISPATCHER)
_class_name = vars(type)["__name__"].__get__
"""Reads a class's name without asking its metaclass."""


def _is_identifier(word: str) -> bool:
    """Whether it can go into source code as it is. Python would normalise a word that is not ASCII."""
    return word.isascii() and word.isidentifier() and not keyword.iskeyword(word) and word != "__debug__"


def _label_of(thing: Any) -> str:
    kind = type(thing)
    if kind in _FUNCTIONS:
        return str(thing.__name__)
    if kind is types.ModuleType and type(name := vars(thing).get("__name__")) is str:
        return name.rpartition(".")[2]
    return str(_class_name(thing) if issubclass(kind, type) else _class_name(kind).lower())


class Emitter:
    """Writes functions that share their inputs and their prologue, and return `miss` when a guard fails.

    A prologue has no effects, so an ordinary exception in it is a miss too.
    """

    def __init__(
        self, inputs: Sequence[ir.Variable], prologue: Sequence[ir.Check], miss: ir.Constant, timer: Timer | None = None
    ) -> None:
        self._constants: dict[str, Any] = {}
        """The functions' globals."""
        self._texts: dict[ir.Value | int, str] = {}
        """Each variable's name and each view's expression; and each constant's name, by the `id` of its object."""
        self._uses_of_label = dict.fromkeys(_RESERVED, 1)
        self._prologue, self._timer = prologue, timer
        self._miss = f"return {self._literal(miss)}"
        self._head = [
            f"def replay({self._listed(inputs)}):",
            "    try:",
            *self._block(prologue, "        "),
            f"    except MISS_ERRORS: {self._miss}",
        ]

    def function(self, body: Sequence[ir.Instruction]) -> Callable[..., Any]:
        code = compile(self._source(body), "<onepass replay>", "exec")
        # The instructions keep alive what the code refers to only by address: machine code, and dtypes.
        exec(code, space := {**_GLOBALS, **self._constants, "instructions": (self._prologue, body)})
        return space.pop("replay")  # type: ignore[no-any-return]

    def listing(self, body: Sequence[ir.Instruction]) -> str:
        """The function's source, after a comment for each constant that is a plain value."""
        source, constants = self._source(body), self._constants.items()
        comments = [f"# {name} = {each!r}" for name, each in constants if inert.is_value(each) and not callable(each)]
        return "\n".join([*comments, source])

    def _source(self, body: Sequence[ir.Instruction]) -> str:
        return "\n".join(self._head + self._block(body, "    "))

    # Names

    def _new_name(self, label: str) -> str:
        name = label = label if _is_identifier(label := label.strip("_")) else "value"
        uses = self._uses_of_label
        while name in uses:
            uses[label] += 1
            name = f"{label}_{uses[label]}"
        uses[name] = 1
        return name

    def _constant(self, thing: object, label: str = "") -> str:
        if not (name := self._texts.get(id(thing))):
            name = self._texts[id(thing)] = self._new_name(label or _label_of(thing))
            self._constants[name] = thing
        return name

    # Expressions

    def _text(self, expression: ir.Expression) -> str:
        if type(expression) is ir.Constant:
            thing = expression.value
            return repr(thing) if thing is None or type(thing) is bool else self._constant(thing, expression.label)
        if type(expression) is ir.Variable:
            return self._texts.get(expression) or self._texts.setdefault(expression, self._new_name(expression.label))
        if type(expression) is ir.View:
            return self._texts.get(expression) or self._texts.setdefault(expression, self._text(expression.expression))
        if type(expression) is ir.Item:
            return f"{self._text(expression.owner)}[{self._literal(expression.key)}]"
        if type(expression) is ir.Attribute:
            owner, name = self._text(expression.owner), expression.name
            return f"{owner}.{name}" if _is_identifier(name) else f"getattr({owner}, {self._constant(name)})"
        if type(expression) is ir.Apply:
            return f"{self._text(expression.function)}({', '.join(self._arguments(expression))})"
        assert type(expression) is ir.Display
        kind, items = expression
        if kind is dict:
            texts = list(map(self._text, items))
            return f"{{{', '.join(map('{}: {}'.format, texts[::2], texts[1::2]))}}}"
        return f"[{self._listed(items)}]" if kind is list else f"({self._listed(items)}{',' * (len(items) == 1)})"

    def _literal(self, expression: ir.Expression) -> str:
        """As `_text`, where a constant's identity does not matter. Words and ordinary integers are written out."""
        if type(expression) is ir.Constant:
            kind, thing = type(expression.value), expression.value
            if (kind is int and thing.bit_length() <= 64) or (kind is str and _is_identifier(thing)):
                return repr(thing)
        return self._text(expression)

    def _listed(self, expressions: Iterable[ir.Expression]) -> str:
        return ", ".join(map(self._text, expressions))

    def _arguments(self, call: ir.Apply) -> list[str]:
        texts = list(map(self._literal, call.arguments))
        for word, each in call.keywords:
            text = self._literal(each)
            texts.append(f"{word}={text}" if _is_identifier(word) else f"**{{{self._constant(word)}: {text}}}")
        return texts

    # Instructions

    def _block(self, instructions: Iterable[ir.Instruction], indent: str) -> list[str]:
        return [indent + line for each in instructions for line in _EMITTERS[type(each)](self, each)]

    def _timed(self, instruction: Timed, lines: list[str]) -> list[str]:
        if not self._timer:
            return lines
        timer = self._constant(functools.partial(self._timer, instruction), "timer")
        return [f"with {timer}():", *(f"    {line}" for line in lines)]

    def _read(self, read: ir.Read) -> list[str]:
        target, value = self._text(read.target), self._text(read.expression)
        if read.kind:
            return [f"if type({target} := {value}) is not {self._text(read.kind)}: {self._miss}"]
        return [f"{target} = {value}"]

    def _guard(self, guard: ir.Guard) -> list[str]:
        text = self._text if guard.test in (Test.IS, Test.IS_NOT) else self._literal
        return [f"if {_FAILS[guard.test].format(*map(text, guard.operands))}: {self._miss}"]

    def _call(self, call: ir.Call) -> list[str]:
        # `pooled` and `caller` both call their first argument with the rest.
        parts = [self._text(call.expression.function), *self._arguments(call.expression)]
        if call.site:
            parts.insert(0, self._constant(caller(call.site), f"at_line_{call.site.line}"))
        if call.size * 8 >= POOLED_FROM:
            parts.insert(0, self._constant(loader.load().pooled, "pooled"))
        line = f"{self._text(call.target)} = {parts[0]}({', '.join(parts[1:])})"
        if call.modes:
            line = f"with {self._constant(np.errstate)}(**{self._constant(call.modes.actions, 'modes')}): {line}"
        return self._timed(call, [line]) if call.site else [line]

    def _allocate(self, allocate: ir.Allocate) -> list[str]:
        target, make = self._text(allocate.target), self._constant(allocate.layout.empty, "empty")
        if allocate.layout.nbytes >= POOLED_FROM:
            return [f"{target} = {self._constant(loader.load().pooled, 'pooled')}({make})"]
        return [f"{target} = {make}()"]

    def _launch(self, launch: ir.Launch) -> list[str]:
        batch, sites, modes, entry, operands = launch
        execution = self._constant(functools.partial(Execution, batch, sites, modes), "execution")
        if entry.backend != "jit" or (batch.can_fail and batch.overwrites):
            return self._timed(launch, [f"{execution}({self._text(operands)}).run()"])
        start = f"{self._constant(loader.load().launch)}({self._constant(entry.primitive.executable, 'executable')}"
        run = f"if (outcome := {start}, operands)) != CLEAN: {execution}(operands).finish(outcome)"
        return [f"operands = {self._text(operands)}", *self._timed(launch, [run]), "del operands"]

    def _launch_blocks(self, launch: ir.LaunchBlocks) -> list[str]:
        run = self._constant(launch.run, "launch_blocks")
        return self._timed(launch, [f"if not {run}({self._listed(launch.arguments)}): {self._miss}"])

    def _store(self, store: ir.Store) -> list[str]:
        place, value = store.place, self._text(store.value)
        if type(place) is ir.Attribute and not _is_identifier(place.name):
            return [f"{self._constant(setattr)}({self._text(place.owner)}, {self._constant(place.name)}, {value})"]
        return [f"{self._text(place)} = {value}"]

    def _delete(self, delete: ir.Delete) -> list[str]:
        return [f"del {self._listed(delete.variables)}"]

    def _return(self, result: ir.Return) -> list[str]:
        return [f"return {self._text(result.value)}"]


_EMITTERS: dict[type, Callable[[Emitter, Any], list[str]]] = {
    ir.Read: Emitter._read,
    ir.Guard: Emitter._guard,
    ir.Call: Emitter._call,
    ir.Allocate: Emitter._allocate,
    ir.Launch: Emitter._launch,
    ir.LaunchBlocks: Emitter._launch_blocks,
    ir.Store: Emitter._store,
    ir.Delete: Emitter._delete,
    ir.Return: Emitter._return,
}
