"""Making a model smaller: fewer n-grams and words, shorter word vectors, and weights of one byte."""

from typing import Any

import numpy as np

from gramnet.config.models import WordCnn
from gramnet.errors import InputError
from gramnet.models import Model
from gramnet.models.blend import BlendModel
from gramnet.models.linear import LinearModel
from gramnet.models.network import NetworkModel
from gramnet.models.sparse_weights import SparseWeights
from gramnet.runtime.jit import Array
from gramnet.text.encoders import FIRST_WORD, WordEncoder
from gramnet.text.features import Columns, NgramFeaturizer

_WORD_BYTES = 12  # a word's spelling and its scale


def shrink(model: Model, budget: float) -> Model:
    """A model whose state takes about `budget` bytes once quantised."""
    if isinstance(model, BlendModel):
        return BlendModel([shrink(member, budget / len(model.members)) for member in model.members], model.weights)
    if isinstance(model, LinearModel):
        return _shrink_linear(model, budget)
    if (
        isinstance(model, NetworkModel)
        and isinstance(model.settings, WordCnn)
        and isinstance(model.encoder, WordEncoder)
    ):
        return _shrink_word_cnn(model, model.encoder, budget)
    raise InputError(
        "--max-size compresses linear, word_cnn with its own tokenizer, and blends of them, "
        f"and this is {model.settings.name}. "
        "Export without it."
    )


def quantised(state: Any, key: str = "") -> Any:
    """The state with each large array of floats as bytes and scales. Loading multiplies them out again."""
    if isinstance(state, dict):
        return {name: quantised(value, name) for name, value in state.items()}
    if isinstance(state, list) and key == "members":
        return list(map(quantised, state))
    if key == "slope" or not (isinstance(state, np.ndarray) and state.dtype == np.float32 and state.size > 1000):
        return state
    # A long row has a scale of its own. Short rows share one, or the scales would outweigh them.
    top = np.abs(state).max(-1 if state.ndim == 2 and state.shape[1] >= 8 else None, keepdims=True)
    scale = np.maximum(top / 126, 1e-7).astype(np.float16)
    return {"$int8": np.rint(state / scale).clip(-127, 127).astype(np.int8), "$scale": scale}


def _shrink_linear(model: LinearModel, budget: float) -> LinearModel:
    old, weights = model.featurizer, model.telling_weights()
    if isinstance(sparse := model.weights, SparseWeights):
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
    featurizer = NgramFeaturizer(Columns(model.settings, old.columns.stop_words, keys), old.idf[kept])
    heaviest = [top[: int(budget / 2000 / model.classes)] for top in model.heaviest]
    small = (
        SparseWeights.of(weights[kept], sparse.bias, sparse.slope)
        if isinstance(sparse, SparseWeights)
        else sparse[np.append(kept, -1)]
    )
    return LinearModel(model.settings, featurizer, small, model.classes, heaviest)


def _shrink_word_cnn(model: NetworkModel, encoder: WordEncoder, budget: float) -> NetworkModel:
    """Only the products of the vectors and the taps matter, so both are cut to their main directions."""
    weights: dict[str, Array] = dict(model.weights)
    table, taps = weights.pop("table.tuned.weight") + weights.pop("table.frozen", 0), weights.pop("taps")
    budget = max(budget - sum(array.size for array in weights.values()), 0)
    dim = int(np.clip(max(budget**0.5 / 25, budget / (len(table) + len(taps)) - _WORD_BYTES), 1, min(taps.shape)))
    words = int(np.clip((budget - len(taps) * (dim + 2)) / (dim + _WORD_BYTES), 1, len(encoder.words)))
    table = table[: FIRST_WORD + words]  # the commonest come first
    weighted = table / np.arange(1, len(table) + 1, dtype=np.float32)[:, None] ** 0.25
    basis, upper = np.linalg.qr(taps)
    directions = np.linalg.eigh(upper @ (weighted.T @ weighted) @ upper.T)[1][:, ::-1][:, :dim]
    weights |= {"table.tuned.weight": table @ upper.T @ directions, "taps": basis @ directions}
    settings = model.settings.model_copy(update={"dim": dim, "tuning": "tuned"})
    return NetworkModel(settings, WordEncoder(settings, encoder.words[:words]), weights, model.classes, "cpu")
