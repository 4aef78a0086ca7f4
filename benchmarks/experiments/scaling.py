"""Operators on very many inputs should take time linear in their number, and no long compile."""

import onepass as op
from benchmarks import timing
from benchmarks.experiments.calls import bound, check, checked
from benchmarks.results import Target
from benchmarks.tables import figure, markdown

CASES = {
    "add_n float32:1024:list={}": (500, 2000),
    "concatenate float32:2x8:list={}": (25_000, 100_000),
}


def first_and_warm(text):
    call = bound(text)
    first = timing.timed(call)
    check(call(), text)
    return first, *timing.compare(call)


def run():
    op.config(backend="jit")
    checked("add float32:4096 float32:4096")  # This loads LLVM.
    targets, body = [], []
    for template, counts in CASES.items():
        texts = [template.format(count) for count in counts]
        times = [first_and_warm(text) for text in texts]
        (few, many), name = counts, template.split()[0]
        growth = max(slow / many / (fast / few) for fast, slow in zip(*times, strict=True))
        delay = max(first - warm for first, warm in times)
        targets += [
            # Linear time gives 1, or somewhat more as caches overflow. Quadratic time gives 4.
            Target(f"`{name}`: time for each of {many:,} inputs, over that for each of {few:,}", growth, "≤", 2),
            Target(
                f"`{name}` of up to {many:,} inputs: the first call, beyond its warm time",
                delay,
                "≤",
                1,
                " s",
            ),
        ]
        body += [[f"`{text}`", *(figure(time * 1e3) for time in pair)] for text, pair in zip(texts, times, strict=True)]
    return targets, markdown(body, ["on the `jit` back end", "first call, ms", "warm, ms"])
