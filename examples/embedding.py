"""The embedding stage of all-MiniLM-L6-v2 on its real weights: three look-ups and two sums in one pass."""

import argparse
from pathlib import Path

import torch
from comparing import compare
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch.nn.functional import embedding, layer_norm

import onepass as op

MODEL, FILE = "sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"
SENTENCES, TOKENS = 32, 128


@op.fuse
def summed(words, segments, positions, ids, segment_ids):
    return words[ids] + segments[segment_ids] + positions[: ids.shape[1]]


def summed_by_torch(words, segments, positions, ids, segment_ids):
    return embedding(ids, words) + embedding(segment_ids, segments) + positions[: ids.shape[1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help=f"one that holds {FILE}, in place of the model hub")
    folder = parser.parse_args().folder
    if folder and not (folder / FILE).is_file():
        parser.error(f"there is no {FILE} in {folder}")
    with safe_open(folder / FILE if folder else hf_hub_download(MODEL, FILE), "pt") as weights:
        names = ("word", "token_type", "position")
        tables = [weights.get_tensor(f"embeddings.{name}_embeddings.weight") for name in names]
        gain, bias = (weights.get_tensor(f"embeddings.LayerNorm.{name}") for name in ("weight", "bias"))

    torch.manual_seed(0)
    inputs = [*tables, *(torch.randint(len(table), (SENTENCES, TOKENS)) for table in tables[:2])]

    def stage(add_up):
        return layer_norm(add_up(*inputs), gain.shape, gain, bias, eps=1e-12)

    compare("Look-ups and sums", "torch", lambda: summed_by_torch(*inputs), lambda: summed(*inputs))
    compare("With torch's layer norm", "torch", lambda: stage(summed_by_torch), lambda: stage(summed))


if __name__ == "__main__":
    main()
