"""Random loop programs: changing types, overflow, bad indices, aliases, and exits in every kind of place."""

import random
import re
import textwrap
import types

import numpy as np
from natively import AsAWhole, ByLoops, copied, outcome_of

from onepass.fusion.native.program import Tier
from onepass.fusion.native.regions import FAULT

MODULE = """
import contextlib, itertools, math, sys
import numpy as np

def peek():
    variables = sys._getframe(1).f_locals
    LOG.append([(name, repr(variables[name])) for name in "abcijkmt" if name in variables])
peek = peek.__call__
foreign = LOG.append.__call__

def draw(state, t=1):
    state[0] += 1
    m = state[0] * 7
    return m % t

def clamp(t, low, high):
    if t < low:
        return low
    return high if t > high else t

def noisy(state, t):
    for m in range(3):
        state[1] += m
        if state[1] % 11 == 3:
            peek()
    return t

def halve(t):
    return t / 2

def guarded(t, m):
    try:
        return t / m
    except ZeroDivisionError:
        return -1

def function(x, y, table, counts, items, box, a, b, c, rng):
    global G
    i = j = k = 1
    v, w = x[:4], y[1:5]
{body}
    return a, b, c, i, j, k, v, w
"""

NUMBERS = [
    "a",
    "b",
    "c",
    "a",
    "b",
    "i",
    "j",
    "k",
    "box.value",
    "G",
    "2",
    "3",
    "0",
    "-1",
    "0.5",
    "1e200",
    "2**62",
    "True",
]
NUMBERS += [
    "x[$I]",
    "x[$I]",
    "y[$I]",
    "table[$I, $I]",
    "table[$I][$I]",
    "counts[$I]",
    "items[$I]",
    "len(items)",
    "v[i % 4]",
]
INDICES = ["i", "j", "i", "j", "k", "i - 1", "j - 2", "(i + j) % 6", "0", "-1", "counts[i % 6] % 6", "i * j"]
EXPRESSIONS = [
    *(f"($E {symbol} $E)" for symbol in ["+", "-", "*", "+", "-", "*", "/", "//", "%", "<", ">=", "==", "!="]),
    *("($E ** 2)", "($E ** $N)", "(-$E)", "abs($E)", "min($E, $E)", "max($E, $E, $N)", "($E if $E > $N else $E)"),
    *("($E and $E)", "($N or $E)", "(not $E)", "(0 < $E < 5)", "int($E)", "float($E)", "round($E)", "bool($E)"),
    *(
        "(int($E) & 255)",
        "(counts[$I] << j)",
        "(i << $I)",
        "(k >> 1 ^ counts[$I])",
        "(~counts[$I] | i)",
        "divmod($E, $N)[1]",
    ),
    *("math.sqrt($E)", "math.exp($E)", "math.log($E)", "math.floor($E)", "math.sin($E)", "math.copysign(1, $E)"),
    *("np.exp($E)", "np.log($E)", "np.sqrt($E)", "np.abs($E)", "np.sign($E)", "np.isnan($E)", "np.minimum($E + 1, 3)"),
    *("np.float32($E)", "np.int64($E)", "np.uint8($E)", "np.floor($E)", "np.arctan2($E, $N)", "($E * 1j + $N).imag"),
    *("abs(complex($N, $N) * $E)", "(complex(i, j) / (1j + $N)).real", "(np.complex128($N) * 2j - $E).real"),
    *("draw(counts, $N)", "clamp($E, $N, 4)", "noisy(counts, $E)", "guarded($E, $N)", "($N, $E)[i % 2]"),
    *("sum(t * $N for t in items)", "len([t for t in x if t > $N])", "max(t + $N for t in v)", "($N in items)"),
]
STATEMENTS = [
    *(
        "$V = $E",
        "$V = $E",
        "$V += $E",
        "$V += $E",
        "$V *= $N",
        "$V, $V = $E, $V",
        "k += 1",
        "k = $I",
        "x[i] = x[i - 1] * $N",
        "y[j + 1] += y[j - 1] + x[i + 1]",
    ),
    *("x[$I] = $E", "y[$I] += $E", "table[$I, $I] = $E", "table[$I][$I] -= $N", "counts[$I] += 1", "counts[$I] = $E"),
    *(
        "x[$I], y[$I] = y[$I], $E",
        "items[$I] = $E",
        "items.append($E); items.pop(0)",
        "box.value = $E",
        "box.value += $N",
    ),
    *("G = $E", "v = table[$I, :4]", "v, w = w, v", "w = v[::-1]", "v[$I % 4] = $E", "box.rows.append(w)"),
    *("if $E > $N: continue", "if $E > 7: break", "if $E == 3: return $E, i", "assert $E != 5"),
    *("if i == j: foreign($E)", "if $E > 2: peek()", "if k == 4: raise KeyError($N)"),
]
LOOPS = [
    *(
        "for $C in range(6):",
        "for $C in range(i % 3, 6):",
        "for $C in range(5, -1, -2):",
        "for $C in reversed(range(4)):",
    ),
    *(
        "for $C, $V in enumerate(x):",
        "for $V, $C in zip(y[::-1], range(5)):",
        "for $V in items:",
        "for w in table[:, 2:6]:",
    ),
    *(
        "for i, j in np.ndindex(2, 3):",
        "for i, j in itertools.product(range(k), range(2)):",
        "for $V in (1, 2.5, $N):",
        "for $V in reversed(items):",
        "for $V in map(abs, items):",
    ),
    "while box.fuel > 0 and $E != 9:\n    box.fuel -= 1",
]
BLOCKS = [
    *("if $E > $N:\n    BLOCK", "if $E:\n    BLOCK\nelse:\n    BLOCK"),
    "try:\n    BLOCK\nexcept (ArithmeticError, IndexError, ValueError, Warning):\n    k += 1",
    "try:\n    BLOCK\nfinally:\n    counts[2] += 1",
]
AROUND = [
    *["BLOCK"] * 3,
    "try:\n    BLOCK\nexcept Exception as error:\n    foreign(repr(error))\n    peek()",
    "with contextlib.suppress(Exception):\n    BLOCK",
    "with np.errstate(all='ignore'):\n    BLOCK",
]
# Loops that are long and straight enough for vectors.
_LONG = ["p[i]", "q[i]", "p[i + 1]", "q[i - 1]", "p[k + i]", "q[j]", "p[3]", "i", "a", "2", "0.5", "p[2:][i]"]
ON_VECTORS = {
    "alone": 4,
    "arrays": [
        *_LONG * 2,
        *(f"($A {symbol} $A)" for symbol in ["+", "-", "*", "/", "+", "-", "&"]),
        *(
            "(-$A)",
            "abs($A)",
            "max($A, $A)",
            "math.sqrt($A)",
            "np.exp($A)",
            "np.sqrt($A)",
            "np.float32($A)",
            "halve($A)",
            "clamp($A, 0.0, $A)",
        ),
    ],
    "statements": [
        f"p, q = box.long; p, q = {pair}\nfor {head}:\n    {body}"
        for pair in ("p, q", "q, p", "p, p", "p[1:], p", "p, p[9:]", "p, q[::-1]")
        for head in ("i in range(1, 30)", "i, a in enumerate(q[:30])", "i, b in zip(range(38), p)")
        for body in (
            *("p[i] = $A", "t = $A; q[i] += t", "p[i + 1] = $A; q[i] = $A", "m = $A; p[i] = m; p[i] -= $A"),
            "if $A > 1: t = $A; p[i] = t\n    else: m = $A; q[i] -= m",
            "p[i] = $A\n    if i >= 11 and p[i] != 2: p[i] += q[i - 11]; t = p[i] > $A",
            "t = $A\n    if t == 6: break\n    if $A < t: continue\n    p[i] = t if i > 20 else $A",
            "c = $A / 3 + c\n    if $A > 1: G += 1; a -= $A",
            "if $A > 2: c += $A\n    elif q[i] < 1: c -= 1\n    b += $A > 0",
            "if q[i] > 1: c += q[i]\n    b = b + 1 if $A > 0 else b * 3 // 2",
        )
    ],
}
# Loops whose iterations are independent, or nearly so.
ON_THE_TEAM = {
    "alone": 8,
    "arrays": [
        *("p[i]", "q[i]", "q[i - 1]", "p[i + 1]", "r[i, 1]", "r[i][2]", "q[i : i + 3].sum()", "i", "a", "x[i % 7]"),
        *("q[i]", "q[i]", "i", "(q[i % 9 :][:6] * 2).max()", "len(p)", "G", "box.value", "items[i % 6]", "r[i].min()"),
        *(f"($A {symbol} $A)" for symbol in ["+", "-", "*", "/", "//"]),
        *("math.sqrt($A)", "np.exp($A)", "clamp($A, 0, 3)", "(1 / (i - 21))", "guarded($A, i - 9)"),
    ],
    "statements": [
        f"p, q = box.long; p, q = {pair}; r = box.tall\nfor {head}:\n" + textwrap.indent(body, "    ")
        for pair in ("p, q", "q, p", "p, q", "p, p", "p[20:], p[:30]", "p, q[::-1]")
        for head in ("i in range(1, 39)", "i, b in enumerate(q[:30])", "i in range(-3, 44)")
        for body in (
            "if $A > 1:\n    t = $A\n    p[i] += t",
            "for m in range(i % 4):\n    r[i, m] += $A\np[i] -= 1",
            "t = r[i] * 2\nm = t + $A\nr[i, 1:] = m[:-1]\nif i == 25: break",
            "p[i] += 1\nif $A > 4: continue\nm = $A\nif i == 17: peek()",
            "t = r[i]\nfor m in range(3):\n    t[m] = $A\n    if t[m] > 2: break",
            "for m in range(9):\n    if q[m + i % 9] > 5.5:\n        t = $A\n        r[i, m] = t",
            "box.tall[i, 0] += $A\nif i % 5: r[i, 1] = $A",
        )
    ],
}
ON_ARRAYS = {
    "arrays": [
        *("v", "w", "v", "w", "x[1:5]", "y[::-1][:4]", "table[$I, 2:]", "table[:4, $I]", "counts[:4]", "x[$I:][:4]"),
        *(f"($A {symbol} ${other})" for symbol in ["+", "-", "*", "/"] for other in "AN"),
        *(
            "($N - $A)",
            "(-$A)",
            "abs($A)",
            "($A ** 2)",
            "($A ** $N)",
            "($A // $N)",
            "($A % $A)",
            "($A > $A)",
            "($A == $N)",
        ),
        *("np.exp($A)", "np.log($A)", "np.sqrt($A)", "np.arctan2($A, $A)", "np.where($A > $N, $A, $N)", "np.sign($A)"),
        *("np.clip($A, 0.5, 3)", "$A.astype(np.float32)", "$A.astype(int)", "$A.copy()", "np.array($A)", "np.flip($A)"),
        *("np.zeros(4)", "np.ones_like($A)", "np.full(4, $N)", "np.arange(i, i + 4)", "np.array([$N, 1, $E, 2])"),
        *("x[counts[:4] % 6]", "$A[counts[2:]]", "np.sort($A)", "$A.argsort()", "np.cumsum($A)", "np.roll($A, $I)"),
        *(
            "(table[:4, :4] @ $A)",
            "($A @ table[2:, 1:5])",
            "np.dot(table[:4, 2:], $A)",
            "($A * 1j * $A).copy().astype('c8').sum().imag * v",
        ),
        *(
            "($A[:, None] * $A).sum(0)",
            "(table[:4] - $N).sum(axis=1)",
            "table[:, 2:].mean(axis=0)",
            "table.T[2:].max(1)",
            "(table - table.sum(1, keepdims=True))[$I, :4]",
            "table.min(axis=0, keepdims=True)[0, 2:]",
        ),
        *(
            "np.outer($A, $A)[$I]",
            "np.concatenate(($A[:1], $A[1:]))",
            "$A.reshape(2, -1).T.flatten()",
            "np.asarray($A)",
        ),
        *("np.linalg.solve(np.eye(4) * 9 + table[:4, :4], $A)", "np.exp(table / 9)[1, :4]", "(table.T + x)[$I, :4]"),
        *("rng.random(4)", "rng.normal($N, 2, size=4)", "rng.integers(9, size=(4,))"),
    ],
    "expressions": [
        *(
            "$A.sum()",
            "np.sum($A)",
            "$A.mean()",
            "np.std($A)",
            "$A.var()",
            "($A + 1).max()",
            "np.min($A + 1)",
            "$A.prod()",
        ),
        *("$A.argmax()", "np.argmin($A)", "$A.any()", "np.all($A)", "np.count_nonzero($A)", "($A @ $A)", "$A[$I]"),
        *(
            "np.dot($A, $A)",
            "np.dot(x[:i], y[:i])",
            "(x[i:] @ y[i:])",
            "np.linalg.norm($A)",
            "x[i:j].sum()",
            "len($A[$A > 1])",
        ),
        *(
            "np.searchsorted(np.sort(x), $N)",
            "(table * $N).sum()",
            "table[1:, $I:].sum()",
            "table.argmax()",
            "$A[$A > $N].sum()",
        ),
        *(
            "np.cross($A[:3], $A[1:])[0]",
            "np.diff($A)[1]",
            "rng.random()",
            "rng.standard_normal()",
            "rng.integers(-2, $I)",
        ),
        *(
            "rng.uniform($N, 5)",
            "rng.poisson($N)",
            "rng.choice($A)",
            "rng.choice([1, $N])",
            "rng.choice($I)",
            "np.median($A)",
            "np.median(table[:3, :3])",
            "np.isclose($N, $N)",
            "np.round($E, 1)",
            "np.interp($N, np.sort(x), y)",
            "np.max([$N, 1])",
            "np.sum(items)",
            "np.array(items, float)[$I]",
            "rng.exponential($N)",
            "np.clip($N, 0.5, 2)",
        ),
    ]
    * 2,
    "statements": [
        *("v = $A", "w = $A", "v, w = $A, v", "v += $A", "w *= $N", "w /= $A", "v **= 2", "x[:4] = $A", "y[2:] += $A"),
        *(
            "x[1:] = x[:-1]",
            "y[::-1] = x",
            "table[$I] = $N",
            "table[:, :4] = $A",
            "table[1:5, $I] -= $A",
            "table[:] = table.T",
        ),
        *(
            "x[i:j] = $N",
            "x[$I:$I:$I] *= 2",
            "x[x > $N] = $N",
            "x[counts[:4]] = $A",
            "x[:2] = $N, $E",
            "table[[i, j]] = table[[j, i]]",
            "np.add($A, 1, out=v)",
        ),
        *("box.rows.append($A)", "box.last = $A", "v.fill($N)", "box.rows.append(table * $A[0] + table.T)", "$A"),
        *(
            "box.rows.append(table.T * 2)",
            "box.rows.append(np.cross(x[:3], x[3:]))",
            "box.rows.append(np.zeros_like(table))",
            "box.rows.append(x[$I:$I:-1])",
        ),
    ]
    * 2,
}


