"""The Mersenne Twister of the module `random`. All its other methods are Python over the two that are here."""

from __future__ import annotations

import ctypes
import functools
import random
from typing import TypeVar

from onepass.codegen.memory import Memory
from onepass.codegen.values import F64, I32, I64, Value
from onepass.fusion.native import conversions
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.boxes import Made
from onepass.fusion.native.items import Item, Object, item_of, python_number
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_WORDS, _WORD_BITS = 624, 32
_Word = TypeVar("_Word", int, Value)


class _State(ctypes.Structure):
    """CPython's `RandomObject`. `index` is that of the next word to be used."""

    _fields_ = (("head", abi.Object), ("index", ctypes.c_int32), ("words", ctypes.c_int32 * _WORDS))


def _tempered(word: _Word) -> _Word:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ word >> 18


@functools.cache
def _agrees_with_python() -> bool:
    """Whether this Python keeps the state where `_State` has it, and makes its numbers of the words as we do."""
    (sample := random.Random(1)).getrandbits(1)
    if type(sample).__basicsize__ < ctypes.sizeof(_State) or (state := _State.from_address(id(sample))).index != 1:
        return False
    a, b, c, d = (_tempered(each % 2**_WORD_BITS) for each in state.words[1:5])
    expected = ((a >> 5 << 26) + (b >> 6)) * 2.0**-53, c | d >> 24 << _WORD_BITS, 5
    return (sample.random(), sample.getrandbits(40), state.index) == expected


def _begin(t: Translator) -> None:
    if not _agrees_with_python():
        raise Unsupported("this Python draws random numbers in an unknown way")
    t.prepare_effect()
    t.commit()
    t.charge(2)


def _next_word(t: Translator, generator: Object) -> Value:
    """When the words have run out, Python makes the next ones by drawing the first of them, which is then put back."""
    state = Memory(generator.pointer, _State)
    with t.code.when(state.index >= _WORDS, rarely=True):
        drawn = t.boxes.box(Made(random.Random.getrandbits, (generator, item_of(t.code, 1))))
        t.fail_if(drawn == 0)
        abi.drop(t.code, drawn)
        state.index = t.code.constant(I32, 0)
    word: Value = state.words[state.index.to(I64)].to(I64) & 2**_WORD_BITS - 1
    state.index += 1
    return _tempered(word)


@native((random.Random, "random"))
def _random(t: Translator, generator: Object, /) -> Item:
    _begin(t)
    high, low = _next_word(t, generator), _next_word(t, generator)
    return python_number(((high >> 5 << 26) + (low >> 6)).to(F64) * 2.0**-53)


@native((random.Random, "getrandbits"))
def _random_bits(t: Translator, generator: Object, count: Item, /) -> Item:
    """The low word comes first. Of the last word, the high bits are taken."""
    bits = conversions.index(t, count, "a number of bits")
    t.require(bits.bits < 64)
    _begin(t)
    value = t.code.variable(0)
    with t.code.when(bits > 0):
        value.value = _next_word(t, generator) >> _WORD_BITS - bits.minimum(_WORD_BITS)
    with t.code.when(bits > _WORD_BITS):
        value.value |= _next_word(t, generator) >> 2 * _WORD_BITS - bits << _WORD_BITS
    return python_number(value.value)
