"""How visible it is to cut an image to fewer levels, by CIEDE2000, with colour-science."""

import colour
import numpy as np


def difference(first, second):
    return colour.delta_E(*[colour.XYZ_to_Lab(colour.sRGB_to_XYZ(image)) for image in (first, second)])


def main():
    coarse = np.random.default_rng(2).random((45, 60, 3))
    image = coarse.repeat(16, 0).repeat(16, 1) * np.linspace(0.3, 1, 960)[:, None]
    return [difference(image, np.round(image * levels) / levels) for levels in (7, 15, 31, 63, 127)]
