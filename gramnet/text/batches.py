"""Which rows share a batch. Rows of like length go together, so that little is spent on padding."""

from collections.abc import Iterator

import numpy as np

from gramnet.runtime.jit import Array

POOL_BATCHES = 50  # lengths are sorted only within this many batches, which keeps batches random


def padded_width(length: int) -> int:
    """Rounded up to one of eight sizes per doubling, so that oneDNN, cuDNN and CUDA graphs reuse their work."""
    step = max(4, 1 << max(int(length).bit_length() - 4, 0))
    return max(-(-int(length) // step), 1) * step


def training_batches(lengths: Array, size: int, seed: int, epoch: int, buckets: bool = True) -> list[Array]:
    """Every row once. The plan depends only on the arguments, so a resumed run and every rank can rebuild it."""
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(len(lengths))
    batches = []
    pool_size = size * min(POOL_BATCHES if buckets else 1, max(len(lengths) // (size * 8), 1))
    for start in range(0, len(order), pool_size):
        pool = order[start : start + pool_size]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        batches += [pool[i : i + size] for i in range(0, len(pool), size)]
    return [batches[i] for i in random.permutation(len(batches))]


def scoring_batches(lengths: Array, cells: int, own_width: bool = False) -> Iterator[Array]:
    """Longest first, with about `cells` ids to a batch, so that memory is bounded whatever the lengths.

    With `own_width`, a row is padded just as far as it would be alone, for a network that may not mask its padding.
    """
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = min(max(cells // padded_width(lengths[order[start]]), 1), max(cells // 64, 1))
        if own_width:
            width = padded_width(lengths[order[start]])
            size = sum(padded_width(length) == width for length in lengths[order[start : start + size]].tolist())
        yield order[start : start + size]
        start += size
