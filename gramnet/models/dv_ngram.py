"""DV-ngram (Li et al. 2016): a text's vector is trained to predict its n-grams, and a linear model classifies it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gramnet.config.models import DvNgramSettings, Ngrams, Tokenizing
from gramnet.models import Model, State, shaped
from gramnet.models.linear import apply, saved_weights
from gramnet.runtime.jit import Array, kernel, prefetch
from gramnet.text.features import Columns, Matrix
from gramnet.text.hashing import join, scramble
from gramnet.text.texts import Texts

NOISE_SLOTS = 1 << 21
_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class DvNgramModel(Model):
    settings: DvNgramSettings
    columns: Columns
    keep: Array  # [n-grams] the chance that an occurrence is predicted in a pass
    noise: Array  # [n-grams] how often, relatively, each is drawn as a negative
    outputs: Array  # [n-grams, dim]
    weights: Array  # [dim + 1, k], as in the linear model
    classes: int

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.settings, self.state(), self.classes, "cpu")

    def scores(self, texts: Texts) -> Array:
        return apply(as_matrix(self.vectors(texts)), self.weights, self.classes)

    def vectors(self, texts: Texts) -> Array:
        """[texts, dim], inferred with the n-grams' vectors fixed. The draws are seeded by the text alone."""

        def infer(chunk: Texts) -> Array:
            counts, vectors = self.columns.count(chunk), np.zeros((len(chunk), self.settings.dim), np.float32)
            self.descend(counts, vectors, np.arange(len(chunk)), range(self.settings.passes), seed=0, learn=False)
            return vectors

        return np.concatenate(list(texts.map(infer)))

    def descend(self, counts: Matrix, vectors: Array, order: Array, passes: range, seed: int, learn: bool) -> None:
        rates = self.settings.rate * (1 - np.array(passes, np.float32) / self.settings.passes)
        _descend(
            counts.columns, counts.offsets, order, vectors, self.outputs, self.keep, self._noise_table,
            self.settings.negatives, rates, np.uint64(seed), learn,
        )  # fmt: skip

    @cached_property
    def _noise_table(self) -> Array:
        bounds = np.cumsum(self.noise, dtype=np.float64)
        slots = min(NOISE_SLOTS, 1 << (8 * len(bounds)).bit_length())
        return np.searchsorted(bounds[:-1], (np.arange(slots) + 0.5) * bounds[-1] / slots).astype(np.int32)

    def state(self) -> State:
        return {"keys": self.columns.keys()} | {
            name: getattr(self, name) for name in ("keep", "noise", "outputs", "weights")
        }


def ngram_settings(settings: DvNgramSettings) -> Ngrams:
    return Ngrams(**settings.model_dump(include={*Tokenizing.model_fields, "ngrams", "min_df", "max_features"}))


def as_matrix(vectors: Array) -> Matrix:
    """The vectors at unit length, in the form that the linear solver takes."""
    rows, dim = vectors.shape
    unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))
    return Matrix(unit.reshape(-1), np.tile(np.arange(dim, dtype=np.int32), rows), np.arange(rows + 1) * dim)


def restore(settings: DvNgramSettings, state: State, classes: int, device: str) -> DvNgramModel:
    columns = Columns(ngram_settings(settings), (), state["keys"])
    size = max(len(columns), 1)
    outputs = shaped(state["outputs"], size, settings.dim)
    weights = saved_weights(state["weights"], settings.dim, classes)
    return DvNgramModel(
        settings, columns, shaped(state["keep"], size), shaped(state["noise"], size), outputs, weights, classes
    )


@kernel
def _descend(
    columns: Array,
    offsets: Array,
    order: Array,
    vectors: Array,
    outputs: Array,
    keep: Array,
    noise: Array,
    negatives: int,
    rates: Array,
    seed: np.uint64,
    learn: bool,
) -> None:
    """Negative sampling: for each row in `order`, one pass over its n-grams at each of the `rates`."""
    dim, group = vectors.shape[1], negatives + 1
    for row in order:
        grams, vector = columns[offsets[row] : offsets[row + 1]], vectors[row]
        targets, state = np.empty(len(grams) * group, np.int32), seed
        for gram in grams:
            state = join(state, np.uint64(gram)) if gram >= 0 else state
        for rate in rates:
            n = 0
            for gram in grams:
                if gram < 0:
                    continue
                state += _GAMMA
                if (scramble(state) >> np.uint64(40)) < keep[gram] * (1 << 24):
                    targets[n] = gram
                    for i in range(1, group):
                        state += _GAMMA
                        targets[n + i] = noise[scramble(state) & np.uint64(len(noise) - 1)]
                    n += group
            for i in range(n):
                upcoming = outputs[targets[min(i + 4, n - 1)]]
                for j in range(0, dim, 16):
                    prefetch(upcoming, j)
                output, score = outputs[targets[i]], np.float32(0)
                for j in range(dim):
                    score += vector[j] * output[j]
                step = np.float32(rate * ((i % group == 0) - 1 / (1 + np.exp(-score))))
                if learn:
                    for j in range(dim):
                        vector[j], output[j] = vector[j] + step * output[j], output[j] + step * vector[j]
                else:
                    for j in range(dim):
                        vector[j] += step * output[j]
