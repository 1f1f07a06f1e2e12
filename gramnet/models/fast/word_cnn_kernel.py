"""The word CNN's prediction on a CPU, without torch."""

import hashlib
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gramnet.config.models import WordCnnSettings
from gramnet.models import shaped
from gramnet.models.fast.lanes import LANES, add, if_at_least, load, repeat, store
from gramnet.models.fast.product import for_product, product
from gramnet.models.word_cnn_weights import as_taps, tap_bounds
from gramnet.runtime.jit import Array, kernel, prefetch
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.runtime.threads import in_threads

TABLE_BYTES = 1 << 30  # the most that is kept of the words' projections
RUN_BYTES = 1 << 28  # about the most that one run of texts may take besides
AHEAD = 192  # tokens; a nearer prefetch would not arrive in time
THREADED_WORK = 1 << 13  # in tokens
WORD_ROWS, HEAD_ROWS = 96, 240  # to a thread at a time


# Of the source files whose function the tests have shown this kernel to compute.
NETWORK_SOURCES, CHECKED_DIGEST = ("word_cnn.py", "layers.py"), "9300a3cb9a05408f"


def kernel_for(
    settings: WordCnnSettings, weights: dict[str, Array], words: int, classes: int, trusted: bool
) -> "WordCnnKernel | None":
    """None where the network's `forward` is not the kernel's function. As shipped, that is known without torch."""
    untouched = settings.home and settings.home not in sys.modules and source_digest() == CHECKED_DIGEST
    return WordCnnKernel(settings, weights, words, classes) if trusted or untouched or _agrees(settings) else None


def source_digest() -> str:
    folder = Path(__file__).parent.parent
    sources = "".join((folder / name).read_text("utf-8") for name in NETWORK_SOURCES if (folder / name).is_file())
    return hashlib.sha256(sources.encode()).hexdigest()[:16]


def _agrees(settings: WordCnnSettings) -> bool:
    import torch

    from gramnet.models.fast import agreement
    from gramnet.models.fast.word_cnn import Projected

    def check(small: WordCnnSettings, network: Any, _: Any, ids: Any) -> None:
        weights = {name: value.numpy() for name, value in network.state_dict().items()}
        rows = Ragged.of(ids[ids != 0].int().numpy(), offsets_of((ids != 0).sum(1).numpy()))
        scores = WordCnnKernel(small, weights, agreement.IDS, agreement.CLASSES).scores(rows)
        agreement.assert_close(torch.from_numpy(scores), network.eval()(ids))

    return agreement.agrees(settings, Projected, check)


@dataclass(frozen=True)
class _Bank:
    """The strips, of LANES filters each, that have one width. A narrower filter among them is filled with zeros."""

    backs: tuple[int, ...]  # one entry for each tap; as a tuple, it makes the width a constant of the compiled loop
    first: int  # the number of its first strip
    taps: Array  # [strips, ...] each strip's taps, laid out for `product`

    def empty_table(self, words: int) -> Array:
        """[strips, words, width * LANES], starting on a cache line. Pages are claimed only as words are met."""
        shape = len(self.taps), words, len(self.backs) * LANES
        spare = np.zeros((size := int(np.prod(shape))) + LANES, np.float32)
        return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)


