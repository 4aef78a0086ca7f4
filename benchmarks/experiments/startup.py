"""Import time, and the time that compiling adds to first calls."""

import compileall
import os
import subprocess
import sys
import tempfile
from statistics import median

import onepass as op
from benchmarks import timing
from benchmarks.experiments.calls import bound, check
from benchmarks.results import Target
from benchmarks.tables import figure, markdown

IMPORT = """
import os, time, numpy
threads, start = len(os.listdir("/proc/self/task")), time.perf_counter()
import onepass
print(time.perf_counter() - start, len(os.listdir("/proc/self/task")) - threads)
"""
IMPORTS = 9
SCRIPT = """
import time, numpy
x, start = numpy.ones((1024, 1024), "f4"), time.perf_counter()
import onepass as op
{}
print(time.perf_counter() - start)
"""
SCRIPTS = {
    "decorating a function": ("op.fuse(lambda x: x * 2 + 1)", 5),
    "an operator's first large call": ("op.add(x, x)", 60),
    "a fused function's first large call": ("op.fuse(lambda x: x * 2 + 1)(x)", 60),
    "a first call that gains nothing": ("op.fuse(lambda x: x * 2 + 1)(3)", 80),
}
"""Each with its target in ms."""
KERNELS = [
    "add float32:{m}x{n} float32:{m}x{n}",
    "where bool:{m}x{n} float32:{m}x{n} float32:{m}x{n}",
    "take float32:{m}x{n} int32:{m}:below={m} axis=0",
    "take float32:{m}x{n} int32:{n}:below={n} axis=1",
    "split float32:{m}x{n} 4 axis=1",
    "add_n float32:{m}x{n}:list=4",
    "multiply float16:{m}x{n} float16:{m}x{n}",
    "maximum int16:{m}x{n} int16:{n}",
    "ascontiguousarray float64:{m}x{n}:fortran",
    "stack uint8:{m}x{n}:list=3 axis=2",
    "take_along_axis float32:{m}x{n} int64:{m}x{n}:below={n} axis=1",
]
OTHER_SIZES = [(1000, 1100), (777, 1313), (1500, 901), (2048, 2048)]


def import_cost():
    # pip does this when it installs a package, but not for a checkout.
    compileall.compile_dir(op.__path__[0], quiet=1)
    outputs = [subprocess.check_output([sys.executable, "-c", IMPORT]).split() for _ in range(IMPORTS)]
    return median(float(seconds) for seconds, _ in outputs), max(int(threads) for _, threads in outputs)


def with_a_filled_cache(line):
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-c", SCRIPT.format(line)], os.environ | {"ONEPASS_CACHE_DIR": folder}
        _, *times = (float(subprocess.check_output(command, env=environment)) for _ in range(1 + IMPORTS))
    return median(times)


def first_call(text):
    call = bound(text)
    seconds = timing.timed(call)
    check(call(), text)
    return seconds


def run():
    seconds, threads = import_cost()
    texts = [kernel.format(m=1024, n=1024) for kernel in KERNELS]
    first, *further = times = [first_call(text) for text in texts]
    compiles = op.cache_info().compiles
    for m, n in OTHER_SIZES:
        for kernel in KERNELS:
            bound(kernel.format(m=m, n=n))()
    compiles = op.cache_info().compiles - compiles
    targets = [
        Target("`import onepass`, after NumPy", seconds * 1e3, "≤", 5, " ms"),
        Target("Threads started by the import", threads, "≤", 0, ""),
        *(
            Target(f"The import and {text}, with a filled cache", with_a_filled_cache(line) * 1e3, "≤", most, " ms")
            for text, (line, most) in SCRIPTS.items()
        ),
        Target("The first large call in a process, with no cache", first * 1e3, "≤", 150, " ms"),
        Target("The slowest first call of a further kernel", max(further) * 1e3, "≤", 50, " ms"),
        Target(f"Compiles for {len(OTHER_SIZES) * len(KERNELS)} new sizes of known layouts", compiles, "≤", 0, ""),
    ]
    body = [[f"`{text}`", figure(time * 1e3)] for text, time in zip(texts, times, strict=True)]
    return targets, markdown(body, ["first calls, in order", "ms"])
