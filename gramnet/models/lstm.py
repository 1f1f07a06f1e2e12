"""The LSTM baseline of Zhang, Zhao and LeCun (2015): word vectors, an LSTM, and the mean of its outputs."""

import torch
from torch import Tensor, nn

from gramnet.config.models import LstmSettings
from gramnet.models.layers import Mlp, WordTable
from gramnet.models.registry import network


@network("lstm")
class Lstm(nn.Module):
    """Texts are padded on the right and never packed, since packed sequences train very slowly on a CPU.

    Padding comes after the text in both directions, so it cannot reach the outputs that are averaged.
    """

    def __init__(self, words: int, classes: int, settings: LstmSettings) -> None:
        super().__init__()
        features = settings.units * (1 + settings.bidirectional)
        inputs = [settings.dim, *[features] * (settings.layers - 1)]
        self.table = WordTable(settings, words)
        self.forwards = nn.ModuleList(nn.LSTM(size, settings.units) for size in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(size, settings.units) for size in inputs if settings.bidirectional)
        self.head = Mlp(features, settings.hidden, classes, settings.dropout)

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        ids = ids.T  # [T, B]
        live = ids != 0  # [T, B]
        lengths = live.sum(0)  # [B]
        x = self.table(ids)  # [T, B, D]
        for depth, layer in enumerate(self.forwards):
            outputs = _outputs(layer, x)  # [T, B, units]
            if self.backwards:
                steps = torch.arange(ids.shape[0], device=ids.device)[:, None]
                # Each text is reversed within its own length.
                mirror = torch.where(live, lengths - 1 - steps, steps)[..., None]
                backward = _outputs(self.backwards[depth], x.gather(0, mirror.expand_as(x)))
                outputs = torch.cat([outputs, backward.gather(0, mirror.expand_as(backward))], 2)
            x = outputs
        mean = (x * live[..., None]).sum(0) / lengths.clamp(min=1)[:, None]  # [B, units], or twice that
        return self.head(mean)  # [B, classes]


def _outputs(layer: nn.Module, x: Tensor) -> Tensor:
    # Autocast may run cuDNN's LSTM in fp16, where gradients that no one has scaled up underflow.
    with torch.autocast("cuda", enabled=False):
        return layer(x)[0]
