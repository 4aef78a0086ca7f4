import numpy as np
import pytest

from onepass.fusion.batches import headers


def _poisoned(*layout):
    array = np.ndarray(*layout)
    array.ravel("K").view(np.uint8)[...] = 0x5A
    return array


@pytest.fixture(autouse=True)
def _poison_unfilled_arrays(monkeypatch):
    """So that reading a result before it is computed shows, even where its block held the right values."""
    monkeypatch.setattr(headers, "_NEW_ARRAY", _poisoned)
