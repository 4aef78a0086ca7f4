"""Random calls, judged against NumPy.

Hypothesis draws a `Family`: the dtypes and layouts, which decide the kernel. Compiling costs far more than a call, so
each family then yields several cases that differ in sizes, data, overlap and threads. All of a case's operands lie in
one arena, which lets `out` overlap any of them and shows a stray write anywhere.
"""

import functools
import math
import random
import warnings
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from judging import FLOATS, INTEGERS, ITEMS, NUMBERS, assert_same, noise

import onepass as op
from onepass.backends.jit.planning import tiles

RANK = 4
DTYPES = [*NUMBERS, *FLOATS, "f4", "u1", "u1", "u1", *ITEMS, "q", "g", "i2,f4", "M8[D]"]

# The range of each axis, chosen to reach one kind of schedule.
SIZES = {
    "vector": [(1, 300)],
    "rows": [(1, 9), (17, 200)],
    "short rows": [(128, 400), (2, 17)],
    "square": [(16, 140), (16, 140)],
    "image": [(9, 40), (16, 40), (2, 4)],
    "planes": [(2, 4), (12, 70), (12, 70)],
    "tiny": [(1, 4)] * 4,
    "empty": [(0, 2)] * 3,
    "scalar": [],
    "medium": [(3000, 9000)],
    "long": [(20_000, 90_000)],
    "tall": [(8000, 20_000), (2, 5)],
    "large": [(2, 3), (70, 150), (70, 200)],
}
_POOL = 1 << 19


class Tagged(np.ndarray):
    """A subclass that does nothing of its own."""


FORMS = {
    "array": lambda array: array,
    "memmap": lambda array: array.view(np.memmap),
    "subclass": lambda array: array.view(Tagged),
    "masked": lambda array: np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) % 3 == 0),
    "list": lambda array: array.tolist() if array.size < 400 and array.dtype.char in "?bBhHiIlLqQefdFD" else array,
    "python scalar": lambda array: array.item(0) if array.size and array.dtype.char in "?bBhHiIlLqQefdFD" else array,
    "numpy scalar": lambda array: array.flat[0] if array.size else array,
}


@dataclass(frozen=True)
class Layout:
    """How one operand lies in memory. The tuples go by axis, from the last one backwards."""

    dtype: str
    swapped: bool
    unaligned: bool
    order: tuple[int, ...]
    steps: tuple[int | str, ...]
    repeats: tuple[bool, ...]
    """Axes of length 1, where the operator broadcasts."""
    form: str


@dataclass(frozen=True)
class Family:
    sizes: str
    layouts: tuple[Layout, ...]
    out: Layout | None
    has_tiny_caches: bool
    """Then small arrays are streamed and prefetched as large ones are."""
    seed: int


def _usually(usual, others, odds):
    return st.sampled_from([usual] * (odds * len(others)) + list(others))


def _by_axis(each):
    return st.tuples(*[each] * RANK)


@st.composite
def families(draw, dtypes):
    common, order = draw(st.sampled_from(dtypes)), draw(_ORDERS)
    numbers = [each for each in dtypes if each in NUMBERS and common in NUMBERS] or [common] * 8

    def layout():
        is_plain = draw(st.booleans())
        return Layout(
            dtype=common if draw(_MOSTLY) else draw(st.sampled_from([*numbers * 4, *dtypes])),
            swapped=not is_plain and not draw(_MOSTLY),
            unaligned=not draw(_MOSTLY),
            order=order if draw(_MOSTLY) else draw(_ORDERS),
            steps=(1,) * RANK if is_plain else draw(_STEPS),
            repeats=(False,) * RANK if draw(_MOSTLY) else draw(_REPEATS),
            form=draw(_FORMS),
        )

    sizes = draw(st.sampled_from([*SIZES, *list(SIZES)[:6] * 2]))
    layouts = (layout(), layout(), layout()) if draw(_MOSTLY) else (layout(),) * 3
    return Family(sizes, layouts, layout() if draw(st.booleans()) else None, draw(st.booleans()), draw(_SEEDS))


_MOSTLY = _usually(True, [False], 3)
_ORDERS = st.just(tuple(range(RANK))) | st.just(tuple(range(RANK))[::-1]) | st.permutations(range(RANK)).map(tuple)
_STEPS = _by_axis(_usually(1, [-1, -1, 2, 3, -2, 4, 7, 0, "padded", "padded", "overlapping"], 1))
_REPEATS = _by_axis(st.booleans())
_FORMS = _usually("array", [*FORMS, "python scalar"], 6)
_SEEDS = st.integers(0, 2**32)


