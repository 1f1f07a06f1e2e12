"""The word CNN's inner loops on a CPU, and prediction with them alone, without torch."""

from itertools import accumulate

import numpy as np

from gramnet.config.models import WordCnn
from gramnet.data.kernels import Array, kernel, prefetch
from gramnet.data.ragged import Ragged
from gramnet.models import shaped
from gramnet.models.lanes import LANES, add, add_product, if_at_least, load, repeat, store

TABLE_BYTES = 1 << 30  # the most that is kept of the words' projections


def tap_bounds(settings: WordCnn) -> list[int]:
    """Rows bounds[d] to bounds[d + 1] of the taps multiply the token d places before a window's end.

    Filters go from widest to narrowest, so those that reach back d places are always the first ones.
    """
    widths = settings.kernel_sizes
    return [0, *accumulate(settings.filters * sum(width > back for width in widths) for back in range(max(widths)))]


class WordCnnKernel:
    """After training, a word's projection by every tap is a constant, and is worked out when the word is first met."""

    def __init__(self, settings: WordCnn, weights: dict[str, Array], words: int, classes: int) -> None:
        self.bounds = np.array(tap_bounds(settings))
        self.vectors = shaped(weights["table.tuned.weight"], words, settings.dim)
        if settings.tuning == "both":
            self.vectors = self.vectors + shaped(weights["table.frozen"], words, settings.dim)
        self.taps = _for_product(shaped(weights["taps"], self.bounds[-1], settings.dim))
        self.bias = shaped(weights["bias"], self.bounds[1])
        hidden = settings.hidden or ()
        names = [*(f"head.hidden.{i}" for i in range(len(hidden))), "head.output"]
        sizes = [len(self.bias), *hidden, classes]
        shapes = zip(names, sizes[1:], sizes, strict=False)
        self.matrices = [_for_product(shaped(weights[f"{name}.weight"], *shape)) for name, *shape in shapes]
        self.biases = [
            self.bias,
            *(shaped(weights[f"{name}.bias"], size) for name, size in zip(names, sizes[1:], strict=True)),
        ]
        self.known = np.zeros(words, bool)
        # Pages are claimed only as words are met. A vocabulary too large to keep is projected anew for each chunk.
        fits = 4 * words * self.bounds[-1] <= TABLE_BYTES
        self.table = np.empty((words + LANES, self.bounds[-1]), np.float32) if fits else None

    def scores(self, ids: Ragged) -> Array:
        table, places = self.table, ids.values
        if table is None:
            words, places = np.unique(places, return_inverse=True)
            table, places = self._project(np.pad(words, (0, LANES))), places.astype(np.int32)
        elif not self.known.take(places).all():
            words = np.unique(places[~self.known[places]])
            table[words] = self._project(words)  # two threads may both fill a row, with the same values
            self.known[words] = True
        x = best_windows(table, places, ids.starts, ids.ends, self.bounds, False)[0]
        for bias, matrix in zip(self.biases, self.matrices, strict=False):
            x = _product(np.maximum(x[:, : len(bias)] + bias, 0), matrix)
        return x[:, : len(self.biases[-1])] + self.biases[-1]

    def _project(self, words: Array) -> Array:
        return _product(self.vectors[words], self.taps)[:, : self.bounds[-1]].copy()


@kernel
def best_windows(
    table: Array, places: Array, starts: Array, ends: Array, bounds: Array, track: bool
) -> tuple[Array, Array]:
    """[texts, filters] each filter's highest window and, if tracked, the token at which that window ends.

    The table holds a row of projections for each token, and LANES spare rows, since whole lanes are read.
    """
    widest, size, width = len(bounds) - 1, table.shape[1], -(-bounds[1] // LANES) * LANES
    pooled = np.full((len(starts), width), -np.inf, np.float32)
    winners = np.zeros((len(starts) if track else 1, width), np.float32)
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
                if track:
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


def _for_product(weight: Array) -> Array:
    """[outputs, inputs] to [strips, inputs, 2 * LANES], so that the product reads each strip of outputs in order."""
    padded = np.pad(weight, ((0, -len(weight) % (2 * LANES)), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, 2 * LANES, weight.shape[1]).transpose(0, 2, 1))


@kernel
def _product(x: Array, strips: Array) -> Array:
    """A matrix product. BLAS has threads that would fight ours, and its sums change with the number of rows."""
    (rows, inputs), outputs = x.shape, len(strips) * 2 * LANES
    out = np.empty((rows, outputs), np.float32)
    for left in range(0, outputs, 2 * LANES):
        for a in range(0, rows, 4):  # four rows by two lanes of sums stay in registers
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = repeat(0)
            for i in range(inputs):
                w0, w1 = (
                    load(strips, left * inputs + 2 * LANES * i),
                    load(strips, left * inputs + 2 * LANES * i + LANES),
                )
                xa, xb, xc, xd = repeat(x[a, i]), repeat(x[b, i]), repeat(x[c, i]), repeat(x[d, i])
                a0, a1, b0, b1 = (
                    add_product(a0, xa, w0),
                    add_product(a1, xa, w1),
                    add_product(b0, xb, w0),
                    add_product(b1, xb, w1),
                )
                c0, c1, d0, d1 = (
                    add_product(c0, xc, w0),
                    add_product(c1, xc, w1),
                    add_product(d0, xd, w0),
                    add_product(d1, xd, w1),
                )
            for row, first, second in ((a, a0, a1), (b, b0, b1), (c, c0, c1), (d, d0, d1)):
                store(out, row * outputs + left, first)
                store(out, row * outputs + left + LANES, second)
    return out
