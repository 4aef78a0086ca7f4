"""Compress, expand and repeat against NumPy, with every array next to a protected page."""

import math

import numpy as np
import pytest
from guarding import guarded
from judging import LAYOUTS, assert_same, noise
from lowered import compiled, run
from test_targets import FOREIGN, compile_for

import onepass as op
from onepass.backends.jit.kernels import packing, tile
from onepass.graph import compress
from onepass.graph.compress import MaskChunking
from onepass.graph.sources import Source
from onepass.ir.builder import BOOL

SHAPES = [(1,), (77,), (50_001,), (3, 20_001), (9000, 3), (41, 37, 29)]
DENSITIES = [0, 0.01, 0.5, 0.99, 1]


def random_mask(shape, density):
    """A true byte is any but 0."""
    random = np.random.default_rng(1)
    return ((random.random(shape) < density) * random.integers(1, 256, shape)).astype("u1").view(bool)


def offsets_of(chunking, mask, repeats=False):
    def lower(mask, offsets, temporary):
        return compress.count(chunking, Source(mask), offsets, temporary, repeats)

    offsets = guarded(np.zeros(chunking.offsets.shape, "i8"), True)
    return offsets if run(lower, mask, offsets) else None


def compressor(chunking, mask, values, repeats=False):
    """One plan serves every length of the result."""

    def lower(mask, values, offsets, packed, temporary):
        return compress.compress(chunking, Source(mask), Source(values), offsets, packed, temporary, repeats)

    second = compiled(lower, mask, values, np.zeros(chunking.offsets.shape, "i8"), np.empty(0, values.dtype))

    def call(mask, offsets):
        packed = guarded(np.zeros((offsets[-1], *values.shape[mask.ndim :]), values.dtype), True)
        assert second(mask, values, offsets, packed)
        return packed

    return call


def check_compress(values, rank, layout="c"):
    values, shape = guarded(LAYOUTS[layout](values), True), values.shape[:rank]
    chunking = MaskChunking.of(shape, math.prod(values.shape[rank:]))
    masks = [guarded(LAYOUTS[layout](random_mask(shape, density)), True) for density in DENSITIES]
    call = compressor(chunking, masks[0], values)
    for mask in masks:
        assert_same(call(mask, offsets_of(chunking, mask)), np.ascontiguousarray(values[mask]))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c8", "c16", "S3"])
@pytest.mark.parametrize("shape", SHAPES)
def test_items(shape, dtype):
    check_compress(noise(shape, dtype), len(shape))


@pytest.mark.parametrize("layout", ["fortran", "reversed", "every_other", "padded_rows", "swapped"])
@pytest.mark.parametrize("shape", SHAPES[3:])
def test_layouts(shape, layout):
    check_compress(noise(shape, "f4"), len(shape), layout)


@pytest.mark.parametrize(
    ("shape", "rank", "dtype"),
    [
        ((20_000, 3), 1, "u1"),
        ((9001, 4), 1, "f8"),
        ((999, 77), 1, "f4"),
        ((40, 300, 3), 2, "i2"),
        ((99, 5, 7), 1, "c16"),
    ],
)
@pytest.mark.parametrize("layout", ["c", "padded_rows"])
def test_rows(shape, rank, dtype, layout):
    check_compress(noise(shape, dtype), rank, layout)


@pytest.mark.parametrize(("counted", "later"), [(0.01, 1), (0.5, 0.99), (0.99, 0.01), (0, 1)])
@pytest.mark.parametrize("shape", [(50_001,), (999, 77)])
def test_a_mask_that_changes_after_it_is_counted_stays_inside(shape, counted, later):
    values, chunking = noise(shape, "u4") | 1, MaskChunking.of(shape[:1], math.prod(shape[1:]))
    offsets, mask = offsets_of(chunking, random_mask(shape[0], counted)), random_mask(shape[0], later)
    packed = compressor(chunking, mask, values)(mask, offsets)
    assert np.count_nonzero(packed) == packed.size or later < counted


