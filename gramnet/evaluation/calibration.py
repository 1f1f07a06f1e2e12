"""What the validation rows choose: the temperature, a blend's weights, and multi-label thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gramnet.classifier import Classifier
from gramnet.data.rows import Rows
from gramnet.evaluation.metrics import Counts
from gramnet.runtime.jit import Array

_NEWTON_STEPS = 50
_PIECE_CELLS = 1 << 20  # scores are worked through this many at a time
_FITTED_CELLS = 1 << 23  # one scale for exclusive classes is settled by this many
_BLEND_PRIOR = 40.0  # pulls a blend towards its usual shares, which a few hundred rows cannot improve on
_CUTS = np.arange(-12, 12, 0.05)  # the logits at which a multi-label threshold may stand
_SMOOTHING = 10  # cuts; a peak of F1 that is narrower than this is chance
_MICRO_WEIGHT = 0.2  # of micro F1, beside macro F1


def calibrate(classifier: Classifier, scores: Array, rows: Rows) -> Classifier:
    scale, offsets, _ = fit_scale(scores, rows)
    classifier = replace(classifier, temperature=1 / scale, offsets=offsets)
    if offsets is None:
        return classifier
    cuts = label_cuts(scores, rows.targets, scale, offsets)
    return replace(classifier, thresholds=(1 / (1 + np.exp(-cuts))).astype(np.float32))


def quick_scores(scores: Array, rows: Rows) -> dict[str, float]:
    """The loss after calibration, which is what the saved model will have, with accuracy and F1."""
    _, offsets, loss = fitted = fit_scale(scores, rows)
    counts = Counts(scores.shape[1])
    counts.add(rows.targets, scores.argmax(1) if offsets is None else scores * fitted[0] + offsets > 0)
    return {"loss": loss, "accuracy": counts.accuracy, "macro_f1": counts.macro_f1}


def blend_weights(members: Sequence[Array], rows: Rows, says: Sequence[float]) -> list[float]:
    """Non-negative weights for the members' scores, which minimise the loss of their sum.

    `says` are the members' shares before any row is seen, in proportion.
    """
    usual = np.array(says) / sum(says)
    if not len(rows) or len(members) == 1:
        return usual.tolist()
    from scipy.optimize import minimize

    fits = [fit_scale(scores, rows) for scores in members]

    def objective(shares: Array) -> tuple[float, Array]:
        spread = shares - shares.sum() * usual
        total, gradient = _BLEND_PRIOR * spread @ spread, 2 * _BLEND_PRIOR * (spread - spread @ usual)
        for part, truth, weights in _pieces(rows, members[0].shape[1]):
            # Each member is calibrated first, so that equal shares mean an equal say.
            logits = np.stack(
                [
                    fit[0] * each[part] + (0 if fit[1] is None else fit[1])
                    for each, fit in zip(members, fits, strict=True)
                ]
            )
            losses, probabilities = _losses(np.einsum("m,mnk->nk", shares, logits), truth, rows.multilabel)
            total += (weights * losses).sum()
            gradient += np.einsum("mnk,nk->m", logits, (probabilities - truth) * weights[:, None])
        return total, gradient

    shares = minimize(objective, usual, jac=True, method="L-BFGS-B", bounds=[(1e-3, None)] * len(usual)).x
    return [float(share * scale) for share, (scale, _, _) in zip(shares, fits, strict=True)]


def row_losses(scores: Array, rows: Rows) -> Array:
    """Each row's weighted loss, once the scores are calibrated. Of very many scores, only evenly spaced rows'."""
    scale, offsets, _ = fit_scale(scores, rows)
    found = [
        weights * _losses(scale * scores[part] + (0 if offsets is None else offsets), truth, rows.multilabel)[0]
        for part, truth, weights in _pieces(rows, scores.shape[1])
    ]
    return np.concatenate([np.zeros(0), *found]) / (1 if rows.weights is None else rows.weights.mean())


def regrets(logits: Array, reference: Array, cuts: Array | None) -> Array:
    """[rows] the chance of being right that answering from `logits` gives up, by the calibrated `reference`.

    It needs no labels, so it is far less noisy than a difference in accuracy. `cuts` are those of `label_cuts`.
    """
    if cuts is not None:
        gaps = np.abs(np.tanh(reference / 2) - np.tanh(cuts / 2))  # twice the distance in probability
        return np.minimum((gaps * ((logits >= cuts) != (reference >= cuts))).sum(1), 1)
    odds = np.exp(reference - reference.max(1, keepdims=True))
    return (1 - odds[np.arange(len(odds)), logits.argmax(1)]) / odds.sum(1)


def _pieces(rows: Rows, classes: int) -> Iterator[tuple[slice, Array, Array]]:
    """Runs of rows, with their soft targets and their weights.

    The targets are Platt's, a little short of 0 and 1, so that a few rows all predicted rightly give no certainty.
    """
    stride = 1 if rows.multilabel else -(-len(rows) * classes // _FITTED_CELLS)
    step, doubt = max(_PIECE_CELLS // classes, 1) * stride, 1 / (len(rows) + 2)
    for part in (slice(start, start + step, stride) for start in range(0, len(rows), step)):
        if rows.multilabel:
            truth = np.where(rows.targets[part], 1 - doubt, doubt / 2)
        else:
            truth = np.where(rows.targets[part, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
        yield part, truth, rows.weights_at(part).astype(float)


def _losses(logits: Array, truth: Array, multilabel: bool) -> tuple[Array, Array]:
    """Each row's cross-entropy, and the probabilities."""
    if multilabel:
        log_total = np.logaddexp(0, logits)
        return (log_total - truth * logits).sum(1), np.exp(logits - log_total)
    logits = logits - logits.max(1, keepdims=True)
    exponentials = np.exp(logits)
    totals = exponentials.sum(1)
    return np.log(totals) - (truth * logits).sum(1), exponentials / totals[:, None]


