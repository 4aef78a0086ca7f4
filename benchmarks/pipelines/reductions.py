"""List E-reduce: reductions and scans."""

import numpy as np


def row_sums(table):
    return table.sum(axis=1)


def nearest_centre(points, centres):
    return np.linalg.norm(points[:, None, :] - centres, axis=2).argmin(axis=1)


def nanmean(table, axis):
    return np.nanmean(table, axis=axis)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def plain_rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain


def squared_error(predicted, actual):
    return np.mean((predicted - actual) ** 2)


def z_scores(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def min_max_scale(table):
    low, high = table.min(axis=0), table.max(axis=0)
    table -= low
    table /= high - low
    return table


def l1_distances(left, right):
    return np.abs(left[:, None, :] - right[None, :, :]).sum(axis=2)


def mean_pool(images):
    count, channels, height, width = images.shape
    return images.reshape(count, channels, height // 2, 2, width // 2, 2).mean(axis=(3, 5))


def any_apart(x, y):
    """No pair is that far apart, so every library has to read them all."""
    return (np.abs(x - y) > 1000).any()


def running_sum(table, axis):
    return np.cumsum(table, axis=axis)
