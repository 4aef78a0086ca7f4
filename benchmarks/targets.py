"""The project's speed targets, each beside what the saved lists measured. The experiments bring their own."""

from functools import partial
from statistics import median

from benchmarks.cases import Case
from benchmarks.libraries import COLUMNS, PEERS
from benchmarks.lists import TITLES
from benchmarks.machine import CORES
from benchmarks.results import Target
from benchmarks.sweep import is_loss
from benchmarks.tables import by_operator, libraries_in, mean_speed_up, summary

NUMPY, MXNET, COMPILERS = ["numpy"], ["mxnet"], ["torch.compile", "jax"]
LARGE_BYTES = 256 << 10


def worst(rows, mode, over=PEERS, of="onepass"):
    return summary(min, (row.speed_up(mode, over, of) for row in rows))


def peers_in(rows):
    return [name for name in libraries_in(rows, "hot") if name in PEERS]


def grid_targets(rows, cache_bytes):
    operators = by_operator(rows)
    for operator, bound in {"where": 15, "take": 3, "split": 3, "add": 1.8}.items():
        yield Target(
            f"A: `{operator}` over NumPy",
            mean_speed_up(operators.get(operator, []), "hot", NUMPY),
            "≥",
            bound,
        )
    for peer in (name for name in PEERS if COLUMNS[name].enters("A")):
        bound = {"numpy": 4, "torch": 2.5}.get(peer, 2)
        yield Target(f"A: over {peer}", mean_speed_up(rows, "hot", [peer]), "≥", bound)
    yield Target("A: over the fastest peer of each case", mean_speed_up(rows, "hot"), "≥", 1.6)
    yield Target("A: the worst case against its fastest peer", worst(rows, "hot"), "≥", 0.9)
    yield Target("A, paced: over the fastest peer of each case", mean_speed_up(rows, "paced"), "≥", 1.5)
    share = mean_speed_up([row for row in rows if row.bytes_moved > cache_bytes], "hot", ["limit"])
    yield Target("A, beyond the last-level cache: share of the memory limit", share and 100 * share, "≥", 85, "%")
    yield Target("A: `onepass.mx` over MXNet", mean_speed_up(rows, "hot", MXNET, "onepass.mx"), "≥", 12)
    yield Target("A: `onepass.mx` over MXNet, the worst case", worst(rows, "hot", MXNET, "onepass.mx"), ">", 1)
    for operator in ("where", "split", "add"):
        measured = mean_speed_up(operators.get(operator, []), "hot", MXNET, "onednn")
        yield Target(f"A: `{operator}` on the `onednn` back end over MXNet", measured, "≥", 2)


def moves_data(row):
    """NumPy does not copy what is already contiguous, and onepass follows it."""
    case = Case.parse(row.case)
    return case.name != "ascontiguousarray" or max(case.operands[0].shape) > 1


def small_call_targets(warm, new, handed):
    tiny_add = [row for row in warm if row.case == "add float32:10 float32:10"]
    yield Target("B: `add` of 10 float32 over NumPy", worst(tiny_add, "hot"), "≥", 1)
    yield Target("B: over NumPy", mean_speed_up(warm, "hot"), "≥", 1.5)
    yield Target("B: the worst case that moves data", worst(filter(moves_data, warm), "hot"), "≥", 1)
    for text, rows, mode in (
        ("a new shape on every call", new, "new-shape"),
        ("handed to NumPy", handed, "hot"),
    ):
        excess = summary(max, (row.excess(mode) for row in rows))
        yield Target(f"B, {text}: the most time over NumPy", excess, "≤", 1, " µs")


def layout_targets(rows):
    yield Target("C: over the fastest peer of each case", mean_speed_up(rows, "hot"), "≥", 2.5)
    yield Target("C: the worst case against its fastest peer", worst(rows, "hot"), "≥", 0.9)


def pipeline_targets(name, rows):
    yield Target(f"{name}: over NumPy", mean_speed_up(rows, "hot", NUMPY), "≥", 6)
    yield Target(f"{name}: over the faster of torch.compile and JAX", mean_speed_up(rows, "hot", COMPILERS), "≥", 2.5)
    yield Target(f"{name}: the worst case against either of them", worst(rows, "hot", COMPILERS), "≥", 1)
    yield Target(f"{name}: over numexpr", mean_speed_up(rows, "hot", ["numexpr"]), "≥", 2)
    yield Target(f"{name}: over the fastest peer of each case", mean_speed_up(rows, "hot"), "≥", 3)


def peer_targets(name, rows):
    yield Target(f"{name}: over the fastest peer of each case", mean_speed_up(rows, "hot"), "≥", 2)
    yield Target(f"{name}: the worst case against its fastest peer", worst(rows, "hot"), "≥", 0.9)


def math_targets(rows):
    share = mean_speed_up(rows, "hot", ["inner-loops"])
    yield Target("E-math: time over that of its inner loops, spread over the cores", share and CORES / share, "≤", 1.4)
    text, arguments = "E-math, `exact=False`", (rows, "hot", COMPILERS, "inexact")
    yield Target(f"{text}: over the faster of torch.compile and JAX", mean_speed_up(*arguments), "≥", 1.5)
    yield Target(f"{text}: the worst case against either of them", worst(*arguments), "≥", 0.9)


