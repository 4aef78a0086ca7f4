"""Random programs, and their world: arguments, an object, globals, cells and containers, with aliases."""

import random
import sys
import textwrap
import types
import zlib

import numpy as np

import onepass as op

ARRAYS = ["x", "y", "self.u", "self.inner.v", "G", "D['a']", "L[0]", "L[-1]", "cell", "self.prop", "pair[1]"]
FLOATS = ["dt", "self.rate", "SCALE", "D['k']", "0.5", "(dt * 2 - self.rate)", "2", "self.count"]
FLOATS += ["max(self.count, len(x) * 200)", "(3000 % (self.count + 7))", "min(dt, SCALE)", "D.get('j', 1.5)", "len(D)"]

MODULE = """
import collections, contextlib, dataclasses, functools, math, warnings, weakref
from numpy.lib.stride_tricks import sliding_window_view
import numpy as np
import onepass as op

def twice(a): return a + a
def shifted(a): return a - 1
def bump(a, by=1):
    a += by
    return a
def relax(a):
    for _ in range(2):
        a = a * 0.5 + 1
    return a
def recycle(a):
    if a.flags.writeable:
        a[1] = 6
def lending(a):
    try:
        yield a
        yield a * 2
    finally:
        recycle(a)
def watched(a):
    weakref.finalize(token := World(), recycle, a)
    return token
class Lease:
    def __init__(self, a): self.a = a
    def __del__(self): recycle(self.a)
def leased(a, b):
    lease = Lease(a)
    return a + b
HELPER, COMBINE, MAKE = twice, op.add, np.ones
Pair = collections.namedtuple("Pair", "first second")

@dataclasses.dataclass
class Record:
    value: object

class World:
    def scaled(self, a): return a * self.rate
    def advance(self): self.u = self.u + 1
    @property
    def prop(self): return self.inner.v

def make(cell):
    def function(self, x, y, i, dt, pair):
        global G, SCALE
{body}
    return function
"""


