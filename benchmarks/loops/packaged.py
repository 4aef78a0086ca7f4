"""Functions that published packages compile with Numba. Each entry returns one's full name, and its arguments."""

import numpy as np


def stochastic(rng, rows, columns):
    table = rng.random((rows, columns))
    return table / table.sum(1, keepdims=True)


def quantecon_gini(rng):
    return "quantecon:gini_coefficient", (rng.lognormal(size=800),)


def quantecon_stationary(rng):
    return "quantecon.markov.gth_solve:_gth_solve_jit", (stochastic(rng, 110, 110), np.zeros(110))


def quantecon_simplex(rng):
    return "quantecon.optimize:linprog_simplex", (rng.random(70), rng.random((50, 70)), 1 + rng.random(50))


def librosa_viterbi(rng):
    tables = stochastic(rng, 3000, 32), stochastic(rng, 32, 32), stochastic(rng, 1, 32)[0]
    return "librosa.sequence:_viterbi", tuple(map(np.log, tables))


def librosa_recurrence(rng):
    return "librosa.sequence:__rqa_dp", ((rng.random((130, 130)) < 0.2) * rng.random((130, 130)), 1.0, 1.0, True)


def pyts_forest(rng):
    starts = rng.integers(100, size=50)
    windows = np.column_stack([starts, starts + rng.integers(4, 100, 50)])
    return "pyts.classification._time_series_forest:extract_features", (rng.normal(size=(80, 200)), 80, 50, windows)


def variance_bounds(days):
    return np.full((days, 2), [1e-4, 1e4])


def arch_garch(rng, days=60_000):
    shocks = rng.standard_normal(days)
    arguments = np.array([0.05, 0.1, 0.85]), shocks**2, np.sign(shocks), np.empty(days), 1, 0, 1, days, 1.0
    return "arch.univariate.recursions_python:garch_recursion", (*arguments, variance_bounds(days))


def arch_aparch(rng, days=40_000):
    shocks, parameters = rng.standard_normal(days), np.array([0.05, 0.1, 0.2, 0.85, 1.5])
    arguments = parameters, shocks, np.abs(shocks), np.zeros(days), np.zeros(days), 1, 1, 1, days, 1.0
    return "arch.univariate.recursions_python:aparch_recursion", (*arguments, variance_bounds(days))


def umap_intersection(rng):
    rows, columns = rng.integers(5000, size=(2, 150_000), dtype=np.int32)
    return "umap.umap_:fast_intersection", (rows, columns, rng.random(150_000, np.float32), rng.integers(-1, 9, 5000))


def umap_rows(rng):
    return "umap.umap_:reset_local_metrics", (np.arange(0, 15_001, 20), rng.random(15_000, np.float32))


def sparse_matches(rng):
    return "sparse.numba_backend._umath:_match_arrays", tuple(np.sort(rng.integers(500_000, size=(2, 200_000))))


def pyod_histograms(rng):
    heights = stochastic(rng, 8, 20).T.copy()
    edges = np.linspace(np.full(8, -3.0), 3.0, 21)
    return "pyod.models.hbos:_calculate_outlier_scores", (rng.normal(size=(40_000, 8)), edges, heights, 20, 0.1, 0.5)
