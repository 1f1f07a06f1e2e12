"""Choosing a blend's early exits on the validation rows.

A text stops once its margin is several times what the later members usually move a margin by. That one multiple is all
that the rows choose, so a few hundred of them are enough.
"""

from dataclasses import replace

import numpy as np

from gramnet.config.kinds import ModelSettings
from gramnet.data.rows import Rows
from gramnet.evaluation.calibration import blend_weights, fit_scale, label_cuts, regrets
from gramnet.models.blend import Stage, margins, weighted_sum
from gramnet.runtime.jit import Array

MULTIPLES = np.arange(8, 0.49, -0.05)
UNSEEN_REGRET = 0.2  # charged besides, since the rows stop just short of their next changed answer
TARGET_CLEARANCE = 4  # a text that stops is wrong this many times less often than the target allows


def choose_stages(
    kinds: list[ModelSettings],
    scores: list[Array],
    weights: list[float],
    rows: Rows,
    tolerance: float,
    target: float | None,
) -> list[Stage]:
    """`scores` are the members' for the rows, and `weights` those of the whole blend. `target` is a precision."""
    costs = [kind.cost for kind in kinds]
    order = sorted(range(len(costs)), key=costs.__getitem__)
    last = _calibrated(order, [weights[i] for i in order], scores, rows)
    budget = tolerance * len(rows) - UNSEEN_REGRET
    if budget <= 0 or len(order) == 1:
        return [last]
    final = last.logits(scores)
    cuts = label_cuts(final, rows.targets) if rows.multilabel else None
    # Where a model abstains, the confidence decides too, and later members sharpen it. So only clear cases stop.
    floor = np.log(TARGET_CLEARANCE / (1 - target) - 1) if target else 0.0
    stages, sureness, lost = [], [], []
    for size in range(1, len(order)):
        ran = order[:size]
        shares = blend_weights([scores[i] for i in ran], rows, [kinds[i].say for i in ran])
        stage = _calibrated(ran, shares, scores, rows)
        logits = stage.logits(scores)
        own = margins(logits, cuts)
        unsure = own <= np.median(own)
        move = np.sqrt(np.mean((_kept_margins(logits[unsure], final[unsure], cuts) - own[unsure]) ** 2))
        # A change of answer is about exp(-multiple^2 / 2) likely. An exit that saves less may risk less.
        caution = 2 * np.log(max(costs) / costs[order[size]])
        stages.append(replace(stage, cuts=cuts))
        sureness.append((own, np.maximum(move * np.sqrt(MULTIPLES**2 + caution), floor)))
        lost.append(regrets(logits, final, cuts))
    totals = np.zeros(len(MULTIPLES))
    for step in range(len(MULTIPLES)):
        stops = [own >= least[step] for own, least in sureness]
        totals[step] = np.select(stops, lost).sum()
    if not (steps := int((np.maximum.accumulate(totals) <= budget).sum())):
        return [last]
    return [*(replace(s, margin=float(least[steps - 1])) for s, (_, least) in zip(stages, sureness, strict=True)), last]


def _calibrated(members: list[int], weights: list[float], scores: list[Array], rows: Rows) -> Stage:
    scale, offsets, _ = fit_scale(weighted_sum([scores[i] for i in members], weights), rows)
    return Stage(members, [scale * weight for weight in weights], offsets)


def _kept_margins(early: Array, final: Array, cuts: Array | None) -> Array:
    """[rows] what the final logits leave of each early margin; negative where they overturn it."""
    rows = np.arange(len(early))
    if cuts is not None:
        nearest = rows, np.abs(early - cuts).argmin(1)
        return np.sign((early - cuts)[nearest]) * (final - cuts)[nearest]
    chosen = early.argmax(1)
    return final[rows, chosen] - np.where(np.arange(final.shape[1]) == chosen[:, None], -np.inf, final).max(1)
