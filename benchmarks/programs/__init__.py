"""List P: whole programs. Each module's `main` is one seeded run, and returns its results.

`__main__.py` is their worker.
"""

PROGRAMS = {
    "lattice_boltzmann": ("lattice_boltzmann", "main"),
    "finite_volume": ("finite_volume", "main"),
    "finite_volume_helpers": ("finite_volume", "primitive slopes faces flux divergence"),
    "convolutional_net": ("convolutional_net", "Network.train_on_batch"),
    "ising": ("ising", "sweep energy"),
    "channel_flow": ("channel_flow", "main"),
    "fdtd_2d": ("fdtd_2d", "fdtd.Grid.step"),
    "fdtd_3d": ("fdtd_3d", "fdtd.Grid.step"),
    "sun_position": ("sun_position", "pvlib.spa.solar_position_numpy"),
    "panel_power": ("panel_power", "power"),
    "colour_difference": ("colour_difference", "difference"),
    "line_fit": ("line_fit", "log_posterior"),
}
"""Each case's module, and the names within it that get the decorator."""
