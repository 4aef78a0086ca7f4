"""The examples, at small sizes. Each exits with an error if its result is wrong."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import onepass as op

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with op.profile() as profile:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert "jit" in {event.backend for event in profile.events}
        assert "x, same bits" in capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "command",
    [
        "image_loader.py --images 1200",
        "vegetation.py --side 1100",
        "left_join.py --orders 300000",
        "solver.py --side 300",
        "kmeans.py --points 20000",
        "wind_chill.py --rows 300000",
    ],
)
def test_example(run, command):
    run(*command.split())


def test_the_loop_over_items_is_native(monkeypatch):
    monkeypatch.setenv("ONEPASS_REPORT", "1")
    monkeypatch.setenv("ONEPASS_BACKEND", "jit")
    done = subprocess.run([sys.executable, EXAMPLES / "ising.py", "--side", "40"], capture_output=True, text=True)
    assert "x, same bits" in done.stdout and re.search(r"loop at ising.py:\d+ +native", done.stderr)


def test_embedding_from_a_folder(run, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        run("embedding.py", tmp_path)
    rows = {"word": 500, "token_type": 2, "position": 512}
    weights = {f"{name}_embeddings.weight": torch.randn(count, 96) for name, count in rows.items()}
    weights |= {f"LayerNorm.{name}": torch.randn(96) for name in ("weight", "bias")}
    save_file({f"embeddings.{name}": values for name, values in weights.items()}, tmp_path / "model.safetensors")
    run("embedding.py", tmp_path)
