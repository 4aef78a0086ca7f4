"""Everyday Python and NumPy that neither breaks a kernel nor prevents a replay."""

import abc
import dataclasses
import enum
import sys
import types
import typing

import numpy as np
import pytest
from judging import LAYOUTS, assert_same
from test_fusion import agree, operands

import onepass as op
from onepass.policy import limits

pytestmark = pytest.mark.filterwarnings("default")


class Pair(typing.NamedTuple):
    first: np.ndarray
    second: object = 1.5

    def product(self):
        return self.first * self.second


@dataclasses.dataclass
class State:
    u: np.ndarray
    rate: float = 0.5
    history: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.scaled = self.u * self.rate


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    u: np.ndarray
    rate: float = 0.25


class Scheme(enum.Enum):
    EULER, HEUN = 1, 2


class Layer(abc.ABC):
    gain = 2

    def __init__(self, bias):
        super().__init__()
        self.bias = bias

    @abc.abstractmethod
    def __call__(self, x):
        return x * self.gain + self.bias


class Clipped(Layer):
    def __call__(self, x):
        return np.minimum(super().__call__(x), super(Clipped, self).__call__(x / 2) + 3)  # noqa: UP008


LAYER, PAIR, SCHEME = Clipped(0.5), Pair(2.5), Scheme.HEUN


def importing(x, y, i):
    import numpy.linalg
    from numpy import sqrt

    return sqrt(x) + numpy.abs(y)


IDIOMS = {
    "super": lambda x, y, i: LAYER(x + y) + 1,
    "an object of its own": lambda x, y, i: Clipped(y * 2)(x) + 1,
    "named tuples": lambda x, y, i: Pair(Pair(x + y).product(), second=PAIR[0] * [*PAIR][1]),
    "a changed named tuple": lambda x, y, i: Pair(x)._replace(second=y + 1).product(),
    "dataclasses": lambda x, y, i: State(Frozen(x + y).u + 1, Frozen(x).rate).scaled,
    "a changed dataclass": lambda x, y, i: dataclasses.replace(Frozen(x), u=y + 1).u * 2,
    "enums": lambda x, y, i: x * 2 if SCHEME == Scheme.HEUN != Scheme.EULER else y,
    "imports": importing,
    "dicts": lambda x, y, i: dict(w1=x + y).pop(f"w{x.ndim - 1:d}") * 2,  # noqa: C408
    "generators": lambda x, y, i: np.add(*(each * 2 for each in (x, y))) * next(each for each in x.shape),
    "cast": lambda x, y, i: typing.cast("int", x + y)[np.s_[1:]] * 2,
    "round": lambda x, y, i: np.round(x * y, 2) + x.round() + np.around((y * 99).T, -1).T,
    "scalar types": lambda x, y, i: np.float64(x + y) * np.int16(y),
    "a list of arrays": lambda x, y, i: np.array([x + y, x * 2]) * 3,
    "meshgrid": lambda x, y, i: (np.meshgrid(x[0], y[:, 0] * 2), np.meshgrid(x[0], i, y[0, :3], indexing="ij")[1]),
    "nan_to_num": lambda x, y, i: np.nan_to_num(x * y) + 1,
    "cross": lambda x, y, i: np.cross(x[:, :3] * 2, y[:, :3]),
    "orders": lambda x, y, i: np.asarray(x + y, order="c") * np.array(x * 2, copy=np._CopyMode.IF_NEEDED),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_it_fuses_and_is_replayed(name):
    agree(function := IDIOMS[name])
    with op.using(backend="jit"):
        text = (fused := op.fuse(function)).explain(*operands())
        assert " 0 breaks" in text and "It can be replayed" in text
        for scale in (1, 2, 3):
            x, y, i = operands()
            assert_same(fused(x * scale, y, i), function(x * scale, y, i), computed=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function", [lambda a: a.round(1), lambda a: a.round(), np.float64, lambda a: np.array([a, a])]
)
def test_new_arrays_have_numpys_layouts(function, layout):
    a = LAYOUTS[layout](operands()[0])
    with op.using(backend="jit"):
        assert_same(op.fuse(lambda a: function(a))(a), function(a), computed=True)


@pytest.mark.parametrize("cls", [State, Frozen, Pair])
def test_each_replay_gives_a_new_record(cls):
    fused, x = op.fuse(lambda x, rate: cls(x + 1, rate)), operands()[0]
    with op.using(backend="jit"):
        assert "It can be replayed" in fused.explain(x, 0.5)
        records = [fused(x, rate) for rate in (0.5, 1.5, 2.5, 3.5)]
    for record, rate in zip(records, (0.5, 1.5, 2.5, 3.5), strict=True):
        assert type(record) is cls and repr(record) == repr(cls(x + 1, rate))
    assert cls is not State or records[-1].history is not records[-2].history


CHANGES = {
    "an object of its own": [
        (Layer, "gain", 3),
        (Clipped, "gain", 5),
        (Layer, "__call__", lambda self, x: x),
        (Clipped, "__init__", lambda self, bias: setattr(self, "bias", 7)),
        (Clipped, "bias", property(lambda self: 9, lambda self, value: None)),
        (Clipped, "__setattr__", lambda self, name, value: object.__setattr__(self, name, 4)),
    ],
    "named tuples": [(Pair, "product", lambda self: self.first), (Pair.__new__, "__defaults__", (7,))],
    "enums": [(Scheme, "__eq__", lambda self, other: False)],
    "imports": [(np, "sqrt", np.cbrt)],
}


@pytest.mark.parametrize(("name", "change"), [(name, each) for name in CHANGES for each in CHANGES[name]])
def test_a_changed_class_is_noticed(name, change, monkeypatch):
    fused = op.fuse(function := IDIOMS[name])
    with op.using(backend="jit"):
        for _ in range(3):
            fused(*operands())
        monkeypatch.setattr(*change, raising=False)
        assert_same(fused(*operands()), function(*operands()), computed=True)


def test_a_replaced_module_is_noticed(monkeypatch):
    @op.fuse
    def scaled(x):
        from constants_of_a_test import RATE

        return x * RATE + 1

    x = operands()[0]
    with op.using(backend="jit"):
        for rate in (2, 2, 2, 3):
            monkeypatch.setitem(sys.modules, "constants_of_a_test", module := types.ModuleType("constants_of_a_test"))
            module.RATE = rate
            assert_same(scaled(x), x * rate + 1)


def test_an_instance_is_filled_before_it_is_handed_out():
    seen = []
    agree(lambda x, y, i: seen.append(State(x + y)) or repr(Frozen(x * y)))
    assert_same(seen[1].scaled, seen[0].scaled)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, i: (x * y).sum(),
        lambda x, y, i: float((x * y).max()),
        lambda x, y, i: np.mean((x - y) ** 2),
        lambda x, y, i: np.sum(x - y, dtype="f8"),
    ],
)
def test_a_temporary_that_is_reduced_is_not_written(function):
    agree(function)
    assert "float32[" + str(len(operands()[0])) not in op.fuse(function).explain(*operands())


