"""Kim's word CNN (2014): filters of several widths over word vectors, max over time, and an MLP."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import WordCnnSettings
from gramnet.models.layers import Mlp, WordTable
from gramnet.models.registry import network


@network("word_cnn")
class WordCnn(nn.Module):
    def __init__(self, words: int, classes: int, settings: WordCnnSettings) -> None:
        super().__init__()
        self.widths = sorted(settings.kernel_sizes, reverse=True)
        self.table = WordTable(settings, words)
        self.convolutions = _filters(settings.dim, settings.filters, self.widths)
        hidden, dropout = settings.hidden or (), settings.dropout or 0
        self.head = Mlp(settings.filters * len(self.widths), hidden, classes, dropout, drop_input=not hidden)

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        live, pad = ids != 0, self.widths[0] - 1
        x = self.table(ids) * live[..., None]  # [B, T, D]
        x = F.pad(x.transpose(1, 2), (pad, pad))  # [B, D, pad + T + pad]
        pooled = []
        for width, convolution in zip(self.widths, self.convolutions, strict=True):
            features = F.relu(convolution(x))  # [B, F, windows]
            windows = (live.sum(1) + 2 * pad - width + 1).clamp(min=1)  # [B]; a longer batch mate must add none
            beyond = torch.arange(features.shape[2], device=ids.device) >= windows[:, None]  # [B, windows]
            pooled.append(features.masked_fill(beyond[:, None], -torch.inf).max(2).values)  # [B, F]
        return self.head(torch.cat(pooled, 1))  # [B, classes]


@torch.no_grad()
def _filters(dim: int, count: int, widths: list[int]) -> nn.ModuleList:
    """Uniform weights within one bound for all widths, drawn a tap at a time from the windows' ends."""
    device, bound = torch.get_default_device(), (dim * widths[0]) ** -0.5
    convolutions = [nn.utils.skip_init(nn.Conv1d, dim, count, width, device=device) for width in widths]
    for back in range(widths[0]):
        for convolution in (each for each, width in zip(convolutions, widths, strict=True) if width > back):
            convolution.weight[..., -1 - back] = torch.empty(count, dim).uniform_(-bound, bound)
            convolution.bias.zero_()
    return nn.ModuleList(convolutions)
