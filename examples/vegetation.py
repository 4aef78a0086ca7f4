"""A vegetation index with a cloud mask, on a raster in memory and then chunk by chunk through Dask."""

import argparse

import dask.array as da
import numpy as np
from comparing import compare

import onepass as op


def vegetation(red, infrared, clouds):
    red, infrared = red.astype(np.float32), infrared.astype(np.float32)
    return np.where(clouds, np.nan, (infrared - red) / (infrared + red))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096, help="of the random raster, in pixels")
    side, fused = parser.parse_args().side, op.fuse(vegetation)
    random = np.random.default_rng(0)
    bands = [*random.integers(1, 10_000, (2, side, side), np.uint16), random.random((side, side), np.float32) < 0.3]
    compare("In memory", "NumPy", lambda: vegetation(*bands), lambda: fused(*bands))

    chunked = [da.from_array(band, chunks=(1024, -1)) for band in bands]
    plain, quick = (da.map_blocks(function, *chunked, dtype=np.float32) for function in (vegetation, fused))
    compare("Through Dask", "NumPy", plain.compute, quick.compute)


if __name__ == "__main__":
    main()
