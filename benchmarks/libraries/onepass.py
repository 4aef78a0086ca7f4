"""onepass as it comes, and its other faces."""

import compileall
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import onepass as op
from benchmarks import timing
from benchmarks.libraries import Library, look_up, mxnet
from benchmarks.libraries.numpy import SHARED_NAMES, WRITES_OUT, imported
from benchmarks.pipelines import PIPELINES

# A compile uses up a spell, and there can be one for the kernel and one for the native entry.
WARMING_SPELLS = 3


def spell(case, fuse=op.fuse):
    if function := (PIPELINES | imported(case)).get(case.name):
        return partial(fuse(function), **case.keywords)
    if case.name == "split":
        return partial(op.array_split, copy=True, **case.keywords)
    return look_up({name: getattr(op, name) for name in (*SHARED_NAMES, "add_n") if name == case.name}, case)


def warm(call):
    if timing.timed(call) < timing.SLOW_SECONDS:
        for _ in range(WARMING_SPELLS):
            timing.warm(call, 0.02)
    with op.profile() as profile:
        call()
    return "+".join(sorted({event.backend for event in profile.events}))


def default():
    # pip does this when it installs a package, but not for a checkout. First calls import most of onepass.
    compileall.compile_dir(op.__path__[0], quiet=1)
    return Library(
        f"{op.__version__} (llvmlite {version('llvmlite')})",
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
