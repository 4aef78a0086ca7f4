"""An expression of six operations on Series, DataFrames and DataArrays: plain, fused, and by `DataFrame.eval`."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import onepass as op
from benchmarks import timing
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

LONG, SHORT = 2_000_000, (10, 1000, 30_000)


def six(a, b, c):
    return (a * b + c) / (a - 0.5) * 2 + b


def on_columns(table):
    return six(table["a"], table["b"], table["c"])


def with_ufuncs(a, b, c):
    return (a * np.cos(b)).clip(0.1, 0.5).where(c > 0.5, 0) + np.sqrt(c)


def cases(rows):
    times = pd.date_range("2020-01-01", periods=rows, freq="min", name="time")
    table = pd.DataFrame(dict(zip("abc", np.random.default_rng(0).random((3, rows)), strict=True)), times)
    dataset = xr.Dataset.from_dataframe(table)
    return {
        "Series": (six, table.a, table.b, table.c),
        "columns": (on_columns, table),
        "DataFrames": (six, *[table[: rows // 3 + 1] + shift for shift in range(3)]),
        "DataArrays": (six, dataset.a, dataset.b, dataset.c),
        "Series, with ufuncs, `clip` and `where`": (with_ufuncs, table.a, table.b, table.c),
    }


def run():
    body, gains = [], {}

    def compare(name, rows, theirs, ours):
        expected = theirs()
        assert ours().equals(expected)
        theirs, ours = timing.compare(theirs, ours, rounds=5, seconds=0.02)
        gains[name, rows] = theirs / ours
        body.append([name, f"{rows:,}", microseconds(theirs), microseconds(ours), figure(theirs / ours, "x")])

    with pd.option_context("compute.use_numexpr", False):
        for rows in (LONG, *SHORT):
            for name, (function, *arguments) in cases(rows).items():
                compare(name, rows, partial(function, *arguments), partial(op.fuse(function), *arguments))
    table = cases(LONG)["columns"][1]
    ours = partial(op.fuse(on_columns), table)
    compare("columns, where pandas uses numexpr", LONG, partial(on_columns, table), ours)
    compare("`eval` with numexpr", LONG, partial(table.eval, "(a * b + c) / (a - 0.5) * 2 + b", engine="numexpr"), ours)

    in_pandas = min(gains[name, LONG] for name in ("Series", "columns", "DataFrames"))
    on_short = min(gain for (_, rows), gain in gains.items() if rows in SHORT)
    targets = [
        Target("Six operations on 2 million rows: the least gain over pandas", in_pandas, "≥", 5),
        Target("Six operations on 2 million rows: over xarray", gains["DataArrays", LONG], "≥", 5),
        Target("Six operations: over `DataFrame.eval` with numexpr", gains["`eval` with numexpr", LONG], "≥", 2),
        Target("Small labelled arrays: the least gain", on_short, "≥", 0.95),
    ]
    return targets, markdown(body, ["operands", "rows", "the library, µs", "fused, µs", "gain"])
