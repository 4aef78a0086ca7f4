"""List E-math: functions whose time goes to `exp`, `log` and their kin."""

import numpy as np
from scipy import special


def softmax(x, axis):
    weights = np.exp(x - np.amax(x, axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def silu(x):
    return x / (1 + np.exp(-x))


def outer_exp_sum(x, y):
    return np.exp(np.outer(x, y)).sum()


def haversine(latitude, longitude, to_latitude, to_longitude):
    north, east = np.sin((to_latitude - latitude) / 2), np.sin((to_longitude - longitude) / 2)
    return 12742 * np.arcsin(np.sqrt(north**2 + np.cos(latitude) * np.cos(to_latitude) * east**2))


def black_scholes(price, strike, years):
    rate, volatility, root_half = 0.02, 0.3, 0.5**0.5
    spread = volatility * np.sqrt(years)
    upper = (np.log(price / strike) + (rate + volatility**2 / 2) * years) / spread
    gain = price * (1 + special.erf(upper * root_half))
    cost = strike * np.exp(-rate * years) * (1 + special.erf((upper - spread) * root_half))
    return 0.5 * (gain - cost)


def log_sum_exp(x):
    peak = np.amax(x, axis=1, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis=1)) + peak[:, 0]
