"""N-grams to a weighted sparse matrix, through a vocabulary or through hashing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramnet.config.models import Ngrams
from gramnet.errors import InputError
from gramnet.runtime.jit import Array, kernel, prefetch
from gramnet.runtime.ragged import offsets_of
from gramnet.text.hashing import AHEAD, KeyIndex
from gramnet.text.ngrams import NgramExtractor
from gramnet.text.texts import Texts

_TF, _NORM = ("binary", "count", "share", "log"), ("none", "l2", "max")
_BINARY, _COUNT, _SHARE, _LOG = range(len(_TF))
_L2 = _NORM.index("l2")


class Matrix(NamedTuple):
    """Compressed sparse rows, in SciPy's order of arguments."""

    values: Array  # [entries] float32
    columns: Array  # [entries] int32; -1 for an n-gram that has no column
    offsets: Array  # [rows + 1]

    @classmethod
    def stack(cls, parts: Iterable["Matrix"]) -> "Matrix":
        values, columns, offsets = zip(*parts, strict=True)
        lengths = np.concatenate([each[1:] - each[:-1] for each in offsets])
        return cls(np.concatenate(values), np.concatenate(columns), offsets_of(lengths))

    def rows(self, start: int, stop: int) -> "Matrix":
        first, last = self.offsets[start], self.offsets[stop]
        return Matrix(self.values[first:last], self.columns[first:last], self.offsets[start : stop + 1] - first)


