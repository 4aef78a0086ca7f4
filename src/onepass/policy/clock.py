"""The clock by which every decision is made. Tests replace `now`."""

import time

now = time.perf_counter

_building = 0.0


def running() -> float:
    """The time, without what has been spent on rewriting, planning and compiling."""
    return now() - _building


def leave_out(seconds: float) -> None:
    """Keep time that was spent on building out of `running`."""
    global _building
    _building += seconds
