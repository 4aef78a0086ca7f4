"""An operator's forward and backward pass together, against PyTorch's own."""

from functools import partial

import torch

import onepass as op
from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

OPERATORS = {
    "take": (partial(op.take, axis=0), lambda table, ids: torch.nn.functional.embedding(ids, table)),
    "where": (op.where, torch.where),
    "multiply": (op.multiply, torch.mul),
}
CASES = [
    "take float32:30522x768 int64:32x128:below=30522",
    "take float32:5000x128 int64:64x256:below=5000",
    "where bool:1024x1024 float32:1024x1024 float32:1024x1024",
    "where bool:4096x4096 float32:4096x4096 float32:4096x4096",
    "multiply float32:4096x768 float32:768",
]


def times(text):
    case = Case.parse(text)
    arguments = [torch.from_numpy(array).requires_grad_(array.dtype.kind == "f") for array in case.values()]
    leaves = [each for each in arguments if each.requires_grad]
    incoming = torch.rand(OPERATORS[case.name][1](*arguments).shape)

    def step(function):
        for leaf in leaves:
            leaf.grad = None
        function(*arguments).backward(incoming)
        return [leaf.grad for leaf in leaves]

    ours, theirs = (partial(step, function) for function in OPERATORS[case.name])
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4)
    timing.settle(theirs)
    # Each runs for long enough that the other's spinning threads have gone to sleep.
    return timing.compare(ours, theirs, rounds=5, seconds=0.05)


def run():
    measured = {text: times(text) for text in CASES}
    targets = [
        Target(
            f"Gradients: `{name}`, forward and backward, over torch in the worse case",
            min(theirs / ours for text, (ours, theirs) in measured.items() if text.startswith(name)),
            "≥",
            1.5,
        )
        for name in ("take", "where")
    ]
    body = [[f"`{text}`", *map(microseconds, row), figure(row[1] / row[0], "x")] for text, row in measured.items()]
    return targets, markdown(body, ["µs", "onepass", "torch", "speed-up"])