class Writer:
    def __init__(self, seed, expressions=(), statements=(), arrays=(), alone=0):
        """The three lists are further templates. In them `$A` becomes one of the `arrays`.

        In so many programs out of eight, one of the `statements` stands `alone`, which is far quicker to compile.
        """
        self._own_statements = statements if seed // 8 % 8 < alone else ()
        self.pick = random.Random(seed).choice
        self.expressions, self.statements, self.arrays = (
            [*EXPRESSIONS, *expressions],
            [*STATEMENTS, *statements],
            arrays,
        )

    def fill(self, template, depth=2):
        def replacement(match):
            choices = {"N": NUMBERS, "I": INDICES, "V": "abc", "C": "ij", "A": self.arrays if depth > -2 else "vw"}
            choices["E"] = self.expressions if depth > self.pick([0, 0, 1]) else NUMBERS
            return self.fill(self.pick(choices[match[1]]), depth - 1)

        return re.sub(r"\$(\w)", replacement, template)

    def nested(self, template, block):
        while "BLOCK" in template:
            head = template[: template.index("BLOCK")].rpartition("\n")[2]
            template = template.replace("BLOCK", textwrap.indent(block(), head).lstrip(), 1)
        return template

    def loop(self, depth):
        body = textwrap.indent(self.pick(["BLOCK", BLOCKS[2]]), "    ")
        return self.nested(f"{self.fill(self.pick(LOOPS), 1)}\n{body}", lambda: self.block(depth - 1))

    def statement(self, depth):
        kind = self.pick(["simple"] * 4 + ["loop", "block"]) if depth > 0 else "simple"
        if kind == "block":
            return self.nested(self.fill(self.pick(BLOCKS), 1), lambda: self.block(depth - 1))
        return self.loop(depth) if kind == "loop" else self.fill(self.pick(self.statements))

    def block(self, depth):
        return "\n".join(self.statement(depth) for _ in range(self.pick([1, 2, 3])))

    def source(self):
        own = self._own_statements
        body = self.nested(self.pick(AROUND), lambda: self.fill(self.pick(own)) if own else self.loop(3))
        body += "\npeek()" if own else self.pick(["", "", "\npeek()"])
        return MODULE.format(body=textwrap.indent(body, "    "))


