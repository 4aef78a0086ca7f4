"""What a call on tensors or `mx` arrays costs beyond the same call on plain arrays."""

from functools import partial

import numpy as np
import torch

import onepass as op
from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.experiments.calls import check
from benchmarks.libraries import onepass
from benchmarks.results import Target
from benchmarks.tables import markdown, microseconds
from onepass import mx

CASES = [
    template.format(shape=shape)
    for shape in ("8x8", "128x128")
    for template in (
        "where float32:{shape}:density=0.5 float32:{shape} float32:{shape}",
        "take float32:{shape} int32:4:below=8 axis=1",
        "split float32:{shape} 4 axis=1",
        "add float32:{shape} float32:{shape}",
    )
]
MX_FUNCTIONS = {
    "where": mx.np.where,
    "take": mx.np.take,
    "split": mx.np.array_split,
    "add": mx.nd.elemwise_add,
}


def excesses(text):
    case = Case.parse(text)
    function, values = onepass.spell(case), case.values()

    def on(convert):
        return case.map(lambda operand, array: convert(array), values)

    mx_array = (mx.nd if case.name == "add" else mx.np).array
    calls = (
        partial(function, *values),
        partial(function, *on(torch.from_numpy)),
        partial(MX_FUNCTIONS[case.name], *on(lambda array: mx_array(array, dtype=array.dtype)), **case.keywords),
    )
    for call in calls:
        check(call(), text)
    plain, tensors, mx_arrays = timing.compare(*calls)
    return plain, tensors - plain, mx_arrays - plain


def masked(x, y):
    return np.where(x > y, x * 2, y)


def accumulate(total, x):
    total += x
    return total


def more_calls():
    """Calls that unwrap a list or write to `out`, and so take the longer way."""
    arrays = list(np.ones((3, 8, 8), np.float32))
    for text, function in {
        "concatenate float32:8x8:list=2": lambda x, y, z: op.concatenate([x, y]),
        "add float32:8x8 float32:8x8, with out": op.add,
    }.items():
        plain, tensors = timing.compare(partial(function, *arrays), partial(function, *map(torch.from_numpy, arrays)))
        yield text, (plain, tensors - plain)


def fused_excess(function, side):
    fused, arrays = op.fuse(function), np.ones((2, side, side), np.float32)
    calls = partial(fused, *arrays), partial(fused, *map(torch.from_numpy, arrays))
    timing.warm(calls[1], seconds=2)  # Small calls on tensors are traced until they have earned a replay.
    plain, tensors = timing.compare(*calls)
    return plain, tensors - plain


def run():
    times = [excesses(text) for text in CASES]
    _, tensors, mx_arrays = (max(column) * 1e6 for column in zip(*times, strict=True))
    others = dict(more_calls())
    tensors = max(tensors, *(more * 1e6 for _, more in others.values()))
    fused = {
        f"{function.__name__} float32:{side}x{side}": fused_excess(function, side)
        for function in (masked, accumulate)
        for side in (8, 128)
    }
    targets = [
        Target("Tensors: the most time over the same call on arrays", tensors, "≤", 10, " µs"),
        Target("Tensors: the same for fused functions", max(more for _, more in fused.values()) * 1e6, "≤", 10, " µs"),
        Target("`onepass.mx`: the most time over the same call of `op`", mx_arrays, "≤", 2, " µs"),
    ]
    body = [[f"`{text}`", *map(microseconds, row)] for text, row in zip(CASES, times, strict=True)]
    body += [[f"`{text}`", *map(microseconds, row), ""] for text, row in others.items()]
    body += [[f"`{text}`, fused", *map(microseconds, row), ""] for text, row in fused.items()]
    return targets, markdown(body, ["µs", "arrays", "more for tensors", "more for `mx`"])
