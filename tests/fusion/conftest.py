import functools

import numpy as np
import pytest

import onepass as op
from onepass.arrays import headers
from onepass.fusion import tracing


def _poisoned(*layout):
    array = np.ndarray(*layout)
    array.ravel("K").view(np.uint8)[...] = 0x5A
    return array


@pytest.fixture(autouse=True)
def _poison_unfilled_arrays(monkeypatch):
    """So that reading a result before it is computed shows, even where its block held the right values.

    Layouts are cached, so this is a property of their class: it covers those that earlier tests have made.
    """

    def empty(layout):
        return functools.partial(_poisoned, layout.shape, layout.dtype, None, 0, layout.strides)

    monkeypatch.setattr(headers.Layout, "empty", property(empty, headers.Layout.empty.__set__))


@pytest.fixture
def traces(monkeypatch):
    """Grows with each call that runs the body."""
    calls, run = [], tracing.run
    monkeypatch.setattr(tracing, "run", lambda *arguments: calls.append(None) or run(*arguments))
    op.config(backend="jit")
    return calls