def arguments(seed):
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)

    def array(*shape):
        dtype = np.dtype(pick(["f8"] * 6 + ["f4", "f4", "i8", "i8", "i4", "u1", ">f8", "?"]))
        values = numbers.integers(0, 9, shape) / pick([1, 3]) - (dtype.kind in "if") * 2
        if dtype.kind == "f" and pick([0, 0, 1]):
            values.flat[pick(range(values.size))] = pick([np.nan, np.inf, -0.0, 1e30])
        return values.astype(dtype, order=pick("CCF"))

    table, x = array(6, 6), array(6)
    y = pick([x, x[::-1], table[2], table[:, 1], array(12)[::2], array(6)])
    counts = numbers.integers(1, 9, 6).astype(pick(["i8", "i8", "i4", "u8", "i1"]))
    items = pick([[1, 2, 3, 4, 5, 6], [0.5, 2.0, -3.0, 0.0, 1e-3, 7.0], [1, 2.5, 0, np.float64(3), True, -4]])
    starts = [pick([0, 0.0, 1, 1.5, np.float32(2), np.int64(3), np.float64(-1)]) for _ in range(3)]
    return (
        x,
        y,
        table,
        counts,
        items,
        types.SimpleNamespace(value=1, fuel=12, rows=[], last=x, long=(array(40), array(40)), tall=array(40, 9)),
        *starts,
        numbers,
    )


