"""Kim's word CNN (2014): filters of several widths over word vectors, max over time, and an MLP."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import WordCnn
from gramnet.models.lanes import LANES
from gramnet.models.layers import Mlp, WordTable
from gramnet.models.word_cnn_kernel import tap_bounds
from gramnet.models.word_cnn_training import best_windows, grouped, winning_pairs
from gramnet.runtime.jit import Array


class Network(nn.Module):
    """Both ends of a text are padded with one zero vector fewer than the widest filter.

    `taps` holds every filter's weights in the layout that `tap_bounds` describes.
    """

    def __init__(self, settings: WordCnn, words: int, classes: int) -> None:
        super().__init__()
        self.bounds = tap_bounds(settings)
        self.table = WordTable(settings, words)
        limit = (settings.dim * max(settings.kernel_sizes)) ** -0.5
        self.taps = nn.Parameter(torch.empty(self.bounds[-1], settings.dim).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.zeros(self.bounds[1]))
        self.head = Mlp(
            self.bounds[1], settings.hidden or (), classes, settings.dropout or 0, drop_input=not settings.hidden
        )

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        if ids.is_cpu and not torch.onnx.is_in_onnx_export():
            vectors, places = self.table.distinct(ids)
            pooled = _BestWindows.apply(vectors, self.taps, places, (ids != 0).sum(1), self.bounds)
        else:
            pooled = self.convolve(ids)
        return self.head(F.relu(pooled + self.bias))

    def convolve(self, ids: Tensor) -> Tensor:
        """The same pooled features from one dense product, which suits a GPU: fixed shapes, and no waiting."""
        live, reach = ids != 0, len(self.bounds) - 2
        x = F.pad(self.table(ids) * live[..., None], (0, 0, reach, reach))  # [B, reach + T + reach, D]
        taps = self.taps.split(np.diff(self.bounds).tolist())
        filters = torch.stack([F.pad(tap, (0, 0, 0, len(self.bias) - tap.shape[0])) for tap in taps[::-1]], 2)
        windows = F.conv1d(x.transpose(1, 2), filters)  # [B, F, T + reach]; window e ends at token e
        ends = torch.arange(windows.shape[2], device=ids.device)
        past_end = ends >= (live.sum(1, keepdim=True) + reach).clamp(min=1)  # or a longer batch mate would add windows
        return windows.masked_fill(past_end[:, None], -torch.inf).max(2).values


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
