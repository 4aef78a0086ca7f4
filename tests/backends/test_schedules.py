"""Each special schedule is chosen where it is meant to be, and gives NumPy's bits there."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from judging import assert_same, check, noise, running_on
from numpy.lib.stride_tricks import as_strided
from test_targets import FOREIGN, compile_for

import onepass as op
from onepass.backends.jit.kernels import lookup, tile
from onepass.codegen.target import host
from onepass.codegen.values import I64, U8, join
from onepass.ir.problem import stores

RANDOM = np.random.default_rng(0)


@pytest.fixture
def generated(monkeypatch):
    """The formula and schedule of each kernel that the test compiles."""
    kernels, generate = [], tile.generate
    monkeypatch.setattr(tile, "generate", lambda *key: kernels.append(key[:2]) or generate(*key))
    op.cache_clear()
    return kernels


@pytest.mark.parametrize("mode", ["wrap", "clip"])
@pytest.mark.parametrize(("extent", "entries"), [(1, 16), (16, 16), (17, 64), (129, 256), (256, 256), (257, 0)])
def test_a_byte_table_sits_in_registers(generated, extent, entries, mode):
    table, indices = noise(extent, "u1"), noise((9, 333), "u1", 1)
    check(lambda library: library.take(table[::-1], indices, mode=mode))
    assert max(pattern.entries for pattern in generated[0][1].patterns) == entries


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4"])
@pytest.mark.parametrize(("extent", "entries"), [(2, 32), (33, 64), (130, 256), (256, 256)])
def test_a_table_of_words_sits_in_the_widest_registers(generated, extent, entries, dtype, mode):
    table, indices = noise(extent, "f4"), np.random.default_rng(0).integers(0, extent, (9, 999))
    indices = (indices - extent * (indices % 3 == 0) * (dtype != "u1")).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    check(lambda library: library.take(table[::-1], indices.astype(dtype), mode=mode))
    if dtype == "u1":
        assert max(pattern.entries for pattern in generated[0][1].patterns) == entries * (host().vector_bytes == 64)


def wide_shuffle_by_loads(low, high, indices):
    table = low.code.stack(128)
    table.store(join([low, high]))
    return join([table.at((indices.lane(lane) & 127).to(I64)).load(U8) for lane in range(64)])


@pytest.mark.parametrize(("extent", "dtype"), [(40, "u1"), (256, "u1"), (200, "i2"), (64, "i4")])
def test_a_byte_table_in_the_widest_registers(extent, dtype, monkeypatch):
    """The code is compiled for a CPU that has the instruction, and run with loads in its place."""
    generate, avx512 = tile.generate, FOREIGN["avx512"]
    foreign = dataclasses.replace(avx512, features=avx512.features | {"avx512vbmi"})

    def imitation(formula, schedule, host):
        compile_for(foreign, module := generate(formula, schedule, foreign))
        assert "vpermi2var" in str(module)
        with mock.patch.object(lookup, "_wide_shuffle", wide_shuffle_by_loads):
            return generate(formula, schedule, dataclasses.replace(host, features=host.features | {"avx512vbmi"}))

    monkeypatch.setattr(tile, "generate", imitation)
    table = noise(extent, "u1")
    op.cache_clear()
    for length in (20, 999):
        indices = noise(length, dtype) % 256 if dtype != "u1" else noise(length, dtype)
        check(lambda library, indices=indices: library.take(table, indices, mode="wrap"))
    op.cache_clear()


@pytest.mark.parametrize("dtype", ["u1", "i2"])
@pytest.mark.parametrize(("channels", "picks"), [(3, [2, 1, 0]), (4, [0, 1, 2]), (3, [0, -1, 1, 1]), (8, [7, 0])])
def test_channels_are_permuted_by_shuffles(generated, channels, picks, dtype):
    image = noise((31, 43, channels), dtype)
    check(lambda library: library.take(image, np.array(picks), 2))
    assert any(pattern.entries == channels for pattern in generated[0][1].patterns)


@pytest.mark.parametrize("rows", [2, 3, 64])
def test_rows_share_their_indices(generated, rows):
    table, indices = noise((rows, 300), "f4"), RANDOM.integers(-300, 300, 277)
    check(lambda library: library.take(table, indices, 1))
    assert generated[0][1].shares_indices


@pytest.mark.parametrize("count", [2, 3, 7, 16])
def test_stacked_channels_are_stored_together(generated, count):
    planes = [noise((20, 77), "u1", seed) for seed in range(count)]
    check(lambda library: library.stack(planes, -1))
    assert [len(stores(formula)[0].arguments) for formula, _ in generated] == [count]


@pytest.mark.parametrize("rows", [333, 1024], ids=["direct", "by the stack"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
def test_a_transposed_operand_goes_through_a_buffer(generated, dtype, rows):
    x = noise((rows, 517), dtype)
    check(lambda library: library.ascontiguousarray(x.T))
    assert generated[0][1].patterns[0].transposed


def test_one_transposed_operand_stacked_on_itself(generated):
    x = noise((333, 517), "f4")
    with running_on("jit"):
        assert_same(op.fuse(lambda x: np.stack([x, x], -1))(x.T), np.stack([x.T, x.T], -1))
        out = op.stack([x.T, x.T], -1, out=np.empty((517, 333, 2), "f4"))
    assert_same(out, np.stack([x.T, x.T], -1).copy())


@pytest.mark.parametrize(("dtype", "channels"), [("u1", {16, 5}), ("f4", {4, 1}), ("f8", {2, 1})])
def test_many_stacked_columns_are_stored_in_runs(generated, dtype, channels):
    columns = [noise(777, dtype, seed) for seed in range(37)]
    check(lambda library: library.stack(columns, 1))
    assert {len(stores(formula)[0].arguments) for formula, _ in generated} == channels


def test_more_shared_indices_than_one_list_holds(generated):
    table, indices = noise((5, 300), "u2"), RANDOM.integers(-300, 300, 30_001)
    check(lambda library: library.take(table, indices, 1))
    assert generated[0][1].shares_indices


def test_items_that_overlap_each_other_fit_the_transpose_buffer(generated):
    x = as_strided(noise(8000, "f4"), (700, 900), (4, 2))
    check(lambda library: library.ascontiguousarray(x))
    assert generated[0][1].patterns[0].transposed


def test_scattered_rows_that_are_picked_often_are_put_together_first(generated):
    table, indices = np.asfortranarray(noise((18, 28, 3), "i2")), RANDOM.integers(-18, 18, 500)
    check(lambda library: library.take(table, indices, 0))
    assert [instruction.opcode for instruction in generated[0][0]] == ["load", "store"]
