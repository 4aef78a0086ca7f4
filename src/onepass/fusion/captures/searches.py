"""Captures of the look-ups that are no subscript: `searchsorted`, and through it `digitize`; and `choose`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from onepass.arrays.sites import Site
from onepass.fusion.captures.registry import array, captures, operand, views
from onepass.fusion.captures.ufuncs import MOST_CHOICES
from onepass.fusion.trace.state import Trace
from onepass.graph import indexing, searching
from onepass.graph.op import Op
from onepass.ir.problem import Refusal


def _search(side: str, operands: Any, out: None) -> Op:
    table, keys = views(operands)
    return searching.searchsorted(table, keys, side)


@captures(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(trace: Trace, site: Site, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if sorter is not None or type(v) is not np.ndarray or type(side) is not str:
        raise Refusal("a kernel takes an array of keys, and no sorter")
    return trace.record(site, _search, (side,), (array(operand(trace, site, a)), v))


def _chosen(mode: str, operands: Any, out: None) -> Op:
    return indexing.choose(views(operands[:1])[0], operands[1:], mode)


@captures(np.ndarray.choose)
def _choose(trace: Trace, site: Site, a: Any, choices: Any, *, out: Any = None, mode: Any = "raise") -> Any:
    if type(choices) is np.ndarray and choices.ndim and len(choices) <= MOST_CHOICES:
        choices = [trace.view(site, operator.getitem, choices, (place, ...)) for place in range(len(choices))]
    is_regular = type(a) is np.ndarray and a.ndim and out is None and mode in ("raise", "wrap", "clip")
    if not is_regular or type(choices) not in (list, tuple) or not 0 < len(choices) <= MOST_CHOICES:
        raise Refusal(f"a kernel takes up to {MOST_CHOICES} choices, and no out")
    return trace.record(site, _chosen, (mode,), [a, *[operand(trace, site, each) for each in choices]])
