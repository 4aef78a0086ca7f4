"""Rewrites NumPy's own test modules to call onepass, and stands behind the calls that it has redirected."""

import ast
import functools
from collections import Counter

import numpy as np
from judging import assert_same

import onepass as op

UFUNCS = {"add", "subtract", "multiply", "divide", "maximum", "minimum"}
SPLITS = {"split", "array_split", "hsplit", "vsplit", "dsplit"}
NAMES = {"where", "take", "take_along_axis", "concatenate", "stack", "ascontiguousarray"} | UFUNCS | SPLITS
_ENLARGED_ITEMS, _ENLARGED_CALLS = 60_000, 60

kernel_calls, enlarged_calls = Counter(), Counter()


class _Redirect(ast.NodeTransformer):
    """Catches `np.where(...)`, an imported `split(...)` and the method `x.take`, also behind `assert_raises`."""

    count = 0

    def visit_Call(self, node):
        self.generic_visit(node)
        node.func = self._callee(node.func)
        place = {"assert_raises": 1, "assert_raises_regex": 2}.get(getattr(node.func, "id", None))
        if place and len(node.args) > place:
            node.args[place] = self._callee(node.args[place])
        return node

    def _callee(self, node):
        owner, _, name = ast.unparse(node).rpartition(".")
        if name not in NAMES or not (owner in ("", "np") or name == "take"):
            return node
        self.count += 1
        bound = "" if owner in ("", "np") else owner
        return ast.parse(f"__import__('redirecting').ours({name!r}, {bound})", mode="eval").body

    def visit_FunctionDef(self, node):
        before = self.count
        self.generic_visit(node)
        return ast.Pass() if node.name.startswith("test") and self.count == before else node


def rewritten(source):
    """The module with only those tests left that call one of our operators."""
    return ast.unparse(_Redirect().visit(ast.parse(source)))


def ours(name, *bound):
    return functools.partial(_call, name, *bound)


def _call(name, /, *arguments, **keywords):
    if name in SPLITS:  # Views reach no kernel, so copy too; but one test splits a broadcast array of 64 GiB.
        views = getattr(op, name)(*arguments, **keywords)
        if all(isinstance(view, np.ndarray) for view in views) and sum(view.size for view in views) < _ENLARGED_ITEMS:
            assert_same(_counted(name, arguments, {**keywords, "copy": True}), [view.copy() for view in views])
        return views
    return _counted(name, arguments, keywords)


def _counted(name, arguments, keywords):
    with op.using(backend="jit"):
        with op.profile() as profile:
            result = getattr(op, name)(*arguments, **keywords)
        if profile.events[-1].backend == "jit":
            kernel_calls[name] += 1
            if enlarged_calls[name] < _ENLARGED_CALLS and len(arguments) < 3 + (name == "where"):
                _repeat_enlarged(name, arguments, {key: value for key, value in keywords.items() if key != "out"})
    return result


def _repeat_enlarged(name, arguments, keywords):
    """NumPy's arrays are too small for vectors and threads, so make the same call on long ones, with NumPy as judge."""
    place = int(name.startswith("take"))
    chosen = arguments if name in UFUNCS or name == "where" else arguments[place : place + 1]
    arrays = list(map(np.asarray, chosen[0] if name in ("concatenate", "stack") else chosen))
    width = max(array.shape[-1:] for array in arrays)
    times = _ENLARGED_ITEMS // max(sum(array.size for array in arrays), 1) | 1

    def enlarged(thing):
        is_broadcast = (name in UFUNCS or name == "where") and np.shape(thing)[-1:] != width
        return thing if is_broadcast or not np.ndim(thing) else np.tile(thing, times)

    if name in ("concatenate", "stack"):
        longer = [list(map(enlarged, chosen[0])), *arguments[1:]]
    else:
        longer = [*arguments[:place], *map(enlarged, chosen), *arguments[place + len(chosen) :]]
    if name == "take_along_axis" and np.shape(longer[0])[-1] == width[0] > 1:
        longer[0] = enlarged(longer[0])
    if name == "take" and np.size(longer[0]) * np.size(longer[1]) > 100 * _ENLARGED_ITEMS:
        return
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*longer, **{key: value for key, value in keywords.items() if key != "copy"})
        expected = [view.copy() for view in expected] if name in SPLITS else expected
        assert_same(getattr(op, name)(*longer, **keywords), expected, name in UFUNCS, name in ("maximum", "minimum"))
    enlarged_calls[name] += 1
