"""PyTorch, eager and under `torch.compile`."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch.nn import functional

from benchmarks.libraries import MOST_COMPILED_ARRAYS, Library, look_up
from benchmarks.pipelines import masks, ported

PERIOD = int(masks.START.astype(int)), int(masks.END.astype(int))
# A result whose shape depends on the data gains nothing from the compiler.
EAGER = ("compress", "nonzero", "in_period", "weighted_count")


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


def min_max_scale(table):
    low, high = table.amin(0), table.amax(0)
    return table.sub_(low).div_(high - low)


def laplacian_by_pad(u):
    padded = functional.pad(u, (1, 1, 1, 1))
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * u


def bilinear_resize(image, height, width):
    y = torch.arange(height, dtype=torch.float64) * ((image.shape[0] - 1) / height)
    x = torch.arange(width, dtype=torch.float64) * ((image.shape[1] - 1) / width)
    top, left = y.long()[:, None], x.long()
    down, right = y.frac().float()[:, None, None], x.frac().float()[:, None]
    upper = image[top, left] * (1 - right) + image[top, left + 1] * right
    lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
    return upper * (1 - down) + lower * down


def event_image(rows, columns, weights, height, width):
    return weights.new_zeros(height, width).index_put_((rows, columns), weights, accumulate=True)


def pass_messages(features, senders, receivers):
    return torch.zeros_like(features).index_add_(0, receivers, features.index_select(0, senders))


def luma_and_chroma(image):
    red, green, blue = image.unbind(-1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.stack([luma, 0.564 * (blue - luma) + 0.5, 0.713 * (red - luma) + 0.5], -1)


TABLE = {
    **ported(np=torch, special=torch.special),
    **{each.__name__: each for each in (min_max_scale, laplacian_by_pad, bilinear_resize, event_image)},
    **{each.__name__: each for each in (pass_messages, luma_and_chroma)},
    "layer_norm": lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
    "z_scores": lambda table: (table - table.mean(0)) / table.std(0, correction=0),
    "mean_pool": lambda images: functional.avg_pool2d(images, 2),
    "softmax": lambda x, axis: x.softmax(axis),
    "gelu": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "log_sum_exp": lambda x: x.logsumexp(1),
    "masked_add": lambda a, b, c, mask: c.copy_(torch.where(mask, a + b, c)),
    "in_period": lambda times, values: values[(times >= PERIOD[0]) & (times < PERIOD[1])],
    **{each.__name__: each for each in (where, take, split, vegetation, loader, tariff, composite)},
    "add": torch.add,
    "concatenate": torch.cat,
    "stack": torch.stack,
    "take_along_axis": lambda array, indices, axis: torch.gather(array, axis, indices),
    "ascontiguousarray": torch.Tensor.contiguous,
}


def convert(case, operand, stored):
    return torch.from_numpy(operand.view(stored.view("int64") if stored.dtype.kind == "M" else stored))


def eager():
    torch.set_grad_enabled(False)
    return Library(
        torch.__version__,
        partial(look_up, TABLE),
        convert=convert,
        to_numpy=torch.Tensor.numpy,
        writes_out=("where", "take", "split", "add", "concatenate", "stack"),
    )


def compiled():
    def spell(case):
        function = look_up(TABLE, case)
        if not function or case.operands[0].count > MOST_COMPILED_ARRAYS or case.name in EAGER:
            return None
        torch.compiler.reset()
        return torch.compile(lambda *arguments: function(*arguments), dynamic=False, fullgraph=True)

    return replace(eager(), spell=spell, writes_out=())
