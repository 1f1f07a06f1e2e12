"""Counting features by class: naive Bayes, and the log-count ratios that other models weigh n-grams by."""

from collections.abc import Iterable

import numpy as np

from gramnet.data.rows import Rows
from gramnet.runtime.jit import Array, kernel
from gramnet.text.features import Matrix
from gramnet.training.linear.descent import truth_of
from gramnet.training.world import World


def _class_totals(blocks: Iterable[tuple[Array, Matrix]], rows: Rows, size: int, k: int, presence: bool) -> Array:
    """[features, k + 1] each feature's sum within each class and, last, over all rows."""
    totals = np.zeros((size, k + 1), np.float32)
    for at, matrix in blocks:
        _add_by_class(*matrix, truth_of(rows.targets[at], k), rows.weights_at(at), presence, totals)
    return totals


def naive_bayes(
    blocks: Iterable[tuple[Array, Matrix]], rows: Rows, live: Array, k: int, smoothing: float, world: World
) -> Array:
    """Multinomial naive Bayes. One column for two classes, or one for each label, holds the log odds."""
    totals, weights = world.sum(_class_totals(blocks, rows, len(live), k, False)), rows.weights_at().astype(float)
    prior = weights @ rows.targets if rows.multilabel else np.bincount(rows.targets, weights, max(k, 2))[-k:]

    def logs(counts: Array, mass: Array) -> Array:
        counts = np.maximum(counts, 0) + smoothing
        return np.vstack(
            [np.log(counts / counts[live].sum(0, np.float64)) * live[:, None], np.log(mass / weights.sum() + 1e-12)]
        )

    inside = logs(totals[:, :k], prior)
    if k == 1 or rows.multilabel:
        inside -= logs(totals[:, k:] - totals[:, :k], np.maximum(weights.sum() - prior, 0))
    return inside.astype(np.float32)


def log_ratios(
    blocks: Iterable[tuple[Array, Matrix]], rows: Rows, live: Array, k: int, smoothing: float, world: World
) -> Array:
    """[features] Wang and Manning's log-count ratio of each class against the rest, by its mean size over the classes.

    Counts are first scaled to classes of equal size. Otherwise smoothing alone would favour the smaller side.
    """
    totals = world.sum(_class_totals(blocks, rows, len(live), k, True))
    mass = np.einsum("fk,f->k", totals, live, dtype=np.float64)
    shares = np.clip(mass[:-1] / max(mass[-1], 1e-9), 1e-6, 1 - 1e-6).astype(np.float32)
    sizes = np.zeros(len(totals), np.float32)
    for start in range(0, len(totals), step := max((1 << 16) // len(shares), 1)):  # in pieces that stay in the cache
        part = totals[start : start + step].T.copy()
        inside, outside = part[:-1] / shares[:, None], np.maximum(part[-1] - part[:-1], 0) / (1 - shares[:, None])
        sizes[start : start + step] = np.abs(np.log((inside + 2 * smoothing) / (outside + 2 * smoothing))).mean(0)
    return sizes


@kernel
def _add_by_class(
    values: Array, columns: Array, offsets: Array, truth: Array, weights: Array, presence: bool, totals: Array
) -> None:
    k = truth.shape[1]
    for row in range(len(truth)):
        x, features = values[offsets[row] : offsets[row + 1]], columns[offsets[row] : offsets[row + 1]]
        for j in range(k + 1):
            for i in range(len(x) if j == k or truth[row, j] else 0):
                if features[i] >= 0:
                    totals[np.uint64(features[i]), j] += weights[row] if presence else weights[row] * x[i]
