"""The rewriter takes any function. `make test-rewriter` gives it all of NumPy, SciPy and pandas."""

import importlib.util
import os
import types
import warnings
from pathlib import Path

import pytest

from onepass.fusion import helpers, loops
from onepass.fusion.base import Owner
from onepass.fusion.bytecode.flow import Flow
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
