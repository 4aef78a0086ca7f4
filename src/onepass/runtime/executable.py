"""The layout of an image: a planned call as one block of bytes, which the native code interprets.

It begins with a `Launch`. Fields that name other records hold offsets from that beginning.
"""

import ctypes


def words(*names: str) -> tuple[tuple[str, type[ctypes.c_int64]], ...]:
    return tuple((name, ctypes.c_int64) for name in names)


FORMS = ("array", "scalar", "list")
SIGNALS = 1 << 8
"""A grid's flag, beside those of its kernel: read the floating-point flags afterwards."""
MOST_ACCESSES = 128


class Launch(ctypes.Structure):
    _fields_ = words(
        "name",  # A C string, or 0 if floating-point errors are not reported.
        "operand_count",
        "dtypes",  # One address for each operand.
        "result_count",
        "results",
        "hazard_count",
        "hazards",
        "stage_count",
        "stages",
        "return_count",
        "returns",  # Buffer numbers.
        "form",
        "threads",  # The most that any stage can use; 0 if the call is too short to release the GIL for.
    )


class Result(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_void_p), *words("rank", "shape", "strides", "pooled_bytes"))


class Overlap(ctypes.Structure):
    """A hazard, with the bounds of both arrays."""

    _fields_ = words("output", "output_low", "output_high", "input", "input_low", "input_high", "may_coincide")


class Stage(ctypes.Structure):
    _fields_ = words("group_count", "groups", "tasks", "threads", "wakes")


class Group(ctypes.Structure):
    """Its regions follow each other: the offset of a `Grid`, then a `Start` for each access."""

    _fields_ = words("first_task", "tasks", "region_count", "regions")


class Start(ctypes.Structure):
    _fields_ = words("buffer", "offset")


class Grid(ctypes.Structure):
    """Its loops are the turns, the rows and columns of a turn, and a stride for each access.

    Its tiles come in `runs` of `grain`, and a run is never divided between tasks.
    """

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        *words("flags", "runs", "grain", "accesses", "strides", "loop_count", "loops"),
        *words("rows", "tile_rows", "columns", "tile_columns"),
    )
