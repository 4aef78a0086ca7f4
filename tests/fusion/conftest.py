import numpy as np
import pytest

from onepass.fusion.headers import Layout


@pytest.fixture(autouse=True)
def _poison_unfilled_arrays(monkeypatch):
    """So that reading a result before it is computed shows, even where its block held the right values."""
    empty = Layout.empty

    def poisoned(layout):
        array = empty(layout)
        array.ravel("K").view(np.uint8)[...] = 0x5A
        return array

    monkeypatch.setattr(Layout, "empty", poisoned)
