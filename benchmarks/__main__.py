"""Benchmarks of onepass against NumPy and its peers. `cases.py` explains the case strings."""

import argparse
import os
import re
from dataclasses import replace
from pathlib import Path

from benchmarks import experiments, loops, npbench, programs, report, results, sweep, tables
from benchmarks.cases import Case
from benchmarks.libraries import COLUMNS, ROOT
from benchmarks.lists import LISTS, TITLES
from benchmarks.runner import LoopRunner, ProgramRunner, Runner, WholeProgramRunner
from benchmarks.targets import sweep_targets, targets_of

MODES = ("hot", "paced", "out")
LIST_MODES = {"B": ["hot"], "B-handed": ["hot"], "B-new": ["new-shape"], "H": ["new-length"]}
HOT_BY_DEFAULT = ("E-reduce", "E-math", "F", "L", "L-compiled")
PROGRAM_MODES = ["hot", "first", "first-five"]
NPBENCH_COLUMNS = {"G": COLUMNS, "G-loops": ["onepass", "numba"], "G-all": ["onepass"]}
QUICK_STRIDES = {"A": 5, "B": 5, "B-new": 5, "L": 4, "L-compiled": 4}
QUICK_LARGEST = 256 << 20
QUICK_COLUMNS = ["onepass", "torch", "limit"]
RETIMING_EFFORT = 3
# In a short list each case weighs more, and a slow call would otherwise be timed only once.
LIST_EFFORTS = {"C": 2} | dict.fromkeys(("D", "D-more", "H", *HOT_BY_DEFAULT), 3)


def show(sections):
    print(*sections, sep="\n", flush=True)


def chosen_cases(options):
    if options.case:
        return {"cases": options.case}
    largest = options.largest or (QUICK_LARGEST if options.quick else float("inf"))
    chosen = {
        name: [
            text
            for text in LISTS[name][:: QUICK_STRIDES.get(name, 1) if options.quick else 1]
            if re.search(options.filter, text) and Case.parse(text).nbytes <= largest
        ]
        for name in options.lists
    }
    return {name: texts for name, texts in chosen.items() if texts}


def saved_rows(text):
    """Read the results in a folder, by case."""
    return {row.case: row for path in sorted(folder(text).glob("*.json")) for row in results.load(path).rows}


def with_borrowed(rows, saved):
    """Add the times that earlier runs measured for the peers and the yardsticks."""

    def borrowed(row, mode):
        times = saved[row.case].seconds.get(mode, {}) if row.case in saved else {}
        return {name: time for name, time in times.items() if COLUMNS[name].role != "ours"}

    return [
        replace(row, seconds={mode: borrowed(row, mode) | times for mode, times in row.seconds.items()}) for row in rows
    ]


def save_and_show(name, rows, runner, options, is_whole):
    """Only whole lists, on all libraries, may replace the results that the report is made from."""
    rows = with_borrowed(rows, options.borrow) if options.borrow else rows
    is_whole &= not (options.filter or options.libraries or options.borrow)
    directory = options.results if is_whole else options.results / "partial"
    run = results.save(directory / f"{name}.json", runner.versions, rows=rows)
    show(report.list_sections(name, rows, options.show, options.verbose))
    has_every_peer = options.borrow or not (options.libraries or getattr(options, "quick", False))
    if has_every_peer and (targets := [each for each in targets_of(name, rows) if each.measured is not None]):
        show([tables.target_table(targets)])
    return run


def bench(options):
    chosen = chosen_cases(options)
    if not chosen:
        raise SystemExit(f"no case in {' '.join(options.lists)} matches {options.filter!r}")
    is_whole = not (options.case or options.quick or options.largest) and {"hot", "paced"} <= set(
        options.modes or MODES
    )
    names = options.libraries or (QUICK_COLUMNS if options.quick else COLUMNS)
    with Runner(names, options.effort, options.avx2, options.baseline) as runner:
        for name, texts in chosen.items():
            is_hot = options.quick or options.avx2 or name in HOT_BY_DEFAULT
            modes = LIST_MODES.get(name) or options.modes or (["hot"] if is_hot else MODES)
            runner.effort = options.effort * (1 if options.quick else LIST_EFFORTS.get(name, 1))
            rows = runner.run(name, texts, modes)
            run = save_and_show(name + "-avx2" * options.avx2, rows, runner, options, is_whole)
    show(report.setting([run]))


def run_npbench(options):
    os.environ["NPBENCH"] = str(options.folder.resolve())
    lists = npbench.lists(options.folder, options.preset)
    chosen = {name: [text for text in lists[name] if re.search(options.filter, text)] for name in options.lists}
    if not any(chosen.values()):
        raise SystemExit(f"no program in {' '.join(options.lists)} matches {options.filter!r}")
    for name in filter(chosen.get, chosen):
        names = options.libraries or NPBENCH_COLUMNS[name]
        with ProgramRunner(names, options.effort, baseline=options.baseline, saved=options.borrow) as runner:
            rows = runner.run(name, chosen[name], PROGRAM_MODES)
        run = save_and_show(name, rows, runner, options, not options.preset)
    show(report.setting([run]))


def run_named(options, name, cases, runner, modes):
    if not (chosen := [case for case in cases if re.search(options.filter, case)]):
        raise SystemExit(f"no case in {name} matches {options.filter!r}")
    with runner(options.libraries or COLUMNS, options.effort, baseline=options.baseline) as running:
        rows = running.run(name, chosen, modes)
    show(report.setting([save_and_show(name, rows, running, options, is_whole=True)]))


def run_loops(options):
    run_named(options, "N", (loops.OWN + loops.PACKAGED).split(), LoopRunner, PROGRAM_MODES)


