"""The linear models' features, for use with other libraries."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gramnet.config import validate
from gramnet.config.models import Ngrams
from gramnet.data.columns import user_texts
from gramnet.errors import InputError
from gramnet.runtime.jit import Array
from gramnet.text.features import Columns, Matrix, NgramFeaturizer, fit_idf, frequencies


class NgramVectorizer(TransformerMixin, BaseEstimator):
    """Texts to a sparse matrix of n-gram weights, with the columns in alphabetical order.

    The settings are those of the `linear` model, and docs/configuration.md describes them.
    With the defaults, the weights are those of scikit-learn's TfidfVectorizer.
    """

    def __init__(self, **settings: Any) -> None:
        self._given = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: field.default for name, field in Ngrams.model_fields.items()} | self._given

    def set_params(self, **settings: Any) -> Self:
        self._given = self._given | settings
        return self

    def fit(self, texts: Iterable[str], y: Any = None, users: Iterable[Any] | None = None) -> Self:
        self.fit_transform(texts, y, users)
        return self

    def fit_transform(self, texts: Iterable[str], y: Any = None, users: Iterable[Any] | None = None) -> csr_matrix:
        settings, packed = validate(Ngrams, self._given, "NgramVectorizer"), user_texts(texts, users)
        columns, counts = Columns.fit(settings, packed)
        assert counts is not None
        self.featurizer_ = NgramFeaturizer(columns, fit_idf(settings, frequencies(columns, [counts]), len(packed)))
        matrix = self.featurizer_.weigh(counts)
        if not settings.hash_bits:
            if users is not None:
                raise InputError(
                    "Users' own n-grams are hashed, and have no names. Set hash_bits, such as hash_bits=22."
                )
            kept = np.flatnonzero(self.featurizer_.idf >= 0)
            names = [name or "" for name in columns.names(packed, kept)]
            order = sorted(range(len(names)), key=names.__getitem__)
            places = np.zeros(len(columns), np.int32)
            places[kept[order]] = np.arange(len(order))
            self.featurizer_, self.names_ = self.featurizer_.only(kept[order]), np.array(names, object)[order]
            matrix = matrix._replace(columns=places[matrix.columns])
        return self._scipy(matrix)

    def transform(self, texts: Iterable[str], users: Iterable[Any] | None = None) -> csr_matrix:
        check_is_fitted(self)
        return self._scipy(Matrix.stack(user_texts(texts, users).map(self.featurizer_, keep=False)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Words are joined by spaces, character n-grams stand in [brackets], and hashed columns are numbered."""
        check_is_fitted(self)
        if self.featurizer_.columns.settings.hash_bits:
            return np.array([f"bucket {number}" for number in range(len(self.featurizer_.idf))], object)
        return self.names_

    def _scipy(self, matrix: Matrix) -> csr_matrix:
        result = csr_matrix(tuple(matrix), shape=(len(matrix.offsets) - 1, len(self.featurizer_.idf)))
        result.sort_indices()
        return result
