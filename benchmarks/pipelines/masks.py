"""List F: masks, scatter, several indices, and the edges of stencils."""

import numpy as np

VELOCITIES = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1))
START, END = np.datetime64(20, "ms"), np.datetime64(70, "ms")


def masked_add(a, b, c, mask):
    c[mask] = a[mask] + b[mask]
    return c


def compress(values, mask):
    return values[mask]


def nonzero(mask):
    return np.nonzero(mask)


def laplacian_by_roll(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


def laplacian_by_pad(u):
    padded = np.pad(u, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * u


def laplacian_by_slices(u):
    """The interior alone: what the two above are measured against."""
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def lattice_streaming(populations):
    return np.stack([np.roll(populations[i], shift, (0, 1)) for i, shift in enumerate(VELOCITIES)])


def sample_volume(volume, i, j, k):
    return volume[i, j, k]


def bilinear_resize(image, height, width):
    y = np.arange(height) * ((image.shape[0] - 1) / height)
    x = np.arange(width) * ((image.shape[1] - 1) / width)
    top, left = y.astype(np.int64), x.astype(np.int64)
    down, right = (y - top).astype(np.float32)[:, None, None], (x - left).astype(np.float32)[:, None]
    top = top[:, None]
    upper = image[top, left] * (1 - right) + image[top, left + 1] * right
    lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
    return upper * (1 - down) + lower * down


def event_image(rows, columns, weights, height, width):
    image = np.zeros((height, width), weights.dtype)
    np.add.at(image, (rows, columns), weights)
    return image


def weighted_count(labels, weights, bins):
    return np.bincount(labels, weights, minlength=bins)


def pass_messages(features, senders, receivers):
    totals = np.zeros_like(features)
    np.add.at(totals, receivers, features[senders])
    return totals


def power_spectrum(z):
    return z.real**2 + z.imag**2


def luma_and_chroma(image):
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    result = np.empty(image.shape, image.dtype)
    result[..., 0] = luma = 0.299 * red + 0.587 * green + 0.114 * blue
    result[..., 1] = 0.564 * (blue - luma) + 0.5
    result[..., 2] = 0.713 * (red - luma) + 0.5
    return result


def gradient(field):
    return np.gradient(field)


def in_period(times, values):
    return values[(times >= START) & (times < END)]
