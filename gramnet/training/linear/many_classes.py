"""The linear model where a weight for every feature and class would not fit in memory.

Two things keep the work in step with the text, and not with features x classes. A feature has weights only for classes
that it was seen with. And a row keeps dual variables only for its own classes and its strongest rivals, which it
picks anew in each pass: the others' would be 0, or nearly so.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gramnet.data.rows import Rows
from gramnet.models.sparse_weights import SparseWeights, add_scores
from gramnet.runtime.jit import Array, kernel
from gramnet.text.features import Matrix
from gramnet.training.linear.solver import SOFTMAX, solve_row

RIVALS = 32
SPREAD_CLASSES = 256  # a feature that is seen with more keeps only those in which it is clearly commoner than chance
LEAST_INFORMATION = 0.3
LEAST_SURPRISE = 2.0  # half the G statistic


def class_totals(
    blocks: Iterable[tuple[Array, Matrix]], rows: Rows, size: int, k: int, presence: bool
) -> tuple[Any, Array]:
    """Sparse [features, k] each feature's sum within each class, and [features] its sum over all rows."""
    by_class, overall = csr_array((size, k), dtype=np.float32), np.zeros(size, np.float32)
    for at, (values, columns, offsets) in blocks:
        weights = np.repeat(rows.weights_at(at), np.diff(offsets)) * (columns >= 0)
        matrix = csr_array(
            (weights if presence else weights * values, np.maximum(columns, 0), offsets), (len(at), size)
        )
        by_class, overall = by_class + (_truth(rows.targets[at], k).T @ matrix).T.tocsr(), overall + matrix.sum(0)
    return by_class, overall


def information(by_class: Any, overall: Array, smoothing: float) -> Array:
    """[features] in place of the log-count ratios, whose mean over many small classes favours the commonest words.

    It is how much likelier a row's class becomes through the feature's other rows, times the log of their number.
    So an n-gram that one row happens to have counts for little, and one that a class's rows share for much.
    """
    counts, totals = by_class.data, np.repeat(overall, np.diff(by_class.indptr))
    shares = (by_class.sum(0, np.float64) / max(overall.sum(dtype=np.float64), 1e-9)).astype(np.float32)[
        by_class.indices
    ]
    likelier = (np.maximum(counts - 1, 0) / shares + smoothing) / (np.maximum(totals - 1, 0) + smoothing)
    gains = csr_array((counts / totals * np.log(likelier.clip(1)), by_class.indices, by_class.indptr), by_class.shape)
    return ((gains.sum(1) + LEAST_INFORMATION) * np.log1p(overall)).astype(np.float32)


def naive_bayes(by_class: Any, rows: Rows, live: int, smoothing: float) -> SparseWeights:
    """log((count + smoothing) / total) is a part that only seen pairs have, and one that a class's features share."""
    mass = np.bincount(rows.targets, rows.weights_at(), by_class.shape[1])
    slope = np.log(smoothing / (by_class.sum(0, np.float64) + smoothing * live))
    return SparseWeights.of((by_class / smoothing).log1p(), np.log(mass / mass.sum() + 1e-12), slope)


class Shortlists:
    """The solver's layout. Weights are one for each pair, and then the bias. Duals are [rows, classes and values]."""

    def __init__(self, by_class: Any, overall: Array, rows: Rows, most: int) -> None:
        """`by_class` and `overall` count the rows that have each feature."""
        self.k, seen = by_class.shape[1], np.diff(by_class.indptr)
        weights = rows.weights_at()
        shares = (_truth(rows.targets, self.k).T @ weights / weights.sum()).astype(np.float32)
        counts, expected = by_class.data, np.repeat(overall, seen) * shares[by_class.indices]
        surprise = np.where(counts > expected, counts * np.log(counts / expected) - counts + expected, 0)
        keep = (np.repeat(seen, seen) <= SPREAD_CLASSES) | (surprise >= LEAST_SURPRISE)
        self.dropped = max(int(keep.sum()) - most, 0)
        if self.dropped:
            keep[np.argpartition(np.where(keep, -surprise, 1), most)[most:]] = False
        self.classes, self.bounds = (
            by_class.indices[keep].astype(np.uint16),
            np.append(0, keep.cumsum())[by_class.indptr],
        )
        self.width = min(RIVALS + (int(rows.targets.sum(1).max()) if rows.multilabel else 1), self.k)

    def zeros(self, rows: int) -> tuple[Array, Array]:
        return np.zeros(len(self.classes) + self.k, np.float32), np.zeros((rows, 2 * self.width), np.float32)

    def sweep(
        self,
        matrix: Matrix,
        order: Array,
        targets: Array,
        costs: Array,
        duals: Array,
        weights: Array,
        loss: int,
        caution: float,
    ) -> float:
        truth = _truth(targets, self.k)
        own = truth.indices.astype(np.int64), truth.indptr.astype(np.int64)
        layout = weights[: -self.k], self.classes, self.bounds, weights[-self.k :]
        return _sweep(*matrix, order, *own, costs, duals, *layout, loss)

    def finish(self, weights: Array) -> SparseWeights:
        matrix = SparseWeights(weights[: -self.k], self.classes, self.bounds, weights[-self.k :]).matrix().copy()
        matrix.eliminate_zeros()
        return SparseWeights.of(matrix, weights[-self.k :])

    def is_sound(self, duals: Array) -> bool:
        listed = duals[:, : self.width]
        return bool(((listed >= 0) & (listed < self.k)).all())


