"""Feed torch shuffled, normalised batches from a memory-mapped file of images, one pass for each batch."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from comparing import compare
from torch.utils.data import DataLoader

import onepass as op

MEAN = np.array([125.3, 123.0, 113.9], np.float32)
DEVIATION = np.array([63.0, 62.1, 66.7], np.float32)


def normalised(images, rows, mean, deviation):
    return (images[rows].astype(np.float32) - mean) / deviation


def loader(images, prepare):
    """Its data set is the row numbers, so that a whole batch is gathered by one call."""

    def collate(rows):
        return torch.from_numpy(prepare(images, np.array(rows), MEAN, DEVIATION))

    shuffling = torch.Generator().manual_seed(0)
    return DataLoader(range(len(images)), batch_size=512, shuffle=True, collate_fn=collate, generator=shuffling)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000, help="how many random 32x32 images to write")
    count, fused = parser.parse_args().images, op.fuse(normalised)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "images.npy")
        np.save(path, np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8))
        images = np.load(path, mmap_mode="r")

        def epoch(prepare):
            """Give the last pixel of each image, as a stand-in for training."""
            return torch.cat([batch[:, -1, -1].clone() for batch in loader(images, prepare)])

        if not all(map(torch.equal, loader(images, normalised), loader(images, fused))):
            raise SystemExit("a batch differs from that of NumPy")
        compare(f"An epoch of {count:,} images", "NumPy", lambda: epoch(normalised), lambda: epoch(fused))


if __name__ == "__main__":
    main()
