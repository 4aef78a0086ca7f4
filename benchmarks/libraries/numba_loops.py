"""Lists E and F as Numba loops written by hand. They check their indices, and may sum in any order."""

import math

import numba
import numpy as np
from numba import prange

from benchmarks.machine import CORES
from benchmarks.pipelines import masks

parallel = numba.njit(parallel=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", cache=True)
serial = numba.njit(boundscheck=True, cache=True)
inline = numba.njit(inline="always")
single = np.float32
VELOCITIES = np.array(masks.VELOCITIES)


@inline
def share(count, core):
    """The items that one core takes."""
    return count * core // CORES, count * (core + 1) // CORES


@parallel
def row_sums(table):
    result = np.empty(len(table), table.dtype)
    for i in prange(len(table)):
        total = 0
        for j in range(table.shape[1]):
            total += table[i, j]
        result[i] = total
    return result


@parallel
def nearest_centre(points, centres):
    result = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, least = 0, np.inf
        for centre in range(len(centres)):
            distance = 0.0
            for j in range(points.shape[1]):
                distance += (points[i, j] - centres[centre, j]) ** 2
            best, least = (centre if distance < least else best), min(distance, least)
        result[i] = best
    return result


@parallel
def nanmean(table, axis):
    rows, columns = table.shape
    result = np.empty(table.shape[1 - axis])
    if axis == 1:
        for i in prange(rows):
            total, count = 0.0, 0
            for j in range(columns):
                value = table[i, j]
                total += value if value == value else 0.0
                count += value == value
            result[i] = total / count
        return result
    totals, counts = np.zeros((CORES, columns)), np.zeros((CORES, columns))
    for core in prange(CORES):
        for i in range(*share(rows, core)):
            for j in range(columns):
                value = table[i, j]
                totals[core, j] += value if value == value else 0.0
                counts[core, j] += value == value
    return totals.sum(axis=0) / counts.sum(axis=0)


@parallel
def layer_norm(x, gain, bias):
    width = len(gain)
    rows = x.reshape(-1, width)
    result = np.empty_like(rows)
    for i in prange(len(rows)):
        total, squares = single(0), single(0)
        for j in range(width):
            total += rows[i, j]
        mean = total / single(width)
        for j in range(width):
            squares += (rows[i, j] - mean) ** 2
        scale = single(1 / math.sqrt(squares / width + 1e-5))
        for j in range(width):
            result[i, j] = (rows[i, j] - mean) * scale * gain[j] + bias[j]
    return result


@parallel
def plain_rms_norm(x, gain):
    width = len(gain)
    rows = x.reshape(-1, width)
    result = np.empty_like(rows)
    for i in prange(len(rows)):
        squares = single(0)
        for j in range(width):
            squares += rows[i, j] * rows[i, j]
        scale = single(1 / math.sqrt(squares / width + 1e-6))
        for j in range(width):
            result[i, j] = rows[i, j] * scale * gain[j]
    return result


@parallel
def squared_error(predicted, actual):
    total = 0.0
    for i in prange(len(actual)):
        total += (predicted[i] - actual[i]) ** 2
    return total / len(actual)


@parallel
def z_scores(table):
    rows, columns = table.shape
    totals, squares = np.empty((CORES, columns)), np.empty((CORES, columns))
    for core in prange(CORES):
        total, square = np.zeros(columns), np.zeros(columns)
        for i in range(*share(rows, core)):
            for j in range(columns):
                total[j] += table[i, j]
                square[j] += table[i, j] ** 2
        totals[core], squares[core] = total, square
    mean = totals.sum(axis=0) / rows
    scale = 1 / np.sqrt(squares.sum(axis=0) / rows - mean**2)
    result = np.empty_like(table)
    for i in prange(rows):
        for j in range(columns):
            result[i, j] = (table[i, j] - mean[j]) * scale[j]
    return result


@parallel
def min_max_scale(table):
    rows, columns = table.shape
    lows, highs = np.empty((CORES, columns), table.dtype), np.empty((CORES, columns), table.dtype)
    for core in prange(CORES):
        least, most = table[0].copy(), table[0].copy()
        for i in range(*share(rows, core)):
            for j in range(columns):
                least[j], most[j] = min(least[j], table[i, j]), max(most[j], table[i, j])
        lows[core], highs[core] = least, most
    low, high = lows[0].copy(), highs[0].copy()
    for core in range(1, CORES):
        for j in range(columns):
            low[j], high[j] = min(low[j], lows[core, j]), max(high[j], highs[core, j])
    for i in prange(rows):
        for j in range(columns):
            table[i, j] = (table[i, j] - low[j]) / (high[j] - low[j])
    return table


@parallel
def l1_distances(left, right):
    result = np.empty((len(left), len(right)))
    for i in prange(len(left)):
        for j in range(len(right)):
            total = 0.0
            for k in range(left.shape[1]):
                total += abs(left[i, k] - right[j, k])
            result[i, j] = total
    return result


@parallel
def mean_pool(images):
    rows = images.reshape(-1, images.shape[3])
    result = np.empty((len(rows) // 2, rows.shape[1] // 2), images.dtype)
    for i in prange(len(result)):
        upper, lower = rows[2 * i], rows[2 * i + 1]
        for j in range(result.shape[1]):
            result[i, j] = (upper[2 * j] + upper[2 * j + 1] + lower[2 * j] + lower[2 * j + 1]) * single(0.25)
    return result


@parallel
def any_apart(x, y):
    count = 0
    for i in prange(len(x)):
        count += abs(x[i] - y[i]) > single(1000)
    return count > 0


@parallel
def running_sum(table, axis):
    rows, columns = table.shape
    result = np.empty_like(table)
    if axis == 1:
        for i in prange(rows):
            total = 0.0
            for j in range(columns):
                total += table[i, j]
                result[i, j] = total
        return result
    for core in prange(CORES):
        start, stop = share(columns, core)
        result[0, start:stop] = table[0, start:stop]
        for i in range(1, rows):
            above, row, target = result[i - 1, start:stop], table[i, start:stop], result[i, start:stop]
            for j in range(stop - start):
                target[j] = above[j] + row[j]
    return result


@parallel
def silu(x):
    return x / (single(1) + np.exp(-x))


@parallel
def outer_exp_sum(x, y):
    total = 0.0
    for i in prange(len(x)):
        for j in range(len(y)):
            total += math.exp(x[i] * y[j])
    return total


@parallel
def haversine(latitude, longitude, to_latitude, to_longitude):
    north, east = np.sin((to_latitude - latitude) / 2), np.sin((to_longitude - longitude) / 2)
    return 12742 * np.arcsin(np.sqrt(north**2 + np.cos(latitude) * np.cos(to_latitude) * east**2))


@parallel
def black_scholes(price, strike, years):
    result = np.empty_like(price)
    for i in prange(len(price)):
        spread = 0.3 * math.sqrt(years[i])
        upper = (math.log(price[i] / strike[i]) + 0.065 * years[i]) / spread
        gain = price[i] * (1 + math.erf(upper * 0.5**0.5))
        cost = strike[i] * math.exp(-0.02 * years[i]) * (1 + math.erf((upper - spread) * 0.5**0.5))
        result[i] = 0.5 * (gain - cost)
    return result


@parallel
def masked_add(a, b, c, mask):
    for i in prange(len(c)):
        total, old = a[i] + b[i], c[i]
        c[i] = total if mask[i] else old
    return c


@parallel
def starts(mask):
    """Where each core's chosen items go, and at the end how many there are."""
    counts = np.zeros(CORES + 1, np.int64)
    for core in prange(CORES):
        start, stop = share(len(mask), core)
        part, count = mask[start:stop], 0
        for i in range(len(part)):
            count += part[i]
        counts[core + 1] = count
    return np.cumsum(counts)


@parallel
def compress(values, mask):
    """Every item is stored, and the next overwrites it unless it was chosen. That leaves no branch to mispredict."""
    places = starts(mask)
    result = np.empty((places[-1], *values.shape[1:]), values.dtype)
    for core in prange(CORES):
        i, place, end = share(len(mask), core)[0], places[core], places[core + 1]
        while place < end:
            if values.ndim == 1:
                result[place] = values[i]
            elif mask[i]:
                for j in range(values.shape[1]):
                    result[place, j] = values[i, j]
            place += mask[i]
            i += 1
    return result


@parallel
def nonzero(mask):
    places = starts(mask)
    result = np.empty(places[-1], np.int64)
    for core in prange(CORES):
        i, place, end = share(len(mask), core)[0], places[core], places[core + 1]
        while place < end:
            result[place] = i
            place += mask[i]
            i += 1
    return result


@inline
def interior(target, above, row, below):
    """The Laplacian of a row without its two ends."""
    for j in range(len(row) - 2):
        target[j] = above[j + 1] + below[j + 1] + row[j] + row[j + 2] - 4 * row[j + 1]


@parallel
def laplacian_by_roll(u):
    result = np.empty_like(u)
    for i in prange(len(u)):
        above, row, below = u[np.int64(i) - 1], u[i], u[(np.int64(i) + 1) % len(u)]
        interior(result[i, 1:], above, row, below)
        result[i, 0] = above[0] + below[0] + row[-1] + row[1] - 4 * row[0]
        result[i, -1] = above[-1] + below[-1] + row[-2] + row[0] - 4 * row[-1]
    return result


@parallel
def laplacian_by_pad(u):
    result, zeros = np.empty_like(u), np.zeros(u.shape[1])
    for i in prange(len(u)):
        above, row, below = u[np.int64(i) - 1] if i else zeros, u[i], u[i + 1] if i + 1 < len(u) else zeros
        interior(result[i, 1:], above, row, below)
        result[i, 0] = above[0] + below[0] + row[1] - 4 * row[0]
        result[i, -1] = above[-1] + below[-1] + row[-2] - 4 * row[-1]
    return result


@parallel
def laplacian_by_slices(u):
    result = np.empty((u.shape[0] - 2, u.shape[1] - 2))
    for i in prange(len(result)):
        interior(result[i], u[i], u[i + 1], u[i + 2])
    return result


@parallel
def lattice_streaming(populations):
    count, height, width = populations.shape
    result = np.empty_like(populations)
    for line in prange(count * height):
        i, y = divmod(np.int64(line), height)
        row, shift = populations[i, (y - VELOCITIES[i, 0]) % height], VELOCITIES[i, 1] % width
        head, tail, wrapped = result[i, y, :shift], result[i, y, shift:], row[width - shift :]
        for x in range(len(tail)):
            tail[x] = row[x]
        for x in range(len(head)):
            head[x] = wrapped[x]
    return result


@parallel
def sample_volume(volume, i, j, k):
    result, bad = np.empty(len(i), volume.dtype), 0
    depth, height, width = volume.shape
    for n in prange(len(i)):
        if -depth <= i[n] < depth and -height <= j[n] < height and -width <= k[n] < width:
            result[n] = volume[i[n], j[n], k[n]]
        else:
            bad += 1
    if bad:
        raise IndexError("an index is out of bounds")
    return result


@parallel
def bilinear_resize(image, height, width):
    result = np.empty((height, width, image.shape[2]), single)
    for i in prange(height):
        y = i * ((image.shape[0] - 1) / height)
        top, down = int(y), single(y - int(y))
        for j in range(width):
            x = j * ((image.shape[1] - 1) / width)
            left, right = int(x), single(x - int(x))
            for c in range(image.shape[2]):
                upper = image[top, left, c] * (single(1) - right) + image[top, left + 1, c] * right
                lower = image[top + 1, left, c] * (single(1) - right) + image[top + 1, left + 1, c] * right
                result[i, j, c] = upper * (single(1) - down) + lower * down
    return result


@serial
def event_image(rows, columns, weights, height, width):
    image = np.zeros((height, width), weights.dtype)
    for i in range(len(rows)):
        image[rows[i], columns[i]] += weights[i]
    return image


@serial
def weighted_count(labels, weights, bins):
    totals = np.zeros(bins)
    for i in range(len(labels)):
        totals[labels[i]] += weights[i]
    return totals


@numba.njit(cache=True)
def pass_messages(features, senders, receivers):
    totals, nodes = np.zeros_like(features), len(features)
    for edge in range(len(senders)):
        if not (-nodes <= senders[edge] < nodes and -nodes <= receivers[edge] < nodes):
            raise IndexError("an index is out of bounds")
        total, message = totals[receivers[edge]], features[senders[edge]]
        for j in range(len(message)):
            total[j] += message[j]
    return totals


@parallel
def power_spectrum(z):
    result = np.empty(len(z), single)
    for i in prange(len(z)):
        result[i] = z[i].real * z[i].real + z[i].imag * z[i].imag
    return result


@parallel
def luma_and_chroma(image):
    values = image.ravel()
    result = np.empty_like(values)
    for i in prange(len(values) // 3):
        red, green, blue = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        result[3 * i] = luma = single(0.299) * red + single(0.587) * green + single(0.114) * blue
        result[3 * i + 1] = single(0.564) * (blue - luma) + single(0.5)
        result[3 * i + 2] = single(0.713) * (red - luma) + single(0.5)
    return result


@parallel
def gradient(field):
    rows, columns = field.shape
    down, across = np.empty_like(field), np.empty_like(field)
    for i in prange(rows):
        above, below = max(np.int64(i) - 1, 0), min(np.int64(i) + 1, rows - 1)
        for j in range(columns):
            down[i, j] = (field[below, j] - field[above, j]) * (1 / (below - above))
        for j in range(columns - 2):
            across[i, j + 1] = (field[i, j + 2] - field[i, j]) * 0.5
        across[i, 0], across[i, -1] = field[i, 1] - field[i, 0], field[i, -1] - field[i, -2]
    return down, across


@parallel
def between(times, start, end):
    return (times >= start) & (times < end)


def in_period(times, values):
    return compress(values, between(times.view(np.int64), masks.START.astype(np.int64), masks.END.astype(np.int64)))
