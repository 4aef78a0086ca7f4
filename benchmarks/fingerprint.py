"""A result in a few bytes, so that processes can compare results without sending them."""

from dataclasses import dataclass

import numpy as np
import xxhash

SAMPLES = 500


def arrays_within(value):
    if isinstance(value, list | tuple):
        for item in value:
            yield from arrays_within(item)
    elif isinstance(value, np.random.Generator):
        yield np.frombuffer(repr(value.bit_generator.state).encode(), np.uint8)
    elif value is not None:
        array = np.asarray(value)
        yield np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class Fingerprint:
    """Holds plain Python values only, because the workers' versions of NumPy differ."""

    size: int
    nbytes: int
    digest: int
    sample: tuple

    @classmethod
    def of(cls, arrays):
        digest, sample = xxhash.xxh3_64(), []
        for array in arrays:
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            flat = array.ravel()
            # Pointers and the padding of long doubles differ between equal arrays.
            flat = flat.astype(float) if flat.dtype.char in "Og" else flat
            digest.update(np.ascontiguousarray(flat).view(np.uint8))
            if flat.size:
                places = np.random.default_rng(0).integers(flat.size, size=1 + SAMPLES // len(arrays))
                sample += flat[places].tolist()
        return cls(
            size=sum(array.size for array in arrays),
            nbytes=sum(array.nbytes for array in arrays),
            digest=digest.intdigest(),
            sample=tuple(sample),
        )

    @classmethod
    def of_values(cls, value):
        """For arrays, numbers and random generators in nested containers. Any NaN counts as equal to any other."""
        return cls.of(list(arrays_within(value)))

    def equals(self, other):
        """Whether dtypes, shapes and all bits agree."""
        return self.digest == other.digest

    def resembles(self, other):
        """Whether the values agree up to rounding, which compilers other than onepass may change."""
        if (self.size, self.nbytes) != (other.size, other.nbytes):
            return False
        return self.digest == other.digest or np.allclose(self.sample, other.sample, 1e-4, 1e-4, equal_nan=True)
