"""The word CNN's inner loops when it trains on a CPU."""

import numpy as np

from gramnet.models.fast.lanes import LANES, add, if_at_least, load, repeat, store
from gramnet.runtime.jit import Array, kernel, prefetch


@kernel
def best_windows(table: Array, places: Array, starts: Array, ends: Array, bounds: Array) -> tuple[Array, Array]:
    """[texts, filters] each filter's highest window, and the token at which that window ends.

    The table holds a row of projections for each token, and LANES spare rows, since whole lanes are read.
    """
    widest, size, width = len(bounds) - 1, table.shape[1], -(-bounds[1] // LANES) * LANES
    pooled = np.full((len(starts), width), -np.inf, np.float32)
    winners = np.zeros((len(starts), width), np.float32)
    # open_[d] is the sum so far of the window that ends d tokens from now. Each token's row is read once, in order.
    open_, lane = np.zeros((widest + 1, width), np.float32), np.arange(width).astype(np.float32)
    zero, flat = repeat(0), table.reshape(-1)
    for text in range(len(starts)):
        length, out = ends[text] - starts[text], text * width
        for end in range(max(length + widest - 1, 1)):
            if end < length:
                row = places[starts[text] + end] * size
                upcoming = places[min(starts[text] + end + 2, len(places) - 1)] * size
                for back in range(widest):
                    count, source, target = bounds[back + 1] - bounds[back], row + bounds[back], back * width
                    whole = count // LANES * LANES
                    for f in range(0, whole, LANES):
                        prefetch(flat, upcoming + bounds[back] + f)
                        store(open_, target + f, add(load(open_, target + width + f), load(table, source + f)))
                    if whole < count:
                        last = if_at_least(load(lane, whole), repeat(count), zero, load(table, source + whole))
                        store(open_, target + whole, add(load(open_, target + width + whole), last))
            else:  # the padding after the text adds nothing, and leaves the sums at zero for the next text
                for f in range(0, widest * width, LANES):
                    store(open_, f, load(open_, width + f))
            for f in range(0, width, LANES):
                best, window = load(pooled, out + f), load(open_, f)
                store(pooled, out + f, if_at_least(best, window, best, window))
                store(winners, out + f, if_at_least(best, window, load(winners, out + f), repeat(end)))
    return pooled, winners


@kernel
def winning_pairs(
    upstream: Array, winners: Array, places: Array, starts: Array, ends: Array, bounds: Array
) -> tuple[Array, Array, Array]:
    """The tap, the word and the gradient of each product in a best window. ReLU and dropout leave most with none."""
    most = len(starts) * bounds[-1]
    taps, words, gradients = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.float32)
    n = 0
    for text in range(len(starts)):
        for f in range(upstream.shape[1]):
            gradient, end = upstream[text, f], int(winners[text, f])
            for back in range(
                max(end - (ends[text] - starts[text]) + 1, 0), min(end + 1, len(bounds) - 1) if gradient else 0
            ):
                if bounds[back] + f < bounds[back + 1]:
                    taps[n], words[n], gradients[n] = bounds[back] + f, places[starts[text] + end - back], gradient
                    n += 1
    return taps[:n], words[:n], gradients[:n]


@kernel
def grouped(keys: Array, groups: int, members: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The members in order of their keys, where each group starts, and the members' weights. A counting sort."""
    cursors = np.zeros(groups + 1, np.int32)
    for key in keys:
        cursors[np.uint64(key)] += 1
    for group in range(groups):
        cursors[group + 1] += cursors[group]
    ordered, ordered_weights = np.empty_like(members), np.empty_like(weights)
    for i in range(len(keys)):
        at = cursors[np.uint64(keys[i])] = cursors[np.uint64(keys[i])] - 1
        ordered[np.uint64(at)], ordered_weights[np.uint64(at)] = members[i], weights[i]
    return ordered, cursors[:-1], ordered_weights
