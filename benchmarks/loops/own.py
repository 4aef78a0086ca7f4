"""Plain Python loops. Each is followed by the function that makes its arguments from a random generator."""

import math

import numpy as np

# Loops over items


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    for i in range(len(a) + 1):
        table[i, 0] = i
    for j in range(len(b) + 1):
        table[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def edit_distance_arguments(rng):
    return rng.integers(4, size=450, dtype=np.uint8), rng.integers(4, size=400, dtype=np.uint8)


def knapsack(weights, values, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1))
    for i in range(1, len(weights) + 1):
        for room in range(capacity + 1):
            best[i][room] = best[i - 1][room]
            if weights[i - 1] <= room:
                best[i][room] = max(best[i][room], best[i - 1][room - weights[i - 1]] + values[i - 1])
    return best


def knapsack_arguments(rng):
    return rng.integers(1, 60, 100), rng.uniform(1, 10, 100), 1500


def median_filter(image, radius):
    height, width = image.shape
    out = image.copy()
    window = np.empty((2 * radius + 1) ** 2, image.dtype)
    for y in range(radius, height - radius):
        for x in range(radius, width - radius):
            count = 0
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    value, place = image[y + dy, x + dx], count
                    while place > 0 and window[place - 1] > value:
                        window[place] = window[place - 1]
                        place -= 1
                    window[place] = value
                    count += 1
            out[y, x] = window[count // 2]
    return out


def median_filter_arguments(rng):
    return rng.integers(256, size=(120, 160), dtype=np.uint8), 1


def run_lengths(signal, threshold):
    starts, lengths = [], []
    i = 0
    while i < len(signal):
        if signal[i] > threshold:
            start = i
            while i < len(signal) and signal[i] > threshold:
                i += 1
            starts.append(start)
            lengths.append(i - start)
        else:
            i += 1
    return np.array(starts), np.array(lengths)


def run_lengths_arguments(rng):
    return np.convolve(rng.standard_normal(1_000_000), np.ones(20) / 20, "same"), 0.2


def collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def collatz(limit):
    longest, start = 0, 1
    for n in range(1, limit):
        steps = collatz_steps(n)
        if steps > longest:
            longest, start = steps, n
    return start, longest


def collatz_arguments(rng):
    return (25_000,)


def metropolis(spins, beta, sweeps, rng):
    n = spins.shape[0]
    for _ in range(sweeps * n * n):
        i, j = rng.integers(0, n), rng.integers(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        change = 2 * spins[i, j] * around
        if change <= 0 or rng.random() < math.exp(-beta * change):
            spins[i, j] = -spins[i, j]
    return spins.sum()


def metropolis_arguments(rng):
    return rng.choice([-1, 1], (48, 48)), 0.42, 15, rng


def escape_times(width, height, limit):
    counts = np.zeros((height, width), np.int32)
    for row in range(height):
        for column in range(width):
            c = complex(-2 + 2.7 * column / width, -1.2 + 2.4 * row / height)
            z = 0j
            for count in range(limit):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    counts[row, column] = count
                    break
    return counts


def escape_times_arguments(rng):
    return 240, 160, 100


# Recurrences


def moving_average(prices, span):
    alpha = 2 / (span + 1)
    average = np.empty_like(prices)
    average[0] = prices[0]
    for t in range(1, len(prices)):
        average[t] = alpha * prices[t] + (1 - alpha) * average[t - 1]
    return average


def moving_average_arguments(rng):
    return 100 + rng.standard_normal(500_000).cumsum(), 20


def tridiagonal_solve(lower, diagonal, upper, right):
    n = len(right)
    diagonal, x = diagonal.copy(), right.copy()
    for i in range(1, n):
        factor = lower[i - 1] / diagonal[i - 1]
        diagonal[i] -= factor * upper[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x


def tridiagonal_solve_arguments(rng):
    lower, diagonal, upper, right = rng.random((4, 150_000), np.float32)
    return lower, diagonal + 2, upper, right


# Loops over tiny arrays


def window_sums(x, width):
    out = np.zeros(len(x) - width + 1)
    for i in range(len(out)):
        out[i] = np.sum(x[i : i + width])
    return out


def window_sums_arguments(rng):
    return rng.standard_normal(50_000), 24


def few_particles(position, velocity, dt, steps):
    for _ in range(steps):
        distance = np.sqrt((position**2).sum(axis=1)).reshape(-1, 1)
        velocity -= dt * position / distance**3
        position += dt * velocity
    return position


def few_particles_arguments(rng):
    return rng.uniform(1, 2, (100, 3)), rng.normal(0, 0.3, (100, 3)), 1e-3, 10_000


def kalman_filter(measurements, transition, observation, process_noise, noise):
    state, covariance = np.zeros(4), np.eye(4)
    track = np.empty((len(measurements), 4))
    for t in range(len(measurements)):
        state = transition @ state
        covariance = transition @ covariance @ transition.T + process_noise
        spread = observation @ covariance @ observation.T + noise
        gain = covariance @ observation.T @ np.linalg.inv(spread)
        state = state + gain @ (measurements[t] - observation @ state)
        covariance = (np.eye(4) - gain @ observation) @ covariance
        track[t] = state
    return track


def kalman_filter_arguments(rng):
    measurements = rng.standard_normal((6000, 2)).cumsum(0)
    return measurements, np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)


# Loops over larger arrays


def pair_energy(x, charge):
    energy = 0.0
    for i in range(len(x) - 1):
        energy += charge[i] * np.sum(charge[i + 1 :] / np.abs(x[i + 1 :] - x[i]))
    return energy


def pair_energy_arguments(rng):
    return rng.random(9000), rng.standard_normal(9000)


def label_means(values, labels, count):
    means = np.empty(count)
    for label in range(count):
        means[label] = values[labels == label].mean()
    return means


def label_means_arguments(rng):
    return rng.random(300_000), rng.integers(600, size=300_000), 600
