"""Random numbers, from a generator's own stream of bits, which is left in the state that NumPy would leave it in."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass.codegen import engine
from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, F64, I64, POINTER, U8, Value, unsigned
from onepass.fusion.native import (
    allocation,
    array_functions,
    conversions,
    expressions,
    floats,
    functions,
    heap,
    indexing,
)
from onepass.fusion.native.body import Body, Unsupported
from onepass.fusion.native.items import (
    FLOAT,
    INT,
    NONE,
    Array,
    Display,
    Item,
    Object,
    Scalar,
    Tuple,
    is_none,
    new_tuple,
    python_number,
    register_of,
)
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

Generator, Legacy = np.random.Generator, np.random.RandomState
_BIT_GENERATORS = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
_DRAW_COST = 25
_pointer = ctypes.c_void_p


class _Bits(ctypes.Structure):
    """NumPy's `bitgen_t`."""

    _fields_ = tuple([(name, _pointer) for name in ("state", "next_uint64", "next_uint32", "next_double", "next_raw")])


class _Augmented(ctypes.Structure):
    """NumPy's `aug_bitgen_t`, in which a `RandomState` keeps the second of each pair of normal numbers."""

    _fields_ = (("bits", ctypes.POINTER(_Bits)), ("has_gauss", ctypes.c_int), ("gauss", ctypes.c_double))


@functools.cache
def _offset_of_bits(cls: Any) -> int:
    """Where a generator keeps its copy of the `bitgen_t`. In a `RandomState` the `aug_bitgen_t` follows."""
    sample = cls(bits := np.random.PCG64(0))
    expected = ctypes.string_at(bits.ctypes.bit_generator, ctypes.sizeof(_Bits))
    if (offset := ctypes.string_at(id(sample), cls.__basicsize__).find(expected)) < 0:
        raise Unsupported("this NumPy's generators have an unknown layout")
    if cls is Legacy and _pointer.from_address(id(sample) + offset + ctypes.sizeof(_Bits)).value != id(sample) + offset:
        raise Unsupported("this NumPy's generators have an unknown layout")
    return offset


# Each of these writes one draw. It takes a pointer to the `bitgen_t`, and then its parameters.


def _distribution(name: str, result: Any) -> Callable[..., Value]:
    """One of the functions that NumPy exports for those who extend it."""

    def draw(code: Body, bits: Value, *parameters: Value) -> Value:
        if not (function := getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)):
            raise Unsupported(f"this NumPy does not export random_{name}")
        return code.call(code.pointer_to(ctypes.cast(function, _pointer).value or 0), result, bits, *parameters)

    return draw


def _unit(code: Body, bits: Value) -> Value:
    return code.call(Memory(bits, _Bits).next_double, F64, Memory(bits, _Bits).state)


def _uniform(code: Body, bits: Value, low: Value, high: Value) -> Value:
    return low + (high - low) * _unit(code, bits)


def _gauss(code: Body, bits: Value) -> Value:
    """Marsaglia's polar method."""
    kept = Memory(bits.at(ctypes.sizeof(_Bits)), _Augmented)
    spare, result = kept.field("gauss").pointer, code.variable(kept.field("gauss").pointer.load(F64))
    for has_spare in code.either(kept.has_gauss != 0):
        kept.has_gauss = int(not has_spare)
        if has_spare:
            spare.store(result.value.like(0.0))
            continue
        with code.loop() as tries:
            first, second = (2.0 * _unit(code, bits) - 1.0 for _ in range(2))
            square = first * first + second * second
            tries.leave_if((square < 1.0) & (square != 0.0))
        factor = (-2.0 * code.call_math("log", square) / square).intrinsic("sqrt")
        spare.store(factor * first)
        result.value = factor * second
    return result.value


def _legacy_exponential(code: Body, bits: Value, scale: Value) -> Value:
    return scale * (code.call_math("log", 1.0 - _unit(code, bits)) * -1.0)


def _integers(is_masked: bool) -> Callable[..., Value]:
    def draw(code: Body, bits: Value, low: Value, high: Value) -> Value:
        span = high - low - 1
        zeros = code.call("llvm.ctlz.i64", I64, span | 1, code.constant(BIT, 0))
        mask = (code.constant(I64, -1).bits >> zeros).to(I64)
        return _distribution("bounded_uint64", I64)(code, bits, low, span, mask, code.constant(U8, is_masked))

    return draw


