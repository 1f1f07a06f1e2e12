"""Zhang, Zhao and LeCun's character CNN (2015): convolutions over one-hot characters, and an MLP."""

from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import CharCnn
from gramnet.models.layers import Mlp

REFERENCE_INPUTS = 768  # a layer with this many inputs to a unit learns at the configured rate


class Network(nn.Module):
    """The input stands for `length` characters, of which all after the first T are blank.

    Past the end of the text, every frame of a layer is the same. So a layer holds only the live frames
    and one of those, and repeats that last one as far as the next step needs.
    """

    def __init__(self, settings: CharCnn, ids: int, classes: int) -> None:
        super().__init__()
        self.settings = settings
        self._tails: Tensor | None = None
        channels = [ids - 1, *[settings.filters] * len(settings.kernel_sizes)]
        self.convolutions = nn.ModuleList(map(nn.Conv1d, channels, channels[1:], settings.kernel_sizes))
        self.head = Mlp(
            settings.filters * settings.frames, settings.hidden, classes, settings.dropout, drop_input=False
        )
        # Adam moves each weight by about the rate, so a layer with many inputs needs a lower one, or its units die.
        self.rate_factors: dict[str, float] = {}
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                one_hot = layer is self.convolutions[0]
                inputs = settings.kernel_sizes[0] if one_hot else layer.weight.shape[1:].numel()
                gain = 0.1 if layer is self.head.output else 2.0
                nn.init.normal_(layer.weight, std=settings.init_std or (gain / inputs) ** 0.5)
                nn.init.zeros_(layer.bias)
                self.rate_factors[f"{name}.weight"] = (REFERENCE_INPUTS / inputs) ** 0.5
        # The detectors must keep pace with the layers above, whose rates rise in a narrow network. Otherwise those
        # amplify the one difference found so far, and two classes can stay merged until the rate has decayed.
        self.rate_factors["convolutions.0.weight"] *= 4 * max(REFERENCE_INPUTS / (3 * settings.filters), 1) ** 0.5
        if settings.init_std is None:
            self._start_shallow()

    @torch.no_grad()
    def _start_shallow(self) -> None:
        """Begin as one layer of sparse detectors, pooled over the text. A random start stays at chance for long."""
        first, *later = (cast(nn.Conv1d, layer) for layer in self.convolutions)
        cast(Tensor, first.bias).fill_(-1.5)  # about one standard deviation, so that a filter seldom fires
        for layer in later:  # near the identity
            layer.weight.mul_(0.2)[:, :, layer.kernel_size[0] // 2].diagonal().add_(1)
        name = "head.hidden.0.weight" if self.settings.hidden else "head.output.weight"
        by_frame = self.get_parameter(name).view(-1, self.settings.frames, self.settings.filters)
        by_frame.copy_(by_frame[:, :1] / 2)  # the same weights for every frame, which then drift apart slowly
        self.rate_factors[name] /= 5

    def train(self, mode: bool = True) -> Self:
        self._tails = None  # they follow from the weights, which may now change
        return super().train(mode)

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        settings, frames = self.settings, self.settings.length
        if self.training and settings.token_dropout:
            ids = ids * (torch.rand(ids.shape, device=ids.device) >= settings.token_dropout)
        # Two shortcuts pay only without a backward pass, and only on a CPU.
        predicting = ids.is_cpu and not (torch.is_grad_enabled() or torch.onnx.is_in_onnx_export())
        x = F.pad(ids, (0, 1))[..., None]  # [B, T + 1, 1]
        layers = zip(cast(list[nn.Conv1d], self.convolutions), settings.kernel_sizes, settings.pooling, strict=True)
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
        if predicting and not self.training and settings.hidden and x.shape[1] < frames:
            # The repeated frames are alike in every text too, so their part of the first product is found once.
            first, live = cast(nn.Linear, self.head.hidden[0]), x.flatten(1)
            if (tails := self._tails) is None:  # [frames, units] the sum from each frame to the last
                each = F.linear(first.weight.unflatten(1, (frames, -1)), x[0, -1]).T
                tails = self._tails = each.flip(0).cumsum(0).flip(0) + cast(Tensor, first.bias)
            rest = tails[x.shape[1]]
            return self.head(F.linear(live, first.weight[:, : live.shape[1]], rest).relu(), skip=1)
        return self.head(_repeat_last(x, frames)[:, :frames].flatten(1))  # [B, 34 * filters]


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
