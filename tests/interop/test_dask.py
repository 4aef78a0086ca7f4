"""Dask arrays stay lazy, and their chunks run kernels."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from judging import assert_same

import onepass as op

VALUES = np.random.default_rng(0).random((12, 10), np.float32)
ROWS = np.array([3, -1, 12, 0])


@op.fuse
def smoothed(grid):
    return grid[1:-1] + 0.25 * (grid[:-2] + grid[2:])


def refuse_to_compute(*arguments, **keywords):
    raise AssertionError("the array was computed")


@pytest.mark.parametrize(
    "call",
    [
        lambda a: op.where(a > 0.5, a, 0),
        lambda a: op.take(a, [3, 0], axis=1),
        lambda a: op.take(a[0], [3, 0]),
        lambda a: op.take(a, ROWS, 0, mode="fill", fill_value=np.nan),
        lambda a: op.take(a, ROWS.reshape(2, 2), mode="fill", fill_value=np.float64(7)),
        lambda a: op.take(a[:, 0], (a[0] * 20).astype(int), mode="fill", fill_value=0),
        lambda a: op.concatenate([a, VALUES], axis=1),
        lambda a: op.stack([a, a]),
        lambda a: op.add(VALUES, a),
        lambda a: op.maximum(a, 0.5, dtype=np.float64),
        lambda a: op.add_n([a, a, 1]),
        lambda a: op.add_n([a]),
        lambda a: smoothed(a),
    ],
)
def test_a_dask_array_stays_lazy(call):
    with dask.config.set(scheduler=refuse_to_compute), op.using(backend="jit"):
        lazy = call(da.from_array(VALUES, 5))
    assert isinstance(lazy, da.Array)
    assert_same(np.ascontiguousarray(lazy.compute(scheduler="synchronous")), call(VALUES))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_on_a_cluster(monkeypatch):
    for name in ("ONEPASS_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    scale = np.float32(3)

    def blurred(grid):
        return (grid + np.roll(grid, 1, 0)) * scale

    def start_recording():
        op.recording = op.profile()
        op.recorded = op.recording.__enter__()

    def report():
        return op.config().threads, {(event.op, event.backend) for event in op.recorded.events}

    values = np.random.default_rng(0).random((4096, 512), np.float32)
    chunked, empty = da.from_array(values, (512, -1)), values[:0, :0]
    sums = da.map_blocks(op.add, chunked, chunked, meta=empty)
    blur = da.map_overlap(op.fuse(blurred), chunked, depth={0: 1}, boundary="periodic", meta=empty)
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:
        client.run(start_recording)
        assert_same(sums.compute(), values + values)
        assert_same(blur.compute(), blurred(values))
        threads, events = zip(*client.run(report).values(), strict=True)
    assert threads == (1, 1)
    assert set.union(*events) == {("add", "jit"), ("blurred", "jit")}
