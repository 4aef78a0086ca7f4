"""Markdown tables of results."""

from itertools import groupby
from statistics import geometric_mean, median

from tabulate import tabulate

from benchmarks.libraries import COLUMNS, PEERS

LIMIT_NOTE = (
    "The limit is the time of a Numba `prange` loop that moves as many bytes between buffers that already"
    " exist, with ordinary stores, so streaming stores can pass 100% of it. Of a gathered table, only the"
    " cache lines that the indices reach are counted."
)
BLANK_NOTE = "A blank means that the library has no spelling for the case, or that oneDNN refused it."
# Single cases move by this much between runs.
CLEAR_LOSS = 0.9
PROGRAM_COLUMNS = {
    "NumPy": ["numpy"],
    "onepass": ["onepass"],
    "best JAX port": ["jax", "jax-library"],
    "best Numba port": ["numba", "numba-parallel", "numba-prange"],
}
LOOP_COLUMNS = {
    "G-loops": {"NumPy": ["numpy"], "onepass": ["onepass"], "serial Numba port": ["numba"]},
    "N": {"plain": ["numpy"], "onepass": ["onepass"], "Numba": ["numba-serial"], "as shipped": ["numba-as-shipped"]},
}


def markdown(rows, headers):
    """The first column is a name, and the rest are figures."""
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment if rows else None) + "\n"


def figure(value, unit=""):
    """Three digits, and never an exponent."""
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}") + unit


def microseconds(seconds):
    return figure(seconds and seconds * 1e6)


def present(values):
    return [value for value in values if value is not None]


def summary(statistic, values):
    """Apply a statistic to the values that were measured, if any were."""
    return statistic(values) if (values := present(values)) else None


def mean_speed_up(rows, mode, over=PEERS, of="onepass"):
    return summary(geometric_mean, (row.speed_up(mode, over, of) for row in rows))


def by_operator(rows):
    ordered = sorted(rows, key=lambda row: row.operator)
    return {operator: list(group) for operator, group in groupby(ordered, lambda row: row.operator)}


def libraries_in(rows, mode):
    return [name for name in COLUMNS if any(row.time(mode, name) for row in rows)]


def share_of_limit(ratio):
    return f"{ratio:.0%}" if ratio else ""


def case_table(rows, mode):
    """Every case, with every library's time in µs."""
    names = [name for name in libraries_in(rows, mode) if name != "limit"]
    columns = {
        "case, µs": lambda row: f"`{row.case}`",
        **{name: lambda row, name=name: cell(row, mode, name) for name in names},
        "speed-up": lambda row: figure(row.speed_up(mode), "x"),
        "over": lambda row: row.fastest(mode, *PEERS) or "",
        "of limit": lambda row: share_of_limit(row.speed_up(mode, ["limit"])),
        "back end": lambda row: row.backends.get("onepass", ""),
    }
    columns = {title: column for title, column in columns.items() if any(map(column, rows))}
    return markdown([[column(row) for column in columns.values()] for row in rows], list(columns))


def cell(row, mode, name):
    return "failed" if name in row.faults else microseconds(row.time(mode, name))


def speed_up_table(rows, mode, grouped=True):
    """Geometric means of how many times as fast onepass is as each library, where both ran."""
    groups = (by_operator(rows) if grouped else {}) | {"all": rows}
    rivals = {name: [name] for name in libraries_in(rows, mode) if name != "onepass"}
    if len(rivals.keys() & PEERS) > 1:
        rivals["fastest peer"] = PEERS
    body = [
        [name, len(group), *(figure(mean_speed_up(group, mode, over), "x") for over in rivals.values())]
        for name, group in groups.items()
    ]
    return markdown(body, ["onepass's speed-up over", "cases", *rivals])


def excess_table(rows, mode):
    """The µs that onepass takes beyond NumPy."""
    body = [
        [name, *(figure(summary(each, (row.excess(mode) for row in group))) for each in (median, max))]
        for name, group in (by_operator(rows) | {"all": rows}).items()
    ]
    return markdown(body, ["µs over NumPy", "median", "worst"])


def worst_first(rows, mode):
    return sorted(rows, key=lambda row: row.speed_up(mode) or 0)


def losses(rows, mode):
    """The cases in which a peer is faster, worst first."""
    return [row for row in worst_first(rows, mode) if (row.speed_up(mode) or 1) < 1]


def main_mode(rows):
    return next(iter(rows[0].seconds))


def summary_table(lists):
    def line(rows, mode):
        ratios = present(row.speed_up(mode) for row in rows)
        means = mean_speed_up(rows, mode, ["numpy"]), mean_speed_up(rows, mode), summary(min, ratios)
        return len(rows), *(figure(each, "x") for each in means), sum(ratio < CLEAR_LOSS for ratio in ratios)

    headers = ["list", "cases", "over NumPy", "over the fastest peer of each case", "the worst case", "losses"]
    return markdown([[title, *line(rows, main_mode(rows))] for title, rows in lists.items()], headers)


def loss_table(lists, most):
    body = [
        [f"{name}: `{row.case}`", row.fastest(mode, *PEERS), figure(row.speed_up(mode), "x")]
        for name, rows in lists.items()
        for mode in [main_mode(rows)]
        for row in losses(rows, mode)[:most]
        if row.speed_up(mode) < CLEAR_LOSS
    ]
    return markdown(body, ["case", "fastest peer", "onepass's speed over it"])


def program_table(rows, columns=PROGRAM_COLUMNS):
    def times(row, names):
        if not (name := row.fastest("hot", *names)):
            return ""
        warm, first, five = (
            figure((time := row.time(mode, name)) and time * 1e3) for mode in ("hot", "first", "first-five")
        )
        return f"{warm} ({first}; {five})"

    body = [[row.operator, *(times(row, names) for names in columns.values())] for row in rows]
    return markdown(body, ["ms, warm (first call; first five)", *columns])


def whole_program_table(rows):
    """Speed-ups over the plain program, and peak memory over its."""
    modes = {"empty-cache": "first run, empty cache", "filled-cache": "first run, filled cache", "hot": "warm"}

    def ratios(row, name):
        peak = row.peak_bytes.get(name)
        return [*(row.speed_up(mode, ["numpy"], name) for mode in modes), peak and peak / row.peak_bytes["numpy"]]

    body = []
    for name in [each for each in libraries_in(rows, "hot") if each != "numpy"] or ["onepass"]:
        label, found = "" if name == "onepass" else f" ({name})", [ratios(row, name) for row in rows]
        for row, each in zip(rows, found, strict=True):
            bits = "failed" if name in row.faults else "same"
            body.append(
                [row.case + label, figure(row.time("filled-cache", "numpy")), *(figure(x, "x") for x in each), bits]
            )
        means = (figure(summary(geometric_mean, column), "x") for column in zip(*found, strict=True))
        body.append(["geometric mean" + label, "", *means, ""])
    return markdown(body, ["speed-up", "plain, s", *modes.values(), "peak memory over plain", "bits"])


def target_table(targets):
    body = [
        [
            each.text,
            f"{each.comparison} {each.bound:g}{each.unit}",
            figure(each.measured, each.unit),
            each.verdict,
        ]
        for each in targets
    ]
    return markdown(body, ["target", "goal", "measured", ""])
