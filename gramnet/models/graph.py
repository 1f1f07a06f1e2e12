"""Tracing a network to ONNX. The graph points into the folder's safetensors file, so the weights stand there once."""

import io
import json
import warnings
from typing import Any

import numpy as np
import torch

from gramnet.errors import require
from gramnet.models import Graph
from gramnet.models.network import NetworkModel, batch_width
from gramnet.models.runtime import load_network

OPSET = 18


def traced(network: torch.nn.Module, ids: torch.Tensor, axes: dict[str, dict[int, str]], **options: Any) -> bytes:
    """The tracer keeps every length free. The newer exporter fixes an LSTM's length on its second use in a process."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, (ids,), file := io.BytesIO(), input_names=["ids"], output_names=["scores"],  # type: ignore[arg-type]
            dynamic_axes=axes, opset_version=OPSET, dynamo=False, **options,
        )  # fmt: skip
    return file.getvalue()


def trace(model: NetworkModel, path: str, saved: dict[str, Any]) -> tuple[Graph, list[str]]:
    """`saved` holds the weights as they will be written under `path`: arrays, or int8 arrays with their scales.

    Returns the graph, and the names of the weights that it uses.
    The graph takes `ids`, [batch, length] int64 padded on the right with 0, and gives `scores`, [batch, classes].
    """
    onnx = require("onnx", "onnx")
    network = load_network(model.settings, model.weights, model.encoder.size, model.classes)
    example = torch.ones(2, batch_width(7, model.settings, model.encoder.limit), dtype=torch.int64)
    axes = {"ids": {0: "batch", 1: "length"}, "scores": {0: "batch"}}
    bare = traced(network, example, axes, export_params=False, do_constant_folding=False)
    inputs = [each.name for each in onnx.load_from_string(bare).graph.input[1:]]  # every weight is one

    def build(file: str, content: bytes) -> bytes:
        proto = onnx.load_from_string(bare)
        graph, start = proto.graph, 8 + int.from_bytes(content[:8], "little")
        places = json.loads(content[8:start])

        def point(name: str, array: Any) -> str:
            begin, end = places[f"{path}/{name}"]["data_offsets"]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(
                name=name, dims=array.shape, data_type=kind, data_location=onnx.TensorProto.EXTERNAL
            )
            for key, value in (("location", file), ("offset", start + begin), ("length", end - begin)):
                tensor.external_data.add(key=key, value=str(value))
            return name

        for name in inputs:
            if name not in saved:  # a buffer that the constructor works out
                graph.initializer.append(onnx.numpy_helper.from_array(network.get_buffer(name).numpy(), name))
                continue
            if isinstance(weights := saved[name], np.ndarray):
                point(name, weights)
                continue
            parts = [point(f"{name}/{part}", array) for part, array in weights.items()]
            casts = [
                onnx.helper.make_node("Cast", [part], [f"{part}/float"], to=onnx.TensorProto.FLOAT) for part in parts
            ]
            for node in reversed([*casts, onnx.helper.make_node("Mul", [f"{part}/float" for part in parts], [name])]):
                graph.node.insert(0, node)
        del graph.input[1:]
        return proto.SerializeToString()

    return Graph(model.settings.name.lower(), build), [name for name in inputs if name in saved]
