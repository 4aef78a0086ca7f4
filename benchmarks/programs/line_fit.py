"""The posterior of a spectral line's height, place and width, sampled by emcee."""

import emcee
import numpy as np


def log_posterior(parameters, wavelength, flux, noise):
    height, centre, width = parameters
    if height < 0 or not 0.01 < width < 5:
        return -np.inf
    model = 1 + height * np.exp(-0.5 * ((wavelength - centre) / width) ** 2)
    return -0.5 * np.sum(((flux - model) / noise) ** 2)


def main(walkers=24):
    np.random.seed(4)
    wavelength, noise = np.linspace(650, 662, 60), np.full(60, 0.1)
    flux = 1 + 2 * np.exp(-0.5 * (wavelength - 656.3) ** 2) + noise * np.random.randn(60)
    sampler = emcee.EnsembleSampler(walkers, 3, log_posterior, args=(wavelength, flux, noise))
    sampler.run_mcmc(np.array([2, 656, 1]) + 0.01 * np.random.randn(walkers, 3), 4000)
    return sampler.get_chain(), sampler.get_log_prob()
