"""Choosing the confidence below which a classifier abstains, with a bound on the precision above it."""

import math
from dataclasses import replace

import numpy as np

from gramnet.classifier import Classifier
from gramnet.config import Decision
from gramnet.data.rows import Rows
from gramnet.evaluation.metrics import is_right
from gramnet.runtime.jit import Array
from gramnet.text.hashing import copy_keys

ALWAYS = 2.0  # no confidence reaches this
_CANDIDATES = 200


def with_abstention(
    classifier: Classifier, decision: Decision, holdout: Rows, guide_scores: Array, guide: Rows
) -> tuple[Classifier, str]:
    """The classifier with its threshold, and an account of that for the user.

    Nothing may have been fitted or chosen on the `holdout` rows. The `guide` rows say which thresholds to try.
    """
    # Copies are not independent evidence, so each counts once.
    holdout = holdout.take(np.sort(np.unique(copy_keys(holdout.texts), return_index=True)[1]))
    chosen, confidence = classifier.choose(holdout.texts)
    right = is_right(holdout.targets, chosen)
    guide_chosen, guide_confidence = classifier.decide(classifier.calibrated(guide_scores))
    target, level = decision.target_precision or 0.0, decision.confidence
    threshold = certify(confidence, right, guide_confidence, is_right(guide.targets, guide_chosen), target, level)
    classifier = replace(classifier, abstain_below=threshold, decision=decision)
    if threshold == ALWAYS:
        fewest = math.ceil(math.log(1 - level) / math.log(target))
        cause = "are too few to support" if len(holdout) < fewest else "do not support"
        return classifier, (
            f"The {len(holdout):,} held-out rows {cause} a precision of {target:.1%} at {level:.0%} confidence, "
            "so the model "
            f"will abstain on every text. It takes at least {fewest:,} confident rows with no mistake among them. "
            "Add rows, raise decision.holdout_share, or lower decision.target_precision."
        )
    answered = confidence >= threshold
    return classifier, (
        f"The model abstains below a confidence of {threshold:.4f}. "
        f"It answers {answered.mean():.1%} of {len(holdout):,} "
        f"held-out rows, {right[answered].mean():.1%} of them rightly: at least {target:.1%}, "
        f"with {level:.0%} confidence."
    )


def certify(
    confidence: Array, right: Array, guide_confidence: Array, guide_right: Array, target: float, level: float
) -> float:
    """The lowest threshold whose precision is at least `target`, wrongly so with a chance of at most 1 - `level`.

    Thresholds are tested from high to low with the exact binomial (Clopper-Pearson) test. The error allowance is split
    between a few starting points, and passes down from one threshold to the next for as long as the tests succeed
    (the fallback procedure; Wiens 2003). The thresholds and the starts come from the guide rows, never from the tested.
    """
    from scipy.special import bdtr

    if not len(guide_confidence):
        guide_confidence, guide_right = 1 - np.geomspace(1e-4, 1, _CANDIDATES), np.ones(_CANDIDATES, bool)
    candidates = np.unique(np.append(np.quantile(guide_confidence, np.linspace(0, 1, _CANDIDATES)), 0.0))[::-1]

    def tally(values: Array, hits: Array) -> tuple[Array, Array]:
        """For each candidate, the rows that reach it and the mistakes among them."""
        return tuple(len(v) - np.searchsorted(np.sort(v), candidates) for v in (values, values[~hits]))  # type: ignore[return-value]

    # Start where the guide rows promise the clearest pass.
    rows, mistakes = tally(guide_confidence, guide_right)
    clearest = int(bdtr(mistakes, np.maximum(rows, 1), 1 - target).argmin())
    allowances = np.zeros(len(candidates))
    np.add.at(allowances, [clearest * 3 // 5, clearest * 4 // 5, clearest], (1 - level) / 3)
    rows, mistakes = tally(confidence, right)
    threshold, allowance = ALWAYS, 0.0
    for candidate, own, chance in zip(candidates, allowances, bdtr(mistakes, rows, 1 - target), strict=True):
        allowance += own
        if 0 < allowance >= chance:
            threshold = float(candidate)
        else:
            allowance = 0.0
    return threshold
