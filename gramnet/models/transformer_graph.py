"""A trained transformer: a tokenizer and an ONNX graph, with no need of torch or transformers."""

import os
from typing import Any

import numpy as np

from gramnet.config.models import TransformerSettings
from gramnet.errors import InputError, require
from gramnet.models import Model, State
from gramnet.models.network import run_graph
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.runtime.threads import in_threads
from gramnet.text.cache import encode_all
from gramnet.text.subwords import SubwordEncoder
from gramnet.text.texts import Texts

TASK_TOKENS = 256


class TransformerModel(Model):
    """Each text runs alone, one to a core. int8 scales activations over all that runs together, so in a batch its mates
    would change its scores. Alone it needs no padding, and its tokens are rows enough for the products.
    """

    def __init__(self, settings: TransformerSettings, encoder: SubwordEncoder, graph: bytes, classes: int) -> None:
        self.settings, self.encoder, self.graph, self.classes = settings, encoder, graph, classes
        onnxruntime = require("onnxruntime", "transformer-runtime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        # It holds its own weights, and may open no file.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.settings, self.state(), self.classes, "cpu")

    def scores(self, texts: Texts) -> Array:
        return self.scores_of(encode_all(self.encoder, self.settings, texts))

    def scores_of(self, ids: Ragged) -> Array:
        scores = np.empty((len(ids), self.classes), np.float32)

        def fill(part: slice) -> None:
            for row in range(len(ids))[part]:
                found = run_graph(self.session, ids[row][None].astype(np.int64) - 1)
                if found.shape != (1, self.classes):
                    raise InputError(f"The model's graph gives scores of the shape {found.shape}. Copy it again.")
                scores[row] = found

        list(in_threads(fill, ids.slices(TASK_TOKENS)))
        return scores

    def state(self) -> State:
        return {"encoder": self.encoder.state(), "graph": self.graph}

    def cut_short(self, texts: Texts) -> Array:
        cut = texts.utf8.lengths > self.encoder.limit // 2
        cut[cut] = [len(ids) > self.encoder.limit for ids in self.encoder.pieces(texts.take(cut))]
        return cut

    def graph_differences(self, graphs: list[Any], texts: Texts) -> list[float]:
        return [float(graphs.pop(0).read_bytes() != self.graph)]


def restore(settings: TransformerSettings, state: State, classes: int, device: str) -> TransformerModel:
    if not isinstance(state["graph"], bytes):  # ONNX Runtime would take a string as a path
        raise ValueError("the graph is not one of its files")
    encoder = SubwordEncoder(state["encoder"]["tokenizer"], str(state["encoder"]["prefix"]), settings.max_tokens)
    return TransformerModel(settings, encoder, state["graph"], classes)
