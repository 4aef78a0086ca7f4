"""Seeded random programs, fused and plain: equal results, equal effects on their arguments, equal exceptions.

Every intermediate is named, so NumPy never reuses a temporary. ONEPASS_FUZZ_CASES adds programs: one for every
hundred cases, since each has kernels to compile.
"""

import functools
import os
import random
import re
import types
import warnings

import numpy as np
import pytest
from judging import FLOATS, INTEGERS, LAYOUTS, assert_same

import onepass as op
from onepass import backends
from onepass.fusion import call, replay, tape

CASES = 60 + int(os.environ.get("ONEPASS_FUZZ_CASES", "0")) // 100
FIRST_SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0")) * 1_000_000
BATCH = 20
CORRUPTS_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.2.2"
"""There, comparing an array with an integer beyond its range frees a stray pointer, and later calls go wrong."""

DTYPES = ["?", *INTEGERS, *FLOATS, "f4", "f4", "f8", "i8", "i4"]
SHAPES = [(37,), (70,), (6, 20), (5, 1, 9), (4, 6, 3), (2, 3, 4, 5), (130, 3), (9, 9), (1, 33), (40, 70), (140, 130)]
SCALARS = ["2", "3", "-1", "0", "300", "0.5", "-2.5", "True", "np.float32(1.5)", "np.int8(3)", "np.float64(2)", "2**70"]

