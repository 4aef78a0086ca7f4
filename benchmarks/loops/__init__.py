"""List N: loops over items, of the kinds that people hand to Numba. `__main__.py` is their worker."""

OWN = """
edit_distance knapsack median_filter run_lengths collatz metropolis escape_times
moving_average tridiagonal_solve window_sums few_particles kalman_filter pair_energy label_means
"""
"""The functions of `own.py`."""

PACKAGED = """
quantecon_gini quantecon_stationary quantecon_simplex librosa_viterbi librosa_recurrence pyts_forest
arch_garch arch_aparch umap_intersection umap_rows sparse_matches pyod_histograms
"""
"""The functions that `packaged.py` finds in installed packages."""
