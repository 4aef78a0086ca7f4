"""The charts: speed-up by size for each operator of list A, and by program for list G."""

from collections import defaultdict
from math import log2
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.libraries import PEERS
from benchmarks.tables import PROGRAM_COLUMNS, by_operator

SERIES = {"over NumPy": (["numpy"], "#1f6fb2"), "over the fastest peer of each case": (PEERS, "#d9730d")}
SIZES = {1 << 15: "32 KiB", 1 << 20: "1 MiB", 1 << 25: "32 MiB", 1 << 30: "1 GiB"}
HARDWARE = "{cores} cores of {CPU}, {vectors}"
MARKERS = {"onepass": ("o", "#1f6fb2"), "best JAX port": ("s", "#d9730d"), "best Numba port": ("^", "#4a9b5e")}
RATIOS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def draw_series(axes, rows, over, colour, label):
    """One dot a case, and a line through the geometric means of cases of like size."""
    points = [(row.bytes_moved, ratio) for row in rows if (ratio := row.speed_up("hot", over))]
    groups = defaultdict(list)
    for point in sorted(points):
        groups[round(log2(point[0]) / 2)].append(point)
    means = [[geometric_mean(values) for values in zip(*group, strict=True)] for group in groups.values()]
    axes.scatter(*zip(*points, strict=True), s=10, color=colour, alpha=0.35, linewidths=0)
    axes.plot(*zip(*means, strict=True), color=colour, label=label)


def draw_operators(run, path):
    operators = by_operator([row for row in run.rows if row.speed_up("hot")])
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, len(operators), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (operator, rows) in zip(panels, reversed(operators.items()), strict=True):
        axes.set(xscale="log", yscale="log", title=operator, xlabel="bytes moved")
        for axis, ticks in ((axes.xaxis, SIZES), (axes.yaxis, {ratio: f"{ratio}x" for ratio in RATIOS})):
            axis.set_ticks(list(ticks), list(ticks.values()))
            axis.set_minor_locator(NullLocator())
        axes.axhline(1, color="0.2", linewidth=0.8)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        for label, (over, colour) in SERIES.items():
            draw_series(axes, rows, over, colour, label)
    panels[0].set_ylabel("speed-up of onepass")
    figure.suptitle(f"float32, hot, allocation included; {HARDWARE.format_map(run.machine)}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def draw_programs(run, path):
    """One line a program, with a mark for each library's speed-up over NumPy."""
    rows = sorted(run.rows, key=lambda row: row.speed_up("hot", ["numpy"]) or 0)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for label, (marker, colour) in MARKERS.items():
        times = [row.time("hot", *PROGRAM_COLUMNS[label]) for row in rows]
        points = [(rows[line].time("hot", "numpy") / time, line) for line, time in enumerate(times) if time]
        if points:
            label = f"{label}: {geometric_mean(ratio for ratio, _ in points):.1f}x"
            axes.scatter(
                *zip(*points, strict=True), marker=marker, color=colour, label=label, zorder=3 + (marker == "o")
            )
    axes.set(
        xscale="log", xlabel="speed-up over NumPy", yticks=range(len(rows)), yticklabels=[row.operator for row in rows]
    )
    limits = axes.get_xlim()
    axes.set_xticks(RATIOS, [f"{ratio}x" for ratio in RATIOS])
    axes.set_xlim(limits)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color="0.2", linewidth=0.8)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"NPBench's array programs; {HARDWARE.format_map(run.machine)}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, title="geometric means")
    figure.savefig(path, dpi=130)
