"""What the validation rows choose: the temperature, a blend's weights, and multi-label thresholds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramnet.classifier import Classifier
from gramnet.data.rows import Rows
from gramnet.evaluation.metrics import Counts
from gramnet.runtime.jit import Array

_NEWTON_STEPS = 50
_BLEND_PRIOR = 40.0  # pulls a blend towards equal shares, which a few hundred rows cannot improve on
_CUTS = np.arange(-12, 12, 0.05)  # the logits at which a multi-label threshold may stand
_SMOOTHING = 10  # cuts; a peak of F1 that is narrower than this is chance
_MICRO_WEIGHT = 0.2  # of micro F1, beside macro F1


def calibrate(classifier: Classifier, scores: Array, rows: Rows) -> Classifier:
    scale, offsets, _ = _fit_scale(scores, rows)
    classifier = replace(classifier, temperature=1 / scale, offsets=offsets)
    if offsets is None:
        return classifier
    return replace(classifier, thresholds=_thresholds(scores * scale + offsets, rows.targets))


def quick_scores(scores: Array, rows: Rows) -> dict[str, float]:
    """The loss after calibration, which is what the saved model will have, with accuracy and F1."""
    _, offsets, loss = fitted = _fit_scale(scores, rows)
    counts = Counts(scores.shape[1])
    counts.add(rows.targets, scores.argmax(1) if offsets is None else scores * fitted[0] + offsets > 0)
    return {"loss": loss, "accuracy": counts.accuracy, "macro_f1": counts.macro_f1}


def blend_weights(members: Sequence[Array], rows: Rows) -> list[float]:
    """Non-negative weights for the members' scores, which minimise the loss of their sum."""
    if not len(rows):
        return [1 / len(members)] * len(members)
    from scipy.optimize import minimize

    fits = [_fit_scale(scores, rows) for scores in members]
    # Each member is calibrated first, so that equal shares mean an equal say.
    logits = np.stack(
        [scale * s + (0 if offsets is None else offsets) for s, (scale, offsets, _) in zip(members, fits, strict=True)]
    )
    truth, weights = _soft_truth(rows, logits.shape[2]), rows.weights_at().astype(float)

    def objective(shares: Array) -> tuple[float, Array]:
        loss, probabilities = _loss(np.einsum("m,mnk->nk", shares, logits), truth, weights, rows.multilabel)
        gradient = np.einsum("mnk,nk->m", logits, (probabilities - truth) * weights[:, None])
        spread = shares - shares.mean()
        return loss + _BLEND_PRIOR * spread @ spread, gradient + 2 * _BLEND_PRIOR * spread

    even = np.full(len(members), 1 / len(members))
    shares = minimize(objective, even, jac=True, method="L-BFGS-B", bounds=[(1e-3, None)] * len(even)).x
    return [float(share * scale) for share, (scale, _, _) in zip(shares, fits, strict=True)]


def _soft_truth(rows: Rows, classes: int) -> Array:
    """Platt's targets, a little short of 0 and 1, so that a few rows all predicted rightly give no certainty."""
    doubt = 1 / (len(rows) + 2)
    if rows.multilabel:
        return np.where(rows.targets, 1 - doubt, doubt / 2)
    return np.where(rows.targets[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))


def _loss(logits: Array, truth: Array, weights: Array, multilabel: bool) -> tuple[float, Array]:
    """The summed cross-entropy, and the probabilities."""
    if multilabel:
        log_total = np.logaddexp(0, logits)
        return float(np.einsum("n,nk->", weights, log_total - truth * logits)), np.exp(logits - log_total)
    logits = logits - logits.max(1, keepdims=True)
    exponentials = np.exp(logits)
    totals = exponentials.sum(1)
    return float((weights * (np.log(totals) - (truth * logits).sum(1))).sum()), exponentials / totals[:, None]


def _fit_scale(scores: Array, rows: Rows) -> tuple[float, Array | None, float]:
    """By Newton's method: the scores' best multiplier, any multi-label offsets, and the mean loss."""
    scale, offsets = 1.0, np.zeros(scores.shape[1])
    loss, spread = 0.0, float(scores.std(dtype=np.float64)) if len(rows) else 0.0
    if len(rows):
        truth, weights = _soft_truth(rows, scores.shape[1]), rows.weights_at().astype(float)
        scores = scores.astype(np.float64)
        scale, least = (1 / spread, 0.05 / spread) if spread > 1e-9 else (1.0, 1.0)
        for _ in range(_NEWTON_STEPS):
            loss, p = _loss(scale * scores + offsets, truth, weights, rows.multilabel)
            error, moves = (p - truth) * weights[:, None], np.zeros_like(offsets)
            slope = (error * scores).sum()
            if rows.multilabel:
                # Eliminating the offsets leaves one equation for the scale. They have a weak prior towards 0.
                bend = p * (1 - p) * weights[:, None]
                own, cross, pull = bend.sum(0) + 0.1, (bend * scores).sum(0), error.sum(0) + 0.1 * offsets
                step = (slope - cross @ (pull / own)) / ((bend * scores**2).sum() - cross @ (cross / own) + 1e-9)
            else:
                step = slope / ((weights * ((p * scores**2).sum(1) - (p * scores).sum(1) ** 2)).sum() + 1e-9)
            step = scale - np.clip(scale - step, max(scale / 2, least), scale * 2)
            if rows.multilabel:
                moves = np.clip((pull - cross * step) / own, -1, 1)
            scale, offsets = scale - step, offsets - moves
            if abs(step) < 1e-3 * scale and np.abs(moves).max() < 1e-2:
                break
        loss /= max(weights.sum(), 1e-9)
    return float(scale), offsets.astype(np.float32) if rows.multilabel else None, loss


def _thresholds(logits: Array, truth: Array) -> Array:
    """[labels] the probabilities with the best F1. A label that these rows lack gets the one that suits all labels."""
    from scipy.ndimage import gaussian_filter1d

    labels = truth.shape[1]
    if not truth.any():
        return np.full(labels, 0.5, np.float32)
    cells = (np.searchsorted(_CUTS[1:], logits, side="right") + np.arange(labels) * len(_CUTS)).reshape(-1)
    # [labels, cuts] the rows that reach each cut, and the true ones among them.
    said, hits = (
        np.bincount(cells, weights, labels * len(_CUTS)).reshape(labels, -1)[:, ::-1].cumsum(1)[:, ::-1]
        for weights in (None, truth.reshape(-1))
    )
    totals = said.sum(0) + truth.sum()
    micro = gaussian_filter1d(2 * hits.sum(0) / totals, _SMOOTHING)
    common = micro.argmax()
    own = 2 * hits / np.maximum(said + truth.sum(0)[:, None], 1) / labels  # each label's part in macro F1
    shared = (2 * hits - micro[common] * said) / totals[common]  # and, to first order, in micro F1
    best = gaussian_filter1d(own + _MICRO_WEIGHT * shared, _SMOOTHING, axis=1).argmax(1)
    return (1 / (1 + np.exp(-_CUTS[np.where(truth.any(0), best, common)]))).astype(np.float32)
