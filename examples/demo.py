"""Run four operators and a fused function on a photograph, with NumPy and with onepass, and compare."""

import argparse

import numpy as np
from comparing import seconds

import onepass as op


def read_array(path):
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, MemoryError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a .npy file of numbers: {error}") from error
    if array.dtype.kind not in "biufc" or array.ndim == 0 or array.size == 0:
        raise argparse.ArgumentTypeError(
            f"{path} holds {array.dtype} of shape {array.shape}; the demo needs an array of numbers"
        )
    return array


def photograph():
    from skimage import data

    return data.hubble_deep_field()


def raise_contrast(image):
    level = np.abs(image).astype(np.float32) / 255
    return np.clip(level * level * (3 - 2 * level), 0.02, 0.98)


def tasks(image):
    """Give each task's name, NumPy's spelling of it, and onepass's."""
    flipped = np.flip(image, 0).copy()
    brighter = image > flipped
    axis = min(1, image.ndim - 1)
    every_second = np.arange(0, image.shape[axis], 2)
    fused = op.fuse(raise_contrast)
    return [
        (
            "where: the brighter of it and its flip",
            lambda: np.where(brighter, image, flipped),
            lambda: op.where(brighter, image, flipped),
        ),
        (
            "take: every second column",
            lambda: np.take(image, every_second, axis),
            lambda: op.take(image, every_second, axis),
        ),
        (
            "split: the last axis in three",
            lambda: [piece.copy() for piece in np.array_split(image, 3, -1)],
            lambda: op.array_split(image, 3, -1, copy=True),
        ),
        ("add: it and its flip", lambda: np.add(image, flipped), lambda: op.add(image, flipped)),
        ("fuse: a contrast curve", lambda: raise_contrast(image), lambda: fused(image)),
    ]


def contents(result):
    """Give what must agree: the dtype, shape and bits of each array."""
    arrays = result if isinstance(result, list) else [result]
    # The bytes of a long double include padding, which is left as it was found.
    return [(a.dtype, a.shape, str(a.tolist()) if a.dtype.char in "gG" else a.tobytes()) for a in arrays]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("array", nargs="?", type=read_array, help="a .npy file to use in place of the photograph")
    image = parser.parse_args().array
    name = "The Hubble deep field" if image is None else "Your array"
    image = photograph() if image is None else image
    print(f"{name}: {image.dtype}, shape {image.shape}\n")
    print(f"{'':40}{'NumPy, µs':>12}{'onepass, µs':>14}{'speed-up':>10}  back end")
    for task, with_numpy, with_onepass in tasks(image):
        theirs, ours = seconds(with_numpy), seconds(with_onepass)
        with op.profile() as profile:
            result = with_onepass()
        if contents(result) != contents(with_numpy()):
            raise SystemExit(f"{task}: the result differs from NumPy's")
        backend = profile.events[-1].backend
        print(f"{task:40}{theirs * 1e6:12,.1f}{ours * 1e6:14,.1f}{theirs / ours:9.1f}x  {backend}")
    print("\nEvery result equals NumPy's, bit for bit.")


if __name__ == "__main__":
    main()
