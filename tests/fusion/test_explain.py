"""`explain` tells why, and leaves things as they were."""

import json
import re
import warnings

import numpy as np
import pytest
from judging import assert_same

import onepass as op


class Field:
    def __init__(self):
        self.u, self.v, self.steps = np.ones((512, 512)), np.ones((512, 512)), 0

    @op.fuse
    def step(self, x):
        x += 1
        self.u[1:] = np.sort(x * 2)[1:] + np.roll(self.v, 1)[1:]
        self.v, self.steps = self.u * 2, self.steps + 1


def test_kernels_and_breaks_have_their_lines_and_times():
    field, x, first = Field(), np.zeros((512, 512)), Field.step.__wrapped__.__code__.co_firstlineno
    v, text = field.v, field.step.explain(x)
    header, kernel, pause, *_, verdict = text.splitlines()
    assert re.fullmatch(r"step: \d kernels, 1 break, [\d,]+ bytes moved by kernels", header)
    assert kernel.startswith(
        "  kernel (jit): add, multiply -> float64[512, 512] in place, float64[512, 512]; reads 2,097,152 bytes"
    )
    assert re.fullmatch(rf"  break at sort: no kernel has it \[test_explain.py:{first + 3}, [\d.]+ ms\]", pause)
    assert re.fullmatch(r"It can be replayed, in [\d.]+ ms. The plain function takes [\d.]+ ms.", verdict)
    assert repr(text) == text
    assert (field.v is v, field.steps) == (True, 0)
    assert_same([x, field.u], [np.zeros((512, 512)), np.ones((512, 512))])


def test_foreign_effects_happen_once_and_are_named(capsys):
    text = op.fuse(lambda x: [print("turn") or x * each for each in range(3)]).explain(np.ones(99))
    assert capsys.readouterr().out == "turn\n" * 3
    assert re.search(r"break at print: .*print after the arithmetic.*, 3 times", text)
    assert "It cannot be replayed: print is foreign code" in text


def test_names_stay_text():
    def function(x):
        return x + 1

    function.__name__ = "a\x1b[2J\nb"
    assert op.fuse(function).explain(np.ones(99)).startswith(r"a\x1b[2J\nb: 1 kernel")


@pytest.mark.parametrize("action", ["error", "default"])
def test_a_profile_and_its_trace_show_the_inside_of_traced_and_replayed_calls(action, tmp_path):
    @op.fuse
    def function(x):
        x += 1
        return np.sort(x * 2) + 1

    with op.using(backend="jit"), op.profile() as profile, warnings.catch_warnings(action=action):
        for _ in range(3):
            function(np.ones(999))
    line = f"{__file__}:{function.__wrapped__.__code__.co_firstlineno + 3}"
    for event in profile.events:
        assert [(part.kind, part.name, part.line) for part in event.parts] == [
            ("kernel", "add, multiply", line),
            ("break", "sort", line),
            ("kernel", "add", line),
        ]
        assert 0 < sum(part.seconds for part in event.parts) < event.seconds
    profile.save_trace(tmp_path / "trace.json")
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [span["cat"] for span in spans].count("kernel") == 6
