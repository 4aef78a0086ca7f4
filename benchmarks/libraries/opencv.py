"""OpenCV, on the cases that are operations on images."""

import cv2

from benchmarks.libraries import Library


def where(mask, x, y):
    return cv2.copyTo(x, mask.view("uint8"), y.copy())


def spell(case):
    if not (case.dense and case.operands):
        return None
    first, last, axis = case.operands[0], case.operands[-1], case.keywords.get("axis")
    colour = len(last.shape) == 3 and last.shape[2] == 3
    match case.name:
        case "add" if case.uniform and len(first.shape) == 2 and first.dtype.kind == "f":
            return cv2.add
        case "where" if first.dtype == bool and len(first.shape) > 1 and (colour or len(last.shape) == 2):
            return where
        case "take" if first.shape == (256,) and last.dtype == "uint8":
            return lambda table, image: cv2.LUT(image, table)
        case "take" if axis == 2 and first.shape[2:] == last.shape == (3,) and "descending" in last.traits:
            return lambda image, order: cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        case "split" if axis == 2 and colour and case.arguments[1] == 3:
            return lambda image, pieces: cv2.split(image)
        case "stack" if axis == len(first.shape) == 2:
            return cv2.merge
    return None


def images():
    return Library(cv2.__version__, spell)