def run_programs(options):
    run_named(options, "P", programs.PROGRAMS, WholeProgramRunner, ["empty-cache", "filled-cache", "hot"])


def run_sweep(options):
    texts = sweep.draw_cases(options.seed, options.count, options.largest)
    texts = [text for text in texts if re.search(options.filter, text)]
    with Runner(["onepass"], options.effort) as runner:
        rows = runner.run("sweep", texts, ["hot"])
        # Among so many cases, some look slow by chance. Their second, longer timing stands, whatever it is.
        runner.effort *= RETIMING_EFFORT
        again = runner.run("sweep", [row.case for row in rows if sweep.is_loss(row)], ["hot"])
    rows = [row for row in rows if not sweep.is_loss(row)] + again
    whole = options.count >= sweep.COUNT and options.largest >= sweep.LARGEST and not options.filter
    directory = options.results if whole else options.results / "partial"
    results.save(directory / "sweep.json", runner.versions | {"sweep's seed": str(options.seed)}, rows=rows)
    worst = sorted(tables.worst_first(rows, "hot"), key=sweep.is_loss, reverse=True)[: options.show]
    show([tables.case_table(worst, "hot"), tables.speed_up_table(rows, "hot")])
    show([tables.target_table(sweep_targets(rows))])
    print(f"Seed {options.seed}. To rerun a case: python -m benchmarks bench --libraries onepass --case '...'")


def run_experiments(options):
    for name in options.names:
        targets, text = experiments.alone(experiments.run, name)
        results.save(options.results / f"{name}.json", {}, targets=targets, text=text)
        show([f"## {experiments.EXPERIMENTS[name]}\n", text, tables.target_table(targets)])


def run_report(options):
    from benchmarks import chart

    names = [*TITLES, "A-avx2", "C-avx2", "sweep", *experiments.EXPERIMENTS]
    runs = {name: results.load(path) for name in names if (path := options.results / f"{name}.json").exists()}
    if not runs:
        raise SystemExit(f"{options.results} holds no results: run `make bench` first")
    show(report.brief(runs) if options.brief else report.report(runs))
    if "A" in runs:
        chart.draw_operators(runs["A"], options.charts / "speedup.png")
    if "G" in runs:
        chart.draw_programs(runs["G"], options.charts / "npbench.png")


def size(text):
    """Read a number of bytes such as 4096, 64K, 16M or 1G."""
    return int(text.rstrip("KMG")) << {"K": 10, "M": 20, "G": 30}.get(text[-1], 0)


def checkout(text):
    if not (Path(text) / "src" / "onepass").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no folder src/onepass")
    return Path(text).resolve()


def folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def case(text):
    try:
        Case.parse(text)
    except (ValueError, TypeError, SyntaxError) as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from error
    return text


def parser():
    main = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = main.add_subparsers(required=True)

    def command(name, run, text):
        subparser = commands.add_parser(name, help=text, description=text)
        subparser.set_defaults(run=run)
        subparser.add_argument("--results", type=Path, default=results.DIRECTORY, help="where results are kept")
        if run in (bench, run_npbench, run_loops, run_programs, run_sweep):
            subparser.add_argument("-k", "--filter", default="", help="only cases that match this regular expression")
            subparser.add_argument("--effort", type=float, default=1, help="scales the number of rounds")
            subparser.add_argument("--show", type=int, default=30, help="print this many of the worst cases")
        if run in (bench, run_npbench, run_loops, run_programs):
            subparser.add_argument("--libraries", nargs="+", choices=COLUMNS, help="only these, and NumPy")
            subparser.add_argument("--borrow", type=saved_rows, help="reuse the peers' times saved in this folder")
            subparser.add_argument("--baseline", type=checkout, help="also time the onepass in this checkout")
            subparser.add_argument("-v", "--verbose", action="store_true", help="print every case")
        return subparser.add_argument

    option = command("bench", bench, "time the lists of cases on every library")
    option("--lists", nargs="+", choices=LISTS, default=list(LISTS))
    option("--case", action="append", type=case, help="time this case string in place of the lists")
    option("--modes", nargs="+", choices=MODES)
    option("--largest", type=size, help="skip cases whose operands are larger, such as 256M")
    option("--quick", action="store_true", help="a sample of each list, hot, against NumPy and torch")
    option("--avx2", action="store_true", help="hold onepass and its peers to AVX2")

    option = command("npbench", run_npbench, "time the programs of NPBench, and their authors' ports")
    option("folder", type=folder, help="a checkout of NPBench")
    option("--lists", nargs="+", choices=NPBENCH_COLUMNS, default=list(NPBENCH_COLUMNS))
    option("--preset", choices=npbench.PRESETS, help="in place of M for list G, and S for the others")

    command("loops", run_loops, "time loops over items: plain, fused and under Numba")
    command("programs", run_programs, "time whole programs in new processes, plain and fused")

    option = command("sweep", run_sweep, "time random cases against NumPy, and print the worst first")
    option("--seed", type=int, default=0)
    option("--count", type=int, default=sweep.COUNT)
    option("--largest", type=size, default=sweep.LARGEST, help="the most bytes in a case, such as 64M")

    option = command("experiment", run_experiments, "measure what is not a list of cases")
    option("names", nargs="+", choices=experiments.EXPERIMENTS)

    option = command("report", run_report, "print the saved results as Markdown, and draw the charts")
    option("--brief", action="store_true", help="only the summary that the manual holds")
    option("--charts", type=folder, default=ROOT / "docs", help="where the charts go")
    return main


if __name__ == "__main__":
    options = parser().parse_args()
    os.environ["ONEPASS_CACHE_DIR"] = ""  # First calls compile, unless a benchmark makes a cache of its own.
    options.run(options)
