"""The public operators. Each settles NumPy's rules once, as a Problem, and names the NumPy code that is its judge."""
