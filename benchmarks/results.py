"""What is measured, and the JSON files that keep it."""

import json
import operator
from dataclasses import asdict, dataclass, field

from benchmarks import machine
from benchmarks.libraries import PEERS, ROOT

DIRECTORY = ROOT / "build" / "benchmarks"
COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le}


@dataclass(frozen=True)
class Row:
    """One case, with its times by mode and then by library."""

    case: str
    bytes_moved: int
    seconds: dict
    backends: dict
    faults: dict
    digest: int | None = None
    """That of NumPy's result."""
    peak_bytes: dict = field(default_factory=dict)
    """For list P: the most resident memory in a first run, by library."""

    @property
    def operator(self):
        return self.case.split()[0]

    def time(self, mode, *names):
        """Return the least time among these libraries, or None if none of them ran."""
        name = self.fastest(mode, *names)
        return name and self.seconds[mode][name]

    def fastest(self, mode, *names):
        times = self.seconds.get(mode, {})
        return min((name for name in names if name in times), key=times.get, default=None)

    def speed_up(self, mode, over=PEERS, of="onepass"):
        theirs, ours = self.time(mode, *over), self.time(mode, of)
        return theirs and ours and theirs / ours

    def excess(self, mode):
        """Return the µs that onepass takes beyond NumPy."""
        theirs, ours = self.time(mode, "numpy"), self.time(mode, "onepass")
        return theirs and ours and (ours - theirs) * 1e6


@dataclass(frozen=True)
class Target:
    text: str
    measured: float | None
    comparison: str
    bound: float
    unit: str = "x"

    @property
    def verdict(self):
        if self.measured is None:
            return "not measured"
        return "met" if COMPARISONS[self.comparison](self.measured, self.bound) else "**missed**"


@dataclass(frozen=True)
class Run:
    """One file: the rows of a list, or the targets and Markdown of an experiment."""

    machine: dict
    versions: dict
    rows: tuple = ()
    targets: tuple = ()
    text: str = ""


def save(path, versions, **contents):
    run = Run(machine.describe(), dict(versions), **contents)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(run), indent=1))
    return run


def load(path):
    fields = json.loads(path.read_text())
    fields["rows"] = [Row(**row) for row in fields["rows"]]
    fields["targets"] = [Target(**target) for target in fields["targets"]]
    return Run(**fields)
