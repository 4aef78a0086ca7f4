"""The saved results as Markdown."""

from benchmarks import tables
from benchmarks.experiments import EXPERIMENTS
from benchmarks.lists import TITLES
from benchmarks.targets import list_targets

# A list longer than this is summarised by operator, with only its worst losses in full.
MOST_CASES_SHOWN = 32
MOST_LOSSES_SHOWN = 3


def list_sections(name, rows, most_losses=10, every_case=False):
    title = TITLES.get(name.removesuffix("-avx2"))
    if name == "P":
        yield f"## P: {title}\n"
        yield tables.whole_program_table(rows)
    for mode in () if name == "P" else dict.fromkeys(mode for row in rows for mode in row.seconds):
        yield f"## {name}{f': {title}' if title else ''} ({mode})\n"
        short = len(rows) <= MOST_CASES_SHOWN
        if short or every_case:
            yield tables.case_table(rows, mode)
        if mode.startswith("first"):
            continue
        if name in ("B-new", "B-handed"):
            yield tables.excess_table(rows, mode)
            continue
        yield tables.speed_up_table(rows, mode, grouped=not short and name != "G-all")
        if not short and (losses := tables.losses(rows, mode)):
            yield f"A peer is faster in {len(losses)} of {len(rows):,} cases. The worst first:\n"
            yield tables.case_table(losses[:most_losses], mode)
    for row in rows:
        for library, fault in row.faults.items():
            yield f"{library} failed on `{row.case}`: {fault}\n"


def versions(runs):
    found = {name: version for run in runs for name, version in run.versions.items()}
    yield "; ".join(f"{key}: {value}" for key, value in runs[0].machine.items()) + ".\n"
    yield "; ".join(f"{name}: {version or 'missing'}" for name, version in found.items()) + ".\n"


def setting(runs):
    yield from versions(runs)
    yield tables.BLANK_NOTE + "\n"
    if any(run.versions.get("limit") for run in runs):
        yield tables.LIMIT_NOTE + "\n"


def report(runs):
    targets = [*list_targets(runs), *(target for run in runs.values() for target in run.targets)]
    yield "## Targets\n\nRatios over several cases are geometric means, hot unless marked.\n"
    yield tables.target_table(targets)
    if absent := [name for name in EXPERIMENTS if name not in runs]:
        yield f"These experiments have not been run, so their targets are not listed: {', '.join(absent)}.\n"
    yield "## Hardware and versions\n"
    yield from setting(list(runs.values()))
    for name, run in runs.items():
        yield from list_sections(name, run.rows)
        if name == "sweep":
            yield "Cases that looked slower than NumPy were timed again, and the second figure stands.\n"
        if run.text:
            yield f"## {EXPERIMENTS[name]}\n\n{run.text}"


def brief(runs):
    """What the manual holds: each list in a line, NPBench, and the worst losses."""
    lists = {name: runs[name].rows for name in TITLES if name in runs}
    yield "## Summary\n\nHow many times as fast onepass is, by geometric mean.\n"
    programs = lists.pop("P", None)
    yield tables.summary_table({f"{name}: {TITLES[name]}": rows for name, rows in lists.items()})
    if programs:
        yield "## Whole programs\n"
        yield tables.whole_program_table(programs)
    if "G" in lists:
        yield "## NPBench's array programs\n\nOnly `op.fuse` is added to each. The ports are their authors'.\n"
        yield tables.program_table(lists["G"])
    for name, columns in tables.LOOP_COLUMNS.items():
        if name in lists:
            yield f"## {name}: {TITLES[name]}\n"
            yield tables.program_table(lists[name], columns)
    yield f"## Losses\n\nWhere a peer is faster by a tenth or more: the worst {MOST_LOSSES_SHOWN} of each list.\n"
    yield tables.loss_table({name: rows for name, rows in lists.items() if name != "G"}, MOST_LOSSES_SHOWN)
    yield "## Hardware and versions\n"
    yield from versions(list(runs.values()))