class WordCnnKernel:
    """After training, a word's projection by every tap is a constant, and is worked out when the word is first met.
    It takes the table's next row, so the memory that is touched follows the words met and not the vocabulary.

    All texts pass one strip of filters before the next, so that the strip's part of the table stays in the cache.
    """

    def __init__(self, settings: WordCnnSettings, weights: dict[str, Array], words: int, classes: int) -> None:
        bounds = tap_bounds(settings)
        self.vectors = shaped(weights["table.tuned.weight"], words, settings.dim)
        if settings.tuning == "both":
            self.vectors = self.vectors + shaped(weights["table.frozen"], words, settings.dim)
        taps, bias = as_taps(settings, weights)
        self.banks, self.reach = _banks(taps, bounds), len(bounds) - 2
        hidden = settings.hidden or ()
        names = [*(f"head.hidden.{i}" for i in range(len(hidden))), "head.output"]
        sizes = [bounds[1], *hidden, classes]
        shapes = zip(names, sizes[1:], sizes, strict=False)
        self.matrices = [for_product(shaped(weights[f"{name}.weight"], *shape)) for name, *shape in shapes]
        self.biases = [
            bias,
            *(shaped(weights[f"{name}.bias"], size) for name, size in zip(names, sizes[1:], strict=True)),
        ]
        self.columns = -(-bounds[1] // LANES) * LANES
        # Id 0 is padding, whose projections are zero. A vocabulary too large to keep is projected anew for each run.
        self.rows, self.filled, self.filling = np.zeros(words, np.int32), 1, threading.Lock()
        row_bytes = sum(4 * LANES * len(bank.backs) * len(bank.taps) for bank in self.banks)
        self.tables = [bank.empty_table(words) for bank in self.banks] if words * row_bytes <= TABLE_BYTES else None
        self.run = max(RUN_BYTES // (self.columns if self.tables else row_bytes), 1)  # in tokens

    def scores(self, ids: Ragged) -> Array:
        return np.concatenate([scores for part in ids.slices(self.run) for scores in self._scores(ids.take(part))])

    def _scores(self, ids: Ragged) -> list[Array]:
        tables, rows = self.tables, self.rows
        new = _new_words(ids.values, ids.starts, ids.ends, rows)
        if tables is None:
            tables, rows = [bank.empty_table(len(new) + 1) for bank in self.banks], rows.copy()
            rows[new] = self._project(new, tables, 1)
        elif len(new):
            with self.filling:
                new = new[rows[new] == 0]  # another thread may have met some meanwhile
                found = self._project(new, tables, self.filled)
                self.filled += len(new)
                rows[new] = found
        stream, bounds = _stream(ids.values, ids.starts, ids.ends, self.reach, rows)
        pooled, threaded = np.empty((len(ids), self.columns), np.float32), len(stream) > THREADED_WORK

        def pool(task: tuple[_Bank, Array, int, int]) -> None:
            bank, table, start, stop = task
            _highest_windows(table[start:stop], stream, bounds, bank.backs, pooled, bank.first + start)

        tasks = [
            (bank, table, start, start + step)
            for bank, table in zip(self.banks, tables, strict=True)
            for step in [2 if threaded else len(table)]
            for start in range(0, len(table), step)
        ]
        list((in_threads if threaded else map)(pool, tasks))
        return list(
            in_threads(self._head, (pooled[row : row + HEAD_ROWS] for row in range(0, len(ids) or 1, HEAD_ROWS)))
        )

    def _project(self, words: Array, tables: list[Array], first: int) -> Array:
        """Into the rows from `first` on, whose numbers it returns."""

        def fill(start: int) -> None:
            vectors = self.vectors[words[start : start + WORD_ROWS]]
            for bank, table in zip(self.banks, tables, strict=True):
                _products(vectors, bank.taps, table, first + start)

        list(in_threads(fill, range(0, len(words), WORD_ROWS)))
        return first + np.arange(len(words))

    def _head(self, x: Array) -> Array:
        for bias, matrix in zip(self.biases, self.matrices, strict=False):
            x = product(_activated(x, bias), matrix, np.empty((len(x), len(matrix) * LANES), np.float32))
        return x[:, : len(self.biases[-1])] + self.biases[-1]


def _banks(taps: Array, bounds: list[int]) -> list[_Bank]:
    counts = np.diff(bounds)  # [taps] how many filters reach that far back
    widths = (counts > np.arange(0, counts[0], LANES)[:, None]).sum(1)  # [strips] of each one's first, widest filter

    def strip(number: int) -> Array:
        filters = number * LANES + np.arange(LANES)
        rows, live = np.add.outer(bounds[: widths[number]], filters), filters < counts[: widths[number], None]
        return for_product(np.where(live.reshape(-1, 1), taps.take(rows.reshape(-1), 0, mode="clip"), np.float32(0)))

    groups = {width: np.flatnonzero(widths == width).tolist() for width in widths.tolist()}
    return [_Bank((0,) * width, strips[0], np.stack(list(map(strip, strips)))) for width, strips in groups.items()]


@kernel
def _new_words(values: Array, starts: Array, ends: Array, rows: Array) -> Array:
    """Those that have no row yet."""
    complete = True
    for text in range(len(starts)):
        for word in values[starts[text] : ends[text]]:
            complete &= (rows[np.uint64(word)] != 0) | (word == 0)
    new = np.zeros(0 if complete else len(rows), np.bool_)
    for text in range(0 if complete else len(starts)):
        for word in values[starts[text] : ends[text]]:
            new[word] = (rows[word] == 0) & (word != 0)
    return np.nonzero(new)[0]


@kernel
def _products(vectors: Array, taps: Array, tables: Array, first: int) -> None:
    for strip in range(len(tables)):
        product(vectors, taps[strip], tables[strip, first : first + len(vectors)])


@kernel
def _stream(values: Array, starts: Array, ends: Array, reach: int, rows: Array) -> tuple[Array, Array]:
    """The rows of the texts' words with `reach` zeros around each text, and where each text's windows end."""
    bounds = np.full(len(starts) + 1, reach)
    for text in range(len(starts)):
        bounds[text + 1] = bounds[text] + max(ends[text] - starts[text] + reach, 1)
    stream = np.zeros(bounds[-1] + AHEAD, np.int32)
    for text in range(len(starts)):
        source, target = values[starts[text] : ends[text]], stream[bounds[text] :]
        for i in range(len(source)):
            target[i] = rows[np.uint64(source[i])]
    return stream, bounds


@kernel
def _highest_windows(
    tables: Array, stream: Array, bounds: Array, backs: tuple[int, ...], pooled: Array, first: int
) -> None:
    size = len(backs) * LANES
    for strip in range(len(tables)):
        table = tables[strip].reshape(-1)
        for text in range(len(bounds) - 1):
            best = repeat(-np.inf)
            for end in range(bounds[text], bounds[text + 1]):
                upcoming, window = stream[np.uint64(end + AHEAD)] * size, repeat(0)
                for back in range(len(backs)):
                    prefetch(table, upcoming + back * LANES)
                    window = add(window, load(table, stream[np.uint64(end - back)] * size + back * LANES))
                best = if_at_least(best, window, best, window)
            store(pooled, text * pooled.shape[1] + (first + strip) * LANES, best)


@kernel
def _activated(x: Array, bias: Array) -> Array:
    out = np.empty((len(x), len(bias)), np.float32)
    for row in range(len(x)):
        for i in range(len(bias)):
            out[row, i] = max(x[row, i] + bias[i], np.float32(0))
    return out
