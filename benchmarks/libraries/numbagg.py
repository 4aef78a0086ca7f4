"""numbagg, on the reductions that it has."""

from functools import partial

import numbagg

from benchmarks.libraries import Library, look_up

TABLE = {
    "row_sums": lambda table: numbagg.nansum(table, axis=1),
    "nanmean": numbagg.nanmean,
    "z_scores": lambda table: (table - numbagg.nanmean(table, axis=0)) / numbagg.nanstd(table, axis=0, ddof=0),
    "weighted_count": lambda labels, weights, bins: numbagg.group_nansum(weights, labels, num_labels=bins),
}


def aggregations():
    return Library(numbagg.__version__, partial(look_up, TABLE))
