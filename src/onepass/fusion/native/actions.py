"""Does each step of `bytecode/steps.py` on the translator's stack. One that moves control elsewhere returns True."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onepass.codegen.values import Value
from onepass.fusion.bytecode.flow import Loop
from onepass.fusion.bytecode.steps import LOOP_SLOTS, Step
from onepass.fusion.native import (
    attributes,
    calls,
    functions,
    heap,
    iterators,
    mappings,
    operators,
    selects,
    sequences,
    subscripts,
    variables,
    vectors,
)
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.expressions import computed
from onepass.fusion.native.items import (
    INT,
    NONE,
    NULL,
    Closure,
    Constant,
    Display,
    Folded,
    Generated,
    Inlined,
    Item,
    Object,
    Saved,
    Scalar,
    Slice,
    Tuple,
    described,
    expect,
    is_none,
    item_of,
    new_tuple,
    python_number,
)
from onepass.fusion.native.translator import Translator

_ACTIONS: dict[str, Callable[[Translator, Any], bool | None]] = {}


def perform(t: Translator, step: Step) -> bool | None:
    return _ACTIONS.get(step.action, _unknown)(t, step.argument)


def settle(t: Translator) -> None:
    """Compute all that has been put off."""
    for place, item in enumerate(t.stack):
        t.stack[place] = computed(t, item)


def run_on_vectors(t: Translator, loop: Loop) -> Value | None:
    return vectors.run_ahead(t, loop, perform)


def run_on_team(t: Translator, loop: Loop) -> Value | None:
    from onepass.fusion.native import sharing  # Few programs run for long enough to need it.

    return sharing.run_ahead(t, loop)


def _action(function: Callable[[Translator, Any], bool | None]) -> Callable[[Translator, Any], bool | None]:
    _ACTIONS[function.__name__[1:]] = function
    return function


def _unknown(t: Translator, what: Any) -> None:
    raise Unsupported(f"the instruction {t.scope.region.flow.instructions[t.place].name} has no native form")


def _popped(t: Translator, count: int) -> list[Item]:
    items = t.stack[len(t.stack) - count :]
    del t.stack[len(t.stack) - count :]
    return items


def _push(t: Translator, result: Item) -> bool:
    """For a result that may have to come from a helper."""
    result = calls.inline_polyfill(t, result) if type(result) is Inlined else result
    if result is not calls.ENTERED:
        t.stack.append(result)
    return result is calls.ENTERED


def _is_last_step(t: Translator, action: str) -> bool:
    """A helper returns to the next instruction, so only an instruction's last step can call one."""
    return t.scope.region.flow.steps[t.place][-1].action == action


# The stack, and variables


@_action
def _constant(t: Translator, thing: Any) -> None:
    t.stack.append(item_of(t.code, thing))


@_action
def _null(t: Translator, _: None) -> None:
    t.stack.append(NULL)


@_action
def _pop(t: Translator, _: None) -> None:
    computed(t, t.stack.pop())


@_action
def _copy(t: Translator, depth: int) -> None:
    t.stack[-depth] = computed(t, t.stack[-depth])
    t.stack.append(t.stack[-depth])


@_action
def _swap(t: Translator, depth: int) -> None:
    t.stack[-1], t.stack[-depth] = t.stack[-depth], t.stack[-1]


@_action
def _load(t: Translator, name: str) -> None:
    t.stack.append(variables.load(t, name))


@_action
def _store(t: Translator, name: str) -> None:
    if type(item := t.stack.pop()) is Saved:
        variables.restore(t, item)
    else:
        variables.store(t, name, operators.nameable(t, item))


@_action
def _save(t: Translator, name: str) -> None:
    t.stack.append(variables.save(t, name))


@_action
def _global(t: Translator, name: str) -> None:
    t.stack.append(variables.global_of(t, t.scope.globals, name, t.scope.builtins))


@_action
def _set_global(t: Translator, name: str) -> None:
    variables.set_global(t, name, operators.nameable(t, t.stack.pop()))


# Objects


@_action
def _attribute(t: Translator, name: str) -> bool:
    is_last, found = _is_last_step(t, "attribute"), attributes.get(t, t.stack.pop(), name)
    if found is calls.ENTERED and not is_last:
        raise Unsupported(f"it calls what the property {name} returns")
    return _push(t, found)


