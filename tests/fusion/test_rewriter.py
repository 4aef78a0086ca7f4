"""The rewriter takes any function. `make test-rewriter` gives it all of NumPy, SciPy and pandas."""

import importlib.util
import os
import types
import warnings
from pathlib import Path

import pytest
from bytecode import Bytecode

from onepass.fusion.bytecode.rewriter import rewrite
from onepass.fusion.tracer import hooks

PACKAGES = os.environ.get("ONEPASS_REWRITTEN", "").split()


def functions_in(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield each
            yield from functions_in(each)


@pytest.mark.parametrize("package", PACKAGES or ["numpy"])
def test_every_function_is_rewritten_within_its_stack(package):
    folder, count = Path(importlib.util.find_spec(package).origin).parent, 0
    for path in folder.glob("**/*.py" if PACKAGES else "lib/_[an]*_impl.py"):
        if "tests" not in path.relative_to(folder).parts:
            with warnings.catch_warnings(action="ignore"):
                module = compile(path.read_bytes(), str(path), "exec")
            for code in functions_in(module):
                copy = rewrite(code, package, hooks).code
                assert Bytecode.from_code(copy).compute_stacksize() <= copy.co_stacksize, code
                count += 1
    assert count > 50