@functools.cache
def _values(dtype, is_tame):
    """Random bits, or small numbers that every dtype can hold, zeros among them."""
    if is_tame and dtype.kind in "biufc":
        return (np.random.default_rng(0).integers(-20, 200, _POOL).clip(0) / 2).astype(dtype)
    values = noise(_POOL, dtype.newbyteorder("="))
    if dtype.kind in "fc":
        values[::5] = np.random.default_rng(1).choice([0.0, -0.0, 1.0, np.inf, -np.inf, np.nan], len(values[::5]))
    if dtype.kind == "b":
        values.view("u1")[::3] *= 128
    return values.astype(dtype)


@dataclass(frozen=True)
class Window:
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    form: str

    def on(self, arena):
        return np.ndarray(self.shape, self.dtype, arena, self.offset, self.strides)


class Case:
    """Lays operands out. `fixed` makes the same choices for all the cases of a family, and `varied` does not."""

    def __init__(self, family, number):
        self.family, self.fixed, self.varied = family, random.Random(f"{family}"), random.Random(f"{family}{number}")
        self.shape = tuple(
            (self.fixed if 1 < low < high < 18 else self.varied).randint(low, high) for low, high in SIZES[family.sizes]
        )
        self.is_tame = self.varied.random() < 0.4
        self.inputs, self.size = [], 64

    def axis(self, rank, may_be_none=False):
        axis = self.fixed.randrange(rank or 1) - rank * self.varied.randrange(2)
        if may_be_none and self.fixed.random() < 0.15:
            return None
        return self.varied.choice([axis] * 60 + [np.int64(axis), np.int8(axis), np.array(axis), rank, 1.0, True])

    def broadcast(self, layout, shape):
        shape = [1 if repeats else extent for extent, repeats in zip(shape[::-1], layout.repeats, strict=False)]
        while shape and shape[-1] == 1 and self.fixed.random() < 0.7:
            shape.pop()
        return self.sometimes_wrong(tuple(shape[::-1]))

    def sometimes_wrong(self, shape):
        return (*shape[:-1], shape[-1] + 1) if shape and self.varied.random() < 0.01 else shape

    def input(self, layout, shape, dtype=None, values=None):
        window = self._window(layout, shape, dtype or layout.dtype, layout.steps, layout.form)
        if values is None:
            values, size = _values(window.dtype, self.is_tame), math.prod(shape)
            values = values[self.varied.randrange(999) :][:size] if size < _POOL - 999 else np.resize(values, size)
        self.inputs.append((window, values.reshape(shape)))
        return window

    def indices(self, layout, shape, extent, reach):
        dtype = self.fixed.choice([*INTEGERS, "i4", "i4", "i8", "i8", "i8", "i8", "?"])
        low = 0 if dtype[0] == "u" else -extent * reach
        high = max(min(extent * reach, 2 if dtype == "?" else np.iinfo(dtype).max), 1)
        values = np.random.default_rng(self.varied.getrandbits(32)).integers(max(low, -high), high, shape)
        if values.size and self.varied.random() < 0.05:
            values.flat[self.varied.randrange(values.size)] = self.varied.choice([extent, -extent - 1])
        return self.input(layout, shape, dtype, values % 2**15 if dtype[0] == "u" else values)

    def output(self, shape, dtype=None, may_overlap=True):
        """None, a window of its own, one that coincides with an input's, or one that straddles it."""
        if (layout := self.family.out) is None:
            return None
        steps = tuple(1 if step in (0, "overlapping") else step for step in layout.steps)
        form = layout.form if layout.form in ("memmap", "subclass") else "array"
        window = self._window(layout, self.sometimes_wrong(shape), dtype or layout.dtype, steps, form)
        if not may_overlap or self.varied.random() < 0.5:
            return window
        other, _ = self.varied.choice(self.inputs)
        low, high = _bounds(window.shape, window.strides, window.dtype.itemsize)
        shift = self.varied.choice([0, 0, 0, 1, -1, 3, -64, 1000]) * window.dtype.itemsize
        offset = max(other.offset + shift, -low)
        self.size = max(self.size, offset + high + 64)
        return Window(window.dtype, window.shape, window.strides, offset, form)

    def _window(self, layout, shape, dtype, steps, form):
        dtype = np.dtype(dtype).newbyteorder() if layout.swapped else np.dtype(dtype)
        strides, reach = [0] * len(shape), dtype.itemsize
        for back in (*range(RANK, len(shape)), *layout.order):
            if back < len(shape):
                step, extent = steps[back % RANK], shape[-1 - back]
                if isinstance(step, int) and abs(step) * reach * extent > 1 << 21:
                    step = 1
                stride = {"padded": reach, "overlapping": dtype.itemsize}.get(step) or reach * step
                strides[-1 - back] = stride
                reach = max(reach, abs(stride) * (extent + 3 * (step == "padded")))
        low, high = _bounds(shape, strides, dtype.itemsize)
        start = -(-self.size // 16) * 16 + self.varied.randrange(8) * dtype.itemsize + layout.unaligned
        self.size = start - low + high + 64
        return Window(dtype, tuple(shape), tuple(strides), start - low, form)

    def arena(self):
        arena = np.full(self.size, 0xA5, np.uint8)
        for window, values in self.inputs:
            window.on(arena)[...] = values
        return arena


def _bounds(shape, strides, itemsize):
    spans = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0) + itemsize


