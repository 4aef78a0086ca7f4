"""Each function and method that has a native form of its own, as one statement in a loop."""

import bisect
import collections
import heapq
import math

import numpy as np
import pytest
from natively import AsAWhole, ByLoops, check, describe

from onepass.fusion.native.translator import IRREGULAR

ON_ARRAYS = """
np.bincount(k), np.bincount(k, x), np.bincount(k[:i], minlength=7)
np.diag(m).copy(), m.diagonal(i - 3).copy(), np.diag(m[:, ::-1], 1), m[2:].T.diagonal()
np.append(x, x[i]), np.append(k, 1), np.append(x[:i], k), np.append(k, (1.5, 2))
np.hstack((x, k)), np.hstack([m, m.T]), np.vstack((x, m)), np.stack((x, x[::-1])), np.concatenate((m, m), axis=1)
np.array([x, x[::-1]]), np.array((k, x))
np.convolve(x, x[: i + 1]), np.convolve(x[:3], x, "same"), np.convolve(x, k[:4], mode="valid")
np.flatnonzero(x > x[i]).copy(), np.where(k > 1)[0].copy(), np.where(m > 0.5)[1].copy()
np.round(x, 2), m.round(), np.around(x * 100, -1)
z.real[i], z.imag * 2, np.real(z[i]), np.imag(z).sum(), x.nbytes
np.ptp(x), np.ptp(k), np.array_equal(x, x[::-1]), np.array_equal(k, k), np.array_equal(x, m)
np.linalg.norm(m, axis=0), np.linalg.norm(m - x, axis=-1)
np.inner(x, x), np.vdot(z, z)
np.ascontiguousarray(m.T), np.ascontiguousarray(x)
x[i:].sort(), x.copy()
np.digitize(x, np.sort(x)), np.digitize(x[i], np.sort(x), right=True), np.digitize(k, np.arange(4), True)
np.linspace(0, i + 1, i + 2), np.linspace(-0.3, float(x[i])), x.std(ddof=1), np.var(m, ddof=i), np.std(k, ddof=1)
np.nansum(x), np.nanmean(np.where(k > 2, np.nan, x)), np.nansum(x[::-1] * np.where(k > 2, np.nan, x))
np.copyto(m[i], x), np.copyto(x[1:], x[:-1])
m[k, 7], m[i, k], m[k, k[::-1]], m[k[:i], -1], m[k > 1, 5], np.take(x, 8), m[:, 3:4][k]
m[:, k[:i]].sum(axis=1), m[:, k[: i + 2]] * 2
m[i : i + 3, 1:].sum(), m[1:, i:].mean(), m[::2, ::2].max(), m[i:, 2:].argmin(), m[::-1, 1:].sum(), m[1:, :5].T.sum()
np.clip(x, 0.5, None), np.clip(k, None, 2), x.clip(min=0.3), np.clip(x[i], None, 0.5), np.clip(i, a_min=2, a_max=None)
np.clip(x * -0.0, 0, 3), np.clip(x * -0.0, x * 0, 3), np.clip(x * 0, -3, x * -0.0), np.clip(x[i] * -0.0, 0, 3)
np.unique(k[:i]), np.unique(k.astype(np.uint8), return_counts=True), np.unique(k[:i], return_counts=True)
np.roll(m, i - 3, 0), np.roll(m[1:, ::2], i, axis=-1), np.roll(m.T, 20 * i, i % 2), np.roll(x, -i, 0), np.roll(k, i)
np.unravel_index(m[i:].argmax(), m[i:].shape), np.unravel_index(5 * i, (2, 4, 5)), np.unravel_index(i, 7)
np.pad(x, i + 1), np.pad(m, 2, "edge"), np.pad(k, i + 2, mode="wrap")
np.pad(m[1:], i + 1, "wrap"), np.pad(m > 0.5, 1), np.pad(z, 3, "edge")
[x[j] + x[i] ** 0.3 + math.cos(x[i]) + math.atan2(x[i], 2) for j in range(5)]
"""
ON_OBJECTS = """
items + [i], items + items[:2]
items.extend([i, 0.5]), items.insert(i - 3, i), items.reverse(), items.copy()
items.sort(), items.append(-i), sorted(items), sorted(pairs)
items.index(items[i]), bisect.bisect(items, i), bisect.bisect_left(items, 2.0)
heapq.heappush(items, i * 7 % 5), heapq.heappush(items, 0.5 * i), heapq.heappop(items), items.copy()
heapq.heappush(pairs, (np.float64(i * 7 % 5), i)), heapq.heappush(pairs, (0.5, -i)), heapq.heappop(pairs)
i in range(1, 10**12, 3), i - 4 in range(2, -3, -2), i in range(0)
pow(i + 2, 77, 1009), (i - 3).bit_count(), b"onepass!"[i], sum(each for each in b"abc")
any(each > i for each in range(10**12)), all(each < i for each in range(10**12)), any(each for each in items[:0])
min(items, key=lambda each: (each - i) ** 2), max(pairs, key=lambda pair: pair[1] % 3), max(items[:i], default=-1)
sum(each * 0.1 for each in items), max(each % (i + 1) for each in items), min(items, key=abs), items.count(i)
list(set(items[:i]) & set(range(3))), len(set(items) | set([each * i for each in items]))
len(set(items).difference(set())), len(set(items).union(set(range(i, 20))))
math.radians(i * 1.7), math.degrees(i - 3), math.copysign(i, 3.0 - i), math.log1p(i * -0.1), math.log(i + 1, i + 2)
math.gcd(i, 12), math.gcd(-18, i * 3, 27), math.gcd(i - 3), math.gcd()
complex(i, -0.0) / (3 - i + 1.7j), (i - 2.3j) / -7, i / (0.3 + 0.1j * i), -0j / complex(i - 2.5, -0.0)
complex(i - 3, -0.0) ** 1, complex(-0.0, i - 3) ** 2, (0.3j - i) ** 3, complex(-0.0, -i) ** 4, (i / 7 + 0.9j) ** 100
sorted([("b", (i, 1)), ("a", (2, i)), ("b", (3, 0.5))]), sorted(items[:0]), sorted(["ab"[i % 2], "aa"])
pairs.append((i * 0.5, i)), pairs.append(pairs[-1]), pairs.pop(), pairs.pop(), pairs.pop(0), pairs[-1]
"native code"[i] in "aeiou", "native code"[i] < "n", "a" <= "Native code"[i] <= "z"
table["x"][i], table[i]["n"], table[-1]["x"], table["x"][1:].copy(), len(table)
"""