@_action
def _set_attribute(t: Translator, name: str) -> None:
    item, owner = _popped(t, 2)
    heap.set_attribute(t, owner, name, operators.nameable(t, item))


@_action
def _item(t: Translator, _: None) -> bool:
    return _push(t, subscripts.get(t, *_popped(t, 2)))


@_action
def _set_item(t: Translator, _: None) -> None:
    item, container, key = _popped(t, 3)
    subscripts.set_item(t, container, key, item)


@_action
def _delete_item(t: Translator, _: None) -> None:
    mappings.delete(t, *_popped(t, 2))


@_action
def _dict(t: Translator, _: None) -> None:
    t.stack.append(mappings.new(t, dict))


@_action
def _tuple(t: Translator, count: int) -> None:
    parts = _popped(t, count)
    t.stack.append(parts[0] if parts and type(parts[0]) is Closure else operators.tuple_of(t, parts))


@_action
def _list(t: Translator, count: int) -> None:
    parts = [each if type(each) is Display else operators.nameable(t, each) for each in _popped(t, count)]
    t.stack.append(Display(tuple(parts)))


@_action
def _slice(t: Translator, count: int) -> None:
    t.stack.append(Slice(*[operators.nameable(t, each) for each in _popped(t, count)], *[NONE] * (3 - count)))


@_action
def _unpack(t: Translator, count: int) -> None:
    t.stack += reversed(sequences.unpack(t, computed(t, t.stack.pop()), count))


@_action
def _append(t: Translator, depth: int) -> None:
    """Of a comprehension. Only one that a frame can be taken up in has a list that anything else can see."""
    item = operators.nameable(t, t.stack.pop())
    if depth <= len(t.stack) and type(display := t.stack[-depth]) is Display:
        t.stack[-depth] = Display((*display.parts, item))
        return
    filled = t.stack[-depth] if depth <= len(t.stack) else t.outer_slots[len(t.stack) - depth]
    sequences.append(t, filled, item, is_effect=t.can_have_effects)


@_action
def _extend(t: Translator, depth: int) -> None:
    """As in `f(x, *rest)`, and in `[1, 2, 3]`, whose items are a constant tuple."""
    if type(items := t.stack.pop()) is not Tuple or type(t.stack[-depth]) is not Display:
        raise Unsupported(f"it unpacks {described(items)} into a list")
    t.stack[-depth] = Display(t.stack[-depth].parts + items.parts)


@_action
def _list_to_tuple(t: Translator, _: None) -> None:
    t.stack.append(operators.tuple_of(t, expect(Display, t.stack.pop(), "what it unpacks").parts))


# Operators


@_action
def _binary(t: Translator, function: Any) -> bool:
    is_last, result = _is_last_step(t, "binary"), operators.operate(t, function, _popped(t, 2))
    if type(result) is Inlined and not is_last:
        raise Unsupported("it asks for the truth of an array")
    return _push(t, result)


@_action
def _unary(t: Translator, function: Any) -> None:
    t.stack.append(operators.operate(t, function, _popped(t, 1)))


@_action
def _truth(t: Translator, wanted: bool) -> None:
    truth = functions.truth(t, computed(t, t.stack.pop()))
    t.stack.append(python_number(truth if wanted else ~truth))


@_action
def _is(t: Translator, is_inverted: int) -> None:
    left, right = (computed(t, each) for each in _popped(t, 2))
    kinds = {type(left), type(right)}
    if kinds == {Constant}:
        is_same = t.code.bit(left.thing is right.thing)
    elif kinds == {Object}:
        is_same = left.pointer == right.pointer
    elif kinds == {Scalar} and left.dtype.kind == right.dtype.kind == "b":
        is_same = ~(left.value ^ right.value) & ~(left.is_python ^ right.is_python)
    elif kinds == {Scalar} and left.dtype == right.dtype == INT:  # CPython has one object for each small integer.
        t.require(left.is_python & right.is_python & (((left.value + 5).bits < 262) | ((right.value + 5).bits < 262)))
        is_same = left.value == right.value
    elif any(is_none(each) or (type(each) is Constant and isinstance(each.thing, type)) for each in (left, right)):
        is_same = t.code.bit(False)
    else:
        raise Unsupported(f"it compares the identities of {described(left)} and {described(right)}")
    t.stack.append(python_number(~is_same if is_inverted else is_same))