class Columns:
    """Which column an n-gram has: its place in a vocabulary or, with `hash_bits`, the low bits of its hash."""

    def __init__(self, settings: Ngrams, stop_words: Sequence[str], keys: Array | None = None) -> None:
        """A vocabulary's keys are 64 bits wide, or 32 in a compressed model."""
        self.settings, self.stop_words = settings, list(stop_words)
        self.extract = NgramExtractor(settings, stop_words)
        self.index = None if keys is None else KeyIndex(keys.astype(np.uint64))
        self.mask = (1 << (settings.hash_bits or 8 * (8 if keys is None else keys.itemsize))) - 1

    @classmethod
    def fit(cls, settings: Ngrams, texts: Texts, keep_counts: bool = True) -> tuple["Columns", Matrix | None]:
        """A column for every n-gram of the texts and, if asked, their counts, from one pass."""
        columns = cls(settings, _stop_words(settings))
        if settings.hash_bits:
            return columns, columns.count_all(texts) if keep_counts else None
        index = columns.index = KeyIndex(room=min(texts.size // 16, 1 << 20))
        parts = (Matrix(grams.counts, index.add(grams.keys), grams.offsets) for grams in texts.map(columns.extract))
        kept = [part for part in parts if keep_counts]
        return columns, Matrix.stack(kept) if kept else None

    def __len__(self) -> int:
        return self.index.size if self.index else self.mask + 1

    def count(self, chunk: Texts) -> Matrix:
        grams = self.extract(chunk, self.mask)
        return Matrix(
            grams.counts, self.index.find(grams.keys) if self.index else grams.keys.astype(np.int32), grams.offsets
        )

    def count_all(self, texts: Texts) -> Matrix:
        return Matrix.stack(texts.map(self.count))

    def keys(self) -> Array:
        """[columns] the masked hash that leads to each."""
        keys = self.index.keys() if self.index else np.arange(len(self), dtype=np.uint64)
        return keys if self.mask >> 32 else keys.astype(np.uint32)

    def only(self, columns: Array) -> "Columns":
        """A vocabulary of these columns, in this order."""
        return Columns(self.settings, self.stop_words, self.keys()[columns])

    def names(self, texts: Texts, columns: Array) -> list[str | None]:
        """These columns' n-grams, found again in the texts. A bucket takes the name of its commonest n-gram."""
        wanted = KeyIndex(self.keys()[columns].astype(np.uint64))
        names = np.full(len(columns), None, object)
        done = np.arange(len(columns) + 1) == len(columns)  # the last entry stands for every n-gram that is not wanted
        buckets: dict[int, Counter[str]] = defaultdict(Counter)
        for found in texts.map(lambda chunk: list(self.extract.names(chunk, wanted, self.mask, done))):
            for positions, spellings, counts in found:
                names[positions], done[positions] = spellings, not self.settings.hash_bits
                if self.settings.hash_bits:
                    for position, name, count in zip(positions.tolist(), spellings, counts.tolist(), strict=True):
                        buckets[position][name] += count
            if done.all():
                break
        for position, seen in buckets.items():
            names[position] = seen.most_common(1)[0][0]
        return names.tolist()


@dataclass(frozen=True)
class NgramFeaturizer:
    columns: Columns
    idf: Array  # [columns] float32; negative for a column that is pruned, or that no training text had

    def __call__(self, chunk: Texts) -> Matrix:
        return self.weigh(self.columns.count(chunk))

    def weigh(self, counts: Matrix) -> Matrix:
        settings = self.columns.settings
        return Matrix(*_weigh(*counts, self.idf, _TF.index(settings.tf), _NORM.index(settings.norm)))

    def only(self, columns: Array) -> "NgramFeaturizer":
        return NgramFeaturizer(self.columns.only(columns), self.idf[columns])

    def state(self) -> dict[str, Any]:
        keys = self.columns.keys() if self.columns.index else None
        return {"stop_words": self.columns.stop_words, "keys": keys, "idf": self.idf}

    @classmethod
    def restore(cls, settings: Ngrams, state: dict[str, Any]) -> "NgramFeaturizer":
        if state["keys"] is None and not settings.hash_bits:
            raise ValueError("the vocabulary is missing")
        featurizer = cls(Columns(settings, state["stop_words"], state["keys"]), state["idf"].astype(np.float32))
        if featurizer.idf.shape != (len(featurizer.columns),) or not featurizer.idf.size:
            raise ValueError("the vocabulary and its weights differ in size")
        return featurizer


def frequencies(columns: Columns, counts: Iterable[Matrix]) -> Array:
    """[columns, 2] in how many texts each n-gram stands, and how often in all."""
    totals = np.zeros((len(columns), 2), np.int32)
    for part in counts:
        _tally(totals, part.columns, part.values)
    return totals


def fit_idf(settings: Ngrams, totals: Array, rows: int, most_features: int | None = None) -> Array:
    """[columns] the inverse document frequencies, and -1 for each column that the settings prune."""
    df, occurrences = np.ascontiguousarray(totals.T)
    keep = df > 0
    if not keep.any():
        cause = "stop_words and ngrams" if settings.stop_words else "ngrams, and that the right column is the text"
        raise InputError(f"The training texts hold no n-grams (coverage 0%). Check {cause}.")
    rules = {"min_df": df >= settings.min_df, "max_df": df <= int(settings.max_df * rows + 1e-9)}
    for name, passes in (rules | {"min_count": occurrences >= settings.min_count}).items():
        if not (keep := keep & passes).any():
            raise InputError(
                f"{name}={getattr(settings, name)} leaves no features in these {rows:,} texts. "
                f"{'Raise' if name == 'max_df' else 'Lower'} it."
            )
    most = min(settings.max_features or len(keep), most_features or len(keep))
    if np.count_nonzero(keep) > most:
        keep[np.argsort(np.where(keep, -occurrences, 0), kind="stable")[most:]] = False
    smooth = np.float32(settings.idf == "smooth")
    idf = np.log((rows + smooth) / (np.maximum(df, 1).astype(np.float32) + smooth)) + smooth
    return np.where(keep, np.float32(1) if settings.idf == "off" else idf, np.float32(-1))


def _stop_words(settings: Ngrams) -> list[str]:
    if settings.stop_words == "english":
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        return sorted(ENGLISH_STOP_WORDS)
    return list(settings.stop_words or ())


@kernel
def _tally(totals: Array, columns: Array, counts: Array) -> None:
    for i in range(len(columns)):
        if columns[i] >= 0:
            column = np.uint64(columns[i])
            totals[column, 0] += 1
            totals[column, 1] = min(totals[column, 1] + np.int64(counts[i]), 2**31 - 1)


@kernel
def _weigh(counts: Array, columns: Array, bounds: Array, idf: Array, tf: int, norm: int) -> tuple[Array, Array, Array]:
    values, kept_columns = np.empty(len(counts), np.float32), np.empty(len(counts), np.int32)
    offsets = np.zeros(len(bounds), np.int64)
    dampened = np.empty(16, np.float32)
    for count in range(1, len(dampened)):
        dampened[count] = 1 if tf == _BINARY else 1 + np.log(count) if tf == _LOG else count
    n, ahead = np.uint64(0), np.uint64(2 * AHEAD)
    for row in range(len(bounds) - 1):
        first, length = n, np.float32(0)
        for i in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            if i + ahead < np.uint64(len(columns)):
                prefetch(idf, columns[i + ahead])
            column, frequency = columns[i], counts[i]
            length += frequency
            if frequency < len(dampened):
                frequency = dampened[np.uint64(frequency)]
            elif tf in (_BINARY, _LOG):
                frequency = np.float32(1 + np.log(frequency) * (tf == _LOG))
            weight = idf[np.uint64(max(column, 0))]
            values[n], kept_columns[n] = frequency * weight, column
            n += np.uint64((column >= 0) & (weight >= 0))
        kept, divisor = values[first:n], length if tf == _SHARE else np.float32(1)
        if norm:
            divisor = np.float32(0)
            for j in range(len(kept)):
                divisor = divisor + kept[j] * kept[j] if norm == _L2 else max(divisor, kept[j])
            divisor = np.sqrt(divisor) if norm == _L2 else divisor
        scale = np.float32(1) / divisor if divisor else np.float32(0)
        for j in range(len(kept)):
            kept[j] *= scale
        offsets[row + 1] = n
    return values[:n], kept_columns[:n], offsets
