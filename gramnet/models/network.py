"""A trained network with its encoder. It runs on its own kernel, on ONNX Runtime or on torch, loading only that."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gramnet.errors import InputError, require
from gramnet.models import Model, State
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.text.batches import padded_width, scoring_batches
from gramnet.text.cache import encode_all
from gramnet.text.encoders import CharEncoder, Encoder, PieceEncoder, WordEncoder, frequent_words
from gramnet.text.texts import Texts

Forward = Callable[[Array], Array]  # [batch, width] int64 ids to [batch, classes] logits
CPU_CELLS, GPU_CELLS = 1 << 13, 1 << 17  # ids in a batch
LEAST_WIDTH = 8  # of a batch for a user's network, whose filters may need that many tokens


class NetworkModel(Model):
    def __init__(
        self,
        settings: Any,
        encoder: Encoder,
        weights: dict[str, Array],
        classes: int,
        device: str,
        exported: State | None = None,
    ) -> None:
        """`exported` holds what `with_graphs` added. An export's function is its graph's, whatever code is at hand."""
        self.settings, self.encoder, self.weights, self.classes = settings, encoder, weights, classes
        self.device, self.exported = device, exported or {}
        self.kernel, self.cells = None, CPU_CELLS
        if settings.kernel and self.exported.get("kernel") is not False:
            trusted = bool(self.exported.get("kernel"))
            self.kernel = resolve_name(settings.kernel)(settings, weights, encoder.size, classes, trusted)
        if self.kernel is None and (graph := self.exported.get("graph")):
            self.forward = onnx_forward(graph, {name: weights[name] for name in self.exported.get("inputs", weights)})
        elif self.kernel is None:
            from gramnet.models.runtime import torch_forward

            self.forward, on_gpu = torch_forward(settings, weights, encoder, classes, device)
            self.cells = GPU_CELLS if on_gpu else CPU_CELLS

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.settings, self.state() | self.exported, self.classes, self.device)

    def scores(self, texts: Texts) -> Array:
        ids = encode_all(self.encoder, self.settings, texts)
        return self.kernel.scores(ids) if self.kernel else self._scored_by(self.forward, ids)

    def state(self) -> State:
        return {"encoder": self.encoder.state(), "weights": self.weights}

    def cut_short(self, texts: Texts) -> Array:
        cut = texts.utf8.lengths > self.encoder.limit  # an id takes at least a byte
        if cut.any():
            lengths = texts.take(cut).map(lambda chunk: self.encoder.whole(chunk).lengths, keep=False)
            cut[cut] = np.concatenate(list(lengths)) > self.encoder.limit
        return cut

    def known_words(self) -> list[str]:
        return self.encoder.words if isinstance(self.encoder, WordEncoder) else []

    def shrunk(self, budget: float) -> Model:
        compressor = self.settings.compressor
        return (compressor and resolve_name(compressor)(self, budget)) or super().shrunk(budget)

    def with_graphs(self, state: State, path: str) -> State:
        from gramnet.models.graph import trace

        graph, inputs = trace(self, f"{path}/weights", state["weights"])
        return state | {"graph": graph, "inputs": inputs, "kernel": self.kernel is not None}

    def graph_differences(self, graphs: list[Any], texts: Texts) -> list[float]:
        session = require("onnxruntime", "onnx").InferenceSession(graphs.pop(0), providers=["CPUExecutionProvider"])
        found = self._scored_by(partial(run_graph, session), encode_all(self.encoder, self.settings, texts))
        own = self.scores(texts)
        return [float((np.abs(found - own) / np.maximum(np.abs(own).max(1, keepdims=True), 1)).max())]

    def _scored_by(self, forward: Forward, ids: Ragged) -> Array:
        return score_in_batches(forward, ids, self.settings, self.encoder.limit, self.classes, self.cells)


def restore(settings: Any, state: State, classes: int, device: str) -> NetworkModel:
    state = resolve_name(settings.upgrader)(settings, state) if settings.upgrader else state
    if settings.reads == "characters":
        encoder: Encoder = CharEncoder(settings)
    elif "tokenizer" in state["encoder"]:
        encoder = PieceEncoder(settings, state["encoder"]["tokenizer"])
    else:
        encoder = WordEncoder(settings, state["encoder"]["words"])
    exported = {key: state[key] for key in ("graph", "inputs", "kernel") if key in state}
    return NetworkModel(settings, encoder, state["weights"], classes, device, exported)


def fit_encoder(settings: Any, texts: Texts, note: Callable[[str], object] = str) -> Encoder:
    return (
        CharEncoder(settings)
        if settings.reads == "characters"
        else WordEncoder(settings, frequent_words(settings, texts, note))
    )


def batch_width(longest: int, settings: Any, limit: int) -> int:
    if settings.reads == "subwords":  # each position costs too much to round up
        return int(longest)
    width = min(padded_width(longest), limit)
    return width if settings.home or settings.reads == "characters" else max(width, LEAST_WIDTH)


def score_in_batches(forward: Forward, ids: Ragged, settings: Any, limit: int, classes: int, cells: int) -> Array:
    scores, lengths = np.empty((len(ids), classes), np.float32), ids.lengths
    for rows in scoring_batches(lengths, cells, own_width=not settings.home):
        found = forward(ids.take(rows).padded(batch_width(lengths[rows[0]], settings, limit)))
        if found.shape != (len(rows), classes):
            raise InputError(f"The network gives scores of the shape {found.shape}, and not {(len(rows), classes)}.")
        scores[rows] = found
    return scores


def onnx_forward(graph: bytes, weights: dict[str, Array]) -> Forward:
    """The graph gets its weights from memory, so that it opens no file, whatever paths it names."""
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    values = [
        onnxruntime.OrtValue.ortvalue_from_numpy(np.require(array, None, ["C", "W"])) for array in weights.values()
    ]
    options.add_external_initializers(list(weights), values)
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.weights = values  # the session reads them in place, so they must live as long as it does
    return partial(run_graph, session)


def run_graph(session: Any, ids: Array) -> Array:
    try:
        return session.run(None, {"ids": ids})[0]
    except Exception as error:  # the library's errors share no other base class
        raise InputError(f"The model's graph cannot be run ({str(error)[:200]}). Export it again.") from None
