"""Where the sun stands over Lisbon in each minute of a year, and its angle to a roof, with pvlib."""

import pandas as pd
import pvlib


def main():
    minutes = pd.date_range("2023-01-01", periods=365 * 24 * 60, freq="min", tz="UTC")
    sun = pvlib.location.Location(38.7, -9.1).get_solarposition(minutes)
    return sun, pvlib.irradiance.aoi(35, 170, sun["apparent_zenith"], sun["azimuth"])
