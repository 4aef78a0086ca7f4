"""The yield of solar panels under many assumptions about their cooling, with pvlib on pandas Series."""

import numpy as np
import pandas as pd
import pvlib


def power(weather, cooling):
    cell = pvlib.temperature.faiman(weather["sun"], weather["air"], weather["wind"], u0=cooling)
    return pvlib.pvsystem.pvwatts_dc(weather["sun"], cell, 4000.0, -0.0035)


def main(rows=1_500_000):
    columns = np.random.default_rng(5).random((3, rows)) * [[1000], [35], [9]]
    index = pd.date_range("2022-01-01", periods=rows, freq="min")
    weather = pd.DataFrame(dict(zip(("sun", "air", "wind"), columns, strict=True)), index)
    return [power(weather, cooling).mean() for cooling in np.linspace(15, 35, 100).tolist()]
