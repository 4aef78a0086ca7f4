"""Our `dataclass` and `NamedTuple` behave as the standard ones do."""

import copy
import dataclasses
import pickle
import typing

import pytest

from onepass.support import profiling, records


@pytest.mark.parametrize("dataclass", [dataclasses.dataclass, records.dataclass])
@pytest.mark.parametrize("slots", [False, True])
def test_it_agrees_with_the_standard_one(dataclass, slots):
    @dataclass(frozen=True, slots=slots)
    class Base:
        first: int
        second: tuple = dataclasses.field(default_factory=tuple)

    @dataclass(frozen=True, kw_only=True, slots=slots)
    class Derived(Base):
        third: int = 3

    @dataclass(slots=slots)
    class Mutable:
        items: list = dataclasses.field(default_factory=list)
        count: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.count = len(self.items)

    assert dataclasses.astuple(Derived(1)) == (1, (), 3) and Derived(1).first == Base(1).first
    assert len({Base(1), Base(1, ()), Base(2), Derived(1)}) == 3
    assert dataclasses.replace(Derived(1), third=4) == Derived(1, third=4)
    assert repr(Base(1)).endswith("Base(first=1, second=())")
    assert Mutable([7]).count == 1 and Mutable().items is not Mutable().items and Mutable.__hash__ is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        Base(1).first = 2
    with pytest.raises(TypeError):
        Derived(1, (), 4)


def test_a_frozen_record_can_be_pickled():
    event = profiling.Event("add", "jit", "", 1.0, 8, 0.0, 1, (profiling.Part(*[None] * len(profiling.Part._fields)),))
    assert pickle.loads(pickle.dumps(event)) == event


@pytest.mark.parametrize("base", [typing.NamedTuple, records.NamedTuple])
def test_a_named_tuple_agrees_with_the_standard_one(base):
    class Pair(base):
        first: int
        second: str = "b"

        @property
        def doubled(self):
            return 2 * self.first

    pair = Pair(1)
    assert pair == (1, "b") == Pair(second="b", first=1) == Pair._make([1, "b"]) == copy.copy(pair)
    assert (pair.doubled, pair.second, Pair._fields, Pair.__match_args__) == (2, "b", *[("first", "second")] * 2)
    assert repr(pair._replace(second="c")) == "Pair(first=1, second='c')" and pair._asdict()["first"] == 1
    for wrong in (Pair, lambda: pair._replace(third=3), lambda: Pair._make([1, 2, 3]), lambda: setattr(pair, "x", 0)):
        with pytest.raises((TypeError, ValueError, AttributeError)):
            wrong()
    with pytest.raises(TypeError):

        class Misordered(base):
            first: int = 1
            second: int
