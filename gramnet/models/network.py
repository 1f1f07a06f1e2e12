"""A trained network with its encoder. It runs on its own kernel, on ONNX Runtime or on torch, loading only that."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gramnet.config.models import WordCnn
from gramnet.errors import InputError, require
from gramnet.models import State, shaped
from gramnet.models.word_cnn_kernel import WordCnnKernel
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.text.batches import padded_width, scoring_batches
from gramnet.text.cache import encode_all
from gramnet.text.encoders import Encoder, load_encoder
from gramnet.text.texts import Texts

Forward = Callable[[Array], Array]  # [batch, width] int64 ids to [batch, classes] logits
CPU_CELLS, GPU_CELLS = 1 << 13, 1 << 17  # ids in a batch


class NetworkModel:
    def __init__(
        self,
        settings: Any,
        encoder: Encoder,
        weights: dict[str, Array],
        classes: int,
        device: str,
        graph: bytes | None = None,
    ) -> None:
        self.settings, self.encoder, self.weights, self.classes = settings, encoder, weights, classes
        self.kernel = WordCnnKernel(settings, weights, encoder.size, classes) if isinstance(settings, WordCnn) else None
        self.device, self.graph = device, graph
        if self.kernel is None and graph is not None:
            self.forward, self.cells = onnx_forward(graph, weights), CPU_CELLS
        elif self.kernel is None:
            from gramnet.models.runtime import torch_forward

            self.forward, on_gpu = torch_forward(settings, weights, encoder.size, classes, device)
            self.cells = GPU_CELLS if on_gpu else CPU_CELLS

    @classmethod
    def restore(cls, settings: Any, state: State, classes: int, device: str) -> "NetworkModel":
        return cls(
            settings, load_encoder(settings, state["encoder"]), state["weights"], classes, device, state.get("graph")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (self.settings, self.state() | {"graph": self.graph}, self.classes, self.device)

    def scores(self, texts: Texts) -> Array:
        ids = encode_all(self.encoder, self.settings, texts)
        if self.kernel:
            return self.kernel.scores(ids)
        return score_in_batches(self.forward, ids, self.encoder.limit, self.classes, self.cells)

    def state(self) -> State:
        return {"encoder": self.encoder.state(), "weights": self.weights}


def score_in_batches(forward: Forward, ids: Ragged, limit: int, classes: int, cells: int) -> Array:
    scores, lengths = np.empty((len(ids), classes), np.float32), ids.lengths
    for rows in scoring_batches(lengths, cells):
        found = forward(ids.take(rows).padded(min(padded_width(lengths[rows[0]]), limit)))
        if found.shape != (len(rows), classes):
            raise InputError(
                f"The network gives scores of the shape {found.shape}, for {classes} labels. Save it again."
            )
        scores[rows] = found
    return scores


def onnx_forward(graph: bytes, weights: dict[str, Array]) -> Forward:
    """The graph gets its weights from memory, so that it opens no file, whatever paths it names."""
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(shaped(array, *array.shape)) for array in weights.values()]
    options.add_external_initializers(list(weights), values)
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.weights = values  # the session reads them in place, so they must live as long as it does
    return partial(run_graph, session)


def run_graph(session: Any, ids: Array) -> Array:
    try:
        return session.run(None, {"ids": ids})[0]
    except Exception as error:  # the library's errors share no other base class
        raise InputError(f"The model's graph cannot be run ({str(error)[:200]}). Export it again.") from None
