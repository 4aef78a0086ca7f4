"""`onepass.mx` against MXNet 2.0.0b1 itself. It needs MXNet's environment, so only `make test-mxnet` runs it."""

import json
import os
import subprocess
from pathlib import Path

import mxnet_calls
import pytest

import onepass as op
from onepass import mx

MXNET_IS_WRONG = {
    # With a float condition, and choices that both broadcast, it crashes or gives zeros.
    "np.where(np.array([1, 0, 0.3]), a(3), a(2, 1) + 10)": [[1, 11, 3], [1, 12, 3]],
    "np.where(np.array([[0], [-2]]), a(3), a(2, 1) + 10)": [[11, 11, 11], [1, 2, 3]],
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    path = tmp_path_factory.mktemp("mxnet") / "outcomes.json"
    python = Path(__file__).parents[2] / ".venv-mxnet/bin/python"
    environment = os.environ | {"MXNET_ENGINE_TYPE": "NaiveEngine"}
    subprocess.run([python, mxnet_calls.__file__, path], env=environment, check=True)
    return json.loads(path.read_text())


@pytest.mark.parametrize("call", list(mxnet_calls.calls()))
@pytest.mark.parametrize("backend", ["jit", "numpy"])
def test_it_gives_what_mxnet_gives(outcomes, backend, call):
    with op.using(backend=backend):
        ours = mxnet_calls.outcome(mx, call)
    if call in MXNET_IS_WRONG:
        assert ours["values"] == MXNET_IS_WRONG[call]
    else:
        assert ours == outcomes[call]
