"""The word CNN's saved weights, without torch: as rows of taps, compressed, and from format version 1."""

from itertools import accumulate

import numpy as np

from gramnet.config.models import WordCnnSettings
from gramnet.models import Model, State, shaped
from gramnet.models.network import NetworkModel
from gramnet.runtime.jit import Array
from gramnet.text.encoders import FIRST_WORD, WordEncoder

Weights = dict[str, Array]
_WORD_BYTES = 12  # a word's spelling and its scale


def tap_order(settings: WordCnnSettings) -> list[tuple[int, int]]:
    """For each block of rows among the taps: its convolution, and how far before a window's end its token stands.

    Convolutions go from widest to narrowest, so those that reach back some places are always the first ones.
    """
    widths = sorted(settings.kernel_sizes, reverse=True)
    return [(number, back) for back in range(widths[0]) for number, width in enumerate(widths) if width > back]


def tap_bounds(settings: WordCnnSettings) -> list[int]:
    """Rows bounds[d] to bounds[d + 1] of the taps multiply the token d places before a window's end."""
    widths = settings.kernel_sizes
    return [0, *accumulate(settings.filters * sum(width > back for width in widths) for back in range(max(widths)))]


def as_taps(settings: WordCnnSettings, weights: Weights) -> tuple[Array, Array]:
    """[taps, dim] every filter's weights, and [filters] their biases."""
    names = {f"convolutions.{i}": width for i, width in enumerate(sorted(settings.kernel_sizes, reverse=True))}
    filters = [
        shaped(weights[f"{name}.weight"], settings.filters, settings.dim, width) for name, width in names.items()
    ]
    biases = [shaped(weights[f"{name}.bias"], settings.filters) for name in names]
    return np.concatenate([filters[number][..., -1 - back] for number, back in tap_order(settings)]), np.concatenate(
        biases
    )


def from_taps(settings: WordCnnSettings, taps: Array, bias: Array) -> Weights:
    blocks = dict(zip(order := tap_order(settings), np.split(taps, len(order)), strict=True))
    weights = {}
    for i, own in enumerate(np.split(bias, len(settings.kernel_sizes))):
        weights[f"convolutions.{i}.weight"] = np.stack([blocks[key] for key in reversed(order) if key[0] == i], 2)
        weights[f"convolutions.{i}.bias"] = own
    return weights


def upgraded(settings: WordCnnSettings, state: State) -> State:
    """Format version 1 saved the taps. An export's graph names those, and the kernel runs in its place."""
    if "taps" not in (weights := dict(state["weights"])):
        return state
    weights |= from_taps(settings, weights.pop("taps"), weights.pop("bias"))
    return {"encoder": state["encoder"], "weights": weights, "kernel": True if "graph" in state else None}


def shrunk(model: NetworkModel, budget: float) -> Model | None:
    """Only the products of the vectors and the taps matter, so both are cut to their main directions."""
    if not (model.kernel and isinstance(encoder := model.encoder, WordEncoder)):  # only the kernel's function is known
        return None
    (taps, bias), weights = as_taps(model.settings, model.weights), dict(model.weights)
    table = weights.pop("table.tuned.weight") + weights.pop("table.frozen", 0)
    budget = max(budget - sum(array.size for array in weights.values()) + taps.size, 0)
    dim = int(np.clip(max(budget**0.5 / 25, budget / (len(table) + len(taps)) - _WORD_BYTES), 1, min(taps.shape)))
    words = int(np.clip((budget - len(taps) * (dim + 2)) / (dim + _WORD_BYTES), 1, len(encoder.words)))
    table = table[: FIRST_WORD + words]  # the commonest come first
    weighted = table / np.arange(1, len(table) + 1, dtype=np.float32)[:, None] ** 0.25
    basis, upper = np.linalg.qr(taps)
    directions = np.linalg.eigh(upper @ (weighted.T @ weighted) @ upper.T)[1][:, ::-1][:, :dim]
    settings = model.settings.model_copy(update={"dim": dim, "tuning": "tuned"})
    weights |= {"table.tuned.weight": table @ upper.T @ directions} | from_taps(settings, basis @ directions, bias)
    return NetworkModel(settings, WordEncoder(settings, encoder.words[:words]), weights, model.classes, "cpu")
