"""Attributes of instances, wherever CPython keeps them."""

import copy
import dataclasses
import types

import numpy as np
import pytest
from natively import ByLoops


@dataclasses.dataclass
class Body:
    place: float
    speed: float = 0.5
    mass = 2.0
    partner = None

    def move(self):
        self.speed -= self.place / self.mass * 0.1
        self.place += self.speed * (1 if self.partner is None else 2)


class Slotted:
    __slots__ = ("__dict__", "place", "speed")
    mass, partner, move = Body.mass, None, Body.move

    def __init__(self, place):
        self.place, self.speed = place, 0.5


class Listed(list):
    mass, partner, move, __init__ = Body.mass, None, Body.move, Slotted.__init__


def reordered(place):
    made = Body(place)
    del made.place
    made.other, made.place = 7.0, place
    return made


def with_own_dict(place):
    made = Body(0.0)
    made.__dict__ = {"".join(["spe", "ed"]): 0.25, "mass": 3.0, "place": place}
    return made


def with_odd_key(place):
    vars(made := Body(place))[1] = 2
    return made


@pytest.fixture
def advance():
    """With globals of its own, so that it has no programs from another test."""

    def advance(bodies):
        for _ in range(9):
            for body in bodies:
                body.move()

    return types.FunctionType(advance.__code__, {})


@pytest.mark.parametrize("number", [float, np.float64])
@pytest.mark.parametrize(
    "makers", [[Body], [Slotted], [Listed], [Body, reordered, with_own_dict, with_odd_key], [with_own_dict, Body]]
)
def test_a_method_reads_and_sets_them(makers, number, advance):
    ours, theirs = ([make(number(step / 7)) for step in range(5) for make in makers] for _ in range(2))
    (native := ByLoops(advance))(ours)
    advance(theirs)
    assert [repr((each.place, each.speed)) for each in ours] == [repr((each.place, each.speed)) for each in theirs]
    assert Body.speed == 0.5 and native.runners[0].iterations >= 9 and not native.runners[0].early_exits


def test_a_float_that_something_else_refers_to_keeps_its_value():
    def double(points, row):
        for step, point in enumerate(points):
            point.x *= 2
            row[step] += point.x

    points = [types.SimpleNamespace(x=step + 0.5) for step in range(6)]
    twins, row = [copy.copy(each) for each in points[::2]], [each.x for each in points[:3]] + [0.25] * 3
    (native := ByLoops(double))(points, row)
    assert ([each.x for each in twins], row) == ([0.5, 2.5, 4.5], [1.5, 4.5, 7.5, 7.25, 9.25, 11.25])
    assert native.runners[0].iterations >= 6


@pytest.mark.parametrize("make", [Body, Slotted])
def test_a_missing_one_raises_where_python_does(make, advance):
    bodies = [make(step + 0.5) for step in range(5)]
    del bodies[3].place
    with pytest.raises(AttributeError, match="place"):
        (native := ByLoops(advance))(bodies)
    assert [each.speed for each in bodies[2:]] == [0.375, 0.5, 0.5] and native.runners[0].runs
