"""PyTorch, eager and under `torch.compile`."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch

from benchmarks.libraries import MOST_COMPILED_ARRAYS, Library, look_up
from benchmarks.pipelines import PIPELINES, ported


def where(condition, x, y, out=None):
    return torch.where(condition.bool(), x, y, out=out)


def take(array, indices, axis, out=None):
    # Narrower types are refused, or read as a mask.
    indices = indices if indices.itemsize >= 4 else indices.int()
    return torch.index_select(array, axis, indices.flatten(), out=out)


def split(array, sections, axis, out=None):
    length = array.shape[axis]
    if isinstance(sections, int):
        sizes = [length // sections + (piece < length % sections) for piece in range(sections)]
    else:
        sizes = [stop - start for start, stop in pairwise([0, *sections, length])]
    return torch.split_with_sizes_copy(array, sizes, axis, **({} if out is None else {"out": out}))


def vegetation(red, infrared, clouds):
    red, infrared = red.float(), infrared.float()
    return torch.where(clouds, torch.nan, (infrared - red) / (infrared + red))


def loader(images, batch, mean, deviation):
    return (images[batch].float() - mean) / deviation


def tariff(usage):
    return torch.where(usage < 20, usage * 0.1, torch.where(usage < 60, usage * 0.2 - 2, usage * 0.4 - 14))


def composite(front, back, alpha):
    weight = alpha[:, :, None].int()
    return ((front * weight + back * (256 - weight)) >> 8).byte()


TABLE = {
    **{name: ported(pipeline, torch) for name, pipeline in PIPELINES.items()},
    **{each.__name__: each for each in (where, take, split, vegetation, loader, tariff, composite)},
    "add": torch.add,
    "concatenate": torch.cat,
    "stack": torch.stack,
    "take_along_axis": lambda array, indices, axis: torch.gather(array, axis, indices),
    "ascontiguousarray": torch.Tensor.contiguous,
}


def eager():
    torch.set_grad_enabled(False)
    return Library(
        torch.__version__,
        partial(look_up, TABLE),
        convert=lambda case, operand, stored: torch.from_numpy(operand.view(stored)),
        to_numpy=torch.Tensor.numpy,
        writes_out=("where", "take", "split", "add", "concatenate", "stack"),
    )


def compiled():
    def spell(case):
        function = look_up(TABLE, case)
        if not function or case.operands[0].count > MOST_COMPILED_ARRAYS:
            return None
        torch.compiler.reset()
        return torch.compile(lambda *arguments: function(*arguments), dynamic=False, fullgraph=True)

    return replace(eager(), spell=spell, writes_out=())