class Writer:
    """Every array is square, so that any two can be combined."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = []
        self.is_pure = self.random.random() < 0.6
        """Then nothing in it is foreign, so that it is replayed."""

    def pick(self, *choices):
        return self.random.choice(choices)

    def fill(self, template, depth=1):
        """Each `A` becomes an array, `E` an expression, `F` a number and `S` a slice."""
        makers = {
            "A": self.array,
            "E": lambda: self.expression(depth),
            "F": lambda: self.pick(*FLOATS),
            "S": self.slice,
        }
        parts = template.split("$")
        return parts[0] + "".join(makers[part[0]]() + part[1:] for part in parts[1:])

    def slice(self):
        return self.pick("1:-1", "2:", ":-2", "-2:0:-1")

    def array(self):
        name = self.pick(*self.names) if self.names and self.random.random() < 0.6 else self.pick(*ARRAYS)
        return name + self.pick(*[""] * 8, ".T", "[::-1]", "[:, ::-1]", "[...]")

    def expression(self, depth):
        if depth <= 0:
            return self.array()
        return self.fill(self.pick(*EXPRESSIONS, *EXPRESSIONS[:6] * 3), depth - 1 - self.pick(0, 0, 1))

    def statement(self, depth=1, template=None):
        kinds = [BINDINGS] * 5 + [WRITES] * 3 + [STORES] + [BLOCKS] * depth + [FOREIGN] * 3 * (not self.is_pure)
        is_given, template = bool(template), template or self.pick(*self.pick(*kinds, LOOPS))
        if self.is_pure and not is_given and template.startswith(("try", "with contextlib")):
            template = self.pick(*WRITES)
        text = self.fill(template, 2)
        while "BLOCK" in text:
            names = list(self.names)
            block = "\n".join(self.statement(depth - 1) for _ in range(self.pick(1, 2)))
            text, self.names = text.replace("BLOCK", textwrap.indent(block, "    ").lstrip(), 1), names
        if "NEW" in text:
            name = self.pick(*self.names) if self.names and self.random.random() < 0.3 else f"t{len(self.names)}"
            self.names = list(dict.fromkeys([*self.names, name]))
            text = text.replace("NEW", name)
        return text

    def source(self):
        lines = [self.statement() for _ in range(self.random.randint(1, 7))]
        lines.append(
            self.fill(self.pick("return $E", "return $A, [$E, $F]", "return {'r': $A}, $A", "return $E.sum()", "pass"))
        )
        return MODULE.format(body=textwrap.indent("\n".join(lines), " " * 8))


class LoopWriter(Writer):
    """Its programs are loops that are long enough to be replayed in fragments. They return all their variables."""

    def iteration(self):
        is_special = self.random.random() < 0.4
        return self.statement(template=self.pick(*IN_LOOPS) if is_special else None)

    def source(self):
        self.names = ["t0", "t1"]
        body = "\n".join(self.iteration() for _ in range(self.random.randint(1, 6)))
        loop = self.pick(*LONG_LOOPS).replace("BLOCK", textwrap.indent(body, "    ").lstrip())
        loop = self.pick(*AROUND_LOOPS).replace("BLOCK", textwrap.indent(loop, "    ").lstrip())
        lines = [
            "t0, t1, n, total, kept, shifts = x * 1, y, 0, 0.5, [], np.array([1, 2, 0]); read(x)",
            "mask, rows = x > 5, y[0] > 4",
            "look = lambda: t1" if self.random.random() < 0.15 else "look = tuple",
            loop,
            "return look(), variables()",
        ]
        text = "\n".join(lines)
        if self.random.random() < 0.2:
            return MODULE.format(body=" " * 8 + "pass") + f"SCRIPT = {text.rpartition('return')[0]!r}"
        return MODULE.format(body=textwrap.indent(text, " " * 8))


# Which zero `max` and its kin return is left open, so `+ 0` follows them.
EXPRESSIONS = [
    *("($E + $E)", "($E * $F)", "($E - $A)", "($F + $E)", "np.where($E > $A, $E, $F)", "($E * $E)"),
    *("(-$E)", "abs($E)", "($E / $A)", "($E // 3)", "($E ** 2)", "np.sqrt(abs($E))", "np.exp($E % 3)"),
    *("$E.astype('f4')", "$E.copy()", "np.asarray($E)", "np.array($E)", "np.ascontiguousarray($E)", "$E.T"),
    *("$E[i]", "$E[:, i]", "np.take($E, i, 0, mode='wrap')", "op.add($E, $A)", "op.add_n([$E, $A, 1])"),
    *("np.roll($E, 2, 0)", "np.roll($E, (1, -1), (0, 1))", "np.roll($E, 3)", "np.pad($E[1:-1, 2:], 1)"),
    *("np.pad($E[$S, $S], 1, 'edge')", "np.pad($E[$S], ((2, 0), (0, 0)), 'wrap')", "np.gradient($E)[1]"),
    *("np.concatenate([$E[:2], $E[2:]])", "np.hstack([$E[:, 3:], $E[:, :3]])", "np.stack([$E, $A], -1)[..., 0]"),
    *("np.diff($E, append=0)", "np.tile($E[:1], (len(x), 1))", "$E.ravel()[::-1].reshape(x.shape)"),
    *("($E - $A.mean(axis=0))", "($E * ($E.max(axis=1, keepdims=True) + 0))", "($E + $E.sum())", "np.cumsum($E, 1)"),
    *("($A @ $E)", "np.sort($E)", "($E + $A[0])", "($E * $A[1, 2])", "($E + np.arange(len(x)))"),
    *("np.zeros_like($E)", "np.full(x.shape, $F)", "(np.ones(x.shape) * $F)", "(np.clip($E, $F, 9) + 0)"),
    *(
        "HELPER($E)",
        "self.scaled($E)",
        "sum(each * $F for each in ($A, $E))",
        "sum([$E, $A])",
        "($E * math.sqrt(abs($F)))",
    ),
    *(
        "$E[i[:, None], i]",
        "$E[i, ::-1][:, i]",
        "(np.searchsorted(np.arange(9.0), $E) * 1.0)",
        "np.resize($E[$A > 2], x.shape)",
    ),
    *("np.choose(i % 2, [$E, $A])", "np.repeat($E, 2, 0)[1::2]", "($E + np.bincount(i % 5, $A[0], len(x)))"),
    *("($E if $F > 1 else $A)", "($A if $A is $A else $E)", "(np.maximum($E, $A) + 0)", "($E * max($F, $F))"),
]
EXPRESSIONS += [
    *("COMBINE($E, $A)", "($E + MAKE(len(x)))", "Pair($E, $F).first", "Record($E).value", "($E + ($E.max() + 0))"),
    *("sliding_window_view($E, 1, 0)[..., 0]", "np.einsum('ij->ji', $E)", "np.flip($E)", "np.float_power($E, 2)"),
    *("np.broadcast_to($E[0], x.shape)", "($E + np.diagonal($E))", "$E.astype('i4')", "($E * np.array([$F, 1])[0])"),
    *("($E + np.may_share_memory($A, $A))", "($E + np.modf($E.mean())[0])", "($E + $A[1, 1, ...] + $A[:0].sum())"),
]
BINDINGS = [
    "e = np.ones(3); e[1] += $F; e @= $A[:3, :3]; NEW = $E * e[2]",
    "e = Record($A); e.value = e.value + $E; NEW = e.value",
    "e = {'a': $E}; e['b'] = $A; NEW = sum(each * 2 for each in e.values())",
    *(
        "NEW = $E",
        "NEW = $E",
        "NEW = $A",
        "NEW = bump($A)",
        "NEW = bump($E, $F)",
        "NEW, _ = [each + 1 for each in ($A, $E)]",
    ),
    *(
        "e = np.empty(x.shape); e[:3] = $E[:3]; e[3:] = $F; NEW = e",
        "e = np.zeros(x.shape); e[$S, $S] = $E[$S, $S]; NEW = e",
    ),
]
WRITES = [
    *("$A[:] = $A", "np.float_power.at($A, i, 1.5)", "np.fill_diagonal($A, $F)", "w = np.einsum('ii->i', $A); w += $F"),
    *("$A[...] = $E", "$A[$S] = $E[$S]", "$A[$S, $S] = $E[$S, $S]", "$A[$S, $S] += $A[$S, $S]", "$A[0] = $F"),
    *("$A[:, 1] = $A[2]", "$A[1, 1] = $F", "w = $A; w *= $F", "w = $A; w -= $E", "np.add($E, $A, out=$A)"),
    *("np.copyto($A, $E)", "$A[::2] = $F", "$A[i] = $E", "$A[$E > 2] = $F", "$A.fill($F)", "np.exp($A % 2, out=$A)"),
    *(
        "np.add.at($A, i, 1)",
        "$A.sort()",
        "m = $E > 1; $A[m] = $A[m] + $A[m]",
        "np.multiply($A, 2, out=$A, where=$E > 1)",
    ),
    *("$A[i, i] = $E[0]", "$A[:, i] += $E", "np.add.at($A, (i, i), $E[1])", "np.copyto($A, $E, where=$A > 3)"),
    *(
        "m = $A > 2; w = $E[m]; $A[0] = 1; w *= $F; $A[m] = w - $E[m]",
        "m = $E > 4; $A[m] = $E[m][::-1]",
        "$A[$A[0] > 2] /= $F",
    ),
    *(
        "m = $A > 2; w = $A[m]; m[0] = m[1]; LOG.append(w + 1); $A[m] *= 2",
        "np.put_along_axis($A, i[:, None], $F, 1)",
    ),
]
STORES = [
    *("L.append($E)", "LOG.append($F)", "self.queue.append(($A, len(L)))", "LOG.append(len(self.queue))"),
    *("D['j'] = $F", "self.table['k'] = $F", "self.table['a'] = $E", "self.kept = Pair($E, $F)", "L.reverse()"),
    *("self.u = $E", "self.inner.v = $A", "self.other.v = $E", "G = $E", "D['a'] = $E", "L[0] = $E", "L[1] = $A"),
    *("self.rate += dt", "SCALE = $F * 0.5", "self.count += 1", "self.advance()", "D['k'] = $F", "self.kept = $A, $E"),
]
BLOCKS = [
    *("for _ in range(3):\n    BLOCK", "if $F > 1:\n    BLOCK\nelse:\n    BLOCK", "if $E.sum() > 100:\n    BLOCK"),
    *("with np.errstate(all='ignore'):\n    BLOCK", "with np.errstate(all='raise'):\n    BLOCK"),
    "for row, other in zip($A[:2], $E):\n    row += other",
    "try:\n    BLOCK\nexcept (IndexError, FloatingPointError, RuntimeWarning):\n    self.count += 100",
    "try:\n    BLOCK\nfinally:\n    $A[0] = 7",
    "with contextlib.suppress(Exception):\n    BLOCK",
]
FOREIGN = [
    *(
        "LOG.append(read($E))",
        "write($A)",
        "write_everything()",
        "LOG.append($E)",
        "e = $E[0, :2] + 0; LOG.append(f'{e}')",
    ),
    *("NEW = call_back(lambda a: a + $E, $A)", "LOG.append(lambda: None); LOG.pop()", "interrupt($F)"),
    *(
        "NEW = functools.reduce(np.add, (each for each in ($E, $A)))",
        "setattr(self, 'u', $E)",
        "NEW = np.frombuffer($E.copy().data, 'u1')[:x.size].reshape(x.shape) * 1.0",
    ),
    *("NEW = next(iter(map(HELPER, [$E])))", "vars(self)['u'][0] += 1", "np.random.default_rng(0).shuffle($A)"),
    *("lease = Lease($A); NEW = $E; lease = None", "lease = watched($A); NEW = $E; del lease", "NEW = leased($A, $E)"),
    *("self.lease = Lease($A); NEW = $E; self.lease = None", "lease = lending($A); NEW = next(lease) + $E; del lease"),
    *("for each in lending($A):\n    NEW = each + $E\n    break", "NEW = sum(list(lending($A)))"),
    "with warnings.catch_warnings(record=True, action='always') as caught:\n"
    "    1 / $A\n    NEW = $E / $A\n    if caught:\n        LOG.append([str(each.message) for each in caught])",
]
LOOPS = [
    "NEW = $E\nfor _ in range(4):\n    NEW = relax(NEW)",
    "NEW = relax($E)\nfor k in range(30):\n    $A[1, k % 5] += 1\nNEW = relax(NEW)",
]
"""Under the default policy a long helper is fused by itself, and a loop over items ends the trace."""
LONG_LOOPS = [
    *["step = 1\nfor k in range(12):\n    BLOCK", "step = 1\nfor outer in range(2, 30, 3):\n    BLOCK"],
    "for step in range(9):\n    BLOCK",
    "for step, weight in enumerate([0.5, 1.5] * 4):\n    BLOCK\nelse:\n    n += 1000",
    "step = 0\nwhile step < 9:\n    step += 1\n    BLOCK",
    "step, clock = 0, 0.0\nwhile (clock := clock + 0.25) < 2.2:\n    BLOCK",
    "steps = iter(range(12))\nfor step in steps:\n    if step == 6: next(steps)\n    BLOCK",
]
AROUND_LOOPS = [
    *["if True:\n    BLOCK"] * 4,
    "for outer in range(2):\n    BLOCK",
    "try:\n    BLOCK\nexcept (IndexError, FloatingPointError, RuntimeWarning, KeyboardInterrupt):\n    n = -1",
    "with contextlib.suppress(Exception):\n    BLOCK",
    "with np.errstate(all='ignore'):\n    BLOCK",
]
IN_LOOPS = [
    *(
        "w = $E[mask]; $A[mask] = w[::-1] * 2",
        "w = $A[rows, :][:, ::-1]; $A[rows] = w + 1",
        "total = $A[:, rows].sum()",
    ),
    *("kept = $A.T[mask], $E[..., rows], $A[rows, 1]", "if step == 6: mask[1] = rows[2] = True", "mask[0] = mask[1]"),
    *("n += 1", "total += $F", "total = total * 0.5 + $E.mean()", "t0, t1 = t1, t0", "t0 = $E % 7", "t1 = $E * total"),
    *("$A[step % 5] = $E[0]", "kept.append($E)", "kept = [$E, $A]; same = kept, kept", "LOG.append(variables())"),
    *("if step % 3 == 0:\n    BLOCK", "if step == 7: break", "if step == 5: continue", "if $E.sum() > 1e5: break"),
    *("if step == 6: i = i + 2 * len(i)\nt0 = $E; t1 = $A[i]", "if step == 6: t0 = t0.astype('f4').T"),
    *("if step == 5: SCALE = 3", "if step == 6: t1 = t0", "if step == 5: shifts[0] = 2", "shifts[1] += 1"),
    *("for by in shifts:\n    t0 = np.roll(t0, by, 0) + $E", "t1 = np.roll($E, shifts[1], 1)", "interrupt(step - 6)"),
    *("for k in range(20):\n    t0 = t0 * 0.5 + $A", "for k in range(3):\n    t1 = $E\n    if k == 1: break"),
    *("t0 = $E; del t0; t0 = $A", "t1 = [t0 * 2 for t0 in ($A, $E)][1]", "t0 = sum(t1 * k for k in (1, 2)) % 5"),
    *("if step == 5: t0 = Lease($A)\nt0 = $E", "t0 = $A + (t1 := $E)", "t0, $A[0] = $E, $F", "self.count = step"),
    *("both = zip(($A, $E), (1, 2)); n += 1\nfor t0, k in both:\n    t1 = t0 * k", "t0 = $E + np.random.rand()"),
]


def _foreign(function):
    """Called through compiled code, so that the tracer cannot enter it."""
    return function.__call__


class Run:
    """One copy of a program's world."""

    def __init__(self, source, seed, wrap):
        self.random = draw = random.Random(seed)
        self.side = draw.choice([9] * 12 + [33, 192])
        self.numbers = np.random.default_rng(seed)
        self.space = space = {"__name__": "program", "LOG": [], "SCALE": 1.5}
        exec(compile(source, f"<program {seed}>", "exec"), space)
        self.arrays = []
        self.world = world = space["World"]()
        world.inner = types.SimpleNamespace(v=self.array())
        world.other = draw.choice([world.inner, types.SimpleNamespace(v=None)])
        world.u, world.rate, world.count = self.array(), 0.25, draw.choice([0, 254, 300, 5000])
        space.update(G=self.array(), D={"a": self.array(), "k": 3.0}, L=[self.array(), self.array()])
        world.table = draw.choice([space["D"], {}])
        world.queue = draw.choice([space["LOG"], []])
        self.arguments = [self.array(), self.array(), self.indices(), 0.75, (None, self.array())]
        space.update(
            read=_foreign(lambda array: zlib.crc32(np.nan_to_num(array).tobytes())),
            write=_foreign(lambda array: array.__setitem__(1, 4)),
            write_everything=_foreign(lambda: [array.__setitem__(2, 3) for array in self.arrays]),
            call_back=_foreign(lambda function, array: wrap(function)(function(array))),
            interrupt=_foreign(_interrupt),
            variables=_foreign(_variables),
        )
        self.plain = space["make"](self.array())
        self.function = wrap(self.plain)
        if "SCRIPT" in space:
            space["cell"], self.function = self.array(), self.run_script
            self.script = wrap(types.FunctionType(compile(space["SCRIPT"], f"<script {seed}>", "exec"), space))

    def run_script(self, *arguments):
        """The same program as the code of a module. Its variables can be seen even after an error."""
        self.space.update(zip(("self", "x", "y", "i", "dt", "pair"), arguments, strict=True))
        try:
            self.script()
        finally:
            self.space["LOG"].append(_chosen(self.space))

    def array(self):
        """A new one, or an alias of an earlier one."""
        draw, side = self.random, self.side
        if self.arrays and draw.random() < 0.25:
            base = draw.choice(self.arrays)
        else:
            values = self.numbers.integers(0, 9, (side + 2, side + 2)).astype(
                draw.choice(["f8"] * 15 + ["f4"] * 3 + [">f8"])
            )
            self.arrays.append(base := values if draw.random() < 0.4 else values[:side, :side].copy(draw.choice("CCF")))
        start = draw.randrange(len(base) - side + 1)
        return base if len(base) == side and draw.random() < 0.8 else base[start : start + side, :side]

    def indices(self):
        indices = self.numbers.integers(-self.side, self.side, self.side)
        indices[-1] += 3 * self.side * (self.random.random() < 0.1)
        return indices

    def change(self):
        """Alter one of the things that a replay has to guard."""
        draw, world, space, number = self.random, self.world, self.space, self.random.choice([0.5, 1.25, 3.0, -0.0, 2])
        draw.choice(
            [
                lambda: self.arguments.__setitem__(draw.randrange(2), self.array()),
                lambda: self.arguments.__setitem__(0, self.arguments[1]),
                lambda: self.arguments.__setitem__(2, self.indices()),
                lambda: self.arguments.__setitem__(3, draw.choice([number, world.rate, space["SCALE"], np.float32(2)])),
                lambda: setattr(world, "u", self.array()),
                lambda: setattr(world, "rate", number),
                lambda: setattr(world, "other", draw.choice([world.inner, types.SimpleNamespace(v=None)])),
                lambda: space.update(G=self.array()),
                lambda: space.update(SCALE=number),
                lambda: space.update(HELPER=space[draw.choice(["twice", "shifted"])]),
                lambda: space.update(COMBINE=draw.choice([op.subtract, np.add]), MAKE=np.hanning),
                lambda: setattr(world, "table", draw.choice([space["D"], {}, vars(world.inner)])),
                lambda: setattr(world, "queue", draw.choice([space["LOG"], []])),
                lambda: setattr(world, "count", draw.choice([3, 600, 2500, 7000])),
                lambda: self.arguments[0].setflags(write=False),
                lambda: space.update(abs=np.square),
                lambda: setattr(space["twice"], "__code__", space["shifted"].__code__),
                lambda: setattr(space["bump"], "__defaults__", (number,)),
                lambda: setattr(space["World"], "scaled", lambda self, a: a - 3),
                lambda: space["D"].update(a=self.array(), k=number),
                lambda: space["L"].append(self.array()),
                lambda: [setattr(cell, "cell_contents", self.array()) for cell in self.plain.__closure__ or ()],
            ]
        )()

    def call(self):
        """The result or the exception's type, and all that can be reached afterwards."""
        np.random.seed(0)
        try:
            with np.errstate(all=self.random.choice(["ignore"] * 8 + ["warn", "raise"])):
                result = self.function(self.world, *self.arguments)
        except (Exception, KeyboardInterrupt) as error:
            result = type(error).__name__
        state = [self.space[name] for name in ("G", "D", "L", "LOG", "SCALE")]
        return describe([result, self.arguments, self.world, state, self.arrays], [])