# In a statement, {a}, {b} and {c} are arrays, {s} is a number, and {x} and {y} are either.
EXPRESSIONS = [
    *(
        f"{{a}} {sign} {{x}}"
        for sign in ("+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "&", "|", "^", ">>", "<<")
    ),
    *["{a} + {b}", "{a} * {x}", "{x} - {a}", "{x} / {a}", "{x} > {a}"] * 3,
    *("-{a}", "~{a}", "abs({a})", "{a} ** 2", "np.sqrt({a})", "np.floor({a})", "np.rint({a})", "np.isnan({a})"),
    *("np.logical_and({a}, {x})", "np.logical_not({a})", "np.square({a})", "np.isfinite({a})", "np.fabs({a})"),
    *("np.maximum({a}, {x}) + 0", "op.minimum({a}, {x}) + 0", "np.clip({a}, {x}, {y}) + 0", "{a}.clip(max={s}) + 0"),
    *["np.where({a}, {x}, {y})", "op.where({a} > 1, {x}, {b})", "np.select([{a} > 2, {b} < 1], [{c}, {x}], {s})"] * 2,
    *["{a}.astype({floating})", "{a}.astype({floating}, order={order})", "{a}.astype(bool)", "{a}.copy()"] * 2,
    *("np.copy({a})", "op.add_n([{a}, {b}, {x}])", "op.ascontiguousarray({a})", "op.multiply({a}, {x})"),
    *["{a}[{key}]"] * 8,
    *("{a}.T", "{a}.T", "{a}.reshape(-1)", "{a}.reshape(len({a}), -1)", "{a}.ravel()", "np.flip({a}, {axis})"),
    *("{a}.reshape(-1, 2)", "np.moveaxis({a}, 0, -1)", "{a}.squeeze()", "np.expand_dims({a}, {axis})"),
    *("np.array_split({a}, 2, {axis})[1]", "op.array_split({a}, 2, {axis}, copy=True)[0]"),
    *("np.broadcast_to({a}, (2, *{a}.shape))", "{a}[1:] - {a}[:-1]", "{a}[..., 1:] + {a}[..., :-1]"),
    *(
        "{a}[{i}]",
        "{a}[:, {i}]",
        "{a}[..., {i}]",
        "{a}[{i}, 0]",
        "{a}[{i}, None, ::-1]",
        "{a}[{i} * 9]",
        "{a}[[0, -1]]",
    ),
    *("{a}[0, :, {i}]", "np.take({a}, {i}, {axis})", "{a}.take({i} * 7, {axis}, mode={mode})", "np.take({a}, {i})"),
    *("op.take({a}, {i}, {axis}, mode='fill', fill_value={s})", "np.take_along_axis({a}, ({a} > 1) * -1, {axis})"),
    *("np.concatenate([{a}, {b}], {axis})", "np.stack([{a}, {b}, {a}], {axis})", "op.concatenate(({a}, {a}), {axis})"),
    *(
        "{a}.sum({axis}, keepdims=True)",
        "np.cumsum({a}, {axis})",
        "{a}[{a} > 1]",
        "np.asarray({a})",
        "np.sort({a} + 0)",
    ),
    *("{a} if {b}.any() else {c}", "{a} + {b}.ravel()[0]", "np.zeros_like({a})", "np.atleast_2d({a})", "{a}.real"),
    *("{a} + outside", "{a} * shared", "outside", "inner({a}, {x})", "np.broadcast_arrays({a}, outside)[{bit}]"),
]
EXPRESSIONS += ["({a} > 1).astype({integer}) * 100", "{a}[np.isfinite({a}).astype({integer})[..., 0] * 0]"]
STATEMENTS = [
    *["{a} += {x}", "{a} *= {x}", "{a} -= {b}"] * 2,
    *(
        "{a}[...] = {b} > {x}",
        "{a}[{key}] = {s}",
        "{a}[{key}] += {s}",
        "{a}[1:] = {a}[:-1] * 2",
        "{a}[:] = {a}[::-1] + 1",
    ),
    *("np.add({b}, {x}, out={a})", "op.where({b}, {c}, {x}, out={a})", "np.copyto({a}, {b})", "{a}[{a} > 2] = 1"),
    *("outside += 1", "shared *= 2", "outside += {a}", "bump()", "{a}.fill(3)", "kept.append({a})"),
    *("kept.append({a}.copy().tolist())", "kept.append(shared.copy())", "np.asarray({a})[...] = 1"),
]


def make_sample(sample, chance, shape, dtype):
    values = np.random.default_rng(chance.getrandbits(32) + sample).uniform(0 if dtype[0] == "u" else -6, 9, shape)
    array = values > 2 if dtype == "?" else values.astype(dtype)
    if array.ndim > 2 and chance.random() < 0.2:
        return np.ascontiguousarray(array.swapaxes(0, 1)).swapaxes(0, 1)
    return LAYOUTS[chance.choice(["c"] * 8 + ["fortran", *LAYOUTS])](array)


def make_world(seed, sample=0):
    """The arguments, and the globals: an array of their own, and one that may also be an argument.

    Each `sample` has other values in the same layouts.
    """
    chance, make_array = random.Random(seed), functools.partial(make_sample, sample)
    shape, dtype = chance.choice(SHAPES), chance.choice(DTYPES)
    shapes = [shape, shape, chance.choice([shape, shape[1:] or shape, (*shape[:-1], 1), (1,)])]
    arrays = [make_array(chance, each, chance.choice([dtype, dtype, chance.choice(DTYPES)])) for each in shapes]
    if chance.random() < 0.15:
        arrays[1] = chance.choice([arrays[0], arrays[0][::-1], arrays[0][...]])
    index_shape = chance.choice([(5,), (3, 4), (shape[0],), (2, 1, 3)])
    indices = make_array(chance, index_shape, chance.choice(["i8", "i8", "i4", "u1"]))
    indices //= 6
    shared = chance.choice([arrays[0], arrays[1][...]]) if chance.random() < 0.3 else make_array(chance, shape, dtype)
    world = {"np": np, "op": op, "outside": make_array(chance, shape, dtype), "shared": shared, "kept": []}
    exec("def bump():\n    shared[0] = 1\n@op.fuse\ndef inner(a, x):\n    return a * x", world)
    return [*arrays, indices], world


def make_key(chance):
    parts = [":", "1:", ":-1", "::2", "::-1", "1:3", "-2::-2", "None", "0", "-1"]
    key = [chance.choice(parts) for _ in range(chance.randint(1, 2))]
    return ", ".join(["...", *key] if chance.random() < 0.3 else key)


def make_program(seed, is_pure=False):
    """Each line is tried as it is written, so that most of them are valid. The rest are caught in the program."""
    chance, (arguments, scope) = random.Random(~seed), make_world(seed)
    scope.update(zip(("v0", "v1", "v2", "indices"), arguments, strict=True))
    names, lines, length = ["v0", "v1", "v2"], [], chance.choice([2, 4, 7, 12, 24])

    def array():
        return chance.choice(names[-3:] if chance.random() < 0.6 else names)

    while len(lines) < length:
        is_statement, name = chance.random() < 0.22, f"v{len(lines) + 3}"
        line = chance.choice(STATEMENTS if is_statement else EXPRESSIONS).format(
            **{each: array() for each in "abc"},
            **{each: array() if chance.random() < 0.6 else chance.choice(SCALARS) for each in "xy"},
            s=chance.choice(SCALARS),
            i=chance.choice(["indices", "(indices - 1)", "indices.T"]),
            key=make_key(chance),
            axis=chance.choice([0, 1, -1]),
            bit=chance.randint(0, 1),
            floating=repr(chance.choice(FLOATS)),
            integer=repr(chance.choice(INTEGERS)),
            order=repr(chance.choice("KCFA")),
            mode=repr(chance.choice(["wrap", "clip"])),
        )
        if CORRUPTS_NUMPY and re.search("[<>]|[=!]=", line) and re.search(r"-1\b|300|\*\*70", line):
            continue
        if is_pure and re.search("outside|shared|kept|bump", line):
            continue
        line = line if is_statement else f"{name} = {line}"
        if chance.random() < 0.05:
            line = f"with np.errstate(all='ignore'): {line}"
        try:
            exec(line, scope)
        except (TypeError, ValueError, IndexError, OverflowError):
            if chance.random() < 0.1:
                handling = "indices = indices[::-1]" if is_pure else "kept.append(type(error))"
                lines.append(f"try:\n        {line}\n    except Exception as error: {handling}")
            continue
        if is_statement or (type(scope[name]) is np.ndarray and scope[name].size < 100_000):
            lines.append(line)
            names += [] if is_statement else [name]
        if len(names) > 4 and chance.random() < 0.5:  # A value that has no name any more need not be stored.
            lines.append(f"del {names.pop(chance.randrange(len(names) - 1))}")
    results = ", ".join([names[-1], *chance.sample(names, chance.randint(0, 2))])
    body = "\n    ".join(["global outside, shared", *lines, f"return [{results}]"])
    return f"def program(v0, v1, v2, indices):\n    {body}"


def outcome(source, seed, decorate):
    arguments, world = make_world(seed)
    exec(source, world)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = decorate(world["program"])(*arguments)
    errors = {str(each.message).partition(" encountered")[0] for each in caught}
    arrays = [*results, *arguments, world["outside"], world["shared"]]
    sharing = [[(one is other, np.shares_memory(one, other)) for other in arrays] for one in results]
    kept = [np.asarray(each) for each in world["kept"] if not isinstance(each, type)]
    return [*arrays, *kept], (sharing, [each for each in world["kept"] if isinstance(each, type)]), errors


def sparing_small_operations(function):
    """Traced as a large call is under "auto", where NumPy does the operations on few elements."""
    return lambda *arguments: call.run(function, arguments, {}, False, None)[0]


def check(seed, decorate=op.fuse):
    with warnings.catch_warnings(action="ignore"):
        source = make_program(seed)
        expected, expected_facts, expected_errors = outcome(source, seed, lambda function: function)
        try:
            with op.using(backend="jit"):
                got, facts, errors = outcome(source, seed, decorate)
            assert_same(got, expected, computed=True)
            assert facts == expected_facts
            assert errors <= expected_errors  # Those of values that are never used may be left out.
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise


@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + CASES, BATCH))
def test_random_programs(first):
    with op.profile() as profile:
        for seed in range(first, first + BATCH):
            check(seed)
    assert sum(event.op == "program" and event.backend == "jit" for event in profile.events) >= BATCH // 2


