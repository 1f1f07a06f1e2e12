"""The word CNN's training on a CPU."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import WordCnnSettings
from gramnet.models.fast.lanes import LANES
from gramnet.models.fast.word_cnn_training import best_windows, grouped, winning_pairs
from gramnet.models.word_cnn import WordCnn
from gramnet.models.word_cnn_weights import tap_bounds, tap_order
from gramnet.runtime.jit import Array


class Projected:
    def __init__(self, network: WordCnn, settings: WordCnnSettings) -> None:
        self.network, self.bounds, self.order = network, tap_bounds(settings), tap_order(settings)

    @staticmethod
    def miniature(settings: WordCnnSettings) -> WordCnnSettings:
        return settings.model_copy(update={"dim": 6, "filters": 5, "hidden": (7,) * len(settings.hidden or ())})

    def lay_out(self, training: bool) -> None:
        """Tap by tap in memory, so that no step has to transpose the filters or their gradients."""
        for layer in cast(list[nn.Conv1d], self.network.convolutions):
            layer.weight.data = layer.weight.data.permute(2, 0, 1).contiguous().permute(1, 2, 0)

    def __call__(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        network = self.network
        if not ids.is_cpu or torch.onnx.is_in_onnx_export():
            return type(network).forward(network, ids)
        layers = cast(list[nn.Conv1d], network.convolutions)
        by_tap = [layer.weight.permute(2, 0, 1).unbind() for layer in layers]
        taps = torch.cat([by_tap[number][-1 - back] for number, back in self.order])
        vectors, places = network.table.distinct(ids)
        pooled = _BestWindows.apply(vectors, taps, places, (ids != 0).sum(1), self.bounds)
        return network.head(F.relu(pooled + torch.cat([cast(Tensor, layer.bias) for layer in layers])))


class _BestWindows(torch.autograd.Function):
    """Convolution and max over time on a CPU.

    Each distinct token is projected once by all taps, and a window is a sum of those rows.
    Only each filter's best window has a gradient, so the backward pass visits no other.
    """

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, taps: Tensor, places: Tensor, lengths: Tensor, bounds: list[int]) -> Tensor:
        # oneDNN compiles a kernel for each shape, so the rows are rounded up to a few sizes.
        projected = F.linear(F.pad(vectors, (0, 0, 0, LANES + -(len(vectors) + LANES) % 128)), taps)  # [U, taps]
        starts = np.arange(len(places)) * places.shape[1]
        layout = places.numpy().reshape(-1).astype(np.int32), starts, starts + lengths.numpy(), np.array(bounds)
        table = projected.view(torch.uint16) if projected.dtype == torch.bfloat16 else projected
        pooled, winners = best_windows(table.numpy(), *layout)
        ctx.save_for_backward(vectors, taps)
        ctx.layout, ctx.winners = layout, winners
        return torch.from_numpy(pooled[:, : bounds[1]].copy())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        vectors, taps = ctx.saved_tensors
        tap_ids, word_ids, gradients = winning_pairs(upstream.contiguous().numpy(), ctx.winners, *ctx.layout)

        def sums(keys: Array, groups: int, members: Array, table: Tensor) -> Tensor:
            rows, offsets, weights = map(torch.from_numpy, grouped(keys, groups, members, gradients))
            return F.embedding_bag(rows, table.detach(), offsets, mode="sum", per_sample_weights=weights)

        return (
            sums(word_ids, len(vectors), tap_ids, taps),
            sums(tap_ids, len(taps), word_ids, vectors),
            None,
            None,
            None,
        )
