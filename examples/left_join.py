"""A left join of two dataframes: pandas matches the keys, and `take` gathers each column with NaN for no match."""

import argparse

import numpy as np
import pandas as pd
from comparing import compare

import onepass as op


def left_join(left, right, key):
    """`left.join(right, on=key)`, where `right` has a unique index and columns of floats."""
    rows = right.index.get_indexer(left[key])  # -1 where there is no match
    gathered = {name: op.take(right[name].to_numpy(), rows, mode="fill", fill_value=np.nan) for name in right}
    return pd.concat([left, pd.DataFrame(gathered, left.index, copy=False)], axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=2_000_000, help="the rows of the left table")
    count, random = parser.parse_args().orders, np.random.default_rng(0)
    products = pd.DataFrame({name: random.random(count // 4) for name in ("price", "tax", "weight", "volume")})
    orders = pd.DataFrame({"product": random.integers(0, count // 3, count)})

    def by_pandas():
        return orders.join(products, on="product")

    pd.testing.assert_frame_equal(left_join(orders, products, "product"), by_pandas(), check_exact=True)
    compare(f"A left join of {count:,} rows", "pandas", by_pandas, lambda: left_join(orders, products, "product"))


if __name__ == "__main__":
    main()
