"""Each capture records one of NumPy's spellings as statements. Importing a module adds its own to the `registry`."""
