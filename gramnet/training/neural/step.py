"""One update of a network's weights. On a single GPU the whole update is replayed as a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config import Training
from gramnet.models.layers import output_layer
from gramnet.runtime.jit import Array
from gramnet.training.neural.optimizers import clip_gradients

MOST_GRAPHS = 128


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it; emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@dataclass
class _Captured:
    graph: Any
    inputs: list[Tensor]
    loss: Tensor


class Stepper:
    def __init__(
        self,
        network: nn.Module,
        optimizers: list[torch.optim.Optimizer],
        training: Training,
        device: torch.device,
        backward: Callable[[Tensor], None] = Tensor.backward,
        alone: bool = True,
        label_shares: Array | None = None,
    ) -> None:
        self.network, self.optimizers, self.training, self.device, self.backward = (
            network,
            optimizers,
            training,
            device,
            backward,
        )
        # Multi-label: a rare label's rows count for more, or it would never be learned. Calibration undoes the bias.
        self.boosts = None
        if label_shares is not None:
            self.boosts = torch.tensor(np.maximum(label_shares, 1e-4) ** -0.5, dtype=torch.float32, device=device)
        self.bf16 = uses_bf16(training.precision, device)
        self.groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self.parameters = [parameter for group in self.groups for parameter in group["params"]]
        # These networks are so small for a GPU that launching their kernels takes longer than running them.
        self.graphs: dict[tuple[int, ...], _Captured | None] | None = {} if device.type == "cuda" and alone else None
        if self.graphs is not None:
            self.peaks = torch.tensor([group["peak"] for group in self.groups], device=device)
            self.rates = self.peaks.clone()
            for group, rate in zip(self.groups, self.rates, strict=True):
                group["lr"] = rate
            self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, ids: Array, targets: Array, weights: Array, rate_share: float) -> Tensor:
        """The batch's loss, still on the device. Each row's loss counts by its weight; they sum to about 1."""
        batch = [torch.from_numpy(array) for array in (ids, targets, weights)]
        if self.graphs is None:
            for group in self.groups:
                group["lr"] = group["peak"] * rate_share
            return self._update(*(tensor.to(self.device, non_blocking=self.device.type == "cuda") for tensor in batch))
        torch.mul(self.peaks, rate_share, out=self.rates)
        captured = self.graphs.get(ids.shape)
        if captured is None:
            inputs = [tensor.to(self.device) for tensor in batch]
            if ids.shape not in self.graphs:
                if len(self.graphs) < MOST_GRAPHS:
                    self.graphs[ids.shape] = None
                return self._warm_up(inputs)
            captured = self.graphs[ids.shape] = self._capture(inputs)
        for target, tensor in zip(captured.inputs, batch, strict=True):
            target.copy_(tensor, non_blocking=True)
        captured.graph.replay()
        return captured.loss.clone()

    def _update(self, ids: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            logits = self.network(ids)
        smoothing = self.training.label_smoothing or 0.0
        if targets.ndim == 2:  # each label is two classes, and is smoothed as such
            losses = F.binary_cross_entropy_with_logits(
                logits.float(), targets * (1 - smoothing) + smoothing / 2, reduction="none", pos_weight=self.boosts
            ).sum(1)
        else:
            losses = F.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)
        loss = losses @ weights
        self.backward(loss)
        if self.training.clip_norm:
            clip_gradients(self.parameters, self.training.clip_norm)
        for optimizer in self.optimizers:
            optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
        if self.training.max_norm:
            output_layer(self.network, logits.shape[1], "training.max_norm").weight.data.renorm_(
                2, 0, self.training.max_norm
            )
        return loss.detach()

    def _warm_up(self, inputs: list[Tensor]) -> Tensor:
        """A shape's first batch runs plainly, which lets the libraries choose their kernels and allocate."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self._update(*inputs)
        torch.cuda.synchronize()
        return loss

    def _capture(self, inputs: list[Tensor]) -> _Captured:
        # Not `torch.cuda.graph`, which collects garbage and empties the allocator's cache for every capture.
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                loss = self._update(*inputs)
            finally:
                graph.capture_end()
        return _Captured(graph, inputs, loss)


def batch_arrays(ids: Array, targets: Array, weights: Array | None, share: float) -> tuple[Array, Array, Array]:
    """A batch in the types that the loss takes, with each row's weight multiplied by `share`."""
    targets = targets.astype(np.float32 if targets.ndim == 2 else np.int64)
    return ids, targets, np.full(len(ids), share, np.float32) if weights is None else weights * np.float32(share)