@dataclass(frozen=True)
class Call:
    name: str
    judge: object
    """NumPy's way to the same result."""
    arguments: tuple
    keywords: dict
    computes: bool = False


def bind(thing, arena, move=None):
    """An argument with its windows opened on `arena`, and moved elsewhere if need be."""
    if isinstance(thing, Window):
        return FORMS[thing.form](move(thing.on(arena)) if move else thing.on(arena))
    return [bind(each, arena, move) for each in thing] if type(thing) is list else thing


def _outcome(function, call, inputs, outputs):
    """The result or the exception, the `out` that was given, and the floating-point errors."""
    keywords = {name: bind(each, outputs if name == "out" else inputs) for name, each in call.keywords.items()}
    arguments, errors = bind(list(call.arguments), inputs), set()
    with np.errstate(all="call", call=lambda error, _: errors.add(error)):
        try:
            return function(*arguments, **keywords), keywords.get("out"), errors
        except Exception as error:
            return error, None, errors


def _listed(thing):
    return thing if type(thing) is list else [thing]


def _is_each(results, outputs):
    return list(map(id, _listed(results))) == list(map(id, _listed(outputs)))


def _compare(case, call, pristine, expected, expected_arena):
    arena = pristine.copy()
    got, out, errors = _outcome(getattr(op, call.name), call, arena, arena)
    wanted, wanted_out, wanted_errors = expected
    if isinstance(wanted, Exception) or isinstance(got, Exception):
        assert type(got) is type(wanted), f"{got!r} in place of {wanted!r}"
        assert np.array_equal(arena, pristine), "a call that failed has written"
        return
    assert_same(got, wanted, call.computes, zeros=call.name in ("maximum", "minimum"))
    if out is None:
        for mine, theirs in zip(_listed(got), _listed(wanted), strict=True):
            assert np.may_share_memory(mine, arena) == np.may_share_memory(theirs, pristine), "view or copy"
    else:
        assert _is_each(got, out) == _is_each(wanted, wanted_out)
        for window in _listed(call.keywords["out"]):  # It has been judged, and may hold other NaNs or padding.
            window.on(arena)[...] = window.on(expected_arena)
    assert np.array_equal(arena, expected_arena), "bytes outside the result have changed"
    # On the way to an `out` of another dtype, NumPy's own reports on these depend on its buffers and on NaNs' bits.
    is_erratic = call.name in ("where", "take", "maximum", "minimum") or _listed(got)[0].dtype.kind in "SU"
    assert errors == wanted_errors or (is_erratic and out is not None and not case.is_tame)


def run_case(make_call, family, number, backend):
    """Judge one case, cold and warm, and give the back end that ran it."""
    case = Case(family, number)
    call = make_call(case)
    pristine = case.arena()
    expected_arena = pristine.copy()
    expected = _outcome(call.judge, call, pristine, expected_arena)
    try:
        with op.using(backend=backend, threads=case.varied.choice([1, 2, 3, 16])):
            with op.profile() as profile:
                _compare(case, call, pristine, expected, expected_arena)
            _compare(case, call, pristine, expected, expected_arena)
    except AssertionError as error:
        error.add_note(f"{call}\n{profile.events}")
        raise
    return profile.events[0].backend


def run_cases(make_call, backend, count, dtypes=DTYPES, first_seed=0, run=run_case):
    """Judge `count` cases or more, and tally the back ends that ran them."""
    tally, each = Counter(), min(max(count // 2000, 2), 10)

    @seed(first_seed)
    @settings(max_examples=-(-count // each), deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(families(dtypes))
    def run_family(family):
        caches = (512, 1024, 2048) if family.has_tiny_caches else tiles.cache_sizes()
        with warnings.catch_warnings(action="ignore"), mock.patch.object(tiles, "cache_sizes", lambda: caches):
            tally.update(run(make_call, family, number, backend) for number in range(each))

    run_family()
    return tally
