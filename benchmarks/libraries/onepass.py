"""onepass as it comes, and its other faces."""

from dataclasses import replace
from functools import partial
from importlib.metadata import version

import onepass as op
from benchmarks import timing
from benchmarks.libraries import Library, look_up, mxnet
from benchmarks.libraries.numpy import SHARED_NAMES, WRITES_OUT, imported
from benchmarks.pipelines import PIPELINES


def spell(case, fuse=op.fuse):
    if function := (PIPELINES | imported(case)).get(case.name):
        return partial(fuse(function), **case.keywords)
    if case.name == "split":
        return partial(op.array_split, copy=True, **case.keywords)
    return look_up({name: getattr(op, name) for name in (*SHARED_NAMES, "add_n") if name == case.name}, case)


def warm(call):
    if timing.timed(call) < timing.SLOW_SECONDS:
        timing.warm(call, 0.02)
    with op.profile() as profile:
        call()
    return "+".join(sorted({event.backend for event in profile.events}))


def default():
    return Library(
        f"{version('onepass')} (llvmlite {version('llvmlite')})",
        spell,
        writes_out=(*WRITES_OUT, "where"),
        warm=warm,
        release=op.pool_clear,
        decorate=op.fuse,
    )


def inexact():
    return replace(default(), spell=lambda case: spell(case, op.fuse(exact=False)))


def onednn():
    op.config(backend="onednn")
    # oneDNN has no gather, so the largest cases need not be made only to be refused.
    return replace(
        default(),
        version=f"onednn-cpu-gomp {version('onednn-cpu-gomp')}",
        spell=lambda case: None if case.name.startswith("take") else spell(case),
    )


def cache_off():
    op.config(cache_size=0)
    return replace(default(), spell=lambda case: spell(case) if case.name == "add" else None)


def mx_layer():
    from onepass import mx

    return replace(mxnet.spelling(mx, default().version), warm=warm, release=op.pool_clear)