def reduced_and_kept(x, y, i):
    named, method, listed, viewed = x * y, (x + y).sum, [x - y], (x / y)[1:]
    totals = [named.sum(), method(), method(), np.sum(listed[0]), listed[0].max(), np.min(viewed.base)]
    return totals, np.mean(other := x * 3), float((last := y * 3).sum()), named, listed, viewed, other, last


@pytest.mark.parametrize("place", range(6))
def test_an_array_with_another_use_is_written_though_it_is_reduced(place):
    agree(reduced_and_kept)
    agree(
        [
            lambda x, y, i: ((t := x * y).sum(), t),
            lambda x, y, i: (np.sum(t := x * y), t),
            lambda x, y, i: (np.sum(t := x * y, dtype="f8"), t),
            lambda x, y, i: ((total := (x * y).sum)(), total()),
            lambda x, y, i: (float((total := (x * y).sum)()), total()),
            lambda x, y, i: (np.max((row := (x * y)[0]).base), row),
        ][place]
    )


def relaxed(u):
    for _ in range(8):
        u[1:-1] = (u[2:] + u[:-2]) * 0.5


def test_a_long_helper_is_fused_by_itself_after_its_caller_has_left_the_trace(monkeypatch):
    def solve(u):
        for _ in range(40):
            relaxed(u)
            for place in range(0, len(u), 50):
                u[place] += 1

    monkeypatch.setattr(limits, "LEAST_FOR_FRAGMENTS", 1 << 30)
    fused, got, expected = op.fuse(solve), np.arange(9000.0), np.arange(9000.0)
    fused(got)
    solve(expected)
    assert_same(got, expected)
    (helper,) = [unit._helpers[relaxed] for unit in fused._owner.units if relaxed in unit._helpers]
    assert any(strategy.state.value == "replayed" for strategy in helper._strategies.values())


def test_lengths_that_keep_changing_and_matter_are_not_planned():
    fused, x = op.fuse(lambda x: x[::-1] * 2 + 1), np.ones(1 << 19)
    with op.profile() as profile:
        for length in (*range(300_000, 300_004), 300_003):
            assert_same(fused(x[:length]), x[:length] * 3)
    assert [event.backend for event in profile.events] == ["jit", "jit", "numpy", "numpy", "jit"]


def test_a_loop_that_makes_ever_new_lengths_is_given_up():
    def shrink(x):
        for step in range(100):
            x = np.sqrt(x[x > step % 2] * 1.5)[1:]
        return x

    fused, x, before = op.fuse(shrink), np.arange(400_000.0), op.cache_info().misses
    for _ in range(3):
        assert_same(fused(x), shrink(x))
    assert 0 < op.cache_info().misses - before < 30