def compare(seed, **templates):
    """Returns how many iterations native code has run."""
    source, iterations = Writer(seed, **templates).source(), 0
    pick = random.Random(seed).choice
    action, modes = pick(["always", "always", "error"]), pick(["warn", "warn", "ignore", "raise"])

    def run(way):
        space = {"__name__": "program", "LOG": [], "G": 2}
        exec(compile(source, f"<program {seed}>", "exec"), space)
        function = way(space["function"])
        function.tier = Tier.DRAFT if seed // 4 % 2 else Tier.OPTIMISED
        with np.errstate(all=modes, under="ignore"):
            given = [copied(arguments(seed + call // 2)) for call in range(3)]
            return function, [outcome_of(function, each, action, lambda: (space["LOG"], space["G"])) for each in given]

    expected = run(lambda function: function)[1]
    for way in (ByLoops, AsAWhole) if seed % 3 == 0 else (ByLoops,):
        native, found = run(way)
        assert found == expected, (
            f"program {seed}, {way.__name__}\n{source[source.index('    global G') :]}{_difference(expected, found)}"
        )
        assert not [each.failure for each in native.runners if each.failure.startswith(FAULT)], seed
        iterations += sum(runner.iterations for runner in native.runners)
    return iterations


def _difference(expected, found):
    if isinstance(expected, list | tuple) and type(found) is type(expected) and len(found) == len(expected) > 0:
        place = next(place for place, pair in enumerate(zip(expected, found, strict=True)) if pair[0] != pair[1])
        if isinstance(expected[place], list | tuple | dict):
            return f"[{place}]{_difference(expected[place], found[place])}"
    if isinstance(expected, dict):
        return _difference([*expected.values()], [*found.values()])
    return f" plain {expected}\n native {found}"