def _chosen(variables):
    names = ("t0", "t1", "t2", "t3", "n", "k", "outer", "total", "kept", "same", "step", "clock", "shifts")
    chosen = {name: variables[name] for name in names if name in variables}
    return chosen, chosen.get("same", [0])[0] is chosen["kept"]


def _variables():
    """Those of its caller."""
    return _chosen(sys._getframe(1).f_locals)


def _interrupt(number):
    if number > 1:
        raise KeyboardInterrupt


def describe(thing, seen):
    """Types, layouts, bits, and which arrays are the same or share memory. Any NaN will do."""
    if isinstance(thing, np.ndarray | np.generic | float):
        array = np.asarray(thing)
        with np.errstate(all="ignore"):
            settled = np.where(array != array, np.nan, array) if array.dtype.kind in "fc" else array
        bits = zlib.crc32(settled.tobytes())
        if not isinstance(thing, np.ndarray):
            return type(thing).__name__, bits
        relations = [(place, each is thing) for place, each in enumerate(seen) if np.may_share_memory(each, thing)]
        seen.append(thing)
        return array.dtype.str, array.shape, array.strides, array.flags.owndata, bits, relations[:4]
    if isinstance(thing, list | tuple):
        return [describe(each, seen) for each in thing]
    if isinstance(thing, dict) or hasattr(thing, "__dict__"):
        return {key: describe(each, seen) for key, each in (thing if isinstance(thing, dict) else vars(thing)).items()}
    return thing


def compare(seed, calls=7, writer=Writer):
    """Run one program plain and fused, again and again, as its world changes."""
    source = writer(seed).source()
    plain, fused = Run(source, seed, lambda function: function), Run(source, seed, op.fuse)
    for call in range(calls):
        expected, got = plain.call(), fused.call()
        parts = zip(("result", "arguments", "self", "globals", "arrays"), expected, got, strict=True)
        differences = [f"{name}: {one} != {other}" for name, one, other in parts if one != other]
        assert not differences, f"program {seed}, call {call}\n{source[source.index('global G') :]}{differences[0]}"
        for run in (plain, fused) if call >= 2 else ():
            run.change()
