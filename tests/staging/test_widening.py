"""Narrow rows that are joined into wide ones."""

import numpy as np
import pytest
from guarding import guarded
from judging import assert_same

import onepass as op
from onepass.staging import stages


def scale(table, vector):
    table *= vector
    return table


def fill_some(table, vector):
    np.copyto(table, vector, where=table > 50)
    return table


WIDENED = {
    "standardise": lambda table, vector: (table - vector) / (vector[::-1] + 1),
    "two results": lambda table, vector: (table + vector, table > vector),
    "gather": lambda table, vector: vector[table.astype("i4") % len(vector)] + vector,
    "in place": scale,
    "masked": fill_some,
}


def widens(function, dtype, rows, width, monkeypatch):
    counts, widened = [], stages.widened

    def counting(*arguments):
        counts.append(len(found := widened(*arguments)))
        return found

    def operands():
        generator = np.random.default_rng(0)
        table, vector = (generator.integers(1, 99, shape).astype(dtype) for shape in ((rows, width), width))
        return table if function in (scale, fill_some) else guarded(table, True), guarded(vector, True)

    monkeypatch.setattr(stages, "widened", counting)
    with op.using(backend="jit"), op.profile() as profile:
        result = op.fuse(function)(*operands())
    assert_same(result, function(*operands()))
    assert profile.events[0].backend == "jit"
    return max(counts) > 1


@pytest.mark.parametrize(("dtype", "rows", "width"), [("f8", 9600, 30), ("f4", 16001, 17), ("u1", 2103, 127)])
@pytest.mark.parametrize("name", WIDENED)
def test_a_vector_down_narrow_rows(name, dtype, rows, width, monkeypatch):
    assert widens(WIDENED[name], dtype, rows, width, monkeypatch)


@pytest.mark.parametrize(
    "function",
    [lambda table, vector: table[:, 1:] - vector[1:], lambda table, vector: table - vector + table[:, :1]],
)
def test_rows_that_do_not_follow_on_stay_apart(function, monkeypatch):
    assert not widens(function, "f8", 10_000, 30, monkeypatch)