class _Draw(NamedTuple):
    cls: Any
    name: str
    write: Callable[..., Value]
    samples: tuple[Any, ...]
    """Parameters with which it is checked against NumPy."""


@functools.cache
def _agrees_with_numpy(draw: _Draw) -> bool:
    """Whether its numbers and its final state are those of the installed NumPy, which may have changed its method."""
    code = Body()
    result, bits = code.arguments
    parameters = [code.constant(I64 if type(each) is int else F64, each) for each in draw.samples]
    result.store(value := draw.write(code, bits, *parameters))
    code.ret(code.null)
    code.finish(code.reserve(POINTER), 1)
    compiled, found = engine.Code(code.module), np.zeros(65, FLOAT if value.type == F64 else INT)
    ours, theirs = draw.cls(np.random.PCG64(1)), draw.cls(np.random.PCG64(1))
    for place in range(len(found)):
        body = ctypes.PYFUNCTYPE(_pointer, _pointer, _pointer)(compiled.address("body"))
        body(found[place:].ctypes.data, id(ours) + _offset_of_bits(draw.cls))
    method, later = getattr(draw.cls, draw.name), (draw.cls.standard_normal, draw.cls.random)
    expected = [method(theirs, *draw.samples) for _ in found]
    return found.tolist() == expected and all(each(ours) == each(theirs) for each in later)


def _bits(t: Translator, generator: Object) -> Value:
    """The generator's `bitgen_t`, under its lock."""

    def locked() -> Value:
        source = heap.field_of(t, generator, "_bit_generator")
        if source.cls not in _BIT_GENERATORS:
            raise Unsupported("its generator's bits come from another library")
        t.made(t.call_support("lock", t.run.pointer, heap.field_of(t, source, "lock").pointer))
        return generator.pointer.at(_offset_of_bits(generator.cls))

    return t.source(("bits", generator.pointer.name), locked) if t.code.is_invariant(generator.pointer) else locked()


def _drawn(
    t: Translator,
    draw: _Draw,
    generator: Object,
    parameters: Sequence[Value],
    size: Item | None,
    row: Array | None = None,
) -> Item:
    """With a `row`, each draw is the index of one of its items."""
    if not _agrees_with_numpy(draw):
        raise Unsupported(f"this NumPy draws {draw.name} in an unknown way")
    code, bits = t.code, _bits(t, generator)
    kind = getattr(draw.cls, draw.name)(draw.cls(np.random.PCG64(1)), *draw.samples)
    dtype = FLOAT if isinstance(kind, float) else np.dtype("l") if draw.cls is Legacy else INT
    if size is None or is_none(size):
        t.prepare_effect()
        t.commit()
        t.charge(_DRAW_COST)
        value = draw.write(code, bits, *parameters)
        if row is not None:
            return indexing.row(t, row, value)
        return Scalar(FLOAT if value.type == F64 else INT, value, code.bit(type(kind) in (int, float)))
    dtype = dtype if row is None else expressions.operand(t, row).dtype
    shape = array_functions.shape_of(t, size)
    t.require(floats.every(each >= 0 for each in shape))
    made = allocation.new_array(t, dtype, shape)
    t.prepare_effect()
    t.commit()
    t.charge(allocation.size_of(t, made) + 2 * _DRAW_COST)
    with code.count(allocation.size_of(t, made)) as place:
        value = draw.write(code, bits, *parameters)
        number = (
            Scalar(dtype, value.to(register_of(dtype)), code.bit(False)) if row is None else indexing.row(t, row, value)
        )
        conversions.store(t, made.data.at(place * dtype.itemsize), number, dtype)
    return made


def _real(t: Translator, item: Item | None, default: float, is_scale: bool = False) -> Value:
    """One that is not finite, or a scale that has a sign, is left to NumPy, which may raise."""
    value = t.code.constant(F64, default) if item is None else functions.real(t, item)
    t.require((value.intrinsic("fabs") < 1e300) & (value.bits.to(I64) >= 0 if is_scale else t.code.bit(True)))
    return value


