"""Joins regions whose stores interleave, as in stacking channels, into one that stores whole vectors."""

from collections.abc import Sequence

from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.ir.problem import Access, Instruction, Number, Region, stores
from onepass.staging.forwarding import FormulaMerger

_MOST_CHANNELS, _MOST_INSTRUCTIONS = 16, 128


def interleave(regions: Sequence[Region]) -> Sequence[Region]:
    """Regions that store adjacent items become one, whose single store takes a value for each channel."""
    if len(regions) <= _MOST_CHANNELS:
        return _interleaved(regions, fills_rows=True)
    if not _stores(regions[0]):
        return regions
    # Too many for one kernel, so they are joined in runs whose items together fill a shuffle.
    length = SHUFFLE_BYTES // _stores(regions[0])[0].size
    if (
        len(first := _interleaved(regions[:length], fills_rows=False)) > 1
        or len({each.formula for each in regions}) > 1
    ):
        return regions
    runs = (
        _interleaved(regions[start : start + length], fills_rows=False) for start in range(length, len(regions), length)
    )
    return [*first, *(region for run in runs for region in run)]


def _only_stores(region: Region) -> bool:
    return not region.ordered and all(each.mask is None for each in region.formula)


def _stores(region: Region) -> list[Access]:
    """The access of each store, in the order of the formula."""
    return [region.accesses[store.access] for store in stores(region.formula) if store.access is not None]


def _interleaved(regions: Sequence[Region], fills_rows: bool) -> Sequence[Region]:
    if len({region.shape for region in regions}) != 1 or not all(map(_only_stores, regions)):
        return regions
    outputs = [store for region in regions for store in _stores(region)]
    if not 2 <= len(outputs) <= _MOST_CHANNELS or sum(len(region.formula) for region in regions) > _MOST_INSTRUCTIONS:
        return regions
    first = outputs[0]
    interleaved = first._replace(size=first.size * len(outputs))
    adjacent = [first._replace(offset=first.offset + index * first.size) for index in range(len(outputs))]
    if outputs != adjacent or (fills_rows and interleaved.size not in first.strides):
        return regions

    merged, channels = FormulaMerger(), list[int]()
    for region in regions:
        renumbered: list[int] = []
        for instruction in region.formula:
            if instruction.opcode == "store":
                channels += [renumbered[argument] for argument in instruction.arguments]
            else:
                renumbered.append(merged.add(instruction, renumbered, region.accesses))
    word = Number("u", first.size)
    store = Instruction("store", word, word, tuple(channels), len(merged.accesses))
    return [Region((*merged.instructions, store), regions[0].shape, (*merged.accesses, interleaved))]
