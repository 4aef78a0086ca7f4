"""`explain` tells why, and leaves things as they were."""

import collections
import contextlib
import functools
import json
import os
import queue
import re
import textwrap
import time
import types
import warnings

import numpy as np
import pytest
from judging import assert_same
from random_programs import describe

import onepass as op
from onepass.fusion.report.undoing import UndoLog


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


class Settings:
    rate = 0.5

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = value


class Slotted:
    __slots__ = ("value",)


def long_helper(x):
    for _ in range(2):
        x *= 0.5
        x += 3


inexact = op.fuse(long_helper, exact=False)

STORES = {
    "a long helper": "time.time(); [long_helper(box.x) for _ in range(5)]",
    "a long loop": "for i in range(2000): box.x[i % 9] += 1\n    box.n += 1; box.x *= 2",
    "a long loop's later stores": """for i in range(3000):
        box.x[i % 9] += 1
        if i == 2900:
            box.n = 1; box.row.append(1); box.table['c'] = 1; box.slotted.value = 1; box.settings.level = 2
            Settings.new = 1; long_helper(box.x); given[0]['x'][0] = 9; box.queue.append(1); box.counts['a'] += 1""",
    "a long loop's globals and cells": """global NEW; nonlocal cell
    for i in range(3000):
        if i == 2900: NEW = cell = box.x[0] = 5""",
    "a long loop's iterator": "for x in [np.ones(2)] * 3000 + [box.x]: x[0] += 1",
    "a long loop's computed names": "for i in range(3000): box.x[0] += 1; i == 2900 and setattr(box, 'n', 4)",
    "another fused function": "inexact(box.x)",
    "an exception": "box.x += 1; box.n = 1; raise KeyError",
    "list methods": "box.row.append(4); box.row.pop(0); box.row.sort(reverse=True); box.row += [1]",
    "slices": "box.row[1:] = []; del box.row[0]",
    "dict methods": "box.table.pop('a'); box.table.update(a=5, c=1); box.table |= {'d': 1}",
    "deletions": "del box.table['a'], box.n",
    "other containers": "box.seen.add(1); box.queue.appendleft(1); box.counts['a'] += 1; box.bytes[0] = 1",
    "a class's attribute": "box.settings.rate = 2; Settings.rate = 3; Settings.new = 1",
    "a setter": "box.settings.level = 2",
    "a slot": "box.slotted.value = 1",
    "setattr": "setattr(box, 'n', 4); delattr(box, 'row')",
    "globals and cells": "global NEW; nonlocal cell; NEW = cell = 5",
    "records and objects": "box.records['a'] = 2; box.objects[0] = 3; box.x.flat[3] = 8",
    "foreign code on arguments": "np.random.default_rng(0).shuffle(given[0]['x']); list.clear(given)",
}


@pytest.mark.parametrize("name", STORES)
def test_what_the_function_stored_is_restored(name):
    def state():
        plain = [
            list(box.table),
            list(box.queue),
            set(box.seen),
            bytes(box.bytes),
            repr(box.records),
            list(box.objects),
        ]
        named = [set(vars(Settings)), Settings.rate, hasattr(box.slotted, "value"), "NEW" in space]
        return describe([box.x, given, vars(box.settings), box.counts, box.table, box.row, box.n], []), plain, named

    source = f"def function(given):\n    cell\n    {STORES[name]}".replace("    cell\n    global", "    global")
    box = types.SimpleNamespace(x=np.ones(999), n=0, row=[1, 2, 3], table={"a": 1, "b": 2}, seen=set())
    vars(box).update(queue=collections.deque(), counts=collections.Counter(), bytes=bytearray(2), slotted=Slotted())
    vars(box).update(settings=Settings(), records=np.ones(3, [("a", "f4")]), objects=np.ones(2, object))
    space, given = {**globals(), "box": box}, [{"x": np.arange(99.0)}]
    exec("def make(cell):\n" + textwrap.indent(source, "    ") + "\n    return function", space)
    before, function = state(), space["make"](1)
    with pytest.raises(KeyError) if name == "an exception" else contextlib.nullcontext():
        op.fuse(function).explain(given)
    assert state() == before
    assert function.__closure__[0].cell_contents == 1


def test_a_long_loop_runs_without_hooks_and_what_follows_is_described(monkeypatch):
    def function(x):
        for i in range(len(x)):
            x[i] += 1
        return x * 2 + 1

    x, writes, save = np.zeros(300_000), [], UndoLog.save
    monkeypatch.setattr(UndoLog, "save", lambda log, thing: writes.append(1) or save(log, thing))
    text = op.fuse(function).explain(x)
    assert "so it is native" in text and "kernel (jit): multiply, add" in text and "getitem" not in text
    assert len(writes) < 1000 and not x.any()


class Particle:
    __slots__ = ("hits", "place")
    made = 0

    def __init__(self):
        self.place, self.hits = np.zeros(2), 0

    def __iadd__(self, step):
        self.place[0] += step
        return self

    @op.fuse
    def hit(self):
        self.hits += 1
        Particle.made += 1


def test_a_long_loop_is_undone_whatever_leads_to_its_stores_but_foreign_effects_stay():
    def function(particles):
        for i in range(4000):
            table[i % 2] += 1
            if i >= 3995:
                particles["all"][0] += 1
                bound(), partial(), next(generator), cached(i)
                holder.queue.put(i)

    def counting():
        while True:
            yield log.append(1)

    first, second, table, log, spare = Particle(), Particle(), np.zeros(2), [], np.zeros(2)
    bound, partial, generator = second.hit, functools.partial(np.add, spare, 1, out=spare), counting()
    cached, holder = functools.lru_cache(4)(lambda i: log.append(i)), types.SimpleNamespace(queue=queue.Queue())
    assert "so it is native" in op.fuse(function).explain({"all": [first]})
    assert not (table.any() or spare.any() or first.place.any() or second.hits or Particle.made or log)
    assert (holder.queue.qsize(), cached.cache_info().currsize) == (5, 4)


def test_it_does_not_pass_for_what_ordinary_calls_do():
    fused, x = op.fuse(lambda x: [(x[:end] * 2).sum() for end in range(5000, 9000, 100)]), np.ones(9000)
    text = fused.explain(x)
    assert "40 times, in other shapes" in text and "ordinary calls may run otherwise" in text
    fused(x)
    assert re.search(r"After 1 ordinary call it is \w+", fused.explain(x))


@pytest.mark.skipif(os.name == "nt", reason="Windows does not date the writes to a mapped file")
def test_a_mapped_file_that_is_only_read_is_not_written(tmp_path):
    mapped = np.memmap(path := tmp_path / "mapped", float, "w+", shape=1 << 14)
    mapped.flush()
    os.utime(path, (0, 0))
    op.fuse(lambda x: (time.time(), x * 2)).explain(mapped)
    mapped.flush()
    assert path.stat().st_mtime == 0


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


def test_random_numbers_are_drawn_once():
    def noisy(x, numbers):
        return x + numbers.random(len(x))

    explained, plain = np.random.default_rng(0), np.random.default_rng(0)
    assert "It can be replayed" in op.fuse(noisy).explain(np.ones(999), explained)
    noisy(np.ones(999), plain)
    assert explained.random() == plain.random()
