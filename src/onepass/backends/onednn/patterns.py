"""Recognises the three formulas that oneDNN can compute bit for bit: a copy, a float32 sum and a choice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from onepass.ir.problem import Formula, Instruction, Number, Refusal, stores

FLOAT32, BYTE = Number("f", 4), Number("u", 1)
_CONDITIONS = (FLOAT32, Number("i", 4), Number("u", 4), Number("i", 1), BYTE)


@dataclass(frozen=True)
class Pattern:
    kind: Literal["copy", "sum", "choice"]
    accesses: tuple[int, ...]
    """The output, then the inputs. A choice has `x`, `y` and the condition, in the order of oneDNN's select."""
    condition: Number = BYTE


def recognise(formula: Formula) -> Pattern:
    for instruction in formula:
        _check(instruction)
    if len(writes := stores(formula)) != 1:
        raise Refusal("a primitive has one output")
    output, value = _access(writes[0]), formula[writes[0].arguments[0]]
    if value.opcode == "select":
        test, chosen, other = (formula[argument] for argument in value.arguments)
        condition = BYTE
        if test.opcode == "cast":
            condition, test = test.reads, formula[test.arguments[0]]
        return Pattern("choice", (output, *map(_access, (chosen, other, test))), condition)
    later_terms = []
    while value.opcode == "add":
        value, term = (formula[argument] for argument in value.arguments)
        later_terms.append(_access(term))
    return Pattern("sum" if later_terms else "copy", (output, _access(value), *reversed(later_terms)))


def _check(instruction: Instruction) -> None:
    """Refuse, by its own name, an instruction that none of the patterns has."""
    match instruction.opcode, instruction.reads:
        case ("load" | "store" | "select", _):
            pass
        case ("add", Number() as number) if number != FLOAT32:
            if number.kind in "iub":
                raise Refusal("its integer arithmetic saturates or rounds, and NumPy's wraps")
            raise Refusal(f"it adds only float32 as NumPy does, not {_name(number)}")
        case ("add", _):
            pass
        case ("cast", Number() as number):
            if instruction.result.kind != "b" or number not in _CONDITIONS:
                raise Refusal(f"it has no exact cast from {_name(number)} to {_name(instruction.result)}")
        case (operation, _):
            gathers = operation == "gather" or operation.startswith(("index_", "position"))
            raise Refusal("it has no gather" if gathers else f"no primitive is used for {operation}")


def _access(instruction: Instruction) -> int:
    if instruction.access is None:
        raise Refusal(f"no one primitive computes this formula, with its {instruction.opcode}")
    return instruction.access


def _name(number: Number) -> str:
    return "bfloat16" if number.kind == "B" else np.dtype(f"{number.kind}{number.size}").name
