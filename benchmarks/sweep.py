"""Seeded random cases, to find what the fixed lists miss."""

import math
import random

import numpy as np

from benchmarks.cases import Operand, spell_shape
from benchmarks.lists import ARITHMETIC

COUNT = 1000
LARGEST = 1 << 30
FLOATS = ("float16", "float32", "float32", "float64")
NUMBERS = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
MOVABLE = (*NUMBERS, "bool", "complex64", "complex128")
INDEX_PATTERNS = ("", "", "", ":sorted", ":ascending", ":descending")
DENSITIES = (0.01, 0.1, 0.5, 0.5, 0.9, 0.99)


class Draw(random.Random):
    """Each operator's method returns a case whose arguments and result hold about `size` bytes."""

    def case(self, largest):
        operator = self.choice(
            (self.where, self.take, self.split, self.arithmetic) * 2
            + (self.add_n, self.join, self.take_along_axis, self.reorder)
        )
        return operator(self.logarithmic(largest))

    def logarithmic(self, largest):
        return max(1, round(largest ** self.random()))

    def array(self, dtypes, size):
        """Return a dtype and a shape of one to four axes, with about `size` bytes."""
        dtype = self.choice(dtypes)
        left, shape = max(1, size / np.dtype(dtype).itemsize), []
        for _ in range(self.randrange(4)):
            shape.append(self.logarithmic(left))
            left = max(1, left / shape[-1])
        shape.append(round(left))
        self.shuffle(shape)
        return dtype, shape

    def layout(self, shape):
        axes = "".join(map(str, self.sample(range(len(shape)), len(shape))))
        return self.choice((":fortran", f":axes={axes}", ":stepped", ":sliced", ":reversed"))

    def operand(self, dtype, shape):
        return f"{dtype}:{spell_shape(*shape)}" + (self.layout(shape) if self.random() < 0.3 else "")

    def companion(self, dtype, shape):
        """Return an operand that broadcasts to the shape."""
        if self.random() < 0.25:
            shape = [self.choice((1, length)) for length in shape]
        return self.operand(dtype, shape)

    def companion_or_scalar(self, dtype, shape):
        return "3" if self.random() < 0.15 else self.companion(dtype, shape)

    def where(self, size):
        dtype, shape = self.array(MOVABLE, size / 3)
        condition = self.companion(self.choice(("bool", "bool", "bool", dtype)), shape)
        values = f"{self.operand(dtype, shape)} {self.companion_or_scalar(dtype, shape)}"
        return f"where {condition}:density={self.choice(DENSITIES)} {values}"

    def arithmetic(self, size):
        dtype, shape = self.array(NUMBERS, size / 3)
        other = self.choice(NUMBERS) if self.random() < 0.1 else dtype
        return f"{self.choice(ARITHMETIC)} {self.operand(dtype, shape)} {self.companion_or_scalar(other, shape)}"

    def add_n(self, size):
        count = 2 + self.logarithmic(16)
        return f"add_n {self.operand(*self.array(NUMBERS, size / (count + 1)))}:list={count}"

    def take(self, size):
        dtype, shape = self.array(MOVABLE, size / 3)
        axis = self.randrange(len(shape))
        length = shape[axis]
        count = max(1, min(round(length * 2 ** self.uniform(-3, 1)), size // 24))
        if self.random() < 0.25:
            # A small table, looked up many times.
            length = shape[axis] = self.logarithmic(length)
        index_dtype = self.choice(("int64", "int64", "int32", np.min_scalar_type(length).name))
        indices = f"{index_dtype}:{count}:below={length}{self.choice(INDEX_PATTERNS)}"
        mode = self.choice(("", "", "", " mode=clip", " mode=wrap"))
        return f"take {self.operand(dtype, shape)} {indices} axis={axis}{mode}"

    def take_along_axis(self, size):
        _, shape = self.array(("int64",), size / 2)
        axis = self.randrange(len(shape))
        indices = f"int64:{spell_shape(*shape)}:below={shape[axis]}"
        return f"take_along_axis {self.operand(self.choice(MOVABLE), shape)} {indices} axis={axis}"

    def split(self, size):
        dtype, shape = self.array(MOVABLE, size / 2)
        axis = self.randrange(len(shape))
        return f"split {self.operand(dtype, shape)} {self.logarithmic(min(shape[axis], 100))} axis={axis}"

    def join(self, size):
        count = 1 + self.logarithmic(min(math.isqrt(size), 100))
        dtype, shape = self.array(MOVABLE, size / count / 2)
        operator, axes = self.choice((("concatenate", len(shape)), ("stack", len(shape) + 1)))
        return f"{operator} {self.operand(dtype, shape)}:list={count} axis={self.randrange(axes)}"

    def reorder(self, size):
        dtype, shape = self.array(MOVABLE, size / 2)
        word = f"{dtype}:{spell_shape(*shape)}{self.layout(shape)}"
        operand = Operand.parse(word)
        # Some layouts leave some shapes contiguous, and then there would be nothing to do.
        unmoved = operand.view(np.empty(operand.stored_shape, dtype)).flags.c_contiguous
        return f"ascontiguousarray {word}{':stepped' if unmoved else ''}"


def draw_cases(seed, count, largest):
    draw = Draw(seed)
    return [draw.case(largest) for _ in range(count)]


def is_loss(row):
    """Whether onepass is slower than NumPy by more than both 10% and 1 µs, or failed."""
    excess = row.excess("hot")
    return excess is None or (excess > 1 and row.speed_up("hot") < 1 / 1.1)
