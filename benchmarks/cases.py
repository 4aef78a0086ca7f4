"""Case strings, and the data that they stand for.

A case is an operator, a pipeline or the dotted name of a library's function, then its arguments and keywords:

    take float32:512x512:fortran int32:256:below=512:sorted axis=1

An argument is a number or `dtype:shape`, followed by any of these traits:

    below=N      random integers under N (with `sorted`, `distinct`, `ascending` or `descending`)
    holes=P      ... of which a share P is -1
    density=P    zeros and ones, a share P of them ones
    normal       standard normal numbers, in place of those from 1 to 101
    unit         numbers from 0 to 1
    nans=P       a share P of the numbers is NaN
    shortest=N   in the mode "new-length", the first axis is cut to N or more
    causal       a lower triangle of ones
    fortran      column-major
    axes=0231    this transposition of a C-ordered array
    stepped      every second element of the last axis
    sliced       the last axis cut from a longer one
    reversed     the last axis backwards
    list=N       a list of N such arrays
    tolist       a Python list
    subclass     an instance of a subclass of ndarray

The data depends on the string alone, so every process makes the same.
"""

import ast
import math
from dataclasses import dataclass

import numpy as np

# Values repeat with this period: cheap to make, too long for a branch predictor to learn, and prime,
# so that rows differ and a result with misplaced rows fails its check.
PERIOD = 262_139
SLICED_MARGIN = 5
LAYOUTS = {"fortran", "axes", "stepped", "sliced", "reversed"}
TRAITS = LAYOUTS | {"below", "sorted", "distinct", "ascending", "descending", "holes", "density", "causal"}
TRAITS |= {"list", "tolist", "subclass", "normal", "unit", "nans", "shortest"}


class Subclass(np.ndarray):
    pass


@dataclass(frozen=True)
class Operand:
    dtype: np.dtype
    shape: tuple
    traits: dict

    @classmethod
    def parse(cls, word):
        dtype, shape, *traits = word.split(":")
        traits = dict(trait.partition("=")[::2] for trait in traits)
        if unknown := traits.keys() - TRAITS:
            raise ValueError(f"unknown trait {min(unknown)!r} in {word!r}")
        return cls(np.dtype(dtype), tuple(map(int, shape.split("x"))), traits)

    @property
    def nbytes(self):
        return math.prod(self.stored_shape) * self.dtype.itemsize * self.count

    @property
    def count(self):
        return int(self.traits.get("list", 1))

    @property
    def axes(self):
        """The transposition that leads from the stored array to the operand."""
        natural = tuple(range(len(self.shape)))
        return natural[::-1] if "fortran" in self.traits else tuple(map(int, self.traits.get("axes", natural)))

    @property
    def stored_shape(self):
        *outer, last = self.shape
        shape = (*outer, last * (1 + ("stepped" in self.traits)) + SLICED_MARGIN * ("sliced" in self.traits))
        return tuple(shape[self.axes.index(axis)] for axis in range(len(shape)))

    def store(self, seed):
        """Make the C-ordered array, or list of them, that holds the operand's elements."""
        random = np.random.default_rng(seed)
        if "list" in self.traits:
            return [self._draw(random) for _ in range(self.count)]
        return self._draw(random)

    def view(self, stored):
        """Give a stored array the operand's layout. This works on JAX's arrays too."""
        if self.traits.keys() & {"fortran", "axes"}:
            stored = stored.transpose(self.axes)
        if "stepped" in self.traits:
            stored = stored[..., ::2]
        if "sliced" in self.traits:
            stored = stored[..., 1 : 1 - SLICED_MARGIN]
        if "reversed" in self.traits:
            stored = stored[..., ::-1]
        return stored.view(Subclass) if "subclass" in self.traits else stored

    def _draw(self, random):
        size = math.prod(self.stored_shape)
        if "below" in self.traits:
            return self._draw_indices(random, size).reshape(self.stored_shape)
        if "causal" in self.traits:
            return np.tri(*self.shape, dtype=self.dtype)
        period = random.random(min(size, PERIOD), np.float32)
        if "density" in self.traits or self.dtype == bool:
            period = period < float(self.traits.get("density", 0.5))
        elif "normal" in self.traits:
            period = random.standard_normal(period.size)
        elif "unit" not in self.traits:
            period = period * 100 + 1
        if "nans" in self.traits:
            period[random.random(period.size) < float(self.traits["nans"])] = np.nan
        if self.dtype.kind == "c":
            period = period + 1j * period[::-1]
        return np.resize(period.astype(self.dtype), self.stored_shape)

    def _draw_indices(self, random, size):
        bound = int(self.traits["below"])
        if self.traits.keys() & {"ascending", "descending"}:
            ramp = np.arange(min(bound, size), dtype=self.dtype)
            return np.resize(ramp if "ascending" in self.traits else bound - 1 - ramp, size)
        if "distinct" in self.traits:
            indices = random.choice(bound, size, replace=False).astype(self.dtype)
        else:
            indices = random.integers(bound, size=size, dtype=self.dtype)
        if "holes" in self.traits:
            indices[random.random(size, np.float32) < float(self.traits["holes"])] = -1
        if "sorted" in self.traits:
            indices.sort()
        return indices


@dataclass(frozen=True)
class Case:
    name: str
    arguments: tuple
    """Operands, and constants that stand for themselves."""
    keywords: dict

    @classmethod
    def parse(cls, text):
        name, *words = text.split()
        arguments, keywords = [], {}
        for word in words:
            if ":" in word:
                operand = Operand.parse(word)
                arguments.append(operand.store(0).tolist() if "tolist" in operand.traits else operand)
            elif "=" in word:
                key, value = word.split("=")
                keywords[key] = value if value.isidentifier() else ast.literal_eval(value)
            else:
                arguments.append(ast.literal_eval(word))
        return cls(name, tuple(arguments), keywords)

    @property
    def operands(self):
        return [argument for argument in self.arguments if isinstance(argument, Operand)]

    @property
    def nbytes(self):
        return sum(operand.nbytes for operand in self.operands)

    @property
    def dense(self):
        """Whether every operand is C-contiguous."""
        return not any(operand.traits.keys() & LAYOUTS for operand in self.operands)

    @property
    def uniform(self):
        """Whether the operands are dense and of one shape."""
        return self.dense and len({operand.shape for operand in self.operands}) == 1

    def store(self):
        return [
            argument.store(position) if isinstance(argument, Operand) else argument
            for position, argument in enumerate(self.arguments)
        ]

    def map(self, function, values):
        """Apply `function(operand, array)` to every array among the arguments' values."""

        def apply(argument, value):
            if not isinstance(argument, Operand):
                return value
            if "list" in argument.traits:
                return [function(argument, array) for array in value]
            return function(argument, value)

        return [apply(argument, value) for argument, value in zip(self.arguments, values, strict=True)]

    def values(self):
        """Make the arguments as NumPy takes them."""
        return self.map(Operand.view, self.store())


def spell_shape(*lengths):
    return "x".join(map(str, lengths))


def arrays_in(value):
    """List the arrays of an argument or result, which may be one array or several."""
    return list(value) if isinstance(value, list | tuple) else [value]
