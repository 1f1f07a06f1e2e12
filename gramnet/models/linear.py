"""A linear model over n-grams. Logistic regression, the SVMs and naive Bayes differ only in how they are fitted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from gramnet.config.models import LinearSettings
from gramnet.models import Model, State, shaped
from gramnet.models.sparse_weights import SparseWeights
from gramnet.runtime.jit import Array, kernel, prefetch
from gramnet.text.features import Columns, Matrix, NgramFeaturizer
from gramnet.text.texts import Texts

WIDE = 12  # from this many columns of scores, it pays to vectorise over them instead of over a row's entries
LINE, AHEAD = 16, 8  # weights to a cache line, and how many rows ahead to fetch
NAMED_NGRAMS = 30


@dataclass
class LinearModel(Model):
    settings: LinearSettings
    featurizer: NgramFeaturizer
    weights: Array | SparseWeights  # [features + 1, k] with the bias last; two exclusive classes share one column
    classes: int
    heaviest: list[list[tuple[str, float]]] = field(default_factory=list)  # for each class, n-grams and weights

    def scores(self, texts: Texts) -> Array:
        return np.concatenate(list(texts.map(lambda chunk: apply(self.featurizer(chunk), self.weights, self.classes))))

    def telling_weights(self) -> Any:
        """[features, k] without what all classes share, or naive Bayes' heaviest word would always be "the"."""
        if isinstance(self.weights, SparseWeights):
            return self.weights.matrix()
        weights = self.weights[:-1]
        centred = self.settings.method == "naive_bayes" and weights.shape[1] > 1
        return weights - weights.mean(1, keepdims=True) if centred else weights

    def _by_class(self) -> Iterator[tuple[Array, Array]]:
        """Each class's columns, and their weights."""
        weights = self.telling_weights()
        if isinstance(self.weights, SparseWeights):
            weights = weights.tocsc()
            return ((weights.indices[a:b], weights.data[a:b]) for a, b in pairwise(weights.indptr))
        columns, shared = np.arange(len(weights)), weights.shape[1] < self.classes
        return ((columns, weights[:, 0] * (2 * i - 1) if shared else weights[:, i]) for i in range(self.classes))

    def name_heaviest(self, texts: Texts) -> None:
        """Spell out each class's heaviest n-grams from the training texts, since the model keeps only hashes."""
        tops = []
        for columns, weights in self._by_class():
            top = np.argpartition(-weights, NAMED_NGRAMS)[:NAMED_NGRAMS] if len(weights) > NAMED_NGRAMS else slice(None)
            tops.append(sorted(zip(weights[top].tolist(), columns[top].tolist(), strict=True), reverse=True))
        wanted = np.unique(np.array([column for top in tops for _, column in top], np.int64))
        names = dict(zip(wanted.tolist(), self.featurizer.columns.names(texts, wanted), strict=True))
        self.heaviest = [
            [(name, round(w, 4)) for w, column in top if w > 0 and (name := names[column])] for top in tops
        ]

    def heaviest_ngrams(self) -> list[list[tuple[str, float]]]:
        return self.heaviest

    def shrunk(self, budget: float) -> "LinearModel":
        old, weights = self.featurizer, self.telling_weights()
        if isinstance(sparse := self.weights, SparseWeights):
            # A weight takes three bytes, and an n-gram seven. Most of those that are kept have one or two weights.
            budget, weights = max(budget - len(sparse.bias), 0), weights.copy()
            if (count := max(int(budget / 9), 1)) < weights.nnz:
                weights.data[np.argpartition(-np.abs(weights.data), count)[count:]] = 0
            weights.eliminate_zeros()
            kept = np.flatnonzero(np.diff(weights.indptr))
        else:
            k = weights.shape[1]
            # A large weight comes of many texts or of decisive ones, so its size alone ranks an n-gram well.
            worth = np.where(old.idf >= 0, np.einsum("fk,fk->f", weights, weights), -1)
            count = min(max(int(budget / (5 + k + 2 * (k >= 8))), 1), int((old.idf >= 0).sum()))
            kept = np.argpartition(-worth, count - 1)[:count]
        keys, first = np.unique(old.columns.keys()[kept].astype(np.uint32), return_index=True)
        kept = kept[first]
        featurizer = NgramFeaturizer(Columns(self.settings, old.columns.stop_words, keys), old.idf[kept])
        heaviest = [top[: int(budget / 2000 / self.classes)] for top in self.heaviest]
        small = (
            SparseWeights.of(weights[kept], sparse.bias, sparse.slope)
            if isinstance(sparse, SparseWeights)
            else sparse[np.append(kept, -1)]
        )
        return LinearModel(self.settings, featurizer, small, self.classes, heaviest)

    def state(self) -> State:
        weights = self.weights.state() if isinstance(self.weights, SparseWeights) else self.weights
        return {"features": self.featurizer.state(), "weights": weights, "heaviest": self.heaviest}


def restore(settings: LinearSettings, state: State, classes: int, device: str) -> LinearModel:
    featurizer = NgramFeaturizer.restore(settings, state["features"])
    read = SparseWeights.restore if isinstance(state["weights"], dict) else saved_weights
    heaviest = [[(str(name), float(weight)) for name, weight in top] for top in state["heaviest"]]
    if len(heaviest) not in (0, classes):
        raise ValueError("the lists of n-grams do not fit the labels")
    return LinearModel(settings, featurizer, read(state["weights"], len(featurizer.idf), classes), classes, heaviest)


def saved_weights(weights: Array, features: int, classes: int) -> Array:
    return shaped(weights, features + 1, 1 if classes == 2 and weights.shape[-1] == 1 else classes)


def apply(matrix: Matrix, weights: Array | SparseWeights, classes: int) -> Array:
    """[rows, classes] scores."""
    if isinstance(weights, SparseWeights):
        return weights.scores(matrix)
    scores = _score_rows(*matrix, weights)
    return scores if scores.shape[1] == classes else scores * np.array([-0.5, 0.5], np.float32)


@kernel
def score_row(x: Array, features: Array, weights: Array, scores: Array) -> None:
    k = weights.shape[1]
    if k >= WIDE:
        for j in range(k):
            scores[j] = weights[-1, j]
        flat = weights.reshape(-1)
        for i in range(len(x)):
            for j in range(LINE, k + LINE - 1 if i + AHEAD < len(x) else 0, LINE):  # the rest of a coming row
                prefetch(flat, features[i + AHEAD] * k + j)
            row = weights[np.uint64(features[i])]
            for j in range(k):
                scores[j] += x[i] * row[j]
        return
    for j in range(k):
        score = weights[-1, j]
        for i in range(len(x)):
            score += x[i] * weights[np.uint64(features[i]), j]
        scores[j] = score


@kernel
def _score_rows(values: Array, columns: Array, offsets: Array, weights: Array) -> Array:
    scores = np.empty((len(offsets) - 1, weights.shape[1]), np.float32)
    for row in range(len(scores)):
        for i in range(offsets[row + 1], offsets[min(row + 2, len(scores))]):
            prefetch(weights, columns[np.uint64(i)])
        score_row(
            values[offsets[row] : offsets[row + 1]], columns[offsets[row] : offsets[row + 1]], weights, scores[row]
        )
    return scores
