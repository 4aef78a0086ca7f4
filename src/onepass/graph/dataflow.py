"""Which statements of a graph feed which, and which of their results have to be in memory."""

from __future__ import annotations

import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onepass.graph.op import Graph, Pointwise, Statement
from onepass.ir import geometry
from onepass.ir.costs import LARGE_TEMPORARY
from onepass.ir.geometry import Box
from onepass.ir.problem import Shape, View
from onepass.support.hardware import cache_sizes

MOST_PIECES = 64
"""A region is split into no more than this. Six rolls of a volume make 27."""
MOST_INLINED = 128
"""Statements in one kernel. It keeps a compile short."""
MOST_LOADS = 24
"""Arrays that one kernel reads. More streams than this outrun the hardware's prefetchers."""
_STORE_COST, _DISTANT_STORE_COST = 12, 32
"""Writing an element and reading it back, in additions: within the caches, and beyond. Set by benchmark list G."""
_FEWEST_TRIMMED = 1 << 16
"""Leaving out the part of a smaller store that is overwritten saves less than the kernels for its rim cost."""
_LONG_ROW = 32


class Fate(enum.Enum):
    DROPPED = enum.auto()
    """Nothing can read it."""
    INLINED = enum.auto()
    """Its readers compute it."""
    SPILLED = enum.auto()
    """It is computed once, into a temporary of its own, and its readers load it from there."""
    STORED = enum.auto()
    """It is written where the program wrote it."""


@dataclass(eq=False)
class Node:
    """A statement, with what is known and decided about it."""

    time: int
    statement: Statement
    output: View
    reads: list[View]
    producers: list[list[Node]] = field(default_factory=list)
    """For each input, the statements that wrote to it, the latest first."""
    readers: list[tuple[Node, int]] = field(default_factory=list)
    """The statements that are not dropped and may read the output, each with the place of that input."""
    fate: Fate = Fate.DROPPED
    visible: list[Box] = field(default_factory=list)
    """The parts of the output that have to be in memory."""
    is_whole: bool = False
    """Whether every element is sure to be computed, so that any error in it is found."""

    @property
    def is_constant(self) -> bool:
        return isinstance(self.statement.op, Pointwise) and all(view.size == 1 for view in self.statement.inputs)

    @property
    def loaded(self) -> range:
        """The numbers of the inputs that could be computed inline rather than loaded."""
        op = self.statement.op
        return range(op.addressed, len(self.reads)) if isinstance(op, Pointwise) else getattr(op, "inlined", range(0))


class Dataflow(NamedTuple):
    nodes: list[Node]
    writers: dict[int, list[Node]]
    """By buffer, in order."""


def analyse(graph: Graph) -> Dataflow:
    flow = _link(graph)
    needed_in_memory: set[Node] = set()
    for node in reversed(flow.nodes):
        _decide_whether_stored(node, graph, flow, needed_in_memory)
    _spill_what_is_costly_to_repeat(flow.nodes)
    _spill_what_is_too_long(flow.nodes)
    _store_what_would_keep_temporaries_alive(flow.nodes, graph.kept)
    return flow


def _link(graph: Graph) -> Dataflow:
    nodes, writers = [], defaultdict[int, list[Node]](list)
    for time, statement in enumerate(graph.statements):
        op, output, inputs, _ = statement
        node = Node(time, statement, Box.whole(output.shape).of(output), statement.reads)
        for view in (*inputs, output) if op.updates else inputs:
            node.producers.append(producers := [])
            for writer in reversed(writers.get(view.buffer, ())):
                if geometry.overlap(view, writer.output):
                    producers.append(writer)
                    if not writer.statement.op.updates and geometry.is_inside(view, writer.output):
                        break
        nodes.append(node)
        writers[output.buffer].append(node)
    return Dataflow(nodes, writers)


