"""Our operators between torch's matrix products, so that two thread pools share the cores."""

from functools import partial

import torch

import onepass as op
from benchmarks import timing
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

SHAPES = ((64, 256), (256, 256), (512, 256), (2048, 256), (1024, 768), (16384, 128))
VOCABULARY = 10_000


def with_torch(table, ids, weights, keep):
    x = torch.index_select(table, 0, ids)
    y = torch.where(keep, x @ weights, x)
    return torch.add(y @ weights, y)


def with_onepass(table, ids, weights, keep):
    x = op.take(table, ids, axis=0)
    y = op.where(keep, x @ weights, x)
    return op.add(y @ weights, y)


def run():
    torch.manual_seed(0)
    body, gains = [], []
    for rows, width in SHAPES:
        table, weights = torch.rand(VOCABULARY, width), torch.rand(width, width)
        ids, keep = torch.randint(VOCABULARY, [rows]), torch.rand(rows, width) < 0.5
        theirs, ours = (partial(step, table, ids, weights, keep) for step in (with_torch, with_onepass))
        torch.testing.assert_close(ours(), theirs())
        theirs, ours = timing.compare(theirs, ours, seconds=0.03)
        gains.append(theirs / ours)
        body.append([f"{rows}x{width}", microseconds(theirs), microseconds(ours), figure(gains[-1], "x")])
    target = Target("Between torch's matrix products: the least gain over torch's operators", min(gains), ">", 1)
    return [target], markdown(body, ["take, matmul, where, matmul, add", "torch, µs", "onepass, µs", "gain"])
