"""A transformer to the ONNX graph that ships."""

import logging
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from gramnet.errors import InputError, require
from gramnet.models.graph import traced
from gramnet.models.transformer import Transformer

MOST_BYTES = 2**31 - 2**24  # of one ONNX file


class _OneText(nn.Module):
    """A lone text needs no padding and no mask, which is what lets any encoder be traced."""

    def __init__(self, network: Transformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor) -> Tensor:  # [1, T] the tokenizer's own ids -> [1, classes]
        x = self.network.backbone(input_ids=ids)[0]  # [1, T, D]
        return self.network.head(x[:, 0] if self.network.settings.pooling == "first" else x.mean(1))


def fp32_graph(network: Transformer) -> bytes:
    name = network.settings.encoder
    if (size := sum(weight.nbytes for weight in network.parameters())) > MOST_BYTES:
        raise InputError(f"{name} takes {size:,} bytes, and the limit is {MOST_BYTES:,}. Choose a smaller encoder.")
    try:
        # At the full length, since an encoder may leave out a window's mask where a text is shorter than the window.
        return traced(_OneText(network).eval(), torch.full((1, network.settings.max_tokens), 3), {"ids": {1: "length"}})
    except InputError:
        raise
    except Exception as error:  # the tracer fails in many ways
        raise InputError(f"{name} cannot be turned into ONNX ({str(error)[:200]}). Choose another encoder.") from None


def int8_graph(graph: bytes) -> bytes:
    """The encoder's products and tables in one byte a weight. The head, a Gemm, stays as it is."""
    onnx, quantization = require("onnx", "transformers"), require("onnxruntime.quantization", "transformers")
    # It logs advice to the root logger, which would also give that logger a handler for good.
    (root := logging.getLogger()).addHandler(silence := logging.NullHandler())
    root.addFilter(nothing := lambda record: False)
    proto = onnx.load_from_string(graph)
    head = [node.name + suffix for node in proto.graph.node if "/head/" in node.name for suffix in ("", "_MatMul")]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            # Seven bits, since AVX2's sums of two products would overflow with eight.
            quantization.quantize_dynamic(
                proto, path := Path(scratch, "int8.onnx"), ["MatMul", "Gather"], per_channel=True, reduce_range=True,
                nodes_to_exclude=head,
            )  # fmt: skip
            return path.read_bytes()
    finally:
        root.removeFilter(nothing)
        root.removeHandler(silence)
