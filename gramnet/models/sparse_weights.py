"""A linear model's weights for many classes: a feature has a weight only for some of those that it was seen with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramnet.models import State, shaped
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import offsets_of
from gramnet.text.features import Matrix


@dataclass(frozen=True)
class SparseWeights:
    values: Array  # [pairs] float32
    classes: Array  # [pairs] uint16
    bounds: Array  # [features + 1] each feature's run of pairs
    bias: Array  # [classes]
    slope: Array | None = None  # [classes] a weight that every feature has besides, as naive Bayes' smoothing gives

    def scores(self, matrix: Matrix) -> Array:
        scores = _score_rows(*matrix, self.values, self.classes, self.bounds, self.bias)
        if self.slope is not None:
            sums = np.diff(np.append(0, matrix.values.cumsum(dtype=np.float64))[matrix.offsets])
            scores += sums.astype(np.float32)[:, None] * self.slope
        return scores

    def matrix(self) -> Any:
        """[features, classes], as SciPy's."""
        from scipy.sparse import csr_array

        return csr_array((self.values, self.classes, self.bounds), shape=(len(self.bounds) - 1, len(self.bias)))

    @classmethod
    def of(cls, matrix: Any, bias: Array, slope: Array | None = None) -> "SparseWeights":
        parts = matrix.data.astype(np.float32), matrix.indices.astype(np.uint16), matrix.indptr.astype(np.int64)
        return cls(*parts, bias.astype(np.float32), None if slope is None else slope.astype(np.float32))

    def state(self) -> State:
        counts = np.diff(self.bounds).astype(np.uint16)
        return {
            "values": self.values,
            "classes": self.classes,
            "counts": counts,
            "bias": self.bias,
            "slope": self.slope,
        }

    @classmethod
    def restore(cls, state: State, features: int, classes: int) -> "SparseWeights":
        members, counts = state["classes"], state["counts"]
        if members.dtype != np.uint16 or counts.dtype != np.uint16 or counts.shape != (features,):
            raise ValueError("the weights do not fit the vocabulary")
        bounds = offsets_of(counts)
        if members.shape != (bounds[-1],) or members.max(initial=0) >= classes:
            raise ValueError("a weight belongs to no class")
        slope = None if state["slope"] is None else shaped(state["slope"], classes)
        return cls(shaped(state["values"], len(members)), members, bounds, shaped(state["bias"], classes), slope)


@kernel
def add_scores(x: Array, features: Array, values: Array, classes: Array, bounds: Array, scores: Array) -> None:
    for i in range(len(x)):
        feature = np.uint64(features[i])
        for pair in range(np.uint64(bounds[feature]), np.uint64(bounds[feature + np.uint64(1)])):
            scores[classes[pair]] += x[i] * values[pair]


@kernel
def _score_rows(
    x: Array, columns: Array, offsets: Array, values: Array, classes: Array, bounds: Array, bias: Array
) -> Array:
    scores = np.empty((len(offsets) - 1, len(bias)), np.float32)
    for row in range(len(scores)):
        for j in range(len(bias)):
            scores[row, j] = bias[j]
        start, stop = offsets[row], offsets[row + 1]
        add_scores(x[start:stop], columns[start:stop], values, classes, bounds, scores[row])
    return scores
