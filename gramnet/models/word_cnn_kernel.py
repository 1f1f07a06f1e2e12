"""The word CNN's inner loops on a CPU, and prediction with them alone, without torch."""

import threading
from itertools import accumulate
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gramnet.config.models import WordCnn
from gramnet.data.kernels import Array, in_threads, kernel
from gramnet.data.ragged import Ragged
from gramnet.models import shaped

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
        self.taps = shaped(weights["taps"], self.bounds[-1], settings.dim)
        self.bias = shaped(weights["bias"], self.bounds[1])
        names = [*(f"head.hidden.{i}" for i in range(len(settings.hidden))), "head.output"]
        sizes = [len(self.bias), *settings.hidden, classes]
        self.layers = [
            (shaped(weights[f"{name}.weight"], outputs, inputs).T.copy(), shaped(weights[f"{name}.bias"], outputs))
            for name, inputs, outputs in zip(names, sizes, sizes[1:], strict=False)
        ]
        self.lock = threading.Lock()
        self.known = np.zeros(words, bool)
        # Pages are claimed only as words are met. A vocabulary too large to keep is projected anew for each chunk.
        fits = 4 * words * len(self.taps) <= TABLE_BYTES
        self.table = np.empty((words, len(self.taps)), np.float32) if fits else None

    def scores(self, chunks: list[Ragged]) -> Array:
        if self.table is not None:
            with self.lock:
                new = np.concatenate([chunk.values[~self.known[chunk.values]] for chunk in chunks])
                if len(new):
                    for words in np.array_split(new := np.unique(new), len(new) // 4096 + 1):
                        self.table[words] = self.vectors[words] @ self.taps.T
                    self.known[new] = True
        return np.concatenate(list(in_threads(self._score, chunks)))

    def _score(self, ids: Ragged) -> Array:
        table, places = self.table, ids.values
        if table is None:
            words, places = np.unique(places, return_inverse=True)
            table, places = self.vectors[words] @ self.taps.T, places.astype(np.int32)
        x = best_windows(table, places, ids.starts, ids.ends, self.bounds, False)[0] + self.bias
        for weight, bias in self.layers:
            x = _relu_then_linear(x, weight, bias)
        return x


@intrinsic
def _widen(typing_context: Any, value: Any) -> Any:
    """A float32 as it is, or the float32 that a bfloat16's bits stand for."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value == numba.float32:
            return arguments[0]
        bits = builder.shl(builder.zext(arguments[0], ir.IntType(32)), ir.Constant(ir.IntType(32), 16))
        return builder.bitcast(bits, ir.FloatType())

    return numba.float32(value), generate


@kernel
def best_windows(table: Array, places: Array, starts: Array, ends: Array, bounds: Array, track: bool) -> tuple[Array, Array]:
    """[texts, filters] each filter's highest window and, if tracked, the token at which that window ends."""
    filters, widest = bounds[1], len(bounds) - 1
    pooled = np.full((len(starts), filters), -np.inf, np.float32)
    winners = np.zeros((len(starts) if track else 1, filters), np.int32)
    sums = np.empty(filters, np.float32)
    for text in range(len(starts)):
        length, best, winner = ends[text] - starts[text], pooled[text], winners[text if track else 0]
        for end in range(max(length + widest - 1, 1)):
            sums[:] = 0
            for back in range(max(end - length + 1, 0), min(end + 1, widest)):
                row = table[places[starts[text] + end - back], bounds[back] : bounds[back + 1]]
                for f in range(len(row)):
                    sums[f] += _widen(row[f])
            for f in range(filters if track else 0):
                winner[f] = end if sums[f] > best[f] else winner[f]
            for f in range(filters):
                best[f] = best[f] if best[f] >= sums[f] else sums[f]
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
            gradient, end = upstream[text, f], winners[text, f]
            for back in range(max(end - (ends[text] - starts[text]) + 1, 0), min(end + 1, len(bounds) - 1) if gradient else 0):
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


@kernel
def _add_scaled(target: Array, source: Array, scale: float) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@kernel
def _relu_then_linear(x: Array, weight: Array, bias: Array) -> Array:
    """A loop, not BLAS, whose own threads would fight ours."""
    out = np.zeros((len(x), len(bias)), np.float32)
    for row in range(len(x)):
        _add_scaled(out[row], bias, np.float32(1))
        for i in range(len(weight)):
            if x[row, i] > 0:
                _add_scaled(out[row], weight[i], x[row, i])
    return out
