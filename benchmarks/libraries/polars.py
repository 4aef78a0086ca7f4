"""polars, on the cases whose operands are columns."""

import polars

from benchmarks.libraries import Library, look_up
from benchmarks.pipelines.masks import END, START

TABLE = {
    "squared_error": lambda predicted, actual: ((predicted - actual) ** 2).mean(),
    "any_apart": lambda x, y: ((x - y).abs() > 1000).any(),
    "compress": polars.Series.filter,
    "nonzero": lambda mask: mask.arg_true().cast(polars.Int64),
    "in_period": lambda times, values: values.filter(times.is_between(START.item(), END.item(), "left")),
}


def columns():
    def spell(case):
        return look_up(TABLE, case) if all(len(operand.shape) == 1 for operand in case.operands) else None

    return Library(polars.__version__, spell, lambda case, operand, stored: polars.Series(stored))
