"""Rewrites NumPy's own test modules so that each subscript and each `ufunc.at` goes through a fused function."""

import ast
from collections import Counter

import numpy as np

import onepass as op

kernel_calls = Counter()


def get(array, key):
    return array[key]


def put(array, key, value):
    array[key] = value


def at(ufunc, *arguments):
    return ufunc.at(*arguments)


def _fused(function, *arguments):
    with op.using(backend="jit"), op.profile() as profile:
        result = op.fuse(function)(*arguments)
    kernel_calls[function.__name__] += any(event.backend == "jit" for event in profile.events)
    return result


class _Indexed:
    def __init__(self, thing):
        self.thing = thing

    def __getitem__(self, key):
        return _fused(get, self.thing, key)

    def __setitem__(self, key, value):
        _fused(put, self.thing, key, value)

    def at(self, *arguments):
        return _fused(at, self.thing, *arguments)


def ours(thing):
    return _Indexed(thing) if type(thing) in (np.ndarray, np.ufunc) else thing


class _Redirect(ast.NodeTransformer):
    def __init__(self, wanted):
        self.wanted = wanted

    def _wrapped(self, node):
        self.generic_visit(node)
        node.value = ast.Call(ast.parse("__import__('fused_indexing').ours", mode="eval").body, [node.value], [])
        return node

    def visit_Subscript(self, node):
        is_basic = isinstance(node.slice, ast.Constant | ast.Slice) or isinstance(node.ctx, ast.Del)
        return self.generic_visit(node) if is_basic else self._wrapped(node)

    def visit_Attribute(self, node):
        return self._wrapped(node) if node.attr == "at" else self.generic_visit(node)

    def visit_FunctionDef(self, node):
        is_left_out = node.name.startswith("test") and self.wanted not in ast.unparse(node)
        return ast.Pass() if is_left_out else self.generic_visit(node)


def rewritten(source, wanted):
    """The module with only those tests left whose text has `wanted` in it."""
    return ast.unparse(_Redirect(wanted).visit(ast.parse(source)))