@pytest.mark.parametrize("first", range(FIRST_SEED + CASES, FIRST_SEED + 10 * CASES, 3 * BATCH))
def test_random_programs_whose_kernels_are_all_refused(first, monkeypatch):
    """NumPy then evaluates the recorded graphs. With nothing to compile, far more programs fit in the time."""
    monkeypatch.setattr(backends, "build", lambda problem, choice: ("numpy", None, "refused"))
    op.cache_clear()
    try:
        for seed in range(first, first + 3 * BATCH):
            check(seed, op.fuse if seed % 4 else sparing_small_operations)
    finally:
        op.cache_clear()


def check_replays(seed, backend):
    """Later calls get other values, on which the taped one's course may fail."""
    source, (_, world) = make_program(seed, is_pure=True), make_world(seed)
    exec(source, world)
    fused = op.fuse(world["program"])

    def traced(*arguments):
        return fused._player.run(arguments, {}, backend, None)[0]

    def outcome(function, sample):
        arguments, _ = make_world(seed, sample)
        try:
            results = function(*arguments)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            return arguments, type(error)
        arrays = [*results, *arguments]
        return arrays, [[(one is other, np.shares_memory(one, other)) for other in arrays] for one in results]

    for sample in (0, 0, 0, 1, 2, 3):
        (got, facts), (expected, expected_facts) = outcome(traced, sample), outcome(world["program"], sample)
        try:
            assert facts == expected_facts
            assert_same(got, expected, computed=True)
        except Exception as error:
            error.add_note(f"seed {seed}, sample {sample}:\n{source}")
            raise


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + 5 * CASES, 3 * BATCH))
def test_random_programs_replayed(first, monkeypatch):
    """All count as pure, whichever of NumPy's functions they name. Two batches in five run on kernels."""
    op.add(np.ones(1 << 19), 1)  # Signatures are written by generated code.
    plays, play = [], tape.Tape.play
    monkeypatch.setattr(tape.Tape, "play", lambda *arguments: (play(*arguments), plays.append(1))[0])
    monkeypatch.setattr(
        replay, "Surroundings", lambda _: types.SimpleNamespace(is_pure=True, are_unchanged=lambda: True)
    )
    if first // (3 * BATCH) % 5 > 1:
        monkeypatch.setattr(backends, "build", lambda problem, choice: ("numpy", None, "refused"))
    try:
        for seed in range(first, first + 3 * BATCH):
            check_replays(seed, "jit" if seed % 4 else "auto")
    finally:
        op.cache_clear()
    assert len(plays) >= 2 * BATCH
