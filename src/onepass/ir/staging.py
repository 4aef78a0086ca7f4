"""Turns a sequential program over whole arrays into the stages of a Problem."""

from collections.abc import Sequence

from onepass.ir.allocation import Lifetime, allocate
from onepass.ir.passes import Pass
from onepass.ir.problem import Form, Place, Problem, Region, View


def assemble(
    name: str,
    operands: Sequence[View],
    results: Sequence[View],
    temporaries: Sequence[View],
    phases: Sequence[Sequence[Pass]],
    returns: Sequence[int],
    form: Form = "batch",
) -> Problem:
    """Buffers are numbered through the operands, the results and the temporaries."""
    stages = [tuple([each for each in phase if type(each) is Region and 0 not in each.shape]) for phase in phases]
    base, lifetimes = len(operands) + len(results), dict[int, Lifetime]()
    for time, stage in enumerate(stages if temporaries else ()):
        for buffer in {access.buffer for each in stage for access in each.accesses if access.buffer >= base}:
            view = temporaries[buffer - base]
            known = lifetimes.get(buffer, Lifetime(view.size * view.dtype.itemsize, time, time))
            lifetimes[buffer] = known._replace(last=time)
    places = {buffer: Place(offset, lifetimes[buffer].size) for buffer, offset in allocate(lifetimes).items()}
    return Problem(name, tuple(operands), tuple(results), tuple(filter(None, stages)), tuple(returns), form, places)
