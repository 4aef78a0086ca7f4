"""List D: chains of elementwise operations and gathers."""

import numpy as np


def embedding(words, positions, segments, ids, segment_ids, real):
    return np.where(real[:, :, None], words[ids] + positions + segments[segment_ids], 0.0)


def attention_mask(scores, causal, real):
    return np.where(causal & real[:, None, None, :], scores * 0.125, -np.inf)


def vegetation(red, infrared, clouds):
    red, infrared = red.astype(np.float32), infrared.astype(np.float32)
    return np.where(clouds, np.nan, (infrared - red) / (infrared + red))


def loader(images, batch, mean, deviation):
    return (images[batch].astype(np.float32) - mean) / deviation


def join(price, tax, rows):
    return np.where(rows < 0, np.nan, price[rows] + tax[rows])


def residuals(a, b, c, d):
    return a + b + c + d


def diffusion(grid):
    """A five-point stencil."""
    centre = grid[1:-1, 1:-1]
    return centre + 0.1 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:] - 4 * centre)


def wind(east, north):
    """Several results that share their work."""
    speed = np.sqrt(east * east + north * north)
    return speed, east / speed, north / speed


def tariff(usage):
    """A piecewise function."""
    bands = [usage < 20, usage < 60]
    return np.select(bands, [usage * 0.1, usage * 0.2 - 2], usage * 0.4 - 14)


def momentum(weights, velocity, gradient):
    """An optimiser's step, in place."""
    velocity *= 0.9
    velocity += gradient
    weights -= 0.01 * velocity
    return weights, velocity


def rms_norm(x, skip, gain):
    """A reduction in the middle."""
    hidden = x + skip
    power = (hidden * hidden).mean(axis=-1, keepdims=True)
    return hidden / np.sqrt(power + 1e-6) * gain


def composite(front, back, alpha):
    """Integer arithmetic over a short inner axis."""
    weight = alpha[:, :, None].astype(np.uint16)
    return ((front * weight + back * (256 - weight)) >> 8).astype(np.uint8)


def weighted_squares(x, weights):
    """A total that starts from `zeros_like`."""
    total = np.zeros_like(x)
    total += x * x
    total += weights * x
    return total


def mean_gradient(predicted, actual):
    """That of the mean squared error over a batch, which reads the batch's length."""
    return 2 * (predicted - actual) / len(predicted)


def axpy(x, y):
    return 2 * x + y
