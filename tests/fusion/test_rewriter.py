"""The rewriter takes any function. `make test-rewriter` gives it all of NumPy, SciPy and pandas."""

import asyncio
import contextlib
import enum
import importlib.util
import inspect
import os
import textwrap
import types
import warnings
from collections import defaultdict
from pathlib import Path

import pytest

import onepass as op
from onepass.fusion import helpers, loops
from onepass.fusion.base import Owner
from onepass.fusion.bytecode.encoder import Catch, Encoder
from onepass.fusion.bytecode.flow import Flow
from onepass.fusion.bytecode.instructions import Instr, Label, Listing
from onepass.fusion.bytecode.rewriter import rewrite
from onepass.fusion.tracer import hooks

PACKAGES = os.environ.get("ONEPASS_REWRITTEN", "").split()


def functions_in(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield each
            yield from functions_in(each)


def rewritten(code, package):
    function = types.FunctionType(code, {}, closure=tuple(types.CellType() for _ in code.co_freevars))
    unit = loops.Unit(function, Owner(None))
    return rewrite(unit.region.flow, package, hooks, unit.entries if helpers.can_be_copied(function) else None).code


@pytest.mark.parametrize("package", PACKAGES or ["numpy"])
def test_every_function_is_rewritten_within_its_stack(package):
    folder, count = Path(importlib.util.find_spec(package).origin).parent, 0
    for path in folder.glob("**/*.py" if PACKAGES else "lib/_[an]*_impl.py"):
        if "tests" not in path.relative_to(folder).parts:
            with warnings.catch_warnings(action="ignore"):
                module = compile(path.read_bytes(), str(path), "exec")
            for code in functions_in(module):
                copy = rewritten(code, package)
                flow = Flow(copy)
                assert max(map(len, flow.stacks.values())) <= copy.co_stacksize, code
                for place, stack in flow.stacks.items():
                    for each in flow.onward(place):
                        assert len(flow._stack_after(place, stack, each != place + 1)) == len(flow.stacks[each]), code
                count += 1
    assert count > 50


def encoded_again(code, varnames):
    listing, encoder, labels = Listing(code), Encoder(code, varnames), defaultdict(Label)
    for place, (each, handler) in enumerate(zip(listing.instructions, listing.handlers, strict=True)):
        encoder.mark(labels[place])
        encoder.location, encoder.catch = each.location, handler and Catch(labels[handler.place], *handler[1:])
        encoder.add(each.name, labels[each.arg] if each.has_jump() else each.arg)
    return encoder.encode()


def long_function(count):
    """Its jumps, constants, names and variables all need prefixes."""
    lines = [f"  v{each} = x.a{each} + {each}.5" for each in range(count)]
    return compile("\n".join(["def f(x):", " while x:", *lines]), "long", "exec")


@pytest.mark.parametrize("module", [asyncio.tasks, contextlib, enum, None])
def test_encoding_what_was_decoded_gives_the_compilers_own_code(module):
    whole = compile(inspect.getsource(module), "source", "exec") if module else long_function(300)
    for code in [whole, *functions_in(whole)]:
        copy = encoded_again(code, code.co_varnames)
        assert (copy.co_code, copy.co_names, copy.co_consts) == (code.co_code, code.co_names, code.co_consts)
        assert Listing(copy).handlers == Listing(code).handlers
        # Where the compiler has a line and no columns, it may give a last line that the table has no form for.
        assert [each[::2] for each in copy.co_positions()] == [each[::2] for each in code.co_positions()]


def test_a_further_variable_may_push_a_pair_out_of_one_instruction():
    names, space = [f"v{each}" for each in range(16)], {}
    exec(f"def f():\n {', '.join(names)} = range(16)\n return v15 - v14, v14 - v15, (lambda: v3)()", space)
    code = space["f"].__code__
    assert types.FunctionType(encoded_again(code, ("spare", "other", *code.co_varnames)), {})() == (1, -1, 3)


def test_a_jump_in_the_wrong_direction_is_refused():
    encoder = Encoder(long_function(1), ())
    encoder.mark(start := Label())
    encoder.add("JUMP_FORWARD", start)
    with pytest.raises(ValueError, match="JUMP_FORWARD"):
        encoder.encode()


@pytest.mark.parametrize("distance", [255, 256, 65535, 65536])
def test_a_jump_of_any_length_lands(distance):
    encoder, end = Encoder((lambda: None).__code__, ()), Label()
    encoder.extend([Instr("RESUME"), Instr("JUMP_FORWARD", end), *[Instr("NOP")] * distance, end])
    encoder.extend([Instr("LOAD_CONST", 7), Instr("RETURN_VALUE")])
    assert Listing(code := encoder.encode()).targets == {1: distance + 2} and types.FunctionType(code, {})() == 7


COMPREHENSIONS = [
    "t = 0\nfor i in range(3000):\n    t += min([[i for k in range(2)][0] for i in (1, 2)])\nout = t, i",
    "out = 0\nfor i in range(3000):\n    if i < 0:\n        row = [i for i in (1, 2)]\n    out += len(str(i)) + i",
    "fs = [lambda: i for i in range(5)]\nt = 0\nfor i in range(3000):\n    t += i\nout = t, i, fs[0]()",
    "x = 5\nt = sum(x * w for w in (1, 2))\nout = t, [x + 1 for x in range(3000) if x % 3 == 0], x",
    "x = t = 5\nfor i in range(99):\n    t += (lambda: x)() + sum([i for x in range(99) if x % 3])\nout = t, x",
    "x = 5\nfor i in range(3000):\n    x += i\n    fs = [lambda: x for x in (1, 2)]\nout = x, fs[0]()",
    "out = [y + 1 for y in range(3000)]\nfor i in range(3000):\n    out[i] += y",
    "out = [(lambda: y)() for y in range(3000)]\nfor i in range(3000):\n    out[i] += y",
]


@pytest.mark.parametrize("source", COMPREHENSIONS)
@pytest.mark.parametrize("in_a_function", [False, True])
def test_a_comprehensions_variable_is_apart_from_others_of_its_name(source, in_a_function):
    """From Python 3.12 it may share a slot with a cell, or a name with a global or an enclosing function's variable."""

    def outcome(decorator):
        space = {"y": 7}
        if in_a_function:
            exec(f"def outer(y):\n def f():\n{textwrap.indent(source, '  ')}\n  return out\n return f", space)
            return decorator(space["outer"](7))()
        decorator(types.FunctionType(compile(source, "script", "exec"), space))()
        return space["out"]

    with op.using(backend="jit"):
        assert outcome(op.fuse) == outcome(lambda function: function)
