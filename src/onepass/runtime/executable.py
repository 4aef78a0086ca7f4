"""The layout of an executable: a planned call as one block of bytes, which the native code interprets.

It begins with a `Launch`. Fields that name other records hold offsets from that beginning.
"""

import ctypes


def words(*names: str) -> tuple[tuple[str, type[ctypes.c_int64]], ...]:
    return tuple((name, ctypes.c_int64) for name in names)


FORMS = ("array", "scalar", "list", "batch")
SIGNALS = 1 << 8
"""A grid's flag, beside those of its kernel: read the floating-point flags afterwards."""
MOST_ACCESSES = 128
WORKSPACE, SCRATCH = -2, -3
"""The buffers that hold temporaries: one for the call, and one for each thread."""
STACK_WORKSPACE = 32 << 10
"""Temporaries that take no more bytes than this lie on the caller's stack."""
ROWS, COLUMNS, PLANES = 1, 2, 3
"""The coordinates of a tile. Planes are the iterations of a loop round the tiles."""


class Launch(ctypes.Structure):
    _fields_ = words(
        "name",  # A C string, or 0 if floating-point errors are not reported.
        "operand_count",
        "dtypes",  # One address for each operand.
        "result_count",
        "results",
        "hazard_count",
        "hazards",
        "slot_count",
        "slots",
        "stage_count",
        "stages",
        "return_count",
        "returns",  # Buffer numbers.
        "form",
        "workspace_bytes",
        "scratch_bytes",  # For each thread.
        "threads",  # The most that any stage can use; 0 if the call is too short to release the GIL for.
    )


class Result(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_void_p), *words("rank", "shape", "strides", "pooled_bytes"))


class Overlap(ctypes.Structure):
    """A hazard, with the bounds of both arrays."""

    _fields_ = words("output", "output_low", "output_high", "input", "input_low", "input_high", "may_coincide")


class Slot(ctypes.Structure):
    """A `replaced_loops.Slot`."""

    _fields_ = (("address", ctypes.POINTER(ctypes.c_int64)), *words("loop"))


class Stage(ctypes.Structure):
    """With `chunks`, its one group holds the passes to run on each chunk. See `ir.passes.Chunks` for the rest."""

    _fields_ = words("group_count", "groups", "tasks", "threads", "wakes", "extent", "chunks", "step", "halves", "cell")


class Group(ctypes.Structure):
    """Its passes follow each other. Each begins with the offset of its `Grid`.

    In a chunked stage a `ChunkStart` for each access comes next. In others it is the extent of the grid's cut, if it
    has one, and then a `Start` for each access.
    """

    _fields_ = words("first_task", "tasks", "pass_count", "passes")


class Start(ctypes.Structure):
    _fields_ = words("buffer", "offset")


class ChunkStart(ctypes.Structure):
    _fields_ = words("buffer", "offset", "per_cell", "per_item", "per_chunk")


class Grid(ctypes.Structure):
    """The tiles of a pass. They come in `runs` of `grain`, and a run is never divided between tasks."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        *words("flags", "runs", "grain", "accesses", "strides", "loop_count", "loops"),
        *words("rows", "tile_rows", "columns", "tile_columns"),
        *words("cut"),  # The coordinate that ends where the chunk does, or 0.
        *words("scale"),  # Its extent for each cell of the chunk, or 0 if it counts the chunk's items.
    )


class Loop(ctypes.Structure):
    """A loop round the tiles, and how far one iteration moves their coordinates. A stride for each access follows."""

    _fields_ = words(
        "iterations",
        "rows",
        "columns",
        "planes",
        "flags",  # For the kernel, after the first iteration.
    )
