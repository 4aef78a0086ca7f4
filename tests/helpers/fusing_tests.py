"""A pytest plugin for other projects' tests of operators: each test itself runs under `fuse`, on `backend="jit"`."""

import json
import types
from collections import Counter
from pathlib import Path

import pytest
from fusing import pytest_addoption, pytest_collection_modifyitems  # noqa: F401 - they choose the sample.

import onepass as op

calls, kernel_calls = Counter(), Counter()


def pytest_unconfigure():
    print(json.dumps({"calls": calls, "kernel calls": kernel_calls}))


def _moved(code):
    constants = [_moved(each) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.replace(co_filename=Path(code.co_filename).name, co_consts=tuple(constants))


def _as_a_users(test):
    """The test as if it were no part of its library, whose other functions the tracer would then enter."""
    if isinstance(test, types.MethodType):
        return types.MethodType(_as_a_users(test.__func__), test.__self__)
    moved = types.FunctionType(_moved(test.__code__), test.__globals__, None, test.__defaults__, test.__closure__)
    moved.__kwdefaults__, moved.__module__ = test.__kwdefaults__, "theirs"
    return moved


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test, name = pyfuncitem.obj, pyfuncitem.module.__name__
    pyfuncitem.obj = op.fuse(_as_a_users(test))
    try:
        with op.using(backend="jit"), op.profile() as profile:
            return (yield)
    finally:
        pyfuncitem.obj = test
        calls[name] += 1
        kernel_calls[name] += any(event.backend == "jit" for event in profile.events)