def test_the_mask_and_the_values_are_computed_in_the_kernels():
    x = np.random.default_rng(0).normal(size=(300, 211))
    chunking, expected = MaskChunking.of(x.shape), np.square(x)[x > 0.5]

    def lower(x, packed, temporary):
        mask = Source(x, lambda e: e.apply("greater", e.load(x), e.constant(0.5, x.dtype), result=BOOL))
        values, offsets = Source(x, lambda e: e.apply("square", e.load(x))), temporary(*chunking.offsets[1:3])
        counting = compress.count(chunking, mask, offsets, temporary)
        return counting + compress.compress(chunking, mask, values, offsets, packed, temporary)

    packed = np.zeros_like(expected)
    assert run(lower, x, packed)
    assert_same(packed, expected)


@pytest.mark.parametrize("dtype", ["?", "f4"])
@pytest.mark.parametrize("shape", SHAPES)
def test_nonzero(shape, dtype):
    mask, chunking = guarded(random_mask(shape, 0.6).astype(dtype), True), MaskChunking.of(shape)
    offsets = offsets_of(chunking, mask)
    for lower, expected in ((compress.nonzero, np.argwhere(mask)), (compress.flatnonzero, np.flatnonzero(mask))):
        packed = guarded(np.zeros(expected.shape, "i8"), True)
        assert run(lambda mask, *rest, lower=lower: lower(chunking, Source(mask), *rest), mask, offsets, packed)
        assert np.array_equal(packed, expected)


def expanding(target, mask, values, temporary):
    chunking = MaskChunking.of(mask.shape, target.size // mask.size)
    offsets = temporary(*chunking.offsets[1:3])
    counting = compress.count(chunking, Source(mask), offsets, temporary)
    return counting + compress.expand(chunking, Source(mask), Source(values), offsets, target, temporary)


@pytest.mark.parametrize("density", DENSITIES[1:4])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize(("shape", "rank"), [((50_001,), 1), ((9000, 3), 1), ((999, 77), 1), ((41, 37, 29), 3)])
def test_expand(shape, rank, dtype, density):
    target, mask = guarded(noise(shape, dtype), True), guarded(random_mask(shape[:rank], density), True)
    expected, values = target.copy(), guarded(noise(target[mask].shape, dtype, 5), True)
    expected[mask] = values
    assert run(expanding, target, mask, values)
    assert_same(target, expected)


def test_expand_casts_and_broadcasts_into_a_strided_target():
    target, mask = np.zeros((5000, 8), "f4"), random_mask(5000, 0.5)
    expected, values = target.copy(), np.arange(2 * np.count_nonzero(mask))[::2, None]
    expected[:, ::2][mask] = values
    assert run(expanding, target[:, ::2], mask, values)
    assert_same(target, expected)


@pytest.mark.parametrize("most", [2, 9, 300])
@pytest.mark.parametrize("dtype", ["u1", "f4", "c8"])
def test_repeat(dtype, most):
    values, times = noise(20_003, dtype), np.random.default_rng(0).integers(0, most, 20_003).astype("i4")
    chunking = MaskChunking.of(times.shape)
    offsets, call = offsets_of(chunking, times, repeats=True), compressor(chunking, times, values, repeats=True)
    assert_same(call(times, offsets), np.repeat(values, times))
    assert call(times * 3, offsets).shape == (times.sum(),)
    times[-1] = -1
    assert offsets_of(chunking, times, repeats=True) is None


@pytest.mark.parametrize("name", FOREIGN)
def test_it_compiles_for_other_processors(name, monkeypatch):
    generate, opcodes = tile.generate, set()

    def generate_twice(formula, schedule, host):
        compile_for(FOREIGN[name], generate(formula, schedule, FOREIGN[name]))
        opcodes.update(instruction.opcode for instruction in formula)
        return generate(formula, schedule, host)

    monkeypatch.setattr(tile, "generate", generate_twice)
    op.cache_clear()
    for dtype in ("u1", "f4", "f8"):
        check_compress(noise(999, dtype), 1)
        test_expand((9000, 3), 1, dtype, 0.5)
    assert opcodes >= {"count", "compress", "expand", "masked_store"}


def test_without_a_table_of_shuffles(monkeypatch):
    """As on AVX-512, which has instructions for it, and on SSE2."""
    monkeypatch.setattr(packing, "_has_tables", lambda packed: False)
    op.cache_clear()
    check_compress(noise(999, "f4"), 1)
    test_expand((999,), 1, "f8", 0.5)
    op.cache_clear()
