"""The saved results as Markdown."""

from benchmarks import tables
from benchmarks.experiments import EXPERIMENTS
from benchmarks.lists import TITLES
from benchmarks.targets import list_targets

# A list longer than this is summarised by operator, with only its worst losses in full.
MOST_CASES_SHOWN = 32


def list_sections(name, rows, most_losses=10, every_case=False):
    title = TITLES.get(name.removesuffix("-avx2"))
    for mode in dict.fromkeys(mode for row in rows for mode in row.seconds):
        yield f"## {name}{f': {title}' if title else ''} ({mode})\n"
        short = len(rows) <= MOST_CASES_SHOWN
        if short or every_case:
            yield tables.case_table(rows, mode)
        if mode == "first":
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


def setting(runs):
    versions = {name: version for run in runs for name, version in run.versions.items()}
    yield "; ".join(f"{key}: {value}" for key, value in runs[0].machine.items()) + ".\n"
    yield "; ".join(f"{name}: {version or 'missing'}" for name, version in versions.items()) + ".\n"
    yield tables.BLANK_NOTE + "\n"
    if versions.get("limit"):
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
