"""The wind chill of each reading in a DataFrame. The function is ordinary pandas, and returns a Series."""

import argparse

import numpy as np
import pandas as pd
from comparing import compare

import onepass as op


def wind_chill(readings):
    celsius, wind = (readings["fahrenheit"] - 32) / 1.8, readings["km_per_hour"] ** 0.16
    chill = 13.12 + 0.6215 * celsius - 11.37 * wind + 0.3965 * celsius * wind
    return chill.where((celsius <= 10) & (readings["km_per_hour"] > 4.8), celsius)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows, random = parser.parse_args().rows, np.random.default_rng(0)
    readings = pd.DataFrame({"fahrenheit": random.uniform(-20, 70, rows), "km_per_hour": random.uniform(0, 60, rows)})
    fused = op.fuse(wind_chill)
    compare("wind chill", "pandas", lambda: wind_chill(readings), lambda: fused(readings))


if __name__ == "__main__":
    main()
