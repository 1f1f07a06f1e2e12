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

    With the defaults, the weights are those of scikit-learn's TfidfVectorizer.

    Args:
        ngrams: Word orders: n for 1 to n, (low, high), or 0 for none.
        char_ngrams: Character orders, likewise. They run across words.
        lowercase: Whether to fold case.
        stem: A Snowball language, such as "english".
        lemmatize: A language code, such as "en".
        stop_words: "english", or a list. They are removed before n-grams are formed.
        min_df: The fewest texts that an n-gram must stand in.
        max_df: The largest share of the texts that it may stand in.
        min_count: Its fewest occurrences.
        max_features: Keep this many of the commonest.
        hash_bits: Hash into 2^bits columns, with no vocabulary.
        tf: "binary", "count", "share" or "log".
        idf: "plain", "smooth" or "off".
        norm: Of each row: "l2", "max" or "none".
        token_rules: 1 for the tokens of models in format version 1.
    """

    def __init__(
        self,
        *,
        ngrams: int | tuple[int, int] | None = (1, 2),
        char_ngrams: int | tuple[int, int] | None = None,
        lowercase: bool = True,
        stem: str | None = None,
        lemmatize: str | None = None,
        stop_words: str | Iterable[str] | None = None,
        min_df: int = 1,
        max_df: float = 1.0,
        min_count: int = 1,
        max_features: int | None = None,
        hash_bits: int | None = None,
        tf: str = "count",
        idf: str | bool = "smooth",
        norm: str = "l2",
        token_rules: int = 2,
    ) -> None:
        self.ngrams, self.char_ngrams, self.stop_words, self.hash_bits = ngrams, char_ngrams, stop_words, hash_bits
        self.lowercase, self.stem, self.lemmatize, self.token_rules = lowercase, stem, lemmatize, token_rules
        self.min_df, self.max_df, self.min_count, self.max_features = min_df, max_df, min_count, max_features
        self.tf, self.idf, self.norm = tf, idf, norm

    def fit(self, texts: Iterable[str], y: Any = None, users: Iterable[Any] | None = None) -> Self:
        self.fit_transform(texts, y, users)
        return self

    def fit_transform(self, texts: Iterable[str], y: Any = None, users: Iterable[Any] | None = None) -> csr_matrix:
        settings, packed = validate(Ngrams, self.get_params(), "NgramVectorizer"), user_texts(texts, users)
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