@functools.cache
def _agrees_on_rows(cls: Any) -> bool:
    """Whether `_shuffle` and `_weighted_choice` have the methods of the installed NumPy."""
    ours, theirs, order = cls(bits := np.random.PCG64(1)), cls(np.random.PCG64(1)), list(range(40))
    if not (interval := getattr(ctypes.CDLL(np.random._generator.__file__), "random_interval", None)):
        return False
    for last in range(39, 0, -1):
        other = interval(bits.ctypes.bit_generator, ctypes.c_uint64(last))
        order[last], order[other] = order[other], order[last]
    shares = np.arange(40) / 780
    choices = [np.sum(shares.cumsum() / shares.cumsum()[-1] <= ours.random()) for _ in order]
    return order == theirs.permutation(40).tolist() and choices == [theirs.choice(40, p=shares) for _ in order]


def _row_for(t: Translator, generator: Object, item: Item) -> tuple[Array, Value]:
    """An array of one axis, and the generator's bits."""
    row = expressions.operand(t, array_functions.array(t, item))
    if type(row) is not Array or row.ndim != 1 or not _agrees_on_rows(generator.cls):
        raise Unsupported("this draw has a native form only for an array of one axis")
    t.flush_checks()
    t.charge(row.shape[0] + 10 * _DRAW_COST)
    return row, _bits(t, generator)


@native((Generator, "shuffle"), (Legacy, "shuffle"))
def _shuffle(t: Translator, self: Object, x: Item) -> Item:
    (row, bits), code = _row_for(t, self, x), t.code
    t.require_writeable(row)
    t.prepare_effect()
    t.commit()
    with code.count(row.shape[0], 1) as done:
        last = row.shape[0] - done
        places = [
            row.data.at(each * row.strides[0]) for each in (last, _distribution("interval", I64)(code, bits, last))
        ]
        items = [each.load(unsigned(8 * row.dtype.itemsize)) for each in places]
        for place, item in zip(places, reversed(items), strict=True):
            place.store(item)
    return NONE


@native((Generator, "permutation"), (Legacy, "permutation"))
def _permutation(t: Translator, self: Object, x: Item) -> Item:
    if expressions.is_array(x):
        made = expressions.computed(t, expressions.copy(t, x))
    else:
        count = conversions.index(t, x, "what it permutes")
        t.require((count > 0) & t.code.bit(x.dtype == INT))  # The result's dtype may follow that of the count.
        made = allocation.new_array(t, np.dtype("l") if self.cls is Legacy else INT, [count])
        with t.code.count(count) as place:
            made.data.at(place * made.dtype.itemsize).store(place.to(register_of(made.dtype)))
    _shuffle(t, self, made)
    return made


def _weighted_choice(t: Translator, generator: Object, count: Value, p: Item) -> Scalar:
    """The number of running sums that a uniform draw reaches. Shares that are at all irregular are left to NumPy."""
    (shares, bits), code = (
        _row_for(t, generator, array_functions.array_of(t, p) if type(p) in (Display, Tuple) else p),
        t.code,
    )
    t.require((shares.shape[0] == count) & code.bit(shares.dtype == FLOAT))
    total, partial, index = (
        code.variable(code.constant(F64, 0.0)),
        code.variable(code.constant(F64, 0.0)),
        code.variable(0),
    )
    with code.count(count) as place:
        t.require((share := shares.data.at(place * shares.strides[0]).load(F64)) >= 0.0)
        total.value += share
    t.require(((total.value - 1.0).intrinsic("fabs") < 1e-9) & (count < 2**20))
    t.prepare_effect()
    t.commit()
    drawn = _unit(code, bits)
    with code.count(count) as place:
        partial.value += shares.data.at(place * shares.strides[0]).load(F64)
        index.value += (partial.value / total.value <= drawn).to(I64)
    return python_number(index.value)


