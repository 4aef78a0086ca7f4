"""Benchmarks of onepass against NumPy and its peers. Start with `python -m benchmarks --help`."""
