"""Choosing a set of labels from each label's probability."""

from dataclasses import dataclass

import numpy as np

from gramnet.runtime.jit import Array

LEAST_EVIDENCE = 20  # rows


@dataclass(frozen=True)
class SetRules:
    """What held for every training row, and so holds for every prediction."""

    alone: tuple[int, ...] = ()  # labels that never stand with another, such as "clean"
    never_empty: bool = False

    @classmethod
    def of(cls, targets: Array) -> "SetRules":
        sizes = targets.sum(1)
        alone = (targets.sum(0) >= LEAST_EVIDENCE) & ~targets[sizes > 1].any(0)
        return cls(tuple(np.flatnonzero(alone).tolist()), bool(len(targets) >= LEAST_EVIDENCE and sizes.all()))

    def choose(self, probabilities: Array, thresholds: Array) -> tuple[Array, Array]:
        """[texts, labels] booleans, and [texts] the probability that the whole set is right."""
        if not (self.alone or self.never_empty):
            chosen = probabilities >= thresholds
            return chosen, np.where(chosen, probabilities, 1 - probabilities).prod(1)
        rows, alone = np.arange(len(probabilities)), np.isin(np.arange(len(thresholds)), self.alone)
        reached = probabilities >= thresholds
        chosen, free = reached & ~alone, np.where(alone, 0, probabilities)
        empty = ~chosen.any(1)
        if self.never_empty and not alone.all():
            chosen[empty, free[empty].argmax(1)] = True
        rest = np.maximum(1 - probabilities[:, alone].sum(1, keepdims=True), 1e-12)  # that no lone label applies
        given = np.minimum(free / rest, 1)
        confidence = rest[:, 0] * np.where(chosen, given, 1 - given).prod(1)
        if not alone.any():
            return chosen, confidence
        # A lone label is a whole set, so it competes with the others' set by its own probability.
        best = np.where(alone, probabilities, -1).argmax(1)
        lone = (probabilities[rows, best] >= confidence) | (empty & reached[rows, best])
        lone |= self.never_empty and alone.all()
        chosen[lone] = False
        chosen[lone, best[lone]] = True
        return chosen, np.where(lone, probabilities[rows, best], confidence)
