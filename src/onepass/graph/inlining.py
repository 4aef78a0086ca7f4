"""Builds the tree of a store: its statement, with the statements that feed it inlined, down to loads from memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from onepass.graph.dataflow import MOST_PIECES, Dataflow, Fate, Node
from onepass.graph.op import Pointwise
from onepass.ir import geometry
from onepass.ir.geometry import Box
from onepass.ir.problem import Refusal, View

MOST_ACCESSES = 112
"""Loads and stores in one region, a little under what a kernel takes."""
_MOST_BRANCHES = 512


@dataclass(frozen=True, eq=False)
class Branch:
    """An op, on the views that it addresses by itself and on other trees."""

    op: Pointwise
    tables: tuple[View, ...]
    arguments: tuple[Tree, ...]


Tree: TypeAlias = Branch | View
"""A view is a load. Every view in a tree has the shape of the store."""


class Store(NamedTuple):
    output: View
    tree: Tree
    loads: frozenset[View]
    tables: frozenset[View]
    """All that its gathers may read."""
    nodes: frozenset[Node]


class _Edge(Exception):
    """The store has to be split here, since it reads across the edge of what some statement wrote."""


class _Obstacle(Exception):
    """Inlining has failed. Of the statements being inlined, the outermost from before `time` is spilled."""

    def __init__(self, time: int, culprit: Node | None = None) -> None:
        self.time, self.culprit = time, culprit


class SelfOverlap(Exception):
    """The store reads other elements of its own output."""


class Inliner:
    """Stores are built from the last to the first, so that one can still have an earlier statement spilled."""

    def __init__(self, flow: Dataflow, spill_space: Callable[[Node], View]) -> None:
        self._writers, self._spill_space = flow.writers, spill_space

    def stores(self, root: Node, output: View, boxes: list[Box]) -> list[Store]:
        """Independent stores that together write these parts of the root's value to `output`."""
        while True:
            try:
                return self._split(root, output, boxes)
            except _Obstacle as obstacle:
                assert obstacle.culprit
                obstacle.culprit.fate = Fate.SPILLED

    def operand(self, routine: Node, place: int) -> Store | None:
        """The tree of an input that a routine can compute, or None if that is in memory where the program put it."""
        producers, read = routine.producers[place], routine.reads[place]
        if len(producers) != 1 or producers[0].fate is Fate.STORED:
            return None
        while True:
            self._begin(routine, routine.output, None, may_split=False)
            try:
                tree = self._inlined(read, producers[0])
                assert tree is not None
                return self._store(read, tree)
            except _Obstacle as obstacle:
                (obstacle.culprit or producers[0]).fate = Fate.SPILLED
            except SelfOverlap:
                producers[0].fate = Fate.SPILLED

    def _begin(self, root: Node, output: View, part: View | None, may_split: bool) -> None:
        self._root, self._output, self._part, self._may_split = root, output, part, may_split
        self._trees: dict[tuple[Node, View], Tree] = {}
        self._loads: set[View] = set()
        self._tables: set[View] = set()

    def _store(self, output: View, tree: Tree) -> Store:
        nodes = frozenset([self._root, *(node for node, _ in self._trees if node.fate is Fate.INLINED)])
        return Store(output, tree, frozenset(self._loads), frozenset(self._tables), nodes)

    def _split(self, root: Node, output: View, boxes: list[Box]) -> list[Store]:
        waiting, done = boxes[::-1], list[Store]()
        while waiting:
            box = waiting.pop()
            self._begin(root, output, box.of(output), may_split=len(done) + len(waiting) < 2 * MOST_PIECES)
            try:
                tree = self._branch(root, [box.of(read) for read in root.reads])
            except _Edge as edge:
                waiting += reversed(box.halves(*edge.args))
                continue
            done.append(self._store(box.of(output), tree))
        return done

    def _branch(self, node: Node, reads: list[View]) -> Branch:
        op = node.statement.op
        assert isinstance(op, Pointwise)
        for table in node.statement.inputs[: op.addressed]:
            self._check_unchanged(table, node, may_be_replaced=False)
            self._tables.add(table)
        arguments = [self._value(reads[place], node, node.producers[place]) for place in node.loaded]
        if node is not self._root and (len(self._loads) > MOST_ACCESSES - 16 or len(self._trees) > _MOST_BRANCHES):
            raise _Obstacle(self._root.time)
        return Branch(op, tuple(reads[: op.addressed]), tuple(arguments))

    def _value(self, view: View, reader: Node, producers: list[Node]) -> Tree:
        """The tree that computes what `reader` reads from `view`: a load, or the inlined statement that wrote it."""
        producers = [producer for producer in producers if geometry.overlap(view, producer.output)]
        if any(producer.fate is not Fate.STORED for producer in producers):
            latest = producers[0]
            if latest.fate is not Fate.STORED:
                if (tree := self._inlined(view, latest)) is not None:
                    return tree
            if not geometry.is_inside(view, latest.output):
                cut = geometry.edge(view, latest.output)
                if cut and (self._may_split or reader is self._root):
                    raise _Edge(*cut)
            if latest.fate is not Fate.STORED or not geometry.is_inside(view, latest.output):
                if reader is self._root and latest.fate is not Fate.INLINED:
                    raise Refusal("an array is read across pieces that no kernel can tell apart")
                if (
                    reader is self._root
                ):  # Its own inputs are known to split, but a producer's may not follow a reshape.
                    raise _Obstacle(latest.time + 1, latest)
                raise _Obstacle(self._root.time)
        self._check_unchanged(view, reader, may_be_replaced=True)
        self._loads.add(view)
        return view

    def _inlined(self, view: View, producer: Node) -> Tree | None:
        if (producer, view) not in self._trees:
            is_spilled = producer.fate is Fate.SPILLED
            reads = geometry.follow(
                view, producer.output, [self._spill_space(producer)] if is_spilled else producer.reads
            )
            if reads is None:
                return None
            if is_spilled:
                self._loads.add(reads[0])
            try:
                self._trees[producer, view] = reads[0] if is_spilled else self._branch(producer, reads)
            except _Obstacle as obstacle:
                if producer.time < obstacle.time:
                    obstacle.culprit = producer
                raise
        return self._trees[producer, view]

    def _check_unchanged(self, view: View, reader: Node, may_be_replaced: bool) -> None:
        """Inlining delays a load from its own statement to the root's, so nothing may write there in between."""
        for writer in self._writers.get(view.buffer, ()):
            if reader.time <= writer.time < self._root.time and writer.visible:
                if geometry.overlap(view, writer.output):
                    raise _Obstacle(writer.time + (writer is reader))
        if geometry.overlap(view, self._output) and not (may_be_replaced and view == self._part):
            raise SelfOverlap
