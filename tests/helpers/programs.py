"""Builds a program of passes statement by statement, while NumPy runs the same statements, and compares the two."""

from typing import NamedTuple

import numpy as np
from judging import assert_same

from onepass.backends.jit import primitive
from onepass.graph import reductions, ufunc_loops
from onepass.ir.builder import Expression
from onepass.ir.problem import View
from onepass.staging.stages import assemble
from onepass.support import locks

_OPERANDS = 12
"""Temporaries are numbered from here on."""


class Array(NamedTuple):
    """What NumPy has computed, and where the program has it."""

    value: np.ndarray
    view: View

    def viewed(self, function):
        new = function(self.value)
        assert np.may_share_memory(new, self.value)
        offset = self.view.offset + new.ctypes.data - self.value.ctypes.data
        return Array(new, View(self.view.buffer, new.dtype, new.shape, new.strides, offset))

    def __getitem__(self, key):
        return self.viewed(lambda array: array[key])


def twin(array):
    """A copy with the same strides."""
    low, high = np.lib.array_utils.byte_bounds(array)
    copy = np.ndarray(array.shape, array.dtype, np.empty(high - low, "u1"), array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy


class Program:
    """A statement's result is a temporary, unless it is to be kept and compared."""

    def __init__(self, place=twin):
        self.operands, self.expected, self.temporaries, self.phases = [], [], [], []
        self.status, self.zeros_may_differ, self._place = 0, False, place

    def operand(self, array):
        self.expected.append(array := twin(np.asarray(array)))
        self.operands.append(self._place(array))
        return Array(array, View(len(self.operands) - 1, array.dtype, array.shape, array.strides))

    def temporary(self, dtype, shape):
        self.temporaries.append(View.dense(_OPERANDS + len(self.temporaries), dtype, shape))
        return self.temporaries[-1]

    def _numpy(self, function, *arguments, out=None, keep=False, **keywords):
        def note(_, flags):
            self.status |= flags

        with np.errstate(all="call", call=note):
            given = {"out": out.value} if out else {}
            value = np.asarray(function(*[each.value for each in arguments], **keywords, **given))
        if out or not keep:
            return out or Array(value, self.temporary(value.dtype, value.shape)._replace(strides=value.strides))
        result = self.operand(value)
        self.operands[-1][...] = 77
        return result

    def apply(self, ufunc, *inputs, **keywords):
        """A generated region."""
        dtypes = ufunc.resolve_dtypes((*[each.value.dtype for each in inputs], None))
        result = self._numpy(ufunc, *inputs, **keywords)
        expression = Expression(result.view.shape)
        terms = [expression.cast(expression.load(each.view), dtypes[at]) for at, each in enumerate(inputs)]
        expression.store(result.view, expression.apply(ufunc.__name__, *terms, result=dtypes[-1]))
        self.phases.append((expression.region(),))
        return result

    def loop(self, ufunc, *inputs, **keywords):
        """The ufunc's own loop."""
        result = self._numpy(ufunc, *inputs, **keywords)
        dtypes, views = [each.value.dtype for each in (*inputs, result)], [each.view for each in inputs]
        ufunc_loops.check(ufunc, dtypes)
        ufunc_loops.check_layouts(ufunc, dtypes, views, result.view, is_given=bool(keywords.get("out")))
        self.phases += ufunc_loops.loop_passes(ufunc, dtypes, views, result.view, self.temporary, np.getbufsize())
        return result

    def reduce(self, ufunc, source, axis=None, *, where=None, out=None, keep=False, exact=True, **keywords):
        views = {"where": where and where.view, "out": out and out.view}
        rule = reductions.reduction(
            ufunc, source.view, axis, **keywords, **views, buffer_size=np.getbufsize(), exact=exact
        )
        keywords |= {"where": where.value} if where else {}
        self.zeros_may_differ |= ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)
        result = self._numpy(ufunc.reduce, source, axis=axis, out=out, keep=keep, **keywords)
        return self._lower(rule, source, result, where and where.view)

    def accumulate(self, ufunc, source, axis, *, dtype=None, out=None, keep=False):
        rule = reductions.accumulation(ufunc, source.view, axis, dtype=dtype, out=out and out.view)
        self.zeros_may_differ |= ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)
        result = self._numpy(ufunc.accumulate, source, axis=axis, dtype=dtype, out=out, keep=keep)
        return self._lower(rule, source, result)

    def position(self, name, source, axis=None, *, keepdims=False, keep=False):
        rule = reductions.position(name, source.view, axis, keepdims=keepdims)
        return self._lower(
            rule, source, self._numpy(getattr(np, name), source, axis=axis, keepdims=keepdims, keep=keep)
        )

    def count(self, source, axis=None, *, keepdims=False, keep=False):
        rule = reductions.count_nonzero(source.view, axis, keepdims=keepdims)
        return self._lower(rule, source, self._numpy(np.count_nonzero, source, axis=axis, keepdims=keepdims, keep=keep))

    def _lower(self, rule, source, result, where=None):
        layouts = [(view.dtype, view.shape, view.strides_in(view.shape)) for view in (rule.result, result.view)]
        assert layouts[0] == layouts[1]
        self.phases += rule.lower(source.view, result.view, self.temporary, where)
        return result

    def problem(self):
        arrays = self._padded()
        views = [View(buffer, each.dtype, each.shape, each.strides) for buffer, each in enumerate(arrays)]
        return assemble("", views, (), self.temporaries, self.phases, ())

    def _padded(self):
        return [*self.operands, *[np.empty(0)] * (_OPERANDS - len(self.operands))]

    def compiled(self):
        """A function that runs the program, and gives its status bits."""
        with locks.building:
            built, arrays = primitive.build(self.problem()), self._padded()
        return lambda: built.run(arrays)[-1]

    def check(self):
        status = self.compiled()()
        assert_same(self.operands, self.expected, computed=True, zeros=self.zeros_may_differ)
        assert status == self.status
