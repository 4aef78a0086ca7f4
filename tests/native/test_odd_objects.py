"""Objects and values that look ordinary to native code, and are not. It may leave any of them to Python."""

import functools
import heapq
import math
import subprocess
import sys
import types
import typing

import numpy as np
import pytest
from natively import AsAWhole, ByLoops, outcome_of

CASES = {}


def case(*makers):
    """Each maker returns the arguments of one call. The calls share their native code."""
    return lambda function: CASES.setdefault(function, makers) and function


@case(lambda: ([2**70 + i for i in range(50)],))
def swaps_large_integers(a):
    for i in range(len(a) // 2):
        a[i], a[-1 - i] = a[-1 - i], a[i]


@case(tuple)
def keeps_a_large_result():
    found, previous = [], 0
    for _ in range(9):
        present = math.comb(100, 50)
        found.append(previous)
        previous = present
    return found


@case(lambda: (np.eye(3), np.arange(9.0).reshape(3, 3) / 9))
def multiplies_matrices_in_place(a, b):
    for _ in range(4):
        a @= b


@case(lambda: (types.SimpleNamespace(at=tuple([1000, 2000])), {(1, 2)}))  # noqa: C409
def replaces_a_tuple_that_was_a_key(walker, walls):
    path, before = [], walker.at
    for _ in range(20):
        if (at := walker.at) not in walls:
            walker.at = at[0] + 1, at[1] + 1
        path.append(before)
        before = at
    return [each[0] for each in path]


class Vector(typing.NamedTuple):
    x: float
    y: float

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def __bool__(self):
        return self.x != 0

    def __contains__(self, item):
        return True


@case(lambda: (Vector(0.0, 2.0),))
def uses_a_named_tuples_methods(vector):
    found = []
    for _ in range(3):
        found.append(vector * 2)
    for _ in range(3):
        found.append(not vector)
    for i in range(3):
        found.append(i in vector)
    return found


@case(lambda: (np.arange(100) % 3, "quicksort"), lambda: (np.arange(100) % 3, "stable"))
def passes_a_keyword_on(a, kind):
    for _ in range(3):
        order = np.argsort(a, kind=kind)
    return order


class Model:
    def __init__(self, is_warm):
        self.computed = 0
        self.first = is_warm and self.weight

    @functools.cached_property
    def weight(self):
        self.computed += 1
        return 2.0


@case(lambda: (Model(True), 3), lambda: (Model(False), 100), lambda: (Model(False), 3))
def may_read_a_cached_property(model, start):
    total = 0.0
    for i in range(10):
        if i > start:
            total += model.weight
    return total


@case(lambda: ([*range(20)],))
def shrinks_a_list_under_its_iterator(a):
    seen = []
    for x in reversed(a):
        seen.append(x)
        a.pop(), a.pop()
    return seen


@case(lambda: (np.nan,), lambda: (float("nan"),), lambda: (np.float64("nan"),))
def tells_nans_apart(x):
    found, count = [], 0
    for _ in range(3):
        count += x in (np.nan, 0.0)
    for _ in range(3):
        found.append(x)
    return count, x in found, len(set(found))


@case(lambda: (np.array([np.nan, 1.0, np.nan]), np.zeros(3)))
def warns(a, zeros):
    for i in range(3):
        result = np.logaddexp(a[i], 1.0)
    for _ in range(3):
        result += (1 / zeros).size
    return result


@case(lambda: (np.int16(1), np.uint16(2), np.float32(3), 1), lambda: (1, 2, 3, True))
def makes_arrays(a, b, c, length):
    for _ in range(3):
        made = np.array([a, b, c]), np.zeros(length)
    return made


class Logging(list):
    def append(self, item):
        super().append(("logged", item))


@case(lambda: (super(Logging, items := Logging()).append, items))
def calls_an_overridden_method(append, items):
    for i in range(4):
        append(i if i else hex(i))
    return [*items]


class Positive:
    def __set__(self, owner, value):
        if value < 0:
            raise ValueError("negative")
        vars(owner).update(x=value, twice=2 * value)


class OnClass(functools.partial):
    def __get__(self, instance, cls):
        return functools.partial(self.func, cls)


class Account:
    x, factor, times = Positive(), 1, OnClass(lambda cls, x: cls.factor * x)

    def __init__(self):
        self.x, self.factor = 5, 2


@case(lambda: (Account(), 4), lambda: (Account(), 9))
def meets_descriptors(account, steps):
    total = 0
    for i in range(4):
        total += account.times(i)
    try:
        for _ in range(steps):
            account.x -= 1
            total += account.twice
    except ValueError:
        pass
    return total


class Handle:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("closed")

    def __lt__(self, other):
        self.log.append("compared")
        return False


@case(lambda: ([Handle(log) for log in [[]] * 5],))
def drops_what_has_a_finaliser(stack):
    log = stack[0].log
    while stack:
        stack.pop()
        log.append("popped")
    return log


@case(lambda: ([], [(0, 1)] * 9), lambda: (log := [], [(0, 1), *[(1, Handle(log)) for _ in range(8)]]))
def pops_from_a_heap_of_anything(log, queue):
    for _ in range(2):
        heapq.heappop(queue)
        log.append("popped")
    queue.clear()


@case(lambda: ([],))
def rebinds_a_variable_whose_value_has_a_finaliser(log):
    held = Handle(log)
    for i in range(9):
        if i == 5:
            held = None
        log.append(i)
    return held


@case(
    *[
        lambda kind=kind: (dict.fromkeys([kind(1), kind(2), kind("nan"), kind(3)], 1), [])
        for kind in (np.float32, complex)
    ]
)
def looks_up_a_key_that_is_nan(counts, log):
    for key in counts:
        log.append(0)
        log.append(counts[key])
    counts.clear()


@case(lambda: (np.random.default_rng(0), {1: 2}))
def keeps_a_view_and_a_permutation(rng, table):
    for _ in range(3):
        keys = same = table.keys()
    for _ in range(3):
        order = rng.permutation(np.uint64(3))
    return keys is same, order


class Careless:
    def __hash__(self):
        return 3

    def __eq__(self, other):
        return other.name == "careless"


@case(
    *[
        lambda way=way: ({*range(10, 99), Careless()}, dict.fromkeys([*range(10, 99), Careless()]), way)
        for way in range(4)
    ]
)
def meets_a_key_whose_eq_raises(numbers, table, way):
    try:
        for i in range(9, 0, -1):
            [table.get(i) if way == 0 else i in table if way == 1 else numbers.add(i) if way == 2 else i in numbers]
    finally:
        numbers.clear(), table.clear()


class Watchful:
    """It has the hash of 3, and changes a list that the loop is using whenever it is compared."""

    def __init__(self, log):
        self.log = log

    def __hash__(self):
        return 3

    def __eq__(self, other):
        self.log.append("compared")
        self.log[0] = [len(self.log)]
        return False


def with_a_watchful_key(make, in_a_tuple):
    watchful = Watchful(log := [[0]])
    return make([*range(10, 99), (watchful, 1) if in_a_tuple else watchful]), log, in_a_tuple


def add_cases_on_keys(make, statements):
    for statement in statements:
        source = f"""def f(table, log, in_a_tuple):
            total = 0
            for i in range(9):
                first, key, few = log[0], (i, 1) if in_a_tuple else i, set()
                few.add(key)
                try:
                    {statement}
                except KeyError:
                    pass
                total += first[0] + log[0][0]
                log.append(i)
            size = len(table)
            table.clear()
            return total, size"""
        exec(source, space := {})
        space["f"].__name__ = f"{make.__name__}: {statement}"
        case(*[functools.partial(with_a_watchful_key, make, each) for each in (False, True)])(space["f"])


add_cases_on_keys(dict.fromkeys, ["table.get(key)", "table[key] = 1", "table.setdefault(key, 1)", "del table[key]"])
add_cases_on_keys(set, ["key in table", "table.add(key)", "table.discard(key)", "table & few", "few - table"])
add_cases_on_keys(set, ["table - few", "table.union(few)"])


def scaled(x, scale=2):
    return x * scale


scaled.scale = 10


@case(tuple)
def reads_an_attribute_that_is_named_like_a_default():
    total = 0
    for i in range(4):
        total += scaled(i) + scaled.scale
    return total


class Proxy:
    __slots__ = ("log",)

    def __getattr__(self, name):
        self.log.append(name)
        raise AttributeError(name)

    def size(self):
        return 1


@case(lambda: ([],))
def calls_a_method_of_a_proxy(log):
    (proxy := Proxy()).log, total = log, 0
    for _ in range(4):
        total += proxy.size()
    return total


@case(lambda: (97,), lambda: (254,), lambda: (97.0,))
def looks_for_a_number_in_bytes(first):
    count = 0
    for i in range(4):
        count += first + i in b"abc"
    return count


@pytest.mark.parametrize("way", [ByLoops, AsAWhole])
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_the_outcome_is_the_plain_functions(function, way):
    native = way(function)
    for arguments in CASES[function] * 2:
        assert outcome_of(native, arguments()) == outcome_of(function, arguments())


def test_a_comprehension_at_module_level_hides_no_global_from_a_helper(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import onepass; onepass.config(backend='jit'); i, total = 5, 0\n"
        "def times(k): return k * i\n"
        "for j in range(3000): total += sum([times(i) for i in range(3)])\n"
        "print(total)"
    )
    assert subprocess.check_output([sys.executable, "-m", "onepass", script], text=True) == "45000\n"