def _register(cls: Any, normal: Callable[..., Value], exponential: Callable[..., Value]) -> None:
    unit, standard = _Draw(cls, "random", _unit, ()), _Draw(cls, "standard_normal", normal, ())
    uniform = _Draw(cls, "uniform", _uniform, (-0.3, 1.7))
    scaled = _Draw(cls, "normal", lambda code, bits, loc, scale: loc + scale * normal(code, bits), (0.3, 1.7))
    skewed = _Draw(cls, "lognormal", lambda code, *rest: code.call_math("exp", scaled.write(code, *rest)), (0.3, 1.7))
    waiting = _Draw(cls, "exponential", exponential, (1.7,))
    integers = _Draw(cls, "randint" if cls is Legacy else "integers", _integers(cls is Legacy), (-3, 1000))
    choices = _Draw(cls, "choice", lambda code, bits, count: integers.write(code, bits, count.like(0), count), (1000,))
    counts = _Draw(cls, "poisson", _distribution("poisson", I64), (12.5,))

    native((cls, "random"), (cls, "random_sample"))(lambda t, self, size=None: _drawn(t, unit, self, (), size))
    native((cls, "standard_normal"))(lambda t, self, size=None: _drawn(t, standard, self, (), size))
    native((cls, "rand"))(
        lambda t, self, *shape: _drawn(t, unit, self, (), new_tuple(t.code, shape) if shape else None)
    )
    native((cls, "randn"))(
        lambda t, self, *shape: _drawn(t, standard, self, (), new_tuple(t.code, shape) if shape else None)
    )

    @native((cls, "uniform"))
    def _(t: Translator, self: Object, low: Item = None, high: Item = None, size: Item = None) -> Item:
        bounds = _real(t, low, 0.0), _real(t, high, 1.0)
        t.require((bounds[1] - bounds[0]).bits.to(I64) >= 0)
        return _drawn(t, uniform, self, bounds, size)

    @native((cls, "poisson"))
    def _(t: Translator, self: Object, lam: Item = None, size: Item = None) -> Item:
        t.require((mean := _real(t, lam, 1.0, is_scale=True)) < 1e9)
        return _drawn(t, counts, self, (mean,), size)

    @native((cls, "choice"))
    def _(t: Translator, self: Object, a: Item, size: Item = NONE, replace: Item = None, p: Item = NONE) -> Item:
        if replace is not None:
            t.require(functions.truth(t, replace))
        a = expressions.computed(t, a) if expressions.is_array(a) else a
        row = a if type(a) is Array else array_functions.array_of(t, a) if type(a) in (Display, Tuple) else None
        if row is not None and row.ndim != 1:
            raise Unsupported("it chooses among rows")
        count = conversions.index(t, a, "what it chooses from") if row is None else row.shape[0]
        t.require((count > 0) & (count < 2**31))
        if is_none(p):
            return _drawn(t, choices, self, (count,), size, row)
        if not is_none(size):
            raise Unsupported("a choice with shares has a native form only for one item")
        index = _weighted_choice(t, self, count, p)
        return index if row is None else indexing.row(t, row, index.value)

    @native((cls, "normal"))
    def _(t: Translator, self: Object, loc: Item = None, scale: Item = None, size: Item = None) -> Item:
        return _drawn(t, scaled, self, (_real(t, loc, 0.0), _real(t, scale, 1.0, is_scale=True)), size)

    @native((cls, "lognormal"))
    def _(t: Translator, self: Object, mean: Item = None, sigma: Item = None, size: Item = None) -> Item:
        return _drawn(t, skewed, self, (_real(t, mean, 0.0), _real(t, sigma, 1.0, is_scale=True)), size)

    @native((cls, "exponential"))
    def _(t: Translator, self: Object, scale: Item = None, size: Item = None) -> Item:
        return _drawn(t, waiting, self, (_real(t, scale, 1.0, is_scale=True),), size)

    @native((cls, integers.name))
    def _(t: Translator, self: Object, low: Item, high: Item = None, size: Item = None) -> Item:
        given = [
            conversions.index(t, each, "a bound") for each in (low, high) if each is not None and not is_none(each)
        ]
        start, stop = (t.code.integer(0), *given)[-2:]
        limit = min(2**62, np.iinfo("l").max if cls is Legacy else 2**62)
        t.require((start < stop) & (start > -limit) & (stop < limit))
        return _drawn(t, integers, self, (start, stop), size)


_register(Generator, _distribution("standard_normal", F64), _distribution("exponential", F64))
_register(Legacy, _gauss, _legacy_exponential)
