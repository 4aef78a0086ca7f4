"""Turns a graph into passes: the stores of one shape that share their work become one region."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from onepass.graph import dataflow, rules
from onepass.graph.dataflow import MOST_INLINED, MOST_LOADS, Fate, Node
from onepass.graph.inlining import MOST_ACCESSES, Branch, Inliner, SelfOverlap, Store, Tree
from onepass.graph.op import Graph, Pointwise, Routine, Statement
from onepass.graph.sources import Source
from onepass.ir import geometry
from onepass.ir.builder import Expression, Term, copy
from onepass.ir.geometry import Box
from onepass.ir.problem import DType, Region, Shape, View

_FURTHEST_MOVE = 8
"""A store looks for a region to join among so many of the steps before it."""


@dataclass(eq=False)
class Step:
    """A phase of the schedule, or several for a routine, with the statements that it computes and what it touches."""

    nodes: set[Node]
    outputs: list[View]
    loads: set[View]
    tables: set[View] = field(default_factory=set)
    stores: list[Store] = field(default_factory=list)
    """If they all go into one region, which a later store may join."""
    phases: Sequence[tuple[Any, ...]] = ()

    def depends_on(self, earlier: Step) -> bool:
        overwrites_an_input = _meet(self.outputs, [*earlier.loads, *earlier.tables])
        return overwrites_an_input or _meet(earlier.outputs, [*self.loads, *self.tables, *self.outputs])


class Lowered(NamedTuple):
    phases: list[tuple[Any, ...]]
    temporaries: list[View]


def schedule(graph: Graph) -> Lowered:
    return _Scheduler(graph).run()


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._temporaries = graph, list(graph.temporaries)
        self._spaces: dict[Node, View] = {}

    def run(self) -> Lowered:
        if len(self._graph.statements) == 1 and (phases := self._alone(self._graph.statements[0])):
            return Lowered(list(phases), self._temporaries)
        flow = dataflow.analyse(self._graph)
        inliner, steps = Inliner(flow, self._spill_space), list[Step]()
        backward = [self._steps(node, inliner) for node in reversed(flow.nodes)]
        for step in (step for of_node in reversed(backward) for step in of_node):
            _append(steps, step)
        return Lowered(_phases(steps), self._temporaries)

    def _alone(self, statement: Statement) -> Sequence[tuple[Any, ...]]:
        """A statement that has its graph to itself, as an operator's has, needs no analysis."""
        op, output, inputs, _ = statement
        if output.buffer >= self._graph.kept or any(view.buffer == output.buffer for view in inputs):
            return ()
        if not isinstance(op, Routine):
            return [(lone_region(statement),)]
        return op.lower(
            output, [Source(each) if at in op.inlined else each for at, each in enumerate(inputs)], self._temporary
        )

    def _temporary(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        self._temporaries.append(View.dense(self._graph.kept + len(self._temporaries), dtype, shape, order))
        return self._temporaries[-1]

    def _like(self, view: View) -> View:
        return Box.whole(view.shape).of(self._temporary(view.dtype, view.shape, rules.by_stride(view.strides)))

    def _spill_space(self, node: Node) -> View:
        if node not in self._spaces:
            self._spaces[node] = self._like(node.output)
        return self._spaces[node]

    def _steps(self, node: Node, inliner: Inliner) -> list[Step]:
        if node.fate is Fate.DROPPED:
            return []
        if isinstance(node.statement.op, Routine):
            return self._routine(node, node.statement.op, inliner)
        whole, steps = [Box.whole(node.output.shape)], []
        if node.fate is Fate.SPILLED:
            steps.append(_step_of(inliner.stores(node, self._spill_space(node), whole)))
        if node.visible:
            try:
                steps.append(_step_of(inliner.stores(node, node.output, node.visible)))
            except SelfOverlap:
                if node.statement.op.updates:  # Its operands lie apart from its output, but what feeds them may not.
                    for producer in (each for place in node.loaded for each in node.producers[place]):
                        producer.fate = Fate.SPILLED if producer.fate is Fate.INLINED else producer.fate
                    return [_step_of(inliner.stores(node, node.output, node.visible))]
                spare = self._like(node.output)
                steps += [_step_of(inliner.stores(node, spare, whole)), _copy_step(node, spare, node.output)]
        return steps

    def _routine(self, node: Node, op: Routine, inliner: Inliner) -> list[Step]:
        """An input that overlaps the output is copied first, as NumPy's ufuncs do; but one may be replaced in place."""
        _, output, inputs, _ = node.statement
        copies, step, operands = [], Step({node}, [output], set()), list[View | Source]()
        for place, view in enumerate(inputs):
            if place in op.inlined and (store := inliner.operand(node, place)):
                step.nodes |= store.nodes
                step.tables |= store.loads | store.tables
                operands.append(_source(view, store.tree))
                continue
            if geometry.overlap(view, output) and not (op.is_inner_loop and view == output):
                original, view = view, self._like(view)
                copies.append(_copy_step(node, original, view))
            step.tables.add(view)
            operands.append(Source(view) if place in op.inlined else view)
        step.phases = op.lower(output, operands, self._temporary)
        return [*copies, step]


def _source(view: View, tree: Tree) -> Source:
    if isinstance(tree, View):
        return Source(tree)
    return Source(view, lambda expression: cast(Term, _evaluate(expression, tree, {})))


def _step_of(stores: list[Store]) -> Step:
    step = Step(
        set().union(*[store.nodes for store in stores]),
        [store.output for store in stores],
        set().union(*[store.loads for store in stores]),
        set().union(*[store.tables for store in stores]),
    )
    tree = stores[0].tree
    if len(stores) == 1 and isinstance(tree, Branch) and tree.op.name != "index check" and not tree.op.is_masked:
        return dataclasses.replace(step, stores=stores)
    return dataclasses.replace(step, phases=[tuple([_region([store]) for store in stores])])


def _copy_step(node: Node, source: View, destination: View) -> Step:
    return Step({node}, [destination], {source}, phases=[(copy(source, destination),)])


def _append(steps: list[Step], step: Step) -> None:
    for earlier in reversed(steps[-_FURTHEST_MOVE:]) if step.stores else ():
        if _can_join(earlier, step):
            earlier.nodes |= step.nodes
            earlier.outputs += step.outputs
            earlier.loads |= step.loads
            earlier.tables |= step.tables
            earlier.stores += step.stores
            return
        if step.depends_on(earlier):
            break
    steps.append(step)


def _can_join(region: Step, step: Step) -> bool:
    """Stores join if they share an array or a statement, and each view that one writes is equal to or apart from
    each view that the other touches.
    """
    if not region.stores:
        return False
    (output,), first = step.outputs, region.outputs[0]
    is_alike = output.shape == first.shape and rules.by_stride(output.strides) == rules.by_stride(first.strides)
    is_wide = any(view.dtype.kind not in "biufmM" and view.dtype.name != "bfloat16" for view in (output, first))
    loads = region.loads | step.loads
    arrays = {view for view in loads if any(view.strides)}
    is_small = len(region.nodes | step.nodes) <= MOST_INLINED and len(arrays) + len(region.outputs) <= MOST_LOADS
    if not (is_alike and is_small) or is_wide or len(loads) > MOST_ACCESSES - MOST_LOADS:
        return False
    shares = arrays & {*region.loads, *region.outputs} & {*step.loads, output} or region.nodes & step.nodes
    return bool(shares) and not (
        _meet(region.outputs, [*step.loads, output], unless_equal=True)
        or _meet([output], list(region.loads), unless_equal=True)
        or _meet(region.outputs, list(step.tables))
        or _meet([output], list(region.tables))
    )


def _meet(outputs: Sequence[View], views: Sequence[View], unless_equal: bool = False) -> bool:
    return any(
        geometry.overlap(output, view) and not (unless_equal and output == view) for output in outputs for view in views
    )


def _phases(steps: list[Step]) -> list[tuple[Any, ...]]:
    """Independent stores into one array share a phase, where the back end can interleave them, as for channels."""
    phases: list[tuple[Any, ...]] = []
    sharing: list[Step] = []
    for step in steps:
        if not step.stores:
            phases += step.phases
            sharing = []
        elif (
            sharing
            and step.outputs[0].buffer == sharing[0].outputs[0].buffer
            and not any(map(step.depends_on, sharing))
        ):
            phases[-1] += (_region(step.stores),)
            sharing.append(step)
        else:
            phases.append((_region(step.stores),))
            sharing = [step]
    return phases


def _region(stores: Sequence[Store]) -> Region:
    expression = Expression(stores[0].output.shape, stores[0].output.dtype)
    written: dict[View, Term] = {}  # A later store that loads one of these gets the value from its register.
    for store in stores:
        tree, known = store.tree, dict[Tree, Term | None](written.items())
        if (value := _evaluate(expression, tree, known)) is None:
            continue
        if isinstance(tree, Branch) and tree.op.is_masked:
            expression.store(store.output, value, where=known[tree.arguments[-1]])
        else:
            written[store.output] = value
    for output, value in written.items():
        expression.store(output, value)
    return expression.region()


def _evaluate(expression: Expression, tree: Tree, known: dict[Tree, Term | None]) -> Term | None:
    if tree not in known:
        if isinstance(tree, View):
            known[tree] = expression.load(tree)
        else:
            terms = [_evaluate(expression, argument, known) for argument in tree.arguments]
            value = tree.op.formula(expression, *tree.tables, *terms)
            known[tree] = value and expression.cast(value, tree.op.item)
    return known[tree]


def lone_region(statement: Statement) -> Region:
    """The region of a pointwise statement whose inputs are all in memory. It refuses what no kernel can do."""
    op, output, reads = statement.op, statement.output, statement.reads
    assert isinstance(op, Pointwise)
    tree = Branch(op, tuple(reads[: op.addressed]), tuple(reads[op.addressed :]))
    return _region([Store(output, tree, frozenset(), frozenset(), frozenset())])
