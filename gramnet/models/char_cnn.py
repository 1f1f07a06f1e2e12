"""Zhang, Zhao and LeCun's character CNN (2015): convolutions over one-hot characters, and an MLP."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import CharCnnSettings
from gramnet.models.layers import Mlp
from gramnet.models.registry import network

REFERENCE_INPUTS = 768  # a layer with this many inputs to a unit learns at the configured rate


@network("char_cnn")
class CharCnn(nn.Module):
    def __init__(self, ids: int, classes: int, settings: CharCnnSettings) -> None:
        super().__init__()
        self.settings, self.ids = settings, ids
        channels = [ids - 1, *[settings.filters] * len(settings.kernel_sizes)]
        self.convolutions = nn.ModuleList(map(nn.Conv1d, channels, channels[1:], settings.kernel_sizes))
        self.head = Mlp(
            settings.filters * settings.frames, settings.hidden, classes, settings.dropout, drop_input=False
        )
        self._initialise(settings)

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        ids = F.pad(self.blanked(ids), (0, self.settings.length - ids.shape[1]))  # [B, 1014]
        slots = torch.arange(1, self.ids, device=ids.device)[:, None]
        x = (ids[:, None] == slots).float()  # [B, 70, 1014]; a blank is the zero vector
        for convolution, pool in zip(self.convolutions, self.settings.pooling, strict=True):
            x = F.relu(convolution(x))  # [B, F, frames]
            x = F.max_pool1d(x, pool) if pool > 1 else x
        return self.head(x.transpose(1, 2).flatten(1))  # [B, 34 * F] -> [B, classes]

    def blanked(self, ids: Tensor) -> Tensor:
        share = self.settings.token_dropout
        return ids * (torch.rand(ids.shape, device=ids.device) >= share) if self.training and share else ids

    def _initialise(self, settings: CharCnnSettings) -> None:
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