def looping(line, parameters):
    space = {"np": np, "heapq": heapq, "bisect": bisect, "math": math}
    exec(f"def f({parameters}):\n r = []\n for i in range(7):\n  r.append(({line},))\n return r", space)
    return space["f"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("line", ON_ARRAYS.strip().splitlines())
def test_on_arrays(line, dtype):
    rng = np.random.default_rng(0)
    x, m = rng.random(18).astype(dtype)[:: 1 + (dtype is np.float32)][:9], rng.random((9, 9)).astype(dtype)
    native = check(looping(line, "x, k, m, z"), x, rng.integers(0, 5, 9), m, x + 1j * m[0], ways=[ByLoops])
    assert native.runners[0].iterations > 7 and native.runners[0]._ended(IRREGULAR) == 0


@pytest.mark.parametrize("line", ON_OBJECTS.strip().splitlines())
def test_on_objects(line):
    table = np.zeros(8, [("n", "i2"), ("x", "f8")])
    table["n"], table["x"] = np.arange(8), np.arange(8) / 3
    table = table.astype(np.dtype(table.dtype.descr, align=True))
    pairs = [(each / 2, each) for each in range(9)]
    native = check(looping(line, "items, pairs, table"), [*range(8)], pairs, table, ways=[ByLoops])
    assert native.runners[0].iterations > 7 and native.runners[0]._ended(IRREGULAR) == 0


def test_records_are_views():
    def advance(points):
        for i in range(len(points)):
            point = points[i]
            points["x"][i] += point["v"]
            point["v"] = point["x"] * 0.5
        return point["v"], type(point)

    check(advance, np.array([(i, 1.5) for i in range(20)], [("x", "f8"), ("v", "f8")]), ways=[ByLoops])


def test_dicts_and_sets_that_the_loop_makes():
    def tally(numbers):
        sizes = []
        for start in range(5):
            counts, seen = {}, set()
            for each in numbers[start:]:
                counts[each] = counts.get(each, 0) + 1
                seen.add(each)
                if counts[each] > 2:
                    del counts[each]
                    seen.remove(each)
                seen.discard(each + 1)
            sizes.append((len(counts), len(seen)))
        return sizes, counts, sorted(seen)

    check(tally, [each * each % 7 for each in range(60)], ways=[ByLoops])


@pytest.mark.parametrize("stored", [int, np.int64, np.int32, float, lambda each: ((each, "a"), 1.5)])
def test_keys_whose_hashes_collide(stored):
    def tally(numbers, counts, seen):
        found = 0
        for each in numbers:
            found += (each in seen) + (each in counts) + (((each, "a"), 1.5) in seen)
            counts[each] = counts.get(each, 0) + 1
            seen.add(each)
            if counts[each] > 2:
                del counts[each]
                seen.remove(each)
        sizes = len(counts), len(seen)
        items = repr(counts), [each for each in seen if type(each) is not tuple]
        counts.clear(), seen.clear()
        return found, sizes, items

    prime = 2**61 - 1
    odd = [-1, -2, 0, prime, -prime, prime + 1, 1, -prime - 1, 2**63 - 1, -(2**63), *range(0, 1 << 27, 1 << 19)]
    numbers, keys = np.random.default_rng(0).choice(odd, 2000), [*map(stored, (-1, -2, 0, 1, 1 << 19))]
    for given in (numbers, numbers.tolist()):
        native = check(tally, given, dict.fromkeys(keys, 0), set(keys), ways=[ByLoops], obstacles=1)
        assert native.runners[0].early_exits < 60


def test_a_counter_has_0_for_a_missing_key():
    def tally(numbers, counts):
        for each in numbers:
            counts[each % 70] += 1 + counts[-each - 1]

    assert check(tally, range(200), collections.Counter(), ways=[ByLoops]).runners[0].early_exits < 10


@pytest.mark.parametrize("make", [list, collections.deque])
def test_a_tuple_that_was_popped_lasts_while_a_variable_has_it(make):
    def drain(stack):
        first = before = top = stack.pop()
        for i in range(300):
            stack.append((i + 1000, i * 0.5))
            if i % 50 == 0:
                seen, wrapped = stack[-1], (stack[-1], i)
            before, top = top, stack.pop()
            if i % 70 == 0:
                first = before
        return first, before, top, seen, wrapped, wrapped[0] is seen

    check(drain, make([(0, 0.5)]), ways=[ByLoops])


def test_a_heap_of_nested_tuples():
    def cheapest(costs):
        queue, order = [(0.0, (0, 0))], []
        while len(order) < 200:
            cost, (y, x) = heapq.heappop(queue)
            order.append((y, x))
            heapq.heappush(queue, (cost + costs[y % 5], (y + 1, x)))
            heapq.heappush(queue, (cost + costs[x % 5], (y, x + 1)))
        return order, queue

    assert check(cheapest, np.array([1.0, 2, 1, 3, 2]), ways=[ByLoops]).runners[0].early_exits < 10


def test_shortest_paths():
    def distances(edges, source):
        best, queue = [np.inf] * len(edges), [(0.0, source)]
        while queue:
            distance, node = heapq.heappop(queue)
            if distance < best[node]:
                best[node] = distance
                for other, length in edges[node]:
                    heapq.heappush(queue, (distance + length, other))
        return best

    rng = np.random.default_rng(0)
    edges = [[*zip(rng.integers(0, 99, 4).tolist(), rng.random(4).tolist(), strict=True)] for _ in range(99)]
    assert check(distances, edges, 0, ways=[ByLoops]).runners[0].early_exits < 10


def walk(graph, seen, groups, change):
    total, order = 0.0, []
    for place, (node, edges) in enumerate(graph.items()):
        for other in edges:
            total += edges[other]
        for each in seen:
            order.append(each)
            if each == node:
                order.__iadd__([max(edges, key=edges.get)])  # An exit, in the middle of both loops.
        groups.setdefault(node % 3, []).append(sum(edges.values()))
        if place == 4 and change == "grow":
            graph[-1] = edges
        elif place == 4 and change == "replace":
            graph[-1] = edges
            del graph[node]
    return total, order, groups


@pytest.mark.parametrize("change", ["nothing", "grow", "replace"])
def test_loops_over_dicts_and_sets(change):
    graph = {node: {(node * each) % 11: each / 3 for each in range(1, 5)} for node in range(9, 0, -1)}
    native = check(walk, graph, {70, 3, 5, 18}, collections.defaultdict(list, {0: [1]}), change, obstacles=1)
    assert native.runners[0].iterations


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_shuffles_and_weighted_choices(make):
    def draws(rng, x, shares):
        found = []
        for i in range(1, 9):
            rng.shuffle(x[:: 1 + i % 2])
            found.append(
                (rng.permutation(i), rng.permutation(x), rng.choice(4, p=shares), rng.choice(x[:2], p=[0.3, 0.7]))
            )
            found.append((rng.choice(x, i), rng.choice(i, (2, 3)), rng.choice(x > 3, size=i - 1, replace=True)))
            found.append((rng.choice([1j, 2], 3), rng.lognormal(), rng.lognormal(i, 0.5, 3)))
        return found, rng.random()

    for way in (ByLoops, AsAWhole):
        native, (ours, theirs) = way(draws), [(make(1), np.arange(9.0), np.array([0.1, 0, 0.6, 0.3])) for _ in range(2)]
        assert describe(native(*ours), []) == describe(draws(*theirs), [])
        assert native.runners[0].runs and not native.runners[0].obstacles