def _decide_whether_stored(node: Node, graph: Graph, flow: Dataflow, needed_in_memory: set[Node]) -> None:
    """Called after all of the node's readers have been decided."""
    op, whole = node.statement.op, [Box.whole(node.output.shape)]
    can_fail = (bool(op.checks) and not node.statement.is_checked) or op.may_fail or (op.signals and graph.is_strict)
    visible = _visible(node, flow) if node.output.buffer < graph.kept else []
    if not (visible or node.readers or can_fail):
        return
    is_shared = bool(node.readers) and not node.is_constant
    if node in needed_in_memory or not isinstance(op, Pointwise) or op.updates or (visible and (is_shared or can_fail)):
        node.fate, node.visible, node.is_whole = Fate.STORED, whole, True
    else:
        node.visible = visible
        node.is_whole = visible == whole or _is_all_read(node)
        node.fate = Fate.SPILLED if can_fail and not node.is_whole else Fate.INLINED
        node.is_whole |= node.fate is Fate.SPILLED
    for place, producers in enumerate(node.producers):
        for producer in producers:
            producer.readers.append((node, place))
        if producers and (place not in node.loaded or not _can_inline(node, place, graph, flow)):
            needed_in_memory.update(producers)


def _visible(node: Node, flow: Dataflow) -> list[Box]:
    """The parts of a statement's output that no later one overwrites."""
    later = [
        writer.output
        for writer in flow.writers[node.output.buffer]
        if writer.time > node.time and not writer.statement.op.updates and geometry.overlap(node.output, writer.output)
    ]
    if any(geometry.is_inside(node.output, each) for each in later):
        return []
    left = geometry.uncovered(node.output, later, MOST_PIECES // 4) if later else None
    if left is None or (left and node.output.size < _FEWEST_TRIMMED):
        return [Box.whole(node.output.shape)]
    return left


def _is_all_read(node: Node) -> bool:
    """Whether readers that are sure to be computed everywhere read every element of it between them."""
    reads = [
        reader.statement.inputs[place]
        for reader, place in node.readers
        if reader.is_whole
        and not reader.statement.op.skips
        and not any(
            geometry.overlap(node.output, later.output) for later in reader.producers[place] if later.time > node.time
        )
    ]
    return geometry.uncovered(node.output, reads, MOST_PIECES) == []


def _can_inline(reader: Node, place: int, graph: Graph, flow: Dataflow) -> bool:
    read, producers = reader.reads[place], reader.producers[place]
    if len(producers) == 1 and geometry.is_inside(read, producers[0].output):
        return geometry.follow(read, producers[0].output, _pointwise_reads(producers[0])) is not None
    if not isinstance(reader.statement.op, Pointwise):  # A routine is not split at the edges of pieces.
        return False
    # An array that is written piece by piece, and ends up in memory anyway, is read from there in one go.
    if read.buffer < graph.kept and any(not each.is_constant and _visible(each, flow) for each in producers):
        return False
    return geometry.uncovered(read, [each.output for each in producers], MOST_PIECES) is not None


def _pointwise_reads(node: Node) -> list[View]:
    return node.reads if isinstance(node.statement.op, Pointwise) else []


def _inlined_producers(node: Node) -> list[Node]:
    return [producer for place in node.loaded for producer in node.producers[place] if producer.fate is Fate.INLINED]


def _spill_what_is_costly_to_repeat(nodes: list[Node]) -> None:
    """A value is computed again for each kernel that uses it, each shift at which it does, and each broadcast."""
    costs: dict[Node, int] = {}
    phases, phase = [], 0
    for node in nodes:
        upstream = [costs[producer] for producer in set(_inlined_producers(node))]
        costs[node] = min(node.statement.op.cost + sum(upstream) + len(node.reads) - len(upstream) - 1, 1 << 10)
        phase += node.fate is Fate.STORED and not isinstance(node.statement.op, Pointwise)
        phases.append(phase)

    # Stores of one shape with no routine between them usually share a kernel, and so share what they inline.
    uses: dict[Node, dict[tuple[int, Shape, tuple[View, ...]], float]] = {}
    for node in reversed(nodes):
        size, found = node.output.size, {}
        for reader, place in node.readers if node.fate is Fate.INLINED else ():
            read = reader.reads[place]
            share = min(1.0, size / reader.statement.inputs[place].size) / _hoisted(reader, read)
            shift = () if read == node.output else (read,)
            for (phase, shape, shifts), count in uses[reader].items():
                found[phase, shape, shifts + shift] = count * share
        repeats = sum(found.values()) / size
        store_cost = _store_cost(node.output, is_shifted=any(shifts for _, _, shifts in found))
        if not node.is_constant and (len(found) > MOST_PIECES or (repeats - 1) * max(costs[node], 1) > store_cost):
            node.fate = Fate.SPILLED
        is_root = node.fate is not Fate.INLINED or not node.readers
        if not isinstance(node.statement.op, Pointwise):
            size = max([node.reads[place].size for place in node.loaded], default=size)
        uses[node] = {(phases[node.time], node.output.shape, ()): size} if is_root else found


def _store_cost(output: View, is_shifted: bool) -> int:
    """A temporary that is read at shifts, as by a stencil, cannot shrink to a chunk in the cache."""
    is_distant = is_shifted and output.nbytes > cache_sizes()[-1] // 4
    return _DISTANT_STORE_COST if is_distant else _STORE_COST


def _hoisted(reader: Node, read: View) -> int:
    """How many elements share one evaluation, since a kernel computes what is the same along a row only once."""
    axes = [axis for axis, extent in enumerate(read.shape) if extent > 1]
    if not axes or not isinstance(reader.statement.op, Pointwise):
        return 1
    row = min(axes, key=lambda axis: abs(reader.output.strides[axis]))
    return read.shape[row] if not read.strides[row] and read.shape[row] >= _LONG_ROW else 1


def _spill_what_is_too_long(nodes: list[Node]) -> None:
    """Cut a long formula into kernels, each time at the operand that brings the most with it."""
    inlined: dict[Node, frozenset[Node]] = {}
    loads: dict[Node, frozenset[View]] = {}
    for node in nodes:
        while True:
            producers = _inlined_producers(node) if node.fate is not Fate.DROPPED else []
            direct = [
                view
                for view, writers in zip(node.statement.inputs, node.producers, strict=False)
                if view.shape and not (writers and writers[0].fate is Fate.INLINED)
            ]
            inlined[node] = frozenset([node]).union(*[inlined[producer] for producer in producers])
            loads[node] = frozenset(direct).union(*[loads[producer] for producer in producers])
            if not producers or (len(inlined[node]) <= MOST_INLINED and len(loads[node]) <= MOST_LOADS):
                break
            max(producers, key=lambda producer: len(inlined[producer])).fate = Fate.SPILLED


def _store_what_would_keep_temporaries_alive(nodes: list[Node], kept: int) -> None:
    """Store a running total of large temporaries as it goes. Inlined into its last use, it needs them all at once."""

    def is_large_temporary(node: Node) -> bool:
        is_temporary = node.fate is Fate.SPILLED or (node.fate is Fate.STORED and node.output.buffer >= kept)
        return is_temporary and node.output.nbytes >= LARGE_TEMPORARY

    times = [node.time for node in nodes if is_large_temporary(node)]
    held: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes if len(times) > 2 else ():
        if node.fate is not Fate.INLINED or not node.readers:
            continue
        for producer in (each for producers in node.producers for each in producers):
            if producer.fate is Fate.INLINED:
                held[node] |= held[producer]
            elif is_large_temporary(producer):
                held[node].add(producer)
        last_read = max([reader.time for reader, _ in node.readers])
        saves = len(held[node]) > 1 and node.output.nbytes < sum([each.output.nbytes for each in held[node]])
        if saves and any(node.time < time < last_read for time in times):
            if node.output.buffer < kept:
                node.fate, node.visible = Fate.STORED, [Box.whole(node.output.shape)]
            else:
                node.fate = Fate.SPILLED
