"""The character CNN, without the work on the blank frames past the batch's longest text."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import CharCnnSettings
from gramnet.models.char_cnn import CharCnn
from gramnet.text.batches import padded_width

SPLIT_CELLS = 500  # what a further run of rows has to save


class Trimmed:
    """Past the end of the text, every frame of a layer is the same.

    So a layer holds only the live frames and one of those, and repeats that last one as far as the next step needs.
    """

    def __init__(self, network: CharCnn, settings: CharCnnSettings) -> None:
        self.network, self.settings = network, settings
        self.tails: Tensor | None = None

    @staticmethod
    def miniature(settings: CharCnnSettings) -> CharCnnSettings:
        return settings.model_copy(update={"filters": 5, "hidden": (7,) * len(settings.hidden)})

    def lay_out(self, training: bool) -> None:
        """To predict, filters go channels-last once, instead of in every convolution."""
        for layer in () if training else cast(list[nn.Conv1d], self.network.convolutions):
            layer.weight.data = layer.weight.data.mT.contiguous().mT

    def __call__(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        network, settings, frames = self.network, self.settings, self.settings.frames
        if network.training:
            self.tails = None  # they follow from the weights, which will now change
        # Two shortcuts pay only without a backward pass, and only on a CPU.
        predicting = ids.is_cpu and not (torch.is_grad_enabled() or torch.onnx.is_in_onnx_export())
        ids = network.blanked(ids)
        if network.training and ids.is_cpu:
            parts = [_repeat_last(self._frames(run, predicting), frames)[:, :frames] for run in _like_runs(ids)]
            return network.head(torch.cat(parts).flatten(1))
        x = self._frames(ids, predicting)
        if predicting and not network.training and settings.hidden and x.shape[1] < frames:
            # The repeated frames are alike in every text too, so their part of the first product is found once.
            first, live = cast(nn.Linear, network.head.hidden[0]), x.flatten(1)
            if (tails := self.tails) is None:  # [frames, units] the sum from each frame to the last
                each = F.linear(first.weight.unflatten(1, (frames, -1)), x[0, -1]).T
                tails = self.tails = each.flip(0).cumsum(0).flip(0) + cast(Tensor, first.bias)
            rest = tails[x.shape[1]]
            return network.head(F.linear(live, first.weight[:, : live.shape[1]], rest).relu(), skip=1)
        return network.head(_repeat_last(x, frames)[:, :frames].flatten(1))  # [B, 34 * filters]

    def _frames(self, ids: Tensor, predicting: bool) -> Tensor:  # [B, T] -> [B, live frames + 1, filters]
        network, settings, frames = self.network, self.settings, self.settings.length
        x = F.pad(ids, (0, 1))[..., None]  # [B, T + 1, 1]
        layers = zip(cast(list[nn.Conv1d], network.convolutions), settings.kernel_sizes, settings.pooling, strict=True)
        for depth, (layer, width, pool) in enumerate(layers):
            # Enough repeats that the last pooled frame is still past the text, but never more than the real frames.
            x = _repeat_last(x, width - 1 + 2 * (pool - 1))[:, :frames]
            if depth == 0 and predicting:
                x = _channels_last(_sum_of_rows(x[..., 0], layer))
            else:
                if depth == 0:
                    x = (x == torch.arange(1, layer.in_channels + 1, device=ids.device)).float()  # [B, T, 70]
                x = F.conv2d(_channels_last(x), layer.weight[:, :, None], layer.bias)
            x = F.max_pool2d(x, (1, pool)) if pool > 1 else x
            x = F.relu(x.permute(0, 2, 3, 1).flatten(1, 2))  # after pooling, where it does the same to fewer frames
            frames = (frames - width + 1) // pool
        return x


def _like_runs(ids: Tensor) -> Iterator[Tensor]:
    """Runs of rows, each cut to its longest text. A batch of like lengths is one run, and a random one is a few."""
    ends = ((ids != 0) * torch.arange(1, ids.shape[1] + 1)).amax(1)
    widths, start = [min(padded_width(end), ids.shape[1]) for end in ends.flip(0).cummax(0).values.flip(0).tolist()], 0
    for row, width in enumerate(widths):
        if (widths[start] - width) * (len(widths) - row) > SPLIT_CELLS and width < 0.8 * widths[start]:
            yield ids[start:row, : widths[start]]
            start = row
    yield ids[start:, : widths[start]]


def _channels_last(x: Tensor) -> Tensor:
    """[B, T, C] to [B, C, 1, T] in the same memory, the layout that oneDNN and cuDNN prefer."""
    return x.contiguous().unflatten(1, (1, -1)).permute(0, 3, 1, 2)


def _sum_of_rows(ids: Tensor, layer: nn.Conv1d) -> Tensor:
    """A convolution over one-hot characters adds up one row of weights for each tap."""
    width = layer.kernel_size[0]
    rows = F.pad(layer.weight, (0, 0, 1, 0)).permute(1, 2, 0).contiguous()  # [ids, taps, filters]; id 0 adds nothing
    rows[:, 0] += cast(Tensor, layer.bias)
    windows = ids.unfold(1, width, 1) * width + torch.arange(width)
    return F.embedding_bag(windows.flatten(0, 1), rows.flatten(0, 1), mode="sum").unflatten(0, windows.shape[:2])


def _repeat_last(x: Tensor, times: int) -> Tensor:
    return torch.cat([x, x[:, -1:].expand(-1, times, -1)], 1)