def fit_scale(scores: Array, rows: Rows) -> tuple[float, Array | None, float]:
    """By Newton's method: the scores' best multiplier, any multi-label offsets, and the mean loss."""
    scale, offsets, loss = 1.0, np.zeros(scores.shape[1]), 0.0
    if len(rows):
        spread = float(scores[:: -(-scores.size // _FITTED_CELLS)].std(dtype=np.float64))
        scale, least = (1 / spread, 0.05 / spread) if spread > 1e-9 else (1.0, 1.0)
        for _ in range(_NEWTON_STEPS):
            loss, slope, bend, (own, cross, pull) = _derivatives(scores, rows, scale, offsets)
            # Eliminating the offsets leaves one equation for the scale. They have a weak prior towards 0.
            own, pull = own + 0.1, pull + 0.1 * offsets
            step = (slope - cross @ (pull / own)) / (bend - cross @ (cross / own) + 1e-9)
            step = scale - np.clip(scale - step, max(scale / 2, least), scale * 2)
            moves = np.clip((pull - cross * step) / own, -1, 1)
            scale, offsets = scale - step, offsets - moves
            if abs(step) < 1e-3 * scale and np.abs(moves).max() < 1e-2:
                break
    return float(scale), offsets.astype(np.float32) if rows.multilabel else None, loss


def _derivatives(all_scores: Array, rows: Rows, scale: float, offsets: Array) -> tuple[float, float, float, Array]:
    """The mean loss; the summed loss's first and second derivatives by the scale; and [3, labels] its second by the
    offsets, its mixed one, and its first by the offsets. Exclusive classes have no offsets, so those stay 0.
    """
    loss = weight = slope = bend = 0.0
    by_offsets = np.zeros((3, len(offsets)))
    for part, truth, weights in _pieces(rows, len(offsets)):
        scores = all_scores[part].astype(np.float64)
        found, p = _losses(scale * scores + offsets, truth, rows.multilabel)
        error = (p - truth) * weights[:, None]
        loss, weight, slope = loss + (weights * found).sum(), weight + weights.sum(), slope + (error * scores).sum()
        if rows.multilabel:
            bends = p * (1 - p) * weights[:, None]
            by_offsets += bends.sum(0), (bends * scores).sum(0), error.sum(0)
            bend += (bends * scores**2).sum()
        else:
            bend += (weights * ((p * scores**2).sum(1) - (p * scores).sum(1) ** 2)).sum()
    return loss / max(weight, 1e-9), slope, bend, by_offsets


def label_cuts(scores: Array, truth: Array, scale: float = 1.0, offsets: Array | float = 0.0) -> Array:
    """[labels] the logits with the best F1. A label that these rows lack gets the one that suits all labels."""
    from scipy.ndimage import gaussian_filter1d

    labels = truth.shape[1]
    if not truth.any():
        return np.zeros(labels, np.float32)
    tallies, step = np.zeros((2, labels * len(_CUTS))), max(8 * _PIECE_CELLS // labels, 1)
    for part in (slice(start, start + step) for start in range(0, len(truth), step)):
        cuts = np.searchsorted(_CUTS[1:], scores[part] * scale + offsets, side="right")
        cells = (cuts + np.arange(labels) * len(_CUTS)).reshape(-1)
        tallies += [np.bincount(cells, weights, tallies.shape[1]) for weights in (None, truth[part].reshape(-1))]
    # [labels, cuts] the rows that reach each cut, and the true ones among them.
    said, hits = tallies.reshape(2, labels, -1)[..., ::-1].cumsum(2)[..., ::-1]
    totals = said.sum(0) + truth.sum()
    micro = gaussian_filter1d(2 * hits.sum(0) / totals, _SMOOTHING)
    common = micro.argmax()
    own = 2 * hits / np.maximum(said + truth.sum(0)[:, None], 1) / labels  # each label's part in macro F1
    shared = (2 * hits - micro[common] * said) / totals[common]  # and, to first order, in micro F1
    best = gaussian_filter1d(own + _MICRO_WEIGHT * shared, _SMOOTHING, axis=1).argmax(1)
    return _CUTS[np.where(truth.any(0), best, common)].astype(np.float32)
