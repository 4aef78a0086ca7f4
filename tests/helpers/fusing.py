"""A pytest plugin for other projects' tests: it hands them their own functions under `fuse`, on `backend="jit"`.

Their assertions often allow for rounding, so each call is also compared with the plain function's, bit for bit.
"""

import builtins
import functools
import inspect
import json
import warnings
import zlib
from collections import Counter
from types import ModuleType

import numpy as np
from judging import assert_same

import onepass as op
from onepass.support.frames import uncounted

UNDER_TEST = (
    *(f"numpy.lib._{name}_impl" for name in ("nanfunctions", "arraypad", "function_base", "shape_base")),
    "numpy._core.shape_base",
    *(f"skimage.{name}." for name in ("color", "exposure", "util")),
)
_MOST_COMPARED_BYTES = 64 << 20

calls, kernel_calls = Counter(), Counter()
_import = builtins.__import__


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="run only a fixed sample of the tests")


def pytest_configure():
    builtins.__import__ = _import_for_tests


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if zlib.crc32(item.name.encode()) % config.getoption("--one-in") == 0]


def pytest_unconfigure():
    print(json.dumps({"calls": calls, "kernel calls": kernel_calls}))


def _import_for_tests(name, globals=None, locals=None, fromlist=(), level=0):
    """Only test modules see the fused functions: the libraries, and onepass, go on seeing their own."""
    module = _import(name, globals, locals, fromlist, level)
    importer = (globals or {}).get("__name__", "").rpartition(".")[2]
    return _disguised(module) if importer.startswith("test_") else module


def _disguised(thing):
    if isinstance(thing, ModuleType):
        return _Module(thing) if thing.__name__.startswith(("numpy", "skimage")) else thing
    function = inspect.unwrap(thing) if callable(thing) and not isinstance(thing, type) else None
    is_under_test = inspect.isfunction(function) and function.__globals__["__name__"].startswith(UNDER_TEST)
    return _fused(thing) if is_under_test else thing


class _Module:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __getattr__(self, name):
        return _disguised(getattr(self._module, name))

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


@functools.cache
def _fused(plain):
    fused, name = op.fuse(plain), plain.__name__

    @functools.wraps(plain)
    @uncounted
    def call(*arguments, **keywords):
        with op.using(backend="jit"):
            _compare(plain, fused, arguments, keywords)
            try:
                with op.profile() as profile:
                    return fused(*arguments, **keywords)
            finally:
                calls[name] += 1
                kernel_calls[name] += any(event.backend == "jit" for event in profile.events)

    return call


def _leaves(things):
    for thing in things:
        yield from _leaves(thing) if type(thing) in (list, tuple) and len(thing) < 1000 else [thing]


def _is_data(thing):
    if type(thing) is np.ndarray:
        return not thing.dtype.hasobject and thing.nbytes < _MOST_COMPARED_BYTES
    return thing is None or isinstance(thing, int | float | complex | str | np.generic | np.dtype | type)


def _compare(plain, fused, arguments, keywords):
    """Make a call that can safely be repeated three times: plain, traced, and perhaps replayed."""
    leaves = list(_leaves([*arguments, *keywords.values()]))
    is_random = plain.__name__ == "random_noise" or "empty" in [each for each in leaves if type(each) is str]
    if is_random or not all(map(_is_data, leaves)):
        return
    arrays = [each for each in leaves if type(each) is np.ndarray and each.flags.writeable]
    before = [each.copy() for each in arrays]

    def outcome(function):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = function(*arguments, **keywords)
        except Exception as error:
            return repr(error)
        else:
            results = list(_leaves([result]))
            shared = [np.may_share_memory(each, array) for each in results if _is_data(each) for array in arrays]
            kept = [each.copy("K") if type(each) is np.ndarray else each for each in results if _is_data(each)]
            return [*kept, shared, *(each.copy() for each in arrays)]
        finally:
            for array, old in zip(arrays, before, strict=True):
                if array.tobytes() != old.tobytes():
                    array[...] = old

    expected = outcome(plain)
    for _ in range(2):
        got = outcome(fused)
        assert type(got) is type(expected) and (type(got) is list or got == expected), (got, expected)
        assert_same(got, expected, computed=True, zeros="min" in plain.__name__ or "max" in plain.__name__)