def _truth(targets: Array, k: int) -> Any:
    if targets.ndim == 2:
        return csr_array(targets).astype(np.float32)
    return csr_array((np.ones(len(targets), np.float32), targets, np.arange(len(targets) + 1)), (len(targets), k))


@kernel
def _pick(scores: Array, own: Array, picked: Array) -> None:
    """Fill `picked` with a row's own classes, and then the others that score highest."""
    best = np.full(len(picked), -np.inf, np.float32)
    for j in range(len(own)):
        picked[j], best[j] = own[j], np.inf
    weakest = np.argmin(best)
    bar = best[weakest]
    for label in range(len(scores)):
        if scores[label] > bar and label not in own:
            picked[weakest], best[weakest] = label, scores[label]
            weakest = np.argmin(best)
            bar = best[weakest]


@kernel
def _sweep(
    values: Array,
    columns: Array,
    offsets: Array,
    order: Array,
    own_classes: Array,
    own_bounds: Array,
    costs: Array,
    duals: Array,
    weights: Array,
    classes: Array,
    bounds: Array,
    bias: Array,
    loss: int,
) -> float:
    """As `solver.sweep`."""
    k, width, total = len(bias), duals.shape[1] // 2, 0.0
    scores, change = np.empty(k, np.float32), np.zeros(k, np.float32)  # `change` is 0 between rows
    picked, truth = np.zeros(width, np.int64), np.empty(width, np.bool_)
    sums, dual, step = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    work = np.empty((3, width + 1))
    for row in order:
        if costs[row] <= 0:
            continue
        x, features = values[offsets[row] : offsets[row + 1]], columns[offsets[row] : offsets[row + 1]]
        own, listed, kept = own_classes[own_bounds[row] : own_bounds[row + 1]], duals[row, :width], duals[row, width:]
        for j in range(k):
            scores[j] = bias[j]
        add_scores(x, features, weights, classes, bounds, scores)
        curvature = np.float32(1)
        for i in range(len(x)):
            curvature += x[i] * x[i]
        # Rivals are judged as if this row had never pushed them down. One that is dropped gets that push back.
        for j in range(width):
            scores[int(listed[j])] -= curvature * kept[j]
            change[int(listed[j])] -= kept[j]
        _pick(scores, own, picked)
        for j in range(width):
            truth[j], dual[j] = j < len(own), -change[picked[j]]
        if loss == SOFTMAX:  # the duals sum to 0
            dual[0] -= dual.sum()
        for j in range(width):
            sums[j] = scores[picked[j]] + curvature * dual[j]
        total += solve_row(sums, float(curvature), truth, costs[row], dual, loss, step, work)
        for j in range(width):
            change[picked[j]] += dual[j] + step[j]
        for i in range(len(x)):
            feature = np.uint64(features[i])
            for pair in range(np.uint64(bounds[feature]), np.uint64(bounds[feature + np.uint64(1)])):
                weights[pair] += x[i] * change[classes[pair]]
        for j in range(width):
            for label in (int(listed[j]), picked[j]):
                bias[label] += change[label]
                change[label] = 0
            listed[j], kept[j] = picked[j], dual[j] + step[j]
    return total