def mask_targets(rows):
    times = {row.operator: row.time("hot", "onepass") for row in rows}
    yield from peer_targets("F", [row for row in rows if row.operator != "laplacian_by_slices"])
    for spelling in ("roll", "pad"):
        time, plain = times.get(f"laplacian_by_{spelling}"), times.get("laplacian_by_slices")
        yield Target(f"F: a stencil's time with `{spelling}`, over slices", time and plain and time / plain, "≤", 1.25)


def first_call_target(name, rows, most=0.5):
    times = [(row.time("first", "onepass"), row.time("hot", "onepass")) for row in rows]
    delay = summary(median, (first and hot and first - hot for first, hot in times))
    return Target(f"{name}: the median first call, beyond its warm time", delay, "≤", most, " s")


def program_targets(rows):
    ports = [name for name in PEERS if name != "numpy"]
    yield Target("G: over the best port of each program", mean_speed_up(rows, "hot", ports), "≥", 1.4)
    yield Target("G: the worst program against its best port", worst(rows, "hot", ports), "≥", 0.7)
    yield first_call_target("G", rows)


def numpy_targets(name, mode, mean, least, rows):
    if mean:
        yield Target(f"{name}: over NumPy", mean_speed_up(rows, mode, NUMPY), "≥", mean)
    yield Target(f"{name}: the worst case against NumPy", worst(rows, mode, NUMPY), "≥", least)


def loop_targets(name, peer, rows):
    yield Target(f"{name}: over serial Numba", mean_speed_up(rows, "hot", [peer]), "≥", 1.5)
    yield Target(f"{name}: the worst case against serial Numba", worst(rows, "hot", [peer]), "≥", 0.5)
    yield first_call_target(name, rows, most=0.25)


def whole_program_targets(rows):
    yield Target("P: a first run with a filled cache", mean_speed_up(rows, "filled-cache", NUMPY), "≥", 2)
    yield Target("P: warm", mean_speed_up(rows, "hot", NUMPY), "≥", 4)
    yield Target("P: the worst first run with an empty cache", worst(rows, "empty-cache", NUMPY), "≥", 0.8)
    yield Target("P: the worst first run with a filled cache", worst(rows, "filled-cache", NUMPY), "≥", 0.93)
    as_script = [row.speed_up("filled-cache", ["script"]) for row in rows]
    yield Target("P: the worst first run as a script, over the decorator's time", summary(max, as_script), "≤", 1.25)


TARGETS = {
    "C": layout_targets,
    "D": partial(pipeline_targets, "D"),
    "D-more": partial(pipeline_targets, "D-more"),
    "E-reduce": partial(peer_targets, "E-reduce"),
    "E-math": math_targets,
    "F": mask_targets,
    "G": program_targets,
    "G-loops": partial(loop_targets, "G-loops", "numba"),
    "G-all": lambda rows: [*numpy_targets("G-all", "hot", 1.8, 0.9, rows), first_call_target("G-all", rows)],
    "H": partial(numpy_targets, "H", "new-length", 2.5, 1.2),
    "L": partial(numpy_targets, "L", "hot", 3, 0.9),
    "L-compiled": partial(numpy_targets, "L-compiled", "hot", None, 0.9),
    "N": partial(loop_targets, "N", "numba-serial"),
    "P": whole_program_targets,
}


def targets_of(name, rows):
    """Return the targets that one list decides by itself."""
    yield from TARGETS[name](rows) if name in TARGETS else ()
    for mode in rows[0].seconds.keys() - {"first", "first-five"} if rows else ():
        if ratio := mean_speed_up(rows, mode, ["baseline"]):
            yield Target(f"{name}, {mode}: over the baseline checkout", ratio, "≥", 0.97)


def sweep_targets(rows):
    large = [row for row in rows if row.bytes_moved > LARGE_BYTES]
    yield Target("Sweep: over NumPy, on cases above 256 KiB", mean_speed_up(large, "hot"), "≥", 3)
    slower = sum(map(is_loss, rows)) if rows else None
    yield Target(f"Sweep: cases of {len(rows):,} slower than NumPy by over 10% and 1 µs", slower, "≤", 0, "")


def avx2_target(name, rows):
    held = [peer for peer in peers_in(rows) if COLUMNS[peer].holds_to_avx2]
    least = summary(min, (mean_speed_up(rows, "hot", [peer]) for peer in held))
    return Target(f"{name}, all held to AVX2: over the nearest peer", least, ">", 1)


def list_targets(runs):
    def rows(name):
        return runs[name].rows if name in runs else []

    machine = next(iter(runs.values())).machine
    yield from grid_targets(rows("A"), machine["last-level cache, MiB"] << 20)
    yield from small_call_targets(rows("B"), rows("B-new"), rows("B-handed"))
    for name in TITLES:
        yield from targets_of(name, rows(name))
    yield from sweep_targets(rows("sweep"))
    for name in "AC":
        # On a CPU that has nothing wider, the main run is the AVX2 run.
        yield avx2_target(name, rows(f"{name}-avx2") or (rows(name) if machine["vectors"] == "AVX2" else []))
    ours = [name for name, column in COLUMNS.items() if column.role == "ours"]
    faults = sum(name in row.faults for run in runs.values() for row in run.rows for name in ours)
    yield Target("Results of onepass that failed or differ from NumPy's", faults, "≤", 0, "")
