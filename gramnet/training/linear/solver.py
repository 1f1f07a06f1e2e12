"""Dual coordinate ascent for L2-regularised linear models, one row at a time.

It minimises |w|^2 / 2 + sum_i cost_i * loss_i, as scikit-learn does. Each row keeps one dual variable for each
column of scores, with w = sum_i dual_i * x_i. Because a step needs only one row, the same code serves a matrix in
memory, blocks streamed from disk, and shards on several machines.
"""

import numpy as np

from gramnet.models.linear import WIDE, score_row
from gramnet.runtime.jit import Array, kernel, prefetch

HINGE, LOGISTIC, SOFTMAX = range(3)  # the squared hinge and the logistic loss treat each column alone
_TINY = 1e-30


@kernel
def sweep(
    values: Array,
    columns: Array,
    offsets: Array,
    order: Array,
    truth: Array,
    costs: Array,
    duals: Array,
    weights: Array,
    loss: int,
    caution: float,
) -> float:
    """One step for each row in `order`. Returns the summed violation of their optimality conditions.

    truth, duals: [rows, k]. weights: [features + 1, k], with the bias last.
    `caution` shortens the steps, for when that many shards will add theirs together.
    """
    k = duals.shape[1]
    flat, stride = weights.reshape(-1), np.uint64(k)
    scores, step, work = np.empty(k, np.float32), np.empty(k, np.float32), np.empty((3, k + 1))
    total = 0.0
    for turn in range(len(order)):
        row = order[turn]
        if costs[row] <= 0:
            continue
        if turn + 2 < len(order):
            for i in range(offsets[order[turn + 2]], offsets[order[turn + 2] + 1], 16):
                prefetch(values, i)
                prefetch(columns, i)
            for i in range(offsets[order[turn + 1]], offsets[order[turn + 1] + 1]):
                prefetch(weights, columns[np.uint64(i)])
        x, features = values[offsets[row] : offsets[row + 1]], columns[offsets[row] : offsets[row + 1]]
        score_row(x, features, weights, scores)
        curvature = np.float32(1)
        for i in range(len(x)):
            curvature += x[i] * x[i]
        total += solve_row(scores, float(curvature) * caution, truth[row], costs[row], duals[row], loss, step, work)
        moved = 0
        for j in range(k):
            duals[row, j] += step[j]
            step[j] *= caution
            weights[-1, j] += step[j]
            moved += step[j] != 0
        if k >= WIDE and moved * 8 > k:
            for i in range(len(x)):
                target = weights[np.uint64(features[i])]
                for j in range(k):
                    target[j] += step[j] * x[i]
        else:
            for j in range(k):
                change = step[j]
                for i in range(len(x) if change else 0):
                    flat[np.uint64(features[i]) * stride + np.uint64(j)] += change * x[i]
    return total


@kernel
def solve_row(
    sums: Array, curvature: float, truth: Array, cost: float, dual: Array, loss: int, step: Array, work: Array
) -> float:
    """Fill `step` with the change of one row's duals, and return how far they were from their optimum."""
    k, violation = len(dual), 0.0
    # For the two probabilistic losses, dual = cost * (truth - p), and at the optimum p is the model's prediction.
    p, towards, scores = work[0], work[1], work[2]
    if loss == SOFTMAX:
        for j in range(k):
            p[j], scores[j] = truth[j] - dual[j] / cost, sums[j]
        violation = _towards_softmax(p, towards, scores, k, cost * curvature)
        for j in range(k):
            step[j] = -cost * towards[j]
        return violation
    for j in range(k):
        if loss == LOGISTIC:
            p[0] = truth[j] - dual[j] / cost
            p[1], scores[0], scores[1] = 1 - p[0], sums[j], 0.0
            violation += _towards_softmax(p, towards, scores, 2, cost * curvature / 2)
            step[j] = -cost * towards[0]
        else:
            sign = 2.0 * truth[j] - 1
            alpha = sign * dual[j]
            gradient = sign * sums[j] - 1 + alpha / (2 * cost)
            change = max(-gradient / (curvature + 1 / (2 * cost)), -alpha)
            step[j] = sign * change
            violation += abs(gradient) if change else 0.0
    return violation


@kernel
def _towards_softmax(p: Array, towards: Array, scores: Array, k: int, curvature: float) -> float:
    """Fill `towards` with the best move of p along the line to softmax(scores). Returns that line's length."""
    top, total = scores[0], 0.0
    for j in range(k):
        top = max(top, scores[j])
    for j in range(k):
        towards[j] = np.exp(scores[j] - top)
        total += towards[j]
    gain = squares = length = 0.0
    for j in range(k):
        towards[j] = towards[j] / total - p[j]
        gain += towards[j] * scores[j]
        squares += towards[j] ** 2
        length += abs(towards[j])
    # Newton's method on the concave dual, kept inside a bracket.
    low, high, size = 0.0, 1.0, 1 / (1 + curvature / 4)
    for _ in range(8):
        slope, bend = gain - curvature * squares * size, curvature * squares + _TINY
        for j in range(k):
            moved = max(p[j] + size * towards[j], _TINY)
            slope -= towards[j] * np.log(moved)
            bend += towards[j] ** 2 / moved
        low, high = (size, high) if slope > 0 else (low, size)
        before, size = size, size + slope / bend
        size = size if low <= size <= high else (low + high) / 2
        if abs(size - before) < 0.03 * size:
            break
    for j in range(k):
        towards[j] *= size
    return length