@_action
def _contains(t: Translator, is_inverted: int) -> bool:
    sought, container = _popped(t, 2)
    return _push(t, subscripts.contains(t, container, sought, bool(is_inverted)))


# Control


@_action
def _jump(t: Translator, _: None) -> bool:
    t.place = t.scope.region.flow.targets[t.place]
    return True


@_action
def _jump_if(t: Translator, wanted: bool) -> bool:
    truth = functions.truth(t, computed(t, t.stack.pop()))
    if selects.merge_both_arms(t, truth if wanted else ~truth, perform):
        return True
    return t.decide(truth) == wanted and bool(_jump(t, None))


@_action
def _jump_if_none(t: Translator, wanted: bool) -> bool:
    return is_none(computed(t, t.stack.pop())) == wanted and bool(_jump(t, None))


@_action
def _iterate(t: Translator, _: None) -> None:
    t.stack.append(iterators.iterate(t, computed(t, t.stack.pop())))


@_action
def _next(t: Translator, has_ending: bool) -> bool:
    iterator = t.stack[-LOOP_SLOTS]
    if type(iterator) is Generated:  # As Python 3.14 spells `any` and `all`.
        iterator = iterators.iterate(t, iterator.items)
    if t.decide(iterators.has_next(t, iterator)):
        item, t.stack[-LOOP_SLOTS] = iterators.advance(t, iterator)
        t.stack.append(item)
        return False
    if not t.callers and t.scope.region.loop and t.place == t.scope.region.start:
        t.finish_loop()
    t.stack.append(NULL) if has_ending else t.stack.pop()
    return bool(_jump(t, None))


# Calls


@_action
def _call(t: Translator, argument: tuple[int, tuple[str, ...]]) -> bool:
    count, names = argument
    if count < 0:  # They are in a tuple.
        count = len(parts := expect(Tuple, t.stack.pop(), "what it unpacks").parts)
        t.stack += parts
    callee, *arguments = (each for each in _popped(t, count + 2) if each is not NULL)
    positional = len(arguments) - len(names)
    keywords = dict(zip(names, arguments[positional:], strict=True))
    return _push(t, calls.call(t, callee, arguments[:positional], keywords))


@_action
def _no_keywords(t: Translator, _: None) -> None:
    if t.stack.pop() is not NULL:
        raise Unsupported("it unpacks keywords")


@_action
def _cell(t: Translator, name: str) -> None:
    """A comprehension finds its maker's variables by name, so its cells need only something to stand for them."""
    t.stack.append(Closure(NONE))


@_action
def _function(t: Translator, _: None) -> None:
    t.stack.append(Closure(t.stack.pop()))


@_action
def _closure(t: Translator, _: None) -> None:
    del t.stack[-2]


@_action
def _yield(t: Translator, _: None) -> bool:
    """At the bottom of the stack is what takes the items."""
    item, sink = operators.nameable(t, t.stack.pop()), t.stack[0]
    if type(sink) is Folded:
        return _push(t, Inlined(sink.step.thing, [sink.state, item]))
    if type(sink) is not Constant:
        sequences.append(t, sink, item, is_effect=False)
    elif t.decide(functions.truth(t, item)) is sink.thing:
        t.leave(Generated(item_of(t.code, (sink.thing,))))
        return True
    t.stack.append(NONE)
    return False


@_action
def _return(t: Translator, _: None) -> bool:
    result = t.stack.pop()
    if not t.callers:
        t.finish_function(new_tuple(t.code, [operators.nameable(t, result)]))
    elif t.scope.region.flow.code.co_flags & inspect.CO_GENERATOR:
        t.leave(Generated(item_of(t.code, ()) if type(t.stack[0]) is Constant else t.stack[0]))
    else:
        t.leave(result)
        if t.stack and type(t.stack[0]) is Folded and t.scope.region.flow.steps[t.place - 1][-1].action == "yield":
            t.stack[0], t.stack[-1] = t.stack[0]._replace(state=result), NONE
    return True
